"""Checks and converts what the functions on volumes are given."""

from typing import Any

from luisa_lang import extend
from luisa_lang import language as lc
from luisa_lang.extend import KINDS, Element, cast, kind_of, noun

extend.runs_natively(__name__)


def checked_volume(volume: Any) -> Any:
    """On the host, another library's array becomes a buffer, so that its numbers are typed as in kernels."""
    array = None if extend.is_compiling() else extend.as_array(volume)
    if array is None and not hasattr(type(volume), "ndim"):
        raise TypeError(f"a volume is a field, a buffer or an array, not {noun(volume)}")
    return volume if array is None else array


def real_type(kind: Element) -> Any:
    """The float type in which numbers of this kind are interpolated."""
    return lc.f32 if kind is lc.f32 or KINDS[kind].bits <= 16 else lc.f64


def as_real(value: Any) -> Any:
    """An element of a volume, in floats."""
    if isinstance(value, lc.Vector):
        return extend.vector_of([as_real(number) for number in value])
    if (kind := kind_of(value)) is None:
        raise TypeError(f"a volume must hold real numbers or vectors, not {noun(value)}")
    return cast(value, real_type(kind))


def as_coordinate(number: Any) -> Any:
    if (kind := kind_of(number)) is None:
        raise TypeError(f"a position's coordinates must be real numbers, not {noun(number)}")
    return cast(number, real_type(kind))
