"""How a run-time string gets into printed lines, faults and other text."""

from __future__ import annotations

import re
from typing import Any

from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import run_time
from bytecode_frontend.values.text import PACKED, String, Text, placeholder
from lowering.ir.nodes import MessageField
from lowering.ir.types import BOOL, I64
from luisa_lang.strings import packing, writers
from luisa_lang.strings.base import Characters

runs_natively(__name__)

_SPEC = re.compile(r"(?:(.)?([<>^]))?(0)?(\d*)(?:\.(\d+))?s?", re.DOTALL)


class Shown(Characters):
    def _record(self, first: Any) -> str:
        words = evaluator().call(packing.words_from, self, run_time(first))
        return "".join(placeholder(MessageField(I64, PACKED), lambda word=word: word.ir) for word in words)  # type: ignore[misc]

    def _print_(self) -> None:
        evaluator().call(packing.print_records, self)

    def _abridged_(self) -> str:
        is_cut = self._length_() > 2 * packing.CHARACTERS
        dots = placeholder(MessageField(BOOL, "", ("", "...")), lambda: is_cut.ir)
        return self._record(0) + self._record(packing.CHARACTERS) + dots

    def _quoted(self) -> Text:
        """Nearly its `repr`, for a fault's message."""
        return Text(f"{'b' * (self.host_type is bytes)}'{self._placeholder()}'")

    def __repr__(self) -> str:
        like: Any = String.classes[str]._from_("")
        return str(like._written(writers.put_repr, self, like))

    def __str__(self) -> str:
        return self._placeholder() if self.host_type is str else repr(self)

    def __format__(self, spec: str) -> str:  # type: ignore[override]
        format(self.host_type(), spec)  # raises what Python would
        if not (spec and (found := _SPEC.fullmatch(spec))):
            return str(self)
        fill, align, zero, width, precision = found.groups("")
        text: Any = self[: int(precision)] if precision else self
        return str(evaluator().call(text._aligned, int(width or 0), fill or zero or " ", align or "<"))
