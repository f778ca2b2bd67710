"""Containers whose shape is known at compile time, and whose leaves may be run-time values."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple
from weakref import WeakSet

_registered: WeakSet[type] = WeakSet()


def register(cls: type) -> None:
    """Make the attributes of this class's instances their children."""
    _registered.add(cls)


class Node(NamedTuple):
    type: type[Any]
    keys: tuple[Hashable, ...] | int  # a length, for a sequence

    def build(self, children: Iterable[Any]) -> Any:
        if isinstance(self.keys, int):
            return list(children) if self.type is list else tuple.__new__(self.type, children)
        if self.type is dict:
            return dict(zip(self.keys, children, strict=True))
        instance = object.__new__(self.type)
        for name, child in zip(self.keys, children, strict=True):
            object.__setattr__(instance, str(name), child)
        return instance


def is_record(value: object) -> bool:
    return type(value) in _registered or hasattr(type(value), "__dataclass_fields__")


def split(value: Any) -> tuple[Node, list[Any]] | None:
    """A container's shape and children, or None for a leaf."""
    kind = type(value)
    if kind is tuple or kind is list or (isinstance(value, tuple) and hasattr(kind, "_fields")):
        return Node(kind, len(value)), list(value)
    if kind is dict:
        return Node(dict, tuple(value)), list(value.values())
    if not is_record(value):
        return None
    if hasattr(value, "__dict__"):
        return Node(kind, tuple(vars(value))), list(vars(value).values())
    names = tuple(field.name for field in dataclasses.fields(value))
    return Node(kind, names), [getattr(value, name) for name in names]


def map_leaves(function: Any, value: Any) -> Any:
    """Apply `function` to each leaf. A container in which nothing changes stays the same object."""
    parts = split(value)
    if parts is None:
        return function(value)
    node, children = parts
    mapped = [map_leaves(function, child) for child in children]
    return value if all(new is old for new, old in zip(mapped, children, strict=True)) else node.build(mapped)
