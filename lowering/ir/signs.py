"""The sign of a float, where its formula shows it. Both properties admit NaN, which is below nothing."""

from lowering.ir import ops
from lowering.ir.nodes import Const, Instr, Value

_DEPTH = 8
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
