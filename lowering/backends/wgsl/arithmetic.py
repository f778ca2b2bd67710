"""Leaves only the operations that WGSL has, for the operands on which it defines them as the IR does."""

import functools
from collections.abc import Callable

from lowering.backends.math import softfloat
from lowering.backends.math.floats import by_type, fraction_bits, magnitude_bits, max_exponent
from lowering.backends.wgsl.capabilities import Capabilities
from lowering.backends.wgsl.formulas import Formula, SharedFormulas, copy_sign, with_bits
from lowering.backends.wgsl.memory import ZERO
from lowering.backends.wgsl.subnormals import keep_subnormals
from lowering.ir import ops
from lowering.ir.nodes import Const, Function, Instr, Value
from lowering.ir.rewriter import Rewriter, rewrite
from lowering.ir.terms import Term
from lowering.ir.types import F64, I32, U32, UNSIGNED, Type


def legalize_arithmetic(entry: Function, capabilities: Capabilities, fast_math: bool) -> Function:
    floats = _Floats(capabilities, fast_math)
    entry = rewrite(entry, lambda function: _Apply(function, _in_simpler_terms))
    if not fast_math:
        entry = keep_subnormals(entry, capabilities)
    entry = rewrite(entry, lambda function: _Apply(function, floats.formula))
    return rewrite(entry, lambda function: _Apply(function, _of_integers))


class _Apply(Rewriter):
    def __init__(self, function: Function, choose: Callable[[Instr], Formula | None]) -> None:
        super().__init__(function)
        self._choose = choose

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        computes = node.op.domain is not None or node.op is ops.CONVERT
        if computes and (formula := self._choose(node)):
            return formula(*(Term(self.builder, arg) for arg in args)).value
        return super().instr(node, args)


# Floats


def _in_simpler_terms(node: Instr) -> Formula | None:
    """WGSL leaves open what these do with NaN, with a subnormal number, or with the sign of a zero."""
    if not node.args[0].type.is_float:
        return None
    if node.op in (ops.EQ, ops.NE) and node.args[0] is node.args[1]:
        return lambda x, _: softfloat.is_nan(x) ^ (node.op is ops.EQ)
    if node.type is F64 and node.op in (ops.TRUNC, ops.FLOOR, ops.CEIL, ops.ROUND):
        return functools.partial(softfloat.whole, node.op)  # Mesa's are wrong on processors without AVX-512
    formulas: dict[ops.Op, Formula] = {
        ops.MIN: lambda a, b: a.unless((b < a) | softfloat.is_nan(a), b),
        ops.MAX: lambda a, b: a.unless((b > a) | softfloat.is_nan(a), b),
        ops.COPYSIGN: copy_sign,
        ops.ABS: lambda x: magnitude_bits(x).bitcast(x.type),
    }
    return formulas.get(node.op)


def _negated(x: Term) -> Term:
    return with_bits(x, lambda bits, sign: bits ^ sign)


_IN_SOFTWARE: dict[ops.Op, Formula] = {
    ops.ADD: softfloat.add,
    ops.SUB: lambda a, b: softfloat.add(a, _negated(b)),
    ops.MUL: softfloat.multiply,
    ops.DIV: softfloat.divide,
    ops.FMA: softfloat.fused_multiply_add,
    ops.MULADD: softfloat.fused_multiply_add,
    ops.SQRT: softfloat.square_root,
    ops.RSQRT: lambda x: softfloat.divide(x.like(1), softfloat.square_root(x)),
    ops.NEG: _negated,
    **{op: functools.partial(softfloat.compare, op) for op in ops.COMPARISONS},
}


def _is_moderate(x: Term) -> Term:
    """Whether a correction's terms neither overflow nor underflow."""
    return (abs(x) > 2.0 ** (fraction_bits(x) + 4 - max_exponent(x))) & (
        abs(x) < 2.0 ** (max_exponent(x) - 1)
    )


def _towards_one(x: Term, power: int = 1) -> Term:
    """A power of two that makes `x` moderate, raised to `power`."""
    step, size = 2.0 ** (max_exponent(x) // 3), magnitude_bits(x)
    scale = x.like(1).unless(size < x.type.pattern(1 / step), step**power)
    return scale.unless(size > x.type.pattern(step), step**-power)


def _refined_quotient(a: Term, b: Term) -> Term:
    """Newton's steps on the reciprocal, and then one on the quotient, as Markstein has shown."""
    back = _towards_one(a, -1) * _towards_one(b)
    a, b = a * _towards_one(a), b * _towards_one(b)
    reciprocal, rough = 1 / b, a / b
    for _ in range(by_type(a, 1, 2)):
        reciprocal = reciprocal.apply(ops.FMA, reciprocal.apply(ops.FMA, -b, 1), reciprocal)
    quotient = a * reciprocal
    quotient = quotient.apply(ops.FMA, -b, a).apply(ops.FMA, reciprocal, quotient)
    return rough.unless(_is_moderate(rough), quotient) * back


def _refined_root(x: Term) -> Term:
    back, x = _towards_one(x, -1), x * _towards_one(x, 2)
    root, half_reciprocal = x.apply(ops.SQRT), x.apply(ops.RSQRT) * 0.5
    for _ in range(by_type(x, 1, 2)):
        root = root.apply(ops.FMA, -root, x).apply(ops.FMA, half_reciprocal, root)
    return x.apply(ops.SQRT).unless(_is_moderate(x), root) * back


def _saturated(x: Term, type: Type) -> Term:
    # Both limits are powers of two, or zero, and so exact as floats.
    whole = x.to(type if type.bits >= 32 else I32).to(type)
    return (
        whole.unless(x >= type.max + 1, type.max)
        .unless(x <= type.min, type.min)
        .unless(softfloat.is_nan(x), 0)
    )


class _Floats:
    def __init__(self, capabilities: Capabilities, fast_math: bool) -> None:
        self._can, self._fast_math = capabilities, fast_math
        self._shared = SharedFormulas()

    def formula(self, node: Instr) -> Formula | None:
        op, source = node.op, node.args[0].type
        if not self._can.has_f64 and F64 in (source, node.type):
            return functools.partial(self._in_software, op, node.type)
        if not source.is_float:
            return None
        if op is ops.CONVERT and node.type.is_integer:
            return functools.partial(_saturated, type=node.type)
        if op is ops.FMA and not self._can.fuses:
            return functools.partial(self._in_software, op, source)
        formulas: dict[ops.Op, Formula] = {
            ops.DIV: self._quotient,
            ops.SQRT: self._root,
            ops.RSQRT: lambda x: self._quotient(x.like(1), self._root(x)),
            ops.NEG: _negated,
        }
        return None if self._fast_math and source is not F64 else formulas.get(op)

    def _quotient(self, a: Term, b: Term) -> Term:
        if self._can.rounds_exactly:
            return a / b
        return _refined_quotient(a, b) if self._can.fuses else self._in_software(ops.DIV, a.type, a, b)

    def _root(self, x: Term) -> Term:
        if self._can.rounds_exactly:
            return x.apply(ops.SQRT)
        return _refined_root(x) if self._can.fuses else self._in_software(ops.SQRT, x.type, x)

    def _in_software(self, op: ops.Op, type: Type, *operands: Term) -> Term:
        formula = _IN_SOFTWARE.get(op) or functools.partial(softfloat.convert, type=type)
        return self._shared.call((op, type), formula, *operands)


# Integers


def _of_integers(node: Instr) -> Formula | None:
    op, type = node.op, node.args[0].type
    if not type.is_integer or op in (ops.CONVERT, ops.VALID):
        return None
    if op in (ops.CLZ, ops.CTZ, ops.POPCOUNT):
        return lambda x: _count(op, x.bitcast(UNSIGNED[type.bits])).to(type)
    wide = type if type.bits >= 32 else I32
    if type is I32 and (negated := _negated_operand(node)) is not None:
        # NVIDIA's assembler drops a negation that it can see in `min(a, -b, c)`.
        return lambda *terms: Term(terms[0].builder, ZERO).to(I32) - terms[negated]
    if op is ops.AND and isinstance(mask := node.args[1], Const) and mask.value == 1:
        # NVIDIA's driver can take the lowest bit of a quotient for a constant, unless the mask is unknown.
        return lambda x, _: (x.to(wide) & (Term(x.builder, ZERO) + 1).to(wide)).to(type)
    formula: Formula = (
        functools.partial(_shift, op) if op in (ops.SHL, ops.SHR) else lambda a, *b: a.apply(op, *b)
    )
    return lambda *terms: formula(*(x.to(wide) for x in terms)).to(node.type)


def _negated_operand(node: Instr) -> int | None:
    first, last = (x.value if isinstance(x, Const) else None for x in (node.args[0], node.args[-1]))
    if node.op is ops.NEG or (node.op is ops.MUL and last == -1):
        return 0
    return 1 if (node.op, first) in ((ops.SUB, 0), (ops.MUL, -1)) else None


def _shift(op: ops.Op, a: Term, count: Term) -> Term:
    """WGSL takes the count modulo the width."""
    beyond = a >> a.type.bits - 1 if op is ops.SHR and a.type.is_signed else a.like(0)
    is_beyond = count.to(UNSIGNED[a.type.bits]) >= a.type.bits
    if isinstance(is_beyond.value, Const):
        return beyond if is_beyond.value.value else a.apply(op, count)
    return a.apply(op, count).unless(is_beyond, beyond)


def _count(op: ops.Op, x: Term) -> Term:
    """Drivers count bits only in 32 of them."""
    bits, low = x.type.bits, x.to(U32).apply(op)
    if bits <= 32:
        return low - (32 - bits) if op is ops.CLZ else low.apply(ops.MIN, bits)
    high = (x >> 32).to(U32).apply(op)
    first, second = (high, low) if op is ops.CLZ else (low, high)
    return first + (second if op is ops.POPCOUNT else second.unless(first < 32, 0))
