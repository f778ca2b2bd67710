"""Lists, dicts, sets, tuples and generators in `lc.njit`, with CPython as the oracle."""

import heapq
from typing import NamedTuple

import numba
import numpy as np
import pytest

import luisa_lang as lc
from tests.support.njit_cases import check, compiled

pytestmark = pytest.mark.every_python

NUMBERS = np.random.default_rng(0).integers(0, 40, 300)


def agrees(function):
    return lambda: check(function, NUMBERS)


@agrees
def test_the_methods_of_a_list(a):
    items = [int(x) for x in a if x % 3]
    items.insert(2, 99)
    items.extend(items[:5])
    items += [1, 2]
    items.remove(99)
    items.reverse()
    del items[::2]
    items[-1] = items.pop(3) + items.pop() + items.index(items[7]) + items.count(2)
    return items, [0] * len(a[:3]) + items[:2], 99 in items, sum(items), max(items), items == items.copy()


@agrees
def test_a_list_keeps_its_identity(a):
    first, second = [1], [2]
    chosen = first if a[0] % 2 else second
    chosen.append(3)
    for k in range(4):
        first, second = second, first
        first.append(k)
    return first, second


@agrees
def test_an_item_that_is_read_before_any_is_stored(a):
    totals = []
    for x in a[:9]:
        totals.append(totals[-1] + 0.5 if totals else float(x))
    return totals


@agrees
def test_lists_of_lists_and_of_arrays(a):
    buckets = [[0][:0] for _ in range(5)]
    for x in a:
        buckets[x % 5].append(int(x))
    tiles = [np.zeros((2, k + 1)) for k in range(200)]
    for k in range(len(a)):
        tiles[k % 200][1, 0] += a[k]
    return buckets, tiles


@agrees
def test_sorting_is_stable(a):
    pairs = [(int(x), k) for k, x in enumerate(a)]
    return sorted(pairs, key=lambda pair: pair[0] // 4, reverse=True), sorted(pairs)


@agrees
def test_a_heap(a):
    heap = [(0.0, 0)]
    for k, x in enumerate(a):
        heapq.heappush(heap, (x / 2, k))
    return [heapq.heappop(heap) for _ in range(50)]


@agrees
def test_popping_from_an_empty_list(a):
    return [1, 2][: a[0] // 99].pop()


@agrees
def test_a_dict(a):
    counts, rows = {}, {k: np.zeros(2) for k in range(3)}
    for x in a:
        key = (int(x) // 2, x > 9)
        counts[key] = counts.get(key, 0) + 1
        rows[x % 3][0] += 1
        if counts[key] > 5:
            del counts[key]
    return [(key[0], n) for key, n in counts.items()], len(counts), counts.pop((-1, False), 7), rows[2]


@agrees
def test_a_missing_key(a):
    return {0.5: 1, 2.0: 2}[a[0] + 0.25]


@agrees
def test_a_set(a):
    seen, small = set(a[:30]), {1, 2, 3}
    small.add(int(a[0]))
    seen.discard(a[1])
    seen -= {5}
    return sorted([int(x) for x in (seen & small) | {77}]), len(seen ^ small), small <= seen, {int(a[2])}


class Pair(NamedTuple):
    low: float
    rows: np.ndarray


@agrees
def test_tuples_and_generators(a):
    def runs(values):
        start = 0
        for end in range(1, len(values)):
            if values[end] < values[end - 1]:
                yield values[start:end] * 2
                start = end

    best = None
    for run in runs(a):
        if best is None or len(run) > len(best.rows):
            best = Pair(run[0] / 2, run)
    return best


def test_lists_as_arguments():
    def change(numbers, arrays, pairs):
        numbers.append(pairs[1][0] + arrays[1].sum())
        arrays[0][0] = 5

    check(change, [1.0, 2.0], [np.zeros(2), np.ones(3)], [(1, 2.0), (3, 4.0)])


def test_numbas_typed_containers_are_results():
    def build(n):
        items, table = (
            numba.typed.List.empty_list(numba.float32),
            numba.typed.Dict.empty(numba.int64, numba.int8),
        )
        for k in range(n):
            items.append(k / 10)
            table[k] = 100 * k
        return items, table

    (items, table), expected = compiled(build, 3)(3), numba.njit(build)(3)
    assert [*map(numba.typeof, (items, table))] == [*map(numba.typeof, expected)]
    assert (list(items), dict(table)) == (list(expected[0]), dict(expected[1]))


def test_a_list_whose_items_differ_is_numbas_error():
    first = lc.njit(lambda items: items[0])
    assert first([1, 2]) == 1
    with pytest.raises(TypeError, match="heterogeneous"):
        first([1, 2.5])


@pytest.mark.filterwarnings("ignore:.*unsafe cast")
def test_keys_and_assigned_items_are_cast_as_in_numba():
    def casts(n, large):
        by_float = numba.typed.Dict.empty(numba.float32, numba.int64)
        by_int, counts, values = numba.typed.Dict.empty(numba.int32, numba.int64), [0] * 2, {0: np.float32(1)}
        by_float[n / 10] = by_int[n << 32] = by_int[0] = 1
        counts[0], counts[1], values[1] = n / 2, large[0], n / 10
        return n / 10 in by_float, len(by_int), counts, values[1]

    check(casts, 3, np.uint64([2**60 + 5]), oracle=numba.njit(casts))


def test_an_argument_takes_the_type_that_locals_gives_it():
    check(lambda a: a * 1.0, 2.7, oracle=lambda _: 2.0, locals={"a": numba.int32})


@pytest.mark.parametrize("decorator", [lc.jit, lc.njit])
def test_a_helper_returns_a_small_array_of_its_own(decorator):
    @decorator
    def first_three(a):
        copy = np.zeros(3)
        for i in range(len(a)):
            copy[i] = a[i]
        return copy

    assert decorator(lambda a: first_three(a))(np.arange(3.0)).tolist() == [0, 1, 2]
