"""What the library works out while compiling."""

import functools
from typing import Any

import numpy as np

from bytecode_frontend.evaluation.iteration import Counted
from bytecode_frontend.markers import runs_natively
from luisa_lang.jit.arrays.elementwise import dtype_of
from luisa_lang.jit.arrays.values import ArrayValue
from luisa_lang.jit.containers.lists import HeapList
from luisa_lang.jit.numbers import FLOAT, INT, UINT, Dtype
from luisa_lang.jit.unit import raise_if, unsupported

runs_natively(__name__)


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


def replaced(shape: tuple[Any, ...], axis: int, *lengths: Any) -> tuple[Any, ...]:
    return *shape[:axis], *lengths, *shape[axis + 1 :]


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The key that applies `index` to one axis."""
    return *[slice(None)] * axis, index
