"""Run-time numbers, and how to take any number apart into its kind and its value."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeGuard

import numpy as np

from bytecode_frontend.values.context import Symbolic, current
from bytecode_frontend.values.kinds import (
    IR_TYPES,
    WEAK,
    AnyNumber,
    Kind,
    Operators,
    Scalar,
    boolean,
    kind_for_dtype,
)
from lowering.ir import types
from lowering.ir.nodes import Value


class Number(Operators, Symbolic):
    """A number that is known only at run time."""

    __slots__ = ("is_weak", "kind", "raw_ir")

    def __init__(self, ir: Value, kind: Kind, is_weak: bool | Number = False) -> None:
        self.raw_ir, self.kind = ir, kind  # `raw_ir` may be narrower than the kind: see `ir`
        self.is_weak = is_weak
        """Whether CPython would hold a Python number here, though the kind is a typed one.

        So it is for `math.sqrt` of an f32, and on some paths for `0` that has been joined with an i32.
        """

    @property
    def words(self) -> list[Value]:
        """What must be passed for it."""
        return [self.ir, *(self.is_weak.words if isinstance(self.is_weak, Number) else ())]

    def rebuilt(self, words: Iterator[Value]) -> Number:
        """A number like this one, from what was passed."""
        ir, is_weak = next(words), self.is_weak
        return Number(ir, self.kind, is_weak.rebuilt(words) if isinstance(is_weak, Number) else is_weak)

    @property
    def ir(self) -> Value:
        """A narrower input is widened where it is used, as the place that declared it may not dominate."""
        type = IR_TYPES[self.kind]
        return self.raw_ir if self.raw_ir.type is type else current().builder.convert(self.raw_ir, type)

    def is_same_value(self, other: Number) -> bool:
        """Whether both are one SSA value of one kind. Unlike a comparison of `ir`, this emits nothing."""
        return self.raw_ir is other.raw_ir and self.kind is other.kind

    @property
    def host_kind(self) -> Kind:
        """Its class when CPython runs the code."""
        return self.kind if self.is_weak is not True else float if IR_TYPES[self.kind].is_float else int

    @property
    def type_name(self) -> str:
        return self.kind.__name__

    def describe(self) -> str:
        return f"a run-time {self.kind.__name__}"


def _is_numpy_scalar(value: object) -> TypeGuard[np.generic]:
    """Some of NumPy's functions of numbers give an array without dimensions."""
    return isinstance(value, np.generic) or (type(value) is np.ndarray and not value.ndim)


def kind_of(value: object) -> Kind | None:
    """None for anything but a number."""
    kind = type(value)
    if kind in IR_TYPES:
        return kind
    if isinstance(value, Number):
        return value.kind
    if _is_numpy_scalar(value):
        return kind_for_dtype(value.dtype)
    if isinstance(value, boolean):
        return bool
    return int if isinstance(value, int) else float if isinstance(value, float) else None


def raw_of(value: object) -> types.Scalar:
    """The Python number inside a compile-time number."""
    if isinstance(value, Scalar):
        return value.raw
    return value.item() if _is_numpy_scalar(value) else value


def make(kind: Kind, raw: object) -> AnyNumber:
    """A compile-time number, from a Python number that is already in its range."""
    if kind in WEAK:
        return raw
    scalar = object.__new__(kind)
    scalar.raw = raw
    return scalar


def from_numpy(value: Any) -> Any:
    """A NumPy scalar as the typed number of its dtype. Anything else is left alone."""
    kind = kind_of(value) if isinstance(value, np.generic) else None
    return make(kind, value.item()) if kind else value
