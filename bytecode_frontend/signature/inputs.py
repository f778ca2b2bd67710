"""Declares what a kernel takes from the host: its arguments, and the globals and attributes that it reads.

It goes through them in the same order as `FlatArguments` does at each call.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import numpy as np

from bytecode_frontend.errors import CompileError
from bytecode_frontend.signature.arguments import (
    ArrayArgument,
    AsArray,
    FlatArguments,
    FunctionArgument,
    Role,
    flatten_input,
    is_local_function,
    is_small_compound,
    typed_kind,
)
from bytecode_frontend.signature.guards import NEVER, Guard
from bytecode_frontend.signature.keys import can_change, raw_key, static_key
from bytecode_frontend.signature.snapshots import parts_of
from bytecode_frontend.signature.tables import Schema, Table
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.context import current
from bytecode_frontend.values.deferred import Deferred, Formulas, constant_key, derive
from bytecode_frontend.values.flattening import Composite
from bytecode_frontend.values.indexing import KernelArray
from bytecode_frontend.values.kinds import IR_TYPES, AnyNumber, Scalar
from bytecode_frontend.values.numbers import Number, from_numpy, kind_of, make, raw_of
from bytecode_frontend.values.places import local_place
from bytecode_frontend.values.references import Reference
from lowering.ir import ops
from lowering.ir.nodes import Const, Input, Instr, Region, Value
from lowering.ir.types import Type

_MAX_FORMULA_DEPTH = 16
_MAX_EMBEDDED_BYTES = 1 << 18
_FIRST_COUNTS = ("0", "1", "0.0")


@dataclass
class NumberHistory:
    """The Python numbers that a kernel was compiled with. One that has changed is passed from then on."""

    last: dict[object, object] = field(default_factory=dict)
    varying: set[object] = field(default_factory=set)
    schemas: dict[object, Schema | None] = field(default_factory=dict)
    """By the argument or the read whose objects are data. None if they have turned out not to be."""
    constants: set[object] = field(default_factory=set)  # compounds that are needed at compile time
    guesses_counters: bool = False  # see `Inputs.pass_counters`
    passes_counters: bool = False


@dataclass
class _Recipe:
    """Makes a captured value for each read, as the code of an earlier read may not dominate a later one."""

    make: Callable[[], object]


class Inputs:
    def __init__(self, as_array: AsArray, history: NumberHistory, root_of: Callable[[Table], object]) -> None:
        self._as_array, self._history, self._root_of = as_array, history, root_of
        self.tables: dict[Schema, Table] = {}
        self._passed_compounds: set[object] = set()
        self._has_counters = False
        self._sources: dict[int, tuple[object, object]] = {}  # what led to each object of the host, by id
        self.declared: list[Input | Region] = []
        self.guards: list[Guard] = []
        self._watched: list[Guard] = []
        self.tape = Formulas()
        self._words: dict[object, tuple[int, Any]] = {}  # each input's position, and today's value
        self._functions: dict[FunctionType, FunctionArgument] = {}
        self._shared: dict[int, tuple[object, KernelArray]] = {}  # the arrays of composites, by id
        self._captured: dict[object, tuple[object, Any]] = {}

    def argument(self, value: object, name: str) -> Any:
        schema = self._history.schemas.get(name)
        declared = self._declare(schema.table_of(value) if schema else value, name, (name,), Role.ARGUMENT)
        self._note_source(declared, name)
        return _made(declared) if schema else declared

    def _note_source(self, value: object, source: object) -> None:
        for item, node in pytrees.walk(value):
            if node or parts_of(item):
                self._sources.setdefault(id(item), (item, source))

    def tabulate(self, values: Iterable[object]) -> bool:
        """Make data of all that has come the same way as one of these. False if that changes nothing."""
        sources = {self._sources[id(value)][1] for value in values if id(value) in self._sources}
        new = sources - self._history.schemas.keys()
        self._history.schemas |= {source: new_schema(self._as_array) for source in new}
        return bool(new)

    def pass_counters(self) -> bool:
        """The code has turned out large, so pass the numbers that look like a counter's first value.

        That saves compiling it again when one changes. True if one of them has already been compiled in.
        """
        is_new = self._history.guesses_counters and not self._history.passes_counters
        self._history.passes_counters |= is_new
        return is_new and self._has_counters

    def give_up_passing(self) -> bool:
        """After a refusal, make constants again of what has become data. False if there is nothing."""
        history = self._history
        tabled = [source for source, schema in history.schemas.items() if schema in self.tables]
        history.schemas |= dict.fromkeys(tabled)
        history.constants |= self._passed_compounds
        has_guessed = history.passes_counters and self._has_counters
        history.guesses_counters = history.passes_counters = False
        return bool(tabled or self._passed_compounds or has_guessed)

    def capture(
        self, owner: object, name: object, read: Callable[..., object], label: str, is_raw: bool = False
    ) -> Any:
        """Read from the host, and guard it. A raw value is for CPython, so its arrays stay as they are.

        If `owner` is a `FunctionArgument`, `read` is given each call's function.
        """
        source = (id(owner), name, is_raw)
        if source not in self._captured:
            if isinstance(owner, FunctionArgument):
                value, slot, role = read(owner.function), owner.slot, Role.CLOSED_OVER
                path = (owner.slot, name, is_raw)
            else:
                value, slot, role, path = read(), None, Role.CAPTURED, source
            if schema := not is_raw and self._history.schemas.get(path):
                read, value = _tabled(schema, read), schema.table_of(value)
            flat = FlatArguments(self._as_array)
            flat.shared = {key: number for number, key in enumerate(self._shared)}
            flat.functions = [*self._functions]
            is_raw = is_raw and any(
                isinstance(x, Composite | np.ndarray | Reference)
                or self._as_array(x) is not None
                or is_local_function(x, role)
                for x in pytrees.leaves(value)
            )
            if is_raw:
                flat.key.append(raw_key(value))
            else:
                flat.extend([value], role)
            is_mutable = bool(flat.arrays or flat.has_mutable) or any(
                can_change(x) or is_local_function(x, role) for x in pytrees.leaves(value)
            )
            fixed = NEVER if is_raw or is_mutable else value
            self.guards.append(Guard(read, flat.key, label, fixed, flat.numbers, is_raw, slot, (owner, name)))
            declared = value if is_raw else self._declare(value, label, path, role)
            has_recipe = any(type(leaf) is _Recipe for leaf in pytrees.leaves(declared))
            self._captured[source] = (
                owner,
                _Recipe(functools.partial(_made, declared)) if has_recipe else declared,
            )
            # The objects of a tree become data together. A list does not need its owner to.
            is_branch = id(owner) in self._sources and parts_of(declared)
            self._note_source(declared, self._sources[id(owner)][1] if is_branch else path)
        found = self._captured[source][1]
        return found.make() if type(found) is _Recipe else found

    def pin(self, argument: FunctionArgument) -> FunctionType:
        """The function itself, on which this instantiation now depends."""
        pinned: FunctionType = self.capture(
            argument, None, lambda function: function, "a function", is_raw=True
        )
        return pinned

    def known_at_call(self, number: Number) -> AnyNumber:
        if type(number) is not Number or not self._follows_from_words(number.raw_ir, _MAX_FORMULA_DEPTH):
            return number
        return self._at_call(number.raw_ir)

    def _follows_from_words(self, source: Value, depth: int) -> bool:
        if not isinstance(source, Instr):
            return isinstance(source, Const) or source in self._words or source in self.tape.numbers
        is_formula = depth and (source.op.compute or source.op in (ops.CONVERT, ops.SELECT))
        return bool(is_formula) and all(self._follows_from_words(arg, depth - 1) for arg in set(source.args))

    def _at_call(self, source: Value) -> Any:
        if isinstance(source, Instr):
            args = [*map(self._at_call, source.args)]
            formula = _formula(source.op, source.args[0].type, source.type)
            return derive(formula, *args) if any(type(x) is Deferred for x in args) else formula(*args)
        if source in self._words:
            position, value = self._words[source]
            return self.tape.add_word(position, value, self.declared[position].name)
        return source.value if isinstance(source, Const) else self.tape.numbers[source]

    def watch(self, read: Callable[[], object], label: str, with_large_arrays: bool = False) -> None:
        """Guard what compile-time code may read by itself, unless that code turns out to change it."""
        if with_large_arrays or not any(map(_is_bulky, pytrees.leaves(read()))):
            self._watched.append(Guard(read, [raw_key(read())], label, NEVER, [], is_raw=True))

    def finish(self) -> list[Guard]:
        return self.guards + [guard for guard in self._watched if [raw_key(guard.read())] == guard.key]

    def constant(self, value: object) -> Any:
        """The result of compile-time code. Its arrays are shared by all threads, and so are read-only."""

        def leaf(item: Any) -> Any:
            if (array := self._as_array(item)) is None and not isinstance(item, Composite):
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
            return self.tape.add(value, label, self._may_change(value, label, path))
        if role.may_vary and (kind := typed_kind(value)):
            raw = self.tape.add(raw_of(value), label, self._may_change(value, label, path))
            return derive(functools.partial(make, kind), raw) if type(raw) is Deferred else from_numpy(value)
        if role.may_vary and is_small_compound(value):
            return self._compound(value, label, path)
        if (array := self._as_array(value)) is not None:
            return self._array(array, label)
        if role is Role.ARGUMENT and isinstance(value, Scalar | np.generic) and (kind := kind_of(value)):
            return self._number(kind, label, raw_of(value))
        if role is Role.ARGUMENT and isinstance(value, Reference):
            scalars = [self._number(type(x), label, raw_of(x)) for x in value._scalars_()]
            place = local_place(value._cells_, value._size_, scalars)
            place.region.read_only = f"`{label}`, an argument that is copied at the call"
            return value._at_(place)
        if is_local_function(value, role):
            return self._functions.setdefault(value, FunctionArgument(len(self._functions), value))
        if (flat := flatten_input(value, role)) is None:
            return from_numpy(value)
        declare, role = self._declare, role if isinstance(value, Composite) else role.for_parts(flat)
        if isinstance(value, Composite):
            self.require_passable(value, label)
            declare = self._declare_part
        named = enumerate(zip(flat.parts, flat.labels(label), strict=True))
        declared = [declare(part, name, (path, index), role) for index, (part, name) in named]
        if role is not Role.ARGUMENT and all(map(operator.is_, declared, flat.parts)):
            return value
        if type(rebuilt := flat.rebuild(declared)) is Table:
            self.tables[rebuilt.schema] = rebuilt
            return _Recipe(functools.partial(self._root_of, rebuilt))
        return pytrees.frozen(rebuilt, "was made outside it")

    def _may_change(self, number: object, label: str, path: object) -> bool:
        is_counter = repr(raw_of(number)) in _FIRST_COUNTS and not label.endswith("]")
        self._has_counters |= is_counter
        return self._has_changed(path, constant_key(number)) or (is_counter and self._history.passes_counters)

    def _has_changed(self, path: object, key: object) -> bool:
        if self._history.last.setdefault(path, key) != key:
            self._history.varying.add(path)
        return path in self._history.varying

    def _compound(self, value: Reference, label: str, path: object) -> object:
        """A captured one is a constant until it changes."""
        is_passed = self._has_changed(path, static_key(value)) and path not in self._history.constants
        raws = [self.tape.add(raw_of(scalar), label, is_passed) for scalar in value._scalars_()]
        self._passed_compounds |= {path} if is_passed else set()

        def made() -> object:
            numbers = [
                derive(functools.partial(make, k), x) for (_, k), x in zip(value._cells_, raws, strict=True)
            ]
            place = local_place(value._cells_, value._size_, numbers)
            place.region.read_only = f"`{label}`, which was made on the host"
            return value._at_(place)

        return _Recipe(made) if is_passed else value

    def _declare_part(self, value: Any, label: str, path: object, role: Role) -> Any:
        """An array that composites share is declared once."""
        if id(value) in self._shared:
            return self._shared[id(value)][1]
        declared = self._declare(value, label, path, role)
        if self._as_array(value) is not None:
            self._shared[id(value)] = value, declared
        return declared

    def require_passable(self, value: Composite, label: str) -> None:
        """Refuse a value that needs a launch, unless the caller uses its buffers where they lie."""
        seen = ((part, self._as_array(part)) for part in value._flatten_()[1] if value._needs_launch_)
        if not all(array is part or getattr(array, "is_in_place", False) for part, array in seen):
            cause = f"`{label}`, a {type(value).__name__}, can be used only where an @lc.kernel is launched"
            raise CompileError(cause, "Use it in a kernel, and pass plain arrays here.")

    def _array(self, array: ArrayArgument, label: str) -> KernelArray:
        seen, inputs = array.declare(label)
        self._words |= zip(inputs, enumerate(array.words, start=len(self.declared)), strict=True)
        self.declared += inputs
        return seen

    def _number(self, kind: type, label: str, value: Any) -> Number:
        input = Input(IR_TYPES[kind], label)
        self._words[input] = len(self.declared), value
        self.declared.append(input)
        return Number(input, kind)


def _made(value: object) -> Any:
    if type(value) is _Recipe:
        return value.make()
    parts = pytrees.split(value) if id(value) in current().owned or isinstance(value, tuple) else None
    return pytrees.frozen(parts[0].build(map(_made, parts[1])), "was made outside it") if parts else value


def new_schema(as_array: AsArray) -> Schema:
    return Schema(lambda value: as_array(value) is not None)


def _tabled(schema: Schema, read: Callable[..., object]) -> Callable[..., object]:
    return lambda *function: schema.table_of(read(*function))


@functools.cache
def _formula(op: ops.Op, operands: Type, result: Type) -> Callable[..., Any]:
    if op is ops.SELECT:
        return lambda condition, a, b: raw_of(a if condition else b)
    if op is ops.CONVERT:
        return lambda x: result.convert(raw_of(x))
    return lambda *args: op.evaluate(operands, *map(raw_of, args))


def _is_bulky(leaf: object) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.nbytes > _MAX_EMBEDDED_BYTES
