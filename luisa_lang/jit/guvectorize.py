"""`@lc.guvectorize`: applies a function of arrays to the last axes of larger ones."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from bytecode_frontend.markers import plain_function
from luisa_lang.interop import pickling
from luisa_lang.jit import signatures
from luisa_lang.jit.njit import Dispatcher
from luisa_lang.jit.signatures import Signature

_CORE = r"\(((?:[A-Za-z_]\w*)(?:,[A-Za-z_]\w*)*)?,?\)"


def _apply(function: Any, shape: tuple[int, ...], arrays: tuple[Any, ...]) -> None:
    for index in numba.pndindex(shape):
        function(*(array[index] for array in arrays))


def _cores(side: str) -> list[list[str]]:
    if not re.fullmatch(rf"(?:{_CORE}(?:,{_CORE})*)?", side):
        raise ValueError(f"a layout is like (m,n),(n)->(m), and cannot have the side {side!r}")
    return [names.split(",") if names else [] for names in re.findall(_CORE, side)]


class GeneralizedUfunc:
    __name__: str

    def __init__(self, function: FunctionType, declared: Any, layout: str, options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self.py_func, self.signature, self._recipe = function, layout, (declared, layout, options)
        given, _, made = "".join(layout.split()).partition("->")
        self._inputs, self._outputs, self._signatures = (
            _cores(given),
            _cores(made),
            signatures.parse(declared),
        )
        if unknown := {name for core in self._outputs for name in core}.difference(*self._inputs):
            raise ValueError(f"no input gives the length `{unknown.pop()}` of the layout {layout}")
        own = {"error_model": "numpy"} | {name: x for name, x in options.items() if name != "target"}
        self._function = Dispatcher(function, None, own)
        self._apply = Dispatcher(_apply, None, own | {"parallel": options.get("target") == "parallel"})  # type: ignore[arg-type]

    def __call__(self, *args: Any, out: Any = None) -> Any:
        count = len(self._inputs)
        outputs = [*args[count:]] or [*(out if isinstance(out, tuple) else [out] * (out is not None))]
        if len(args) < count or len(outputs) not in (0, len(self._outputs)):
            raise TypeError(
                f"{self.__name__} takes {count} inputs, and then perhaps {len(self._outputs)} outputs"
            )
        declared = self._signature_for(args[:count]) if self._signatures else None
        if declared is None and len(outputs) < len(self._outputs):
            raise TypeError(f"{self.__name__} has no signatures, so it must be given its outputs")
        types = declared.parameters if declared else [None] * (count + len(outputs))
        inputs = [np.asarray(x, _dtype(each)) for x, each in zip(args[:count], types, strict=False)]
        lengths, shape = self._lengths([*inputs, *outputs])
        wanted = [(*shape, *map(lengths.__getitem__, core)) for core in self._outputs]
        results = outputs or [
            np.empty(size, _dtype(each)) for size, each in zip(wanted, types[count:], strict=True)
        ]
        if [result.shape for result in results] != wanted:
            raise ValueError(f"the outputs of {self.__name__} must have the shapes {wanted}")
        written = [
            x.astype(_dtype(each) or x.dtype, copy=False)
            for x, each in zip(results, types[count:], strict=True)
        ]
        inputs = [x.copy() if any(np.may_share_memory(x, y) for y in written) else x for x in inputs]
        cores = zip([*inputs, *written], [*self._inputs, *self._outputs], types, strict=True)
        passed = (
            _spread(x, shape, core, n >= count or isinstance(each, numba.types.Array))
            for n, (x, core, each) in enumerate(cores)
        )
        self._apply(self._function, shape, tuple(passed))
        for result, array in zip(results, written, strict=True):
            if array is not result:
                np.copyto(result, array)
        results = results if outputs else [result[()] for result in results]
        return tuple(results) if len(results) > 1 else results[0] if results else None

    def _signature_for(self, args: Sequence[Any]) -> Signature:
        """As a ufunc chooses: the first to which all inputs can be cast safely."""
        dtypes = [type(x) if type(x) in (int, float) else np.asarray(x).dtype for x in args]
        for each in self._signatures:
            wanted: list[Any] = [*map(_dtype, each.parameters)]
            given = (
                np.result_type(x(), y) if isinstance(x, type) else x
                for x, y in zip(dtypes, wanted, strict=False)
            )
            if all(map(np.can_cast, given, wanted)):
                return each
        raise TypeError(
            f"{self.__name__} takes {' or '.join(map(str, self._signatures))}, not {[*map(np.dtype, dtypes)]}"
        )

    def _lengths(self, arrays: Sequence[NDArray[Any]]) -> tuple[dict[str, int], tuple[int, ...]]:
        """Those of the core dimensions, and the shape to which all the others broadcast."""
        lengths, outer = dict[str, int](), []
        for position, (array, core) in enumerate(zip(arrays, [*self._inputs, *self._outputs], strict=False)):
            pairs = zip(core, array.shape[array.ndim - len(core) :], strict=False)
            if array.ndim < len(core) or any(lengths.setdefault(name, n) != n for name, n in pairs):
                raise ValueError(
                    f"argument {position}, of the shape {array.shape}, does not fit {self.signature}"
                )
            outer.append(array.shape[: array.ndim - len(core)])
        return lengths, np.broadcast_shapes(*outer)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return pickling.by_name_or_value(self, GeneralizedUfunc, (self.py_func, *self._recipe))

    def __repr__(self) -> str:
        return f"<lc.guvectorize {self.__name__}>"


def _dtype(declared: Any) -> np.dtype[Any] | None:
    return signatures.dtype_for(getattr(declared, "dtype", declared))


def _spread(array: NDArray[Any], shape: tuple[int, ...], core: Sequence[str], is_array: bool) -> NDArray[Any]:
    """A number is passed as an array of one element, if it is written or has been declared so."""
    whole = (*shape, *array.shape[array.ndim - len(core) :])
    spread = array if array.shape == whole else np.broadcast_to(array, whole)
    return spread[..., None] if is_array and not core else spread


def guvectorize(*declarations: Any, **options: Any) -> Callable[[Callable[..., None]], GeneralizedUfunc]:
    """As `numba.guvectorize`. It takes a list of signatures, which may be left out, and then the layout."""
    *declared, layout = declarations
    if options.get("target", "cpu") not in ("cpu", "parallel"):
        raise ValueError(f'the target is "cpu" or "parallel", not {options["target"]!r}')

    def decorate(function: Callable[..., None]) -> GeneralizedUfunc:
        plain = plain_function(function, "guvectorize")
        return GeneralizedUfunc(plain, declared[0] if declared else None, layout, options)

    return decorate
