"""Numba's explicit signatures. They convert numbers, and refuse other arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.core import sigutils, types

from luisa_lang.dropin import scalars
from luisa_lang.dropin.arrays import is_array


class Signature:
    def __init__(self, given: Any) -> None:
        self.parameters, self.result = sigutils.normalize_signature(given)

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.parameters))})"


def is_signature(value: object) -> bool:
    return isinstance(value, list) or bool(sigutils.is_signature(value))


def parse(given: Any) -> list[Signature]:
    return [] if given is None else [*map(Signature, given if isinstance(given, list) else [given])]


def dtype_for(declared: Any) -> np.dtype[Any] | None:
    """None unless it is the type of a number."""
    return np.dtype(str(declared)) if isinstance(declared, types.Number | types.Boolean) else None


def choose(
    signatures: Sequence[Signature], args: Sequence[Any], name: str, elementwise: bool = False
) -> Signature:
    """The first that fits best."""
    for casting in ("no", "safe", "same_kind", "unsafe")[: 2 if elementwise else 4]:
        for signature in signatures:
            fits = (
                _fits(*pair, casting, elementwise) for pair in zip(args, signature.parameters, strict=False)
            )
            if len(args) == len(signature.parameters) and all(fits):
                return signature
    given = (
        f"{arg.dtype} array of {arg.ndim} dimension(s)" if _has_axes(arg) else type(arg).__name__
        for arg in args
    )
    raise TypeError(f"{name} takes {' or '.join(map(str, signatures))}, not ({', '.join(given)})")


def _has_axes(value: object) -> bool:
    return is_array(value) or isinstance(value, np.ndarray)


def _fits(value: Any, declared: Any, casting: Any, elementwise: bool) -> bool:
    if isinstance(declared, types.Array):
        wanted = dtype_for(declared.dtype)
        return _has_axes(value) and value.ndim == declared.ndim and (wanted is None or value.dtype == wanted)
    if (wanted := dtype_for(declared)) is None:
        return True
    if _has_axes(value):
        return elementwise and np.can_cast(value.dtype, wanted, casting)
    if not scalars.is_scalar(value):
        return False
    dtype = scalars.dtype_of(value)
    return bool(
        np.can_cast(
            scalars.common_dtype(dtype, wanted) if elementwise and scalars.is_weak(value) else dtype,
            wanted,
            casting,
        )
    )


Convert = Callable[[Any, np.dtype[Any]], Any]


def call(
    function: Callable[[tuple[Any, ...]], Any], signature: Signature, args: Sequence[Any], number: Convert
) -> Any:
    """`function` of the converted arguments, with its result converted too."""
    pairs = zip(args, signature.parameters, strict=True)
    return _convert(function(tuple(_convert(*pair, number) for pair in pairs)), signature.result, number)


def _convert(value: Any, declared: Any, number: Convert) -> Any:
    """A Python number stays one if that is what is declared."""
    if isinstance(declared, types.containers.BaseTuple) and type(value) is tuple:
        return tuple(_convert(item, part, number) for item, part in zip(value, declared, strict=True))
    dtype = dtype_for(declared)
    if dtype is None or not scalars.is_scalar(value) or np.dtype(scalars.dtype_of(value)) == dtype:
        return value
    return number(value, dtype)


def on_host(value: Any, dtype: np.dtype[Any]) -> Any:
    return np.array(value).astype(dtype)[()]
