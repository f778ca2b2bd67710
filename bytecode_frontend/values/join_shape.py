"""The interface by which a value crosses a join of paths. `evaluation.shapes` has the implementations."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from lowering.ir.nodes import Cell, Value
from lowering.ir.types import Type

Copies = list[tuple[Cell, Cell, str]]
"""Each copied scalar: its source, its copy, and what the whole is called."""


class Shape:
    @property
    def types(self) -> list[Type]:
        return []

    def widen(self, value: object) -> Shape:
        """This very object, if it can already carry `value`."""
        return self

    def send(self, value: object, copies: Copies) -> list[Value]:
        return []

    def receive(self, values: Iterator[Value]) -> Any:
        raise NotImplementedError

    def loosened(self) -> Shape:
        """A shape that relies on nothing that its first value's path has defined."""
        return self
