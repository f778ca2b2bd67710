"""The types of entries, which are floats or small matrices, and of the vectors that they multiply."""

from typing import Any

from luisa_lang import extend
from luisa_lang import language as lc

extend.runs_natively(__name__)

MAX_BLOCK = 16
"""Code is unrolled over the numbers of a block or a vector, so their sides are bounded."""


def checked(type: object) -> Any:
    entry: Any = extend.element_type(type)
    if not (entry in extend.KINDS or is_block(entry)) or kind(entry) not in (lc.f32, lc.f64):
        raise TypeError(f"entries must be f32, f64 or matrices of those, not {entry.__name__}")
    return entry


def is_block(entry: Any) -> bool:
    return issubclass(entry, lc.Matrix)


def kind(element: Any) -> Any:
    """The type of its numbers."""
    return extend.cells_of(element)[0][1]


def sides(entry: Any) -> tuple[int, int]:
    """The height and the width."""
    return (entry._height_, entry._width_) if is_block(entry) else (1, 1)


def common_kind(*elements: Any) -> Any:
    return lc.f64 if lc.f64 in map(kind, elements) else lc.f32


def block(number: Any, height: int, width: int) -> Any:
    matrices: Any = lc.Matrix
    return matrices[number, height, width]


def vector(number: Any, length: int) -> Any:
    """A length of 0 stands for a plain number."""
    vectors: Any = lc.Vector
    return vectors[number, length] if length else number


def with_kind(entry: Any, number: Any) -> Any:
    return block(number, *sides(entry)) if is_block(entry) else number


def transposed(entry: Any) -> Any:
    return block(kind(entry), *reversed(sides(entry))) if is_block(entry) else entry


def of_sum(left: Any, right: Any) -> Any:
    if is_block(left) != is_block(right) or sides(left) != sides(right):
        raise TypeError(f"cannot add a matrix of {left.__name__} and one of {right.__name__}")
    return with_kind(left, common_kind(left, right))


def of_product(left: Any, right: Any) -> Any:
    number = common_kind(left, right)
    if not (is_block(left) and is_block(right)):
        return with_kind(left if is_block(left) else right, number)
    (height, inner), (other_inner, width) = sides(left), sides(right)
    if inner != other_inner:
        raise TypeError(f"cannot multiply a matrix of {left.__name__} by one of {right.__name__}")
    return block(number, height, width)


def zero(element: Any) -> Any:
    return element(0)
