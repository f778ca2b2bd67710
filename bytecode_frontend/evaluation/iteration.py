"""What a `for` goes through: a run-time count, a generator, or items that are unrolled."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from bytecode_frontend.errors import CompileError, catchable
from bytecode_frontend.evaluation import advice, containers, natives, prelude, strings
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.sequences import NumberList
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import bounded, cast, check, fault_if, number_kind, select
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.deferred import is_run_time, specialize
from bytecode_frontend.values.indexing import Indexable, checked_index
from bytecode_frontend.values.kinds import IR_TYPES, AnyNumber, Numeric
from bytecode_frontend.values.numbers import Number, kind_of
from bytecode_frontend.values.scalar_math import python_extremum
from lowering.ir import ops

runs_natively(__name__)


class UnknownLength(CompileError):
    """All items are needed at compile time, and their number is not known."""

    __module__ = CompileError.__module__


UnknownLength.__name__ = UnknownLength.__qualname__ = CompileError.__name__


@dataclass(eq=False)
class Counted(Symbolic):
    """Items that are a function of a counter. The step is known at compile time."""

    start: AnyNumber
    stop: AnyNumber
    step: int = 1
    item: Callable[[AnyNumber], Any] = lambda counter: counter
    is_iterator: bool = False  # it can be gone through only once

    type_name = "range"

    def describe(self) -> str:
        return "a range or array of run-time length"

    def __repr__(self) -> str:
        if self.item is not Counted.item:
            self._refuse()
        return f"range({self.start}, {self.stop}{f', {self.step}' * (self.step != 1)})"

    def is_over(self, counter: Numeric) -> AnyNumber:
        return counter >= self.stop if self.step > 0 else counter <= self.stop

    def _length_(self) -> AnyNumber:
        return python_extremum(_steps(self.start, self.stop, self.step), 0, True)

    def at(self, position: Numeric) -> Any:
        return self.item(self.start + position * self.step)

    def __getitem__(self, index: object) -> Any:
        return self.at(cast(checked_index(index, self._length_()), int))


@dataclass(eq=False)
class Generator(Symbolic):
    """It is run to its end, and calls its consumer at each `yield`."""

    run: Callable[[Callable[[Any], object], bool], object]  # given the consumer, and whether to unroll

    type_name = "generator"

    def describe(self) -> str:
        return "a generator"


def _steps(start: Any, stop: Numeric, step: Numeric) -> Any:
    if not isinstance(step, Number) and abs(step) == 1:
        return stop - start if step == 1 else start - stop
    return (stop - start + step - select(step > 0, 1, -1)) // step


def make_range(*args: Any) -> Any:
    if not any(isinstance(arg, Number) for arg in args) or len(args) > 3:
        return range(*args)
    if any(IR_TYPES[number_kind(arg)].is_float for arg in args):
        raise TypeError("range() takes integers, not floats; convert with int(...)")
    bounds = [cast(arg, int) for arg in args]
    start, stop, step = (0, *bounds, 1) if len(args) == 1 else (*bounds, 1)[:3]
    fault_if(check(ops.EQ, step, 0), lambda: ValueError("range() arg 3 must not be zero"))
    if not isinstance(step, Number):
        return Counted(start, stop, step)
    count = _steps(start, stop, step)
    return Counted(0, count, 1, lambda position: bounded(ops.ADD, start, bounded(ops.MUL, position, step)))


def counted(value: object) -> Counted | None:
    """`value` as a run-time loop goes through it, if one does."""
    if isinstance(value, Counted):
        return value
    if id(value) in evaluator().to_unroll:
        return None
    if isinstance(value, range):
        return Counted(value.start, value.stop, value.step)
    if isinstance(value, Indexable | NumberList):
        length = len(value) if isinstance(value, NumberList) else value._length_()
        is_evaluated = natives.is_evaluated(type(value).__getitem__)
        at = functools.partial(evaluator().call, value.__getitem__) if is_evaluated else value.__getitem__
        return Counted(0, length, 1, at)
    return None


def start(value: object) -> Any:
    """What to go through for `value`. An iterator of ours is used up by this."""
    state, value = evaluator(), strings.materialize(value)
    if natives.is_evaluated(method := getattr(type(value), "__iter__", None)):
        if (iterator := state.call(method, value)) is value:
            raise CompileError("a kernel cannot call `__next__`", "Write `__iter__` as a generator.")
        return start(iterator)
    if isinstance(value, Generator) or (isinstance(value, Counted) and value.is_iterator):
        owned = state.owned[id(value)]
        if owned.frozen:
            cause = "this iterator has already been used"
            raise CompileError(cause, "Make it again, or keep a list of its items.")
        containers.change(value)
        pytrees.freeze(value, "is used up")
    if isinstance(value, Choice):  # the loop's body is evaluated for each option
        return Generator(lambda *how: state.split(value, lambda option: run_through(option, *how)))
    return value


def run_through(iterable: object, consume: Callable[[Any], object], unrolls: bool) -> object:
    """Give each item to `consume`. The result is what a generator returns."""
    source = (
        start(iterable)
        if isinstance(iterable, Generator)
        else start(evaluator().call(prelude.each, iterable))
    )
    return source.run(consume, unrolls)


def unrolled(value: object) -> Iterator[Any]:
    """The items of anything but a generator, one at a time."""
    state, source = evaluator(), counted(value) if isinstance(value, Symbolic | Indexable) else None
    if source is not None:
        if is_run_time(count := source._length_()):
            cause = "this needs all the items at compile time, but their number is known only at run time"
            raise UnknownLength(cause, "Use a `for` loop, or a length that is a plain Python number.")
        state.require_unrollable(specialize(count))
        items: Iterator[Any] = map(source.at, range(count))
    else:
        if isinstance(value, range):
            state.require_unrollable(len(value))
        elif kind_of(value):
            error = TypeError(f"'{number_kind(value).__name__}' object is not iterable")
            raise catchable(advice.reworded(error, [value]))
        items = natives.run(iter, value)
    for item in items:
        if items is value:
            containers.change(value)
        state.count_unrolled()
        yield item


def collect(value: object) -> list[Any]:
    """All the items."""
    if isinstance(value, Choice) and _are_equally_long(value.options):
        joined: Any = evaluator().split(value, lambda option: tuple(collect(option)))
        return list(joined)
    value = start(value)
    if not isinstance(value, Generator):
        return list(unrolled(value))
    items: list[Any] = pytrees.adopt([])

    def append(item: object) -> None:
        cause = "how many items this gives depends on a run-time condition"
        containers.change(
            items, lambda: UnknownLength(cause, "Use a `for` loop, or `sum`, `any`, `min` and the like.")
        )
        items.append(item)

    evaluator().paths.stacks.append([items])  # it is needed after every join
    value.run(append, True)
    evaluator().paths.stacks.pop()
    return items


def _are_equally_long(options: Iterable[Any]) -> bool:
    """None does not count, since going through it is a fault."""
    lengths = {len(x) if isinstance(x, tuple) else -1 for x in options if x is not None}
    return len(lengths) == 1 and -1 not in lengths


def has_known_length(source: Counted) -> bool:
    return not (is_run_time(source.start) or is_run_time(source.stop))


def _iterator(count: Numeric, item: Callable[[Any], Any]) -> Counted:
    return pytrees.adopt(Counted(0, count, 1, item, is_iterator=True))


def make_enumerate(iterable: object, start_at: object = 0, /, **options: Any) -> Any:
    first, source = cast(options.pop("start", start_at), int), start(iterable)
    if isinstance(source, Generator):
        return evaluator().call(prelude.numbered, _again(source), first, **options)
    if (by_count := counted(source)) is not None:
        return _iterator(by_count._length_(), lambda position: (first + position, by_count.at(position)))
    return pytrees.adopt((first + position, item) for position, item in enumerate(_inner(source), **options))


def make_reversed(sequence: object, /) -> Any:
    sequence = strings.materialize(sequence)
    if (source := counted(sequence)) is None or source.is_iterator:
        return natives.run(reversed, sequence)
    count = source._length_()
    return pytrees.adopt(Counted(count - 1, -1, -1, source.at, is_iterator=True))


def make_zip(*iterables: object, strict: bool = False) -> Any:
    others = iterables[1:]
    if any(map(_may_grow, others)) and not strict and all(counted(other) is not None for other in others):
        return evaluator().call(prelude.zipped, 0, iterables)
    columns = [start(iterable) for iterable in iterables]
    sources = [counted(column) for column in columns]
    if columns and all(source is not None for source in sources):
        known = [source for source in sources if source is not None]
        count, *lengths = (source._length_() for source in known)
        for other in lengths:
            if strict:
                fault_if(other != count, lambda: ValueError("zip() arguments have different lengths"))
            count = python_extremum(count, other, False)
        return _iterator(count, lambda position: tuple(source.at(position) for source in known))
    leaders = [index for index, column in enumerate(columns) if isinstance(column, Generator)]
    if len(leaders) > 1 or (leaders and strict):
        cause = "`zip` takes at most one generator, and none with `strict`"
        raise CompileError(cause, "Pass list(...) of it.")
    if not leaders and all(source is None or has_known_length(source) for source in sources):
        return pytrees.adopt(zip(*map(_inner, columns), strict=strict))
    leader = leaders[0] if leaders else [source is None for source in sources].index(True)
    prepared = [
        _again(column) if index == leader else _indexable(column) if source is None else source
        for index, (column, source) in enumerate(zip(columns, sources, strict=True))
    ]
    return evaluator().call(prelude.zipped, leader, prepared)


def _may_grow(value: object) -> bool:
    return isinstance(value, Symbolic) and getattr(value, "host_type", None) is list


def _indexable(source: object) -> Any:
    if type(source) is list:  # it may yet change
        return source
    items = list(unrolled(source))
    if isinstance(source, Iterator):
        _use_up(source)
    return items


def _use_up(iterator: object) -> None:
    pytrees.freeze(iterator, "is used up")
    for source in evaluator().owned[id(iterator)].sources:
        _use_up(source)


def _again(source: object) -> Any:
    """An iterator that `start` has seen, for the one place that will really go through it."""
    return pytrees.adopt(Generator(source.run)) if isinstance(source, Generator) else source


def _inner(source: object) -> Iterator[Any]:
    """The items for another iterator, which counts them itself."""
    for item in unrolled(source):
        evaluator().count_unrolled(-1)
        yield item
