"""Bounds on a float, where its formula shows them. Each admits NaN, for which no comparison holds."""

import math

from lowering.ir import ops
from lowering.ir.nodes import Const, Instr, Value

_DEPTH = 8
_LARGEST = {16: 1e4, 32: 1e38, 64: 1e308}
_SURELY_NORMAL = 1e-30  # a GPU may flush smaller numbers to zero


def is_non_negative(value: Value, depth: int = _DEPTH) -> bool:
    if isinstance(value, Const):
        return bool(value.value >= 0)
    if not (depth and isinstance(value, Instr) and value.type.is_float):
        return False
    op, args = value.op, value.args
    if op in (ops.ABS, ops.SQRT, ops.EXP, ops.HYPOT) or (op is ops.MUL and args[0] is args[1]):
        return True
    if op is ops.MAX:  # it ignores NaN, so only a constant bounds it
        return any(isinstance(arg, Const) and arg.value >= 0 for arg in args)
    is_closed = op in (ops.ADD, ops.MUL, ops.CONVERT, ops.CAST)
    return is_closed and all(is_non_negative(arg, depth - 1) for arg in args)


def is_positive(value: Value, depth: int = _DEPTH) -> bool:
    if isinstance(value, Const):
        return bool(value.value > _SURELY_NORMAL)
    if not (depth and isinstance(value, Instr) and value.type.is_float):
        return False
    op, args = value.op, value.args
    if op is ops.ADD:
        return all(map(is_non_negative, args)) and any(is_positive(arg, depth - 1) for arg in args)
    if op is ops.MAX:
        return any(isinstance(arg, Const) and is_positive(arg) for arg in args)
    is_closed = op in (ops.SQRT, ops.CAST) or (op is ops.CONVERT and value.type.bits >= 32)
    return is_closed and is_positive(args[0], depth - 1)


def is_never_infinite(value: Value) -> bool:
    return _largest(value, _DEPTH) < _LARGEST[value.type.bits]


def _largest(value: Value, depth: int) -> float:
    """Its size is at most this, but for rounding."""
    if isinstance(value, Const) or not value.type.is_float:
        return float(abs(value.value)) if isinstance(value, Const) else 2.0**value.type.bits
    if not (depth and isinstance(value, Instr)):
        return math.inf
    op, args = value.op, value.args
    if op in (ops.SIN, ops.COS, ops.TANH, ops.ERF):
        return 1.0
    if op is ops.DIV and isinstance(args[1], Const) and args[1].value:
        size = _largest(args[0], depth - 1) / float(abs(args[1].value))
    elif op in (ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.ABS, ops.CONVERT):
        size = (math.prod if op is ops.MUL else sum)([_largest(arg, depth - 1) for arg in args])
    else:
        return math.inf
    return size if size < _LARGEST[value.type.bits] else math.inf
