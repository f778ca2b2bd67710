"""Arrays in compiled loops: views of the host's, a thread's scratch space, and expressions of both."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.machine import machine
from bytecode_frontend.evaluation.sequences import NumberList
from bytecode_frontend.evaluation.shapes import is_same
from bytecode_frontend.values.arithmetic import cast, fault_if, ir_of
from bytecode_frontend.values.context import Symbolic, current
from bytecode_frontend.values.deferred import is_run_time
from bytecode_frontend.values.markers import runs_natively
from bytecode_frontend.values.numbers import IR_TYPES, f32, f64, i32, kind_of, numpy_bool
from bytecode_frontend.values.places import MAX_LOCAL_BYTES, KernelPlace, Storage
from lowering.ir.nodes import Input, Region, Space
from luisa_lang.dropin import lengths, scalars, whole
from luisa_lang.dropin.complexes import Complex
from luisa_lang.dropin.formulas import at_call, distance
from luisa_lang.dropin.refusals import needs_host
from luisa_lang.types import layout
from luisa_lang.types.layout import Compound, Element
from luisa_lang.types.strided import Form, KernelView, dense_strides, span_of
from luisa_lang.types.struct import element_for, struct

runs_natively(__name__)

CARRIED = "an array that a loop carries from pass to pass, once the loop has made a new one"


@struct
class _Complex64:
    real: f32
    imag: f32


@struct
class _Complex128:
    real: f64
    imag: f64


COMPLEX_ELEMENTS: dict[np.dtype[Any], Element] = {np.dtype("c8"): _Complex64, np.dtype("c16"): _Complex128}
_COMPLEX_DTYPES = {element: dtype for dtype, element in COMPLEX_ELEMENTS.items()}


def element_of(dtype: np.dtype[Any]) -> Element:
    return COMPLEX_ELEMENTS.get(dtype) or element_for(dtype)


def dtype_of_element(element: Element) -> np.dtype[Any]:
    return _COMPLEX_DTYPES.get(element) or layout.dtype_of(element)


class Axis(NamedTuple):
    """How an axis of a view runs along one of its whole array's."""

    of_whole: int
    first: Any = 0
    step: int = 1
    bound: Any = None  # on its length, known at the call


class Methods:
    """Each is NumPy's function of the same name."""

    __slots__ = ()
    dtype: Any
    bounds: Any
    advice = ""

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return lambda *args, **kwargs: machine().call(getattr(np, name), self, *args, **kwargs)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        raise needs_host(f"a compiled loop does not have an array's `{name}`", [self.bounds])

    def flatten(self) -> NumpyView:
        source = operand(self)
        bound = None if any(bound is None for bound in source.bounds) else math.prod(source.bounds)
        result: NumpyView = machine().call(
            whole.flatten, scratch((source.size,), self.dtype, (bound,)), Reader(source)
        )
        return result

    def astype(self, dtype: Any) -> Expression:
        dtype = np.dtype(dtype)
        return combine(lambda x: scalars.as_dtype(x, dtype), dtype, [self])


_METHODS = {"sum", "prod", "min", "max", "mean", "var", "std", "any", "all", "argmin", "argmax"}
_METHODS |= {"copy", "dot", "clip", "conj", "conjugate", "searchsorted"}


class NumpyView(Methods, KernelView):
    """It remembers how it lies in its whole array, unless it has been through a join."""

    __slots__ = ("_axes", "_fixed")
    host_type = np.ndarray

    def __init__(
        self, form: Form, place: KernelPlace, shape: tuple[Any, ...], strides: tuple[Any, ...]
    ) -> None:
        super().__init__(form, place, shape, strides)
        self._axes = [Axis(number) for number in range(len(shape))]
        self._fixed: dict[int, Any] | None = None  # the indices along the whole array's other axes

    @classmethod
    def declare(cls, form: Form, name: str) -> tuple[KernelView, list[Input | Region]]:
        view, inputs = super().declare(form, name)
        assert isinstance(view, NumpyView)
        view._fixed = {}
        return view, inputs

    @classmethod
    def of(cls, view: KernelView) -> NumpyView:
        return view if isinstance(view, NumpyView) else cls(view._form, view._place, view.shape, view.strides)

    @property
    def dtype(self) -> Any:
        return dtype_of_element(self.element)

    @property
    def bounds(self) -> tuple[Any, ...]:
        known = map(at_call, self.shape)
        return tuple(axis.bound if n is None else n for axis, n in zip(self._axes, known, strict=True))

    @property
    def T(self) -> NumpyView:
        view = self._part(self._place, self.shape[::-1], self.strides[::-1])
        return self._derive(view, self._axes[::-1], self._fixed)

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self) -> None:
        if self.ndim != 1:
            raise needs_host("a compiled loop sorts only arrays of one dimension", [self.bounds])
        machine().call(whole.sort, self)

    @staticmethod
    def _derive(view: Any, axes: list[Axis], fixed: dict[int, Any] | None) -> NumpyView:
        assert isinstance(view, NumpyView)
        view._axes, view._fixed = axes, fixed
        return view

    def _expanded(self, key: Any) -> tuple[Any, ...]:
        given = key if isinstance(key, tuple) else (key,)
        for position, part in enumerate(given):
            if part is Ellipsis:
                return (
                    *given[:position],
                    *[slice(None)] * (self.ndim + 1 - len(given)),
                    *given[position + 1 :],
                )
        for part in given:
            if (
                part is None
                or is_array(part)
                or isinstance(part, list)
                or kind_of(part) in (bool, numpy_bool)
            ):
                raise needs_host("a compiled loop indexes only with integers and slices", [self.bounds])
        return given

    def _find(self, key: Any) -> KernelPlace | NumpyView:
        """An element's place, or a view."""
        key = self._expanded(key)
        place, left = self._select(key)
        assert isinstance(place, KernelPlace)
        fixed, axes = dict(self._fixed or {}), []
        for axis, length, part in zip(self._axes, self.shape, key, strict=False):
            if isinstance(part, slice):
                first, _, step = span_of(part, length)
                bound = _slice_bound(part, step)
                bound = (
                    bound if bound is not None else axis.bound if at_call(length) is None else at_call(length)
                )
                axes.append(Axis(axis.of_whole, axis.first + first * axis.step, axis.step * step, bound))
            elif kind_of(part):
                fixed[axis.of_whole] = axis.first + cast(part, int) * axis.step
        is_known = self._fixed is not None and all(isinstance(p, slice) or kind_of(p) for p in key)
        if left:
            view = self._part(place, *zip(*left, strict=True))
            return self._derive(view, [*axes, *self._axes[len(key) :]], fixed) if is_known else view  # type: ignore[return-value]
        return (
            replace(place, indices=tuple(ir_of(fixed[axis]) for axis in sorted(fixed))) if is_known else place
        )

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self._field(key)
        if is_array(key) and key.dtype.kind in "iu" and self.ndim == 1:
            gathered = combine(self.__getitem__, self.dtype, [key])
            gathered.sources.append((self, False))
            return gathered
        found = self._find(key)
        return found if isinstance(found, NumpyView) else self._load(found)

    def _load(self, place: KernelPlace) -> Any:
        value = layout.load(self.element, place)
        if self.element in _COMPLEX_DTYPES:
            return Complex(value.real, value.imag)
        return cast(value, numpy_bool) if self.element is bool else value

    def _field(self, name: str) -> NumpyView:
        fields = getattr(self.element, "_fields", {})
        if name not in fields:
            raise ValueError(f"no field of name {name}")
        form, place = self._form._replace(element=fields[name].element), self._place.at(fields[name].offset)
        return self._derive(NumpyView(form, place, self.shape, self.strides), self._axes, self._fixed)

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._place.region.read_only == CARRIED:
            raise needs_host(f"a compiled loop cannot change {CARRIED}")
        found = self._field(key) if isinstance(key, str) else self._find(key)
        if isinstance(found, NumpyView):
            found._assign(value)
        elif self.element in _COMPLEX_DTYPES:
            value = scalars.as_dtype(value, self.dtype)
            layout.load(self.element, found)._update([value.real, value.imag])
        else:
            is_number = not issubclass(self.element, Compound)
            layout.store(self.element, found, scalars.as_dtype(value, self.dtype) if is_number else value)

    def _assign(self, value: Any) -> None:
        source = operand(value)
        if is_array(source):
            if (
                isinstance(source, NumpyView)
                and source._is_aligned_with(self)
                and source._place.is_same(self._place)
            ):
                return  # as the second half of `a[i] += b`
            if any(self._may_overtake(view, is_aligned) for view, is_aligned in _sources(source, self.shape)):
                source = stored(source)
        machine().call(whole.assign, self, Reader(source, self.shape))

    def _may_overtake(self, view: NumpyView, is_aligned: bool) -> bool:
        """Whether storing elements one by one could change one of `view`'s before it is read."""
        own, other = self._place.region, view._place.region
        if own is other:
            return not (is_aligned and view._is_aligned_with(self))
        return own.space is other.space is Space.GLOBAL and getattr(machine().dialect, "arrays_overlap", True)

    def _is_aligned_with(self, other: NumpyView) -> bool:
        """Each element of either is then the other's at the same position, or is not the other's at all."""
        if self._place.is_same(other._place) and len(self.strides) == len(other.strides):
            if all(map(is_same, (*self.shape, *self.strides), (*other.shape, *other.strides))):
                return True
        if self._fixed is None or other._fixed is None or self.ndim != other.ndim:
            return False
        pairs = zip(self._axes, other._axes, strict=True)
        return all(
            (a.of_whole, a.step) == (b.of_whole, b.step) and is_same(a.first, b.first) for a, b in pairs
        )

    def elements(self, shape: Sequence[int]) -> list[Any]:
        """All of them, in order. It must have this shape."""
        offsets = (sum(map(self._offset, at, range(len(at))), i32(0)) for at in np.ndindex(*shape))
        return [self._load(self._place.indexed(offset, None)) for offset in offsets]


def _slice_bound(part: slice, step: int) -> Any:
    """As of the window `[i - 1 : i + 2]`."""
    return (
        distance(part.start, part.stop)
        if step > 0 and is_run_time(part.start) and is_run_time(part.stop)
        else None
    )


@dataclass(eq=False)
class Scratch(Storage):
    is_discarded: bool = False  # with the pass of a loop that made it


def scratch(shape: Sequence[Any], dtype: np.dtype[Any], bounds: Sequence[Any] | None = None) -> NumpyView:
    """A new array in each thread. Every element must be stored before it is read."""
    bounds = [*map(at_call, shape)] if bounds is None else bounds
    if any(bound is None for bound in bounds):
        raise needs_host("the size of an array that a compiled loop makes must be known before the loop")
    element = element_of(dtype)
    room = tuple(map(lengths.capacity, bounds))
    size = math.prod(room) * dtype.itemsize
    if size > MAX_LOCAL_BYTES:
        cause = f"an array that a compiled loop makes can take at most {MAX_LOCAL_BYTES:,} bytes"
        raise needs_host(cause, [bounds])
    shape = [length if (known := lengths.exact(length)) is None else known for length in shape]
    for length, most in zip(shape, room, strict=True):
        fault_if((length < 0) | (length > most), functools.partial(_bad_length, length))
    cells = [
        (at + n, IR_TYPES[kind])
        for at in range(0, size, dtype.itemsize)
        for n, kind in layout.cells_of(element)
    ]
    region = Scratch(Space.LOCAL, size=size, cells=cells)
    current().journal.append(functools.partial(setattr, region, "is_discarded", True))
    strides = dense_strides(room, dtype.itemsize)
    view = NumpyView(Form(element, strides, True, i32, i32), KernelPlace(region), tuple(shape), strides)
    return view._derive(view, [Axis(n, bound=bound) for n, bound in enumerate(bounds)], {})


def _bad_length(length: Any) -> Exception:
    return ValueError(f"a compiled loop cannot make an array of length {length} here")


def from_items(items: Sequence[Any], shape: Sequence[int], dtype: np.dtype[Any]) -> NumpyView:
    view = scratch(shape, dtype)
    for at, item in zip(np.ndindex(*shape), items, strict=True):
        view[at] = item
    return view


def from_sequence(given: Any, dtype: np.dtype[Any] | None = None) -> NumpyView:
    """As `np.array` of nested tuples or lists."""
    shape, items = list[int](), [given]
    while items and all(isinstance(item, tuple | list | NumberList) or is_array(item) for item in items):
        rows = [
            [*map(item.__getitem__, _exact_indices(item))] if is_array(item) else list(item) for item in items
        ]
        if len({len(row) for row in rows}) > 1:
            raise ValueError("the rows of an array must have one length")
        shape, items = [*shape, len(rows[0])], [item for row in rows for item in row]
    dtypes = [np.dtype(scalars.dtype_of(item)) for item in items] or [np.dtype(float)]
    return from_items(items, shape, dtype or np.result_type(*set(dtypes)))


def _exact_indices(array: Any) -> range:
    if (length := lengths.exact(array.shape[0])) is None:
        raise needs_host("a compiled loop can stack only short rows", [array.bounds])
    return range(length)


class Expression(Methods, Symbolic):
    """An array whose elements are computed as they are read. A variable takes a copy of it."""

    type_name = "array"
    __iter__, __len__ = whole.each, whole.length

    def __init__(
        self, shape: Sequence[Any], bounds: Sequence[Any], dtype: np.dtype[Any], item: Callable[[Any], Any]
    ) -> None:
        self.shape, self.bounds, self.dtype, self._item = tuple(shape), tuple(bounds), dtype, item
        self.ndim, self.born = len(shape), current().tick()
        self.sources: list[tuple[NumpyView, bool]] = []
        """Each with whether it is read only at the position of the element that is being computed."""

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def describe(self) -> str:
        return "an array"

    def __getitem__(self, key: Any) -> Any:
        return stored(self)[key]


def is_array(value: object) -> bool:
    return isinstance(value, KernelView | Expression)


def operand(value: Any) -> Any:
    """A number, a `NumpyView` or an `Expression`."""
    if isinstance(value, tuple | list | NumberList):
        return from_sequence(value)
    if isinstance(value, Expression) and any(
        view._place.region.written_at > value.born for view, _ in value.sources
    ):
        cause = "an array is changed after this expression of it, and before the expression is used"
        raise CompileError(cause, "Give the expression to a variable first.")
    return NumpyView.of(value) if isinstance(value, KernelView) else value


class Reader:
    """An operand, broadcast to a shape. Calling it gives the element at a position."""

    def __init__(self, source: Any, shape: Sequence[Any] | None = None) -> None:
        self._source, own = source, getattr(source, "shape", ()) if is_array(source) else ()
        self.shape = tuple(own if shape is None else shape)
        self.ndim, self.size, extra = len(self.shape), math.prod(self.shape), len(self.shape) - len(own)
        if extra < 0:
            raise ValueError(f"an array of {len(own)} dimensions does not fit one of {self.ndim}")
        self._taken: list[int | None] = []  # for each of its axes, which of the position's
        for axis, (length, wanted) in enumerate(zip(own, self.shape[extra:], strict=True), start=extra):
            is_repeated = length is not wanted and lengths.is_one(length) and not lengths.is_one(wanted)
            self._taken.append(None if is_repeated else axis)
            if not is_repeated and length is not wanted:
                lengths.require_equal(length, wanted)

    def __call__(self, position: Sequence[Any]) -> Any:
        source, at = self._source, tuple(0 if axis is None else position[axis] for axis in self._taken)
        return (
            source._item(at) if isinstance(source, Expression) else source[at] if is_array(source) else source
        )


def _sources(array: Any, shape: Sequence[Any]) -> list[tuple[NumpyView, bool]]:
    is_whole = array.ndim == len(shape) and all(
        own is wanted or not lengths.is_one(own) or lengths.is_one(wanted)
        for own, wanted in zip(array.shape, shape, strict=True)
    )
    found = array.sources if isinstance(array, Expression) else [(array, True)]
    return [(view, is_aligned and is_whole) for view, is_aligned in found]


def combine(function: Callable[..., Any], dtype: np.dtype[Any], given: Sequence[Any]) -> Expression:
    """`function` of each position's elements."""
    operands = [*map(operand, given)]
    arrays = [array for array in operands if is_array(array)]
    axes = []
    for back in range(max(array.ndim for array in arrays), 0, -1):
        options = [(array.shape[-back], array.bounds[-back]) for array in arrays if array.ndim >= back]
        long = [option for option in options if not lengths.is_one(option[0])] or options
        axes.append(min(long, key=lambda option: (at_call(option[0]) is None, option[1] is None)))
    shape, bounds = [length for length, _ in axes], [bound for _, bound in axes]
    readers = [Reader(each, shape) for each in operands]
    result = Expression(shape, bounds, dtype, lambda at: function(*(read(at) for read in readers)))
    result.sources = [source for array in arrays for source in _sources(array, shape)]
    return result


def stored(array: Any) -> NumpyView:
    """A copy in scratch space."""
    array = operand(array)
    copy = scratch(array.shape, array.dtype, array.bounds)
    machine().call(whole.assign, copy, Reader(array))
    return copy
