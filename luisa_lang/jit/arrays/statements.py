"""The loops of one array statement. It reads all its operands as they were before it began."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import bounded
from bytecode_frontend.values.numbers import Number
from lowering.host.nests import MAX_LEVELS
from lowering.ir import ops
from lowering.ir.nodes import Call, Instr, Loop, Value
from lowering.ir.traversal import walk
from lowering.ir.types import I64
from luisa_lang.jit.native import machine
from luisa_lang.jit.unit import rules, unit

runs_natively(__name__)

Index = tuple[Any, ...]

_TILE = 32
_WEIGHTS = dict.fromkeys(ops.LIBM, 20) | {ops.DIV: 4, ops.SQRT: 4, ops.QUOT: 8, ops.FLOORDIV: 8, ops.MOD: 8}
_OF_A_LOOP = 200
_HARMLESS = (ops.Effect.PURE, ops.Effect.PINNED, ops.Effect.READ)


@dataclass(eq=False)
class Reading:
    """Of the statement that is being emitted."""

    writes: int  # how many of the builder's came before it
    loops: int  # likewise, of the open ones
    reader: Hashable | None  # for whom named arrays are read. None if that is not to be counted
    is_probe: bool = False  # what it emits will be taken back
    is_nested: bool = False  # inside an element of a named array, whose operands have been checked
    indices: dict[Hashable, int] = field(default_factory=dict)  # numbers those that one element reads at
    copies: dict[int, Any] = field(default_factory=dict)  # to read in the place of the arrays with these ids


@contextmanager
def reading(**changes: Any) -> Iterator[Reading]:
    """It joins a statement that has begun."""
    program, builder, outer = unit(), evaluator().builder, unit().reading
    inner = program.reading = outer or Reading(len(builder.writes), len(builder.open_loops), builder.site)
    before = {name: getattr(inner, name) for name in changes}
    vars(inner).update(changes)
    try:
        yield inner
    finally:
        vars(inner).update(before)
        program.reading = outer


def copy_of(array: Any) -> Any:
    return unit().reading and unit().reading.copies.get(id(array))


class Cost(NamedTuple):
    """Of one element."""

    operations: int
    nodes: int
    has_math: bool
    is_pure: bool  # it cannot fault, and has no effect


def cost_of(array: Any, reader: Hashable | None = None) -> Cost:
    """An element is emitted, counted and taken back."""
    state, builder = evaluator(), evaluator().builder
    if state.handler or unit().is_kernel:  # what it has done cannot be taken back
        return Cost(_OF_A_LOOP, _OF_A_LOOP, False, False)
    mark, journal, index = builder.mark(), len(state.journal), [Value(I64) for _ in range(array.ndim)]
    for condition in array.stretches:
        builder.assume(condition.ir, False)
    with reading(reader=reader, is_probe=True, indices={tuple(index): 0}):
        array.at(tuple(Number(x, int) for x in index))
    nodes = [*walk(builder.body[mark.nodes :])]
    builder.rewind(mark)
    state.undo(journal)
    instrs = [node for node in nodes if isinstance(node, Instr)]
    # Arithmetic on addresses is nearly free.
    counted = (x for x in instrs if x.type is not I64 or x.op is ops.LOAD or x.op in _WEIGHTS)
    return Cost(
        sum(_WEIGHTS.get(x.op, 1) for x in counted) + _OF_A_LOOP * any(isinstance(x, Loop) for x in nodes),
        len(nodes),
        any(x.op in ops.LIBM for x in instrs),
        all(x.op.effect in _HARMLESS for x in instrs) and not any(isinstance(x, Call) for x in nodes),
    )


# Arithmetic on lengths and indices, which cannot overflow


def _unchecked(op: ops.Op) -> Callable[..., Any]:
    return functools.partial(bounded, op)


plus, minus, times, least, most = map(_unchecked, (ops.ADD, ops.SUB, ops.MUL, ops.MIN, ops.MAX))


def quotient(a: Any, b: Any) -> Any:
    """Neither is negative. For a divisor of 0 it is `a`."""
    return a if type(b) is int and b <= 1 else bounded(ops.QUOT, a, most(b, 1))


def pieces(count: Any, size: Any) -> Any:
    """How many of this size it takes."""
    return quotient(plus(count, minus(size, 1)), size)


def size_of(shape: Sequence[Any]) -> Any:
    return functools.reduce(times, shape) if shape else 1


def unravelled(position: Any, shape: Sequence[Any]) -> Index:
    index: Index = ()
    for length in shape[:0:-1]:
        rest = quotient(position, length)
        position, index = rest, (minus(position, times(rest, length)), *index)
    return (position, *index) if shape else ()


def ravelled(index: Index, shape: Sequence[Any]) -> Any:
    position = 0
    for i, length in zip(index, shape, strict=True):
        position = plus(times(position, length), i)
    return position


def linear_index(position: Any, ndim: int) -> Index:
    """See `ArrayValue.is_linear`."""
    unit().linear_reads += ndim > 1
    return (*[0] * (ndim - 1), position) if ndim else ()


# Loops


def each_index(
    shape: Sequence[Any],
    body: Callable[..., Any],
    *carried: Value,
    is_fortran: bool = False,
    is_free: bool = False,
    **details: Any,
) -> Any:
    """As `machine.loop`, for the indices of an array. If their order `is_free`, it may be parallel.

    The details are those of `parallel.independent`.
    """
    shape = tuple(shape[::-1] if is_fortran else shape)
    may_launch = is_free and unit().may_launch_statements
    axes = [axis for axis, length in enumerate(shape) if type(length) is not int or length != 1]
    count = len(axes) - MAX_LEVELS + 1 if may_launch and len(axes) > MAX_LEVELS else 1
    merged = [shape[axis] for axis in axes[:count]]  # so that the innermost axis is still one of a dispatch
    lengths = (size_of(merged), *(shape[axis] for axis in axes[count:]))

    def level(index: Index, *words: Value, mark: Any = None) -> Any:
        if len(index) < len(lengths):
            return machine.loop(
                lengths[len(index)], lambda i, *inner: level((*index, i), *inner), *words, mark=mark
            )
        found = dict(zip(axes, (*unravelled(index[0], merged), *index[1:]), strict=True))
        whole = tuple(found.get(axis, 0) for axis in range(len(shape)))
        with reading(indices={}):
            return body(whole[::-1] if is_fortran else whole, *words)

    with reading(), rules().independent(lengths if is_free else (), **details) as mark:
        return level((), *carried, mark=mark)


def may_stretch(*arrays: Any) -> Any:
    """Whether any is broadcast along an axis whose length is known only at run time."""
    decided = evaluator().builder.decided
    conditions = {x.ir: x for array in arrays for x in array.stretches if decided(x.ir) is not False}
    return functools.reduce(lambda a, b: a | b, conditions.values(), False)


def in_versions(
    arrays: Sequence[Any], usual: Callable[[], Any], general: Callable[[], Any], is_unusual: Any = False
) -> Sequence[Value]:
    """`usual` may take it that none of the arrays stretches, and that `is_unusual` is false."""

    def assuming() -> Any:
        for condition in (x for array in arrays for x in array.stretches):
            evaluator().builder.assume(condition.ir, False)
        return usual()

    def uncounted() -> Any:
        with reading(reader=None):
            return general()

    with reading():
        return machine.either(may_stretch(*arrays) | is_unusual, uncounted, assuming)


def sweep(arrays: Sequence[Any], body: Callable[[Index], object]) -> None:
    """Visit each index of some arrays of one shape, in the order that suits the first."""
    first, program = arrays[0], unit()

    def visit(index: Index) -> None:
        body(index)

    def plainly() -> None:
        each_index(first.shape, visit, is_fortran=first.is_fortran, is_free=True)

    def usual() -> None:
        is_small = all(type(n) is int for n in first.shape) and math.prod(first.shape) <= _TILE
        if first.ndim < 2 or is_small or program.is_kernel or program.parallel_loop:
            plainly()
        elif all(array.is_linear for array in arrays):
            each_index([size_of(first.shape)], lambda i: visit(linear_index(i[0], first.ndim)), is_free=True)
        elif not program.offload and _is_transposing(arrays):
            _in_tiles(first, visit, sum(cost_of(x).operations for x in arrays))
        else:
            plainly()

    in_versions(arrays, usual, plainly)


def _is_transposing(arrays: Sequence[Any]) -> bool:
    read = (x.array for array in arrays for x in array.sources if not x.is_repeated)
    orders = {x.is_fortran for x in read if x.ndim == 2 and (x.is_fortran or x.is_dense)}
    return arrays[0].ndim == len(orders) == 2 and not any(cost_of(x).has_math for x in arrays)


def _in_tiles(first: Any, visit: Callable[[Index], None], cost: int) -> None:
    """So that the cache still has a line when the next row needs it."""

    def tile(corner: Index) -> None:
        starts = [times(i, _TILE) for i in corner]
        sides = [least(minus(n, start), _TILE) for n, start in zip(first.shape, starts, strict=True)]
        each_index(sides, lambda index: visit(tuple(map(plus, starts, index))), is_fortran=first.is_fortran)

    counts, work = [pieces(n, _TILE) for n in first.shape], times(size_of(first.shape), 4 * cost)
    each_index(counts, tile, is_fortran=first.is_fortran, is_free=True, work=work, is_coarse=True)
