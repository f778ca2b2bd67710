"""Describes the integers of two threads by linear constraints.

Division and bit operations by constants are exact, through a variable for each quotient. So are choices
and wrapping. Any other operation gives a variable of which only the bounds are known.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from lowering.analysis.loops import induction_steps
from lowering.analysis.sharing.access_graph import AccessGraph, Path
from lowering.analysis.sharing.premises import Premises
from lowering.analysis.sharing.solver import Either, Formula, LinearForm
from lowering.ir import ops
from lowering.ir.folding import made_by
from lowering.ir.module import GROUP, MEMBER, SIZE, THREAD, Triple
from lowering.ir.nodes import Instr, Jump, Loop, Value

_MAX_ARRIVALS = 4
_MAX_DEPTH = 40


class Unknown(NamedTuple):
    source: Value | Loop  # what it belongs to
    role: Hashable
    thread: int | None  # 0 or 1, or None if both see the same


def _square(root: Unknown) -> LinearForm:
    """By way of the triangular number, which tells that x² + x is even."""
    return LinearForm.of(root._replace(role=("triangular", root.role))) * 2 - LinearForm.of(root)


class ConstraintModel:
    def __init__(self, survey: AccessGraph, premises: Premises, block: Triple, is_one_block: bool) -> None:
        self._survey, self._premises, self._block, self._is_one_block = survey, premises, block, is_one_block
        self._ranges = premises.ranges
        self.facts: list[Formula] = []
        self.wanted: set[Value] = set()
        """Numbers of the launch that would make the description more exact."""
        self._forms: dict[Hashable, LinearForm] = {}
        self._squared: dict[Unknown, None] = {}
        self._depth = 0

    def form(self, value: Value, thread: int) -> LinearForm:
        """It adds to the facts what it relies on."""
        low, high = self._ranges.of(value)
        if low == high:
            return LinearForm({}, low)
        variable = Unknown(value, None, thread if value in self._survey.varying else None)
        if variable not in self._forms:
            self._depth += 1
            exact = self._exact(value, variable, thread) if self._depth < _MAX_DEPTH else None
            self._depth -= 1
            form = self._forms[variable] = exact or LinearForm.of(variable)
            if exact is None or made_by(value, ops.VALID) or variable._replace(role="wraps") in exact.terms:
                self.facts += [form >= low, form <= high]  # for a plain sum they follow from its terms'
        return self._forms[variable]

    def holds(self, path: Path, thread: int) -> list[Formula]:
        return [formula for condition, truth in path for formula in self._test(condition, truth, thread)]

    def orders(self) -> Iterator[Formula]:
        """The premises about those of the launch's numbers that it has met."""
        met = {variable.source for variable in self._forms if isinstance(variable, Unknown)}
        for low, high, gap, is_exact in self._premises.orders:
            points = [self._ranges.of(x)[0] == self._ranges.of(x)[1] for x in (low, high)]
            if all(x in met or is_point for x, is_point in zip((low, high), points, strict=True)) and not all(
                points
            ):
                difference = self.form(high, 0) - self.form(low, 0)
                yield difference.equals(gap) if is_exact else difference >= gap

    def product(self, a: Value, b: Value, thread: int) -> LinearForm | None:
        x, y = self.form(a, thread), self.form(b, thread)
        if not (x.terms and y.terms):
            return x * y.constant if x.terms else y * x.constant
        self.wanted.update(value for value in (a, b) if value not in self._survey.varying)
        if len(x.terms) > 1 or x.terms.keys() != y.terms.keys():
            return None
        ((root, factor),) = x.terms.items()
        assert isinstance(root, Unknown)
        self._squared[root] = None
        return _square(root) * (factor * y.terms[root]) + x * y.constant + (y - y.constant) * x.constant

    def squares(self) -> Iterator[Formula]:
        """How a variable's squares in the two threads relate, which tells the rows of a triangle apart."""
        for root in self._squared:
            if root.thread == 0 and root.role is None and isinstance(root.source, Value):
                low, high = self._ranges.of(root.source)
                other = root._replace(thread=1)
                x, xx, y, yy = LinearForm.of(root), _square(root), LinearForm.of(other), _square(other)
                yield from (aa <= a * (low + high) - low * high for a, aa in ((x, xx), (y, yy)))
                cases: list[list[Formula]] = [[x.equals(y), xx.equals(yy)]]
                for a, aa, b, bb in ((x, xx, y, yy), (y, yy, x, xx)):
                    # b² - a² is (b - a - 1)(a + b) + a + b, and a + b has bounds.
                    excess, gap = bb - aa - a - b, b - a - 1
                    cases.append([gap >= 0, excess >= gap * (2 * low), excess <= gap * (2 * high)])
                yield Either(cases)

    def _exact(self, value: Value, variable: Unknown, thread: int) -> LinearForm | None:
        if value in THREAD:
            self.facts.append(LinearForm.of(variable) < self.form(SIZE[THREAD.index(value)], thread))
        elif value in GROUP:
            return self.group(GROUP.index(value), thread)
        elif value in MEMBER:
            axis = MEMBER.index(value)
            return self.form(THREAD[axis], thread) - self.group(axis, thread) * self._block[axis]
        elif isinstance(value, Instr) and not any(arg.type.is_float for arg in value.args):
            return self._operation(value, variable, thread)
        elif value in self._survey.loops:
            return self._counter(value, thread)
        elif 0 < len(arrivals := self._survey.arrivals.get(value, ())) <= _MAX_ARRIVALS:
            self.facts.append(Either([self._arrival(variable, *arrival, thread) for arrival in arrivals]))
        return None

    def group(self, axis: int, thread: int) -> LinearForm:
        group = LinearForm.of(Unknown(GROUP[axis], "group", None if self._is_one_block else thread))
        member = self.form(THREAD[axis], thread) - group * self._block[axis]
        self.facts += [member >= 0, member < self._block[axis]]
        return group

    def _arrival(self, result: Unknown, path: Path, value: Value, thread: int) -> list[Formula]:
        """What is known on one path says nothing of a thread that takes another."""
        outer, self.facts, self._forms = (self.facts, self._forms), [], dict(self._forms)
        case = [
            LinearForm.of(result).equals(self.form(value, thread)),
            *self.holds(path, thread),
            *self.facts,
        ]
        self.facts, self._forms = outer
        return case

    def _counter(self, param: Value, thread: int) -> LinearForm | None:
        loop = self._survey.loops[param]
        if (move := induction_steps(loop).get(param)) is None:
            return None
        position, latch, step = loop.params.index(param), loop.body[-1], self._constant(move)
        assert isinstance(latch, Jump)
        moved = latch.args[position]
        if step is None or not made_by(moved, ops.ADD) or self._premises.may_wrap(moved):
            return None
        passes = LinearForm.of(Unknown(loop, "passes", thread))
        self.facts.append(passes >= 0)
        return self.form(loop.args[position], thread) + passes * step

    def _constant(self, value: Value) -> int | None:
        low, high = self._ranges.of(value)
        self.wanted.update([value] if low != high and value not in self._survey.varying else [])
        return low if low == high else None

    def _operation(self, node: Instr, variable: Unknown, thread: int) -> LinearForm | None:
        op, args, result = node.op, node.args, LinearForm.of(variable)
        if op is ops.ITERATION:
            self.facts.append(result < self.form(args[1], thread))
        elif op is ops.VALID:
            position = self.form(args[0], thread)
            self.facts.append(position < self.form(args[1], thread))
            return position
        elif op is ops.SELECT and (choice := self._premises.choice(node)) is not None:
            return self.form(args[1] if choice else args[2], thread)
        elif op is ops.SELECT:
            self._choose(result, args[0], self.form(args[1], thread), self.form(args[2], thread), thread)
        elif op is ops.CONVERT and args[0].type.is_bool:
            self._choose(result, args[0], LinearForm({}, 1), LinearForm({}, 0), thread)
        elif op in (ops.MIN, ops.MAX):
            a, b = (self.form(arg, thread) for arg in args)
            self.facts += [result <= a, result <= b] if op is ops.MIN else [result >= a, result >= b]
            self.facts.append(Either([[result.equals(a)], [result.equals(b)]]))
        elif op in (ops.FLOORDIV, ops.MOD, ops.SHR, ops.AND, ops.OR, ops.XOR):
            return self._by_constant(node, thread)
        elif (linear := self._linear(node, thread)) is not None:
            wraps = LinearForm.of(variable._replace(role="wraps")) * (1 << node.type.bits)
            return linear - wraps if self._premises.may_wrap(node) else linear
        return None

    def _choose(
        self, result: LinearForm, condition: Value, if_true: LinearForm, if_false: LinearForm, thread: int
    ) -> None:
        cases = ((True, if_true), (False, if_false))
        self.facts.append(Either([[result.equals(x), *self._test(condition, on, thread)] for on, x in cases]))

    def _linear(self, node: Instr, thread: int) -> LinearForm | None:
        op, args = node.op, node.args
        if op is ops.MUL:
            return self.product(args[0], args[1], thread)
        if op is ops.SHL:
            count = self._constant(args[1])
            return None if count is None or not 0 <= count < 64 else self.form(args[0], thread) * (1 << count)
        if op in (ops.ADD, ops.SUB):
            return self.form(args[0], thread) + self.form(args[1], thread) * (1 if op is ops.ADD else -1)
        if op in (ops.CONVERT, ops.NEG):
            return self.form(args[0], thread) * (1 if op is ops.CONVERT else -1)
        return None

    def _by_constant(self, node: Instr, thread: int) -> LinearForm | None:
        op, (a, b) = node.op, node.args
        if op in (ops.AND, ops.OR, ops.XOR) and b in self._survey.varying:
            a, b = b, a
        if (constant := self._constant(b)) is None:
            return None
        x = self.form(a, thread)
        if op is ops.SHR:
            return self._quotient(a, 1 << constant, thread) if 0 <= constant < 64 else None
        if op in (ops.FLOORDIV, ops.MOD):
            if constant <= 0:
                return None
            quotient = self._quotient(a, constant, thread)
            return quotient if op is ops.FLOORDIV else x - quotient * constant
        both = self._masked(a, constant, thread) if constant >= 0 else x - self._masked(a, ~constant, thread)
        return both if op is ops.AND else x + constant - both * (1 if op is ops.OR else 2)

    def _masked(self, value: Value, mask: int, thread: int) -> LinearForm:
        """A run of ones is the difference of two quotients, each scaled back."""
        edges, total = mask ^ (mask << 1), LinearForm({})
        for bit in (1 << n for n in range(edges.bit_length()) if edges >> n & 1):
            total += self._quotient(value, bit, thread) * (bit if mask & bit else -bit)
        return total

    def _quotient(self, value: Value, divisor: int, thread: int) -> LinearForm:
        dividend = self.form(value, thread)
        if divisor == 1:
            return dividend
        quotient = LinearForm.of(Unknown(value, divisor, thread if value in self._survey.varying else None))
        self.facts += [quotient * divisor <= dividend, dividend < quotient * divisor + divisor]
        return quotient

    def _test(self, condition: Value, truth: bool, thread: int) -> list[Formula]:
        """Nothing, for a condition that it cannot describe."""
        if not isinstance(condition, Instr) or any(arg.type.is_float for arg in condition.args):
            return []
        op, args = condition.op, condition.args
        if op is ops.NOT:
            return self._test(args[0], not truth, thread)
        if op in (ops.AND, ops.OR):
            parts = [self._test(arg, truth, thread) for arg in args]
            return [*parts[0], *parts[1]] if (op is ops.AND) == truth else [Either(parts)]
        if op not in ops.COMPARISONS or args[0].type.is_bool:
            return []
        a, b = (self.form(arg, thread) for arg in args)
        if op in (ops.EQ, ops.NE):
            return [a.equals(b) if (op is ops.EQ) == truth else Either([[a < b], [a > b]])]
        return [(a < b if truth else a >= b) if op is ops.LT else (a <= b if truth else a > b)]
