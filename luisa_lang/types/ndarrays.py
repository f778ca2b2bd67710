"""How NumPy sees elements. A matrix is stored by columns, but NumPy indexes it by row and then column.

A dtype cannot say that by itself, as its subarrays are in C order. So the dtype of a matrix's bytes is a
record of one field, which nobody can mistake for the matrix. `row_major_view` gives its transposed view.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from luisa_lang.types.layout import Compound, Element, dtype_of

COLUMNS = "column-major"
"""The name of that field. It is no identifier, so no struct has it."""


def is_matrix(dtype: np.dtype[Any]) -> bool:
    return dtype.names == (COLUMNS,)


def row_major_view(stored: NDArray[Any]) -> NDArray[Any]:
    """A view in which matrices have rows and columns. Those inside structs stay records."""
    return stored[COLUMNS].mT if is_matrix(stored.dtype) else stored


class Axes(NamedTuple):
    """What an element adds to the shape and strides of a NumPy array that shares its memory."""

    base: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def axes_of(element: Element) -> Axes:
    example = row_major_view(np.empty((), dtype_of(element)))
    return Axes(example.dtype, example.shape, example.strides)


def copied_dtype(element: Element) -> np.dtype[Any]:
    """The dtype of a copy, in which all matrices are plain subarrays."""
    return element.dtype if issubclass(element, Compound) else dtype_of(element)


def copy_of(stored: NDArray[Any], element: Element) -> NDArray[Any]:
    """In C order, with all matrices as on paper."""
    source = row_major_view(stored)
    dtype = copied_dtype(element).base
    copy = (np.zeros if dtype.names else np.empty)(source.shape, dtype)  # so that padding is zeros
    assign(copy, source)
    return copy


def assign(target: NDArray[Any], source: NDArray[Any]) -> None:
    """`target[...] = source`, whichever way either holds its matrices. Numbers are converted."""
    target, source = row_major_view(target), row_major_view(source)
    if not (target.dtype.names and source.dtype.names) or target.dtype == source.dtype:
        target[...] = converted(source, target.dtype)
        return
    for name, other in paired_fields(target.dtype, source.dtype):
        part, values = row_major_view(target[name]), row_major_view(source[other])
        wanted, found = part.shape[target.ndim :], values.shape[source.ndim :]
        if wanted != found:
            raise ValueError(f"the field `{name}` has the shape {wanted}, and cannot take one of {found}")
        assign(part, values)


def paired_fields(target: np.dtype[Any], source: np.dtype[Any]) -> Iterable[tuple[str, str]]:
    """Fields go by name if both have the same names, and otherwise by position."""
    names, given = target.names or (), source.names or ()
    if len(names) != len(given):
        raise TypeError(f"cannot copy records with the fields {given} into those with {names}")
    return zip(names, names if set(names) == set(given) else given, strict=True)


def converted(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """As a kernel's store converts: floats saturate as integers, and NaN gives 0."""
    if array.dtype.kind != "f" or dtype.kind not in "iu":
        return array.astype(dtype, casting="same_kind" if array.dtype.kind == "c" else "unsafe", copy=False)
    limits, wide = np.iinfo(dtype), array.astype(np.float64)
    is_high = wide >= float(limits.max + 1)
    within = np.where(is_high | np.isnan(wide), 0, np.maximum(wide, limits.min)).astype(dtype)
    return np.where(is_high, dtype.type(limits.max), within)


def laid_out(array: NDArray[Any], element: Element) -> NDArray[Any]:
    """Its values, converted and in the order in which a dense buffer of `element` stores them."""
    base, shape = dtype_of(element).base, array.shape
    if is_matrix(base) and not array.dtype.names:
        if shape[-2:] != (wanted := axes_of(element).shape[-2:]):
            problem = f"cannot take an array with shape {shape} as {element.__name__}"
            raise ValueError(f"{problem}: its shape must end in {wanted}")
        shape = shape[:-2]
    elif not (base.names and array.dtype.names):
        is_alike = not (base.names or array.dtype.names)
        return dense(converted(array, base) if is_alike else array)
    assign(stored := np.zeros(shape, base), array)
    return stored


def dense(array: NDArray[Any]) -> NDArray[Any]:
    """In C order, aligned, and in this machine's byte order."""
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A"])
