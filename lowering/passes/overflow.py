"""Faults where an integer that has wrapped is used as a number, and not only for its low bits.

The frontend marks the operations whose result must be exact. Range analysis clears most of them. A
demanded-bits analysis then finds which of the others are ever needed whole. Those get a flag, which
follows the value through sums, joins and calls, and is tested where the number itself is used.
"""

import math
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from lowering.analysis.dataflow import DataFlow
from lowering.analysis.ranges import Ranges
from lowering.ir import ops
from lowering.ir.nodes import Call, Const, Function, If, Inexact, Instr, Message, Node, Site, Value
from lowering.ir.rewriter import rewrite
from lowering.ir.terms import Term
from lowering.ir.traversal import instructions_in, reachable, walk
from lowering.ir.types import BOOL
from lowering.passes.companions import Companions
from lowering.passes.overflow_tests import overflows

_WHOLE = math.inf
"""As a count of bits: the number itself."""

_MODULAR = {ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.NOT, ops.AND, ops.OR, ops.XOR, ops.INEXACT_IF}
_MODULAR_IN_FIRST = {ops.SHL, ops.IPOW}
_NEEDED_ALWAYS = (ops.Effect.WRITE, ops.Effect.ATOMIC, ops.Effect.CONVERGENT, ops.Effect.FAULT)
_MAX_ORIGINS_SHOWN = 3


def has_marks(node: Instr) -> bool:
    return (
        isinstance(node.attr, Inexact) or node.op is ops.EXACT or (node.op is ops.CAST and _is_integer(node))
    )


def check_overflow(entry: Function) -> Function:
    analysis = _DemandedBits(entry)
    return rewrite(entry, lambda function: _Flags(function, analysis))


def _is_integer(value: Value) -> bool:
    return value.type.is_integer


def _mask_bits(node: Instr) -> int | None:
    """How many low bits it keeps, if it is a mask by a constant."""
    constants = [arg.value for arg in node.args[node.op is ops.MOD :] if isinstance(arg, Const)]
    if not (constants and _is_integer(node)) or (constant := constants[0]) < 0:
        return None
    if node.op is ops.MOD and constant.bit_count() == 1:
        return int(constant.bit_length() - 1)
    return constant.bit_length() if node.op is ops.AND else None


def _passed_on(node: Instr) -> Sequence[Value]:
    """The operands that leave the result inexact if they are, instead of being tested."""
    if node.op is ops.SELECT:
        return node.args[1:]
    if node.op in _MODULAR_IN_FIRST or node.op is ops.INEXACT_IF:
        return node.args[:1]
    return node.args if node.op in _MODULAR and _is_integer(node) and _mask_bits(node) is None else ()


def _bits_read(node: Instr, position: int, demand: float) -> float:
    """How many low bits of an operand are needed, for that many of the result."""
    op, type = node.op, node.args[position].type
    if node.args[position] in _passed_on(node) and not (op in _MODULAR_IN_FIRST and position):
        return demand
    if type.is_float:  # an integer that became one was to be rounded anyway, unless it is shown or goes back
        return _WHOLE if op in (ops.CONVERT, ops.EXACT, ops.PRINT) else type.bits
    if op in ops.OVERFLOW_TESTS.values():  # it only adds to the flag of a result
        return type.bits
    if op in (ops.AND, ops.MOD) and (bits := _mask_bits(node)) is not None:
        return min(demand, bits)
    if op is ops.SHR and isinstance(count := node.args[1], Const):
        return demand + max(int(count.value), 0)
    if op is ops.CAST or (op is ops.CONVERT and _is_integer(node) and node.type.bits <= type.bits):
        return min(demand, node.type.bits)
    # A store of fewer bits is a cast. One of 64 is meant to keep a Python int.
    return type.bits if op in (ops.STORE, ops.ATOMIC) and position and type.bits < 64 else _WHOLE


class _DemandedBits:
    def __init__(self, entry: Function) -> None:
        self.entry, self.flow = entry, DataFlow(entry)
        self.origins = set[Value](self._origins())
        self._demands: dict[Value, float] = {}
        self.flagged = reachable(self.origins, self._inexact_users)
        if self.flagged:
            self._find_demands()
            self.flagged = {value for value in self.flagged if self._demands.get(value, 0) > value.type.bits}
        self.returned = self.flow.returned(self.flagged)

    def _origins(self) -> Iterator[Instr]:
        for function in self.flow.functions:
            marked = [n for n in instructions_in(function.body) if isinstance(n.attr, Inexact)]
            ranges = Ranges(function.body if marked else [])
            for node in marked:
                if ranges.of(node.args[1])[1] if node.op is ops.INEXACT_IF else ranges.may_wrap(node):
                    yield node

    def _inexact_users(self, value: Value) -> Iterator[Value]:
        users = self.flow.users.get(value, ())
        return (user for user in users if not isinstance(user, Instr) or value in _passed_on(user))

    def _find_demands(self) -> None:
        flow = self.flow
        whole: list[Value] = [node for node in flow.instrs if node.op.effect in _NEEDED_ALWAYS]
        whole += (n.condition for f in flow.functions for n in walk(f.body) if isinstance(n, If))
        whole += (value for f in flow.functions if self.is_opaque(f) for value in f.results)
        whole += (arg for call in flow.calls if self.is_opaque(call.function) for arg in call.args)
        pending = [(value, _WHOLE) for value in whole]
        while pending:
            value, demand = pending.pop()
            demand = demand if demand <= value.type.bits else _WHOLE
            if demand > self._demands.get(value, -1):
                self._demands[value] = demand
                if isinstance(value, Instr):
                    pending += ((arg, _bits_read(value, at, demand)) for at, arg in enumerate(value.args))
                else:
                    pending += ((source, demand) for source in flow.sources.get(value, ()))

    def is_opaque(self, function: Function) -> bool:
        """Whether no flag can go into it or come out."""
        return function is self.entry or function.pullback is not None

    def tested_by(self, node: Instr) -> Iterator[Value]:
        """The operands that must be exact here."""
        for at, arg in enumerate(node.args):
            if arg in self.flagged and node in self._demands:
                is_passed_on = arg in _passed_on(node) and not (node.op in _MODULAR_IN_FIRST and at)
                if not is_passed_on and _bits_read(node, at, self._demands[node]) > arg.type.bits:
                    yield arg

    def nearest_origins(self, value: Value) -> list[Instr]:
        found: dict[object, Instr] = {}
        queue, seen = [value], {value}
        for current in queue:
            if isinstance(current, Instr) and current in self.origins:
                found.setdefault((current.attr, _line(current.site)), current)
                if len(found) == _MAX_ORIGINS_SHOWN:
                    break
            earlier = _passed_on(current) if isinstance(current, Instr) else self.flow.sources[current]
            queue += (x for x in dict.fromkeys(earlier) if x in self.flagged and x not in seen)
            seen.update(earlier)
        return list(found.values())


def _line(site: Site | None) -> str:
    return f"{PurePath(site.position.file).name}:{site.position.line}" if site else "an unknown line"


class _Flags(Companions):
    type = BOOL

    def __init__(self, function: Function, analysis: _DemandedBits) -> None:
        super().__init__(function, analysis.flagged, analysis.returned)
        self._analysis = analysis

    def companion(self, value: Value) -> Value:
        return self.companions.get(value) or Const(BOOL, False)

    def _flag(self, value: Value) -> Term:
        return Term(self.builder, self.companion(value))

    def body(self, nodes: Sequence[Node]) -> None:
        super().body(nodes)
        if nodes is self.function.body and self._analysis.is_opaque(self.function):
            self._require_exact(self.function.results)

    def call(self, node: Call) -> None:
        self._require_exact(node.args if self._analysis.is_opaque(node.function) else ())
        if self.builder.reachable:
            super().call(node)

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        self._require_exact(list(self._analysis.tested_by(node)))
        if not self.builder.reachable:
            return None
        if node in self.accompanied:
            self.companions[node] = self._flag_of(node, [Term(self.builder, arg) for arg in args]).value
        if not has_marks(node):
            return super().instr(node, args)
        return args[0] if node.op.compute is None else self.builder.emit(node.op, *args)

    def _flag_of(self, node: Instr, args: list[Term]) -> Term:
        flags = [self._flag(arg) for arg in _passed_on(node)]
        if node.op is ops.SELECT:
            return flags[1].unless(args[0], flags[0])
        if node.op is ops.AND:  # an exact mask that is not negative leaves only low bits
            a, b = (flag | self._is_negative(arg) for flag, arg in zip(flags, args, strict=True))
            return (flags[0] & b) | (flags[1] & a)
        flag = Term(self.builder, Const(BOOL, False))
        if node in self._analysis.origins:
            flag = args[1] if node.op is ops.INEXACT_IF else overflows(node.op, *args)
        for other in flags:
            flag |= other
        return flag

    def _is_negative(self, term: Term) -> Term:
        return Term(self.builder, self.builder.emit(ops.LT, term.value, term.like(0).value, attr=ops.CHECK))

    def _require_exact(self, values: Sequence[Value]) -> None:
        builder = self.builder
        for value in values:
            if value in self.accompanied and builder.reachable:
                # As a check, it lets a launch rule out a flag that has come through a join.
                test = builder.emit(ops.NE, self.companion(value), Const(BOOL, False), attr=ops.CHECK)
                if builder.decided(test) is not False:
                    with builder.when(test):
                        builder.fail(self._message(value), [])

    def _message(self, value: Value) -> Message:
        first, *others = self._analysis.nearest_origins(value)
        cause, fix = first.attr
        if not others:
            return Message((f"{cause}. {fix}",), first.site, OverflowError)
        lines = " or ".join(dict.fromkeys(_line(origin.site) for origin in (first, *others)))
        return Message((f"{cause}, at {lines}. {fix}",), self.builder.site, OverflowError)
