"""Computes with f16 as NumPy does: in f32, rounding after each operation.

Afterwards an f16 is only moved about, so that a back end can treat it as sixteen bits.
"""

from lowering.ir import ops
from lowering.ir.nodes import Function, Instr, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import Term
from lowering.ir.traversal import instructions
from lowering.ir.types import F16, F32, F64, U16, U32, UNSIGNED

_FRACTION_BITS = {F16: 10, F32: 23, F64: 52}
_SHIFT = _FRACTION_BITS[F32] - _FRACTION_BITS[F16]
_REBIAS = (127 - 15) << _FRACTION_BITS[F32]
_SIGN, _INFINITY, _NAN = 0x8000, 0x7C00, 0x7E00
_LEAST_NORMAL, _LEAST, _BEYOND = 2.0**-14, 2.0**-24, 2.0**16


def has_halves(entry: Function) -> bool:
    return any(value.type is F16 for node in instructions(entry) for value in (node, *node.args))


class WidenHalves(Rewriter):
    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        computes = node.op is ops.CONVERT or node.op.domain is not None
        if not (computes and any(value.type is F16 for value in (node, *args))):
            return super().instr(node, args)
        terms = [_widened(Term(self.builder, x)) if x.type is F16 else Term(self.builder, x) for x in args]
        if node.op is ops.CONVERT:
            result = terms[0]
        else:
            wide = (term.to(F64 if node.op is ops.FMA else F32).value for term in terms)
            result = Term(self.builder, self.builder.emit(node.op, *wide, attr=node.attr))
        return (_rounded(result) if node.type is F16 else result.to(node.type)).value


def _widened(half: Term) -> Term:
    bits = half.bitcast(U16).to(U32)
    size = bits & (_SIGN - 1)
    wide = ((size << _SHIFT) + _REBIAS).unless(size >= _INFINITY, (size << _SHIFT) | 0x7F800000)
    wide = wide.unless(size < 1 << _FRACTION_BITS[F16], (size.to(F32) * _LEAST).bitcast(U32))
    return (wide | ((bits & _SIGN) << 16)).bitcast(F32)


def _rounded(x: Term) -> Term:
    x = x if x.type is F32 else x.to(F64)
    unsigned, digits = UNSIGNED[x.type.bits], _FRACTION_BITS[x.type]
    size = abs(x).apply(ops.MIN, _BEYOND)
    # Adding a larger power of two pushes out the digits that an f16 lacks, and rounds them to even.
    power = ((size.apply(ops.MAX, _LEAST_NORMAL).bitcast(unsigned) >> digits) + (digits - 10)) << digits
    size = ((size + power.bitcast(x.type)) - power.bitcast(x.type)).to(F32)
    bits = ((size.bitcast(U32) - _REBIAS) >> _SHIFT).unless(size < _LEAST_NORMAL, (size / _LEAST).to(U32))
    sign = (x.bitcast(unsigned) >> (x.type.bits - 16)).to(U32) & _SIGN
    return (bits.unless(x.differs(x), _NAN) | sign).to(U16).bitcast(F16)
