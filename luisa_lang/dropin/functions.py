"""NumPy's functions in a compiled loop, other than its ufuncs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bytecode_frontend.evaluation import operators
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast, number_kind, select
from bytecode_frontend.values.kinds import f32, f64
from luisa_lang.dropin import expressions, lengths, scratch, whole
from luisa_lang.dropin.arrays import NumpyView, is_array
from luisa_lang.dropin.expressions import Reader, operand
from luisa_lang.dropin.refusals import needs_host
from luisa_lang.jit import complexes, scalars
from luisa_lang.jit.complexes import Complex, parts

runs_natively(__name__)


def _call(function: Any, *args: Any) -> Any:
    return evaluator().call(function, *args)


def dtype_of(value: Any) -> scalars.Dtype:
    return value.dtype if is_array(value) else scalars.dtype_of(value)


def _dtype(given: Any) -> np.dtype[Any]:
    return np.dtype(str(given) if type(given).__module__.startswith("numba.") else given)


def _full(shape: Any, fill_value: Any, dtype: Any = None, bounds: Any = None) -> NumpyView:
    shape = [cast(length, int) for length in (shape if isinstance(shape, tuple | list) else [shape])]
    array = scratch.scratch(shape, _dtype(dtype_of(fill_value) if dtype is None else dtype), bounds)
    array.fill(fill_value)
    return array


def _full_like(a: Any, fill_value: Any, dtype: Any = None) -> NumpyView:
    a = operand(a)
    return _full(a.shape, fill_value, a.dtype if dtype is None else dtype, a.bounds)


def _array(object: Any, dtype: Any = None) -> NumpyView:
    if is_array(object):
        return expressions.stored(object if dtype is None else expressions.converted(object, _dtype(dtype)))
    return scratch.from_sequence(object, None if dtype is None else _dtype(dtype))


def _fold(ufunc: np.ufunc, start: int, a: Any, dtype: np.dtype[Any] | None = None) -> Any:
    a = operand(a)
    dtype = dtype or ufunc.reduce(np.zeros(1, a.dtype), keepdims=True).dtype
    # NumPy adds in pairs, which loses less than one running sum of narrow floats would.
    is_short = all(
        bound is not None and bound <= lengths.MAX_EXACT for bound in [*a.bounds, expressions.size_bound(a)]
    )
    wide = np.result_type(dtype, np.float64) if dtype.kind in "fc" and not is_short else dtype
    return scalars.as_dtype(_call(whole.fold, ufunc, scalars.as_dtype(start, wide), Reader(a)), dtype)


def _dot(a: Any, b: Any) -> Any:
    a, b = operand(a), operand(b)
    if not (is_array(a) and is_array(b)):
        return operators.binary("mul", a, b)
    dtype = np.result_type(a.dtype, b.dtype)
    lengths.require_equal(a.shape[-1], b.shape[0])
    if a.ndim == b.ndim == 1:
        return _fold(np.add, 0, operators.binary("mul", a, b), dtype)
    if max(a.ndim, b.ndim) > 2:
        raise needs_host("a compiled loop multiplies only vectors and matrices")
    result = scratch.scratch([*a.shape[:-1], *b.shape[1:]], dtype, [*a.bounds[:-1], *b.bounds[1:]])
    return _call(whole.product, a, b, result)


def elementwise(function: Callable[..., Any], dtype: np.dtype[Any], *args: Any) -> Any:
    if not any(map(is_array, args)):
        return function(*args)
    result = expressions.combine(function, dtype, args)
    return result if result.ndim else Reader(result)(())


def _where(condition: Any, x: Any, y: Any) -> Any:
    x, y = operand(x), operand(y)
    dtype = scalars.common_dtype(dtype_of(x), dtype_of(y))

    def choose(is_first: Any, *options: Any) -> Any:
        first, second = (scalars.as_dtype(option, dtype) for option in options)
        chosen = [select(is_first, a, b) for a, b in zip(parts(first), parts(second), strict=True)]
        return Complex(*chosen) if dtype.kind == "c" else chosen[0]

    return elementwise(choose, dtype, operand(condition), x, y)


def _clip(a: Any, a_min: Any, a_max: Any) -> Any:
    a = a if a_min is None else _call(np.maximum, a, a_min)
    return a if a_max is None else _call(np.minimum, a, a_max)


def _part(index: int, z: Any) -> Any:
    z, dtype = operand(z), np.zeros(0, dtype_of(z)).real.dtype
    if isinstance(z, NumpyView) and (z.dtype.kind == "c" or not index):  # NumPy gives a view
        return z[("real", "imag")[index]] if z.dtype.kind == "c" else z
    return elementwise(lambda x: cast(parts(x)[index], number_kind(parts(x)[0])), dtype, z)


def _search_sorted(a: Any, v: Any, side: str = "left") -> Any:
    a, v = expressions.named(operand(a)), operand(v)
    result = elementwise(lambda item: _call(whole.search_sorted, a, item, side), np.dtype(np.int64), v)
    return expressions.named(result)


def _sort(a: Any) -> Any:
    return _call(whole.in_order, operand(a))


def _of_array(function: Callable[..., Any]) -> Callable[[Any], Any]:
    return lambda a: _call(function, operand(a))


def _searching(function: Callable[..., Any], ufunc: np.ufunc) -> Callable[[Any], Any]:
    return lambda a: _call(function, ufunc, Reader(operand(a)))


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    # `empty` fills too: an index that was read from undefined memory could not be checked.
    **{f: lambda shape, dtype=float: _full(shape, 0, dtype) for f in (np.zeros, np.empty)},
    **{f: lambda a, dtype=None: _full_like(a, 0, dtype) for f in (np.zeros_like, np.empty_like)},
    np.ones: lambda shape, dtype=float: _full(shape, 1, dtype),
    np.ones_like: lambda a, dtype=None: _full_like(a, 1, dtype),
    np.full: lambda shape, fill_value, dtype=None: _full(shape, fill_value, dtype),
    np.full_like: _full_like,
    np.array: _array,
    np.asarray: lambda a: operand(a),
    np.copy: lambda a: expressions.stored(a),
    np.copyto: lambda dst, src, casting: (
        expressions.assign(operand(dst), src) if casting == "unsafe" else NotImplemented
    ),
    np.take: expressions.gathered,
    np.astype: lambda x, dtype: expressions.converted(x, _dtype(dtype)),
    np.ndarray.flatten: expressions.flattened,
    np.sum: lambda a: _fold(np.add, 0, a),
    np.prod: lambda a: _fold(np.multiply, 1, a),
    np.any: lambda a: _fold(np.logical_or, 0, a),
    np.all: lambda a: _fold(np.logical_and, 1, a),
    np.count_nonzero: lambda a: _fold(np.add, 0, operators.compare("ne", operand(a), 0)),
    **dict.fromkeys((np.min, np.amin), _searching(whole.extremum, np.minimum)),
    **dict.fromkeys((np.max, np.amax), _searching(whole.extremum, np.maximum)),
    np.argmin: _searching(whole.position_of_best, np.less),
    np.argmax: _searching(whole.position_of_best, np.greater),
    np.mean: _of_array(whole.mean),
    np.var: lambda a, *, ddof=0: _call(whole.variance, operand(a), ddof),
    np.std: lambda a, *, ddof=0: _call(whole.deviation, operand(a), ddof),
    np.median: _of_array(whole.median),
    np.sort: _sort,
    np.searchsorted: _search_sorted,
    np.linalg.norm: _of_array(whole.norm),
    np.cross: lambda a, b: _call(whole.cross, a, b),
    np.dot: _dot,
    np.matmul: _dot,
    np.where: _where,
    np.clip: _clip,
    np.real: partial(_part, 0),
    np.imag: partial(_part, 1),
    np.angle: lambda z: _call(np.arctan2, _part(1, z), _part(0, z)),
    np.complex64: partial(complexes.construct, f32),
    np.complex128: partial(complexes.construct, f64),
}
"""Each takes no more of NumPy's parameters than it honours."""
