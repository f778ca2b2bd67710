"""Makes updates atomic."""

from collections.abc import Collection, Sequence

from lowering.analysis.sharing.updates import Update
from lowering.ir import ops
from lowering.ir.builder import Builder
from lowering.ir.nodes import Atomic, Const, Function, Instr, Value
from lowering.ir.rewriter import Rewriter, rewrite
from lowering.ir.terms import Term
from lowering.ir.types import BOOL, I64, UNSIGNED, Type


def with_atomics(entry: Function, updates: Collection[Update]) -> Function:
    """None of them may have an obstacle."""
    by_store = {update.store: update for update in updates}
    return rewrite(entry, lambda function: _MakeAtomic(function, by_store))


def emit_formula(builder: Builder, steps: Sequence[Instr], values: dict[Value, Value]) -> Value:
    """Emits an update's formula again. `values` has what is to be used in place of its operands."""
    for step in steps:
        args = (values.get(arg, arg) for arg in step.args)
        values[step] = builder.emit(step.op, *args, type=step.type, attr=step.attr)
    return values[steps[-1]]


class _MakeAtomic(Rewriter):
    def __init__(self, function: Function, updates: dict[Instr, Update]) -> None:
        super().__init__(function)
        self._updates = updates

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if (update := self._updates.get(node)) is None:
            return super().instr(node, args)
        builder, done = self.builder, self.builder.label()
        for other in update.overwrites:  # as in `a[i], a[j] = a[i] + 1, a[j] + 1`, where i may be j
            with builder.when(self._address(other).equals(self._address(node)).value):
                super().instr(node, args)
                builder.jump(done)
        if update.steps:
            self._update(update)
        builder.jump(done)
        builder.land(done)
        return None

    def _address(self, store: Instr) -> Term:
        return Term(self.builder, self.all(store.args)[0]).to(I64) + int(store.attr.displacement)

    def _update(self, update: Update) -> None:
        type, op, steps = update.load.type, update.op, update.steps
        if type.bits >= 32 and op is ops.ADD:
            self._atomic(update, "add", self._result(update, Const(type, -0.0)))
        elif type.bits >= 32 and type.is_integer and op not in (None, ops.MUL) and len(steps) == 1:
            self._atomic(update, str(op), *self.all([x for x in steps[0].args if x is not update.old]))
        else:
            self._compare_and_swap(update)

    def _result(self, update: Update, old: Value) -> Value:
        operands = [arg for step in update.steps for arg in step.args]
        values = dict(zip(operands, self.all(operands), strict=True))
        return emit_formula(self.builder, update.steps, values | {update.old: old})

    def _atomic(self, update: Update, kind: str, *operands: Value) -> Value:
        access = update.store.attr._replace(atomic=Atomic(kind))
        return self.builder.emit(ops.ATOMIC, *self.all(update.store.args[:1]), *operands, attr=access)

    def _compare_and_swap(self, update: Update) -> None:
        builder, type, done = self.builder, update.load.type, self.builder.label()
        bits = UNSIGNED[8 * type.size]
        first = builder.load(bits, self.all(update.store.args)[0], update.store.attr)
        with builder.loop([first]) as loop:
            old = Term(builder, loop.params[0])
            new = _as(Term(builder, self._result(update, _as(old, type).value)), bits)
            with builder.when(new.equals(old).value):
                builder.jump(done)
            found = Term(builder, self._atomic(update, "compare_exchange", old.value, new.value))
            with builder.when(found.equals(old).value):
                builder.jump(done)
            builder.repeat(loop, [found.value])
        builder.land(done)


def _as(term: Term, type: Type) -> Term:
    keeps_bits = BOOL not in (type, term.type) and term.type.is_float != type.is_float
    return term.bitcast(type) if keeps_bits else term.to(type)
