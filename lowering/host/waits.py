"""Keeps host code away from the arrays that a device is working on.

While the device has them, the host copies the single numbers that it needs, and no page moves. If it needs
many, the program notices, and the host takes the arrays over. Then it first waits for the kernels.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from lowering.host.kernels import LoopBody
from lowering.host.outlining import OutlineLoops
from lowering.host.remote import Transfer, by_copying
from lowering.host.routines import Extern
from lowering.ir import ops
from lowering.ir.builder import Builder
from lowering.ir.nodes import Access, Function, Instr, Loop, Node, Region, Value
from lowering.ir.terms import Term
from lowering.ir.traversal import instructions_in


class DeviceCalls(NamedTuple):
    """What emits the calls of a device's queue. Each ends the program if a kernel has faulted."""

    wait: Callable[[Builder], object]
    take_over: Callable[[Builder], object]  # a wait, after which the host uses shared memory itself
    transfer: Transfer
    least_work: Callable[[Builder], Term]  # of an array statement. It is 1 while the device has the arrays
    statement_launcher: str


class OutlineForDevice(OutlineLoops):
    def __init__(self, function: Function, arrays: Collection[Region], calls: DeviceCalls) -> None:
        super().__init__(function)
        self._arrays, self._calls = arrays, calls
        self._is_direct = False  # in a loop that has taken the arrays over, and launches nothing
        self._is_peeled = False  # in the first passes of such a loop

    def loop(self, node: Loop) -> None:
        """Inside a loop that has taken the arrays over, nothing is launched."""
        if self._is_direct or self._is_peeled:
            self.serial_loop(node, self.all(node.args))
        else:
            super().loop(node)

    def launcher_for(self, body: LoopBody, record: Value) -> tuple[Extern, Term]:
        loop = body.mark.attr
        if not (loop.is_trusted or loop.is_speculative) or any(
            region in loop.resident for region in body.regions
        ):
            return super().launcher_for(body, record)
        return Extern(self._calls.statement_launcher), self._calls.least_work(self.builder)

    def before_reading_results(self) -> None:
        self._calls.wait(self.builder)

    def _uses_arrays(self, node: Instr) -> bool:
        if node.op is ops.EXTERN:  # one without a name is NumPy's or Numba's
            return node.attr.name is None
        return (
            isinstance(node.attr, Access) and node.op is not ops.ADDRESS and node.attr.region in self._arrays
        )

    def _host_has_arrays(self) -> Value:
        return (self._calls.least_work(self.builder) > 1).value

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        builder = self.builder
        if self._is_direct or not self._uses_arrays(node):
            return super().instr(node, args)
        if node.op is ops.EXTERN:
            self._calls.take_over(builder)
            return super().instr(node, args)
        done, count = builder.label(), int(node.op is not ops.STORE)
        with builder.when(self._host_has_arrays()):
            builder.jump(done, [builder.emit(node.op, *args, type=node.type, attr=node.attr)][:count])
        builder.jump(done, [by_copying(builder, node, args, self._calls.transfer)][:count])
        return next(iter(builder.land(done)), None)

    def serial_loop(self, node: Loop, args: Sequence[Value], has_passes: Value | None = None) -> None:
        inside = [*instructions_in(node.body)]
        marks = [x.attr for x in inside if x.op is ops.PARALLEL and x.args[0] not in node.params]
        launches = any(x.op is ops.INVOKE for x in inside) or not all(mark.is_speculative for mark in marks)
        launches |= bool(marks) and not any(map(self._uses_arrays, _between_loops(node.body)))  # a time loop
        if launches or self._is_direct or self._is_peeled or not any(map(self._uses_arrays, inside)):
            super().serial_loop(node, args, has_passes)
            return
        if has_passes is None:
            args = self._while_on_device(node, args)
        else:
            with self.builder.unless(self.builder.emit(ops.NOT, has_passes)):
                self._calls.take_over(self.builder)
        self._is_direct = True
        super().serial_loop(node, args, has_passes)
        self._is_direct = False

    def _while_on_device(self, node: Loop, args: Sequence[Value]) -> Sequence[Value]:
        """A copy of the loop, for its first passes. Gives what the rest starts from."""
        rest, self._is_peeled = self.builder.label(), True
        with self.builder.loop(args) as self._loops[node]:
            with self.builder.when(self._host_has_arrays()):
                self.builder.jump(rest, self._loops[node].params)
            self.receive(node, self._loops[node].params)
            self.body(node.body)
        self._is_peeled = False
        return self.builder.land(rest)


def _between_loops(body: Sequence[Node]) -> Iterator[Instr]:
    for node in body:
        if isinstance(node, Instr):
            yield node
        elif not isinstance(node, Loop):
            yield from _between_loops(getattr(node, "body", ()))
