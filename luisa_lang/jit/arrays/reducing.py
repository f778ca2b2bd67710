"""The loops that reduce an array along some axes.

The reduced elements are divided into *parts* if the results alone are too few to keep the processor busy.
How many there are depends only on the shape, so each run gives the same bits.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import ir_of, select
from bytecode_frontend.values.context import current
from bytecode_frontend.values.join_shape import Copies
from bytecode_frontend.values.numbers import Number
from luisa_lang.jit import numbers
from luisa_lang.jit.arrays.elementwise import elementwise, generated, resized
from luisa_lang.jit.arrays.fusion import Selection
from luisa_lang.jit.arrays.reducers import EXTREMA, Reducer, State, carrying, identity, on_stack, reducer_for
from luisa_lang.jit.arrays.statements import (
    Index,
    cost_of,
    each_index,
    in_versions,
    least,
    linear_index,
    minus,
    most,
    pieces,
    plus,
    quotient,
    ravelled,
    size_of,
    times,
)
from luisa_lang.jit.arrays.tasks import is_offloaded
from luisa_lang.jit.arrays.values import Array, Arrays, ArrayValue, empty, form_of, is_known, long_axes
from luisa_lang.jit.native import machine
from luisa_lang.jit.numbers import Dtype, choose, converted
from luisa_lang.jit.unit import raise_if, rules, unit

runs_natively(__name__)

_TASKS, _LEAST_TASK = 64, 1 << 14  # for the CPU's cores, and the elements that each has at least
_COLUMNS = 1024  # whose running results stay in the cache
_THREADS_ON_A_GPU, _THREADS_IN_LANES, _WARP, _LEAST_RUN = 1 << 19, 1 << 11, 32, 4
_FAN_IN = 64
_MAX_UNROLLED_NODES = 200  # of one element
_STREAMS, _MAX_STREAMED = 4, 6
"""A core reads memory faster from several rows at once. That counts if elements take few operations."""


def reduced(
    array: ArrayValue,
    axes: Collection[int],
    ufunc: np.ufunc,
    dtype: Dtype,
    is_careful: bool = True,
    may_be_empty: bool = False,
) -> Any:
    """An array without those axes, or else a number."""
    if isinstance(array, Selection) and axes and ufunc not in EXTREMA:
        array = _with_identities(array, ufunc, dtype)
        axes = range(array.ndim)
    if ufunc in EXTREMA and not may_be_empty:
        message = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
        raise_if(size_of([array.shape[axis] for axis in axes]) == 0, ValueError, message)
    program, cost = unit(), cost_of(array)
    is_fortran = array.is_fortran and rules().follows_python
    kept = [length for axis, length in enumerate(array.shape) if axis not in axes]
    is_short = machine.is_unrolled(size_of([array.shape[axis] for axis in axes]))
    if kept and is_short and cost.nodes <= _MAX_UNROLLED_NODES and rules().follows_python:
        return _unrolled(array, axes, Reducer(ufunc, dtype), kept)
    may_split = program.may_launch_statements and (ufunc is not np.multiply or dtype.kind not in "fc")
    has_threads = not program.has_host or bool(
        program.may_launch_statements and (program.offload or cost.has_math)
    )
    result = empty(kept, dtype, is_fortran) if kept or (has_threads and may_split) else None

    def emit(is_usual: bool) -> Any:
        work = times(size_of(array.shape), min(cost.operations, 100) + 2)
        streams = _STREAMS if is_usual and cost.operations <= _MAX_STREAMED and may_split else 1
        groups = _groups(array, axes, is_fortran, is_usual and array.is_linear and not is_fortran)
        loops = _Loops(*groups, reducer_for(ufunc, dtype, is_careful), work, streams)
        return loops.run(result, dtype, may_split, has_threads)

    words = in_versions([array], lambda: emit(True), lambda: emit(False))
    if result is None:
        return numbers.from_words(words, dtype)
    return result if kept else result.at(())


def _unrolled(array: ArrayValue, axes: Collection[int], reducer: Reducer, kept: Sequence[Any]) -> ArrayValue:
    """As over the coordinates of points. It is an expression, and so it fuses with what reads it."""

    def element(index: Index) -> Any:
        left = iter(index)
        choices = [range(n) if axis in axes else [next(left)] for axis, n in enumerate(array.shape)]
        return functools.reduce(reducer.combine, map(array.at, itertools.product(*choices)), *reducer.start())

    return generated(kept, reducer.dtype, element, array, is_fortran=array.is_fortran and len(kept) > 1)


def _with_identities(selection: Selection, ufunc: np.ufunc, dtype: Dtype) -> ArrayValue:
    values, mask = selection.parts()
    if cost_of(values).has_math:  # it would be computed for all elements
        return selection.stored()
    chosen = elementwise(lambda m, x: choose(m, x, identity(ufunc, dtype), dtype), dtype, mask, values)
    return resized(chosen, mask.shape)


def _groups(
    array: ArrayValue, axes: Collection[int], is_fortran: bool, is_linear: bool
) -> tuple[list[Any], list[Any], bool, Callable[[Index, Index], Any]]:
    """The lengths that are kept and reduced, whether the innermost is reduced, and how to read an element."""
    order = long_axes(array.shape)[:: -1 if is_fortran else 1]
    runs = itertools.groupby(order, lambda axis: (axis in axes) if is_linear else axis)
    groups = [[*run] for _, run in runs]
    lengths = [size_of([array.shape[axis] for axis in group]) for group in groups]
    is_gone = [group[0] in axes for group in groups]

    def at(kept: Index, gone: Index) -> Any:
        left = iter(kept), iter(gone)
        index = tuple(next(left[flag]) for flag in is_gone)
        if is_linear:
            return array.at(linear_index(ravelled(index, lengths), array.ndim))
        found = dict(zip(order, index, strict=True))
        return array.at(tuple(found.get(axis, 0) for axis in range(array.ndim)))

    kept, gone = (
        [n for n, flag in zip(lengths, is_gone, strict=True) if flag == wanted] for wanted in (0, 1)
    )
    return kept, gone or [1], not gone or is_gone[-1], at


@dataclass
class _Loops:
    kept: list[Any]
    gone: list[Any]
    is_along_rows: bool
    at: Callable[[Index, Index], Any]
    reducer: Reducer
    work: Any
    streams: int

    def run(self, result: Array | None, dtype: Dtype, may_split: bool, has_threads: bool) -> Sequence[Any]:
        """Without an array for the result, it gives a number's words."""
        if result is None and not may_split:
            return numbers.words_of(self._of_rows([()], 0, self.gone[0])[0], dtype)
        counts = self._thread_counts() if has_threads else (self._task_count(), 1)
        counts = counts if may_split else (1, 1)
        parts, outputs = times(*counts), size_of(self.kept)
        flat = _on_stack(dtype) if result is None else result.view([outputs], [dtype.itemsize])
        partial = flat if result is None else _room(parts, flat)

        def put(part: Any, kept: Index, value: Any) -> None:
            partial.put((plus(times(part, outputs), ravelled(kept, self.kept)),), value)

        (self._by_threads if has_threads else self._by_rows if self.is_along_rows else self._by_columns)(
            put, *counts
        )
        if has_threads or self.is_along_rows:
            _combine(partial, parts, outputs, flat, self.reducer.ufunc, has_threads)
        elif not is_known(parts, 1):
            machine.either(parts > 1, lambda: self._combine_columns(partial, parts, outputs, flat))
        return numbers.words_of(flat.at((0,)), dtype) if result is None else ()

    # On the CPU a task takes a run of the outermost reduced axis, and LLVM vectorises its innermost loop.

    @property
    def _step(self) -> int:
        """How much of the innermost kept axis a task takes."""
        is_short = not self.kept or machine.is_unrolled(self.kept[-1]) or machine.is_unrolled(self.gone[-1])
        return _COLUMNS if not self.is_along_rows else 1 if is_short else self.streams

    def _tasks(self) -> list[Any]:
        return [*self.kept[:-1], *(pieces(length, self._step) for length in self.kept[-1:])]

    def _task_count(self) -> Any:
        worthwhile = quotient(
            size_of([*self.kept, *self.gone]), _LEAST_TASK * (1 if self.is_along_rows else 8)
        )
        return most(least(quotient(least(worthwhile, _TASKS), size_of(self._tasks())), self.gone[0]), 1)

    def _each_task(self, parts: Any, task: Callable[[Any, Index, Any, Any], None]) -> None:
        length = pieces(self.gone[0], parts)

        def visit(index: Index) -> None:
            first = times(index[0], length)
            task(
                index[0],
                index[1:],
                first,
                length if is_known(parts, 1) else most(least(minus(self.gone[0], first), length), 0),
            )

        each_index([parts, *self._tasks()], visit, is_free=True, work=self.work, is_coarse=True)

    def _by_rows(self, put: Callable[..., None], parts: Any, _: Any) -> None:
        def task(part: Any, index: Index, first: Any, count: Any) -> None:
            rows = [index]
            if self._step > 1:  # beyond the end, the last row is reduced again
                wanted = (plus(times(index[-1], self._step), n) for n in range(self._step))
                rows = [(*index[:-1], least(row, minus(self.kept[-1], 1))) for row in wanted]
            for kept, value in zip(rows, self._of_rows(rows, first, count), strict=True):
                put(part, kept, value)

        self._each_task(parts, task)

    def _of_rows(self, rows: Sequence[Index], first: Any, count: Any) -> list[Any]:
        reducer, (*outer, inner) = self.reducer, (count, *self.gone[1:])

        def line(index: Index, states: State) -> State:
            return reducer.lines(
                inner, lambda i: [self.at(x, _moved((*index, i), first)) for x in rows], states
            )

        return [*map(reducer.result, reducer.split(carrying(outer, line, reducer.start() * len(rows))))]

    def _by_columns(self, put: Callable[..., None], parts: Any, _: Any) -> None:
        dtype = self.reducer.dtype

        def task(part: Any, tile: Index, first: Any, count: Any) -> None:
            left = times(tile[-1], _COLUMNS)
            width = least(minus(self.kept[-1], left), _COLUMNS)
            place = on_stack(width if type(width) is int else _COLUMNS, dtype)

            def each_column(visit: Callable[[Any, Index], None]) -> None:
                each_index(
                    [width],
                    lambda j: visit(
                        place.indexed(times(*j, dtype.itemsize), None), (*tile[:-1], plus(left, *j))
                    ),
                )

            def add_rows(outer: Index, start: Any, rows: int) -> None:
                def add(cell: Any, kept: Index) -> None:
                    items = (self.at(kept, _moved((*outer, plus(start, n)), first)) for n in range(rows))
                    numbers.store(
                        cell, functools.reduce(self.reducer.combine, items, numbers.load(cell, dtype)), dtype
                    )

                each_column(add)

            def add_plane(outer: Index) -> None:
                groups = quotient(lengths[-1], self.streams)
                each_index([groups], lambda n: add_rows(outer, times(*n, self.streams), self.streams))
                if self.streams > 1:
                    done = times(groups, self.streams)
                    each_index([minus(lengths[-1], done)], lambda n: add_rows(outer, plus(done, *n), 1))

            lengths = [count, *self.gone[1:]]
            each_column(lambda cell, _: numbers.store(cell, identity(self.reducer.ufunc, dtype), dtype))
            each_index(lengths[:-1], add_plane)
            each_column(lambda cell, kept: put(part, kept, numbers.load(cell, dtype)))

        self._each_task(parts, task)

    def _combine_columns(self, partial: Array, parts: Any, outputs: Any, result: Array) -> None:
        def at(kept: Index, gone: Index) -> Any:
            return partial.at((plus(times(*gone, outputs), *kept),))

        rest = _Loops([outputs], [parts], False, at, self.reducer, work=0, streams=1)
        rest._by_columns(lambda _, kept, value: result.put(kept, value), 1, 1)

    # On a GPU, and for the lanes that math functions need, neighbouring threads take neighbouring elements.

    def _thread_counts(self) -> tuple[Any, Any]:
        """Along the first reduced axis, and along the innermost."""
        wanted = quotient(_THREADS_ON_A_GPU if unit().offload else _THREADS_IN_LANES, size_of(self.kept))
        across = 1
        if self.is_along_rows:
            warps = quotient(least(most(wanted, _WARP), quotient(self.gone[-1], _LEAST_RUN)), _WARP)
            across = most(times(warps, _WARP), 1)
        if self.is_along_rows and len(self.gone) == 1:
            return 1, across
        return most(least(quotient(wanted, across), quotient(self.gone[0], _LEAST_RUN)), 1), across

    def _by_threads(self, put: Callable[..., None], down: Any, across: Any) -> None:
        def thread(index: Index) -> None:
            firsts, steps = [0] * len(self.gone), [1] * len(self.gone)
            for axis, first, step in ((0, index[0], down), (-1, index[-1], across)):
                if not is_known(step, 1):
                    firsts[axis], steps[axis] = first, step
            counts = [*map(pieces, self.gone, steps)]  # the same in each thread, which keeps them together
            dtype = self.reducer.dtype

            def take(turns: Index, state: State) -> State:
                positions, is_inside = [*map(plus, firsts, map(times, turns, steps))], True
                for axis, length in enumerate(self.gone):
                    if not is_known(steps[axis], 1):
                        is_inside &= positions[axis] < length
                        if unit().offload:  # without a branch, a GPU can unroll the loop
                            positions[axis] = least(positions[axis], minus(length, 1))
                nothing = identity(self.reducer.ufunc, dtype)

                def item() -> Any:
                    return numbers.words_of(self.at(index[1:-1], tuple(positions)), dtype)

                words = machine.either(
                    bool(unit().offload) or is_inside, item, lambda: numbers.words_of(nothing, dtype)
                )
                return self.reducer.step(
                    state, choose(is_inside, numbers.from_words(words, dtype), nothing, dtype)
                )

            total = self.reducer.result(carrying(counts, take, self.reducer.start()))
            put(plus(times(index[0], across), index[-1]), index[1:-1], total)

        each_index([down, *self.kept, across], thread, is_free=True, work=self.work)


def _moved(index: Index, first: Any) -> Index:
    return plus(first, index[0]), *index[1:]


def _on_stack(dtype: Dtype) -> Array:
    place = machine.bind(machine.address_of(on_stack(_TASKS, dtype)))
    unit().new_regions.add(place.region)
    return Array(dtype, (_TASKS,), (dtype.itemsize,), place, machine.NO_OWNER, True)


def _either(condition: Any, if_true: Callable[[], Array], if_false: Array) -> Array:
    """Both have just been allocated."""
    shape = Arrays(form_of(if_false))
    words = machine.either(
        condition, lambda: shape.send(if_true(), Copies()), lambda: shape.send(if_false, Copies())
    )
    chosen: Array = shape.receive(iter(words))
    unit().new_regions.add(chosen.place.region)
    return chosen


def _room(parts: Any, result: Array) -> Array:
    """For the results of each part in turn. A single part needs none of its own."""
    if is_known(parts, 1):
        return result
    return _either(parts > 1, lambda: empty([times(parts, result.size)], result.dtype), result)


def _combine(partial: Array, parts: Any, outputs: Any, result: Array, ufunc: np.ufunc, is_free: bool) -> None:
    """In rounds. Each of the first parts takes in those that lie a multiple of their number further on."""
    if is_known(parts, 1):
        return
    builder, reducer = current().builder, reducer_for(ufunc, result.dtype, True)
    done = builder.label()
    with builder.loop([ir_of(parts)]) as loop:
        count = Number(loop.params[0], int)
        with builder.when(ir_of(count <= 1)):
            builder.jump(done)
        left = pieces(count, _FAN_IN) if is_free else 1
        target = result if partial is result or not is_free else _either(left > 1, lambda: partial, result)

        def thread(index: Index) -> None:
            def take(turn: Index, state: State) -> State:
                return reducer.step(state, partial.at((plus(position, times(times(*turn, left), outputs)),)))

            position = plus(times(index[0], outputs), index[1])
            state = carrying([pieces(minus(count, index[0]), left)], take, reducer.start())
            target.put((position,), reducer.result(state))

        each_index([left, outputs], thread, is_free=is_free, work=times(times(count, outputs), 4))
        builder.repeat(loop, [ir_of(left)])
    builder.land(done)


def scanned(array: ArrayValue, axis: int, ufunc: np.ufunc, dtype: Dtype) -> Array:
    """As `ufunc.accumulate`. A GPU takes a vector in runs, and then adds to each what came before it."""
    result, length = empty(array.shape, dtype, array.is_fortran), array.shape[axis]
    combine, others = Reducer(ufunc, dtype).combine, [*array.shape[:axis], *array.shape[axis + 1 :]]
    has_runs = is_offloaded() and not others
    run = most(converted(converted(length, numbers.FLOAT) ** 0.5, numbers.INT), _WARP) if has_runs else length
    run = Number(ir_of(run), int) if has_runs else run
    count = pieces(length, run) if has_runs else least(length, 1)

    def line(index: Index) -> None:
        def at(position: Any) -> Index:
            return *index[1 : axis + 1], position, *index[axis + 1 :]

        def step(turn: Index, state: State) -> State:
            here = at(plus(plus(first, *turn), 1))
            result.put(here, total := combine(state[0], array.at(here)))
            return (total,)

        first = times(index[0], run)
        result.put(at(first), total := converted(array.at(at(first)), dtype))
        carrying([minus(least(minus(length, first), run), 1)], step, (total,))

    is_innermost = axis == (0 if array.is_fortran else array.ndim - 1)
    work = times(size_of(array.shape), 8)
    each_index([count, *others], line, is_free=True, work=work, is_coarse=is_innermost and not unit().offload)
    if has_runs:
        _join_runs(result, run, count, combine)
    return result


def _join_runs(result: Array, run: Any, count: Any, combine: Callable[[Any, Any], Any]) -> None:
    def carry(index: Index) -> None:
        end = minus(times(plus(*index, 1), run), 1)
        result.put((plus(end, run),), combine(result.at((end,)), result.at((plus(end, run),))))

    def add(index: Index) -> None:
        position = plus(*index, run)
        before = minus(times(quotient(position, run), run), 1)
        is_inside = select(minus(position, before) < run, True, position >= times(minus(count, 1), run))
        machine.either(
            is_inside, lambda: result.put((position,), combine(result.at((before,)), result.at((position,))))
        )

    each_index([1], lambda _: each_index([minus(count, 2)], carry), is_free=True, work=result.size)
    each_index([most(minus(result.size, run), 0)], add, is_free=True)
