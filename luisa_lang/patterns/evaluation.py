"""Runs a pattern on a device: its outer dimensions become a dispatch."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from bytecode_frontend.values import pytrees
from bytecode_frontend.values.numbers import i32
from bytecode_frontend.values.places import deep_copy
from bytecode_frontend.values.text import noun
from lowering.ir.nodes import WARP_SIZE
from luisa_lang.patterns import folds, sizes
from luisa_lang.patterns.views import Literal, Map, Pattern, Scan, Source, Zip, is_rows, pattern
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.device import Device
from luisa_lang.runtime.interop import view
from luisa_lang.runtime.kernel import kernel
from luisa_lang.runtime.query import Query
from luisa_lang.threads import dispatch_id
from luisa_lang.types.layout import Compound

_MAX_PARALLEL_DIMENSIONS = 3


class Reduction:
    """What `reduce` gives on the host. Pass it to `evaluate` for its value."""

    def __init__(self, function: folds.Combine, initial: Any, source: Pattern) -> None:
        self.function, self.initial, self.source = function, initial, source

    def __repr__(self) -> str:
        return "<a reduction that patterns.evaluate(...) has yet to compute>"


class _Output(NamedTuple):
    """What one buffer of the result must be. Tuples of elements give tuples of these."""

    element: type
    shape: tuple[int, ...]


def _each(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    if isinstance(tree, tuple) and not isinstance(tree, _Output):
        if any(not isinstance(other, tuple) or len(other) != len(tree) for other in others):
            raise TypeError(
                f"the elements are tuples of {len(tree)}, so `out` must be a tuple of as many arrays"
            )
        return tuple.__new__(
            type(tree), [_each(function, *parts) for parts in zip(tree, *others, strict=True)]
        )
    return function(tree, *others)


# What the compiler can tell before anything runs


def _outputs(value: Any, shape: tuple[Any, ...]) -> Any:
    if is_rows(value):
        rows = pattern(value)
        length = sizes.require_rectangular(rows.length())
        sizes.refuse_if(
            length > sizes.MAX_LENGTH,
            "a pattern's length can be at most {}, not {}",
            sizes.MAX_LENGTH,
            length,
        )
        return _outputs(rows.step(rows.begin(), dispatch_id().x)[1], (*shape, length))
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [_outputs(part, shape) for part in value])
    return _Output(sizes.type_of(value), shape)


def _parallel_lengths(value: Any, most: int) -> tuple[Any, ...]:
    if not (most and is_rows(value)) or pattern(value).is_sequential():
        return ()
    rows = pattern(value)
    return rows.length(), *_parallel_lengths(rows.at(dispatch_id().x), most - 1)


@Query
def _describe(source: Pattern) -> Any:
    return _outputs(source, ()), _parallel_lengths(source, _MAX_PARALLEL_DIMENSIONS)


@Query
def _describe_fold(function: folds.Combine, initial: Any, source: Pattern) -> Any:
    length, item = source.length(), source.at(dispatch_id().x)
    sizes.refuse_if(
        length > sizes.MAX_LENGTH, "a pattern's length can be at most {}, not {}", sizes.MAX_LENGTH, length
    )
    if is_rows(item):
        raise TypeError("an outermost reduce or scan cannot take rows; join them, or map it over them")
    return _outputs(function(item if initial is None else initial, item), ()), length


# Storing


def _store(out: Any, value: Any, parallel: tuple[Any, ...], index: tuple[Any, ...]) -> None:
    if parallel:
        _store(out, pattern(value).at(parallel[0]), parallel[1:], (*index, parallel[0]))
    elif is_rows(value):
        for position, item in enumerate(pattern(value)):
            _store(out, item, (), (*index, position))
    elif isinstance(value, tuple):
        for part, item in zip(out, value, strict=True):
            _store(part, item, (), index)
    else:
        out[index] = value


@kernel
def store_pattern(out: Any, source: Pattern, axes: range) -> None:
    _store(out, source, tuple([dispatch_id()[axis] for axis in reversed(axes)]), ())


def bind(expression: Any, out: Any) -> Any:
    """The kernel that would store a pattern in `out`, for its `ir()` and `assembly()`."""
    source = pattern(expression)
    return store_pattern(out, source, range(len(_describe(source)[1])))


def evaluate(expression: Any, device: Device, out: Any = None) -> Any:
    """Compute a pattern. Gives a buffer or `out`, a tuple of them for tuples, or a reduction's value."""
    if not isinstance(device, Device):
        raise TypeError(f"patterns.evaluate takes the expression and then an lc.Device, not {noun(device)}")
    if isinstance(expression, Reduction):
        value = reduce_on(
            device, expression.function, expression.initial, _without_scans(expression.source, device)
        )
        if out is not None:
            _each(lambda item, array: view(array).fill(item), value, out)
        return value
    source = pattern(expression)
    if isinstance(source, Scan):
        return _scan(device, source.function, source.initial, _without_scans(source.source, device), out)
    source = _without_scans(source, device)
    outputs, lengths = _describe(source)
    target = _target(outputs, out, device)
    bound = store_pattern(target, source, range(len(lengths)))
    if out is not None and _is_clobbered(source, target, bound.arrays, len(lengths) == 1):
        return evaluate(as_pattern(evaluate(source, device)), device, out)
    device.run(bound.dispatch(lengths[::-1] or 1))
    return target if out is None else out


def _without_scans(source: Any, device: Device) -> Any:
    """An outer scan is computed first, in parallel. Indexing it would take time for each element before."""
    if isinstance(source, Scan):
        return as_pattern(evaluate(source, device))
    parts = (
        pytrees.split(source)
        if isinstance(source, Pattern | tuple) and not isinstance(source, Literal)
        else None
    )
    if parts is None:
        return source
    changed = [_without_scans(part, device) for part in parts[1]]
    return (
        source
        if all(new is old for new, old in zip(changed, parts[1], strict=True))
        else parts[0].build(changed)
    )


def room_for(source: Pattern, count: int, device: Device) -> tuple[Pattern, Any]:
    """`source`, ready to be indexed, and buffers for `count` of its elements."""
    source = _without_scans(source, device)
    outputs, _ = _describe(source)
    if any(
        len(shape) > 1 for shape in pytrees.leaves(_each(lambda output: range(len(output.shape)), outputs))
    ):
        raise TypeError(
            "the elements must be numbers, compounds or tuples, not rows; lc.view(...) regroups rows"
        )
    return source, _each(lambda output: device._create_unfilled(output.element, (count,)), outputs)


def as_pattern(arrays: Any) -> Pattern:
    """The pattern that gave this result."""
    return Zip(tuple(map(as_pattern, arrays))) if isinstance(arrays, tuple) else Source(arrays)


def _target(outputs: Any, out: Any, device: Device) -> Any:
    def given(output: _Output, array: Any) -> Buffer[Any]:
        buffer = view(array)
        if buffer.shape != output.shape and buffer.shape[: len(output.shape)] == output.shape:
            if issubclass(output.element, Compound):
                buffer = view(array, output.element)
        if buffer.shape != output.shape:
            raise ValueError(f"`out` has the shape {buffer.shape}, but the result has {output.shape}")
        return buffer

    if out is None:
        return _each(lambda output: device._create_unfilled(*output), outputs)
    return _each(given, outputs, out)


def _is_clobbered(source: Pattern, target: Any, arrays: list[tuple[int, Buffer[Any]]], is_flat: bool) -> bool:
    """Whether a thread might read an element that another has already replaced."""
    targets = pytrees.leaves(target)
    harmless = [view(array) for array in _pointwise(source)] if is_flat else []
    for out in targets:
        overlapping = sum(
            max(out.span.start, a.span.start) < min(out.span.stop, a.span.stop) for _, a in arrays
        )
        if overlapping > 1 + sum(
            a.ndim == 1 and (a.words, a.strides) == (out.words, out.strides) for a in harmless
        ) * (len(targets) == 1):
            return True
    return False


def _pointwise(source: Pattern) -> list[Any]:
    """The arrays of which element i is read only for element i."""
    if isinstance(source, Zip):
        return [array for part in source.sources for array in _pointwise(part)]
    return (
        _pointwise(source.source)
        if isinstance(source, Map)
        else [source.array]
        if isinstance(source, Source)
        else []
    )


# Folding

_local = threading.local()


def _scratch(device: Device, outputs: Any) -> tuple[Any, Any, Buffer[Any]]:
    """Kept, as allocating takes longer than many reductions. One in progress has taken it out."""
    kept = vars(_local).setdefault("scratch", weakref.WeakKeyDictionary()).setdefault(device.stream, {})
    scratch: tuple[Any, Any, Buffer[Any]] = kept.pop(outputs, None) or (
        _each(lambda output: device._create_mailbox(output.element), outputs),
        _each(lambda output: device._create_unfilled(output.element, (folds.SCRATCH,)), outputs),
        device.create_buffer(i32, folds.SCRATCH // folds.FAN_IN),
    )
    return scratch


def reduce_on(device: Device, function: folds.Combine, initial: Any, source: Pattern) -> Any:
    """Without an initial value, an empty source gives None."""
    outputs, length = _describe_fold(function, initial, source)
    scratch = _scratch(device, outputs)
    if not length:
        return None if initial is None else sizes.stored_as(initial, scratch[0])
    warps, run = folds.divide(length)
    device.run(folds.reduce_all(function, initial, source, i32(run), scratch).dispatch(WARP_SIZE, warps))
    _local.scratch[device.stream][outputs] = scratch  # not after a fault, which leaves the counters wrong
    return deep_copy(folds.read(scratch[0], 0))


def _scan(device: Device, function: folds.Combine, initial: Any, source: Pattern, out: Any) -> Any:
    elements, length = _describe_fold(function, initial, source)
    outputs = _each(lambda output: output._replace(shape=(length,)), elements)
    target = _target(outputs, out, device)
    if _each(lambda array, output: array.element is output.element, target, outputs) != _each(
        lambda _: True, outputs
    ):
        return evaluate(as_pattern(_scan(device, function, initial, source, None)), device, out)
    (warps, run), carries, commands = folds.divide(length), None, []
    if warps > 1:
        carries = _each(lambda output: device._create_unfilled(output.element, (warps - 1,)), elements)
    last = folds.scan_each_run(function, initial, source, i32(run), carries, target)
    if out is not None and _is_clobbered(source, target, last.arrays, is_flat=False):
        return evaluate(as_pattern(_scan(device, function, initial, source, None)), device, out)
    if carries is not None:
        totals = _each(lambda array: device._create_unfilled(array.element, array.shape), carries)
        device.stream.submit(
            folds.total_each_run(function, source, i32(run), totals).dispatch(WARP_SIZE, warps - 1)
        )
        commands.append(
            folds.scan_each_run(function, initial, as_pattern(totals), i32(warps), None, carries).dispatch(
                WARP_SIZE
            )
        )
    device.run([*commands, last.dispatch(WARP_SIZE, warps)])
    return target if out is None else out
