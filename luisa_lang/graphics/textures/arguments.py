"""Checks the arguments of a texture's methods, on the host and while compiling."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from luisa_lang import extend
from luisa_lang import language as lc

extend.runs_natively(__name__)

_SEQUENCES = (tuple, list, lc.Vector, lc.Array, np.ndarray, extend.Indexable)


def floats(given: Any, count: int, name: str) -> tuple[Any, ...]:
    return tuple(map(lc.f32, _numbers(given, count, name)))


def integers(position: Any, count: int, level: Any) -> list[Any]:
    numbers = _numbers(position, count, "a texel's position")
    if any(extend.KINDS[extend.number_kind(x)].is_float for x in (*numbers, level)):
        raise TypeError("a texel's position and level must be integers; to look up floats, use sample(uv)")
    return numbers


def is_base_level(level: Any) -> bool:
    """Whether it is known to be 0, so that no code is needed to find a level."""
    if not extend.kind_of(level):
        raise TypeError(f"a level must be a number, not {extend.noun(level)}")
    return not isinstance(level, extend.Number) and bool(level == 0)


def require_within(index: Any, length: Any, name: str) -> None:
    extend.fault_if(
        (index < 0) | (index >= length),
        lambda: IndexError(
            f"{name} = {index} is outside this texture, where it must be from 0 to {length - 1}"
        ),
    )


def _numbers(given: Any, count: int, name: str) -> list[Any]:
    wanted = f"{name} must be a vector or a sequence of {count} numbers"
    if not (isinstance(given, _SEQUENCES) and getattr(given, "ndim", 1) == 1):
        raise TypeError(f"{wanted}, not {extend.noun(given)}")
    length = _call(len, given)
    extend.fault_if(length != count, lambda: TypeError(f"{wanted}, not of {length}"))
    numbers = [_call(operator.getitem, given, at) for at in range(count)]
    for number in numbers:
        if not extend.kind_of(number):
            raise TypeError(f"{wanted}, but it holds {extend.noun(number)}")
    return numbers


def _call(function: Callable[..., Any], *args: Any) -> Any:
    """An array's length and items may be known only at run time."""
    return extend.call(function, *args) if extend.is_compiling() else function(*args)
