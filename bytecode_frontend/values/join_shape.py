"""The interface by which a value crosses a join of paths. `evaluation.shapes` has the implementations."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from bytecode_frontend.values.ownership import Twins
from lowering.ir.nodes import Cell, Value
from lowering.ir.types import Type


@dataclass
class Copies:
    """What a path has had copied on its way into a join."""

    scalars: list[tuple[Cell, Cell, str]] = field(default_factory=list)
    """Of compounds: the source, the copy, and what the whole is called."""
    objects: list[tuple[object, Twins]] = field(default_factory=list)
    """Each with the group that its copy belongs to."""
    tags: list[tuple[Any, int]] = field(default_factory=list)
    """What is being sent counts only if each of these tags has the label beside it."""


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

    def parts(self) -> Iterator[Shape]:
        """This shape, and all those inside it."""
        yield self

    def renewed(self, read_only: str) -> Shape:
        """The same, with copies of its own. If they cannot be changed, `read_only` says what they are."""
        return self

    def loosened(self) -> Shape:
        """A shape that relies on nothing that its first value's path has defined."""
        return self
