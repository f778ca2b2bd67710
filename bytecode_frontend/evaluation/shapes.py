"""How the values that a name has on several paths travel through one join.

A shape starts as `Same` and is widened by each further value. It then sends IR values from every
path, and receives them as one value of the language.
"""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, cast

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.leaf_shapes import (
    BoundShape,
    Clash,
    Complexes,
    CopiedCompound,
    Numbers,
    Offsets,
    Strings,
    chosen,
    clash,
    options_of,
    unjoinable,
)
from bytecode_frontend.evaluation.variables import UNBOUND, Choice, HasCells, PartlyBound, Unjoinable
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import operand, run_time
from bytecode_frontend.values.complex_numbers import is_complex
from bytecode_frontend.values.context import Allocated, current
from bytecode_frontend.values.deferred import Deferred, constant_key
from bytecode_frontend.values.flattening import Composite, Flattened, flatten
from bytecode_frontend.values.handles import Handle
from bytecode_frontend.values.join_shape import Copies, Shape
from bytecode_frontend.values.kinds import i32
from bytecode_frontend.values.numbers import Number, kind_of
from bytecode_frontend.values.ownership import Owned, Twins
from bytecode_frontend.values.places import KernelPlace
from bytecode_frontend.values.references import Reference
from bytecode_frontend.values.text import String, Text, noun
from lowering.ir import ops
from lowering.ir.nodes import Const, Value
from lowering.ir.types import BOOL, I32, Type

runs_natively(__name__)

MAX_CASES = 64
_MAX_OBJECTS = 4
_MAX_LENGTHS = 8
"""Of the tuples, lists or dicts in one union. This and the next two stop a value that keeps growing."""
_MAX_UNION_WORDS = 1024
_MAX_NESTED_UNIONS = 4


class ListInMemory:
    """What a join knows of a `LocalList` or a `NumberList`."""

    _born_: int

    def _copied_(self) -> Shape:
        raise NotImplementedError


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
        if isinstance(value, Allocated):
            return value._shape_()
        if special := current().shape_for(value):
            return special
        if kind_of(value) and not isinstance(value, enum.Enum):
            return Numbers.holding(value)
        if isinstance(value, Reference):
            return CopiedCompound(type(value))
        if isinstance(value, ListInMemory) and _is_new(value):
            return value._copied_()
        if is_complex(value):
            return Complexes()
        if isinstance(value, KernelPlace):
            return Offsets(value)
        if isinstance(value, String | Text) and (shape := _as_strings(value)):
            return shape
        if isinstance(value, Composite):
            return Parts.of(value)
        if (pytrees.split(value) or _is_new(value)) and (flat := _flatten(value)):
            return Container(value, flat, [*map(Same, flat.parts)])
        if type(value) is Choice and any(map(_has_run_time_parts, value.options)):
            return Cases([]).widen(value)
        return Cases.of(options_of(value))


def _is_new(value: object) -> bool:
    """Whether only some paths have made this object. Any other keeps its identity, where it can."""
    if isinstance(value, ListInMemory):  # its memory is used again only by another pass
        return current().is_repeat and value._born_ > current().parted
    owned = current().owned.get(id(value))
    return owned is not None and (owned.born > current().parted or owned.as_row is not None)


def _has_run_time_parts(value: object) -> bool:
    return value is not None and (not _is_case(value) or _is_new(value) or isinstance(value, Composite))


def _flatten(value: object) -> Flattened | None:
    if (owned := current().owned.get(id(value))) and owned.as_row:
        return cast(Flattened, owned.as_row)
    if (flat := flatten(pytrees.guarded(value))) or not (parts := pytrees.split_object(value)):
        return flat
    current().guard_contents(value)
    return Flattened(parts[0], parts[1], parts[0].build)


def widen(shape: BoundShape, value: object) -> Shape:
    """`shape` itself, a wider one of its sort, or else a union."""
    if isinstance(value, Unjoinable):
        return Clash(value)
    if value is UNBOUND or isinstance(value, PartlyBound):
        return Maybe(shape.loosened()).widen(value)
    return shape.admit(value) or Cases([shape.loosened()]).admit(value) or clash(shape.noun, noun(value))


def share_a_kind(*values: object) -> bool:
    """Whether these are numbers, and a choice among them needs no tag."""
    if not all(map(kind_of, values)):
        return False
    shape = Same(values[0]).loosened()
    return isinstance(shape, Numbers) and shape.admit(Choice(None, [*values])) is not None


def _as_strings(*values: object) -> Shape | None:
    classes = String.classes.values() if current().resources is not None else ()
    return next((Strings(cls) for cls in classes if all(map(cls._admits_, values))), None)


@dataclass(eq=False)
class Container(BoundShape):
    """Values of one structure, whose parts are joined one by one."""

    example: Any
    flat: Flattened
    children: list[Shape]
    twins: Twins = field(default_factory=Twins)

    @property
    def types(self) -> list[Type]:
        return [type for child in self.children for type in child.types]

    @property
    def noun(self) -> str:
        structure = self.flat.structure
        return structure.noun if isinstance(structure, pytrees.TreeDef) else noun(self.example)

    def admit(self, value: object) -> Shape | None:
        flat = _flatten(value) if type(value) is type(self.example) else None
        if flat is None or flat.structure != self.flat.structure:
            return None
        with _entering(value):
            children = [child.widen(part) for child, part in zip(self.children, flat.parts, strict=True)]
        if clashes := [child for child in children if isinstance(child, Clash)]:
            return clashes[0]
        return self if children == self.children else replace(self, children=children)

    def send(self, value: object, copies: Copies) -> list[Value]:
        flat = _flatten(value)
        assert flat is not None
        copies.objects += [(value, self.twins)] * self._is_mutable
        pairs = zip(self.children, flat.parts, strict=True)
        return [sent for child, part in pairs for sent in child.send(part, copies)]

    def receive(self, values: Iterator[Value]) -> Any:
        context, copy = current(), self.flat.rebuild([child.receive(values) for child in self.children])
        if self._is_mutable:
            owned = context.owned[id(copy)] = Owned(copy, context.tick(), is_stand_in=True)
            owned.origin = getattr(context.owned.get(id(self.example)), "origin", None)
            self.twins.add(owned)
            return copy
        return copy if id(copy) in context.owned else pytrees.frozen(copy, "depends on a run-time condition")

    def parts(self) -> Iterator[Shape]:
        yield from (self, *(part for child in self.children for part in child.parts()))

    def renewed(self, read_only: str) -> Shape:
        twins = Twins()
        if read_only and self._is_mutable:
            twins.add(Owned(None, 0, f"may be {read_only}"))
        return replace(self, children=[child.renewed(read_only) for child in self.children], twins=twins)

    @property
    def _is_mutable(self) -> bool:
        return isinstance(self.flat.structure, pytrees.TreeDef) and not isinstance(self.example, tuple)

    def loosened(self) -> Shape:
        with _entering(self.example):
            return replace(self, children=[child.loosened() for child in self.children])


@contextmanager
def _entering(value: object) -> Iterator[None]:
    entered = current().entered
    if entered.count(id(value)) > 1:  # once as the example, and once as the value that is admitted
        cause = f"a run-time condition or loop cannot choose {noun(value)} that refers to itself"
        raise CompileError(cause, "Make it before the branch or loop, or keep an index instead of the link.")
    entered.append(id(value))
    try:
        yield
    finally:
        entered.pop()


@dataclass(eq=False)
class Parts(Container):
    """Composites. Those whose parts cannot be joined, such as rows of different arrays, are cases."""

    seen: list[Any] = field(default_factory=list)

    @classmethod
    def of(cls, value: Composite) -> Parts:
        flat = flatten(value)
        assert flat is not None
        children = [Same(part).loosened() for part in flat.parts]
        children = [replace(x, always_promotes=True) if type(x) is Numbers else x for x in children]
        return cls(value, flat, children, seen=[value])

    def admit(self, value: object) -> Shape | None:
        joined = super().admit(value)
        if not isinstance(joined, Parts) or any(map(_is_union, joined.children)):
            is_alike = all(map(_is_case, [*self.seen, *options_of(value)]))
            return Cases.of(self.seen).admit(value) if is_alike else None
        if not any(is_same(value, earlier) for earlier in self.seen):
            self.seen.append(value)
        return joined


def _is_union(shape: Shape) -> bool:
    """Whether it holds more than one of some objects that are known at compile time."""
    return isinstance(shape, Cases) and len(shape.cases) > 1 and not all(map(_is_case, shape.options))


@dataclass(eq=False)
class Cases(BoundShape):
    """A union: a tag, and each case's own values, which are zeros unless the tag names that case."""

    cases: list[Shape]

    @classmethod
    def of(cls, options: Sequence[object]) -> Cases:
        """Each keeps its identity."""
        return cls([*map(Same, options)])

    @property
    def options(self) -> list[object]:
        return [case.value if isinstance(case, Same) else None for case in self.cases]

    @property
    def types(self) -> list[Type]:
        return [I32, *(type for case in self.cases for type in case.types)]

    @property
    def noun(self) -> str:
        first = self.cases[0]
        return first.noun if isinstance(first, BoundShape) else noun(self.options[0])

    def widen(self, value: object) -> Shape:
        if isinstance(value, Unjoinable | PartlyBound) or value is UNBOUND:
            return super().widen(value)
        return self.admit(value) or clash(self.noun, noun(value))

    def admit(self, value: object) -> Shape | None:
        cases = self.cases
        for option in options_of(value):
            if (position := _position(cases, option)) is None:
                cases = _with_case(cases, option)
            elif (wider := _widened(cases[position], option)) is not cases[position]:
                cases = _absorbed([*cases[:position], *cases[position + 1 :]], wider)
        if cases is self.cases:
            return self
        union = Cases(cases)
        if clashes := [case for case in cases if isinstance(case, Clash)]:
            return clashes[0]
        if len(cases) > _MAX_OBJECTS:
            current().tabulate(_alike(union.options))
        examples = [case.example for case in cases if isinstance(case, Container)]
        lengths = Counter(map(type, examples))
        if lengths[list] > _MAX_LENGTHS or any(isinstance(x, ListInMemory) for x in (*cases, *union.options)):
            current().move_to_memory(example for example in examples if type(example) is list)
        if (
            max(lengths[tuple], lengths[list], lengths[dict]) > _MAX_LENGTHS
            or len(union.types) > _MAX_UNION_WORDS
            or _nesting(union) > _MAX_NESTED_UNIONS
        ):
            return unjoinable("keeps growing", "Use a list, an lc.Array or a buffer, and indices as links.")
        closures = (x for x in union.options if isinstance(x, HasCells) and x.is_made_after(current().parted))
        if current().is_repeat and len([*closures]) > _MAX_LENGTHS:  # each may call all the earlier ones
            fix = "Carry numbers in its place, or unroll the loop with lc.comptime(...)."
            return unjoinable("is a new function on each pass or at each depth", fix)
        if sum(not isinstance(option, BaseException) for option in union.options) <= MAX_CASES:
            return union
        # They may be strings, or members of an `IntEnum`.
        shared = _as_strings(*union.options) or Numbers(int, True).admit(Choice(None, union.options))
        fix = "Choose an index instead, or replace closures by a host list of objects of one class."
        return shared or unjoinable(f"is one of more than {MAX_CASES} objects", fix)

    def send(self, value: object, copies: Copies) -> list[Value]:
        options, sent = options_of(value), dict[int | None, list[Value]]()
        positions = [_position(self.cases, option) for option in options]
        for at, (option, position) in enumerate(zip(options, positions, strict=True)):
            assert position is not None
            tags = [(value.tag, value.labels[at])] if isinstance(value, Choice) else []
            words = self.cases[position].send(option, replace(copies, tags=[*copies.tags, *tags]))
            if position in sent and isinstance(value, Choice):
                is_this, emit = (value.tag == value.labels[at]).ir, current().builder.emit
                words = [emit(ops.SELECT, is_this, *pair) for pair in zip(words, sent[position], strict=True)]
            sent[position] = words
        is_same_tag = isinstance(value, Choice) and positions == [*value.labels]
        tag = value.tag if is_same_tag else chosen(value, [*map(i32, positions)])  # type: ignore[attr-defined]
        payloads = (sent.get(at) or [Const(t, 0) for t in case.types] for at, case in enumerate(self.cases))
        return [operand(tag, i32), *(word for payload in payloads for word in payload)]

    def parts(self) -> Iterator[Shape]:
        yield from (self, *(part for case in self.cases for part in case.parts()))

    def renewed(self, read_only: str) -> Shape:
        return Cases([case.renewed(read_only) for case in self.cases])

    def label_of(self, value: object) -> int | None:
        return None if isinstance(value, Choice) else _position(self.cases, value)

    def receive(self, values: Iterator[Value]) -> Any:
        tag, options = Number(next(values), i32), [case.receive(values) for case in self.cases]
        return Choice(tag, options) if len(options) > 1 else options[0]


def _nesting(shape: Shape) -> int:
    if isinstance(shape, Cases):
        return 1 + max(map(_nesting, shape.cases), default=0)
    return max(map(_nesting, shape.children), default=0) if isinstance(shape, Container) else 0


def _alike(options: Sequence[object]) -> list[object]:
    """Those of a class that has too many to compile each on its own."""
    counts = Counter(map(type, options))
    return [option for option in options if counts[type(option)] > _MAX_OBJECTS]


def _widened(case: Shape, option: object) -> Shape | None:
    """The case, changed as needed to hold `option` too. None if that needs a case of its own."""
    if isinstance(case, Same):
        return case if is_same(case.value, option) else None
    wider = case.admit(option) if isinstance(case, BoundShape) else case
    return None if isinstance(wider, Cases) else wider


def _position(cases: Sequence[Shape], option: object) -> int | None:
    widened = [_widened(case, option) for case in cases]
    fitting = (at for at, case in enumerate(cases) if widened[at] is case)
    return next(fitting, next((at for at, wider in enumerate(widened) if wider), None))


def _with_case(cases: list[Shape], option: object) -> list[Shape]:
    """An array that joins others by identity keeps its own shape known."""
    among_arrays = any(isinstance(case, Same) and isinstance(case.value, Composite) for case in cases)
    is_constant = _is_case(option) and not _is_new(option) and not isinstance(option, Composite)
    if is_constant or option is None or (among_arrays and _is_case(option) and isinstance(option, Composite)):
        return [*cases, Same(option)]
    case = Same(option).loosened()
    return [*cases, Same(option)] if isinstance(case, Cases) else _absorbed(cases, case)


def _absorbed(cases: list[Shape], new: Any) -> list[Shape]:
    """`cases` and a new one, which takes in those that it can hold."""
    kept: list[Shape] = []
    for case in cases:
        if isinstance(case, Same):
            wider = _widened(new, case.value)
        else:
            wider = new.merged(case) if type(new) is type(case) is Numbers else None
        kept, new = (kept, wider) if wider else ([*kept, case], new)
    return [*kept, new]


def _is_case(value: object) -> bool:
    if value is None or isinstance(value, Reference | Text | Handle | Allocated) or is_complex(value):
        return False
    return isinstance(value, enum.Enum) or not (kind_of(value) or pytrees.split(value))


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
