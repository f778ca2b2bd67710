"""Taint tracking for state that outlives a call of a `torch_function` or a `jax_function`.

Autograd sees only tensors. If one call leaves a value that depends on its inputs in a captured buffer,
and a later call reads it, no gradient passes between them.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from bytecode_frontend.values.kinds import f32
from lowering.ir.nodes import Region
from luisa_lang.autodiff.adjoints import memory_of
from luisa_lang.autodiff.launches import RecordedLaunch
from luisa_lang.autodiff.span_index import SpanIndex
from luisa_lang.autodiff.steps import HostStep
from luisa_lang.runtime import observers
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.stream import Stream

_WORD = 4


class TaintedCall:
    def __init__(self) -> None:
        self.token = object()
        self.inherited: dict[range, Buffer[Any]] = {}
        """Tainted memory from before the call that it has used. As f32, a float's words are 0 if it is."""


_running: ContextVar[TaintedCall | None] = ContextVar("call", default=None)


class Taint(SpanIndex[object], observers.Observer):
    """Memory that depends on a tensor that requires grad, with the token of the call that wrote it."""

    @contextmanager
    def calling(self, call: TaintedCall, inputs: Iterable[Buffer[Any]]) -> Iterator[None]:
        token = _running.set(call)
        try:
            for array in inputs:
                self._mark(array, [array.span])
            yield
        finally:
            _running.reset(token)

    def use(self, array: Buffer[Any]) -> bool:
        """Whether it is tainted. The running call, if any, notes what it has inherited."""
        entries, call, memory = self.find(array.span), _running.get(), array.memory
        for entry in entries:
            start, stop = max(entry.span.start, array.span.start), min(entry.span.stop, array.span.stop)
            words = range(start + -start % _WORD, stop - stop % _WORD, _WORD)
            if call and entry.value is not call.token and words:
                offset = words[0] - memory.address
                call.inherited[words] = Buffer(f32, memory, (len(words),), (_WORD,), offset)
        return bool(entries)

    def launching(self, stream: Stream, command: Command) -> None:
        bound = command.bound
        if not any(self.find(array.span) for _, array in bound.arrays):
            return
        if bound.compiled.program.resources:  # there is no analysis of such a kernel
            for array in bound.written_arrays():
                self._mark(array, [array.span])
            return
        launch = RecordedLaunch(command)
        read = {x for x, array in launch.arrays.items() if x in launch.kernel.reads and self.use(array)}
        flows = launch.kernel.flows
        reached = {b.region for a, b in flows if a.region in read and a.are_floats and b.are_floats}
        for region in launch.kernel.writes & launch.arrays.keys():
            self._write(launch, region, is_tainted=region in reached or region in read)

    def _write(self, launch: RecordedLaunch, region: Region, is_tainted: bool) -> None:
        array = launch.arrays[region]
        if self.find(array.span) and launch.fills(region):
            self._clear(array.span)
        if is_tainted:  # the fields of a tree share one array of integers, of which only some are stored to
            self._mark(array, launch.stored(region) if array.dtype.base.kind in "iu" else [array.span])

    def finishing_program(self, step: HostStep) -> None:
        if sum(self.use(memory_of(array)) for array in step.inputs):
            for array in map(memory_of, step.outputs):
                self._mark(array, [array.span])

    def overwriting(self, array: Buffer[Any], source: object) -> None:
        if array.nbytes == len(array.span):
            self._clear(array.span)

    def _mark(self, array: Buffer[Any], spans: Iterable[range]) -> None:
        call = _running.get()
        for span in spans:
            if not any(x.span.start <= span.start and span.stop <= x.span.stop for x in self.find(span)):
                self.add(span, array.memory.allocation, call.token if call else None)

    def _clear(self, span: range) -> None:
        for entry in self.find(span):
            if (owner := entry.remove()) is not None:
                self.add(range(entry.span.start, span.start), owner, entry.value)
                self.add(range(span.stop, entry.span.stop), owner, entry.value)
