"""Finds the calls of builtins, and of constants' methods, that need a run-time string."""

from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any

from luisa_lang.extend import Compound, Number, StringHandle, call, is_run_time, materialize, run_time_parts
from luisa_lang.strings import conversions

_OF_STRINGS: dict[Any, Callable[..., Any]] = {
    ord: conversions.to_code,
    int: conversions.to_int,
    float: conversions.to_float,
}
_OF_ANYTHING: dict[Any, Callable[..., Any]] = {
    ascii: conversions.to_ascii,
    chr: conversions.to_character,
    bytes: conversions.to_bytes,
    bytes.fromhex: conversions.from_hex,
    int.from_bytes: conversions.from_bytes,
    int.to_bytes: conversions.int_to_bytes,
}
_FORMATS: dict[Any, str] = {hex: "#x", oct: "#o", bin: "#b"}
_AS_TEXT = (str.format, str.join)  # the evaluator's own, which need no heap


def call_with_strings(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Compile such a call, or return NotImplemented. See `extend.intercept_calls`."""
    if (function is str.__add__ or function is bytes.__add__) and isinstance(args[1], StringHandle):
        return call(args[1].__radd__, args[0])  # type: ignore[attr-defined]
    if not args or not isinstance(function, type | BuiltinFunctionType | type(str.find)):
        return NotImplemented
    if function in _OF_STRINGS:
        if isinstance(text := materialize(args[0]), StringHandle):
            return call(_OF_STRINGS[function], text, *args[1:], **kwargs)
        if text is not args[0]:
            return call(function, text, *args[1:], **kwargs)
    if function in _FORMATS and is_run_time(args[0]):
        return call(format, args[0], _FORMATS[function])
    if function is ascii and all(isinstance(part, Number | Compound) for part in run_time_parts(args)):
        return NotImplemented  # printing numbers needs no heap
    if function in _OF_ANYTHING and run_time_parts(args):
        return call(_OF_ANYTHING[function], *args, **kwargs)
    cls = StringHandle.classes.get(getattr(function, "__objclass__", object))
    if cls and function not in _AS_TEXT and run_time_parts([args, kwargs]):
        if method := getattr(cls, function.__name__, None):
            return call(method, cls._from_(materialize(args[0])), *args[1:], **kwargs)
    return NotImplemented
