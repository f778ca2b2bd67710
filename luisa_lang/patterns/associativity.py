"""Catches the usual mistake in a parallel fold: a function such as `total + x * x`."""

import math
from contextlib import suppress
from typing import Any

from bytecode_frontend.errors import warn
from bytecode_frontend.values.numbers import IR_TYPES
from luisa_lang.patterns.folds import Combine
from luisa_lang.patterns.outputs import Output

_tried: set[object] = set()


def warn_unless_associative(function: Combine, outputs: Any) -> None:
    """Try a function of numbers, once, on three of them."""
    if not (isinstance(outputs, Output) and (kind := outputs.element) in IR_TYPES):
        return
    key = getattr(function, "__code__", None) or getattr(function, "__qualname__", None), kind
    if key in _tried:
        return
    _tried.add(key)
    # Integers may be indices, or flags.
    a, b, c = map(kind, (0.5, -3, 2) if IR_TYPES[kind].is_float else (1, 1, 1))
    left = right = math.nan
    with suppress(ArithmeticError, ValueError, TypeError, LookupError, AssertionError):  # not in its domain
        left, right = float(function(function(a, b), c)), float(function(a, function(b, c)))
    if abs(left - right) > 1e-3 * abs(left):
        warn(
            f"an outermost reduce or scan is parallel, so its function must be associative, but "
            f"f(f({a}, {b}), {c}) is {left:g} and f({a}, f({b}, {c})) is {right:g}. "
            "Transform the elements with patterns.map, and only combine them in f."
        )
