"""Lists, iterators and compile-time calls exist only while compiling. That must never show in a result."""

import copy
import dataclasses
import functools
import itertools
import operator

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.oracle import agrees, compare


def sliced_in_a_loop(x):
    items, total = iter([1, 2, 3, 4]), 0
    for _ in range(x):
        total += sum(itertools.islice(items, 2))
    return total


def sorted_in_a_branch(x):
    items, least = iter([3, 1, 2]), 0
    if x > 2:
        least = sorted(items)[0]
    return least + len(list(items))


def searched_in_a_loop(x):
    items, found = iter([3, 1, 2]), 0
    for _ in range(x):
        found += 2 in items
    return found


def wrapped_until_a_break(x):
    items = iter([1, 2, 3])
    for item in itertools.chain(items):
        if item == x:
            break
    return sum(items)


@pytest.mark.parametrize(
    "function", [sliced_in_a_loop, sorted_in_a_branch, searched_in_a_loop, wrapped_until_a_break]
)
def test_an_iterator_is_not_advanced_under_run_time_control(function):
    with pytest.raises(lc.CompileError, match="iterator is changed under a run-time"):
        compare(lc.Device("cpu"), function)


def two_names(x):
    a = b = [0] * 4
    a[x % 4] = 5
    return b


def held_by_a_tuple(x):
    pair = ([0] * 4, 1)
    first = pair[0]
    first[x % 4] = 5
    return pair


def repeated_row(x):
    for row in [[0] * 4] * 2:
        row[x % 4] += 5
    return row


@pytest.mark.parametrize("function", [two_names, held_by_a_tuple, repeated_row])
def test_a_list_with_run_time_stores_has_no_stale_twin(function):
    with pytest.raises(lc.CompileError, match="must be given to one variable"):
        compare(lc.Device("cpu"), function)


@agrees
def test_a_list_with_run_time_stores_is_shared_once_it_has_a_name(x):
    a = [0] * 4
    b, pair = a, (a, 1)
    a[x % 4] = 5
    return list(b), list(pair[0])


@agrees
def test_comptime_sees_the_type_that_a_loop_settles_on(x):
    total, size, x = 1, 0, lc.i16(x)
    for _ in range(2):
        size = lc.comptime(lc.sizeof(type(total)))
        total = total + x
    return size


def test_an_inner_loop_does_not_bind_the_names_of_an_outer_one():
    def reads_early(x):
        total = 0
        for _ in range(x):
            for _ in range(3):
                total += 1
            total += late
            late = 1
        return total

    with pytest.raises(lc.CompileError, match="`late`"):
        compare(lc.Device("cpu"), reads_early)


class Slotted:
    __slots__ = ("items",)

    def __init__(self):
        self.items = []


def in_a_closure():
    items = []
    return lambda item: items.append(item), lambda: len(items)


def in_a_slot():
    holder = Slotted()
    return lambda item, to=holder: to.items.append(item), lambda of=holder: len(of.items)


def in_a_generator():
    items = []
    lazy = (item for item in items)
    return lambda item: items.append(item), lambda: sum(lazy)


@pytest.mark.parametrize("make", [in_a_closure, in_a_slot, in_a_generator])
def test_a_list_that_is_held_indirectly_is_changed_only_until_a_run_time_break(make):
    def function(x):
        add, read = make()
        for item in (1, 2, 3):
            if x == item:
                break
            add(item)
        return read()

    compare(lc.Device("cpu"), function)


@agrees
def test_zip_takes_items_in_cpythons_order(x):
    taken, weights, total = 0, [1, 2], 0

    def numbers():
        nonlocal taken
        for number in (1, 2, 3):
            taken += 1
            yield number

    for weight, number in zip(weights, numbers(), strict=False):
        total, weights[1] = total + weight * number, x
    return total, taken


def test_an_iterator_that_zip_has_read_ahead_is_used_up():
    def function(x):
        items = iter([1, 2, 3, 4])
        return sum(a * b for a, b in zip((n for n in (x, 2)), items, strict=False)), list(items)

    with pytest.raises(lc.CompileError, match="used up"):
        compare(lc.Device("cpu"), function)


@dataclasses.dataclass(eq=False)
class Mode:
    steps: int


@pytest.mark.parametrize(
    ("fast", "test"),
    [(Mode(1), lambda a, b: a is b), (Mode(1), lambda a, b: a == b), ((1, 2), lambda a, b: a is b)],
)
def test_an_argument_is_not_mistaken_for_another_object(fast, test):
    @lc.kernel
    def kernel(mode):
        assert test(mode, fast)

    with pytest.raises(lc.CompileError, match="cannot tell which"):
        kernel(fast)


WORLD = """
import functools, types
number, table = 1, {1: 0}
config, options = types.ModuleType("config"), types.SimpleNamespace(size=1)
config.size = 1
class Base:
    size = 1
    def outer(self): return self.inner
    @property
    def inner(self): return number
class Thing(Base): pass
thing, steps, bound = Thing(), [lambda: number], functools.partial(lambda: number)
"""


def assert_sees(function, change):
    @lc.kernel
    def kernel(out):
        out[0] = function(out[1])

    results = []
    for step in (change, lambda: None):
        lc.Device("cpu").run(kernel(out := np.ones(2, "i4")).dispatch(1))
        assert out[0] == function(1)
        results.append(out[0])
        step()
    assert results[0] != results[1]


@pytest.mark.parametrize(
    ("expression", "change"),
    [
        ("Thing.size", "Base.size = 2"),
        ("thing.size", "Base.size = 2"),
        ("thing.outer()", "number = 2"),
        ("config.size", "config.size = 2"),
        ("options.size", "options.size = 2"),
        ("steps[0]()", "number = 2"),
        ("bound()", "number = 2"),
        ("sum(table)", "table[2] = table.pop(1)"),
    ],
)
def test_what_a_comptime_call_reads_is_guarded(expression, change):
    exec(f"{WORLD}def read(): return {expression}", names := {"__name__": "world"})
    read = names["read"]
    assert_sees(lambda x: lc.comptime(read()), lambda: exec(change, names))


@dataclasses.dataclass
class Material:
    gloss: int


@pytest.mark.parametrize(
    "use",
    [
        lambda x, glass: (glass if x else Material(0)).gloss,
        lambda x, glass: (Material(0), glass)[x].gloss,
        lambda x, glass: lc.copy(glass).gloss,
        lambda x, glass: copy.copy(glass).gloss,
        lambda x, glass: copy.deepcopy(glass).gloss,
        lambda x, glass: len(str([glass])),
    ],
)
def test_a_captured_object_that_is_read_as_a_whole_is_guarded(use):
    glass = Material(1)
    assert_sees(lambda x: use(x, glass), lambda: setattr(glass, "gloss", 20))


@agrees
def test_a_copy_of_a_list_with_run_time_stores_is_another_list(x):
    a = [0] * 4
    a[x % 4] = 5
    b = copy.copy(a)
    b[0] = 9
    return list(a), list(b)


@pytest.mark.parametrize("make", [Slotted, lambda: [{1}], lambda: [[1]] * 2])
def test_a_deep_copy_shares_what_cpythons_would_or_is_refused(make):
    with pytest.raises(lc.CompileError, match="cannot copy"):
        compare(lc.Device("cpu"), lambda x: copy.deepcopy(make()) is None)


@lc.func
def one_list_twice(x):
    items = [x]
    return items, items


@agrees
def test_a_function_can_return_one_list_twice(x):
    a, b = one_list_twice(x)
    a.append(1)
    return b


def changed_in_a_branch(change):
    def function(x):
        held = Material([1])
        if x > 1:
            change(held)
        return len(held.gloss)

    return function


@pytest.mark.parametrize(
    "change", [lambda held: held.gloss.__iadd__([2]), lambda held: operator.iconcat(held.gloss, [2])]
)
def test_each_spelling_changes_a_list_only_on_its_own_path(change):
    compare(lc.Device("cpu"), changed_in_a_branch(change))


@pytest.mark.parametrize(
    "change", [lambda held: held.gloss.__init__([2, 3]), lambda held: held.__dict__.update(gloss=[])]
)
def test_no_other_spelling_changes_an_object_under_run_time_control(change):
    with pytest.raises(lc.CompileError, match="change"):
        compare(lc.Device("cpu"), changed_in_a_branch(change))


class Shape:
    side = 1

    @functools.cached_property
    def area(self):
        return self.side**2

    def __add__(self, other):
        return 1

    def __radd__(self, other):
        return 2


class Square(Shape):
    pass


class Constant(type):
    def __call__(cls):
        return 7


class Seven(metaclass=Constant):
    pass


@agrees
def test_classes_follow_pythons_protocols(x):
    shape = Shape()
    before, shape.side = shape.area, x
    return before, shape.area, Shape() + Square(), Seven() == 7
