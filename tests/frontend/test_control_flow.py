"""Each function here is run by CPython and compiled, for inputs that make neighbouring threads diverge."""

import enum
from collections import namedtuple

import pytest

import luisa_lang as lc
from tests.support.oracle import agrees, compare


@agrees
def test_elif_chain(n):
    if n < 0:
        r = 1
    elif n == 0:
        r = 2
    elif n < 5:
        r = n * 3
    else:
        r = -n
    return r


@agrees
def test_early_returns(n):
    if n < 0:
        return -1
    for k in range(n):
        if k * k > n:
            return k
    return 100


@agrees
def test_short_circuits_give_their_operands(n):
    return n and 7, n or 9, (n > 1 and n < 5) or n == 13, not n, (n > 0 and 12 // n) or -1


@agrees
def test_chained_comparison_evaluates_its_middle_once(n):
    calls = 0

    def bump():
        nonlocal calls
        calls += 1
        return n

    return 0 < bump() < 4, calls, 1 <= n <= 5 != n


@agrees
def test_collatz(n):
    steps = 0
    while n > 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@agrees
def test_break_and_continue_in_nested_loops(n):
    total = 0
    for a in range(n):
        if a % 3 == 1:
            continue
        b = 0
        while True:
            b += 1
            if b > a:
                break
            if (a + b) % 4 == 0:
                continue
            total += a * b
        if total > 200:
            break
    return total


@agrees
def test_loop_else(n):
    for k in range(4, 9, 2):
        if k == n:
            counted = k
            break
    else:
        counted = -1
    for index, k in enumerate((4, 6, 8)):
        if k == n:
            unrolled = index
            break
    else:
        unrolled = -1
    while n > 0:
        n -= 3
        if n == 1:
            break
    else:
        n = 50
    return counted, unrolled, n


@agrees
def test_a_loop_test_is_not_folded(_):
    n, total = 48 // 2, 0
    while n:
        total += n
        n //= 2
    return total


@agrees
def test_swap_under_a_branch(n):
    a, b = n, 3
    if a > b:
        a, b = b, a
    return a, b


@agrees
def test_swap_in_a_loop(n):
    a, b = 0, 1
    for _ in range(n):
        a, b = b, a + b
    return a, b


@agrees
def test_ranges(n):
    sums = []
    for span in (
        range(n),
        range(-3, n),
        range(n, -2, -1),
        range(1, n, 3),
        range(20, n, -4),
        range(0, 30, n or 1),
    ):
        total = 0
        for k in span:
            total = total * 3 % 1009 + k
        sums.append((total, len(span), 4 in span))
    return sums


@agrees
def test_assigning_the_loop_variable_does_not_change_the_loop(n):
    total = 0
    for k in range(n):
        k *= 2
        n -= 1
        total += k
    return total


@agrees
def test_names_after_a_loop(n):
    for k in range(abs(n) + 1):
        pass
    for j in range(3):
        last = j * n
    return k, j, last


@agrees
def test_a_carried_number_widens(n):
    total, flag = 0, False
    for k in range(n):
        for j in range(k):
            total += lc.f32(j) * 0.5
            flag = flag or j == 4
    return total, flag


@agrees
def test_unrolled_loop_with_run_time_exits(n):
    total = 0
    for k in lc.comptime(range(8)):
        if k == n:
            continue
        if k * 3 == n:
            break
        if k + 20 == n:
            return -total
        total += (1, 10, 100)[lc.comptime(k % 3)]
    return total


@agrees
def test_a_compile_time_branch_keeps_one_arm(n):
    mode = "double"
    if lc.comptime(mode == "double"):
        return n * 2
    return n.no_such_attribute


@agrees
def test_walrus(n):
    total = 0
    while (n := n - 2) > 0:
        total += n
    return total, [y := n * 2, y + 1]


@agrees
def test_values_wait_on_the_stack_across_branches(n):
    return 100 + n * (2 if n > 3 else (5 if n < 0 else n and 4)) + max(n, 1 if n else 7)


@agrees
def test_a_loop_that_never_repeats(n):
    while n > 0:
        n *= 2
        break
    for k in range(n):
        return k + 5
    return n


class Color(enum.Enum):
    RED = 1
    GREEN = 2
    BLUE = 3


Point = namedtuple("Point", "x y")


@agrees
def test_match_numbers(n):
    match n:
        case 0 | 1:
            return 10
        case 2:
            r = 20
        case k if k > 7:
            r = k
        case _:
            r = -1
    return r


@agrees
def test_match_structure(n):
    results = []
    for subject in ((n, 1), [1, n, 3], Point(n, 4), {"size": n}, 2.5, None):
        match subject:
            case Point(x=2):
                r = 1
            case Point(x, y):
                r = x + y
            case (3, other):
                r = other
            case [first, *rest]:
                r = first + len(rest)
            case {"size": size}:
                r = size
            case float(value):
                r = value
            case None:
                r = -5
        results.append(r)
    return results


@agrees
def test_a_run_time_choice_of_enums_and_strings(n):
    color = Color.RED if n < 0 else Color.GREEN if n < 4 else Color.BLUE
    side = "left" if n % 2 else "right"
    match color:
        case Color.RED:
            r = 5
        case _:
            r = 6
    return r, color.value, color is Color.GREEN, len(side), side == "left", Color(n % 3 + 1) == color


@agrees
def test_a_state_machine(n):
    state, count = "start", 0
    for k in range(n):
        if state == "start":
            state = "odd" if k % 2 else "even"
        elif state == "even":
            state, count = "odd", count + k
        else:
            state = "start"
    return count, state in ("odd", "even")


def test_deep_nesting_is_not_exponential(compiled_device):
    depth, attempts = 12, []
    lines = ["def f(n):", " t = 0", " v = lc.int2(0)"]
    lines += [f"{' ' * (level + 1)}for k{level} in range(1 + (n == {level})):" for level in range(depth)]
    lines += [f"{' ' * (depth + 1)}t += lc.f32(n); v = v + lc.comptime(count()); Probe()[0]", " return t, v"]

    class Probe(lc.int2):
        __slots__ = ()
        _new = classmethod(lambda cls, values: attempts.append(1) or lc.int2._new_(values))

    names = {"lc": lc, "count": lambda: 1, "Probe": Probe}
    exec("\n".join(lines), names)
    compare(compiled_device, names["f"], [0])
    assert len(attempts) < 5 * depth


def test_comptime_calls_run_once_when_a_loop_is_evaluated_again(compiled_device, capsys):
    calls = []

    def weights():
        calls.append(1)
        return iter([1, 2, 3])

    @lc.kernel
    def widening(out):
        total = 0
        for k in range(len(out)):
            for weight in lc.comptime(weights()):
                total += lc.f32(k) * weight
        out[0] = total

    out = compiled_device.create_buffer(lc.f32, 4)
    compiled_device.run(widening(out).dispatch(1))
    assert (out[0], calls) == (36, [1])


def test_a_short_circuit_guards_an_index(device):
    @lc.kernel
    def positive(a, out):
        i = lc.dispatch_id().x
        out[i] = i < len(a) and a[i] > 0

    out = device.create_buffer(lc.i32, 5)
    device.run(positive(device.from_numpy([5, -1, 7]), out).dispatch(5))
    assert out.numpy().tolist() == [1, 0, 1, 0, 0]


def test_a_loop_variable_faults_if_its_loop_never_ran(each):
    def last(n):
        for k in range(n):
            pass
        return k

    assert each(last, [3, 1]) == [2, 0]
    with pytest.raises(UnboundLocalError):
        each(last, [3, 0])


def test_a_name_from_one_branch_is_refused(each):
    def one_branch(n):
        if n > 0:
            half = n // 2
        return half

    with pytest.raises(lc.CompileError, match="`half`"):
        each(one_branch, [2])


@agrees
def test_a_counter_that_wraps_leaves_its_grid(x):
    counter, total = lc.u8(0), 0
    for _ in range(200):
        if counter < 10 and counter > 6:
            total += int(counter)
        counter = lc.u8(counter + 6)
    return total


def test_a_loop_after_an_unrolled_loops_only_break(each):
    def function(x):
        for k in range(3):
            for item in (1, x):
                if item > k + 1:
                    break
            else:
                break
            for step in reversed(range(2)):
                x += step
        return x

    assert each(function, [0, 2, 9]) == [function(x) for x in (0, 2, 9)]
