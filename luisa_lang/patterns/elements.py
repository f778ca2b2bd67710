"""The elements of patterns: numbers, compounds and tuples of them."""

import operator
from typing import Any

from luisa_lang import language as lc
from luisa_lang.extend import Compound, Element, cast, convert, is_complex, kind_of, noun, runs_natively
from luisa_lang.language import f64, i64

runs_natively(__name__)


def type_of(item: Any) -> Element:
    """The type of buffer that holds this without loss."""
    if isinstance(item, Compound):
        return type(item)
    if is_complex(item):
        return lc.complex128
    if kind := kind_of(item):
        return {int: i64, float: f64}.get(kind, kind)
    raise TypeError(f"a pattern's elements must be numbers, compounds, tuples or patterns, not {noun(item)}")


def stored_as(item: Any, arrays: Any) -> Any:
    """`item`, with the types of these arrays' elements."""
    if isinstance(arrays, tuple):
        if not isinstance(item, tuple) or len(item) != len(arrays):
            raise TypeError(
                f"the result is a tuple of {len(arrays)}, so each element must be one, not {noun(item)}"
            )
        return tuple.__new__(type(arrays), map(stored_as, item, arrays))
    return (convert if issubclass(arrays.element, Compound) else cast)(item, arrays.element)


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    if isinstance(if_true, tuple):
        pairs = zip(if_true, if_false, strict=True)
        return tuple.__new__(type(if_true), (where(condition, *pair) for pair in pairs))
    return lc.where(condition, if_true, if_false)


def zero_unless(condition: Any, item: Any) -> Any:
    return lc.where(condition, item, item._new_() if isinstance(item, Compound) else False)


def is_known_commutative(function: object) -> bool:
    """Whether it is one of the functions that are known to be both commutative and associative."""
    return any(function is known for known in (operator.add, lc.min, lc.max))
