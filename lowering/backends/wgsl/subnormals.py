"""Gives subnormal numbers their values where a driver takes them for 0, as WGSL allows.

Each operation tests cheaply whether that may have mattered. If so, it is done again on numbers scaled up.
"""

import functools
import math

from lowering.backends.math import softfloat
from lowering.backends.math.floats import fraction_bits, magnitude_bits, smallest_normal
from lowering.backends.wgsl.capabilities import Capabilities
from lowering.backends.wgsl.formulas import Formula, SharedFormulas, copy_sign
from lowering.ir import ops
from lowering.ir.nodes import Const, Function, Instr
from lowering.ir.terms import Term
from lowering.ir.traversal import instructions
from lowering.ir.types import F32, F64, Type

_SCALE = 2.0**64
_MAX_OPERATIONS = 1000
"""Drivers inline every slower formula. With those, Mesa needs minutes for a path tracer, not seconds."""


def _is_tiny(x: Term) -> Term:
    return magnitude_bits(x) < 1 << fraction_bits(x)


def _is_subnormal(x: Term) -> Term:
    return magnitude_bits(x) - 1 < (1 << fraction_bits(x)) - 1


def _is_unusual(x: Term) -> Term:
    """Whether it is 0, infinite or NaN, as a product or quotient is if a number has been flushed."""
    least = 1 << fraction_bits(x)
    return magnitude_bits(x) - least >= x.type.pattern(math.inf) - least


def _are_small(first: Term, *others: Term) -> Term:
    """Beside any larger number, a subnormal one is lost in rounding."""
    limit = first.type.pattern(smallest_normal(first) * 2.0 ** (fraction_bits(first) + 2))
    return functools.reduce(Term.__and__, (magnitude_bits(x) < limit for x in (first, *others)))


def _scaled_up(x: Term) -> Term:
    unit = smallest_normal(x) * _SCALE
    small = (magnitude_bits(x) | x.type.pattern(unit)).bitcast(x.type) - unit
    return (x * _SCALE).unless(_is_tiny(x), copy_sign(small, x))


def _scaled_down(x: Term) -> Term:
    unit = smallest_normal(x) * _SCALE  # adding it rounds as a subnormal number does
    small = (magnitude_bits(abs(x) + unit) - x.type.pattern(unit)).bitcast(x.type)
    return (x * (1 / _SCALE)).unless(magnitude_bits(x) < x.type.pattern(unit), copy_sign(small, x))


def _product(a: Term, b: Term) -> Term:
    is_swapped = magnitude_bits(b) < magnitude_bits(a)
    return _scaled_down(_scaled_up(a.unless(is_swapped, b)) * b.unless(is_swapped, a))


def _quotient(a: Term, b: Term) -> Term:
    is_finite = magnitude_bits(b) < b.type.pattern(math.inf)
    scaled = a.unless(is_finite, _scaled_up(a)) / b.unless(_is_tiny(b), _scaled_up(b))
    return _scaled_down(scaled).unless(_is_tiny(b), scaled)


def _sum(a: Term, b: Term) -> Term:
    return _scaled_down(_scaled_up(a) + _scaled_up(b))


def _multiply_add(a: Term, b: Term, c: Term) -> Term:
    product = _product(a, b)
    return (product + c).unless(_are_small(product, c), _sum(product, c))


def _scaled(op: ops.Op, factor: float = 1) -> Formula:
    def formula(*operands: Term) -> Term:
        first, *others = map(_scaled_up, operands)
        return first.apply(op, *others) if factor == 1 else first.apply(op) * factor

    return formula


def _by_operands(_: Term, *operands: Term) -> Term:
    return _are_small(*operands)


def _by_result(result: Term, *_: Term) -> Term:
    return _is_unusual(result)


_RETRIES: dict[ops.Op, tuple[Formula, Formula]] = {
    ops.ADD: (_by_operands, _sum),
    ops.SUB: (_by_operands, lambda a, b: _sum(a, -b)),
    ops.MUL: (_by_result, _product),
    ops.DIV: (_by_result, _quotient),
    ops.MULADD: (
        lambda result, a, b, c: _are_small(result, c) | _is_subnormal(a) | _is_subnormal(b),
        _multiply_add,
    ),
    ops.FMA: (
        lambda result, a, b, c: _are_small(result) | _is_subnormal(a) | _is_subnormal(b),
        softfloat.fused_multiply_add,
    ),
    ops.SQRT: (_by_operands, _scaled(ops.SQRT, _SCALE**-0.5)),
    ops.RSQRT: (_by_operands, _scaled(ops.RSQRT, _SCALE**0.5)),
    **{op: (_by_operands, _scaled(op)) for op in (*ops.COMPARISONS, ops.FLOOR, ops.CEIL)},
}
"""The test, of the result and the operands, and the slower formula."""
_CONVERSIONS: dict[tuple[Type, Type], tuple[Formula, Formula]] = {
    (F32, F64): (_by_operands, lambda x: _scaled_up(x).to(F64) * (1 / _SCALE)),
    (F64, F32): (lambda result, _: _is_tiny(result), lambda x: _scaled_down((x * _SCALE).to(F32))),
}


class Subnormals:
    def __init__(self, can: Capabilities) -> None:
        keeps = {F32: can.keeps_subnormal_f32, F64: can.keeps_subnormal_f64 or not can.has_f64}
        self._flushed = {type for type in keeps if not keeps[type]}
        self._conversions = _CONVERSIONS if can.has_f64 and F32 in self._flushed else {}
        self._shared = SharedFormulas()

    def suits(self, entry: Function) -> bool:
        nodes = (node for node in instructions(entry) if node.op in _RETRIES)
        return sum(node.args[0].type in self._flushed for node in nodes) <= _MAX_OPERATIONS

    def formula(self, node: Instr) -> Formula | None:
        source = node.args[0].type
        if node.op is ops.CONVERT:
            retry = self._conversions.get((source, node.type))
        elif source in self._flushed and node.op is ops.ABS:
            return lambda x: magnitude_bits(x).bitcast(source)
        else:
            retry = _RETRIES.get(node.op) if source in self._flushed else None
        return retry and functools.partial(self._tested, node, *retry)

    def _tested(self, node: Instr, test: Formula, formula: Formula, *operands: Term) -> Term:
        first, *others = operands
        result = first.to(node.type) if node.op is ops.CONVERT else first.apply(node.op, *others)
        is_in_doubt = test(result, *operands)
        if isinstance(is_in_doubt.value, Const) and not is_in_doubt.value.value:
            return result
        return result.unless_rarely(
            is_in_doubt, lambda: self._shared.call((node.op, node.type), formula, *operands)
        )
