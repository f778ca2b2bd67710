"""`reduce`, `accumulate`, `outer` and `at`. Each takes the ufunc first."""

from typing import Any

from luisa_lang.jit.arrays import indexing
from luisa_lang.jit.arrays.elementwise import as_array
from luisa_lang.jit.library.reductions import by_ufunc, running
from luisa_lang.jit.library.support import reduced_dtype
from luisa_lang.jit.scalars import has_rule


def reduce(
    ufunc: Any,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    array = as_array(array)
    if (dtype := reduced_dtype(ufunc, array, dtype, out)) is None:
        return NotImplemented
    return by_ufunc(ufunc, array, axis if array.ndim else None, dtype, out, keepdims, initial, where)


def accumulate(ufunc: Any, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    if axis is None or (dtype := reduced_dtype(ufunc, as_array(array), dtype, out)) is None:
        return NotImplemented
    return running(ufunc, array, axis, dtype, out)


def outer(ufunc: Any, a: Any, b: Any, /) -> Any:
    if not has_rule(ufunc):
        return NotImplemented
    a, b = as_array(a), as_array(b)
    return ufunc(a[(..., *(None,) * b.ndim)], b)


def at(ufunc: Any, a: Any, indices: Any, b: Any, /) -> Any:
    return indexing.update(ufunc, a, indices, b) if has_rule(ufunc) else NotImplemented
