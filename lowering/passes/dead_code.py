"""Removes what no effect depends on."""

from lowering.analysis.liveness import live_values
from lowering.ir.nodes import Function, Instr, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.types import Type


class EliminateDeadCode(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._live = live_values(function)

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        return super().instr(node, args) if node in self._live else None

    def carrier(self, value: Value) -> Type | None:
        return value.type if value in self._live else None
