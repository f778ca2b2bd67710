"""Values that are a few run-time integers, such as a string in a thread's heap."""

from __future__ import annotations

from typing import Any, ClassVar, Self

from bytecode_frontend.values.context import Symbolic
from lowering.ir.nodes import serials


class Handle(Symbolic):
    """Those of one class join, and pass through an `@lc.func`, as their integers do."""

    host_type: ClassVar[type]  # its class when CPython runs the kernel

    def __init__(self, *words: Any, born: int | None = None) -> None:
        self._words = words
        self._born = next(serials) if born is None else born  # what it refers to is no newer than this

    @property
    def type_name(self) -> str:
        return self.host_type.__name__

    def describe(self) -> str:
        return f"a run-time {self.type_name}"

    @classmethod
    def _admits(cls, value: Any) -> bool:
        return type(value) is cls

    @classmethod
    def _from(cls, value: Any) -> Self:
        """Given what it admits. This may run just ahead of a jump, so it must not evaluate inline."""
        assert isinstance(value, cls)
        return value
