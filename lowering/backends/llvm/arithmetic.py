"""The pure operations, on scalars and vectors alike. None of them can yield LLVM's poison."""

from collections.abc import Callable

from lowering.backends.llvm.text import Operand, Writer, constant
from lowering.ir import ops
from lowering.ir.types import BOOL, F64, Type

Rule = Callable[..., Operand]


def _by_kind(a: Operand, signed: str, unsigned: str, floating: str = "") -> str:
    return floating if a.type.is_float else signed if a.type.is_signed else unsigned


def _binary(integer: str, floating: str = "") -> Rule:
    return lambda out, a, b: out.binary(_by_kind(a, integer, integer, floating), a, b)


def _comparison(signed: str, unsigned: str, floating: str) -> Rule:
    return lambda out, a, b: out.compare(_by_kind(a, signed, unsigned, floating), a, b)


_less = _comparison("slt", "ult", "olt")


def _negate(out: Writer, a: Operand) -> Operand:
    return out.binary("fsub", a.like(-0.0), a) if a.type.is_float else out.binary("sub", a.like(0), a)


def _shift_left(out: Writer, a: Operand, count: Operand) -> Operand:
    return out.select(out.compare("ult", count, a.like(a.type.bits)), out.binary("shl", a, count), a.like(0))


def _shift_right(out: Writer, a: Operand, count: Operand) -> Operand:
    in_range = out.compare("ult", count, a.like(a.type.bits))
    if a.type.is_signed:
        return out.binary("ashr", a, out.select(in_range, count, a.like(a.type.bits - 1)))
    return out.select(in_range, out.binary("lshr", a, count), a.like(0))


def _quotient(out: Writer, a: Operand, b: Operand) -> Operand:
    if a.lanes > 1 and a.type.bits <= 32 and not b.is_constant:
        # No SIMD unit divides integers, but f64 does it exactly.
        ratio = out.binary("fdiv", convert(out, a, F64), convert(out, b, F64))
        return out.cast(_by_kind(a, "fptosi", "fptoui"), ratio, a.type)
    return out.binary(_by_kind(a, "sdiv", "udiv"), a, b)


def unordered_extremum(out: Writer, op: ops.Op, a: Operand, b: Operand) -> Operand:
    """With these flags LLVM vectorises it as a reduction."""
    test = out.value(f"fcmp nnan nsz {'ogt' if op is ops.MAX else 'olt'} {a}, {b.name}", BOOL)
    return out.value(f"select nnan nsz {test}, {a}, {b}", a.type)


def _count_zeros(name: str) -> Rule:
    return lambda out, a: out.intrinsic(name, a, constant(BOOL, False))  # defined for 0


def convert(out: Writer, a: Operand, type: Type) -> Operand:
    source = a.type
    if source.is_float and not type.is_float:
        return _saturate(out, a, type)
    if source.bits == type.bits and source.is_float == type.is_float:
        return a._replace(type=type)
    if source.is_float:
        return out.cast("fpext" if source.bits < type.bits else "fptrunc", a, type)
    if type.is_float:
        return out.cast(_by_kind(a, "sitofp", "uitofp"), a, type)
    return out.cast("trunc" if type.bits < source.bits else _by_kind(a, "sext", "zext"), a, type)


def _saturate(out: Writer, a: Operand, type: Type) -> Operand:
    # Both limits are powers of two, or zero, and so exact as floats.
    result = out.cast("fptosi" if type.is_signed else "fptoui", a, type)
    result = out.select(out.compare("oge", a, a.like(type.max + 1)), result.like(type.max), result)
    result = out.select(out.compare("ule", a, a.like(type.min)), result.like(type.min), result)
    return out.select(out.compare("uno", a, a), result.like(0), result) if type.is_signed else result


RULES: dict[ops.Op, Rule] = {
    ops.ADD: _binary("add", "fadd"),
    ops.SUB: _binary("sub", "fsub"),
    ops.MUL: _binary("mul", "fmul"),
    ops.DIV: _binary("", "fdiv"),
    ops.AND: _binary("and"),
    ops.OR: _binary("or"),
    ops.XOR: _binary("xor"),
    ops.NOT: lambda out, a: out.binary("xor", a, a.like(-1)),
    ops.NEG: _negate,
    ops.QUOT: _quotient,
    ops.REM: lambda out, a, b: out.binary("sub", a, out.binary("mul", _quotient(out, a, b), b)),
    ops.SHL: _shift_left,
    ops.SHR: _shift_right,
    ops.CLZ: _count_zeros("ctlz"),
    ops.CTZ: _count_zeros("cttz"),
    ops.POPCOUNT: lambda out, a: out.intrinsic("ctpop", a),
    ops.EQ: _comparison("eq", "eq", "oeq"),
    ops.NE: _comparison("ne", "ne", "une"),
    ops.LT: _less,
    ops.LE: _comparison("sle", "ule", "ole"),
    ops.FMA: lambda out, *args: out.intrinsic("fma", *args),
    ops.SELECT: Writer.select,
}

INTEGER_RULES: dict[ops.Op, Rule] = {
    ops.MIN: lambda out, a, b: out.select(_less(out, b, a), b, a),
    ops.MAX: lambda out, a, b: out.select(_less(out, a, b), b, a),
    ops.ABS: lambda out, a: out.select(_less(out, a, a.like(0)), _negate(out, a), a),
}
"""On floats these operations, and those in neither table, are the target's `float_function`."""
