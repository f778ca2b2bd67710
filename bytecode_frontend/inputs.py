"""What a kernel takes from the host: its arguments, and the globals and attributes that it reads.

At each call `Flat` takes them apart. Its `key` selects an instantiation, and the rest is passed.
While instantiating, `Inputs` walks them in the same order, and declares what will be passed.
"""

from __future__ import annotations

import collections
import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from types import BuiltinFunctionType, MethodType, NoneType
from typing import Any, NamedTuple, Protocol

import numpy as np

from bytecode_frontend.errors import CompileError
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.deferred import Tape, identity
from bytecode_frontend.values.numbers import IR_TYPES, Number, Scalar, from_numpy, kind_of, raw_of
from bytecode_frontend.values.places import KernelArray, Reference, host_bytes, local_place
from lowering.ir.nodes import Input, Region

_MAX_VARYING_ITEMS = 64
"""A longer sequence of Python numbers is a table: a change to it selects another instantiation."""
_MAX_NESTING = 50
_MAX_EMBEDDED_BYTES = 1 << 18
_EQUAL_BY_VALUE = (str, bytes, bool, NoneType, range, frozenset, complex, Fraction, np.dtype)
_EQUAL_BY_VALUE += (MethodType, BuiltinFunctionType)  # type: ignore[assignment]
_OTHER_CONTAINERS = (list, tuple, dict, set, collections.deque, bytearray)


class ArrayArgument(Protocol):
    @property
    def key(self) -> object: ...

    @property
    def words(self) -> tuple[int, ...]:
        """The first is its address."""

    def declare(self, name: str) -> tuple[KernelArray, list[Input | Region]]:
        """The array as the kernel sees it, and an input for each word."""

    def embed(self) -> KernelArray:
        """Its present contents, as part of the kernel's code."""


AsArray = Callable[[Any], ArrayArgument | None]
"""How the layer above recognises arrays."""


class _ById:
    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is _ById and other.value is self.value


def static_key(value: Any) -> object:
    """Equal for two values only if either can stand for the other at compile time."""
    if kind_of(value):
        return identity(value)
    if isinstance(value, Reference):
        return type(value), host_bytes(value)
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, hashlib.blake2b(value.tobytes()).digest()
    if type(value) in (tuple, slice):
        return type(value), *map(
            static_key, value if type(value) is tuple else (value.start, value.stop, value.step)
        )
    if isinstance(value, _OTHER_CONTAINERS):
        items = value.items() if isinstance(value, dict) else value
        return _ById(value), *(static_key(x) if kind_of(x) or type(x) is tuple else _ById(x) for x in items)
    return (type(value), value) if isinstance(value, _EQUAL_BY_VALUE) else _ById(value)


def _is_table(value: Any) -> bool:
    return (
        type(value) in (list, tuple)
        and len(value) > _MAX_VARYING_ITEMS
        and all(type(x) in (int, float) for x in value)
    )


class Flat:
    __slots__ = ("arrays", "as_array", "has_mutable", "key", "numbers", "words")

    def __init__(self, as_array: AsArray) -> None:
        self.as_array = as_array
        self.key: list[object] = []
        self.numbers: list[Any] = []  # Python's own
        self.words: list[Any] = []
        self.arrays: list[tuple[int, Any]] = []  # each with the position of its first word
        self.has_mutable = False

    def add(self, value: Any, is_argument: bool, depth: int = 0) -> None:
        """Typed numbers and compounds are passed if they are arguments, and are otherwise constants."""
        kind = type(value)
        if kind is float or kind is int:
            self.key.append(kind)
            self.numbers.append(value)
        elif (array := self.as_array(value)) is not None:
            self.key.append(array.key)
            self.arrays.append((len(self.words), array))
            self.words += array.words
        elif is_argument and isinstance(value, Scalar | np.generic) and (typed := kind_of(value)):
            self.key.append((Scalar, typed))
            self.words.append(raw_of(value))
        elif is_argument and isinstance(value, Reference):
            self.key.append((Reference, kind))
            self.words += map(raw_of, value._scalars())
            self.has_mutable = True
        elif parts := _split(value, is_argument, depth):
            self.key.append(parts[0])
            self.has_mutable |= kind is not tuple
            for child in parts[1]:
                self.add(child, is_argument, depth + 1)
        else:
            self.has_mutable |= kind is list
            self.key.append(static_key(tuple(value) if _is_table(value) else value))


def _split(value: Any, is_argument: bool, depth: int) -> tuple[pytrees.Node, list[Any]] | None:
    """A captured object stays whole, and only the attributes that are read are guarded."""
    if _is_table(value) or not (is_argument or isinstance(value, tuple | list | dict)):
        return None
    if depth > _MAX_NESTING:
        raise CompileError(f"a kernel's data is nested more than {_MAX_NESTING} deep, or contains itself")
    return pytrees.split(value)


class Guard(NamedTuple):
    """Something that was read at compile time."""

    read: Callable[[], Any]
    key: list[object]
    label: str
    fixed: Any  # while `read` gives this very object, nothing in it can have changed
    numbers: list[Any]  # those in `fixed`
    is_raw: bool


_NEVER = object()


@dataclass
class History:
    """What a kernel remembers of its Python numbers."""

    last: dict[object, object] = field(default_factory=dict)
    varying: set[object] = field(default_factory=set)


class Inputs:
    def __init__(self, as_array: AsArray, history: History) -> None:
        self._as_array, self._history = as_array, history
        self.declared: list[Input | Region] = []
        self.guards: list[Guard] = []
        self._watched: list[Guard] = []
        self.tape = Tape()
        self._captured: dict[object, tuple[object, Any]] = {}

    def argument(self, value: Any, name: str) -> Any:
        return self._declare(value, name, (name,), is_argument=True)

    def capture(
        self, owner: object, slot: object, read: Callable[[], Any], label: str, is_raw: bool = False
    ) -> Any:
        """Read from the host, and guard it. A raw value is for CPython, so its arrays stay as they are."""
        source = (id(owner), slot, is_raw)
        if source not in self._captured:
            value, flat = read(), Flat(self._as_array)
            is_raw = is_raw and any(self._as_array(leaf) for leaf in pytrees.leaves(value))
            if is_raw:
                flat.key.append(raw_key(value))
            else:
                flat.add(value, is_argument=False)
            is_fixed = not (
                is_raw or flat.arrays or flat.has_mutable or any(map(_can_change, pytrees.leaves(value)))
            )
            self.guards.append(
                Guard(read, flat.key, label, value if is_fixed else _NEVER, flat.numbers, is_raw)
            )
            self._captured[source] = owner, value if is_raw else self._declare(value, label, source, False)
        return self._captured[source][1]

    def watch(self, read: Callable[[], Any], label: str) -> None:
        """Guard what compile-time code may read by itself, unless that code turns out to change it."""
        if not any(map(_is_bulky, pytrees.leaves(read()))):
            self._watched.append(Guard(read, [raw_key(read())], label, _NEVER, [], is_raw=True))

    def finish(self) -> list[Guard]:
        return self.guards + [guard for guard in self._watched if [raw_key(guard.read())] == guard.key]

    def constant(self, value: Any) -> Any:
        """The result of compile-time code. Its arrays are shared by all threads, and so are read-only."""

        def leaf(item: Any) -> Any:
            if (array := self._as_array(item)) is None:
                return from_numpy(item)
            if isinstance(item, np.ndarray):
                if not _is_bulky(item):
                    return array.embed()
                item = item.view()
                item.flags.writeable = False
            return self.capture(item, None, lambda: item, "an array made at compile time")

        return pytrees.map_leaves(leaf, value)

    def _declare(self, value: Any, label: str, path: object, is_argument: bool) -> Any:
        if type(value) in (float, int):
            history = self._history
            if history.last.setdefault(path, identity(value)) != identity(value):
                history.varying.add(path)
            return self.tape.add(value, label, is_varying=path in history.varying)
        if (array := self._as_array(value)) is not None:
            seen, inputs = array.declare(label)
            self.declared += inputs
            return seen
        if is_argument and isinstance(value, Scalar | np.generic) and (kind := kind_of(value)):
            return self._number(kind, label)
        if is_argument and isinstance(value, Reference):
            place = local_place(
                value._cells, value._size, [self._number(kind, label) for _, kind in value._cells]
            )
            place.region.read_only = f"`{label}`, an argument that is copied at the call"
            return value._at(place)
        parts = _split(value, is_argument, 0)
        if parts is None:
            return from_numpy(value)
        node, children = parts
        keys = range(node.keys) if isinstance(node.keys, int) else node.keys
        declared = [
            self._declare(child, node.label(label, key), (path, key), is_argument)
            for key, child in zip(keys, children, strict=True)
        ]
        is_unchanged = not is_argument and all(
            new is old for new, old in zip(declared, children, strict=True)
        )
        return value if is_unchanged else pytrees.frozen(node.build(declared), "was made outside it")

    def _number(self, kind: type, label: str) -> Number:
        self.declared.append(input := Input(IR_TYPES[kind], label))
        return Number(input, kind)


def raw_key(value: Any) -> object:
    return tuple(map(static_key, pytrees.leaves(value)))


def _is_bulky(leaf: object) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.nbytes > _MAX_EMBEDDED_BYTES


def _can_change(leaf: object) -> bool:
    return isinstance(leaf, (Reference, *_OTHER_CONTAINERS))
