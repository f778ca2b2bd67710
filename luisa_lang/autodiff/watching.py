"""Notices when another library has changed an array that a tape has seen."""

from collections.abc import Iterable
from typing import Any

from bytecode_frontend.values.kinds import i32, i64, u8
from luisa_lang.intrinsics.threads import dispatch_id, dispatch_size
from luisa_lang.runtime import observers
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.command import Command, unwatched
from luisa_lang.runtime.device import Device
from luisa_lang.runtime.kernel import kernel
from luisa_lang.runtime.memory import Memory
from luisa_lang.runtime.spans import intersect
from luisa_lang.runtime.stream import Stream

_ROW = 1 << 16


@kernel
def compare_with_tape(now: Any, then: Any, has_changed: Any) -> None:
    at = i64(dispatch_id().y) * dispatch_size().x + dispatch_id().x
    if at < len(now) and now[at] != then[at]:
        has_changed[0] = 1


def foreign_among(arrays: Iterable[Buffer[Any]]) -> list[Buffer[Any]]:
    """Those that another library can write to."""
    return [x for x in arrays if x.memory.device is None or x.memory.is_lent]


class Watch:
    def __init__(self, device: Device) -> None:
        self._device, self._flag, self.nbytes = device, device.create_buffer(i32, 1), 0
        self._copies: dict[range, tuple[int, Command]] = {}
        self._has_looked = False

    def look(self, stream: Stream, arrays: Iterable[Buffer[Any]]) -> None:
        """Copy each array that is new to it, and compare the others with their copies."""
        for array in arrays:
            if (span := array.span) in self._copies:
                self._compare(stream, [span])
                continue
            memory = Memory(array, span.start, space=array.memory.space)
            memory.has_moved, self._has_looked = array.memory.has_moved, True
            now: Buffer[Any] = Buffer(u8, memory, (len(span),), (1,))
            then = self._device.create_unfilled(u8, now.shape)
            size = min(len(span), _ROW), -(-len(span) // _ROW)
            command = compare_with_tape(now, then, self._flag).dispatch(size)
            self._copies[span], self.nbytes = (then.span.start, unwatched(command)), self.nbytes + len(span)
            stream.copy_memory(then.span.start, span.start, len(span))

    def before_writing(self, stream: Stream, written: list[range]) -> observers.Afterwards:
        if not (spans := [span for span in self._copies if any(intersect(span, other) for other in written)]):
            return None
        self._compare(stream, spans)

        def refresh() -> None:
            for span in spans:
                stream.copy_memory(self._copies[span][0], span.start, len(span))

        return refresh

    def stop(self, stream: Stream, span: range) -> None:
        """Compare the arrays within this span one last time, and drop their copies."""
        spans = [watched for watched in self._copies if intersect(watched, span)]
        self._compare(stream, spans)
        for watched in spans:
            del self._copies[watched]
            self.nbytes -= len(watched)

    def _compare(self, stream: Stream, spans: Iterable[range]) -> None:
        if stream.space.is_host:  # it may be the "python" device's, which is slow
            stream = self._device.stream
        with observers.muted():
            for span in spans:
                stream.submit(self._copies[span][1])

    def require_unchanged(self, stream: Stream) -> None:
        self._compare(stream, self._copies)
        if self._has_looked and self._flag[0]:
            raise RuntimeError(
                "an array that this tape has recorded was since changed by another library, so the gradient "
                "would be wrong; change it with a kernel, or through lc.view(array)"
            )
