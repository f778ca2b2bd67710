"""The table of references: what is shared, what is copied, and which run-time choices are refused."""

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.oracle import agrees, compare


@lc.struct
class Body:
    count: lc.int
    position: lc.int3


def refused(function):
    def test(compiled_device):
        with pytest.raises(lc.CompileError, match=r"(?s)would refer to a different .* lc\.copy\("):
            compare(compiled_device, function)

    return test


@agrees
def test_assignment_shares_and_fields_copy(n):
    s, v = Body(n, lc.int3(1, 2, 3)), lc.int3(4, 5, n)
    t = s
    t.position = v
    v.x += 1
    other = lc.copy(s)
    other.count += 1
    inner = s.position
    inner.y = 50
    return t.position, s.position, v, other.count, s.count, t is s


@agrees
def test_in_place_operators_keep_the_object(n):
    v = w = lc.int2(n, 1)
    for k in range(n):
        v += k
    v = v + 1
    return v, w


@pytest.mark.parametrize("decorate", [lc.func, lc.trace, lambda function: function])
def test_arguments_are_references(compiled_device, decorate):
    @decorate
    def bump(a, b, amount):
        a.x += amount
        amount += 1
        b.x *= 2
        return a.x

    def function(n):
        v, w, s = lc.int3(n), lc.int3(1), Body(1, lc.int3(2))
        return bump(v, v, n), bump(v, w, 3), bump(s.position, s.position, n), v, w, s.position, n

    compare(compiled_device, function)


@agrees
def test_transients_and_copies_join(n):
    a, b = lc.int2(n, 1), lc.int2(2, n)
    if n > 2:
        first, second = a + 1, lc.copy(a)
    else:
        first, second = b + 1, lc.copy(b)
    first.x, second.y = 70, 80
    return a, b, first, second


@agrees
def test_a_name_replaces_its_own_value(n):
    v = lc.int2(1, n)
    for k in range(n):
        v = v.yx + k
        v.x += 1
        if k == 2:
            v = -v
        v.y *= 2
    return v


@agrees
def test_a_mix_that_is_only_read(n):
    original = lc.int2(n, 4)
    flipped = original
    if n > 3:
        flipped = -flipped
    best = Body(100)
    for k in range(n):
        candidate = Body(k * 5 % 7, lc.int3(k))
        if candidate.count < best.count:
            best = candidate
    return flipped, original, best.count, best.position, (original if n > 1 else flipped) * 2


@agrees
def test_a_write_that_nothing_can_see(n):
    a = lc.int2(n, 1)
    b = a
    if n > 2:
        b = a * 2
    b.x = 9
    return b, a.y


@agrees
def test_two_names_swap_in_a_loop(n):
    a, b = lc.int2(1, 2), lc.int2(3, n)
    for k in range(n):
        a.x += k
        a, b = b, a
    return a, b


@agrees
def test_a_name_that_each_path_keeps_to_itself(n):
    a, b = lc.int2(1), lc.int2(2)
    if n > 2:
        p = a
        p.x = n
    else:
        p = b
        p.y = n
    return a, b


@refused
def test_two_persistent_objects(n):
    a, b = lc.int2(1), lc.int2(2)
    if n > 2:
        chosen = a
    else:
        chosen = b
    return chosen


@refused
def test_two_persistent_objects_that_are_never_read(n):
    a, b = lc.int2(1), lc.int2(2)
    if n > 2:
        chosen = a
    else:
        chosen = b
    return n


@refused
def test_a_named_conditional_expression(n):
    a, b = lc.int2(1), lc.int2(2)
    chosen = a if n > 2 else b
    return chosen


@refused
def test_a_write_through_the_copy(n):
    a = lc.int2(1)
    b = a
    if n > 2:
        b = -a
    b.x = 5
    return a


@refused
def test_a_write_to_the_original(n):
    a = lc.int2(1)
    b = a if n > 2 else -a
    a.x = 5
    return b


@refused
def test_a_write_on_a_later_pass(n):
    state, best = lc.int2(1), lc.int2(0)
    for k in range(n):
        state += k
        if k == 2:
            best = state
    return best


@refused
def test_a_write_by_a_callee(n):
    a = lc.int2(1)
    b = a if n > 2 else -a
    _clear(b)
    return a


@refused
def test_a_write_to_one_of_two_copies(n):
    if n > 2:
        a = b = lc.int2(n)
    else:
        a, b = lc.int2(1), lc.int2(2)
    a.x = 9
    return b


@lc.func
def _clear(v):
    v.x = 0


def test_the_error_names_both_lines(compiled_device):
    def shade(n):
        normal, other = lc.float3(1), lc.float3(2)
        if n > 2:
            nearest = other
        else:
            nearest = normal
        return nearest

    with pytest.raises(lc.CompileError) as caught:
        compare(compiled_device, shade)
    first = shade.__code__.co_firstlineno
    lines = str(caught.value).splitlines()
    assert lines[:5] == [
        "`nearest` would refer to a different vector depending on a run-time condition",
        f'  File "{__file__}", line {first + 5}, in shade',
        "        nearest = normal",
        "                  ^^^^^^",
        f"  On the other path it is the vector from line {first + 3}.",
    ]
    assert lines[-1] == "  Copy the value instead: nearest = lc.copy(normal)"


@pytest.mark.parametrize("decorate", [lc.func, lc.trace])
def test_elements_are_references(device, decorate):
    @decorate
    def merge(target, source):
        target.count = 6
        target.position += source.count

    @lc.kernel
    def update(bodies):
        i = lc.dispatch_id().x
        body = bodies[i]
        i = 0  # the index was evaluated once
        body.position.z = 1
        merge(body, bodies[lc.dispatch_id().x])

    bodies = device.create_buffer(Body, 20)
    device.run(update(bodies).dispatch(20))
    assert all(body == Body(6, lc.int3(6, 6, 7)) for body in bodies)


def test_choosing_an_element(device):
    @lc.kernel
    def largest(points, out, doubled):
        best = points[0]
        for point in points:
            if point.x > best.x:
                best = point
        out[0] = best
        doubled[0] = best * 2

    points = device.from_numpy([[1, 2], [7, 3], [4, 9]], lc.int2)
    out, doubled = device.create_buffer(lc.int2, 1), device.create_buffer(lc.int2, 1)
    device.run(largest(points, out, doubled).dispatch(1))
    assert (out.numpy().tolist(), doubled.numpy().tolist()) == ([[7, 3]], [[14, 6]])
    with pytest.raises(lc.CompileError, match="these arrays overlap"):
        largest(points, points[1:], doubled)


def test_a_write_to_a_chosen_element_is_refused(device):
    @lc.kernel
    def mark(points):
        best = points[0]
        if points[1].x > best.x:
            best = points[1]
        best.y = 1

    with pytest.raises(lc.CompileError, match="`best` would refer to a different vector"):
        mark(device.create_buffer(lc.int2, 2))


def test_a_field_takes_a_choice_that_may_be_itself(device):
    @lc.kernel
    def flip(bodies):
        body = bodies[lc.dispatch_id().x]
        body.position = body.position if body.count else -body.position

    bodies = device.create_buffer(Body, 2)
    bodies[0], bodies[1] = Body(0, lc.int3(1)), Body(1, lc.int3(2))
    device.run(flip(bodies).dispatch(2))
    assert [body.position.x for body in bodies] == [-1, 2]


def test_reading_a_replaced_target_warns(device):
    @lc.kernel
    def move(bodies):
        old = bodies[0].position
        bodies[0].position = lc.int3(5)
        bodies[1].position = bodies[0].position - old

    bodies = device.create_buffer(Body, 2)
    with pytest.warns(lc.KernelWarning, match=r"lc\.copy"):
        device.run(move(bodies).dispatch(1))
    assert bodies[1].position.x == 0


def test_three_paths_choose_among_the_rows_of_two_arrays(device):
    @lc.kernel
    def pick(a, b, out):
        i = lc.dispatch_id().x
        if i == 0:
            row = a[0]
        elif i == 1:
            row = a[1]
        else:
            row = b[i]
        out[i] = row[1]

    a, out = np.arange(8.0).reshape(4, 2), device.create_buffer(lc.f64, 4)
    device.run(pick(device.from_numpy(a), device.from_numpy(a + 100), out).dispatch(4))
    assert out.numpy().tolist() == [1, 3, 105, 107]


def test_whole_arrays_and_rows_are_chosen_without_a_copy(device):
    @lc.kernel
    def ping_pong(a, b, grid):
        i = lc.dispatch_id().x
        for _ in range(i):
            b[i] = a[i] + 1
            a, b = b, a
        row = grid[0] if i % 2 else grid[1]
        row[i] = a[i]

    a, b, grid = (device.create_buffer(lc.i32, shape) for shape in (4, 4, (2, 4)))
    device.run(ping_pong(a, b, grid).dispatch(4))
    assert np.array_equal(grid.numpy(), [[0, 1, 0, 3], [0, 0, 2, 0]])


def test_a_list_that_a_choice_has_copied_cannot_change(compiled_device):
    def function(n):
        first, second = [1, 2], [3, 4]
        chosen = first if n > 0 else second
        first[0] = 0
        return chosen

    with pytest.raises(lc.CompileError, match="list has passed a run-time choice"):
        compare(compiled_device, function)
