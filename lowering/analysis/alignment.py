"""What is known of the low bits of an address."""

import math
from collections.abc import Collection

from lowering.analysis.facts import ALIGNMENT
from lowering.ir import ops
from lowering.ir.nodes import Const, Instr, Value

_KEEP_LOW_BITS = (ops.ADD, ops.SUB, ops.MUL, ops.VALID, ops.CONVERT)


def alignment(access: Instr, aligned: Collection[object]) -> int:
    """A power of two that divides its address. See `Facts.aligned`."""
    return math.gcd(base_alignment(access, aligned), access.attr.displacement)


def base_alignment(access: Instr, aligned: Collection[object]) -> int:
    """The same, for its address without the displacement."""
    return _divisor(access.args[0], aligned) if access.attr.region in aligned else 1


def _divisor(value: Value, aligned: Collection[object], depth: int = 8) -> int:
    if isinstance(value, Const) and value.type.is_integer:
        return math.gcd(value.value, ALIGNMENT)
    if not (isinstance(value, Instr) and depth and value.op in _KEEP_LOW_BITS and value.type.is_integer):
        return ALIGNMENT if value in aligned else 1
    if value.op is ops.VALID:
        return _divisor(value.args[0], aligned, depth)
    divisors = [_divisor(arg, aligned, depth - 1) for arg in value.args]
    return min(math.prod(divisors), ALIGNMENT) if value.op is ops.MUL else min(divisors)
