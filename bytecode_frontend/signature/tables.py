"""Passes a graph of the host's objects to a kernel as data, so that its code depends only on their classes.

At each call the objects are written into one array, a row for each. A `Schema` says where each attribute
lies, and which sorts of value it has had. It only grows, so only a new sort needs another instantiation.

A *leaf* is an object of a few numbers, such as a point. To save a load, its row is copied into each slot that
refers to it, after a word that tells it from other leaves.

A composite counts as an array, unless it has a `_record_`. That object then gets a row in its place.
"""

from __future__ import annotations

import enum
import functools
import struct
import threading
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bytecode_frontend.signature.keys import static_key
from bytecode_frontend.signature.snapshots import parts_of, snapshot
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.flattening import Composite
from bytecode_frontend.values.kinds import IR_TYPES
from bytecode_frontend.values.numbers import kind_of, raw_of
from bytecode_frontend.values.references import Reference, host_bytes
from lowering.ir.types import I64

WORD = 8
MAX_CHOICES = 64
"""Of the constants or arrays that one attribute has in all objects of a class."""
_MAX_NESTING = 8  # of containers, between one object and the next
_MAX_INLINE_ITEMS = 8
_INDEX = struct.Struct("=i")

Path = tuple[int, ...]
"""The position of an attribute or of a list's item, and then the positions in nested tuples."""


@dataclass(eq=False)
class Slot:
    """An attribute or an item. It takes a word for a tag, and then separate room for each sort."""

    nesting: int = 0
    sorts: dict[Hashable, Sort] = field(default_factory=dict)
    is_read: bool = (
        False  # until then, constants and arrays are left out, so that a new name compiles nothing
    )
    is_complete: bool = True

    @property
    def size(self) -> int:
        return WORD + sum(sort.size for sort in self.sorts.values())


class Sort(NamedTuple):
    kind: str  # number, compound, object, leaf, list, tuple, array or constant
    detail: Any  # its type or `TreeDef`, an array's number, or the constant itself
    slots: Sequence[Slot] = ()  # a tuple's items, a leaf's attributes, or one for all of a list's items

    @property
    def size(self) -> int:
        if self.kind == "compound":
            return int(-(-self.detail._size_ // WORD) * WORD)
        inner = sum(slot.size for slot in self.slots) if self.kind in ("tuple", "leaf") else 0
        return inner + WORD * (self.kind != "tuple")


class Rows(np.ndarray[Any, Any]):
    """A table's array. It never changes, so each GPU needs only one copy."""

    objects: Sequence[object] = ()  # of one call, whose command must keep the memory of composites in use
    floats: Sequence[tuple[int, Path, int]] = ()  # for gradients: an owner among those, a path, and an offset

    @functools.cached_property
    def copies(self) -> dict[object, Any]:
        return {}


class Schema:
    def __init__(self, is_array: Callable[[object], bool]) -> None:
        self.root, self.is_array = Slot(is_read=True), is_array
        self.rows: dict[tuple[str, pytrees.TreeDef], list[Slot]] = {}  # by the kind of sort
        self.arrays: list[Hashable] = []  # for each, its slot and its number there
        self.version = 0
        self.depth = 0  # a power of two that bounds the longest chain of objects
        self._key: object = None  # the snapshot's, when these two were made
        self._rows = np.empty(0, np.int64).view(Rows)
        # For each of the `arrays`, its position among the snapshot's, or a weak reference if a record has it.
        self._sources: list[int | weakref.ref[Any] | None] = []
        self._lock = threading.Lock()

    def table_of(self, value: object) -> Table:
        key, arrays, objects = snapshot(value, self.is_array)
        composites: list[Any] = [array for array in arrays if hasattr(type(array), "_record_")]
        key.append([weakref.ref(composite._record_) for composite in composites])
        with self._lock:
            if key != self._key:
                while (writer := _Writer(self)).run(value) != self.version:
                    pass
                positions = {id(array): at for at, array in enumerate(arrays)}
                written = map(writer.arrays.get, self.arrays)
                self._sources = [
                    positions[id(x)] if id(x) in positions else None if x is None else weakref.ref(x)
                    for x in written
                ]
                self._key, self._rows = key, np.frombuffer(bytes(writer.data), np.int64).view(Rows)
                numbers = {id(each): number for number, each in enumerate(objects)}
                self._rows.floats = [(numbers[x], *rest) for x, *rest in writer.floats if x in numbers]  # type: ignore[misc]
            found = (arrays[at] if isinstance(at, int) else at and at() for at in self._sources)
            return Table(self, self.version, [self._rows_holding(objects), *found])

    def _rows_holding(self, objects: Sequence[object]) -> Rows:
        """Each call gets its own view, so that the schema keeps no object alive."""
        rows = self._rows.view(Rows)
        rows.copies, rows.floats, rows.objects = self._rows.copies, self._rows.floats, objects
        return rows

    def note_read(self, slot: Slot) -> None:
        """Its constants and arrays are written from now on."""
        slot.is_read, self._key = True, None


@dataclass
class Table(Composite):
    schema: Schema
    version: int
    parts: list[Any]

    def _flatten_(self) -> tuple[object, Sequence[object]]:
        return (self.schema, self.version), self.parts

    def _rebuild_(self, parts: list[Any]) -> Table:
        return Table(self.schema, self.version, parts)


class _Writer:
    """One attempt. If the schema has grown meanwhile, what it has written is void."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._version, self.data = schema, schema.version, bytearray()
        self.arrays: dict[Hashable, object] = {}
        self.floats: list[tuple[int, Path, int]] = []  # as those of `Rows`, with the owners' ids
        self._counted: dict[Slot, dict[int, int]] = {}  # each slot's arrays, by id
        self._rows: dict[int, int] = {}  # the offsets, by id
        self._leaves: dict[int, int] = {}  # their numbers, by id
        self._pending: deque[tuple[Sequence[Slot], Sequence[object], int, int, int]] = deque()
        self._depth, self._size = 0, functools.cache(lambda slot: slot.size)
        self._layout = functools.cache(layout_of)

    def run(self, value: object) -> int:
        """Gives the version of the schema that it has followed."""
        schema = self._schema
        self._reserve([schema.root], [value], 0)
        while self._pending:
            slots, values, at, owner, self._depth = self._pending.popleft()
            self._write_all(slots, values, at, owner)
        if self._depth > schema.depth:
            schema.depth, schema.version = max(1 << self._depth.bit_length(), 16), schema.version + 1
        # A load that is moved ahead of its test may take an unused offset, which is 0, for that of any row.
        self.data += bytes(
            WORD + max((sum(map(self._size, slots)) for slots in schema.rows.values()), default=0)
        )
        return self._version

    def _reserve(self, slots: Sequence[Slot], values: Sequence[object], owner: int) -> int:
        at = len(self.data)
        self.data += bytes(sum(map(self._size, slots)))
        self._pending.append((slots, values, at, owner, self._depth + 1))
        return at

    def _write_all(
        self, slots: Sequence[Slot], values: Sequence[object], at: int, owner: int, path: Path = ()
    ) -> None:
        for position, (slot, value) in enumerate(zip(slots, values, strict=True)):
            self._write(slot, value, at, owner, (*path, position))
            at += self._size(slot)

    def _write(self, slot: Slot, value: Any, at: int, owner: int, path: Path) -> None:
        value = getattr(value, "_record_", value) if isinstance(value, Composite) else value
        kind, key, parts = self._classify(slot, value)
        if (sort := slot.sorts.get((kind, key)) or self._add(slot, kind, key, value)) is None:
            return
        is_void = self._schema.version != self._version  # then only the new sorts matter
        tag, start = (0, 0) if is_void else self._layout(slot)[kind, key]
        if kind == "tuple":
            self._write_all(sort.slots, parts, at + start, owner, path)
        elif kind == "leaf":
            words = _INDEX.pack(self._leaves.setdefault(id(value), len(self._leaves)))
            self._write_all(sort.slots, parts, at + start + WORD, id(value))
        elif kind == "list":
            first = self._reserve([*sort.slots] * len(parts), parts, id(value))
            words = struct.pack("=ii", first, len(parts))
        elif kind == "object":
            if id(value) not in self._rows:
                self._rows[id(value)] = self._reserve(self._schema.rows[kind, key], parts, id(value))
            words = _INDEX.pack(self._rows[id(value)])
        elif kind == "array":
            self.arrays[slot, key] = value
        elif kind != "constant":
            if kind == "compound" or IR_TYPES[key].is_float:
                self.floats.append((owner, path, at + start))
            words = (
                host_bytes(value) or b"" if kind == "compound" else IR_TYPES[key].codec.pack(raw_of(value))
            )
        if not is_void:
            _INDEX.pack_into(self.data, at, tag)
            if kind in ("list", "object", "leaf", "compound", "number"):
                self.data[at + start : at + start + len(words)] = words

    def _classify(self, slot: Slot, value: Any) -> tuple[str, Any, Sequence[object]]:
        cls = type(value)
        if cls is float or (cls is int and I64.holds(value, value)):
            return "number", cls, ()
        if (kind := kind_of(value)) and not (isinstance(value, enum.Enum) or kind is int):
            return "number", kind, ()
        if isinstance(value, Reference):
            return "compound", cls, ()
        if isinstance(value, Composite) or self._schema.is_array(value):
            seen = self._counted.setdefault(slot, {})
            return "array", seen.setdefault(id(value), len(seen)), ()
        if parts := parts_of(value):
            is_leaf = len(parts[1]) <= _MAX_INLINE_ITEMS and all(type(x) in (int, float) for x in parts[1])
            return "leaf" if is_leaf else "object", *parts
        if slot.nesting < _MAX_NESTING and (parts := pytrees.split(value)):
            return ("list", cls, value) if is_list(value) else ("tuple", *parts)
        return "constant", static_key(value) if slot.is_read or value is None else NotImplemented, ()

    def _add(self, slot: Slot, kind: str, key: Any, value: object) -> Sort | None:
        schema, detail, count = self._schema, key, 0
        if kind in ("array", "constant") and value is not None:
            if not slot.is_read or len(slot.sorts) >= MAX_CHOICES:
                schema.version += slot.is_read and slot.is_complete
                slot.is_complete = False
                return None
        if kind == "array":
            detail = len(schema.arrays)
            schema.arrays.append((slot, key))
        elif kind in ("object", "leaf"):
            schema.rows.setdefault((kind, key), [Slot() for _ in key.keys])
        elif kind in ("list", "tuple"):
            count = 1 if kind == "list" else len(key.labels(""))
        inner = schema.rows[kind, key] if kind == "leaf" else [Slot(slot.nesting + 1) for _ in range(count)]
        sort = slot.sorts[kind, key] = Sort(kind, value if kind == "constant" else detail, inner)
        schema.version += 1
        return sort


def is_list(value: object) -> bool:
    """Whether its items get rows of their own."""
    return type(value) is list or (type(value) is tuple and len(value) > _MAX_INLINE_ITEMS)


def layout_of(slot: Slot) -> dict[Hashable, tuple[int, int]]:
    """Each sort's tag, and its offset in the slot."""
    layout, at = {}, WORD
    for tag, (key, sort) in enumerate(slot.sorts.items()):
        layout[key], at = (tag, at), at + sort.size
    return layout
