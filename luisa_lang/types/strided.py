"""Arrays of run-time shape: how they are indexed, on the host and in kernels alike."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any, NamedTuple, Self

from bytecode_frontend.errors import CompileError, catchable
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast, fault_if, ir_of, run_time, select
from bytecode_frontend.values.deferred import is_run_time
from bytecode_frontend.values.indexing import Indexable, KernelArray, checked_index
from bytecode_frontend.values.kinds import IR_TYPES, AnyNumber, Kind, Numeric, i32, i64
from bytecode_frontend.values.numbers import Number, kind_of
from bytecode_frontend.values.places import KernelPlace, Place, Storage
from bytecode_frontend.values.scalar_math import python_extremum
from bytecode_frontend.values.text import noun
from lowering.analysis.facts import OFFSET_SLACK
from lowering.ir.nodes import Const, Input, Region, Space
from lowering.ir.types import I32, I64
from luisa_lang.types import layout
from luisa_lang.types.layout import Element
from luisa_lang.types.ndarrays import copied_dtype
from luisa_lang.types.vector import Vector

runs_natively(__name__)


class Strided(Indexable):
    __slots__ = ()
    element: Element
    shape: tuple[AnyNumber, ...]
    strides: tuple[AnyNumber, ...]  # in bytes
    _place_: Place

    def _position(self, index: object, axis: int) -> AnyNumber:
        return checked_index(index, self.shape[axis])

    def _offset(self, position: Numeric, axis: int) -> AnyNumber:
        return position * self.strides[axis]

    def _part(self, place: object, shape: tuple[Numeric, ...], strides: tuple[Numeric, ...]) -> Any:
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> AnyNumber:
        return math.prod(self.shape)

    def _length_(self) -> AnyNumber:
        if not self.shape:
            raise TypeError("an array without dimensions has no length")
        return self.shape[0]

    def _select(self, key: object) -> tuple[Place, list[tuple[Any, Any]]]:
        """Where the chosen part starts, and the length and stride of each axis that is left."""
        parts = key if isinstance(key, tuple) else (key,)
        indices = [index for part in parts for index in (part if isinstance(part, Vector) else (part,))]
        if len(indices) > self.ndim:
            cause = f"{len(indices)} indices were given for an array of {self.ndim} dimension(s)"
            if len(indices) > len(parts):
                vector = next(part for part in parts if isinstance(part, Vector))
                cause += f"; {noun(vector)} counts as {len(vector)}, so use its .x or .xy"
            raise IndexError(cause)
        offsets, axes = [], []
        for axis, index in enumerate(indices):
            if isinstance(index, slice):
                first, count, step = span_of(index, self.shape[axis])
                offsets.append(self._offset(first, axis))
                axes.append((count, self.strides[axis] * step))
            else:
                offsets.append(self._offset(self._position(index, axis), axis))
        place = (
            self._place_.indexed(functools.reduce(operator.add, offsets), None) if offsets else self._place_
        )
        return place, axes + list(zip(self.shape, self.strides, strict=True))[len(indices) :]

    def _locate_(self, key: object) -> tuple[Element, Place]:
        place, axes = self._select(key)
        if axes:
            raise TypeError(
                f"this needs one element, so give an index for each of the {self.ndim} dimension(s)"
            )
        return self.element, place

    def __getitem__(self, key: object) -> Any:
        place, axes = self._select(key)
        return self._part(place, *zip(*axes, strict=True)) if axes else layout.load(self.element, place)

    def __setitem__(self, key: object, value: object) -> None:
        layout.store(*self._locate_(key), value)


def span_of(index: slice, length: Numeric) -> tuple[AnyNumber, AnyNumber, AnyNumber]:
    """A slice's first position, its count and its step."""
    if index.start is index.stop is index.step is None:
        return 0, length, 1
    step, is_forward = index.step, True
    if is_run_time(step) and not IR_TYPES[step.kind].is_float:
        step = cast(step, int)
        fault_if(
            step <= 0,
            lambda: catchable(ValueError(f"a slice's run-time step must be positive, not {step}"), False),
        )
    elif (step := 1 if step is None else operator.index(step)) == 0:
        raise ValueError("slice step cannot be zero")
    else:
        is_forward = step > 0
    low, high = (0, length) if is_forward else (-1, length - 1)

    def limited(bound: object, default: object) -> Any:
        if bound is None:
            return default
        if not (kind := kind_of(bound)) or IR_TYPES[kind].is_float:
            raise TypeError("slice indices must be integers or None")
        bound = cast(bound, int)
        return python_extremum(
            python_extremum(select(bound < 0, bound + length, bound), low, True), high, False
        )

    first = limited(index.start, low if is_forward else high)
    last = limited(index.stop, high if is_forward else low)
    count = python_extremum((last - first + step - (1 if is_forward else -1)) // step, 0, True)
    return select(count > 0, first, 0), count, step


class ArrayType(NamedTuple):
    """What a kernel is compiled for. The rest of an array's description is passed at launch."""

    element: Element
    strides: tuple[int | None, ...]  # None if it is passed
    is_writable: bool
    offsets: Kind  # i32 if every byte is within 2^31 of the first element
    positions: Kind  # i32 if every dimension is below 2^31
    is_owned: bool = False  # see `lc.owned`


class KernelView(Strided, KernelArray):
    __slots__ = ("_form", "_place_", "element", "shape", "strides")
    _place_: KernelPlace

    def __init__(
        self, form: ArrayType, place: KernelPlace, shape: tuple[Numeric, ...], strides: tuple[Numeric, ...]
    ) -> None:
        self._form, self._place_, self.element = form, place, form.element
        self.shape, self.strides = tuple(map(run_time, shape)), strides

    @classmethod
    def declare(cls, form: ArrayType, name: str) -> tuple[KernelView, list[Input | Region]]:
        region = Storage(
            Space.GLOBAL, name, read_only="" if form.is_writable else f"`{name}`, a read-only array"
        )
        length_type, stride_type = IR_TYPES[form.positions], IR_TYPES[form.offsets]
        lengths = [
            Input(length_type, f"{name}.shape[{n}]", (0, length_type.max)) for n in range(len(form.strides))
        ]
        strides = [
            Input(stride_type, f"{name}.strides[{n}]")
            for n, known in enumerate(form.strides)
            if known is None
        ]
        region.strides, region.is_owned = strides, form.is_owned
        numbers = [Number(length, int) for length in lengths]
        numbers += [Number(stride, form.offsets) for stride in strides]
        view = cls._assembled(form, [KernelPlace(region, Const(stride_type, 0)), *numbers])
        return view, [region, *lengths, *strides]

    @property
    def dtype(self) -> Any:
        return copied_dtype(self.element)

    def _position(self, index: object, axis: int) -> AnyNumber:
        kind = kind_of(index)
        if (
            self._form.positions is i64
            and kind
            and IR_TYPES[kind].is_integer
            and IR_TYPES[kind].bits <= I32.bits
        ):
            cause = f"this array has a dimension of 2^31 or more, which an {kind.__name__} index cannot cover"
            raise CompileError(cause, "Compute the index in 64 bits, starting from lc.i64(...).")
        return checked_index(index, self.shape[axis], self._form.positions)

    def _offset(self, position: Numeric, axis: int) -> AnyNumber:
        return cast(run_time(position), self._form.offsets) * cast(self.strides[axis], self._form.offsets)

    def _part(self, place: Any, shape: tuple[Numeric, ...], strides: tuple[Numeric, ...]) -> KernelView:
        return type(self)(self._form, place, shape, strides)

    def _regions_(self) -> list[Storage]:
        return [self._place_.region]

    def _flatten_(self) -> tuple[ArrayType, list[Any]]:
        known = tuple(None if isinstance(stride, Number) else stride for stride in self.strides)
        passed = [stride for stride in self.strides if isinstance(stride, Number)]
        return self._form._replace(strides=known), [self._place_, *self.shape, *passed]

    def _rebuild_(self, parts: list[Any]) -> Self:
        return self._assembled(self._flatten_()[0], parts)

    @classmethod
    def _assembled(cls, form: ArrayType, parts: list[Any]) -> Self:
        place, *numbers = parts
        passed = iter(numbers[len(form.strides) :])
        strides = tuple(next(passed) if known is None else known for known in form.strides)
        return cls(form, place, tuple(numbers[: len(strides)]), strides)

    def __bool__(self) -> bool:  # type: ignore[override]
        raise TypeError("an array is neither true nor false; test an element, or its length")

    def __repr__(self) -> str:
        raise TypeError("a kernel cannot print a whole array; print its elements")


def words_of(region: Storage, first: Numeric = 0) -> KernelView:
    """For a library's own memory, whose indices need no checks."""
    return _Words(
        ArrayType(i64, (8,), True, i64, i64), KernelPlace(region, ir_of(first * 8)), (I64.max,), (8,)
    )


class _Words(KernelView):
    __slots__ = ()

    def _position(self, index: object, axis: int) -> AnyNumber:
        return index


def offset_kind(reach: int) -> Kind:
    return i32 if reach + OFFSET_SLACK <= I32.max else i64


def dense_strides(shape: tuple[int, ...], size: int) -> tuple[int, ...]:
    strides = []
    for length in reversed(shape):
        strides.append(size)
        size *= max(length, 1)
    return tuple(reversed(strides))
