"""Lets one function serve local arrays of every length."""

from typing import Any

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.places import KernelPlace
from luisa_lang.types.array import Array
from luisa_lang.types.layout import size_of
from luisa_lang.types.named import i32
from luisa_lang.types.strided import ArrayType, KernelView

runs_natively(__name__)


def of_any_length(array: Any) -> Any:
    """The same elements, with a length that is no longer part of the type."""
    if not isinstance(array, Array) or not isinstance(array._place_, KernelPlace):
        return array
    strides = (size_of(array._element_),)
    place = KernelPlace(
        array._place_.region, array._place_.offset, array._place_.displacement, is_exact=False
    )
    return KernelView(ArrayType(array._element_, strides, True, i32, i32), place, (len(array),), strides)
