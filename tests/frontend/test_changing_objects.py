"""Objects and lists that a kernel makes, and changes under run-time control."""

import copy
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.messages import USES_HOST_ARRAYS
from tests.support.oracle import agrees, compare

pytestmark = USES_HOST_ARRAYS


@dataclass
class Ray:
    t: float = 100
    hits: list = field(default_factory=list)


class Point:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Point(self.x + other.x, self.y + other.y)

    def move(self, step):
        self.x += step


ORIGIN = Point(0, 0)


@agrees
def test_attributes_change_in_branches_and_loops(n):
    ray, point, other = Ray(), Point(0, 1), SimpleNamespace(count=0, last=None)
    alias = point
    for k in range(n):
        if k % 2:
            ray.t = min(ray.t, 20 - k)
            alias.move(k)
            other.last = k
        for _ in range(k % 3):
            other.count += point.y
    return ray.t, point.x, other.count, other.last or -1, ray == Ray(19)


@agrees
def test_a_change_is_seen_only_on_its_own_path(n):
    point = Point(1, 2)
    if n > 3:
        point.x = n
        if n > 6:
            return point.x, point.y
    elif n < 0:
        point.y = n
    return (point + point).x, point.y


@agrees
def test_a_loop_carries_a_new_object_and_changes_it(n):
    point = Point(0, 0)
    for k in range(n):
        if k % 3 == 0:
            point.move(2)
        point.y += 1
        if k % 2:
            point = point + Point(k, 1)
    point.move(100)
    return point.x, point.y


@agrees
def test_an_object_of_the_host_starts_a_sum(n):
    total = ORIGIN
    for k in range(n):
        total = total + Point(k, n)
    return total.x, total.y


@agrees
def test_a_chosen_object_keeps_its_identity(n):
    a, b = Point(1, 1), Point(2, 2)
    (a if n > 2 else b).move(10)
    rays = [Ray(k) for k in range(3)]
    rays[n % 3].t += 5
    return a.x, b.x, [ray.t for ray in rays]


@agrees
def test_items_of_a_list_and_a_dict(n):
    pair, counts = [None, lc.float2(0)], {"odd": 0, "even": 0}
    for k in range(n):
        pair[0], pair[-1] = k, pair[1] + k
        counts["odd" if k % 2 else "even"] += k
    return pair[0] or -1, pair[1], counts["odd"], counts["even"]


@agrees
def test_a_store_into_a_list_of_vectors(n):
    corners = [lc.float3(0)] * 4
    for k in range(n):
        corners[k % 4] = corners[(k + 1) % 4] + lc.float3(k, 1, 0)
    return corners[0], corners[3], len(corners)


@agrees
def test_a_list_as_a_stack(n):
    stack, visited = [0], 0
    while stack:
        node = stack.pop()
        visited = (visited * 3 + node) % 1009
        if 2 * node + 1 < n:
            stack.append(2 * node + 1)
            stack += [2 * node + 2]
    return visited


@agrees
def test_a_stack_of_tuples_and_objects(n):
    work, total = [(Point(n, 0), lc.float2(1), None)], lc.float2(0)
    while len(work) > 0:
        point, weight, parent = work.pop(0)
        total += weight * (point.x if parent is None else parent)
        if point.y < 2:
            work.extend((Point(point.x + k, point.y + 1), weight / 2, point.x) for k in range(2))
    return total


@agrees
def test_comprehensions_of_run_time_length(n):
    squares = [k * k for k in range(n) if k % 3]
    pairs = [(a, b) for a in squares[:3] for b in (1, 2)]
    kept = list(filter(lambda x: x > 4, squares))
    return (
        len(squares),
        sum(squares),
        len(pairs),
        pairs[-1] if pairs else (0, 0),
        max(kept, default=0),
        len([0] * n),
    )


@agrees
def test_the_methods_of_a_list(n):
    items = [k * 7 % 10 for k in range(n % 7 + 3)]
    items.insert(n, 50)
    items.remove(7)
    other = items.copy()
    other.reverse()
    del other[::2]
    items.sort(key=lambda x: x % 4, reverse=n > 4)
    both = items + other[-2:]
    first, *_ = (both[0], 0)
    return (
        first,
        both[-1],
        both.index(50),
        both.count(4),
        4 in other,
        items == other,
        items < other,
        len(both * 2),
    )


@agrees
def test_a_list_in_an_attribute_grows_while_it_is_read(n):
    ray = Ray()
    ray.hits.append(n)
    for position, hit in enumerate(ray.hits):
        if hit > 1:
            ray.hits.append(hit // 2 - position % 2)
    return len(ray.hits), sum(reversed(ray.hits))


@agrees
def test_a_list_of_numbers_outgrows_its_length(n):
    counts = [0] * 3
    counts[n % 3] += 1
    if n > 2:
        counts.append(n)
    return counts[-1], len(counts)


def test_faults_of_a_list(each):
    with pytest.raises(IndexError, match="pop from empty"):
        each(lambda n: [k for k in range(n)].pop(), [1, 0])
    with pytest.raises(IndexError):
        each(lambda n: [k for k in range(n)][2], [3, 2])


def test_passing_the_limit_names_a_setting_that_helps(compiled_device, settings):
    @lc.kernel(checked=False)
    def count(x):
        x[0] = sum([k for k in range(x[0])])

    x = np.array([200])
    with pytest.raises(MemoryError, match=r"128 items.*lc\.settings\.max_list_length"):
        compiled_device.run(count(x).dispatch(1))
    settings(max_list_length=200)
    compiled_device.run(count(x).dispatch(1))
    assert x[0] == 19_900


def two_names(n, keep):
    a = Ray(n)
    b = keep(a) if n > 0 else Ray(5)
    b.t += 1
    return a.t


def carried_twice(n, keep):
    a, b = Point(0, 0), Point(0, 0)
    for k in range(n):
        a.x += 1
        b.y += a.x + b.x
        a = Point(k, b.y)
        b = keep(a)
    return b.y


def changed_after_append(n, keep):
    points, point = [], Point(0, 0)
    for _ in range(n):
        points.append(keep(point))
    point.x = 7
    return points[0].x


def vector_changed_after_append(n, keep):
    path, position = [], lc.float2(0)
    for _ in range(n):
        path.append(keep(position))
        position += 1
    return path[0].x


def item_changed(n, keep):
    points = [Point(k, 0) for k in range(n)]
    point = keep(points[0])
    point.x += 1
    return points[0].x


@pytest.mark.parametrize(
    "f", [two_names, carried_twice, changed_after_append, vector_changed_after_append, item_changed]
)
def test_a_change_that_a_copy_would_miss_is_refused_with_advice_that_works(compiled_device, f):
    @lc.kernel
    def run(x, keep):
        x[0] = f(x[0], keep)

    x = np.array([3])
    with pytest.raises(lc.CompileError, match="copy"):
        run(x, lambda value: value)
    compiled_device.run(run(x, copy.copy).dispatch(1))
    assert x[0] == f(3, copy.copy)


def test_the_derivative_passes_through_a_list_and_an_attribute(each):
    def f(x):
        powers, point = [x], Point(0.0, 0.0)
        while len(powers) < x:
            powers.append(powers[-1] * x)
        for power in powers:
            point.move(power)
        return point.x

    assert each(lc.grad(f), [0.5, 2.5]) == [1, 1 + 5 + 3 * 2.5**2]


@agrees
def test_a_list_of_fixed_length_takes_run_time_positions(n):
    a, b, c, d = [n, 1, 2], [n, 1, 2], [n, 1, 2], [0, 1, 2]
    del a[n % 3]
    b.insert(n % 3, 7)
    d.remove(n % 3)
    return sum(a), b[1], sum(c[n % 3 :]), d[0], b.pop(n % 2)


@agrees
def test_a_loop_reads_what_its_earlier_passes_have_appended(n):
    seen, total = [], 0
    for k in range(n):
        if k > 0:
            total += seen[k - 1] * seen[-1]
        seen.append(k)
    return total


@agrees
def test_a_handler_does_not_see_a_later_append(n):
    ray = Ray(hits=[n])
    try:
        ray.hits.append(12 // n)
        ray.hits = [5, 6]
        ray.t = 6 // (n - 1)
    except ZeroDivisionError:
        pass
    return len(ray.hits), ray.hits[-1]


@agrees
def test_strings_and_maps_of_the_heap_mix_with_lists_and_none(n):
    text, table = f"{n}", lc.Dict[lc.i32, lc.i32]([(3, 30)])
    letters = [letter for letter in text]
    return len(letters), letters[0] == "-", len((text if n else None) or ""), table.get(n) or -1


@agrees
def test_dicts_are_compared_by_their_values(n):
    return {"a": n} == {"a": 3}, {"a": n} != {"b": n}


@agrees
def test_a_loop_replaces_its_list(n):
    xs, h = [j + 1 for j in range(n % 4)], 0
    while xs and h < 20:
        h += xs.pop() + 1
        xs = [h % 4, 2]
        xs[h % 2] = n % 4
    return h


@agrees
def test_a_search_goes_level_by_level(n):
    level, total = [n], 0
    for _ in range(n % 5):
        following = []
        for node in level:
            following.append(node // 2)
            if node % 3:
                following.append(node + 1)
        level = following
        total += sum(level)
    return total + len(level)


@agrees
def test_a_list_grows_by_concatenation(n):
    xs = []
    for k in range(n):
        xs = xs + [k * k]
    return sum(xs)


def first_and_last(n, keep):
    first = [k for k in range(n % 4 + 1)]
    last = keep(first)
    for _ in range(n % 3):
        last = [x + 1 for x in last]
    last.append(7)
    return len(first) * 100 + sum(last)


def test_a_carried_list_that_may_be_another_name_too_needs_a_copy(compiled_device):
    with pytest.raises(lc.CompileError, match=r"different list(?s:.*)lc\.copy"):
        compare(compiled_device, lambda n: first_and_last(n, lambda items: items))
    compare(compiled_device, lambda n: first_and_last(n, lc.copy))


def test_is_cannot_tell_which_list_a_loop_has_carried(each):
    def f(n):
        first = last = [k for k in range(n)]
        for _ in range(n):
            last = last[1:]
        return first is last

    with pytest.raises(lc.CompileError, match="which list this is"):
        each(f, [0, 1])


@agrees
def test_a_list_of_fixed_length_has_all_methods(n):
    counts = [0] * 4
    counts[n % 4] = 3
    return counts.count(0), counts.index(3), sum(counts[: n % 3]), len(counts + counts)


@agrees
def test_numbers_of_two_types_in_a_list_keep_their_types(n):
    items = [2**53 + 1] * 3
    items[n % 3] = n / 2
    return [item % 2 if isinstance(item, int) else -1 for item in items]


@agrees
def test_three_lists_take_turns(n):
    a, b, c = [k for k in range(n % 3)], [None for _ in range(n % 2)], []
    for k in range(n % 5):
        a, b, c = b + [k], c + [k / 2], list(a)
    return len(a), len(b), sum(item or 0 for item in c)


@agrees
def test_a_store_to_an_empty_list_is_caught(n):
    items = []
    try:
        items[n] = 1
    except IndexError:
        return -1
    return items[n]


@agrees
def test_a_loop_carries_one_of_two_new_lists(n):
    items = None
    for k in range(n % 6):
        old = items or []
        items = [x + k for x in old] + [1] if k % 2 else [n] * k
    return sum(items) if items else -1


def test_the_derivative_passes_through_a_list_that_a_loop_replaces(each):
    def f(x):
        terms = [x]
        for _ in range(3):
            terms = [term * x for term in terms] + [x]
        return sum(terms)

    assert each(lambda x: lc.grad(f)(x), [2.0]) == [4 * 8 + 3 * 4 + 2 * 2 + 1]
