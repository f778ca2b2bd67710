"""What the host has read in the middle of a recording. No gradient would follow it into a later step."""

from __future__ import annotations

import sys
import traceback
import weakref
from collections.abc import Callable

from bytecode_frontend.instantiate import is_internal


class Leaks:
    def __init__(self) -> None:
        self._before_a_step: dict[tuple[range, int], tuple[weakref.ref[object], str]] = {}
        self._latest = self._before_a_step.copy()

    def add(self, span: range, owner: object) -> None:
        """Once the owner has gone, its addresses may be another array's."""
        if span and not ((known := self._before_a_step.get((span, id(owner)))) and known[0]() is owner):
            lines = (
                f"{frame.f_code.co_filename}:{line}"
                for frame, line in traceback.walk_stack(None)
                if not (is_internal(frame) or frame.f_globals.get("__name__") in sys.stdlib_module_names)
            )
            self._latest[span, id(owner)] = weakref.ref(owner), next(lines, "an unknown line")

    def step(self) -> None:
        if self._latest:
            self._before_a_step |= self._latest
            self._latest.clear()

    def require_constant(self, depends_on_a_source: Callable[[range], bool]) -> None:
        for (span, _), (owner, line) in self._before_a_step.items():
            if owner() is not None and depends_on_a_source(span):
                raise RuntimeError(
                    f"at {line} the host read an array that may depend on a source, and no gradient passes "
                    "through the host; compute with kernels, or use `with tape.detached():` for a constant"
                )
