"""The functions, methods and attributes that compiled code has. A handler may decline with NotImplemented."""

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numba
import numpy as np

from bytecode_frontend.markers import runs_natively
from luisa_lang.jit import parallel, ranges
from luisa_lang.jit.arrays import views
from luisa_lang.jit.arrays.elementwise import as_array, dtype_of
from luisa_lang.jit.library import (
    algebra,
    counting,
    creation,
    joining,
    ordering,
    products,
    rearranging,
    reductions,
    ufunc_methods,
)
from luisa_lang.jit.numbers import as_dtype

runs_natively(__name__)

Handler = Callable[..., Any]


def _by_name(namespace: ModuleType, *modules: ModuleType) -> dict[Any, Handler]:
    """Each public function of these modules stands for the one of its name."""
    return {
        getattr(namespace, name): function
        for module in modules
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__ and name[0] != "_" and hasattr(namespace, name)
    }


FUNCTIONS: dict[Any, Handler] = {
    **_by_name(np, creation, reductions, rearranging, joining, ordering, counting, products, views),
    **{
        getattr(np.linalg, name): getattr(algebra, name)
        for name in ("norm", "solve", "inv", "det", "cholesky")
    },
    ranges.prange: parallel.prange,
    numba.pndindex: parallel.pndindex,
    ranges.ndrange: parallel.ndrange,
    **{
        getattr(np.ufunc, name): getattr(ufunc_methods, name)
        for name in ("reduce", "accumulate", "outer", "at")
    },
    np.ndarray: creation.empty,
    np.lib.stride_tricks.sliding_window_view: views.sliding_window_view,
    np.amax: reductions.max,
    np.amin: reductions.min,
    np.flipud: lambda m: m[::-1],
    np.fliplr: lambda m: m[:, ::-1],
    np.ascontiguousarray: lambda a: views.contiguous(views.at_least(1, a)),
    np.lib.stride_tricks.as_strided: views.as_strided,
    np.atleast_1d: lambda a: views.at_least(1, a),
    np.atleast_2d: lambda a: views.at_least(2, a),
    np.atleast_3d: lambda a: views.at_least(3, a),
    np.real: lambda a: views.part(0, a),
    np.imag: lambda a: views.part(1, a),
    np.dtype: as_dtype,
    np.finfo: lambda dtype: np.finfo(as_dtype(dtype)),
    np.iinfo: lambda dtype: np.iinfo(as_dtype(dtype)),
    np.shape: lambda a: as_array(a).shape,
    np.ndim: lambda a: as_array(a).ndim,
    np.size: lambda a: as_array(a).size,
    np.isscalar: lambda x: not hasattr(x, "ndim") and not isinstance(x, tuple),
}

_LIKE_FUNCTIONS = """all any argmax argmin argsort astype clip conj conjugate cumprod cumsum diagonal dot
    max mean min nonzero prod ptp ravel repeat reshape round searchsorted squeeze std sum swapaxes take
    trace transpose var"""
METHODS: dict[str, Handler] = {
    **{name: getattr(np, name) for name in _LIKE_FUNCTIONS.split()},
    "copy": lambda a: as_array(a).copied(),
    "fill": rearranging.fill,
    "flatten": rearranging.flatten,
    "item": rearranging.item,
    "sort": ordering.sort_in_place,
    "view": lambda a, dtype: (
        views.view(a, dtype) if hasattr(a, "ndim") else views.view(as_array(a), dtype).at(())
    ),
}

ATTRIBUTES: dict[str, Handler] = {
    "T": views.transpose,
    "mT": lambda a: views.swapaxes(a, -1, -2),
    "dtype": dtype_of,
    "flat": views.flat_view,
    "imag": FUNCTIONS[np.imag],
    "real": FUNCTIONS[np.real],
    "strides": lambda a: a.stored().strides,
}
