"""The sizes of patterns, and their checks. These run in CPython, on the host and while compiling alike."""

from typing import Any

from luisa_lang import extend
from luisa_lang.extend import KINDS, cast, fault_if, is_run_time, noun, number_kind, runs_natively

runs_natively(__name__)

MAX_LENGTH = 2**31 - 2**21
"""Indices are i32, with room for a step past the end."""

_MAX_SPECIALISED = 32


def known(size: Any) -> Any:
    """An integer as a Python one. An array's length is known at each call, before anything runs."""
    if KINDS[number_kind(size)].is_float:
        raise TypeError(f"a size must be an integer, not {noun(size)}")
    return cast(extend.known_at_call(size), int)


def specialised(size: Any) -> Any:
    """As `known`, and a constant if it is small, so that a loop over it can be unrolled."""
    size = known(size)
    return size if is_run_time(size) or size > _MAX_SPECIALISED else int(size)


def is_unrolled(size: Any) -> bool:
    return type(size) is int and size <= _MAX_SPECIALISED


def refuse_if(condition: Any, template: str, *sizes: Any) -> None:
    """Raise a ValueError: before anything runs, unless the condition depends on run-time values."""
    shown = sizes if is_run_time(condition) else map(int, sizes)  # only if it is raised
    fault_if(condition, lambda: ValueError(template.format(*shown)))


def require_indexable(length: Any) -> None:
    refuse_if(length > MAX_LENGTH, "a pattern's length can be at most {}, not {}", MAX_LENGTH, length)


def require_rectangular(size: Any) -> Any:
    if is_run_time(size):
        raise ValueError(
            "the length of an inner pattern depends on run-time values, so the result has no shape"
        )
    return size
