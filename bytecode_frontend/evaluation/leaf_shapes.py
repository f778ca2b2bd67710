"""The shapes that hold no other shapes: numbers, compounds, places and strings. See `shapes`."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.variables import Choice, Unjoinable
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import ir_of, number_kind, operand, select_among
from bytecode_frontend.values.complex_numbers import ComplexParts, is_complex
from bytecode_frontend.values.context import current
from bytecode_frontend.values.deferred import is_run_time
from bytecode_frontend.values.join_shape import Copies, Shape
from bytecode_frontend.values.kinds import IR_TYPES, WEAK, AnyNumber, Kind, Numeric, promote, u64
from bytecode_frontend.values.numbers import Number, kind_of, raw_of
from bytecode_frontend.values.places import KernelPlace, Place, local_storage
from bytecode_frontend.values.python_rules import joined, weakness, with_weakness
from bytecode_frontend.values.references import Reference
from bytecode_frontend.values.text import String, noun
from bytecode_frontend.values.wide_integers import is_wide
from lowering.ir.nodes import Value
from lowering.ir.types import BOOL, F64, I64, Type

runs_natively(__name__)


def options_of(value: object) -> list[Any]:
    return value.options if isinstance(value, Choice) else [value]


def chosen(value: object, numbers: list[Numeric]) -> AnyNumber:
    """The number that belongs to the option that `value` is."""
    return select_among(value.index, numbers) if isinstance(value, Choice) else numbers[0]


class BoundShape(Shape):
    """A shape for values that every path has."""

    def widen(self, value: object) -> Shape:
        return current().widen(self, value)

    def admit(self, value: object) -> Shape | None:
        raise NotImplementedError

    @property
    def noun(self) -> str:
        raise NotImplementedError


def known_weakness(values: Sequence[object], *earlier: bool | None) -> bool | None:
    """Whether they are all Python numbers, or all typed. None if that depends on the path."""
    found = {*earlier, *(weak if isinstance(weak, bool) else None for weak in map(weakness, values))}
    return found.pop() if len(found) == 1 else None


def _large_constants(values: Sequence[object]) -> tuple[object, ...]:
    """The Python numbers among these that some typed number could not stand for."""
    known = (value for value in values if kind_of(value) in WEAK and not isinstance(value, Number))
    joined = (current().large_constants.get(x.raw_ir, ()) for x in values if is_run_time(x))
    return (*(value for value in known if not 0 <= raw_of(value) < 128), *itertools.chain(*joined))


def weak_kinds(number: Any) -> frozenset[Kind]:
    """The classes that it may have on the paths on which CPython holds a number of its own."""
    if (is_weak := weakness(number)) is False:
        return frozenset()
    joined = is_weak is not True and current().weak_kinds.get(number.raw_ir)
    return joined() if joined else frozenset([float if IR_TYPES[number_kind(number)].is_float else int])


def can_share_kind(a: Kind, b: Kind, constants: Sequence[object] = ()) -> bool:
    """Whether numbers of these kinds need no tag. A Python number takes the kind of a typed one."""
    if a is b or (a in WEAK) == (b in WEAK):
        return a is b
    weak, typed = (a, IR_TYPES[b]) if a in WEAK else (b, IR_TYPES[a])
    raws = map(raw_of, constants)
    if not typed.is_float:
        return weak is not float and all(typed.holds(raw, raw) for raw in raws)
    return all(
        math.isinf(typed.convert(raw)) == math.isinf(raw) if type(raw) is float else typed.convert(raw) == raw
        for raw in raws
    )


@dataclass(eq=False)
class Numbers(BoundShape):
    """Python numbers that join typed ones take their type, and a flag says when one has."""

    kind: Kind
    is_weak: bool | None
    constants: tuple[object, ...] = ()  # see `_large_constants`
    always_promotes: bool = False  # for the lengths and addresses inside a composite
    weak_kinds: frozenset[Kind] = frozenset()  # that the Python numbers among them have had

    @classmethod
    def holding(cls, value: object) -> Numbers:
        kind = u64 if is_wide(value) else number_kind(value)
        return cls(kind, known_weakness([value]), _large_constants([value]), False, weak_kinds(value))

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
        options = options_of(value)
        if not all(map(kind_of, options)):
            return None
        shapes = map(Numbers.holding, options)
        return functools.reduce(lambda a, b: a and a.merged(b), shapes, cast("Numbers | None", self))

    def merged(self, other: Numbers) -> Numbers | None:
        constants = (*self.constants, *(x for x in other.constants if x not in self.constants))
        # A result of `math` may be kept in an f32, but is one of Python's floats.
        a, b = (float if x.is_weak and IR_TYPES[x.kind].is_float else x.kind for x in (self, other))
        is_shared = can_share_kind(self.kind, other.kind, constants) or can_share_kind(a, b, constants)
        if not (is_shared or self.always_promotes):
            return None
        kind, is_weak = (
            promote(self.kind, other.kind),
            self.is_weak if self.is_weak == other.is_weak else None,
        )
        kinds = self.weak_kinds | other.weak_kinds
        if (kind, is_weak) != (self.kind, self.is_weak):
            return replace(self, kind=kind, is_weak=is_weak, constants=constants, weak_kinds=kinds)
        self.constants, self.weak_kinds = constants, kinds
        return self

    def send(self, value: object, copies: Copies) -> list[Value]:
        number = chosen(value, options_of(value))
        flags = [ir_of(weakness(number))] if self._has_flag else []
        return [operand(joined(number, self.kind), self.kind), *flags]

    def receive(self, values: Iterator[Value]) -> Any:
        number = Number(next(values), self.kind)
        if self.constants and self.kind in WEAK:
            current().large_constants[number.raw_ir] = self.constants
        if self._has_flag:
            current().weak_kinds[number.raw_ir] = lambda: self.weak_kinds
        return with_weakness(number, Number(next(values), bool) if self._has_flag else bool(self.is_weak))


class Complexes(BoundShape):
    noun = "a complex number"

    @property
    def types(self) -> list[Type]:
        return [F64, F64]

    def admit(self, value: object) -> Shape | None:
        return self if is_complex(value) else None

    def send(self, value: Any, copies: Copies) -> list[Value]:
        return [operand(value.real, float), operand(value.imag, float)]

    def receive(self, values: Iterator[Value]) -> Any:
        return ComplexParts.with_methods(Number(next(values), float), Number(next(values), float))


class CopiedMemory(BoundShape):
    """Different objects become one new one. `alias_analysis` later checks that nothing can tell."""

    def __init__(self, cells: Sequence[tuple[int, Kind]], size: int, read_only: str) -> None:
        self.cells, self.place = cells, KernelPlace(local_storage(cells, size, is_join_copy=True))
        self.place.region.read_only = read_only

    @property
    def types(self) -> list[Type]:
        return [IR_TYPES[kind] for _, kind in self.cells]

    def load(self, source: Place) -> list[Value]:
        return [*map(ir_of, source.load_all(self.cells, is_initial=True))]

    def receive(self, values: Iterator[Value]) -> Any:
        for at, kind in self.cells:
            self.place.at(at).store(kind, Number(next(values), kind), is_initial=True)
        return self.place


class CopiedCompound(CopiedMemory):
    def __init__(self, type: type[Reference], read_only: str = "") -> None:
        super().__init__(type._cells_, type._size_, read_only)
        self.type = type

    def renewed(self, read_only: str) -> Shape:
        return CopiedCompound(self.type, read_only)

    @property
    def noun(self) -> str:
        return f"a {self.type.__name__}"

    def admit(self, value: object) -> Shape | None:
        return self if type(value) is self.type else None

    def send(self, value: Any, copies: Copies) -> list[Value]:
        for at, _ in self.cells:
            copies.scalars += (
                (cell, self.place.at(at).cell, self.type._noun_) for cell in value._place_.at(at).cells
            )
        return self.load(value._place_)

    def receive(self, values: Iterator[Value]) -> Any:
        return self.type._at_(super().receive(values))


@dataclass(eq=False)
class Offsets(BoundShape):
    """Places in one region, such as those of an array's rows."""

    example: KernelPlace
    noun = "an array"

    @property
    def types(self) -> list[Type]:
        return [self.example.offset.type]

    def widen(self, value: object) -> Shape:
        return self.admit(value) or clash(self.noun, noun(value))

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


@dataclass(eq=False)
class Clash(Shape):
    conflict: Unjoinable

    def receive(self, values: Iterator[Value]) -> Any:
        return self.conflict


def clash(one: str, other: str) -> Clash:
    return unjoinable(f"would be {one} or {other}", "Give it the same type on every path.")


def unjoinable(problem: str, fix: str) -> Clash:
    cause = f"{problem}, depending on a run-time condition"
    return Clash(Unjoinable(lambda name: CompileError(f"{name} {cause}", fix)))
