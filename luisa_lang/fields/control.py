"""Run-time branches and loops for the modules that CPython runs while compiling."""

from collections.abc import Callable
from typing import Any

from luisa_lang.extend import evaluated


@evaluated
def when(condition: Any, action: Callable[[], object]) -> None:
    if condition:
        action()


@evaluated
def either(condition: Any, action: Callable[[], Any], otherwise: Any) -> Any:
    return action() if condition else otherwise


@evaluated
def for_each(first: Any, end: Any, step: Any, action: Callable[[Any], object]) -> None:
    number = first
    while number < end:
        action(number)
        number += step


@evaluated
def compare_and_swap(old: Any, exchange: Callable[[Any], Any]) -> Any:
    """Retry `exchange(expected)`, a compare-and-swap, until it succeeds. Gives the value that it replaced."""
    while (found := exchange(old)) != old:
        old = found
    return old
