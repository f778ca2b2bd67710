"""How the values that a name has on several paths travel through one join.

A shape starts as `Same` and is widened by each further value. It then sends IR values from every
path, and receives them as one value of the language.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.variables import UNBOUND, Choice, PartlyBound, Unjoinable
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import ir_of, operand, run_time, select_among
from bytecode_frontend.values.context import current
from bytecode_frontend.values.deferred import Deferred, identity
from bytecode_frontend.values.handles import Handle
from bytecode_frontend.values.numbers import IR_TYPES, Kind, Number, i32, kind_of, promote
from bytecode_frontend.values.places import (
    Cell,
    KernelArray,
    KernelPlace,
    Reference,
    local_storage,
)
from bytecode_frontend.values.python_rules import joined, weakness, with_weakness
from bytecode_frontend.values.text import String, Text, noun
from lowering.ir.nodes import Const, Value
from lowering.ir.types import BOOL, I32, I64, Type

MAX_CASES = 64

Copies = list[tuple[Cell, Cell, str]]
"""Each copied scalar: its source, its copy, and what the whole is called."""


class Shape:
    @property
    def types(self) -> list[Type]:
        return []

    def widen(self, value: Any) -> Shape:
        """This very object, if it can already carry `value`."""
        return self

    def send(self, value: Any, copies: Copies) -> list[Value]:
        return []

    def receive(self, values: Iterator[Value]) -> Any:
        raise NotImplementedError

    def loosened(self) -> Shape:
        """A shape that relies on nothing that its first value's path has defined."""
        return self


def shape_of(values: Sequence[Any]) -> Shape:
    shape: Shape = Same(values[0])
    for value in values[1:]:
        shape = shape.widen(value)
    return shape


def is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, Number):
        if isinstance(a, Deferred):
            return bool(a.slot == b.slot)
        return a._ir is b._ir and a.kind is b.kind and is_same(a.is_weak, b.is_weak)
    if isinstance(a, Reference):
        return a._place.is_same(b._place)
    if isinstance(a, str | bytes | range):
        return bool(a == b)
    return kind_of(a) is not None and identity(a) == identity(b)


@dataclass(eq=False)
class Same(Shape):
    value: Any

    def widen(self, value: Any) -> Shape:
        return self if is_same(self.value, value) else self._general().widen(value)

    def receive(self, values: Iterator[Value]) -> Any:
        return self.value

    def loosened(self) -> Shape:
        return self._general().loosened()

    def _general(self) -> Shape:
        value = self.value
        if value is UNBOUND:
            return Maybe(None)
        if isinstance(value, PartlyBound):
            return Maybe(Same(value.value).loosened(), is_bound_by_any_pass=False)
        if isinstance(value, Unjoinable):
            return Clash(value)
        if special := current().shape_for(value):
            return cast(Shape, special)
        if (kind := kind_of(value)) and not isinstance(value, enum.Enum):
            return Numbers(kind, known_weakness([value]))
        if isinstance(value, Reference):
            return CopiedCompound(type(value))
        if isinstance(value, KernelArray):
            return View(value)
        if isinstance(value, Handle):
            return Handles(type(value), len(value._words))
        if isinstance(value, Text) and (shape := _as_strings(value)):
            return shape
        if parts := pytrees.take_apart(value):
            return Container(parts[0], [Same(child) for child in parts[1]])
        return Cases(value.options if isinstance(value, Choice) else [value])


class BoundShape(Shape):
    """A shape for values that every path has."""

    def widen(self, value: Any) -> Shape:
        if isinstance(value, Unjoinable):
            return Clash(value)
        if value is UNBOUND or isinstance(value, PartlyBound):
            return Maybe(self.loosened()).widen(value)
        return self.admit(value) or _clash(self.noun, noun(value))

    def admit(self, value: Any) -> Shape | None:
        raise NotImplementedError

    @property
    def noun(self) -> str:
        raise NotImplementedError


def known_weakness(values: Sequence[Any], *earlier: bool | None) -> bool | None:
    """Whether they are all Python numbers, or all typed. None if that depends on the path."""
    found = {*earlier, *(weak if isinstance(weak, bool) else None for weak in map(weakness, values))}
    return found.pop() if len(found) == 1 else None


@dataclass(eq=False)
class Numbers(BoundShape):
    """Python numbers that join typed ones take their type, and a flag says when one has."""

    kind: Kind
    is_weak: bool | None

    @property
    def _has_flag(self) -> bool:
        return self.is_weak is None and not IR_TYPES[self.kind].is_bool

    @property
    def types(self) -> list[Type]:
        return [IR_TYPES[self.kind], *[BOOL] * self._has_flag]

    @property
    def noun(self) -> str:
        return f"a number ({self.kind.__name__})"

    def admit(self, value: Any) -> Shape | None:
        kinds = [kind_of(option) for option in options_of(value)]
        if not all(kinds):
            return None
        try:
            kind = functools.reduce(promote, filter(None, kinds), self.kind)
        except TypeError:  # u64 and a signed type
            return None
        is_weak = known_weakness(options_of(value), self.is_weak)
        return self if (kind, is_weak) == (self.kind, self.is_weak) else Numbers(kind, is_weak)

    def send(self, value: Any, copies: Copies) -> list[Value]:
        number = chosen(value, options_of(value))
        flags = [ir_of(weakness(number))] if self._has_flag else []
        return [operand(joined(number, self.kind), self.kind), *flags]

    def receive(self, values: Iterator[Value]) -> Any:
        number = Number(next(values), self.kind)
        return with_weakness(number, Number(next(values), bool) if self._has_flag else bool(self.is_weak))


class CopiedCompound(BoundShape):
    """Different compounds become one new one. `references` later checks that nothing can tell."""

    def __init__(self, type: type[Reference]) -> None:
        self.type = type
        self.place = KernelPlace(local_storage(type._cells, type._size, stands_for_several=True))

    @property
    def types(self) -> list[Type]:
        return [IR_TYPES[kind] for _, kind in self.type._cells]

    @property
    def noun(self) -> str:
        return f"a {self.type.__name__}"

    def admit(self, value: Any) -> Shape | None:
        return self if type(value) is self.type else None

    def send(self, value: Any, copies: Copies) -> list[Value]:
        for at, _ in self.type._cells:
            copies += ((cell, self.place.at(at).cell, self.type._noun) for cell in value._place.at(at).cells)
        return [*map(ir_of, value._place.load_all(self.type._cells, is_initial=True))]

    def receive(self, values: Iterator[Value]) -> Any:
        for at, kind in self.type._cells:
            self.place.at(at).store(kind, Number(next(values), kind), is_initial=True)
        return self.type._at(self.place)


@dataclass(eq=False)
class View(BoundShape):
    """Like parts of one array, such as its rows. Different arrays are cases."""

    example: KernelArray

    @property
    def types(self) -> list[Type]:
        return [value.type for value in self.send(self.example, [])]

    @property
    def noun(self) -> str:
        return "an array"

    def admit(self, value: Any) -> Shape | None:
        if isinstance(value, KernelArray) and self._key(value) == self._key(self.example):
            return self
        return Cases([self.example]).admit(value)

    @staticmethod
    def _key(array: KernelArray) -> object:
        static, place, _ = array._parts()
        return static, place.region, place.displacement, place.offset.type

    def send(self, value: Any, copies: Copies) -> list[Value]:
        _, place, numbers = value._parts()
        return [place.offset, *map(ir_of, numbers)]

    def receive(self, values: Iterator[Value]) -> Any:
        static, place, numbers = self.example._parts()
        place = replace(place, offset=next(values))
        return self.example._from_parts(static, place, [Number(next(values), n.kind) for n in numbers])


@dataclass(eq=False)
class Handles(BoundShape):
    type: type[Handle]
    count: int

    @property
    def types(self) -> list[Type]:
        return [I64] * self.count

    @property
    def noun(self) -> str:
        return f"a {self.type.host_type.__name__}"

    def admit(self, value: Any) -> Shape | None:
        return self if self.type._admits(value) else None

    def send(self, value: Any, copies: Copies) -> list[Value]:
        return [ir_of(word) for word in self.type._from(value)._words]

    def receive(self, values: Iterator[Value]) -> Any:
        return self.type(*(Number(next(values), int) for _ in range(self.count)))


def _as_strings(*values: Any) -> Shape | None:
    classes = String.classes.values() if current().facilities is not None else ()
    return next((Handles(cls, 2) for cls in classes if all(map(cls._admits, values))), None)


@dataclass(eq=False)
class Container(BoundShape):
    node: pytrees.TreeDef
    children: list[Shape]

    @property
    def types(self) -> list[Type]:
        return [type for child in self.children for type in child.types]

    @property
    def noun(self) -> str:
        return self.node.noun

    def admit(self, value: Any) -> Shape | None:
        parts = pytrees.take_apart(value)
        if parts is None or parts[0] != self.node:
            return None
        children = [child.widen(item) for child, item in zip(self.children, parts[1], strict=True)]
        clashes = [child for child in children if isinstance(child, Clash)]
        return (
            clashes[0] if clashes else self if children == self.children else Container(self.node, children)
        )

    def send(self, value: Any, copies: Copies) -> list[Value]:
        pytrees.freeze(value, "a run-time choice has copied")  # the copy would miss a change
        pairs = zip(self.children, pytrees.children(value), strict=True)
        return [sent for child, item in pairs for sent in child.send(item, copies)]

    def receive(self, values: Iterator[Value]) -> Any:
        return pytrees.frozen(self.node.build([child.receive(values) for child in self.children]), _CHOSEN)

    def loosened(self) -> Shape:
        return Container(self.node, [child.loosened() for child in self.children])


_CHOSEN = "depends on a run-time condition"


@dataclass(eq=False)
class Cases(BoundShape):
    options: list[Any]

    @property
    def types(self) -> list[Type]:
        return [I32]

    @property
    def noun(self) -> str:
        return noun(self.options[0])

    def admit(self, value: Any) -> Shape | None:
        new = [option for option in options_of(value) if self._find(option) is None]
        if not new:
            return self
        options = self.options + new
        if all(map(_is_case, options)) and len(options) <= MAX_CASES:
            return Cases(options)
        # They may be members of an `IntEnum`, and numbers.
        return _as_strings(*options) or Numbers(int, True).admit(Choice(None, options))

    def _find(self, value: Any) -> int | None:
        return next((index for index, option in enumerate(self.options) if is_same(option, value)), None)

    def send(self, value: Any, copies: Copies) -> list[Value]:
        return [ir_of(chosen(value, [i32(self._find(option)) for option in options_of(value)]))]

    def receive(self, values: Iterator[Value]) -> Any:
        index = Number(next(values), i32)
        return Choice(index, self.options) if len(self.options) > 1 else self.options[0]


def _is_case(value: Any) -> bool:
    if value is None or isinstance(value, Reference | Text | Handle):
        return False
    return isinstance(value, enum.Enum) or not (kind_of(value) or pytrees.split(value))


def options_of(value: Any) -> list[Any]:
    return value.options if isinstance(value, Choice) else [value]


def chosen(value: Any, numbers: list[Any]) -> Any:
    """The number that belongs to the option that `value` is."""
    return select_among(value.index, numbers) if isinstance(value, Choice) else numbers[0]


@dataclass(eq=False)
class Maybe(Shape):
    bound: Shape | None  # None until a path has bound the name
    is_bound_by_any_pass: bool = True  # every value after the first was bound

    @property
    def types(self) -> list[Type]:
        return [BOOL, *(self.bound.types if self.bound else ())]

    def widen(self, value: Any) -> Shape:
        is_whole = value is not UNBOUND and not isinstance(value, PartlyBound)
        bound, inner = self.bound, value.value if isinstance(value, PartlyBound) else value
        if inner is not UNBOUND:
            bound = bound.widen(inner) if bound else Same(inner).loosened()
        if bound is self.bound and (is_whole or not self.is_bound_by_any_pass):
            return self
        return Maybe(bound and bound.loosened(), is_whole and self.is_bound_by_any_pass)

    def send(self, value: Any, copies: Copies) -> list[Value]:
        if value is UNBOUND or self.bound is None:
            return [Const(type, 0) for type in self.types]
        is_bound, inner = (value.is_bound, value.value) if isinstance(value, PartlyBound) else (True, value)
        return [run_time(is_bound).ir, *self.bound.send(inner, copies)]

    def receive(self, values: Iterator[Value]) -> Any:
        is_bound = Number(next(values), bool)
        if self.bound is None:
            return UNBOUND
        return PartlyBound(is_bound, self.bound.receive(values), self.is_bound_by_any_pass)


@dataclass(eq=False)
class Clash(Shape):
    conflict: Unjoinable

    def receive(self, values: Iterator[Value]) -> Any:
        return self.conflict


def _clash(one: str, other: str) -> Clash:
    fix = "Give it the same type on every path."
    if "None" in (one, other):
        fix = "A run-time choice cannot be None. Use a flag, or a value that stands for nothing, such as -1."
    cause = f"would be {one} or {other}, depending on a run-time condition"
    return Clash(Unjoinable(lambda name: CompileError(f"{name} {cause}", fix)))
