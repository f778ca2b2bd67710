"""What `itertools` means in a kernel.

CPython's own iterator is tried first, because its items are known one by one at compile time. If it turns out
to need a run-time loop, evaluation starts again, and that call gives its form in `iterator_loops`.
"""

import itertools
import operator
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any, NoReturn

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import attributes, iteration, iterator_loops, natives, operators, prelude
from bytecode_frontend.evaluation.evaluator import Restart, evaluator
from bytecode_frontend.evaluation.iteration import Counted, Generator
from bytecode_frontend.evaluation.math_calls import Handler, evaluated
from bytecode_frontend.evaluation.sequences import NumberList
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import cast, ir_of
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.deferred import is_run_time, specialize
from bytecode_frontend.values.kinds import IR_TYPES, AnyNumber, Numeric
from bytecode_frontend.values.numbers import Number, kind_of
from bytecode_frontend.values.places import local_place
from bytecode_frontend.values.scalar_math import python_extremum

runs_natively(__name__)

_MAX_UNROLLED_SEARCH = 32  # items of an endless iterator, once its consumer may have stopped at run time
_MAX_UNROLLED_ENDLESS = 10_000  # the same in any case
_ENDLESS = 1 << 62


class _Attempt:
    """One call of CPython's own function. The methods prepare its arguments."""

    def __init__(self) -> None:
        self._state = evaluator()
        self._key, self._born = self._state.occurrence("itertools"), self._state.tick()
        self.has_failed = self._key in self._state.restart_state.long_calls

    def fail(self) -> NoReturn:
        self._state.restart_state.long_calls.add(self._key)
        raise Restart from None

    def iterable(self, value: object) -> Any:
        if not (isinstance(value, Symbolic) or attributes.special(value, "__iter__")):
            return value
        if isinstance(value, NumberList):
            return value
        try:
            return iteration.collect(value)
        except CompileError:  # if it is not about the length, the loop will raise it again
            self.fail()

    def iterables(self, value: object) -> Any:
        return natives.run(map, self.iterable, self.iterable(value))

    def function(self, value: object) -> Any:
        return None if value is None else partial(self._state.call, value)

    def predicate(self, value: object) -> Any:
        def decide(item: object) -> bool:
            holds = operators.truth(item if value is None else self._state.call(value, item))
            return self.fail() if is_run_time(holds) else bool(holds)

        return decide

    def number(self, value: object) -> Any:
        return self.fail() if natives.has_run_time(value) else specialize(value)

    def item(self, value: object) -> Any:
        return value

    def endless(self, items: Iterator[Any]) -> Iterator[Any]:
        for position, item in enumerate(items):
            if position >= (_MAX_UNROLLED_SEARCH if self._may_have_stopped() else _MAX_UNROLLED_ENDLESS):
                self.fail()
            yield item

    def _may_have_stopped(self) -> bool:
        return any(exit.arrivals and exit.arrivals[-1].tick > self._born for exit in self._state.paths.exits)


def _needs_a_loop(role: str, value: object) -> bool:
    """Whether it is plain, without trying, that CPython's iterator cannot take this argument."""
    if role == "iterable" and isinstance(value, Symbolic):
        source = iteration.counted(value)
        return source is not None and not iteration.has_known_length(source)
    return role == "number" and natives.has_run_time(value)


def _tool(original: Handler, as_loop: Handler, roles: tuple[str, ...]) -> Handler:
    """Each role names the method of `_Attempt` for an argument. The last one holds for any further ones."""

    def call(*args: object, **kwargs: object) -> Any:
        attempt = _Attempt()
        positional = [(roles[min(at, len(roles) - 1)], arg) for at, arg in enumerate(args)]
        named = {name: (_KEYWORD_ROLES.get(name, "item"), arg) for name, arg in kwargs.items()}
        if attempt.has_failed or any(itertools.starmap(_needs_a_loop, [*positional, *named.values()])):
            return as_loop(*args, **kwargs)
        prepared = [getattr(attempt, role)(arg) for role, arg in positional]
        keywords = {name: getattr(attempt, role)(arg) for name, (role, arg) in named.items()}
        return natives.run(original, *prepared, **keywords)

    return call


# `count` and `repeat`


class _Counter(Symbolic):
    """A `count` that is advanced under run-time control, and so keeps its position in memory."""

    type_name = "count"
    __iter__ = iterator_loops.tickets

    def __init__(self, item: Callable[[AnyNumber], Any]) -> None:
        self._item, self._position = item, local_place([(0, int)], IR_TYPES[int].size, [0])

    def describe(self) -> str:
        return "an `itertools.count`"

    def _take_(self) -> Any:
        position = self._position.load(int)
        self._position.store(int, position + 1)
        return self._item(position)


def _by_position(item: Callable[[AnyNumber], Any], length: Numeric = _ENDLESS) -> Counted:
    """The length is made a run-time number, so that nothing tries to unroll the items."""
    return pytrees.adopt(Counted(0, Number(ir_of(cast(length, int)), int), 1, item, is_iterator=True))


def _count(start: Any = 0, step: Any = 1) -> Any:
    state, attempt, kind = evaluator(), _Attempt(), kind_of(start)
    origin: Hashable = state.occurrence("count")
    is_exact = kind is not None and IR_TYPES[kind].is_integer and kind_of(step) in (int, kind)

    def item(position: AnyNumber) -> Any:
        return start + position * step

    if origin in state.restart_state.list_items:
        return _Counter(item)
    if not attempt.has_failed:
        result = natives.run(attempt.endless, natives.run(itertools.count, start, step))
    elif is_exact:
        result = _by_position(item)
    else:  # floats are rounded at each step
        return state.call(iterator_loops.count, start, step)
    if is_exact:  # see `containers.move_to_memory`
        state.owned[id(result)].origin = origin
    return result


def _repeat(object: Any, times: Any = prelude.MISSING) -> Any:
    attempt = _Attempt()
    if is_run_time(times):
        length = python_extremum(evaluator().call(operator.index, times), 0, is_max=True)
        return _by_position(lambda _: object, length)
    if times is not prelude.MISSING:
        return natives.run(itertools.repeat, object, times)
    if attempt.has_failed:
        return _by_position(lambda _: object)
    return natives.run(attempt.endless, natives.run(itertools.repeat, object))


# Functions that need sequences


def _pool(iterable: object) -> Any:
    """The items as they are now, which is when CPython copies them."""
    is_range = isinstance(iterable, Counted) and not iterable.is_iterator
    if is_range or isinstance(iterable, range | tuple):
        return iterable
    return evaluator().call(list, iterable)


def _row_length(length: object, name: str) -> int:
    if natives.has_run_time(length):
        cause = f"`{name}` is the length of a tuple, so it must be known at compile time"
        raise CompileError(cause, f"Pass a plain Python number as `{name}`.")
    if (known := operator.index(specialize(length))) < 0:
        raise ValueError(f"{name} must be non-negative")
    return known


def _product(*iterables: object, repeat: object = 1) -> Any:
    pools = tuple(map(_pool, iterables)) * _row_length(repeat, "repeat")
    return evaluator().call(iterator_loops.product, pools)


def _combinations(gap: int, /, iterable: object, r: object) -> Any:
    return evaluator().call(iterator_loops.combinations, _pool(iterable), _row_length(r, "r"), gap)


def _permutations(iterable: object, r: object = None) -> Any:
    pool = _pool(iterable)
    size = _row_length(operators.length(pool) if r is None else r, "r")
    return evaluator().call(iterator_loops.permutations, pool, size)


def _zip_longest(*columns: object, fillvalue: object = None) -> Any:
    for column in columns:
        is_iterator = isinstance(column, Generator) or getattr(column, "is_iterator", False)
        if is_iterator or isinstance(column, dict) or not hasattr(column, "__getitem__"):
            cause = "where a length is known only at run time, `zip_longest` takes only sequences"
            raise CompileError(cause, "Pass list(...) of an iterator, a dict or a set.")
    return evaluator().call(iterator_loops.zip_longest, *columns, fillvalue=fillvalue)


_TOOLS: list[tuple[Handler, Handler, tuple[str, ...]]] = [
    (itertools.chain, evaluated(iterator_loops.chain), ("iterable",)),
    (itertools.chain.from_iterable, evaluated(iterator_loops.flattened), ("iterables",)),
    (itertools.pairwise, evaluated(iterator_loops.pairwise), ("iterable",)),
    (itertools.accumulate, evaluated(iterator_loops.accumulate), ("iterable", "function")),
    (itertools.islice, evaluated(iterator_loops.islice), ("iterable", "number")),
    (itertools.takewhile, evaluated(iterator_loops.takewhile), ("predicate", "iterable")),
    (itertools.dropwhile, evaluated(iterator_loops.dropwhile), ("predicate", "iterable")),
    (itertools.filterfalse, evaluated(iterator_loops.filterfalse), ("predicate", "iterable")),
    (itertools.starmap, evaluated(prelude.mapped), ("function", "iterables")),
    (itertools.zip_longest, _zip_longest, ("iterable",)),
    (itertools.product, _product, ("iterable",)),
    (itertools.combinations, partial(_combinations, 1), ("iterable", "number")),
    (itertools.combinations_with_replacement, partial(_combinations, 0), ("iterable", "number")),
    (itertools.permutations, _permutations, ("iterable", "number")),
]
_KEYWORD_ROLES = {"iterable": "iterable", "func": "function", "r": "number", "repeat": "number"}

HANDLERS: dict[object, Handler] = {
    **{original: _tool(original, as_loop, roles) for original, as_loop, roles in _TOOLS},
    itertools.count: _count,
    itertools.repeat: _repeat,
}
