"""Finds the calls of builtins, and of constants' methods, that need a run-time string."""

from __future__ import annotations

from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any

from bytecode_frontend.evaluation import natives, operators
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.strings import as_run_time, materialize
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.deferred import Deferred, is_run_time
from bytecode_frontend.values.handles import Handle
from bytecode_frontend.values.text import String, Text
from luisa_lang.heap.headers import View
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
    """See `dialects.foreign_calls`."""
    if (function is str.__add__ or function is bytes.__add__) and isinstance(args[1], String):
        return evaluator().call(args[1].__radd__, args[0])  # type: ignore[attr-defined]
    if not args or not isinstance(function, type | BuiltinFunctionType | type(str.find)):
        return NotImplemented
    if function in _OF_STRINGS and isinstance(args[0], String | Text):
        text = materialize(args[0])
        return evaluator().call(
            function if type(text) is str else _OF_STRINGS[function], text, *args[1:], **kwargs
        )
    if function in _FORMATS and is_run_time(args[0]):
        return operators.format_value(args[0], _FORMATS[function])
    if function is ascii and not _holds_strings(args):
        return NotImplemented  # printing numbers needs no heap
    if function in _OF_ANYTHING and _needs_the_heap(args):
        return evaluator().call(_OF_ANYTHING[function], *args, **kwargs)
    owner = getattr(function, "__objclass__", None)
    if owner in String.classes and function not in _AS_TEXT and _needs_the_heap([args, kwargs]):
        if method := getattr(String.classes[owner], function.__name__, None):
            return evaluator().call(method, as_run_time(args[0]), *args[1:], **kwargs)
    return NotImplemented


def _holds_strings(value: Any) -> bool:
    return any(isinstance(part, Handle | View | Text) for part in pytrees.reachable(value))


def _needs_the_heap(value: Any) -> bool:
    """A choice among constants does not, nor a number that is known at each call."""
    parts = (part for part in pytrees.reachable(value) if natives.is_symbolic(part))
    return not all(
        isinstance(x, Choice | Deferred) or (type(x) is Text and x.is_specializable()) for x in parts
    )
