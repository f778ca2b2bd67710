"""`sorted`, `list.sort`, `bisect`, `heapq` and `np.searchsorted` on run-time values."""

import bisect
import heapq
import math
import operator
from dataclasses import dataclass

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.messages import USES_HOST_ARRAYS
from tests.support.oracle import agrees, compare

pytestmark = USES_HOST_ARRAYS

TABLE = np.int32([-3, 0, 2, 2, 2, 5, 8, 13])
SHUFFLED = np.random.default_rng(1).integers(0, 500, 2000).astype("i4")


@dataclass(order=True)
class Hit:
    t: float
    index: int


class Task:
    def __init__(self, cost, name):
        self.cost, self.name = cost, name

    def __lt__(self, other):
        return self.cost < other.cost


@dataclass
class Payload:
    value: int


def scattered(n, count):
    return [(k * 7 + n) % 5 for k in range(count)]


@agrees
def test_a_fixed_number_of_numbers(n):
    lo, hi = sorted((n, 3))
    return lo, hi, sorted([n % 4, 2, n, -n, 5], reverse=True), sorted((n, 2.5, 4), reverse=n > 2)


def test_a_short_sort_keeps_its_length_and_needs_no_memory(compiled_device, settings):
    settings(max_list_length=1)

    def function(n):
        pairs, numbers = sorted([(n % 3, 1), (1, n), (n, n)]), sorted((n, 1))
        return lc.comptime(len(pairs)), lc.comptime(len(numbers)), pairs

    compare(compiled_device, function)


@agrees
def test_equal_keys_keep_their_order(n):
    items = (n, 4, n + 2, 7, -n)
    zeros = sorted((n * 0.0, -0.0, n * -0.0)) + sorted((n * 0.0, -0.0, 0.0), reverse=True)
    return (
        sorted(items, key=lambda x: x % 2),
        sorted(items, key=lambda x: x % 3, reverse=True),
        [math.copysign(1, zero) for zero in zeros],
    )


@agrees
def test_items_keep_their_types(n):
    return [isinstance(item, float) for item in sorted((int(n), 2.5, 4))]


@agrees
def test_objects_and_vectors_are_sorted(n):
    hits = sorted([Hit(n % 4, 0), Hit(2, 1), Hit(n, 2)])
    tasks = [Task(n, 1), Task(3, 2), Task(n % 5, 3)]
    sorted(tasks)[0].name += 10
    points = sorted([lc.int2(n, 1), lc.int2(2, n), lc.int2(4, 4)], key=lambda p: p.x)
    return [hit.index for hit in hits], [task.name for task in tasks], points


@agrees
def test_getters_are_keys(n):
    pairs = sorted([(1, n), (2, 3), (3, n % 4)], key=operator.itemgetter(1, 0))
    hits = sorted([Hit(0, n), Hit(1, 2)], key=operator.attrgetter("index"))
    return pairs, hits[0].t


@agrees
def test_known_keys_give_a_known_order(n):
    names = sorted({"b": n, "c": 1, "A": 2}, key=str.lower)
    pairs = sorted([("y", n), ("x", 1)], key=lambda pair: pair[0])
    return lc.comptime("".join(names) == "Abc"), lc.comptime(pairs[0][0] == "x"), pairs[1][1]


@agrees
def test_a_list_is_sorted_in_place(n):
    items, chosen, stored = [n, 3, -n], [5, n, 1], [4, 3, 2, 1]
    alias = items
    items.sort()
    if n % 2:
        chosen.sort(reverse=True)
    stored[n % 4] = n
    stored.sort()
    return alias, [chosen[k] for k in range(3)], [stored[k] for k in range(4)]


@agrees
def test_a_sorted_list_can_change(n):
    grown, stored = sorted((n, 2)), sorted((n, 1, 4))
    for k in range(n % 3):
        grown.append(k)
    stored[n % 3] = 9
    return grown[-1], len(grown), list(stored)


@agrees
def test_long_lists_and_those_of_run_time_length(n):
    short = sorted(((x, k) for k, x in enumerate(scattered(n, n % 6 + 2))), key=lambda p: p[0], reverse=True)
    long, table = sorted(scattered(n, 40)), sorted(TABLE, key=lambda x: abs(x - n))
    return short[0], short[-1], len(short), long[7], long[8], long[39], table[0], table[3]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sorted((1.0, x, 0.0))[0],
        lambda x: sorted([(1.0, 0), (x, 1)])[0][1],
        lambda x: sorted((1, 2), key=lambda k: k * x)[0],
        lambda x: sorted(Task(x * k, k) for k in range(2 + (x != 0)))[0].name,
        lambda x: heapq.nsmallest(1, (x * k for k in range(3)))[0],
    ],
)
def test_nan_is_not_sorted(compiled_device, function):
    with pytest.raises(ValueError, match="cannot sort NaN"):
        compare(compiled_device, lambda n: function(n * math.inf), inputs=(0,))


@agrees
def test_a_key_replaces_nan(n):
    return sorted((0, 1, 2), key=lambda k: math.inf if math.isnan(x := (n - k) * math.inf) else x)


def test_a_cycle_of_comparisons_is_an_error(compiled_device):
    class Hand(Task):
        def __lt__(self, other):
            return (other.cost - self.cost) % 3 == 1

    with pytest.raises(ValueError, match="contradict one another"):
        compare(compiled_device, lambda n: sorted([Hand(n + k, k) for k in range(3)])[0].name)


@agrees
def test_bisect(n):
    grown = sorted(scattered(n, n % 7))
    return (
        [
            search(a, n)
            for search in (bisect.bisect_left, bisect.bisect)
            for a in (TABLE, (1, 3, 3, 6), [], grown)
        ],
        bisect.bisect_left(TABLE, n, 3),
        bisect.bisect_right(TABLE, 5, lo=n % 3, hi=n % 8 - 1),
        bisect.bisect(TABLE, n, key=lambda x: 2 * x),
        bisect.bisect([(1, 2), (3, 0), (3, 5)], (n, 1)),
        bisect.bisect_left(range(1000), n * n * n, key=lambda k: k * k),
        bisect.bisect((0.5, 1.5), math.nan * n),
        lc.comptime(len([0] * bisect.bisect((1, 2, 3), 2))),
    )


@agrees
def test_insort(n):
    left, right = [(2, -1)], []
    for k, x in enumerate(scattered(n, 7)):
        bisect.insort_left(left, (x, k), key=lambda pair: pair[0])
        bisect.insort(right, (x, k), key=lambda pair: pair[0])
    return [left[k][1] for k in range(8)], [right[k][1] for k in range(7)]


@agrees
def test_a_heap_has_cpythons_order(n):
    heap = [Task(x, k) for k, x in enumerate(scattered(n, 9 + n % 3))]
    heapq.heapify(heap)
    for k in range(n % 4):
        heapq.heappush(heap, Task(k, 20 + k))
    taken = heapq.heappop(heap), heapq.heapreplace(heap, Task(3, 30)), heapq.heappushpop(heap, Task(n, 31))
    return [task.name for task in taken], [heap[k].name if k < len(heap) else -1 for k in range(14)]


@agrees
def test_a_priority_queue(n):
    queue, total = [(0, int(n))], 0
    while queue:
        cost, node = heapq.heappop(queue)
        total = (total * 3 + node) % 1009
        if node > 1:
            heapq.heappush(queue, (cost + node % 3, node // 2))
            heapq.heappush(queue, (cost + 1, node // 3))
    return total, heapq.heappushpop([], n)


@agrees
def test_a_payload_is_compared_only_in_a_tie(n):
    queue = []
    for k in range(n % 4 + 1):
        heapq.heappush(queue, (-k % 3, k, Payload(k * n)))
    return heapq.heappop(queue)[2].value, len(queue)


def test_a_tie_that_reaches_a_payload_is_a_type_error(compiled_device):
    def function(n):
        return sorted([(n, Payload(1)), (3, Payload(2))])[0][1].value

    compare(compiled_device, function, inputs=(2, 4))
    with pytest.raises(TypeError, match="'<' not supported") as caught:
        compare(compiled_device, function, inputs=(3,))
    assert not isinstance(caught.value, lc.CompileError)


@agrees
def test_errors_are_cpythons(n):
    heap, caught = scattered(n, n % 2), 0
    try:
        heapq.heappop(heap)
    except IndexError:
        caught += 1
    try:
        bisect.bisect(TABLE, 1, n)
    except ValueError:
        caught += 2
    return caught


@agrees
def test_the_smallest_and_the_largest(n):
    a, b = heapq.nsmallest(2, (n, 4, -n, 1))
    near = heapq.nsmallest(3, range(len(SHUFFLED)), key=lambda k: abs(SHUFFLED[k] - n))
    far = heapq.nlargest(n, enumerate(TABLE), key=lambda pair: pair[1] % 3)
    return a, b, near[0], near[1], near[2], len(far), [far[k][0] if k < len(far) else -1 for k in range(8)]


def test_a_heap_must_be_a_list_of_the_kernels_own(compiled_device):
    shared = [3, 1]
    with pytest.raises(lc.CompileError, match="Change a copy"):
        compare(compiled_device, lambda n: heapq.heappushpop(shared, n))
    with pytest.raises(TypeError, match=r"list\(\.\.\.\)"):
        compare(compiled_device, lambda n: heapq.heappushpop(TABLE, n))
    compare(compiled_device, lambda n: heapq.heappushpop(list(TABLE), n))


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted(each, side):
    edges = np.float32([-1, 0.1, 0.1, 0.7, np.inf, np.nan])
    values = [-2, -1, 0.1, float(edges[1]), 0.7, np.inf, np.nan]
    expected = np.searchsorted(edges, values, side).tolist()
    assert each(lambda x: np.searchsorted(edges, float(x), side=side), values) == expected


@agrees
def test_searchsorted_in_other_sequences(n):
    order = (2, 0, 1)
    return np.searchsorted((1, 4), n), np.searchsorted([3, 6, 0], n, "right", order), np.searchsorted([1], 2)


def test_a_jit_loop_sorts_a_fixed_length_and_has_heaps():
    def medians(x):
        total = 0.0
        for i in range(len(x) - 2):
            total += sorted((x[i], x[i + 1], x[i + 2]))[1] + bisect.bisect(x, x[i])
        return total

    def least(x):
        total = 0.0
        for i in range(len(x)):
            total += heapq.heappushpop([x[i]], 3.0)
        return total

    x = np.array([1.0, 5, 2, 7])
    assert lc.jit(medians)(x) == medians(x)
    assert lc.jit(least)(x) == least(x) and "compiled whole" in lc.jit(least).explain(x)


def test_each_device_runs_them(each):
    def function(n):
        heap = sorted((n, 4, 2 * n), reverse=True)
        heapq.heapify(heap)
        bisect.insort(heap, 3)
        return heapq.heappop(heap) * 100 + heap[1] * 10 + bisect.bisect(TABLE, n)

    assert each(function, np.int32([1, 3, 6])) == [function(n) for n in (1, 3, 6)]
