"""The pure operations on NumPy arrays that hold one value for each thread."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lowering.ir import ops
from lowering.ir.nodes import Instr
from lowering.ir.types import Type


def _convert(a: Any, type: Type) -> Any:
    if a.dtype.kind == "f" and type.is_integer:
        a = np.clip(np.nan_to_num(a.astype(np.float64)), type.min, np.nextafter(type.max + 1.0, 0))
    return a.astype(type.code)


_UFUNCS: dict[ops.Op, Callable[..., Any]] = {
    ops.ADD: np.add, ops.SUB: np.subtract, ops.MUL: np.multiply, ops.DIV: np.divide, ops.NEG: np.negative,
    ops.ABS: np.absolute, ops.MIN: np.fmin, ops.MAX: np.fmax, ops.FLOORDIV: np.floor_divide, ops.MOD: np.mod,
    ops.AND: np.bitwise_and, ops.OR: np.bitwise_or, ops.XOR: np.bitwise_xor, ops.NOT: np.invert,
    ops.SHL: np.left_shift, ops.SHR: np.right_shift, ops.SELECT: np.where,
    ops.EQ: np.equal, ops.NE: np.not_equal, ops.LT: np.less, ops.LE: np.less_equal,
    ops.SQRT: np.sqrt, ops.FLOOR: np.floor, ops.CEIL: np.ceil, ops.TRUNC: np.trunc, ops.ROUND: np.rint,
}  # fmt: skip
_IDENTITIES = (ops.VALID, ops.ITERATION)


def can_compute(node: Instr) -> bool:
    """Not a test of floats: it seldom picks an element, and a time step in it would change at each launch."""
    if node.op in ops.COMPARISONS and node.args[0].type.is_float:
        return False
    is_pure = node.op.compute is not None or node.op in (*_IDENTITIES, ops.SELECT, ops.CONVERT)
    return is_pure and node.op not in ops.OVERFLOW_TESTS.values()


def compute(node: Instr, args: list[Any]) -> Any:
    op, type = node.op, node.type
    if op in _IDENTITIES:
        return args[0]
    if op is ops.CONVERT:
        return _convert(args[0], type)
    if op in _UFUNCS:
        return np.asarray(_UFUNCS[op](*args), type.code)
    one_by_one = np.vectorize(lambda *numbers: op.evaluate(node.args[0].type, *numbers), [type.code])
    return one_by_one(*(arg.astype(object) for arg in args))
