"""How numbers and arrays cross a join under NumPy's rules."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bytecode_frontend.evaluation.dialects import Dialect
from bytecode_frontend.evaluation.shapes import (
    Cases,
    Clash,
    Copies,
    Numbers,
    Plain,
    Shape,
    View,
    chosen,
    options_of,
)
from bytecode_frontend.evaluation.variables import Conflict
from bytecode_frontend.values.arithmetic import ir_of, number_kind
from bytecode_frontend.values.context import current
from bytecode_frontend.values.deferred import is_run_time
from bytecode_frontend.values.numbers import IR_TYPES, Kind, Number, f64, i64, kind_of
from lowering.ir.nodes import Const, Input, Value
from lowering.ir.types import Type
from luisa_lang.dropin import arrays, lengths, scalars, scratch
from luisa_lang.dropin.arrays import NumpyView
from luisa_lang.dropin.complexes import Complex, is_complex, parts, to_complex
from luisa_lang.dropin.refusals import needs_host

_MAX_COPIED = 64
_LARGEST = {16: 65504.0, 32: 3.4e38}


class Scalars(Numbers):
    """A Python number that the others' type cannot hold, as in `best = 10**18`, widens it."""

    def __init__(self, dialect: Dialect, kind: Kind, is_complex: bool, known: tuple[Any, ...]) -> None:
        super().__init__(kind)
        self._dialect, self._is_complex, self._known = dialect, is_complex, known

    @classmethod
    def of(cls, dialect: Dialect, value: Any) -> Scalars:
        return cls(dialect, number_kind(parts(value)[0]), is_complex(value), _known([value]))

    @property
    def types(self) -> list[Type]:
        return [IR_TYPES[self.kind]] * (1 + self._is_complex)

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
        if (kind, has_complex) == (self.kind, self._is_complex):
            self._known = known
            return self
        return Scalars(self._dialect, kind, has_complex, known)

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
class Arrays(Plain):
    """As usual, until a loop turns out to carry an array that each pass makes anew."""

    usual: Shape
    seen: list[NumpyView]

    @classmethod
    def of(cls, value: Any) -> Arrays:
        """One whose layout no path computes stays itself, so that its shape stays known."""
        options = options_of(value)
        _, place, numbers = options[0]._parts()
        is_fixed = all(
            isinstance(x, Const | Input) for x in (place.offset, *(number._ir for number in numbers))
        )
        return cls(Cases(options) if is_fixed or len(options) > 1 else View(value), options)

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
        if any(getattr(view._place.region, "is_discarded", False) for view in self.seen):
            shape: Shape = Contents([*map(lengths.exact, options[0].shape)], options[0].dtype)
            for view in [*self.seen, value]:
                shape = shape.widen(view)
            return shape
        wider = self.usual.widen(value)
        return (
            self
            if wider is self.usual
            else wider
            if isinstance(wider, Clash)
            else Arrays(wider, self.seen + options)
        )

    def send(self, value: Any, copies: Copies) -> list[Value]:
        return self.usual.send(value, copies)

    def receive(self, values: Iterator[Value]) -> Any:
        return self.usual.receive(values)


@dataclass(eq=False)
class Contents(Plain):
    """A short array goes as its elements. So that no write can tell, the copy and its sources take none."""

    shape: list[Any]
    dtype: np.dtype[Any]

    @property
    def types(self) -> list[Type]:
        count = math.prod(self.shape) * (1 + (self.dtype.kind == "c"))
        return [IR_TYPES[scalars.kind_for(self.dtype)]] * count

    @property
    def noun(self) -> str:
        return "an array"

    def admit(self, value: Any) -> Shape | None:
        views = options_of(value)
        if not all(isinstance(view, NumpyView) for view in views):
            return None
        is_short = None not in self.shape and math.prod(self.shape) <= _MAX_COPIED
        if is_short and all(
            [*map(lengths.exact, x.shape)] == self.shape and x.dtype == self.dtype for x in views
        ):
            return self
        error = needs_host("", [view.bounds for view in views])

        def named(name: str) -> Exception:
            error.cause = (
                f"{name} is a new array on each pass, which must be short, and of one shape and dtype"
            )
            return error

        return Clash(Conflict(named))

    def send(self, value: Any, copies: Copies) -> list[Value]:
        count = 1 + (self.dtype.kind == "c")
        rows = [
            [part for item in _freeze(view).elements(self.shape) for part in parts(item)[:count]]
            for view in options_of(value)
        ]
        return [ir_of(chosen(value, list(column))) for column in zip(*rows, strict=True)]

    def receive(self, values: Iterator[Value]) -> Any:
        numbers = (Number(next(values), scalars.kind_for(self.dtype)) for _ in self.types)
        items = [Complex(real, next(numbers)) if self.dtype.kind == "c" else real for real in numbers]
        return _freeze(scratch.from_items(items, self.shape, self.dtype))


def _freeze(view: NumpyView) -> NumpyView:
    region = view._place.region
    current().journal.append(functools.partial(setattr, region, "read_only", region.read_only))
    region.read_only = region.read_only or arrays.CARRIED
    return view
