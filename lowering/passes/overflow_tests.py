"""Whether an integer operation overflows, in formulas that suit SIMD lanes as well as one thread."""

from collections.abc import Callable

from lowering.ir import ops
from lowering.ir.nodes import Const
from lowering.ir.terms import Term
from lowering.ir.types import BOOL, F32, SIGNED, UNSIGNED


def overflows(op: ops.Op, a: Term, b: Term | None = None) -> Term:
    """As a check, which a launch may rule out."""
    if op is ops.NEG:
        return overflows(ops.SUB, a.like(0), a)
    if op is ops.ABS:
        return overflows(ops.NEG, a) if a.type.is_signed else _never(a)
    assert b is not None
    if op is ops.FLOORDIV:
        return overflows(ops.NEG, a) & b.equals(-1) if a.type.is_signed else _never(a)
    return Term(a.builder, a.builder.emit(ops.OVERFLOW_TESTS[op], a.value, b.value, attr=ops.CHECK))


def _add(a: Term, b: Term) -> Term:
    if isinstance(b.value, Const):
        return _is_outside(a, a.type.min - b.value.value, a.type.max - b.value.value)
    total = a + b
    return ((a ^ total) & (b ^ total)) < 0 if a.type.is_signed else total < a


def _subtract(a: Term, b: Term) -> Term:
    if isinstance(b.value, Const):
        return _is_outside(a, a.type.min + b.value.value, a.type.max + b.value.value)
    return ((a ^ b) & (a ^ (a - b))) < 0 if a.type.is_signed else a < b


def _multiply(a: Term, b: Term) -> Term:
    type = a.type
    a, b = (b, a) if isinstance(a.value, Const) else (a, b)
    if isinstance(b.value, Const) and (factor := b.value.value) > 0:
        return _is_outside(a, -(-type.min // factor), type.max // factor)
    if type.bits < 64:
        wide = (SIGNED if type.is_signed else UNSIGNED)[max(2 * type.bits, 32)]
        return _is_outside(a.to(wide) * b.to(wide), type.min, type.max)
    # Wrapping changes a product by a multiple of 2^64, which is far more than rounding does.
    return abs(a.to(F32) * b.to(F32) - (a * b).to(F32)) >= 2.0**63


def _shift(a: Term, count: Term) -> Term:
    return ((a << count) >> count).differs(a)


def _power(base: Term, exponent: Term) -> Term:
    if isinstance(exponent.value, Const) and exponent.value.value == 2:
        return _multiply(base, base)
    builder = base.builder
    done = builder.label()
    with builder.loop([Const(base.type, 1), base.value, exponent.value, Const(BOOL, False)]) as loop:
        result, square, rest, has_overflowed = (Term(builder, param) for param in loop.params)
        with builder.when((rest <= 0).value):
            builder.jump(done, [has_overflowed.value])
        is_odd = (rest & 1).differs(0)
        has_overflowed |= (is_odd & _multiply(result, square)) | ((rest > 1) & _multiply(square, square))
        carried = result.unless(is_odd, result * square), square * square, rest >> 1, has_overflowed
        builder.repeat(loop, [term.value for term in carried])
    return Term(builder, builder.land(done)[0])


def _never(like: Term) -> Term:
    return Term(like.builder, Const(BOOL, False))


def _is_outside(a: Term, low: int, high: int) -> Term:
    never = _never(a)
    return (a < low if low > a.type.min else never) | (a > high if high < a.type.max else never)


_TESTS = {ops.ADD: _add, ops.SUB: _subtract, ops.MUL: _multiply, ops.SHL: _shift, ops.IPOW: _power}
FORMULAS: dict[ops.Op, Callable[..., Term]] = {ops.OVERFLOW_TESTS[op]: test for op, test in _TESTS.items()}
