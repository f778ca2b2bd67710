"""An array as a compiled loop sees it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.shapes import is_same
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast, ir_of
from bytecode_frontend.values.deferred import is_run_time
from bytecode_frontend.values.kinds import WEAK, i32, numpy_bool
from bytecode_frontend.values.numbers import kind_of
from bytecode_frontend.values.places import KernelPlace
from bytecode_frontend.values.python_rules import as_element
from lowering.ir.nodes import Input, Region
from luisa_lang.dropin import whole
from luisa_lang.dropin.formulas import at_call, distance
from luisa_lang.dropin.refusals import needs_host
from luisa_lang.jit import scalars
from luisa_lang.jit.complexes import Complex
from luisa_lang.types import layout
from luisa_lang.types.layout import Compound
from luisa_lang.types.strided import ArrayType, KernelView, span_of

runs_natively(__name__)

CARRIED = "an array that a loop carries from pass to pass, once the loop has made a new one"


class Axis(NamedTuple):
    """How an axis of a view runs along one of its whole array's."""

    of_whole: int
    first: Any = 0
    step: Any = 1
    bound: Any = None  # on its length, known at the call


class Methods:
    """Each is NumPy's function of the same name."""

    __slots__ = ()
    dtype: Any
    bounds: Any
    advice = ""

    def __getattr__(self, name: str) -> Any:
        if name in ("real", "imag"):
            return evaluator().call(getattr(np, name), self)
        if name == "flatten":
            return lambda: evaluator().call(np.ndarray.flatten, self)
        if name in _METHODS:
            return lambda *args, **kwargs: evaluator().call(getattr(np, name), self, *args, **kwargs)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        raise needs_host(f"a compiled loop does not have an array's `{name}`")


_METHODS = {"sum", "prod", "min", "max", "mean", "var", "std", "any", "all", "argmin", "argmax"}
_METHODS |= {"copy", "dot", "clip", "conj", "conjugate", "searchsorted", "astype"}


def is_array(value: object) -> bool:
    return isinstance(value, KernelView | Methods)


class NumpyView(Methods, KernelView):
    """It remembers how it lies in its whole array, unless it has been through a join."""

    __slots__ = ("_axes", "_fixed", "original")
    host_type = np.ndarray

    def __init__(
        self, form: ArrayType, place: KernelPlace, shape: tuple[Any, ...], strides: tuple[Any, ...]
    ) -> None:
        super().__init__(form, place, shape, strides)
        self._axes = [Axis(number) for number in range(len(shape))]
        self._fixed: dict[int, Any] | None = None  # the indices along the whole array's other axes
        self.original: tuple[Any, NumpyView] | None = None  # see `joins.Contents`

    @classmethod
    def declare(cls, form: ArrayType, name: str) -> tuple[KernelView, list[Input | Region]]:
        view, inputs = super().declare(form, name)
        assert isinstance(view, NumpyView)
        view._fixed, view._place_.region.shape = {}, view.shape
        return view, inputs

    @classmethod
    def of(cls, view: KernelView) -> NumpyView:
        return (
            view if isinstance(view, NumpyView) else cls(view._form, view._place_, view.shape, view.strides)
        )

    @property
    def dtype(self) -> Any:
        return layout.dtype_of(self.element)

    @property
    def bounds(self) -> tuple[Any, ...]:
        known = map(at_call, self.shape)
        return tuple(axis.bound if n is None else n for axis, n in zip(self._axes, known, strict=True))

    @property
    def T(self) -> NumpyView:
        view = self._part(self._place_, self.shape[::-1], self.strides[::-1])
        return self._derive(view, self._axes[::-1], self._fixed)

    def __getattr__(self, name: str) -> Any:
        """A field is also an attribute, as in an `np.recarray`."""
        is_field = not hasattr(np.ndarray, name) and name in getattr(self.element, "_fields", ())
        return self._field(name) if is_field else super().__getattr__(name)

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self) -> None:
        if self.ndim != 1:
            raise needs_host("a compiled loop sorts only arrays of one dimension")
        evaluator().call(whole.sort, self)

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
                raise needs_host("a compiled loop indexes only with integers and slices")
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
                bound = _slice_bound(part)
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
            return evaluator().call(np.take, self, key)
        found = self._find(key)
        return found if isinstance(found, NumpyView) else self._load(found)

    def _load(self, place: KernelPlace) -> Any:
        if self.dtype.kind == "c":
            return Complex(*place.load_all(self.element._cells_))
        value = layout.load(self.element, place)
        return cast(value, numpy_bool) if self.element is bool else value

    def _field(self, name: str) -> NumpyView:
        fields = getattr(self.element, "_fields", {})
        if name not in fields:
            raise ValueError(f"no field of name {name}")
        form, place = self._form._replace(element=fields[name].element), self._place_.at(fields[name].offset)
        return self._derive(NumpyView(form, place, self.shape, self.strides), self._axes, self._fixed)

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._place_.region.read_only == CARRIED:
            raise needs_host(f"a compiled loop cannot change {CARRIED}")
        found = self._field(key) if isinstance(key, str) else self._find(key)
        if isinstance(found, NumpyView):
            evaluator().call(np.copyto, found, value, casting="unsafe")
        elif self.dtype.kind == "c":
            value = scalars.as_dtype(value, self.dtype)
            self.element._at_(found)._update_([value.real, value.imag])
        elif issubclass(self.element, Compound):
            layout.store(self.element, found, value)
        elif self._checks_range_of(value):
            layout.store(self.element, found, as_element(value, self.element))
        else:
            layout.store(self.element, found, scalars.as_dtype(value, self.dtype))

    def _checks_range_of(self, value: Any) -> bool:
        """NumPy lets only one of its own numbers wrap, and only into an unsigned element."""
        kinds = "iu" if kind_of(value) in WEAK else "i" if kind_of(value) else ""
        return self.dtype.kind in kinds and evaluator().follows_python

    def is_aligned_with(self, other: NumpyView) -> bool:
        """Each element of either is then the other's at the same position, or is not the other's at all."""
        if self._place_.is_same(other._place_) and len(self.strides) == len(other.strides):
            if all(map(is_same, (*self.shape, *self.strides), (*other.shape, *other.strides))):
                return True
        if self._fixed is None or other._fixed is None or self.ndim != other.ndim:
            return False
        pairs = zip(self._axes, other._axes, strict=True)
        return all(all(map(is_same, a[:3], b[:3])) for a, b in pairs)

    def elements(self, shape: Sequence[int]) -> list[Any]:
        """All of them, in order. It must have this shape."""
        offsets = (sum(map(self._offset, at, range(len(at))), i32(0)) for at in np.ndindex(*shape))
        return [self._load(self._place_.indexed(offset, None)) for offset in offsets]


def _slice_bound(part: slice) -> Any:
    """As of the window `[i - 1 : i + 2]`."""
    is_window = part.step is None and is_run_time(part.start) and is_run_time(part.stop)
    width = distance(part.start, part.stop) if is_window else None
    return width if width is not None and width > 0 else None
