"""Memory that a block shares, its barrier, and operations over a warp.

A warp is 32 consecutive threads of a block. Its *active* lanes are those that reach an operation together.
"""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

from bytecode_frontend.errors import catchable
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import arithmetic, pytrees
from bytecode_frontend.values.arithmetic import arithmetic_kind, cast, check, coerce, number_kind, primitive
from bytecode_frontend.values.complex_numbers import from_parts, is_complex
from bytecode_frontend.values.context import Context, active
from bytecode_frontend.values.kinds import IR_TYPES, f32, i32, u32
from bytecode_frontend.values.numbers import Number
from bytecode_frontend.values.places import KernelPlace, Storage, clear
from bytecode_frontend.values.references import Reference
from lowering.ir import ops
from lowering.ir.module import LANE, WARP_SIZE
from lowering.ir.nodes import Message, Space
from lowering.passes.converge import SHUFFLE_DISTANCES, reduction_identity
from luisa_lang.intrinsics import threads
from luisa_lang.types.layout import element_type, size_of
from luisa_lang.types.strided import ArrayType, KernelView, dense_strides

__all__ = [
    "shared", "sync_block", "warp_active_all", "warp_active_any", "warp_active_max", "warp_active_min",
    "warp_active_sum", "warp_ballot", "warp_lane_count", "warp_lane_id", "warp_prefix_sum", "warp_read_lane",
]  # fmt: skip

runs_natively(__name__)

_ALIGNMENT = 16  # of the widest access to shared memory

Lanes = dict[int, Any]
"""A value for each active lane."""


def shared(type: Any, shape: int | Iterable[int]) -> Any:
    """A new array of zeros that the threads of a block share. In a run-time loop, making one is a barrier."""
    element = element_type(type)
    lengths = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else [shape]))  # type: ignore[arg-type]
    if min(lengths, default=1) < 1:
        raise ValueError(f"a shared array's lengths must be at least 1, not {lengths}")
    context = active()
    if context is None:
        return threads.host().shared(element, lengths)
    context.require_inlining()  # each call has an array of its own
    size, strides = math.prod(lengths) * size_of(element), dense_strides(lengths, size_of(element))
    place = KernelPlace(Storage(Space.SHARED, size=-(-size // _ALIGNMENT) * _ALIGNMENT))
    if context.is_in_loop():  # it is cleared as floats, which ends the derivatives of the last pass's
        sync_block()
        clear(place, f32, place.region.size, threads.index_in_block(), math.prod(context.options.block))
        sync_block()
    return KernelView(ArrayType(element, strides, True, i32, i32), place, lengths, strides)


def sync_block() -> None:
    """Wait for all threads of the block. What each has written before, the others can read after."""
    if context := active():
        context.require_inlining()
        missed = Message((threads.MISSED_BARRIER,), context.builder.site, RuntimeError)
        context.builder.emit(ops.BARRIER, attr=missed)
    else:
        threads.host().barrier()


def warp_lane_count() -> int:
    """32, on every device."""
    return WARP_SIZE


def warp_lane_id() -> Any:
    """This thread's position in its warp."""
    return Number(LANE, i32) if active() else threads.index_in_block() % WARP_SIZE


def _emit(context: Context, op: ops.Op, kind: type, *args: Any, attr: ops.Op | None = None) -> Number:
    context.require_inlining()
    operands = (arithmetic.run_time(arg).ir for arg in args)
    return Number(context.builder.emit(op, *operands, type=IR_TYPES[kind], attr=attr), kind)


def _each_number(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to a number, or to those in compounds and tuples."""

    def leaf(item: Any) -> Any:
        if isinstance(item, Reference):
            return item._new_([function(number) for number in item._scalars_()])
        if is_complex(item):
            return from_parts(function(item.real), function(item.imag))
        number_kind(item)
        return function(item)

    return pytrees.rebuild(value, leaf)


def warp_ballot(condition: Any) -> Any:
    """A u32, with a bit set for each active lane in which `condition` holds."""
    truth = cast(condition, bool)
    if context := active():
        return _emit(context, ops.BALLOT, u32, truth)
    return threads.host().in_warp(truth, lambda on: dict.fromkeys(on, u32(sum(on[n] << n for n in on))))


def warp_active_any(condition: Any) -> Any:
    """Whether `condition` holds in some active lane."""
    return warp_ballot(condition) != 0


def warp_active_all(condition: Any) -> Any:
    """Whether `condition` holds in every active lane."""
    return warp_ballot(arithmetic.logical_not(condition)) == 0


def _filled(lanes: Lanes, op: ops.Op) -> list[Any]:
    kind = arithmetic_kind(*lanes.values())
    identity = reduction_identity(op, IR_TYPES[kind])
    return [coerce(lanes.get(lane, identity), kind) for lane in range(WARP_SIZE)]


def _combine(op: ops.Op, on_host: Callable[[Lanes], Lanes], value: Any, attr: ops.Op | None = None) -> Any:
    def one(number: Any) -> Any:
        if context := active():
            kind = arithmetic_kind(number)
            return _emit(context, op, kind, cast(number, kind), attr=attr)
        return threads.host().in_warp(number, on_host)

    return _each_number(one, value)


def _reduce(op: ops.Op, value: Any) -> Any:
    def on_host(lanes: Lanes) -> Lanes:
        values = _filled(lanes, op)
        for distance in SHUFFLE_DISTANCES:
            values = [primitive(op, type(x), x, values[lane ^ distance]) for lane, x in enumerate(values)]
        return dict(enumerate(values))

    return _combine(ops.WARP_REDUCE, on_host, value, op)


def warp_active_sum(value: Any) -> Any:
    """The sum over the active lanes, with the same bits on every device."""
    return _reduce(ops.ADD, value)


def warp_active_min(value: Any) -> Any:
    """The least over the active lanes, ignoring NaN."""
    return _reduce(ops.MIN, value)


def warp_active_max(value: Any) -> Any:
    """The greatest over the active lanes, ignoring NaN."""
    return _reduce(ops.MAX, value)


def warp_prefix_sum(value: Any) -> Any:
    """The sum over the active lanes below this one, so 0 in the lowest."""

    def on_host(lanes: Lanes) -> Lanes:
        values = _filled(lanes, ops.ADD)
        kind = type(values[0])
        for distance in SHUFFLE_DISTANCES:
            pairs = zip(values, values[distance:], strict=False)
            values[distance:] = [primitive(ops.ADD, kind, *pair) for pair in pairs]
        return {lane: values[lane - 1] + 0 if lane else kind(0) for lane in lanes}

    return _combine(ops.WARP_PREFIX, on_host, value)


def warp_read_lane(value: Any, lane: Any) -> Any:
    """`value` as an active lane has it. It may be a number, a compound, or a tuple of them."""
    if IR_TYPES[number_kind(lane)].is_float:
        raise TypeError("a lane must be an integer")
    for is_outside in (check(ops.LT, lane, 0), check(ops.LE, WARP_SIZE, lane)):
        arithmetic.fault_if(
            is_outside, lambda: IndexError(f"lane {lane} is out of range for a warp of {WARP_SIZE}")
        )
    absent, source = ~warp_ballot(True), cast(lane, i32)
    is_absent = primitive(ops.SHR, u32, absent, cast(lane, u32)) & 1 != 0
    arithmetic.fault_if(is_absent, lambda: catchable(IndexError(f"lane {lane} is not active"), False))

    def on_host(lanes: Lanes) -> Lanes:
        kind = arithmetic.common_kind(*(number for number, _ in lanes.values()))
        return {reader: coerce(lanes[wanted][0], kind) for reader, (_, wanted) in lanes.items()}

    def one(number: Any) -> Any:
        if context := active():
            return _emit(context, ops.SHUFFLE, number_kind(number), number, source)
        return threads.host().in_warp((number, int(source)), on_host)

    return _each_number(one, value)
