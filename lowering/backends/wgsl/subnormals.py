"""Gives subnormal numbers their values where a driver takes them for 0, as WGSL allows.

A run of arithmetic tests cheaply whether that may have mattered. If so, it is done again with a closer test
for each operation, and an operation that fails its test is done on numbers scaled up.
"""

import functools
import math
from collections import Counter
from collections.abc import Sequence

from lowering.backends.math import softfloat
from lowering.backends.math.floats import fraction_bits, magnitude_bits, smallest_normal
from lowering.backends.wgsl.capabilities import Capabilities
from lowering.backends.wgsl.formulas import Formula, SharedFormulas, copy_sign
from lowering.ir import ops
from lowering.ir.nodes import Const, Function, Instr, Node, Value
from lowering.ir.rewriter import Rewriter, rewrite
from lowering.ir.terms import Term
from lowering.ir.traversal import instructions, operands, walk
from lowering.ir.types import BOOL, F32, F64, UNSIGNED, Type

_SCALE = 2.0**64
_MAX_OPERATIONS = 1000
"""Drivers inline every slower formula. With those, Mesa needs minutes for a path tracer, not seconds."""


def _is_tiny(x: Term) -> Term:
    return magnitude_bits(x) < 1 << fraction_bits(x)


def _is_subnormal(x: Term) -> Term:
    return magnitude_bits(x) - 1 < (1 << fraction_bits(x)) - 1


def _faint(x: Term) -> float:
    """Even the last bits of two numbers that are this large have a normal product."""
    return math.sqrt(smallest_normal(x)) * 2.0 ** fraction_bits(x)


def _is_faint(x: Term) -> Term:
    """Zero is not."""
    return (x.bitcast(UNSIGNED[x.type.bits]) << 1) - 1 < 2 * x.type.pattern(_faint(x)) - 1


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
    def formula(*terms: Term) -> Term:
        first, *others = map(_scaled_up, terms)
        return first.apply(op, *others) if factor == 1 else first.apply(op) * factor

    return formula


def _by_operands(_: Term, *terms: Term) -> Term:
    return _are_small(*terms)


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


class _Retries:
    """Which operations a driver may get wrong, and how each is done right."""

    def __init__(self, can: Capabilities) -> None:
        keeps = {F32: can.keeps_subnormal_f32, F64: can.keeps_subnormal_f64 or not can.has_f64}
        self._flushed = {type for type in keeps if not keeps[type]}
        self._conversions = _CONVERSIONS if can.has_f64 and F32 in self._flushed else {}
        self.shared = SharedFormulas()

    def of(self, node: Instr) -> tuple[Formula, Formula] | None:
        if node.op is ops.CONVERT:
            return self._conversions.get((node.args[0].type, node.type))
        return _RETRIES.get(node.op) if node.args and node.args[0].type in self._flushed else None


def keep_subnormals(entry: Function, capabilities: Capabilities) -> Function:
    retries = _Retries(capabilities)
    if not 0 < sum(retries.of(node) is not None for node in instructions(entry)) <= _MAX_OPERATIONS:
        return entry
    return rewrite(entry, lambda function: _Speculate(function, retries))


class _Speculate(Rewriter):
    """A run is arithmetic whose results nothing else has used yet, so that it can still be done again."""

    def __init__(self, function: Function, retries: _Retries) -> None:
        super().__init__(function)
        self._retries = retries
        self._uses = Counter(
            [*function.results, *(x for node in walk(function.body) for x in operands(node))]
        )
        self._run: dict[Instr, None] = {}
        self._is_in_doubt = self._no_doubt = Term(self.builder, Const(BOOL, False))

    def body(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if not self._may_go_first(node):
                self._settle()
            super().body([node])
        self._settle()

    def _may_go_first(self, node: Node) -> bool:
        if not isinstance(node, Instr) or node.op is ops.FAIL:
            return False
        return node.op.effect is ops.Effect.PURE or not any(arg in self._run for arg in node.args)

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        result = super().instr(node, args)
        doubt = self._doubt(node, result, args) if result else self._no_doubt
        if not _is_false(doubt) or any(arg in self._run for arg in node.args):
            self._run[node] = None
            self._is_in_doubt |= doubt
        return result

    def _doubt(self, node: Instr, result: Value, args: list[Value]) -> Term:
        """A test that is cheaper than the operation's own, and is shared by all that use the same numbers."""
        if not (retry := self._retries.of(node)):
            return self._no_doubt
        terms = [Term(self.builder, arg) for arg in args]
        own = retry[0](Term(self.builder, result), *terms)
        faint = [_is_faint(x) for x in terms]
        if (
            _is_false(own)
            or node.op is ops.CONVERT
            or any(isinstance(x.value, Const) and x.value.value for x in faint)
        ):
            return own
        if node.op is ops.DIV:
            faint.append(abs(terms[1]) > _faint(terms[1]) / smallest_normal(terms[1]))
        return functools.reduce(lambda a, b: a | b, faint)

    def _settle(self) -> None:
        if not self._run:
            return
        inside = Counter(arg for node in self._run for arg in node.args)
        used = [node for node in self._run if self._uses[node] > inside[node]]
        quick, done = self.all(used), self.builder.label()
        with self.builder.when(self._is_in_doubt.value):
            for node in self._run:
                self.values[node] = self._tested(node)
            self.builder.jump(done, self.all(used))
        if self.builder.reachable:
            self.builder.jump(done, quick)
        self.values.update(zip(used, self.builder.land(done), strict=True))
        self._run, self._is_in_doubt = {}, self._no_doubt

    def _tested(self, node: Instr) -> Value:
        args = self.all(node.args)
        result = Term(self.builder, self.builder.emit(node.op, *args, type=node.type, attr=node.attr))
        terms = [Term(self.builder, arg) for arg in args]
        if not (retry := self._retries.of(node)) or _is_false(doubt := retry[0](result, *terms)):
            return result.value
        again = functools.partial(self._retries.shared.call, (node.op, node.type), retry[1], *terms)
        return result.unless_rarely(doubt, again).value


def _is_false(condition: Term) -> bool:
    return isinstance(condition.value, Const) and not condition.value.value
