"""How the values that a name has on several paths travel through one join.

A shape starts as `Same` and is widened by each further value. It then sends IR values from every
path, and receives them as one value of the language.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.variables import UNBOUND, Choice, PartlyBound, Unjoinable
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import ir_of, operand, run_time, select_among
from bytecode_frontend.values.context import current
from bytecode_frontend.values.deferred import Deferred, constant_key
from bytecode_frontend.values.flattening import Composite, Flattened, flatten
from bytecode_frontend.values.handles import Handle
from bytecode_frontend.values.join_shape import Copies, Shape
from bytecode_frontend.values.kinds import IR_TYPES, AnyNumber, Kind, Numeric, i32, promote
from bytecode_frontend.values.numbers import Number, kind_of
from bytecode_frontend.values.places import KernelPlace, local_storage
from bytecode_frontend.values.python_rules import joined, weakness, with_weakness
from bytecode_frontend.values.references import Reference
from bytecode_frontend.values.text import String, Text, noun
from lowering.ir.nodes import Const, Value
from lowering.ir.types import BOOL, I32, I64, Type

MAX_CASES = 64


def shape_of(values: Sequence[object]) -> Shape:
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
        return a.is_same_value(b) and is_same(a.is_weak, b.is_weak)
    if isinstance(a, Reference):
        return a._place_.is_same(b._place_)
    if isinstance(a, str | bytes | range):
        return bool(a == b)
    return kind_of(a) is not None and constant_key(a) == constant_key(b)


@dataclass(eq=False)
class Same(Shape):
    value: Any

    def widen(self, value: object) -> Shape:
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
            return special
        if (kind := kind_of(value)) and not isinstance(value, enum.Enum):
            return Numbers(kind, known_weakness([value]))
        if isinstance(value, Reference):
            return CopiedCompound(type(value))
        if isinstance(value, KernelPlace):
            return Offsets(value)
        if isinstance(value, String | Text) and (shape := _as_strings(value)):
            return shape
        if isinstance(value, Composite):
            return Parts.of(value)
        if flat := flatten(pytrees.guarded(value)):
            return Container(value, flat, [*map(Same, flat.parts)])
        return Cases(value.options if isinstance(value, Choice) else [value])


class BoundShape(Shape):
    """A shape for values that every path has."""

    def widen(self, value: object) -> Shape:
        if isinstance(value, Unjoinable):
            return Clash(value)
        if value is UNBOUND or isinstance(value, PartlyBound):
            return Maybe(self.loosened()).widen(value)
        return self.admit(value) or _clash(self.noun, noun(value))

    def admit(self, value: object) -> Shape | None:
        raise NotImplementedError

    @property
    def noun(self) -> str:
        raise NotImplementedError


def known_weakness(values: Sequence[object], *earlier: bool | None) -> bool | None:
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

    def admit(self, value: object) -> Shape | None:
        kinds = [kind_of(option) for option in options_of(value)]
        if not all(kinds):
            return None
        try:
            kind = functools.reduce(promote, filter(None, kinds), self.kind)
        except TypeError:  # u64 and a signed type
            return None
        is_weak = known_weakness(options_of(value), self.is_weak)
        return self if (kind, is_weak) == (self.kind, self.is_weak) else Numbers(kind, is_weak)

    def send(self, value: object, copies: Copies) -> list[Value]:
        number = chosen(value, options_of(value))
        flags = [ir_of(weakness(number))] if self._has_flag else []
        return [operand(joined(number, self.kind), self.kind), *flags]

    def receive(self, values: Iterator[Value]) -> Any:
        number = Number(next(values), self.kind)
        return with_weakness(number, Number(next(values), bool) if self._has_flag else bool(self.is_weak))


class CopiedCompound(BoundShape):
    """Different compounds become one new one. `alias_analysis` later checks that nothing can tell."""

    def __init__(self, type: type[Reference]) -> None:
        self.type = type
        self.place = KernelPlace(local_storage(type._cells_, type._size_, is_join_copy=True))

    @property
    def types(self) -> list[Type]:
        return [IR_TYPES[kind] for _, kind in self.type._cells_]

    @property
    def noun(self) -> str:
        return f"a {self.type.__name__}"

    def admit(self, value: object) -> Shape | None:
        return self if type(value) is self.type else None

    def send(self, value: Any, copies: Copies) -> list[Value]:
        for at, _ in self.type._cells_:
            copies += (
                (cell, self.place.at(at).cell, self.type._noun_) for cell in value._place_.at(at).cells
            )
        return [*map(ir_of, value._place_.load_all(self.type._cells_, is_initial=True))]

    def receive(self, values: Iterator[Value]) -> Any:
        for at, kind in self.type._cells_:
            self.place.at(at).store(kind, Number(next(values), kind), is_initial=True)
        return self.type._at_(self.place)


@dataclass(eq=False)
class Offsets(BoundShape):
    """Places in one region, such as those of an array's rows."""

    example: KernelPlace
    noun = "an array"

    @property
    def types(self) -> list[Type]:
        return [self.example.offset.type]

    def admit(self, value: object) -> Shape | None:
        is_alike = isinstance(value, KernelPlace) and self._key(value) == self._key(self.example)
        return self if is_alike else None

    @staticmethod
    def _key(place: KernelPlace) -> object:
        return place.region, place.displacement, place.offset.type

    def send(self, value: Any, copies: Copies) -> list[Value]:
        return [value.offset]

    def receive(self, values: Iterator[Value]) -> Any:
        return replace(self.example, offset=next(values))


@dataclass(eq=False)
class Strings(BoundShape):
    """Run-time strings, and the text and constants that become such when they are joined."""

    type: type[String]

    @property
    def types(self) -> list[Type]:
        return [I64, I64]

    @property
    def noun(self) -> str:
        return f"a {self.type.host_type.__name__}"

    def admit(self, value: object) -> Shape | None:
        return self if self.type._admits_(value) else None

    def send(self, value: object, copies: Copies) -> list[Value]:
        return [*map(ir_of, self.type._from_(value)._words_)]

    def receive(self, values: Iterator[Value]) -> Any:
        return self.type(Number(next(values), int), Number(next(values), int))


def _as_strings(*values: object) -> Shape | None:
    classes = String.classes.values() if current().resources is not None else ()
    return next((Strings(cls) for cls in classes if all(map(cls._admits_, values))), None)


@dataclass(eq=False)
class Container(BoundShape):
    """Values of one structure, whose parts are joined one by one."""

    example: Any
    flat: Flattened
    children: list[Shape]

    @property
    def types(self) -> list[Type]:
        return [type for child in self.children for type in child.types]

    @property
    def noun(self) -> str:
        structure = self.flat.structure
        return structure.noun if isinstance(structure, pytrees.TreeDef) else noun(self.example)

    def admit(self, value: object) -> Shape | None:
        flat = flatten(pytrees.guarded(value))
        if flat is None or flat.structure != self.flat.structure:
            return None
        children = [child.widen(part) for child, part in zip(self.children, flat.parts, strict=True)]
        if clashes := [child for child in children if isinstance(child, Clash)]:
            return clashes[0]
        return self if children == self.children else replace(self, children=children)

    def send(self, value: object, copies: Copies) -> list[Value]:
        pytrees.freeze(value, "a run-time choice has copied")  # the copy would miss a change
        flat = flatten(value)
        assert flat is not None
        pairs = zip(self.children, flat.parts, strict=True)
        return [sent for child, part in pairs for sent in child.send(part, copies)]

    def receive(self, values: Iterator[Value]) -> Any:
        return pytrees.frozen(self.flat.rebuild([child.receive(values) for child in self.children]), _CHOSEN)

    def loosened(self) -> Shape:
        return replace(self, children=[child.loosened() for child in self.children])


@dataclass(eq=False)
class Parts(Container):
    """Composites. Those whose parts cannot be joined, such as rows of different arrays, are cases."""

    seen: list[Any]

    @classmethod
    def of(cls, value: Composite) -> Parts:
        flat = flatten(value)
        assert flat is not None
        return cls(value, flat, [Same(part).loosened() for part in flat.parts], [value])

    def admit(self, value: object) -> Shape | None:
        joined = super().admit(value)
        if not isinstance(joined, Parts):
            return Cases(self.seen).admit(value)
        if not any(is_same(value, earlier) for earlier in self.seen):
            self.seen.append(value)
        return joined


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

    def admit(self, value: object) -> Shape | None:
        new = [option for option in options_of(value) if self._find(option) is None]
        if not new:
            return self
        options = self.options + new
        if all(map(_is_case, options)) and len(options) <= MAX_CASES:
            return Cases(options)
        # They may be members of an `IntEnum`, and numbers.
        return _as_strings(*options) or Numbers(int, True).admit(Choice(None, options))

    def _find(self, value: object) -> int | None:
        return next((index for index, option in enumerate(self.options) if is_same(option, value)), None)

    def send(self, value: object, copies: Copies) -> list[Value]:
        return [ir_of(chosen(value, [i32(self._find(option)) for option in options_of(value)]))]

    def receive(self, values: Iterator[Value]) -> Any:
        index = Number(next(values), i32)
        return Choice(index, self.options) if len(self.options) > 1 else self.options[0]


def _is_case(value: object) -> bool:
    if value is None or isinstance(value, Reference | Text | Handle):
        return False
    return isinstance(value, enum.Enum) or not (kind_of(value) or pytrees.split(value))


def options_of(value: object) -> list[Any]:
    return value.options if isinstance(value, Choice) else [value]


def chosen(value: object, numbers: list[Numeric]) -> AnyNumber:
    """The number that belongs to the option that `value` is."""
    return select_among(value.index, numbers) if isinstance(value, Choice) else numbers[0]


@dataclass(eq=False)
class Maybe(Shape):
    bound: Shape | None  # None until a path has bound the name
    is_bound_by_any_pass: bool = True  # every value after the first was bound

    @property
    def types(self) -> list[Type]:
        return [BOOL, *(self.bound.types if self.bound else ())]

    def widen(self, value: object) -> Shape:
        is_whole = value is not UNBOUND and not isinstance(value, PartlyBound)
        bound, inner = self.bound, value.value if isinstance(value, PartlyBound) else value
        if inner is not UNBOUND:
            bound = bound.widen(inner) if bound else Same(inner).loosened()
        if bound is self.bound and (is_whole or not self.is_bound_by_any_pass):
            return self
        return Maybe(bound and bound.loosened(), is_whole and self.is_bound_by_any_pass)

    def send(self, value: object, copies: Copies) -> list[Value]:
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
