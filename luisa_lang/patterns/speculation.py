"""Folds with a function that is not known to be associative.

A regrouped fold guesses the result at the end of each run of elements. One thread for each run then folds it
in order, from the guess before. If every run arrives at its own guess, the guesses were right. If not, one
thread folds all the elements.
"""

from contextlib import suppress
from typing import Any

from luisa_lang.extend import is_recording
from luisa_lang.language import CompileError, Device, copy, dispatch_id, i32, kernel
from luisa_lang.patterns import folds
from luisa_lang.patterns.associativity import agree
from luisa_lang.patterns.elements import stored_as
from luisa_lang.patterns.outputs import buffers_like, each
from luisa_lang.patterns.views import Pattern, as_pattern

_OUTSIDE_ITS_DOMAIN = (ArithmeticError, AssertionError, CompileError, LookupError, TypeError, ValueError)
"""A guess gives the function arguments that the fold in order never would."""


@kernel
def fold_each_run(
    function: folds.Combine, initial: Any, source: Pattern, run: Any, starts: Any, ends: Any, out: Any
) -> None:
    """A run goes on from the item of `starts` before its own, or else from `initial`, if there is one."""
    number, like = dispatch_id().x, out if ends is None else ends
    first = number * run
    if starts is not None and number > 0:
        total = stored_as(function(folds.read(starts, number - 1), source.at(first)), like)
    else:
        item = source.at(first)
        total = stored_as(item if initial is None else function(initial, item), like)
    if out is not None:
        folds.write(out, first, total)
    for index in range(first + 1, min(first + run, i32(source.length()))):
        total = stored_as(function(total, source.at(i32(index))), like)
        if out is not None:
            folds.write(out, index, total)
    if ends is not None:
        folds.write(ends, number, total)


def reduce(
    device: Device, function: folds.Combine, initial: Any, source: Pattern, length: int, like: Any
) -> Any:
    """The result has the types of the arrays in `like`. There is at least one element."""
    ends = _in_parallel(device, function, initial, source, length, like, None)
    if ends is None:
        ends = buffers_like(like, 1, device)
        device.run(fold_each_run(function, initial, source, i32(length), None, ends, None).dispatch(1))
    return each(lambda array: copy(array[-1]), ends)


def scan(
    device: Device, function: folds.Combine, initial: Any, source: Pattern, length: int, out: Any
) -> None:
    if length and _in_parallel(device, function, initial, source, length, out, out) is None:
        device.run(fold_each_run(function, initial, source, i32(length), None, None, out).dispatch(1))


def _in_parallel(
    device: Device, function: folds.Combine, initial: Any, source: Pattern, length: int, like: Any, out: Any
) -> Any:
    """The result at the end of each run, or None if the guesses were wrong."""
    count, run = folds.divide(length)
    if count == 1 or is_recording():  # the host would have to read the guesses
        return None
    totals, guesses, ends = (buffers_like(like, size, device) for size in (count - 1, count - 1, count))
    with suppress(*_OUTSIDE_ITS_DOMAIN):
        add_up = fold_each_run(function, None, source, i32(run), None, totals, None)
        guess = fold_each_run(function, initial, as_pattern(totals), i32(count), None, None, guesses)
        check = fold_each_run(function, initial, source, i32(run), guesses, ends, out)
        device.run(add_up.dispatch(count - 1), guess.dispatch(1), check.dispatch(count))
        if agree(guesses, ends, run):
            return ends
    return None
