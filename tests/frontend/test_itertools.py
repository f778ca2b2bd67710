"""`itertools` on run-time values, and on iterables of run-time length."""

import heapq
import itertools as it
import operator

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.messages import USES_HOST_ARRAYS
from tests.support.oracle import agrees, compare

pytestmark = USES_HOST_ARRAYS

TABLE = np.int32([4, -1, 3, 0, 9, 2])


def digest(items):
    """The number of items, and a hash that depends on their order."""
    count = total = 0
    for item in items:
        count += 1
        for number in item if isinstance(item, tuple) else (item,):
            total = (total * 31 + int(number)) % 1000003
    return count, total


def halves(n):
    while n > 0:
        yield n
        n //= 2


@agrees
def test_chain(n):
    return (
        digest(it.chain(range(n), (n, 1), TABLE, halves(n))),
        digest(it.chain(halves(n), [7])),
        digest(it.chain.from_iterable(range(k) for k in range(n % 5))),
        digest(it.chain.from_iterable([(1, 2), TABLE, halves(n)])),
    )


@agrees
def test_pairwise_and_accumulate(n):
    return (
        digest(it.pairwise(halves(n))),
        digest(it.pairwise(TABLE)),
        digest(it.accumulate(range(n))),
        digest(it.accumulate(TABLE, max, initial=n)),
        digest(it.accumulate(halves(n), func=operator.mul)),
    )


@agrees
def test_islice(n):
    k = n % 7
    return (
        digest(it.islice(TABLE, k)),
        digest(it.islice(TABLE, k, None)),
        digest(it.islice(range(20), 2, k * 2, k % 3 + 1)),
        digest(it.islice(halves(n), 1, 3)),
        digest(it.islice((1, 2, 3, 4), k, 3)),
        digest(it.islice(it.count(5), k)),
    )


@agrees
def test_islice_takes_no_more_than_it_needs(n):
    taken = []

    def source():
        for k in range(9):
            taken.append(k)
            yield k

    return digest(it.islice(source(), n % 4, n % 5, 2)), len(taken)


@agrees
def test_a_bad_slice_is_a_value_error(n):
    try:
        return digest(it.islice(TABLE, n))
    except ValueError:
        return -1, -1


@agrees
def test_count_in_a_search(n):
    for root in it.count():
        if root * root >= n * 100:
            break
    for x in it.count(0.5, 0.1):
        if x > n:
            break
    return root, x, next(k for k in it.count(n, 3) if k % 7 == 0), digest(zip(it.count(n), TABLE))


@agrees
def test_count_beside_a_generator(n):
    return digest(zip(halves(n), it.count(1))), digest(zip(TABLE, it.repeat(n)))


@agrees
def test_count_breaks_ties_in_a_heap(n):
    queue, ticket = [], it.count(10)
    heapq.heappush(queue, (1, next(ticket)))
    for k in range(n):
        if k % 3:
            heapq.heappush(queue, (k % 2, next(ticket)))
    return heapq.heappop(queue), next(ticket), digest(it.islice(ticket, 2)), next(ticket)


@agrees
def test_repeat(n):
    return digest(it.repeat(3, n)), digest(map(pow, range(n), it.repeat(2))), list(it.repeat(n, 2))


@agrees
def test_predicates(n):
    return (
        digest(it.takewhile(lambda x: x < n, (1, 4, 2, 9))),
        digest(it.takewhile(lambda x: x * x < n, it.count())),
        digest(it.dropwhile(lambda x: x < n, TABLE)),
        digest(it.dropwhile(lambda x: x < n, [1, 4, 2, 9])),
        digest(it.filterfalse(None, (n, 0, n % 2))),
        digest(it.starmap(operator.sub, enumerate(halves(n)))),
    )


@agrees
def test_product(n):
    return (
        digest(it.product(range(n % 4), (5, n), TABLE)),
        digest(it.product(range(n % 3), repeat=3)),
        digest(it.product(halves(n), halves(n % 5))),
        digest(it.product(range(n), repeat=0)),
    )


@agrees
def test_combinations_and_permutations(n):
    return (
        digest(it.combinations(range(n % 6), 3)),
        digest(it.combinations(halves(n), r=2)),
        digest(it.combinations_with_replacement(range(n % 4), 2)),
        digest(it.permutations(range(n % 5), 3)),
        digest(it.permutations(TABLE, 2)),
    )


@agrees
def test_a_pool_is_copied_at_the_call(n):
    items, total = list(halves(n)), 0
    for a, b in it.combinations(items, 2):
        items[-1] += 1
        total += a * b
    return total


@agrees
def test_zip_longest(n):
    total = 0
    for a, b in it.zip_longest(range(n), TABLE):
        total += 100 if a is None else 1000 if b is None else a * b
    return total, digest(it.zip_longest((1, n), list(halves(n)), range(3), fillvalue=-1))


@agrees
def test_known_lengths_stay_known(n):
    numbers = it.count(n)
    a, b, c = it.accumulate((n, 2, 3))
    for position, function in zip(it.count(), (abs, operator.neg)):
        if function(n) > 5:
            break
        a += lc.comptime(position)
    found = [
        *it.chain((k for k in range(2)), [n]),
        *it.takewhile(lambda x: x < 2, it.count()),
        *it.islice(numbers, 2),
        *it.chain.from_iterable(it.permutations((n, 1))),
        *it.starmap(max, it.zip_longest((1, 2), [n], fillvalue=0)),
    ]
    return a, b, c, next(numbers), lc.comptime(len(found)), found


@pytest.mark.parametrize(
    ("refused", "advice", "accepted"),
    [
        (
            lambda n: it.permutations(range(n % 4)),
            "number as `r`",
            lambda n: it.permutations(range(n % 4), 2),
        ),
        (lambda n: it.combinations((1, 2, 3), n), "number as `r`", lambda n: it.combinations((1, 2, n), 2)),
        (
            lambda n: it.zip_longest(halves(n), TABLE, fillvalue=0),
            r"Pass list\(\.\.\.\)",
            lambda n: it.zip_longest(list(halves(n)), TABLE, fillvalue=0),
        ),
    ],
)
def test_the_advice_of_a_refusal_works(compiled_device, refused, advice, accepted):
    with pytest.raises(lc.CompileError, match=advice):
        compare(compiled_device, lambda n: digest(refused(n)))
    compare(compiled_device, lambda n: digest(accepted(n)))


def test_each_device_runs_them(each):
    def function(n):
        return sum(a * b for a, b in it.pairwise(it.chain(it.islice(TABLE, n), it.repeat(2, n))))

    assert each(function, np.int32([0, 3, 8])) == [function(n) for n in (0, 3, 8)]
