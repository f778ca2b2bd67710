"""Gives a provisional f32 the precision and range of the f64 that it stands for, where that can show.

`math.exp` of an f32, or an i32 times a Python float, is computed in f32 for speed, and so is arithmetic
among such values and Python's numbers. Each has a twin in f64, which is dead code unless it is used:

- a conversion to f64 takes the twin;
- where a formula may have left f32's range on the way, its twin is computed on a slow path.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from lowering.analysis.dataflow import DataFlow
from lowering.analysis.magnitudes import Magnitudes
from lowering.ir import ops
from lowering.ir.nodes import Block, Call, Const, Function, Instr, Loop, Message, Value
from lowering.ir.rewriter import rewrite
from lowering.ir.terms import Term
from lowering.ir.types import BOOL, F32, F64
from lowering.passes.companions import Companions

Unrounded = Mapping[Value, Callable[[], Value]]
"""The constants and inputs that are Python numbers rounded to f32, and how to get each as it was."""

_SMALLEST_NORMAL = 2.0**-126
_OUT_OF_RANGE = (
    "a result of the `math` module has left the range of the f32 that a kernel keeps it in. "
    "Compute in f64, as in lc.exp(lc.f64(x))"
)


def has_marks(node: Instr) -> bool:
    return node.attr is ops.PROVISIONAL or (node.op is ops.CAST and node.type.is_float)


def restore_precision(entry: Function, unrounded: Unrounded, checked: bool) -> Function:
    """Local memory must have been promoted, so that values can be followed through vectors."""
    flow = DataFlow(entry)
    provisional = _provisional(flow, unrounded)
    magnitudes = Magnitudes(flow, provisional if checked else set())
    rewriter = partial(_Twins, provisional, flow.returned(provisional), unrounded, magnitudes)
    return rewrite(entry, rewriter)


def _is_formula(node: Instr) -> bool:
    return node.op.compute is not None or node.op is ops.SELECT


def _provisional(flow: DataFlow, unrounded: Unrounded) -> set[Value]:
    """All that no real f32 flows into. A power of two counts too, as folding may have made it."""
    found: set[Value] = {node for node in flow.instrs if _is_formula(node) or node.attr is ops.PROVISIONAL}
    found = {value for value in (*found, *flow.sources, *unrounded) if value.type is F32}
    found.update(x for x in flow.users if isinstance(x, Const) and abs(math.frexp(x.value)[0]) == 0.5)
    pending = [value for value in flow.users if value.type is F32 and value not in found]
    while pending:
        for user in flow.users.get(pending.pop(), ()):
            if user in found and getattr(user, "attr", None) is not ops.PROVISIONAL:
                found.remove(user)
                pending.append(user)
    return {value for value in found if value.type is F32}


class _Twins(Companions):
    type = F64

    def __init__(
        self,
        provisional: set[Value],
        returned: dict[Function, list[int]],
        unrounded: Unrounded,
        magnitudes: Magnitudes,
        function: Function,
    ) -> None:
        super().__init__(function, provisional, returned)
        self._unrounded, self._magnitudes = unrounded, magnitudes

    def companion(self, value: Value) -> Value:
        return self._twin(value, {}, follows_joins=True)

    def _twin(self, value: Value, made: dict[Value, Value], follows_joins: bool) -> Value:
        """Emitted here, from its formula. The builder finds the parts that it has already."""
        if value not in made:
            (new,) = self.all([value])
            if value.type is not F32:
                made[value] = new
            elif value in self._unrounded:
                made[value] = self.builder.convert(self._unrounded[value](), F64)
            elif not (isinstance(value, Instr) and value in self.accompanied):
                carried = (
                    self.companions.get(value) if follows_joins or value in self._magnitudes.fading else None
                )
                made[value] = carried or self.builder.convert(new, F64)
            else:
                args = [self._twin(arg, made, follows_joins) for arg in value.args]
                made[value] = self.builder.emit(value.op, *args, type=F64)
        return made[value]

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if node.op is ops.CONVERT and node.type is F64 and node.args[0] in self.accompanied:
            return self.companion(node.args[0])
        if node in self.accompanied:
            return self.builder.emit(node.op, *args, type=node.type)
        if node.op in ops.COMPARISONS and all(arg in self.accompanied for arg in node.args):
            return self._comparison(node, args)
        args = self._repaired(node.args)
        return args[0] if node.op is ops.CAST else super().instr(node, args)

    def send(self, target: Block | Loop, args: Sequence[Value]) -> list[Value]:
        return [*self._repaired(args), *super().send(target, args)[len(args) :]]

    def call(self, node: Call) -> None:
        kept = self.all(node.args)
        self.values.update(zip(node.args, self._repaired(node.args), strict=True))
        super().call(node)
        self.values.update(zip(node.args, kept, strict=True))

    def run(self) -> Function:
        function = super().run()
        if self.builder.reachable:
            function.results[: len(self.function.results)] = self._repaired(self.function.results)
        return function

    def _is_suspect(self, values: Sequence[Value], comparison: Instr | None = None) -> Term | None:
        """Whether something in their formulas has overflowed, or has underflowed where that matters."""
        large, small = self._magnitudes.risks(values, comparison)
        if not (large or small):
            return None
        suspect = Term(self.builder, Const(BOOL, False))
        for value in self.all(large):
            suspect |= abs(Term(self.builder, value)).equals(math.inf)
        for value in self.all(small):
            suspect |= abs(Term(self.builder, value)) < _SMALLEST_NORMAL
        return Term(
            self.builder, self.builder.emit(ops.NE, suspect.value, Const(BOOL, False), attr=ops.CHECK)
        )

    def _comparison(self, node: Instr, args: list[Value]) -> Value:
        def in_f64() -> Term:
            made: dict[Value, Value] = {}
            twins = [self._twin(arg, made, follows_joins=False) for arg in node.args]
            return Term(self.builder, self.builder.emit(node.op, *twins))

        result = Term(self.builder, self.builder.emit(node.op, *args, attr=node.attr))
        suspect = None if isinstance(result.value, Const) else self._is_suspect(node.args, node)
        return (result if suspect is None else result.unless_rarely(suspect, in_f64)).value

    def _repaired(self, values: Sequence[Value]) -> list[Value]:
        """As the f32 that their twins round to."""
        repaired = []
        for old, new in zip(values, self.all(values), strict=True):
            if old in self.accompanied and (suspect := self._is_suspect([old])) is not None:
                new = Term(self.builder, new).unless_rarely(suspect, partial(self._from_twin, old)).value
            repaired.append(new)
        return repaired

    def _from_twin(self, value: Value) -> Term:
        twin = Term(self.builder, self._twin(value, {}, follows_joins=False))
        rounded = twin.to(F32)
        with self.builder.when((abs(rounded).equals(math.inf) & (abs(twin) < math.inf)).value):
            self.builder.fail(Message((_OUT_OF_RANGE,), self.builder.site, OverflowError), [])
        return rounded
