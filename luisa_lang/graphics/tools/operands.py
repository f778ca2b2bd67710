"""Checks the arguments of the tools, and brings them to one float type."""

from collections.abc import Callable
from typing import Any

import numpy as np

from luisa_lang import extend
from luisa_lang import language as lc
from luisa_lang.extend import KINDS, Indexable, cast, fault_if, kind_of, noun, runs_natively
from luisa_lang.language import Matrix, Vector, f32, f64

runs_natively(__name__)


def precision(*values: Any) -> Any:
    """f64 if one of these numbers, vectors or matrices is of that type, and otherwise f32."""
    kinds = [value._kind_ if isinstance(value, Vector | Matrix) else kind_of(value) for value in values]
    return f64 if f64 in kinds else f32


def number(name: str, value: Any) -> Any:
    if not kind_of(value):
        raise TypeError(f"{name} must be a number, not {noun(value)}")
    return value


def integer(name: str, value: Any) -> Any:
    kind = kind_of(value)
    if not kind or KINDS[kind].is_float:
        raise TypeError(f"{name} must be an integer, not {noun(value)}")
    return value


def is_sequence(value: Any) -> bool:
    return (
        isinstance(value, Vector | tuple | list | np.ndarray | Indexable) and getattr(value, "ndim", 1) == 1
    )


def numbers(name: str, value: Any, count: int) -> list[Any]:
    """The components of a vector or a sequence. Python's numbers stay weak, and so keep their digits."""
    if not is_sequence(value):
        raise TypeError(f"{name} must be a vector of {count} numbers, not {noun(value)}")
    if isinstance(value, Indexable):
        length = value._length_()
        fault_if(length != count, lambda: TypeError(f"{name} must have {count} components, not {length}"))
    elif len(value) != count:
        raise TypeError(f"{name} must have {count} components, not {len(value)}")
    return [number(f"each component of {name}", value[index]) for index in range(count)]


def vectors(function: str, *others: Any, **named: Any) -> list[Any]:
    """Each named argument as a `float3`, or as a `double3` if any of them or of the others is in f64."""
    given = [numbers(f"`{name}` of {function}", value, 3) for name, value in named.items()]
    kind = precision(*others, *(component for vector in given for component in vector))
    return [(lc.double3 if kind is f64 else lc.float3)(vector) for vector in given]


def floats(*values: Any) -> list[Any]:
    kind = precision(*values)
    return [cast(value, kind) for value in values]


def unit(v: Any) -> Any:
    """`normalize(v)`, also where the squares of the components would overflow or underflow."""
    scaled = v / lc.detach(lc.max(*abs(v)))
    return scaled / lc.sqrt(sum(scaled * scaled))


def call(function: Callable[..., Any], *args: Any) -> Any:
    """Call code that branches. Unlike `evaluated` it keeps the caller's rules, which `jit`'s arrays need."""
    return extend.call(function, *args) if extend.is_compiling() else function(*args)


def require(condition: Any, message: str) -> None:
    """Raise `ValueError` unless the condition holds. In a kernel this is a fault."""
    fault_if(lc.where(condition, False, True), lambda: ValueError(message))
