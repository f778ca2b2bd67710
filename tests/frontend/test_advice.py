"""Each refusal's advice is followed, and the result is compared with CPython's.

A case is a function of a run-time int. With `fixed` false it is refused, and with `fixed` true it does what
the message says. The refusals of single features are tested with those features.
"""

import bisect
import contextlib
import copy
import enum
import functools
import heapq
import itertools
import math
import operator
import random
import sys
import threading
import zlib
from dataclasses import dataclass

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.messages import advice
from tests.support.oracle import compare

CASES = []
HOST_LIST, HOST_VECTOR, HOST_LOCK = [1, 2], lc.int2(1, 2), threading.Lock()


def advised(words):
    return lambda case: CASES.append(pytest.param(case, words, id=case.__name__))


@dataclass
class Point:
    x: int
    link: object = None


class Side(enum.Enum):
    LEFT, RIGHT = 1, 2


def upto(n):
    yield from range(n % 4)


@advised("Copy the parts one by one")
def deep_copy_of_shared_parts(n, fixed):
    row = [n]
    return [row.copy(), row.copy()] if fixed else copy.deepcopy([row, row])


@advised("Call the function that it wraps")
def vectorize_with_keywords(n, fixed):
    def twice(x):
        return 2 * x

    return twice(x=n) if fixed else np.vectorize(twice)(x=n)


@advised("Write it with a loop")
def numpy_of_run_time_numbers(n, fixed):
    return sum(x * x for x in (n, 2)) if fixed else np.inner([n, 2], [n, 2])


@advised("inside lc.comptime(...)")
def impure_call(n, fixed):
    return n + (lc.comptime(random.randrange(1)) if fixed else random.randrange(1))


@functools.cache
def cached_square(k):
    return k * k


@advised("`cached_square.__wrapped__`")
def cached_function(n, fixed):
    return cached_square.__wrapped__(n) if fixed else cached_square(n)


CHECKSUMS = np.array([zlib.crc32(b"", k) for k in range(4)])


@advised("index an array of its results")
def native_call_with_a_run_time_number(n, fixed):
    return int(lc.comptime(CHECKSUMS)[n % 4]) if fixed else zlib.crc32(b"", n % 4)


def countdown(n):
    if n > 0:
        yield n
        yield from countdown(n - 1)


def count_into(items, n):
    if n > 0:
        items.append(n)
        count_into(items, n - 1)


@advised("appends the items to a list")
def recursive_generator(n, fixed):
    items = []
    count_into(items, n % 5)
    return sum(items if fixed else countdown(n % 5))


@advised("Format its parts")
def padded_complex_number(n, fixed):
    z = complex(n, 1)
    return len(f"{z.real:8}{z.imag:8}" if fixed else f"{z:16}")


@advised("Format it alone")
def complex_number_in_a_tuple(n, fixed):
    z = complex(n, 1)
    return len(f"({z},)" if fixed else f"{(z,)}")


@advised("Change a copy that the kernel makes")
def changing_a_list_of_the_host(n, fixed):
    items = list(HOST_LIST) if fixed else HOST_LIST
    items.append(n)
    return items


@advised("made with lc.copy(...)")
def changing_a_vector_of_the_host(n, fixed):
    vector = lc.copy(HOST_VECTOR) if fixed else HOST_VECTOR
    vector.x = n
    return vector


@advised("Give it all its keys first")
def new_key_under_a_condition(n, fixed):
    counts = {"odd": 0} if fixed else {}
    if n % 2:
        counts["odd"] = n
    return counts.get("odd", 0)


@advised("Give it all its attributes before")
def new_attribute_under_a_condition(n, fixed):
    point = Point(1)
    if fixed:
        point.mark = 0
    if n % 2:
        point.mark = n
    return getattr(point, "mark", 0)


@advised("Use a run-time loop")
def too_much_unrolling(n, fixed):
    for k in range(10**6) if fixed else lc.comptime(range(10**6)):
        if k > 3:
            break
    return n + k


@advised("yield it afterwards")
def yield_inside_try(n, fixed):
    def inside():
        try:
            yield 12 // n
        except ZeroDivisionError:
            yield 0

    def afterwards():
        try:
            item = 12 // n
        except ZeroDivisionError:
            item = 0
        yield item

    return sum((afterwards if fixed else inside)())


@advised("Pass list(...) of it")
def two_generators_in_zip(n, fixed):
    return sum(a * b for a, b in zip(upto(n), list(upto(n + 1)) if fixed else upto(n + 1)))


class Countdown:
    def __init__(self, start):
        self.left = start

    def __iter__(self):
        return self

    def __next__(self):
        raise StopIteration


class Generating(Countdown):
    def __iter__(self):
        yield from range(self.left, 0, -1)


@advised("Write `__iter__` as a generator")
def iterator_class(n, fixed):
    return sum((Generating if fixed else Countdown)(n))


@advised("keep a list of its items")
def generator_used_twice(n, fixed):
    items = list(upto(n)) if fixed else upto(n)
    return sum(items) + sum(items)


@advised("Use a `for` loop")
def tuple_of_run_time_length(n, fixed):
    total = 0
    for item in range(n % 3) if fixed else (*range(n % 3), 0):
        total += item
    return total


@advised("`sum`, `any`, `min` and the like")
def tuple_of_a_filtered_generator(n, fixed):
    large = (x for x in (n, 2 * n) if x > 3)
    return sum(large if fixed else tuple(large))


@advised("`sum` of a generator")
def filtered_dict_comprehension(n, fixed):
    return sum(1 for k in (1, 2) if k < n) if fixed else len({k: 1 for k in (1, 2) if k < n})


@advised("Pass a plain Python number")
def combinations_of_run_time_size(n, fixed):
    return sum(map(sum, itertools.combinations((n, 1, 2), 2 if fixed else n % 3)))


@advised("Use `del` and `insert`")
def assigning_to_a_slice(n, fixed):
    items = list(range(n % 4 + 1))
    if fixed:
        del items[:1]
        items.insert(0, 7)
    else:
        items[:1] = [7]
    return sum(items)


@advised("such as an index")
def growing_list_of_lists(n, fixed):
    rows, picked = [list(range(n % 3)), list(range(n % 5))], []
    for k in range(n % 4):
        picked.append(k % 2 if fixed else list(range(k)))
    return sum(len(rows[k]) for k in picked)


@advised("The functions of `lc` work on each component")
def math_of_a_vector(n, fixed):
    return (lc.floor if fixed else math.floor)(lc.float2(n, 2) / 2)


@advised("Use it on the host")
def native_context_manager(n, fixed):
    if not fixed:
        with HOST_LOCK:
            pass
    return n


@advised("Pass it in, and raise that")
def bare_raise_in_a_helper(n, fixed):
    def again(error):
        if fixed:
            raise error
        raise

    with contextlib.suppress(ZeroDivisionError):
        try:
            return 12 // n
        except ZeroDivisionError as error:
            again(error)
    return -1


@advised("Use `==`")
def identity_of_numbers(n, fixed):
    return (operator.eq if fixed else lambda a, b: a is b)(n % 2, n % 3)


@advised("Compare the values instead")
def identity_of_a_chosen_vector(n, fixed):
    a = lc.int2(n, 1)
    chosen = a if n > 2 else lc.int2(0, 0)
    return lc.all(chosen == a) if fixed else chosen is a


@advised("Compare the contents, or use an enum")
def identity_of_a_chosen_object(n, fixed):
    if fixed:
        return (Side.LEFT if n > 2 else Side.RIGHT) is Side.LEFT
    return (Point(1) if n > 2 else Point(2)) is Point(1)


@advised("a value before the branch or loop")
def name_that_one_path_assigns(n, fixed):
    if fixed:
        x = 0
    if n > 2:
        x = n
    return x


@advised("keep an index instead of the link")
def choosing_a_cycle(n, fixed):
    def made(x):
        point = Point(x)
        point.link = 0 if fixed else point
        return point

    return (made(n) if n > 2 else made(1)).x


@advised("indices as links")
def linked_list(n, fixed):
    nodes, head = [], None
    for k in range(n % 5):
        head = len(nodes) if fixed else Point(k, head)
        if fixed:
            nodes.append(Point(k, head - 1))
    return 0 if head is None else (nodes[head] if fixed else head).x


@advised("made with copy.copy(...)")
def changing_an_item_of_a_growing_list(n, fixed):
    points = [Point(k) for k in range(n % 3 + 1)]
    last = copy.copy(points[-1]) if fixed else points[-1]
    last.x += n
    points[-1] = last
    return sum(point.x for point in points)


@advised("choose copies made with copy.copy(...)")
def changing_a_chosen_object(n, fixed):
    def choose():
        a = Point(n)
        return a, (copy.copy(a) if fixed else a) if n > 2 else Point(0)

    a, chosen = choose()
    for k in range(n % 3):
        chosen = chosen if k else Point(k)
    chosen.x += 1
    return a.x + chosen.x


@advised("Copy one first")
def swapping_vectors(n, fixed):
    pair = lc.Array[lc.int2, 2](lc.int2(n, 1), lc.int2(2, 3))
    pair[0], pair[1] = pair[1], (lc.copy(pair[0]) if fixed else pair[0])
    return pair[0], pair[1]


@advised("Convert by calling the type")
def astype_of_a_vector(n, fixed):
    return lc.float2(lc.int2(n, 1)) if fixed else lc.int2(n, 1).astype(np.float32)


@advised("Make a new one")
def init_of_a_growing_list(n, fixed):
    items = list(range(n % 3))
    if fixed:
        items = [n]
    else:
        items.__init__([n])
    return len(items)


@advised("Leave out `file`")
def printing_to_a_file(n, fixed):
    if n > 1000:
        print(n, **({} if fixed else {"file": sys.stderr}))
    return n


@advised("Call that function yourself")
def native_code_that_calls_back(n, fixed):
    def key(x):
        return x * n

    return key(2) if fixed else np.piecewise(2.0, [True], [key])


@advised("use `bisect` for other items")
def searching_among_tuples(n, fixed):
    return (bisect.bisect_left if fixed else np.searchsorted)([(1, 2), (3, 4)], (n, 0))


@lc.trace
def clipped_early(n):
    if n > 3:
        return 3
    return n


@advised("or use @lc.func")
def two_returns_of_a_traced_function(n, fixed):
    return (lc.func(clipped_early.__wrapped__) if fixed else clipped_early)(n)


@advised("or use a loop")
def calls_that_are_too_deep(n, fixed):
    def count(k):
        return 0 if k == 0 else count(k - 1) + 1

    return n + (sum(1 for _ in range(500)) if fixed else count(500))


@advised("Pass list(...) of an iterator")
def generator_in_zip_longest(n, fixed):
    first = list(upto(n)) if fixed else upto(n)
    return sum(a + b for a, b in itertools.zip_longest(first, range(n % 3), fillvalue=1))


@advised("Print its items in a loop")
def printing_a_growing_list(n, fixed):
    items = list(range(n % 3))
    if n > 1000:
        for item in items if fixed else [items]:
            print(item)
    return len(items)


@advised("Pass only the operands")
def numpy_option_on_a_vector(n, fixed):
    return lc.f64(np.sum(lc.float2(n, 1))) if fixed else np.sum(lc.float2(n, 1), dtype=np.float64)


def star_handler(n):
    try:
        n = 12 // n
    except* ZeroDivisionError:
        n = 0
    return n


@advised("Use `except`")
def except_star(n, fixed):
    if not fixed:
        return star_handler(n)
    try:
        return 12 // n
    except ZeroDivisionError:
        return 0


@advised("Define the class outside the kernel")
def class_in_a_kernel(n, fixed):
    if fixed:
        return Point(n).x

    class Inner:
        x = n

    return Inner.x


@advised("unroll the loop with lc.comptime(...)")
def new_function_on_each_pass(n, fixed):
    def plus_one(inner):
        return lambda: inner() + 1

    def count():
        return n

    for _ in lc.comptime(range(3)) if fixed else range(3):
        count = plus_one(count)
    return count()


@advised("Carry numbers in its place")
def new_function_at_each_depth(n, fixed):
    def with_numbers(k, total):
        return total if k <= 0 else with_numbers(k - 1, total + k)

    def with_functions(k, total):
        return total() if k <= 0 else with_functions(k - 1, lambda: total() + k)

    return with_numbers(n % 5, 0) if fixed else with_functions(n % 5, lambda: 0)


@advised("Change a copy, made with copy.copy(...)")
def heap_in_a_chosen_list(n, fixed):
    heap = HOST_LIST if n > 2 else [3, 4]
    heap = copy.copy(heap) if fixed else heap
    heapq.heapreplace(heap, n)
    return heap[0]


@advised("Assign it alone before sharing it")
def list_with_two_names_from_the_start(n, fixed):
    if fixed:
        counts = [0, 0]
        same = counts
    else:
        counts = same = [0, 0]
    counts[n % 2] = n
    return same[0]


@advised("Choose an index instead")
def one_of_too_many_functions(n, fixed):
    functions, chosen = [lambda k=k: k * n for k in lc.comptime(range(70))], 0
    for k in lc.comptime(range(70)):
        if n == k:
            chosen = k if fixed else functions[k]
    return chosen * n if fixed else chosen()


@advised("Go through the array's rows with a loop")
def vector_beside_a_large_array(n, fixed):
    rows, v = lc.comptime(np.ones((200, 2))), lc.double2(n, 1)
    return sum(np.dot(rows[k], v) for k in range(len(rows))) if fixed else np.sum(np.dot(rows, v))


@pytest.mark.parametrize(("case", "words"), CASES)
def test_the_advice_works(compiled_device, case, words):
    with pytest.raises(lc.CompileError) as refusal:
        compare(compiled_device, lambda n: case(int(n), False))
    assert words in advice(refusal.value)
    compare(compiled_device, lambda n: case(int(n), True))
