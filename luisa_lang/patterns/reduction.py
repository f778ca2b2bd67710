"""Launches parallel reductions."""

import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from luisa_lang.extend import convert
from luisa_lang.language import Buffer, Command, Device, Stream, i32
from luisa_lang.patterns import elements, folds, speculation
from luisa_lang.patterns.associativity import is_associative
from luisa_lang.patterns.folds import WARP_SIZE
from luisa_lang.patterns.outputs import buffers_like, describe_fold, each
from luisa_lang.patterns.views import Pattern, as_pattern

Scratch = tuple[Any, Any, Buffer[Any]]
"""The result, the warps' totals, and counters."""

_local = threading.local()


class Reduction:
    """What `reduce` gives on the host. Pass it to `evaluate` for its value."""

    def __init__(self, function: folds.Combine, initial: Any, source: Pattern) -> None:
        self.function, self.initial, self.source = function, initial, source

    def __repr__(self) -> str:
        return "<a reduction that patterns.evaluate(...) has yet to compute>"

    def _refuse(self, *args: object) -> NoReturn:
        raise TypeError("a reduction has no value until patterns.evaluate(reduction, device) computes it")

    __bool__ = __float__ = __index__ = __eq__ = __add__ = __mul__ = __truediv__ = __rtruediv__ = _refuse
    __hash__ = object.__hash__


def kept_for(stream: Stream) -> dict[object, Any]:
    """This Python thread's cache of scratch and plans, which take longer to make than many reductions."""
    if not hasattr(_local, "kept"):
        _local.kept = weakref.WeakKeyDictionary()
    kept: dict[object, Any] = _local.kept.setdefault(stream, {})
    return kept


def _scratch(device: Device, outputs: Any) -> Scratch:
    kept = kept_for(device.stream)
    if outputs not in kept:
        kept[outputs] = (
            each(lambda output: device.create_mapped(output.element), outputs),
            buffers_like(outputs, folds.SCRATCH, device),
            device.create_buffer(i32, folds.SCRATCH // folds.FAN_IN),
        )
    scratch: Scratch = kept[outputs]
    return scratch


def prepare(
    device: Device, function: folds.Combine, initial: Any, source: Pattern
) -> Callable[[Stream], Any]:
    """A function that runs the reduction. Without an initial value, an empty source gives None."""
    outputs, length = describe_fold(function, initial, source)
    scratch = _scratch(device, outputs)
    if not length:
        return lambda stream: None if initial is None else elements.stored_as(initial, scratch[0])
    if not is_associative(function, scratch[1]):
        return lambda stream: speculation.reduce(device, function, initial, source, length, scratch[1])
    warps, run = folds.divide(length)
    bound = folds.reduce_all(function, initial, source, i32(run), scratch)
    return partial(_run, bound.dispatch(WARP_SIZE, warps), scratch)


def on_a_tape(device: Device, function: folds.Combine, initial: Any, source: Pattern) -> Any:
    """New arrays of one element with the result. Here no float passes between warps within a launch.

    The elements are combined just as `folds.reduce_all` does it, so the result has the same bits.
    """
    outputs, length = describe_fold(function, initial, source)
    if not length and initial is None:
        return None
    result = buffers_like(outputs, 1, device)
    if not length:
        each(Buffer.fill, result, elements.stored_as(initial, result))
        return result
    if not is_associative(function, result):
        device.run(
            speculation.fold_each_run(function, initial, source, i32(length), None, result, None).dispatch(1)
        )
        return result
    warps, run = folds.divide(length)
    while warps > 1:
        totals = buffers_like(outputs, warps, device)
        device.run(folds.total_each_run(function, None, source, i32(run), totals).dispatch(WARP_SIZE, warps))
        source, warps, run = as_pattern(totals), -(-warps // folds.FAN_IN), folds.FAN_IN
    device.run(folds.total_each_run(function, initial, source, i32(run), result).dispatch(WARP_SIZE))
    return result


def _run(command: Command, scratch: Scratch, stream: Stream) -> Any:
    try:
        stream.submit(command).synchronize()
    except BaseException:
        scratch[2].fill(0)  # it stopped while counting
        raise
    return each(lambda result: convert(result[0], result.element), scratch[0])
