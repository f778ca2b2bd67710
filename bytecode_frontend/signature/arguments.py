"""Takes a call's arguments apart, into a key that selects an instantiation and the words that are passed."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any, Protocol, TypeGuard

import numpy as np

from bytecode_frontend.decoding.hooks import unhooked
from bytecode_frontend.errors import compile_error_like
from bytecode_frontend.markers import is_native
from bytecode_frontend.signature.keys import ById, static_key
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.flattening import Composite, Flattened, flatten
from bytecode_frontend.values.indexing import KernelArray
from bytecode_frontend.values.kinds import Kind, Scalar
from bytecode_frontend.values.numbers import kind_of, raw_of
from bytecode_frontend.values.references import Reference
from lowering.ir.nodes import Input, Region

_MAX_VARYING_ITEMS = 64
"""A longer sequence of Python numbers is a table: a change to it selects another instantiation."""
_MAX_NESTING = 50


class ArrayArgument(Protocol):
    @property
    def key(self) -> object: ...

    @property
    def words(self) -> tuple[int, ...]:
        """The first is its address."""

    def declare(self, name: str) -> tuple[KernelArray, list[Input | Region]]:
        """The array as the kernel sees it, and an input for each word."""

    def embed(self) -> KernelArray:
        """Compile the array's present contents into the kernel as a constant."""


AsArray = Callable[[Any], ArrayArgument | None]
"""How the layer above recognises arrays."""


class Role(enum.Enum):
    ARGUMENT = enum.auto()  # its typed numbers and compounds are passed, and are otherwise constants
    CLOSED_OVER = enum.auto()  # by a `FunctionArgument`
    CAPTURED = enum.auto()
    IN_TABLE = enum.auto()  # an item of a long sequence that was captured

    @property
    def may_vary(self) -> bool:
        """Whether typed numbers and compounds are constants that are passed once they have changed."""
        return self is Role.CAPTURED or self is Role.CLOSED_OVER

    def for_parts(self, flat: Flattened) -> Role:
        return Role.IN_TABLE if self is Role.CAPTURED and len(flat.parts) > _MAX_VARYING_ITEMS else self


def typed_kind(value: object) -> Kind | None:
    kind = kind_of(value) if isinstance(value, Scalar | np.generic) else None
    return None if kind is bool else kind


def is_small_compound(value: object) -> TypeGuard[Reference]:
    is_compound = isinstance(value, Reference) and len(value._cells_) <= _MAX_VARYING_ITEMS
    return is_compound and all(kind is not bool for _, kind in value._cells_)  # type: ignore[attr-defined]


class FunctionArgument(Symbolic):
    """A lambda or inner function that is passed to a kernel. It may be a new object at each call.

    Its code selects the instantiation, and what it closes over is read from each call's own function.
    """

    type_name = "function"

    def __init__(self, slot: int, function: FunctionType) -> None:
        self.slot, self.function = slot, function

    def describe(self) -> str:
        return "a function"


def is_local_function(value: Any, role: Role) -> bool:
    if type(value) is not FunctionType or role in (Role.CAPTURED, Role.IN_TABLE) or is_native(value):
        return False
    return bool(value.__code__.co_flags & inspect.CO_NESTED) or value.__name__ == "<lambda>"


def _is_table(value: Any) -> bool:
    is_long = type(value) in (list, tuple) and len(value) > _MAX_VARYING_ITEMS
    return is_long and all(type(x) in (int, float) for x in value)


class FlatArguments:
    __slots__ = (
        "arrays",
        "as_array",
        "functions",
        "has_mutable",
        "key",
        "numbers",
        "records",
        "shared",
        "words",
    )

    def __init__(self, as_array: AsArray) -> None:
        self.as_array = as_array
        self.key: list[object] = []
        self.numbers: list[Any] = []  # Python's own
        self.words: list[Any] = []
        self.arrays: list[tuple[int, Any]] = []  # each with the position of its first word
        self.functions: list[FunctionType] = []  # see `FunctionArgument`
        self.shared: dict[int, int] = {}  # numbers the arrays of composites, by id
        self.records: list[object] = []  # the containers other than tuples that have been taken apart
        self.has_mutable = False

    def extend(self, values: Iterable[object], role: Role, depth: int = 0) -> None:
        for value in values:
            kind = type(value)
            if kind is float or kind is int:
                self.key.append(kind)
                self.numbers.append(value)
            elif (array := self.as_array(value)) is not None:
                self.key.append(array.key)
                self.arrays.append((len(self.words), array))
                self.words += array.words
            elif isinstance(value, Composite):
                self._add_composite(value, role, depth)
            else:
                self._add(value, role, depth)

    def _add(self, value: Any, role: Role, depth: int) -> None:
        kind = type(value)
        if role is Role.ARGUMENT and isinstance(value, Scalar | np.generic) and (typed := kind_of(value)):
            self.key.append((Scalar, typed))
            self.words.append(raw_of(value))
        elif role is Role.ARGUMENT and isinstance(value, Reference):
            self.key.append((Reference, kind))
            self.words += map(raw_of, value._scalars_())
            self.has_mutable = True
        elif role.may_vary and (typed := typed_kind(value)):
            self.key.append((Scalar, typed))
            self.numbers.append(raw_of(value))
        elif role.may_vary and is_small_compound(value):
            self.key.append((Reference, kind))
            self.numbers += map(raw_of, value._scalars_())
        elif is_local_function(value, role) and value in self.functions:  # as when it calls itself
            self.key.append((FunctionArgument, self.functions.index(value)))
        elif is_local_function(value, role):
            code = unhooked(value.__code__)
            has_no_defaults = (not value.__defaults__, not value.__kwdefaults__)
            self.key += ById(code), id(value.__globals__), *has_no_defaults
            self.functions.append(value)
        elif (flat := flatten_input(value, role, depth)) is None:
            self.has_mutable |= kind is list
            self.key.append(static_key(tuple(value) if _is_table(value) else value))
        else:
            self.key.append(flat.structure)
            if kind is not tuple:
                self.has_mutable = True
                self.records.append(value)
            self.extend(flat.parts, role.for_parts(flat), depth + 1)

    def _add_composite(self, value: Composite, role: Role, depth: int) -> None:
        """An array that composites share is passed once, so the kernel knows that nothing overlaps it."""
        _require_shallow(depth)
        (description, parts), key, shared = value._flatten_(), self.key, self.shared
        key.append((type(value), description, len(parts)))
        for part in parts:
            if id(part) not in shared:
                self.extend((part,), role, depth + 1)
                if self.as_array(part) is None:
                    continue
                shared[id(part)] = len(shared)
            key.append(shared[id(part)])


TooDeep = compile_error_like(RecursionError)


def _require_shallow(depth: int) -> None:
    if depth > _MAX_NESTING:
        raise TooDeep(f"a kernel's data is nested more than {_MAX_NESTING} deep, or contains itself")


def flatten_input(value: Any, role: Role, depth: int = 0) -> Flattened | None:
    """A captured object stays whole, and only the attributes that are read are guarded."""
    if _is_table(value) or not (role is Role.ARGUMENT or isinstance(value, tuple | list | dict | Composite)):
        return None
    _require_shallow(depth)
    return flatten(value)
