"""Copy-on-write for finished recordings, so that their arrays may change before a gradient is taken."""

from typing import Any

from luisa_lang.autodiff.recording import Recording
from luisa_lang.autodiff.span_index import SpanIndex
from luisa_lang.runtime import observers
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.stream import Stream


class Keeper(SpanIndex[None], observers.Observer):
    """One observer serves all recordings, so a launch costs the same however many of them are alive."""

    def launching(self, stream: Stream, command: Command) -> None:
        for array in command.bound.written_arrays():
            self._release(array.span, stream)

    def overwriting(self, array: Buffer[Any], source: object) -> None:
        self.lending(array)

    def lending(self, array: Buffer[Any]) -> None:
        if self.find(array.span):
            array.memory.wait()
            self._release(array.span, None)

    def _release(self, span: range, stream: Stream | None) -> None:
        """The copies are ordered before the next command of `stream`, or else finished on return."""
        for entry in self.find(span):
            if (recording := entry.remove()) is None:
                continue
            if stream is not None and stream.space is recording.device.space:
                recording.release(stream, entry.span)
            else:
                recording.release(recording.device.stream, entry.span)
                recording.device.stream.synchronize()


def keep(recording: Recording) -> None:
    keeper = observers.shared(Keeper)
    for span in recording.finish():
        keeper.add(span, recording, None)
