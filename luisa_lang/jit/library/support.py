"""What the library works out while compiling."""

import functools
from typing import Any

import numpy as np

from bytecode_frontend.evaluation.iteration import Counted
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast, check
from lowering.ir import ops
from luisa_lang.jit import scalars
from luisa_lang.jit.arrays.assignment import assign
from luisa_lang.jit.arrays.elementwise import as_array, dtype_of, resized
from luisa_lang.jit.arrays.fusion import Selection
from luisa_lang.jit.arrays.reducers import ASSOCIATIVE, EXTREMA
from luisa_lang.jit.arrays.tasks import is_offloaded
from luisa_lang.jit.arrays.values import ArrayValue
from luisa_lang.jit.containers.lists import HeapList
from luisa_lang.jit.numbers import FLOAT, INT, UINT, Dtype
from luisa_lang.jit.unit import raise_if, rules, unit, unsupported

runs_natively(__name__)

_MAX_TERMS = 4


def follows_numpy() -> bool:
    """Where its results differ from Numba's."""
    return bool(rules().follows_python)


def is_for_numpy(size: Any, least: int) -> Any:
    """Whether a C loop of NumPy's should do a job of this size. A launch may prove that it is too small."""
    return unit().has_python and check(ops.LT, least, size)


def has_gpu_library() -> bool:
    return is_offloaded() and bool((offload := unit().offload) and offload.has_library)


def is_short(length: Any) -> bool:
    """Whether it is known while compiling, and worth unrolling."""
    return type(length) is int and 0 < length <= _MAX_TERMS


def is_differentiated() -> bool:
    return unit().is_differentiated


def is_in_kernel() -> bool:
    return not unit().has_host


def by_library(function: Any, *args: Any) -> Any:
    return rules().delegate(function, *args)


def delivered(result: Any, out: Any) -> Any:
    """As a function with the parameter `out` returns it."""
    if out is None:
        return result
    out, given = out[0] if type(out) is tuple else out, as_array(result)
    if out.ndim != given.ndim or not np.can_cast(given.dtype, out.dtype, "same_kind"):
        raise unsupported("this `out`")
    for ours, theirs in zip(given.shape, out.shape, strict=True):
        raise_if(ours != theirs, ValueError, "output array has the wrong shape")
    assign(out.stored(), resized(given, out.shape))
    return out


def mask_of(array: Any) -> Any:
    """The mask that has selected its elements, if they have not been compacted."""
    return array.parts()[1] if isinstance(array, Selection) else None


def reduced_dtype(ufunc: Any, array: Any, dtype: Any, out: Any) -> Dtype | None:
    """None unless the order of the elements makes no difference."""
    if (
        ufunc not in ASSOCIATIVE
        or (ufunc in EXTREMA and array.dtype.kind == "c")
        or (out is not None and dtype is None)
    ):
        return None
    found: Dtype = ufunc.reduce(np.ones(1, array.dtype), dtype=dtype).dtype
    return found


def pad_widths(given: Any, ndim: int) -> tuple[tuple[Any, Any], ...] | None:
    """Before and after, for each axis. None unless they are whole numbers in sequences."""
    rows = given if is_sequence(given) and all(map(is_sequence, given)) else [given]
    pairs = [(*row, *row)[:2] if is_sequence(row) and 0 < len(row) <= 2 else (row, row) for row in rows]
    are_whole = all(scalars.is_scalar(x) and dtype_of(x).kind == "i" for pair in pairs for x in pair)
    if not (are_whole and ndim and len(pairs) in (1, ndim)):
        return None
    return tuple((cast(before, int), cast(after, int)) for before, after in pairs * (ndim // len(pairs)))


def operand_dtype(*given: Any) -> Dtype:
    """As `result_dtype`, but under NumPy's rules a Python number takes the type of the others."""
    if not follows_numpy():
        return result_dtype(*map(as_array, given))
    return scalars.common_dtype(
        *(scalars.dtype_of(x) if scalars.is_scalar(x) else as_array(x).dtype for x in given)
    )


def result_dtype(*given: Any) -> Dtype:
    """Of numbers, arrays and dtypes."""
    dtypes = (np.dtype(x) if isinstance(x, type | np.dtype) else dtype_of(x) for x in given)
    return functools.reduce(np.promote_types, dtypes)


def sum_dtype(dtype: Dtype) -> Dtype:
    return {"b": INT, "i": INT, "u": UINT}.get(dtype.kind, dtype)


def float_dtype(dtype: Dtype) -> Dtype:
    return dtype if dtype.kind in "fc" else FLOAT


def nested_shape(items: Any) -> tuple[Any, ...]:
    """As the first items have it."""
    if isinstance(items, ArrayValue):
        return items.shape
    if isinstance(items, HeapList):
        if not isinstance(example := items._example_(), HeapList | ArrayValue):
            return items._length_(), *(() if example is None else nested_shape(example))
        raise_if(items._length_() == 0, ValueError, "the shape of this empty list's items is not known")
        return items._length_(), *nested_shape(items._get_(0))
    if isinstance(items, tuple | list | range):
        return len(items), *(nested_shape(items[0]) if items else ())
    if isinstance(items, Counted):
        raise unsupported("an array made from a range")
    return ()


def nested_dtype(items: Any) -> Dtype:
    """The dtype that holds all the numbers in nested sequences."""
    if isinstance(items, HeapList):
        return FLOAT if (example := items._example_()) is None else nested_dtype(example)
    if isinstance(items, tuple | list | range):
        return result_dtype(*map(nested_dtype, items)) if items else FLOAT
    return dtype_of(items)


def is_sequence(items: object) -> bool:
    """Of a length that is known while compiling."""
    return isinstance(items, tuple | list)


def replaced(shape: tuple[Any, ...], axis: int, *lengths: Any) -> tuple[Any, ...]:
    return *shape[:axis], *lengths, *shape[axis + 1 :]


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The key that applies `index` to one axis."""
    return *[slice(None)] * axis, index
