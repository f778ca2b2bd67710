"""Forward mode. A tangent lies beside its value, or in the shadow of the value's memory."""

from dataclasses import replace

from lowering.autodiff.forward import Forward
from lowering.host.derivatives.program import Shadowed
from lowering.host.derivatives.shadows import memory_at
from lowering.host.routines import Routine, routine_of
from lowering.ir import ops
from lowering.ir.nodes import Function, Instr, Value
from lowering.ir.terms import Term


def add_tangents(program: Shadowed) -> None:
    """A routine's tangents follow its other parameters, and its other results."""
    for routine, function in [(x, _Tangents(program, x).extended()) for x in program.routines]:
        routine.function = function


class _Tangents(Forward):
    def __init__(self, program: Shadowed, routine: Routine) -> None:
        super().__init__(routine.function, program.varied)
        self._program, self._routine = program, routine

    def extended(self) -> Function:
        params, results = self.function.params, self.function.results
        given = {params[at]: Value(params[at].type) for at in self._program.params[self._routine]}
        self.tangents |= given
        copy = self.run()
        derived = [self.tangent(results[at]).value for at in self._program.results[self._routine]]
        return replace(copy, params=[*params, *given.values()], results=[*copy.results, *derived])

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        builder, program = self.builder, self._program
        if node.op is ops.INVOKE:
            args = [*args, *(self.tangent(node.args[at]).value for at in program.params.get(node.attr, ()))]
        elif node.op is ops.RESULT and node in program.varied:
            callee = routine_of(node)
            at = len(callee.function.results) + program.results[callee].index(node.attr)
            self.tangents[node] = builder.emit(ops.RESULT, *args, type=node.type, attr=at)
            return builder.emit(ops.RESULT, *args, type=node.type, attr=node.attr)
        return super().instr(node, args)

    def access(self, node: Instr, args: list[Value]) -> None:
        if node not in self._program.shadows:
            return
        builder, (shadow,) = self.builder, self.all([self._program.shadows[node]])
        offset, access = memory_at(builder, shadow, args[0], node.attr.displacement)
        if node.op is not ops.STORE:
            self.tangents[node] = builder.load(node.type, offset, access)
        if node.op is not ops.LOAD:
            stored = self.tangent(node.args[1])
            added = stored if node.op is ops.STORE else stored + Term(builder, self.tangents[node])
            builder.store(offset, added.value, access)
