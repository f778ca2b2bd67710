"""Which values flow into which, through joins and calls."""

from collections import defaultdict
from collections.abc import Collection

from lowering.analysis.liveness import phi_inputs
from lowering.ir.nodes import Call, Function, Instr, Value
from lowering.ir.traversal import functions, walk


class DataFlow:
    """How values move between the operations of a kernel and of all that it calls."""

    def __init__(self, entry: Function) -> None:
        self.functions = functions(entry)
        self.instrs: list[Instr] = []
        self.calls: list[Call] = []
        self.sources: dict[Value, list[Value]] = defaultdict(list)
        """What each parameter or result can receive. A function with its own derivative passes nothing on."""
        self.users: dict[Value, list[Value]] = defaultdict(list)
        for function in self.functions:
            self.sources.update(phi_inputs(function.body))
            for node in walk(function.body):
                if isinstance(node, Instr):
                    self.instrs.append(node)
                elif isinstance(node, Call):
                    self.calls.append(node)
        for call in self.calls:
            if (callee := call.function).pullback is None:
                for taker, giver in zip([*callee.params, *call.results], [*call.args, *callee.results]):  # noqa: B905
                    self.sources[taker].append(giver)
        for value, operands in [*self.sources.items(), *((node, node.args) for node in self.instrs)]:
            for operand in operands:
                self.users[operand].append(value)

    def returned(self, values: Collection[Value]) -> dict[Function, list[int]]:
        """For each function, the positions of the results that some call receives as one of these."""
        found: dict[Function, set[int]] = defaultdict(set)
        for call in self.calls:
            found[call.function].update(at for at, result in enumerate(call.results) if result in values)
        return {function: sorted(positions) for function, positions in found.items()}
