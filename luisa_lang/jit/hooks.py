"""What CPython calls to have a part of a function run as compiled code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lowering.ir.nodes import Site
from luisa_lang.jit import error_modes, objects
from luisa_lang.jit.dispatch import Dispatch
from luisa_lang.jit.entries import Call
from luisa_lang.jit.forms import Forms
from luisa_lang.jit.programs import Program
from luisa_lang.jit.subjects import Subject

HOT = 1000
"""So many passes in CPython make a loop hot. After as many, one that was not compiled is tried again."""


class Hook(Dispatch):
    """Its programs take a dict for their answer, and then values. They give true if CPython must run it."""

    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self.subject, self._strings = subject, dict[str, set[str]]()

    def labels(self) -> list[str]:
        """Of the values."""
        raise NotImplementedError

    def remarks(self) -> list[dict[Site, str]]:
        """Of each program that it has."""
        return [program.remarks() for program in self._programs.values() if isinstance(program, Program)]

    def _prepare(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.subject.offload is None:
            return super()._prepare(*args)
        with self.subject.offload.stage():
            return super()._prepare(*args)

    def _needs_linking(self) -> bool:
        return self.subject.offload is None

    def _describe(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Call, Sequence[object]]:
        error_modes.require_lenient()
        forms = Forms(self._strings, bool(self.subject.offload))
        found = [forms.of(*pair) for pair in zip(args[1:], self.labels(), strict=True)]
        return Call((objects.ANY_DICT, *found), ()), forms.passed
