"""The memory of one derivative of a program: a stack, and a shadow for each range of addresses in use.

See `lowering.host.derivatives`. A function gives -1 if there is no memory.
"""

from typing import Any

from lowering.host.derivatives.shadows import END, PULL, TOP
from luisa_lang.jit.native.collector import data_of, on_huge_pages
from luisa_lang.jit.native.layouts import Block
from luisa_lang.jit.native.machine import WORD, Native, Words, call_c, field

BOTTOM, IS_BACKWARD, WORDS = 3, 4, 9
_SPAN = 3 * WORD
_HEADER = 64  # of a shadow, with the address of the one before it and its size


class _Recorder(Words):
    top, end, pull, bottom = map(field, (TOP, END, PULL, BOTTOM))
    spans, count, capacity = map(field, (5, 6, 7))  # they are sorted, and do not overlap
    latest = field(8)  # of all shadows


class _Span(Words):
    start, end, shadow = map(field, range(3))


def _first_after(recorder: _Recorder, address: Any) -> Any:
    """The position of the first span that ends after an address."""
    low, high = 0, recorder.count
    while low < high:
        middle = (low + high) >> 1
        is_after = _Span(recorder.spans + middle * _SPAN).end > address
        low, high = (low, middle) if is_after else (middle + 1, high)
    return low


@Native
def track(at: Any, start: Any, size: Any) -> Any:
    """The spans that it overlaps are no longer in use, so it takes over a shadow that is large enough."""
    recorder = _Recorder(at)
    first = end = _first_after(recorder, start)
    shadow = 0
    while size and end < recorder.count and _Span(recorder.spans + end * _SPAN).start < start + size:
        spare = _Span(recorder.spans + end * _SPAN).shadow
        shadow, end = spare if spare and Words(spare)[1] >= size else shadow, end + 1
    if size and recorder.count == recorder.capacity:
        if not (spans := call_c("realloc", int, recorder.spans, 2 * (recorder.count + 16) * _SPAN)):
            return -1
        recorder.spans, recorder.capacity = spans, 2 * (recorder.count + 16)
    if size:
        place = recorder.spans + first * _SPAN
        if end != first + 1:
            call_c(
                "memmove", int, place + _SPAN, recorder.spans + end * _SPAN, (recorder.count - end) * _SPAN
            )
        span, recorder.count = _Span(place), recorder.count + first + 1 - end
        span.start, span.end, span.shadow = start, start + size, shadow
    return 0


@Native
def track_block(at: Any, owner: Any) -> Any:
    return track(at, data_of(owner), Block(owner).size) if owner else 0


@Native
def find_shadow(at: Any, address: Any) -> Any:
    """0 if no span has the address, which is then that of an empty array."""
    recorder = _Recorder(at)
    position = _first_after(recorder, address)
    span = _Span(recorder.spans + position * _SPAN)
    if position == recorder.count or address < span.start:
        return 0
    if not span.shadow:
        if not (shadow := call_c("calloc", int, 1, _HEADER + span.end - span.start)):
            return -1
        Words(shadow)[0], Words(shadow)[1] = recorder.latest, span.end - span.start
        recorder.latest = span.shadow = on_huge_pages(shadow, span.end - span.start)
    return span.shadow + _HEADER + address - span.start


@Native
def grow_stack(at: Any, top: Any, wanted: Any) -> Any:
    recorder = _Recorder(at)
    used = top - recorder.bottom
    size = max(used + wanted, used + (used >> 1)) + 4096
    if not (bottom := call_c("realloc", int, recorder.bottom, size)):
        return -1
    recorder.bottom, recorder.end = on_huge_pages(bottom, size), bottom + size
    return bottom + used


@Native
def mark_step(at: Any) -> None:
    """Only the way back does something here."""


@Native
def clear_shadows(at: Any) -> None:
    shadow = _Recorder(at).latest
    while shadow:
        call_c("memset", int, shadow + _HEADER, 0, Words(shadow)[1])
        shadow = Words(shadow)[0]


@Native
def free_recorder(at: Any) -> None:
    recorder = _Recorder(at)
    while shadow := recorder.latest:
        recorder.latest = Words(shadow)[0]
        call_c("free", None, shadow)
    call_c("free", None, recorder.spans)
    call_c("free", None, recorder.bottom)
