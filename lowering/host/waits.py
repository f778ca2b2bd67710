"""Has host code wait for a device before it uses the arrays that launches may still be working on."""

from collections.abc import Callable, Collection, Sequence

from lowering.host.outlining import OutlineLoops
from lowering.host.routines import PASSED_ON
from lowering.ir import ops
from lowering.ir.builder import Builder
from lowering.ir.nodes import Access, Const, Function, Instr, Loop, Region, Value
from lowering.ir.traversal import instructions_in


class OutlineForDevice(OutlineLoops):
    """`wait` emits a call that gives 0 unless a kernel has faulted. A loop without launches waits once."""

    def __init__(
        self, function: Function, arrays: Collection[Region], wait: Callable[[Builder], Value]
    ) -> None:
        super().__init__(function)
        self._arrays, self._wait, self._has_waited = arrays, wait, False

    def before_reading_results(self) -> None:
        outcome = self._wait(self.builder)
        with self.builder.when(self.builder.emit(ops.NE, outcome, Const(outcome.type, 0))):
            self.builder.fail(PASSED_ON, [])

    def _uses_arrays(self, node: Instr) -> bool:
        if node.op is ops.EXTERN:  # one without a name is NumPy's or Numba's
            return node.attr.name is None
        return (
            isinstance(node.attr, Access) and node.op is not ops.ADDRESS and node.attr.region in self._arrays
        )

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if not self._has_waited and self._uses_arrays(node):
            self.before_reading_results()
        return super().instr(node, args)

    def serial_loop(self, node: Loop, args: Sequence[Value], has_passes: Value | None = None) -> None:
        inside, had_waited = [*instructions_in(node.body)], self._has_waited
        marks = (x for x in inside if x.op is ops.PARALLEL and x.args[0] not in node.params)
        launches = any(marks) or any(x.op is ops.INVOKE for x in inside)
        if not (launches or had_waited) and any(map(self._uses_arrays, inside)):
            if has_passes is None:
                self.before_reading_results()
            else:
                with self.builder.unless(self.builder.emit(ops.NOT, has_passes)):
                    self.before_reading_results()
            self._has_waited = True
        super().serial_loop(node, args, has_passes)
        self._has_waited = had_waited
