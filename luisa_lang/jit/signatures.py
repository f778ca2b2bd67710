"""Numba's explicit signatures. They convert numbers, and refuse other arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from numba.core import sigutils, types
from numba.core.registry import cpu_target
from numba.core.typeconv import Conversion

from bytecode_frontend.values.context import Symbolic
from luisa_lang.jit import scalars

_CATEGORIES = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 2}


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


def choose(signatures: Sequence[Signature], args: Sequence[Any], name: str) -> Signature:
    """As Numba's dispatcher does: the one that needs the fewest unsafe conversions, then safe ones."""
    rated = [(cost, each) for each in signatures if (cost := _cost(args, each.parameters)) is not None]
    if not rated:
        raise _mismatch(signatures, args, name)
    least = min(cost for cost, _ in rated)
    best = [each for cost, each in rated if cost == least]
    if least[0] and len({tuple(map(dtype_for, each.parameters)) for each in best}) > 1:
        fits = " and ".join(map(str, best))
        raise TypeError(f"the arguments of {name} fit {fits} equally badly; convert them to one of those")
    return best[0]


def _cost(args: Sequence[Any], parameters: Sequence[Any]) -> list[int] | None:
    if len(args) != len(parameters) or None in (found := _conversions(args, parameters)):
        return None
    return [found.count(kind) for kind in (Conversion.unsafe, Conversion.safe, Conversion.promote)]


def _conversions(args: Sequence[Any], parameters: Sequence[Any]) -> list[Any]:
    return [_conversion(value, declared) for value, declared in zip(args, parameters, strict=True)]


def _conversion(value: Any, declared: Any) -> Any:
    """None if there is none. An array may have any strides."""
    if isinstance(declared, types.misc.Optional):
        return Conversion.exact if value is None else _conversion(value, declared.type)
    if isinstance(declared, types.containers.BaseTuple):
        if not isinstance(value, tuple) or len(value) != len(declared):
            return None
        found = _conversions(value, declared)
        return None if None in found else max(found, default=Conversion.exact)
    if isinstance(declared, types.Array):
        wanted = dtype_for(declared.dtype)
        fits = _has_axes(value) and value.ndim == declared.ndim and (wanted is None or value.dtype == wanted)
        return Conversion.exact if fits else None
    if isinstance(declared, types.misc.NoneType):
        return Conversion.exact if value is None else None
    if dtype_for(declared) is None:
        return Conversion.exact
    if _has_axes(value) or not scalars.is_scalar(value):
        return None
    return cpu_target.typing_context.can_convert(numba_type(np.dtype(scalars.dtype_of(value))), declared)


def numba_type(dtype: np.dtype[Any]) -> Any:
    """Numba's CPU target has no float16."""
    return types.float32 if dtype == np.float16 else numba.from_dtype(dtype)


def choose_loop(signatures: Sequence[Signature], numbers: Sequence[Any], name: str) -> Signature:
    """As a ufunc does: the first to which all the numbers can be cast safely."""
    if all(map(scalars.is_scalar, numbers)):
        dtypes = _operand_dtypes([*map(scalars.dtype_of, numbers)])
        for each in signatures:
            if len(each.parameters) == len(dtypes) and all(map(_is_safe, dtypes, each.parameters)):
                return each
    raise _mismatch(signatures, numbers, name)


def _operand_dtypes(dtypes: list[scalars.Dtype]) -> list[scalars.Dtype]:
    """Python's numbers stay weak only beside a typed operand of at least their category."""
    weak = [_CATEGORIES[np.dtype(dtype).kind] for dtype in dtypes if isinstance(dtype, type)]
    typed = [_CATEGORIES[dtype.kind] for dtype in dtypes if not isinstance(dtype, type)]
    return dtypes if weak and typed and max(weak) <= max(typed) else [*map(np.dtype, dtypes)]


def _is_safe(dtype: scalars.Dtype, declared: Any) -> bool:
    if (wanted := dtype_for(declared)) is None:
        return False
    given = scalars.common_dtype(dtype, wanted) if isinstance(dtype, type) else dtype
    return bool(np.can_cast(given, wanted))


def _mismatch(signatures: Sequence[Signature], args: Sequence[Any], name: str) -> TypeError:
    def shown(arg: Any) -> str:
        if _has_axes(arg):
            return f"{arg.dtype} array of {arg.ndim} dimension(s)"
        return (scalars.host_type(arg) if scalars.is_scalar(arg) else type(arg)).__name__

    return TypeError(f"{name} takes {' or '.join(map(str, signatures))}, not ({', '.join(map(shown, args))})")


def _has_axes(value: object) -> bool:
    return isinstance(value, np.ndarray) or (isinstance(value, Symbolic) and hasattr(value, "ndim"))


Convert = Callable[[Any, np.dtype[Any]], Any]


def call(
    function: Callable[[tuple[Any, ...]], Any],
    signature: Signature,
    args: Sequence[Any],
    argument: Convert,
    result: Convert,
) -> Any:
    """`function` of the converted arguments, with its result converted too."""
    pairs = zip(args, signature.parameters, strict=True)
    return _convert(function(tuple(_convert(*pair, argument) for pair in pairs)), signature.result, result)


def call_on_host(
    function: Callable[[tuple[Any, ...]], Any], signature: Signature, args: Sequence[Any]
) -> Any:
    return call(function, signature, args, _fitted_on_host, cast_on_host)


def _convert(value: Any, declared: Any, number: Convert) -> Any:
    """A Python number stays one if that is what is declared."""
    if isinstance(declared, types.misc.Optional):
        declared = declared.type
    if isinstance(declared, types.containers.BaseTuple) and type(value) is tuple:
        return tuple(_convert(item, part, number) for item, part in zip(value, declared, strict=True))
    dtype = dtype_for(declared)
    if dtype is None or not scalars.is_scalar(value) or np.dtype(scalars.dtype_of(value)) == dtype:
        return value
    return number(value, dtype)


def cast_on_host(value: Any, dtype: np.dtype[Any]) -> Any:
    return np.array(value).astype(dtype)[()]


def _fitted_on_host(value: Any, dtype: np.dtype[Any]) -> Any:
    """A Python number must fit."""
    return dtype.type(value) if type(value) in (int, float) else cast_on_host(value, dtype)
