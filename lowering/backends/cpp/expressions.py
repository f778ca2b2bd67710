"""Types, constants and pure operations in C++. The functions of `lc` are in `support.hpp`."""

import math
from typing import NamedTuple

import numpy as np

from lowering.ir import ops
from lowering.ir.nodes import Const, Instr
from lowering.ir.types import F16, F32, REF, UNSIGNED, Type


def type_name(type: Type) -> str:
    if type is REF:
        return "uint64_t"
    if type.is_integer or type is F16:  # see `passes.float16`
        return f"{'' if type.is_signed else 'u'}int{type.bits}_t"
    return "bool" if type.is_bool else "float" if type is F32 else "double"


def literal(constant: Const) -> str:
    type, value = constant.type, constant.value
    if type.is_bool:
        return "true" if value else "false"
    if type.is_integer:
        if type.bits < 32:
            return str(value)
        return (
            f"{value}u" if not type.is_signed else f"INT{type.bits}_MIN" if value == type.min else str(value)
        )
    if type is F16:
        return f"{F16.pattern(value):#x}"
    if math.isnan(value):  # with its sign and payload
        bits = UNSIGNED[type.bits]
        pattern = type.pattern(value)
        return f"lc::bitcast<{type_name(type)}, {type_name(bits)}>({pattern:#x}u)"
    if math.isinf(value):
        return f"{'-' * (value < 0)}std::numeric_limits<{type_name(type)}>::infinity()"
    return f"{np.float32(value)!s}f" if type is F32 else repr(value)


class Rule(NamedTuple):
    """Templates over the operands, their type `T`, and the result's type `R`."""

    general: str
    for_floats: str = ""
    for_bools: str = ""


def _call(function: str, arity: int | None) -> str:
    return f"{function}({', '.join(['{}'] * (arity or 0))})"


def _helper(op: ops.Op, for_floats: str = "") -> Rule:
    return Rule(_call(f"lc::{op.name}<{{T}}>", op.arity), for_floats)


_STANDARD = {*ops.LIBM, ops.SQRT, ops.FMA, ops.FLOOR, ops.CEIL, ops.TRUNC, ops.COPYSIGN}
_HELPED = (ops.MIN, ops.MAX, ops.IPOW, ops.SHL, ops.SHR, ops.CLZ, ops.CTZ, ops.POPCOUNT)

RULES: dict[ops.Op, Rule] = {
    ops.ADD: _helper(ops.ADD, "{} + {}"),
    ops.SUB: _helper(ops.SUB, "{} - {}"),
    ops.MUL: _helper(ops.MUL, "{} * {}"),
    ops.NEG: Rule("lc::sub<{T}>(0, {})", "-({})"),
    ops.ABS: _helper(ops.ABS, "std::fabs({})"),
    ops.DIV: Rule("{} / {}"),
    ops.FLOORDIV: _helper(ops.FLOORDIV, "{T}(lc::float_floordiv({}, {}))"),
    ops.MOD: _helper(ops.MOD, "{T}(lc::float_mod({}, {}))"),
    ops.QUOT: Rule("{} / {}"),
    ops.REM: Rule("{} % {}"),
    ops.AND: Rule("{} & {}", for_bools="{} && {}"),
    ops.OR: Rule("{} | {}", for_bools="{} || {}"),
    ops.XOR: Rule("{} ^ {}"),
    ops.NOT: Rule("~{}", for_bools="!{}"),
    ops.EQ: Rule("{} == {}"),
    ops.NE: Rule("{} != {}"),
    ops.LT: Rule("{} < {}"),
    ops.LE: Rule("{} <= {}"),
    ops.RSQRT: Rule("1 / std::sqrt({})"),
    ops.MULADD: Rule("{} * {} + {}"),
    ops.ROUND: Rule("std::nearbyint({})"),
    ops.SELECT: Rule("{} ? {} : {}"),
    ops.CONVERT: Rule("{R}({})", "lc::convert<{R}>({})"),
    ops.BITCAST: Rule("lc::bitcast<{R}, {T}>({})"),
    ops.VALID: Rule("((void){1}, {0})"),
    ops.ANY: Rule("{}"),
    **{op: _helper(op) for op in _HELPED},
    **{op: Rule(_call(f"std::{op.name}", op.arity)) for op in _STANDARD},
}

MATH_FUNCTIONS = frozenset({"fabs", "nearbyint", "isfinite", "signbit", *(op.name for op in _STANDARD)})
"""What the rules and `support.hpp` take from <cmath>."""


def expression(node: Instr, args: list[str]) -> str:
    rule, type = RULES[node.op], node.args[0].type
    if node.op in ops.COMPARISONS and node.args[0] is node.args[1] and not type.is_float:
        args = [f"lc::same({args[0]})", args[1]]  # compilers warn of `a == a`
    template = (rule.for_floats if type.is_float else rule.for_bools if type.is_bool else "") or rule.general
    return template.format(*args, T=type_name(type), R=type_name(node.type))
