"""An element of a structured array, which is a view of its fields."""

from __future__ import annotations

from typing import Any

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.context import Symbolic
from luisa_lang.jit.arrays import indexing
from luisa_lang.jit.arrays.values import Array

runs_natively(__name__)


class Record(Symbolic):
    type_name = "record"

    def __init__(self, view: Array) -> None:
        self._view = view

    def describe(self) -> str:
        return "a record"

    def _field(self, key: str | int) -> Array:
        return indexing.field_of(self._view, key if isinstance(key, str) else self._view.dtype.names[key])  # type: ignore[index]

    def __getitem__(self, key: str | int) -> Any:
        field = self._field(key)
        return field if field.ndim else field.at(())

    def __setitem__(self, key: str | int, value: Any) -> None:
        self._field(key)[...] = value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in (self._view.dtype.names or ()):
            raise AttributeError(name)
        return self[name]
