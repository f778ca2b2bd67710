"""The parts of arrays that a kernel lends to the host. Their bytes never pass through the mailbox."""

import enum
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from luisa_lang import extend
from luisa_lang.extend import LiveSpan, Strided, as_array, catchable, fault_if, kind_of, tree_leaves, tree_map
from luisa_lang.language import sizeof

_NOT_DENSE = "the host can use an array only if its elements lie side by side, in order"


class ArrayUse(enum.Enum):
    READ = enum.auto()
    FILL = enum.auto()
    CHANGE = enum.auto()  # by a C function


@dataclass
class Loan:
    span: LiveSpan
    use: ArrayUse


def require_dense(array: Strided) -> Any:
    """Raise unless the array is contiguous, and give its size in bytes."""
    size = sizeof(array.element)
    for length, stride in zip(reversed(array.shape), reversed(array.strides), strict=True):
        fault_if(
            (length > 1) & (stride != size), lambda: catchable(ValueError(_NOT_DENSE), False), always=True
        )
        size = size * (length if extend.is_compiling() else max(length, 1))
    return size


def lent(value: Any, use: ArrayUse) -> Any:
    """An array that plain Python passes, as a loan. Anything else is returned as it is."""
    if (array := as_array(value)) is None:
        return value
    require_dense(array)
    span = LiveSpan.of(array)
    if use is ArrayUse.FILL:
        array.memory.require_writable()
    return Loan(span, use if array.memory.is_writable else ArrayUse.READ)


def any_in(args: Any) -> bool:
    return any(isinstance(leaf, Loan) for leaf in tree_leaves(args))


@contextmanager
def opened(args: Any, is_for_c: bool = False) -> Iterator[Any]:
    """The arguments as operations take them."""

    def plain(value: Any) -> Any:
        if is_for_c and isinstance(value, int | float):
            return np.float64(value) if isinstance(value, float) else np.int64(value)
        if not isinstance(value, Loan):
            return np.asarray(value)[()] if kind_of(value) and not isinstance(value, int | float) else value
        if value.use is ArrayUse.FILL:
            return value.span
        data = value.span.contents()
        if value.use is ArrayUse.CHANGE:
            changed.append((value.span, data))
        return bytes(data) if is_for_c and value.use is ArrayUse.READ else data

    changed: list[tuple[LiveSpan, memoryview]] = []
    yield tree_map(args, plain)
    for span, data in changed:
        span.restore(data)
