"""What a kernel takes from the host: its arguments, and the globals and attributes that it reads.

At each call `FlatArguments` takes them apart. Its `key` selects an instantiation, and the rest is passed.
While instantiating, `Inputs` walks them in the same order, and declares what will be passed.
"""

from __future__ import annotations

import collections
import ctypes
import enum
import functools
import hashlib
import inspect
from array import ArrayType
from collections.abc import Callable, Hashable, ItemsView, Iterable, KeysView, Mapping, Sequence, ValuesView
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MappingProxyType, MethodType, MethodWrapperType, NoneType
from typing import Any, NamedTuple, Protocol

import numpy as np

from bytecode_frontend.decoding.hooks import unhooked
from bytecode_frontend.errors import CompileError
from bytecode_frontend.markers import is_native
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.deferred import Deferred, Formulas, derive, identity
from bytecode_frontend.values.numbers import IR_TYPES, Number, Scalar, from_numpy, kind_of, raw_of
from bytecode_frontend.values.places import KernelArray, Reference, host_bytes, local_place
from lowering.ir import ops
from lowering.ir.nodes import Const, Input, Instr, Region, Value
from lowering.ir.types import Type

_MAX_VARYING_ITEMS = 64
"""A longer sequence of Python numbers is a table: a change to it selects another instantiation."""
_MAX_NESTING = 50
_MAX_FORMULA_DEPTH = 16
_MAX_EMBEDDED_BYTES = 1 << 18
_EQUAL_BY_VALUE = (str, bytes, bool, NoneType, range, frozenset, complex, Fraction, np.dtype, PurePath)
_EQUAL_BY_VALUE += (MethodType, BuiltinFunctionType)  # type: ignore[assignment]
_OTHER_CONTAINERS = (
    list,
    tuple,
    dict,
    set,
    collections.deque,
    bytearray,
    ArrayType,
    KeysView,
    ValuesView,
    ItemsView,
    MappingProxyType,
    ctypes.Array,
)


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


class Bundle:
    """An argument that is a description, and arrays which it may share with others.

    A kernel is given each such array once, so it knows that the others do not overlap it.
    """

    __slots__ = ()

    def _taken_apart(self) -> tuple[Hashable, Sequence[ArrayArgument]]:
        raise NotImplementedError

    def _in_kernel(self, arrays: list[KernelArray]) -> Symbolic:
        raise NotImplementedError


class Role(enum.Enum):
    ARGUMENT = enum.auto()  # its typed numbers and compounds are passed, and are otherwise constants
    CLOSED_OVER = enum.auto()  # by a `FunctionArgument`
    CAPTURED = enum.auto()


class FunctionArgument(Symbolic):
    """A lambda or inner function that is passed to a kernel. It may be a new object at each call.

    Its code selects the instantiation, and what it closes over is read from each call's own function.
    """

    type_name = "function"

    def __init__(self, slot: int, function: FunctionType) -> None:
        self.slot, self.function = slot, function

    def describe(self) -> str:
        return "a function"


def _is_local_function(value: Any, role: Role) -> bool:
    if type(value) is not FunctionType or role is Role.CAPTURED or is_native(value):
        return False
    return bool(value.__code__.co_flags & inspect.CO_NESTED) or value.__name__ == "<lambda>"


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
    if isinstance(value, memoryview):
        return _ById(value), value.tobytes()
    if isinstance(value, np.ndarray | np.void):
        mask = value.mask.tobytes() if isinstance(value, np.ma.MaskedArray) else None
        return type(value), value.dtype, value.shape, hashlib.blake2b(value.tobytes()).digest(), mask
    if _is_method_of_data(value):
        return type(value), value, raw_key(value.__self__)
    if type(value) in (tuple, slice):
        return type(value), *map(
            static_key, value if type(value) is tuple else (value.start, value.stop, value.step)
        )
    if isinstance(value, _OTHER_CONTAINERS):
        items = value.items() if isinstance(value, Mapping) else value
        return _ById(value), *(static_key(x) if kind_of(x) or _can_change(x) else _ById(x) for x in items)
    return (type(value), value) if isinstance(value, _EQUAL_BY_VALUE) else _ById(value)


def _is_table(value: Any) -> bool:
    return (
        type(value) in (list, tuple)
        and len(value) > _MAX_VARYING_ITEMS
        and all(type(x) in (int, float) for x in value)
    )


class FlatArguments:
    __slots__ = ("arrays", "as_array", "functions", "has_mutable", "key", "numbers", "shared", "words")

    def __init__(self, as_array: AsArray) -> None:
        self.as_array = as_array
        self.key: list[object] = []
        self.numbers: list[Any] = []  # Python's own
        self.words: list[Any] = []
        self.arrays: list[tuple[int, Any]] = []  # each with the position of its first word
        self.functions: list[FunctionType] = []  # see `FunctionArgument`
        self.shared: dict[int, int] = {}  # numbers the arrays of bundles, by id
        self.has_mutable = False

    def extend(self, values: Iterable[Any], role: Role, depth: int = 0) -> None:
        for value in values:
            kind = type(value)
            if kind is float or kind is int:
                self.key.append(kind)
                self.numbers.append(value)
            elif (array := self.as_array(value)) is not None:
                self.key.append(array.key)
                self.arrays.append((len(self.words), array))
                self.words += array.words
            else:
                self._add(value, role, depth)

    def _add(self, value: Any, role: Role, depth: int) -> None:
        kind = type(value)
        if isinstance(value, Bundle):
            description, arrays = value._taken_apart()
            self.key.append(description)
            for array in arrays:
                if id(array) not in self.shared:
                    self.shared[id(array)] = len(self.shared)
                    self.key.append(array.key)
                    self.arrays.append((len(self.words), array))
                    self.words += array.words
                self.key.append(self.shared[id(array)])
        elif role is Role.ARGUMENT and isinstance(value, Scalar | np.generic) and (typed := kind_of(value)):
            self.key.append((Scalar, typed))
            self.words.append(raw_of(value))
        elif role is Role.ARGUMENT and isinstance(value, Reference):
            self.key.append((Reference, kind))
            self.words += map(raw_of, value._scalars())
            self.has_mutable = True
        elif _is_local_function(value, role):
            self.key += (
                _ById(unhooked(value.__code__)),
                id(value.__globals__),
                not value.__defaults__,
                not value.__kwdefaults__,
            )
            self.functions.append(value)
        elif parts := _split(value, role, depth):
            self.key.append(parts[0])
            self.has_mutable |= kind is not tuple
            self.extend(parts[1], role, depth + 1)
        else:
            self.has_mutable |= kind is list
            self.key.append(static_key(tuple(value) if _is_table(value) else value))


def _split(value: Any, role: Role, depth: int) -> tuple[pytrees.TreeDef, list[Any]] | None:
    """A captured object stays whole, and only the attributes that are read are guarded."""
    if _is_table(value) or not (role is Role.ARGUMENT or isinstance(value, tuple | list | dict)):
        return None
    if depth > _MAX_NESTING:
        raise CompileError(f"a kernel's data is nested more than {_MAX_NESTING} deep, or contains itself")
    return pytrees.split(value)


class Guard(NamedTuple):
    """Something that was read at compile time."""

    read: Callable[..., Any]
    key: list[object]
    label: str
    fixed: Any  # while `read` gives this very object, nothing in it can have changed
    numbers: list[Any]  # those in `fixed`
    is_raw: bool
    slot: int | None = None  # of the function argument that `read` takes


_NEVER = object()


@dataclass
class NumberHistory:
    """What a kernel remembers of its Python numbers."""

    last: dict[object, object] = field(default_factory=dict)
    varying: set[object] = field(default_factory=set)


class Inputs:
    def __init__(self, as_array: AsArray, history: NumberHistory) -> None:
        self._as_array, self._history = as_array, history
        self.declared: list[Input | Region] = []
        self.guards: list[Guard] = []
        self._watched: list[Guard] = []
        self.tape = Formulas()
        self._words: dict[object, tuple[int, Any]] = {}  # each input's position, and today's value
        self._function_count = 0
        self._shared: dict[int, KernelArray] = {}  # the arrays of bundles, by id
        self._captured: dict[object, tuple[object, Any]] = {}

    def argument(self, value: Any, name: str) -> Any:
        return self._declare(value, name, (name,), role=Role.ARGUMENT)

    def capture(
        self, owner: object, name: object, read: Callable[..., Any], label: str, is_raw: bool = False
    ) -> Any:
        """Read from the host, and guard it. A raw value is for CPython, so its arrays stay as they are.

        If `owner` is a `FunctionArgument`, `read` is given each call's function.
        """
        source = (id(owner), name, is_raw)
        if source not in self._captured:
            if isinstance(owner, FunctionArgument):
                value, slot, role, path = (
                    read(owner.function),
                    owner.slot,
                    Role.CLOSED_OVER,
                    (owner.slot, name, is_raw),
                )
            else:
                value, slot, role, path = read(), None, Role.CAPTURED, source
            flat = FlatArguments(self._as_array)
            flat.shared = {key: number for number, key in enumerate(self._shared)}
            is_raw = is_raw and any(
                isinstance(x, Bundle | np.ndarray)
                or self._as_array(x) is not None
                or _is_local_function(x, role)
                for x in pytrees.leaves(value)
            )
            if is_raw:
                flat.key.append(raw_key(value))
            else:
                flat.extend([value], role)
            can_change = (
                flat.arrays
                or flat.functions
                or flat.has_mutable
                or any(map(_can_change, pytrees.leaves(value)))
            )
            fixed = _NEVER if is_raw or can_change else value
            self.guards.append(Guard(read, flat.key, label, fixed, flat.numbers, is_raw, slot))
            self._captured[source] = owner, value if is_raw else self._declare(value, label, path, role)
        return self._captured[source][1]

    def pin(self, argument: FunctionArgument) -> FunctionType:
        """The function itself, on which this instantiation now depends."""
        pinned: FunctionType = self.capture(
            argument, None, lambda function: function, "a function", is_raw=True
        )
        return pinned

    def known_at_call(self, number: Number) -> Any:
        if type(number) is not Number or not self._follows_from_words(number._ir, _MAX_FORMULA_DEPTH):
            return number
        return self._at_call(number._ir)

    def _follows_from_words(self, source: Value, depth: int) -> bool:
        if not isinstance(source, Instr):
            return isinstance(source, Const) or source in self._words or source in self.tape.numbers
        is_formula = depth and (source.op.compute or source.op in (ops.CONVERT, ops.SELECT))
        return bool(is_formula) and all(self._follows_from_words(arg, depth - 1) for arg in set(source.args))

    def _at_call(self, source: Value) -> Any:
        if isinstance(source, Instr):
            args, formula = (
                [*map(self._at_call, source.args)],
                _formula(source.op, source.args[0].type, source.type),
            )
            return derive(formula, *args) if any(type(x) is Deferred for x in args) else formula(*args)
        if source in self._words:
            position, value = self._words[source]
            return self.tape.add_word(position, value, self.declared[position].name)
        return source.value if isinstance(source, Const) else self.tape.numbers[source]

    def watch(self, read: Callable[[], Any], label: str, with_large_arrays: bool = False) -> None:
        """Guard what compile-time code may read by itself, unless that code turns out to change it."""
        if with_large_arrays or not any(map(_is_bulky, pytrees.leaves(read()))):
            self._watched.append(Guard(read, [raw_key(read())], label, _NEVER, [], is_raw=True))

    def finish(self) -> list[Guard]:
        return self.guards + [guard for guard in self._watched if [raw_key(guard.read())] == guard.key]

    def constant(self, value: Any) -> Any:
        """The result of compile-time code. Its arrays are shared by all threads, and so are read-only."""

        def leaf(item: Any) -> Any:
            if (array := self._as_array(item)) is None and not isinstance(item, Bundle):
                return from_numpy(item)
            if array is not None and isinstance(item, np.ndarray):
                if not _is_bulky(item):
                    return array.embed()
                item = item.view()
                item.flags.writeable = False
            return self.capture(item, None, lambda: item, "an array made at compile time")

        return pytrees.map_leaves(leaf, value)

    def _declare(self, value: Any, label: str, path: object, role: Role) -> Any:
        if type(value) in (float, int):
            history = self._history
            if history.last.setdefault(path, identity(value)) != identity(value):
                history.varying.add(path)
            return self.tape.add(value, label, is_varying=path in history.varying)
        if (array := self._as_array(value)) is not None:
            return self._array(array, label)
        if isinstance(value, Bundle):
            return self._bundle(value, label)
        if role is Role.ARGUMENT and isinstance(value, Scalar | np.generic) and (kind := kind_of(value)):
            return self._number(kind, label, raw_of(value))
        if role is Role.ARGUMENT and isinstance(value, Reference):
            place = local_place(
                value._cells, value._size, [self._number(type(x), label, raw_of(x)) for x in value._scalars()]
            )
            place.region.read_only = f"`{label}`, an argument that is copied at the call"
            return value._at(place)
        if _is_local_function(value, role):
            self._function_count += 1
            return FunctionArgument(self._function_count - 1, value)
        parts = _split(value, role, 0)
        if parts is None:
            return from_numpy(value)
        node, children = parts
        keys = range(node.keys) if isinstance(node.keys, int) else node.keys
        declared = [
            self._declare(child, node.label(label, key), (path, key), role)
            for key, child in zip(keys, children, strict=True)
        ]
        is_unchanged = role is not Role.ARGUMENT and all(
            new is old for new, old in zip(declared, children, strict=True)
        )
        return value if is_unchanged else pytrees.frozen(node.build(declared), "was made outside it")

    def _array(self, array: ArrayArgument, label: str) -> KernelArray:
        seen, inputs = array.declare(label)
        self._words |= zip(inputs, enumerate(array.words, start=len(self.declared)), strict=True)
        self.declared += inputs
        return seen

    def _bundle(self, bundle: Bundle, label: str) -> Symbolic:
        _, arrays = bundle._taken_apart()
        for array in arrays:
            if self._as_array(array) is not array:
                cause = (
                    f"`{label}`, a {type(bundle).__name__}, can be used only where an @lc.kernel is launched"
                )
                raise CompileError(cause, "Use it in a kernel, and pass plain arrays here.")
            if id(array) not in self._shared:
                self._shared[id(array)] = self._array(array, label)
        return bundle._in_kernel([self._shared[id(array)] for array in arrays])

    def _number(self, kind: type, label: str, value: Any) -> Number:
        input = Input(IR_TYPES[kind], label)
        self._words[input] = len(self.declared), value
        self.declared.append(input)
        return Number(input, kind)


@functools.cache
def _formula(op: ops.Op, operands: Type, result: Type) -> Callable[..., Any]:
    if op is ops.SELECT:
        return lambda condition, a, b: raw_of(a if condition else b)
    if op is ops.CONVERT:
        return lambda x: result.convert(raw_of(x))
    return lambda *args: op.evaluate(operands, *map(raw_of, args))


def raw_key(value: Any) -> object:
    return tuple(node or static_key(item) for item, node in pytrees.walk(value))


def _is_bulky(leaf: object) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.nbytes > _MAX_EMBEDDED_BYTES


def _can_change(leaf: object) -> bool:
    return isinstance(
        leaf, (Reference, Bundle, np.void, memoryview, *_OTHER_CONTAINERS)
    ) or _is_method_of_data(leaf)


def _is_method_of_data(value: Any) -> bool:
    """Whether it is bound to an object whose contents are compiled in, as `table.get` is."""
    is_bound = isinstance(value, MethodType | BuiltinFunctionType | MethodWrapperType)
    return is_bound and isinstance(value.__self__, (Reference, *_OTHER_CONTAINERS))
