"""How numbers and arrays cross a join under NumPy's rules."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bytecode_frontend.dialects.language import Dialect
from bytecode_frontend.evaluation.leaf_shapes import (
    BoundShape,
    Clash,
    Numbers,
    chosen,
    known_weakness,
    options_of,
)
from bytecode_frontend.evaluation.shapes import Cases, Maybe, Parts
from bytecode_frontend.evaluation.variables import Unjoinable
from bytecode_frontend.values.arithmetic import ir_of, number_kind
from bytecode_frontend.values.context import current
from bytecode_frontend.values.deferred import is_run_time
from bytecode_frontend.values.join_shape import Copies, Shape
from bytecode_frontend.values.kinds import IR_TYPES, Kind, f64, i64
from bytecode_frontend.values.numbers import Number, kind_of
from lowering.ir.nodes import Const, Input, Region, Space, Value
from lowering.ir.types import BOOL, Type
from luisa_lang.dropin import arrays, lengths, scratch
from luisa_lang.dropin.arrays import NumpyView
from luisa_lang.dropin.expressions import arrays_may_overlap
from luisa_lang.dropin.refusals import needs_host
from luisa_lang.jit import scalars
from luisa_lang.jit.complexes import Complex, is_complex, parts, to_complex

_MAX_COPIED = 64
_MAX_CASES = 8
_LARGEST = {16: 65504.0, 32: 3.4e38}


class Scalars(Numbers):
    """A Python number that the others' type cannot hold, as in `best = 10**18`, widens it."""

    def __init__(
        self, dialect: Dialect, kind: Kind, is_weak: bool | None, is_complex: bool, known: tuple[Any, ...]
    ) -> None:
        super().__init__(kind, False if is_complex else is_weak)
        self._dialect, self._is_complex, self._known = dialect, is_complex, known

    @classmethod
    def of(cls, dialect: Dialect, value: Any) -> Scalars:
        kind = number_kind(parts(value)[0])
        return cls(dialect, kind, known_weakness([value]), is_complex(value), _known([value]))

    @property
    def types(self) -> list[Type]:
        return super().types * (1 + self._is_complex)

    def admit(self, value: Any) -> Shape | None:
        options = options_of(value)
        if not all(map(scalars.is_scalar, options)):
            return None
        kinds = [number_kind(parts(option)[0]) for option in options]
        has_complex, known = (
            self._is_complex or any(map(is_complex, options)),
            (*self._known, *_known(options)),
        )
        kind = functools.reduce(self._dialect.promote, kinds + [float] * has_complex, self.kind)
        if not all(_holds(IR_TYPES[kind], number) for number in known):
            kind = f64 if IR_TYPES[kind].is_float else i64
        wider = Scalars(self._dialect, kind, known_weakness(options, self.is_weak), has_complex, known)
        if (kind, wider.is_weak, has_complex) == (self.kind, self.is_weak, self._is_complex):
            self._known = known
            return self
        return wider

    def send(self, value: Any, copies: Copies) -> list[Value]:
        return (
            [*map(ir_of, parts(to_complex(value, self.kind)))]
            if self._is_complex
            else super().send(value, copies)
        )

    def receive(self, values: Iterator[Value]) -> Any:
        real = super().receive(values)
        return Complex(real, super().receive(values)) if self._is_complex else real


def _known(values: list[Any]) -> tuple[Any, ...]:
    return tuple(value for value in values if kind_of(value) in (int, float) and not is_run_time(value))


def _holds(type: Type, number: Any) -> bool:
    if type.is_float:
        return type.bits == 64 or not _LARGEST[type.bits] < abs(number) < math.inf
    return bool(type.min <= number <= type.max) or (type.bits == 64 and type.is_signed)


@dataclass(eq=False)
class Arrays(BoundShape):
    """As usual, until a loop turns out to carry an array that each pass makes anew."""

    usual: Shape
    seen: list[NumpyView]

    @classmethod
    def of(cls, value: Any) -> Arrays:
        """One whose layout no path computes stays itself, so that its shape stays known."""
        options = options_of(value)
        return cls(Cases.of(options) if len(options) > 1 or _is_fixed(value) else Parts.of(value), options)

    @property
    def types(self) -> list[Type]:
        return self.usual.types

    @property
    def noun(self) -> str:
        return "an array"

    def admit(self, value: Any) -> Shape | None:
        options = options_of(value)
        if not all(isinstance(option, NumpyView) for option in options):
            return None
        if any(getattr(view._place_.region, "is_discarded", False) for view in self.seen):
            return _contents_for([*self.seen, *options])
        wider = self.usual.widen(value)
        if isinstance(wider, Clash) or (isinstance(wider, Cases) and len(wider.options) > _MAX_CASES):
            return _too_varied(options)
        return self if wider is self.usual else Arrays(wider, self.seen + options)

    def send(self, value: Any, copies: Copies) -> list[Value]:
        return self.usual.send(value, copies)

    def receive(self, values: Iterator[Value]) -> Any:
        return self.usual.receive(values)


@dataclass(eq=False)
class Contents(BoundShape):
    """A short array goes as its elements. So that no write can tell, the copy and its sources take none."""

    shape: list[Any]
    dtype: np.dtype[Any]
    argument: NumpyView | None  # which it may still be, and must then be again when it is handed back
    made: set[Region] = field(default_factory=set)  # the scratch arrays that it has copied

    @property
    def types(self) -> list[Type]:
        count = math.prod(self.shape) * (1 + (self.dtype.kind == "c"))
        return [BOOL, *[IR_TYPES[scalars.kind_for(self.dtype)]] * count]

    @property
    def noun(self) -> str:
        return "an array"

    def admit(self, value: Any) -> Shape | None:
        views = options_of(value)
        if not all(isinstance(view, NumpyView) for view in views):
            return None
        is_like = all(_exact_shape(view) == self.shape and view.dtype == self.dtype for view in views)
        return (
            self
            if is_like and all(_argument_in(view) in (None, id(self.argument)) for view in views)
            else _too_varied(views)
        )

    def send(self, value: Any, copies: Copies) -> list[Value]:
        count, rows = 1 + (self.dtype.kind == "c"), []
        for view in options_of(value):
            is_argument = view.original[0] if view.original else view is self.argument
            self.made |= {view._place_.region} if view._place_.region.space is Space.LOCAL else set()
            items = _freeze(view).elements(self.shape)
            rows.append([is_argument, *(part for item in items for part in parts(item)[:count])])
        return [ir_of(chosen(value, list(column))) for column in zip(*rows, strict=True)]

    def receive(self, values: Iterator[Value]) -> Any:
        is_argument = Number(next(values), bool)
        numbers = (Number(next(values), scalars.kind_for(self.dtype)) for _ in self.types[1:])
        items = [Complex(real, next(numbers)) if self.dtype.kind == "c" else real for real in numbers]
        copy = scratch.from_items(items, self.shape, self.dtype)
        copy.original = None if self.argument is None else (is_argument, self.argument)
        return _freeze(copy)


def refuse_twins(shapes: Iterable[Shape]) -> None:
    """Two variables with one array would get a copy each."""
    inner = (shape.bound if isinstance(shape, Maybe) else shape for shape in shapes)
    made = [region for shape in inner if isinstance(shape, Contents) for region in shape.made]
    if len(set(made)) < len(made):
        raise needs_host("two variables carry one new array to the loop's next pass")


def _contents_for(views: list[NumpyView]) -> Shape:
    shape = _exact_shape(views[0])
    arguments = [view.original[1] if view.original else view for view in views if _argument_in(view)]
    is_short = None not in shape and math.prod(shape) <= _MAX_COPIED
    if not is_short or not all(map(_is_fixed, arguments)) or (arguments and arrays_may_overlap()):
        return _too_varied(views)
    contents: Shape = Contents(shape, views[0].dtype, arguments[0] if arguments else None)
    for view in views:
        contents = contents.widen(view)
    return contents


def _too_varied(views: list[NumpyView]) -> Shape:
    def error(name: str) -> Exception:
        cause = f"{name} is another array on each pass, and not a new one of up to {_MAX_COPIED} elements"
        return needs_host(cause)

    return Clash(Unjoinable(error))


def _exact_shape(view: NumpyView) -> list[Any]:
    return [lengths.exact(length, _MAX_COPIED) for length in view.shape]


def _argument_in(view: NumpyView) -> int | None:
    """The id of the host's array that it may be."""
    if view.original:
        return id(view.original[1])
    return id(view) if view._place_.region.space is Space.GLOBAL else None


def _is_fixed(view: NumpyView) -> bool:
    """Whether no path computes its layout."""
    _, (place, *numbers) = view._flatten_()
    return all(isinstance(x, Const | Input) for x in (place.offset, *(number.raw_ir for number in numbers)))


def _freeze(view: NumpyView) -> NumpyView:
    region = view._place_.region
    current().journal.append(functools.partial(setattr, region, "read_only", region.read_only))
    region.read_only = region.read_only or arrays.CARRIED
    return view
