"""What the compiler knows of the containers and objects that a kernel has made."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from lowering.ir.nodes import Site


@dataclass
class Owned:
    """A container or iterator that exists only in this instantiation."""

    value: object
    born: int
    frozen: str = ""  # why it cannot be changed
    key: Hashable = None  # of a list, once a variable has held it
    origin: Hashable = None  # of a list, which names the operation that made it
    sources: tuple[object, ...] = ()  # the iterators that advance when this one does
    is_stand_in: bool = False  # the compiler has made it, in place of another
    fields: dict[Hashable, Any] = field(default_factory=dict)  # see `objects`
    as_row: Any = None  # its `Flattened`, if it stands for an object in a table
    twins: Twins | None = None
    change: tuple[int, Site | None] = (0, None)  # the latest, once it has twins


@dataclass(eq=False)
class Twins:
    """Objects that joins have copied, and their copies. In CPython, two of them may be one object."""

    own: list[Owned] = field(default_factory=list)  # all of them, unless it has been merged
    merged_into: Twins | None = None

    @property
    def root(self) -> Twins:
        return self.merged_into.root if self.merged_into else self

    @property
    def members(self) -> list[Owned]:
        return self.root.own

    def add(self, owned: Owned) -> None:
        """Its own twins come with it."""
        if owned.twins is None:
            owned.twins = self
            self.members.append(owned)
        elif owned.twins.root is not self.root:
            small, large = sorted((self.root, owned.twins.root), key=lambda group: len(group.own))
            large.own += small.own
            small.merged_into = large
