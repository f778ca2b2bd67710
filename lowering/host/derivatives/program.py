"""A program that is ready to be differentiated in either mode."""

from collections.abc import Sequence
from functools import cached_property

from lowering.autodiff.activity import prepared
from lowering.host.derivatives.activity import Memory, varied
from lowering.host.derivatives.shadows import FindShadows, Recorder
from lowering.host.routines import Routine
from lowering.ir import ops
from lowering.ir.nodes import Call, Instr, Node, Value
from lowering.ir.traversal import instructions, reachable, walk


class Shadowed:
    """It changes the routines. The first is the entry."""

    def __init__(self, routines: Sequence[Routine], memory: Memory, recorder: Recorder) -> None:
        self.routines, self.recorder, self._memory = routines, recorder, memory
        self.shadows, self.bases, self.fresh = (
            dict[Value, Value](),
            dict[Value, Value](),
            dict[Value, Value](),
        )
        for routine in routines:
            routine.function = prepared(routine.function)
        found = varied(routines, memory, is_checked=True)
        for routine in routines:
            routine.function = (rewriter := FindShadows(routine.function, found, recorder)).run()
            self.shadows |= rewriter.shadows
            self.bases |= rewriter.bases
            self.fresh |= rewriter.fresh
        self.varied = varied(routines, memory, is_checked=False)
        self.params = {x: self._positions(x.function.params) for x in routines}
        self.results = {x: self._positions(x.function.results) for x in routines}

    def _positions(self, values: Sequence[Value]) -> list[int]:
        return [position for position, value in enumerate(values) if value in self.varied]

    def can_reload(self, node: Instr) -> bool:
        """Whether it is a load that would give the same at any time."""
        origins = self._memory.origins.get(node.attr.region) if node in self.bases else None
        return (
            node.op is ops.LOAD and bool(origins) and all(x in self._memory.unchanging for x in origins or ())
        )

    def is_step(self, node: Node) -> bool:
        return isinstance(node, Instr) and node.op is ops.EXTERN and node.attr.name == self.recorder.step

    def has_derivative(self, node: Node) -> bool:
        """Apart from what it invokes."""
        if isinstance(node, Call):
            return not self.varied.isdisjoint(node.results)
        return node in self.varied or node in self.shadows or node in self.fresh or self.is_step(node)

    @cached_property
    def active(self) -> set[Routine]:
        callers: dict[Routine, list[Routine]] = {}
        for routine in self.routines:
            for node in instructions(routine.function):
                if node.op is ops.INVOKE:
                    callers.setdefault(node.attr, []).append(routine)
        first = (
            x for x in self.routines if self.params[x] or any(map(self.has_derivative, walk(x.function.body)))
        )
        return reachable([self.routines[0], *first], callers.get)
