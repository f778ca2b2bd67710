"""Values that leave a recording and may come back into it: through the host, or another thread's launches.

No gradient follows them. Whether that matters is known only once the sources are.
"""

import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from bytecode_frontend.instantiate import is_internal, package_of
from luisa_lang.autodiff.span_index import SpanIndex
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.memory import Memory

_BY_THE_HOST = (
    "at {} the host read an array that may depend on a source, and no gradient passes through the host; "
    "compute with kernels, keep a sum on the device with out=, or use `with tape.detached():` for a constant"
)
_BY_A_THREAD = (
    "at {} another Python thread computed one of this tape's arrays from one that may depend on a source; "
    "launch from the thread that records, or use `with tape.detached():` in the other for a constant"
)
_PASSED_THROUGH = sys.stdlib_module_names | {"numpy", "torch"}

Origins = dict[tuple[range, int], Callable[[], object]]
"""Spans, each with a reference to its allocation. Once that has gone, the addresses may be another's."""


class _Derived(NamedTuple):
    """What another thread has written."""

    origins: Origins
    line: str
    is_taped: bool  # that thread was recording a tape of its own, whose results it is free to read


def _origin(span: range, memory: Memory) -> Origins:
    owner = memory.allocation
    is_only_a_view = getattr(owner, "base", None) is not None or (owner is memory and memory.device is None)
    return {(span, id(owner)): (lambda: owner) if is_only_a_view else weakref.ref(owner)}


def users_line() -> str:
    lines = (
        f"{frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_stack(None)
        if not (is_internal(frame) or package_of(frame) in _PASSED_THROUGH)
    )
    return next(lines, "an unknown line")


def _merged(parts: Iterable[Origins]) -> Origins:
    return {key: owner for origins in parts for key, owner in origins.items() if owner() is not None}


class Leaks:
    def __init__(self) -> None:
        self._before_a_step: dict[tuple[range, int], tuple[Callable[[], object], str]] = {}
        self._latest = self._before_a_step.copy()
        self._derived, self._lock = SpanIndex[_Derived](), threading.Lock()

    def read(self, span: range, memory: Memory) -> None:
        """Note a read by the host, in any thread. It matters only if the tape records another step."""
        inherited = (entry.value.origins for entry in self._derived.find(span) if not entry.value.is_taped)
        for key, owner in _merged([_origin(span, memory), *inherited]).items() if span else ():
            with self._lock:
                if not ((known := self._before_a_step.get(key)) and known[0]() is owner()):
                    self._latest[key] = owner, _BY_THE_HOST.format(users_line())

    def step(self) -> None:
        if self._latest:
            with self._lock:
                self._before_a_step |= self._latest
                self._latest.clear()

    def derive(self, used: Sequence[Buffer[Any]], written: Sequence[Buffer[Any]], is_taped: bool) -> None:
        """Another thread computes the written arrays from those used, which include them."""
        with self._lock:
            earlier = [entry.value for array in used for entry in self._derived.find(array.span)]
            origins = _merged([*(_origin(x.span, x.memory) for x in used), *(x.origins for x in earlier)])
            derived = _Derived(origins, users_line(), is_taped or any(x.is_taped for x in earlier))
            for array in written:
                for entry in self._derived.find(array.span):
                    if entry.span == array.span:
                        entry.remove()
                self._derived.add(array.span, array.memory.allocation, derived)

    def finish(self, is_recorded: Callable[[range], bool]) -> None:
        with self._lock:
            for entry in self._derived.entries():
                if entry.remove() is not None and is_recorded(entry.span):
                    message = _BY_A_THREAD.format(entry.value.line)
                    self._before_a_step |= {k: (owner, message) for k, owner in entry.value.origins.items()}

    def require_constant(self, depends_on_a_source: Callable[[range], bool], is_any_read: bool) -> None:
        """Raise if a leak depends on a source. With `is_any_read`, reads after the last step count too."""
        leaks = [*self._before_a_step.items(), *(self._latest.items() if is_any_read else ())]
        for (span, _), (owner, message) in leaks:
            if owner() is not None and depends_on_a_source(span):
                raise RuntimeError(message)
