"""Runs a pattern on a device: its outer dimensions become a dispatch."""

from typing import Any

from luisa_lang.extend import (
    Compound,
    is_recording,
    noun,
    read_result,
    require_host,
    returned,
    tree_leaves,
    tree_map,
)
from luisa_lang.language import Buffer, Device, copy, dispatch_id, i32, kernel, view
from luisa_lang.patterns import folds, speculation
from luisa_lang.patterns.associativity import is_associative
from luisa_lang.patterns.folds import WARP_SIZE
from luisa_lang.patterns.outputs import Output, buffers_like, describe, describe_fold, each
from luisa_lang.patterns.reduction import Reduction, on_a_tape, prepare
from luisa_lang.patterns.views import Literal, Map, Pattern, Scan, Source, Zip, as_pattern, is_rows, pattern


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


def bind(expression: object, out: object) -> Any:
    """The kernel that would store a pattern in `out`, for its `ir()` and `assembly()`."""
    source = tree_map(pattern(expression), lambda leaf: copy(leaf) if isinstance(leaf, Compound) else leaf)
    return store_pattern(out, source, range(len(describe(source)[1])))


def evaluate(expression: object, device: Device, out: object = None) -> Any:
    """Compute a pattern. Gives a buffer or `out`, a tuple of them for tuples, or a reduction's value."""
    require_host()
    if not isinstance(device, Device):
        raise TypeError(f"patterns.evaluate takes the expression and then an lc.Device, not {noun(device)}")
    if isinstance(expression, Reduction):
        return _reduce(device, expression, out)
    source = pattern(expression)
    if isinstance(source, Scan):
        return _scan(device, source.function, source.initial, _without_scans(source.source, device), out)
    source = _without_scans(source, device)
    outputs, lengths = describe(source)
    target = _target(outputs, out, device)
    bound = store_pattern(target, source, range(len(lengths)))
    if out is not None and _is_clobbered(source, target, bound.arrays, len(lengths) == 1):
        return evaluate(as_pattern(evaluate(source, device)), device, out)
    device.run(bound.dispatch(lengths[::-1] or 1))
    return target if out is None else each(returned, out)


def _reduce(device: Device, reduction: Reduction, out: Any) -> Any:
    fold = reduction.function, reduction.initial, _without_scans(reduction.source, device)
    if not is_recording():
        value = prepare(device, *fold)(device.stream)
        if out is not None and value is not None:
            each(lambda item, array: view(array).fill(item), value, out)
        return value
    if (results := on_a_tape(device, *fold)) is None:
        return None
    if out is None:
        return each(read_result, results)
    each(
        lambda result, array: device.run(spread(view(array), result).dispatch(view(array).size)), results, out
    )
    return each(returned, out)


@kernel
def spread(out: Any, result: Any) -> None:
    number, index = dispatch_id().x, ()
    for length in out.shape[::-1]:
        number, index = number // length, (number % length, *index)  # type: ignore[assignment]
    out[index] = result[0]


def _without_scans(source: Any, device: Device) -> Any:
    """An outer scan is computed first, in parallel. Indexing it would take time for each element before."""
    if isinstance(source, Scan):
        return as_pattern(evaluate(source, device))
    if isinstance(source, tuple):
        return tuple.__new__(type(source), [_without_scans(part, device) for part in source])
    if not isinstance(source, Pattern) or isinstance(source, Literal):
        return source
    changed = object.__new__(type(source))
    vars(changed).update({name: _without_scans(part, device) for name, part in vars(source).items()})
    return changed


def room_for(source: Pattern, count: int, device: Device) -> tuple[Pattern, Any]:
    """`source`, ready to be indexed, and buffers for `count` of its elements."""
    source = _without_scans(source, device)
    outputs, _ = describe(source)
    if any(tree_leaves(each(lambda output: len(output.shape) > 1, outputs))):
        raise TypeError(
            "the elements must be numbers, compounds or tuples, not rows; lc.view(...) regroups rows"
        )
    return source, buffers_like(outputs, count, device)


def _target(outputs: Any, out: Any, device: Device) -> Any:
    def given(output: Output, array: Any) -> Buffer[Any]:
        buffer = view(array)
        if buffer.shape != output.shape and buffer.shape[: len(output.shape)] == output.shape:
            if issubclass(output.element, Compound):
                buffer = view(array, output.element)
        if buffer.shape != output.shape:
            raise ValueError(f"`out` has the shape {buffer.shape}, but the result has {output.shape}")
        return buffer

    if out is None:
        return each(lambda output: device.create_unfilled(*output), outputs)
    return each(given, outputs, out)


def _is_clobbered(source: Pattern, target: Any, arrays: list[tuple[int, Buffer[Any]]], is_flat: bool) -> bool:
    """Whether a thread might read an element that another has already replaced."""
    targets = tree_leaves(target)
    harmless = [view(array) for array in _pointwise(source)] if is_flat and len(targets) == 1 else []
    for out in targets:
        overlaps = [max(out.span.start, a.span.start) < min(out.span.stop, a.span.stop) for _, a in arrays]
        same = [a.ndim == 1 and (a.words, a.strides) == (out.words, out.strides) for a in harmless]
        if sum(overlaps) > 1 + sum(same):  # `arrays` has `out` itself
            return True
    return False


def _pointwise(source: Pattern) -> list[Any]:
    """The arrays of which element i is read only for element i."""
    if isinstance(source, Zip):
        return [array for part in source.sources for array in _pointwise(part)]
    if isinstance(source, Map):
        return _pointwise(source.source)
    return [source.array] if isinstance(source, Source) else []


def _scan(device: Device, function: folds.Combine, initial: Any, source: Pattern, out: Any) -> Any:
    elements, length = describe_fold(function, initial, source)
    outputs = each(lambda output: output._replace(shape=(length,)), elements)
    target = _target(outputs, out, device)
    if not all(tree_leaves(each(lambda array, output: array.element is output.element, target, outputs))):
        return evaluate(as_pattern(_scan(device, function, initial, source, None)), device, out)
    (warps, run), commands = folds.divide(length), []
    carries = buffers_like(elements, warps - 1, device) if warps > 1 else None
    is_regrouped = is_associative(function, target)
    if is_regrouped:
        last = folds.scan_each_run(function, initial, source, i32(run), carries, target)
    else:
        last = speculation.fold_each_run(function, initial, source, i32(run), None, None, target)
    if out is not None and _is_clobbered(source, target, last.arrays, is_flat=False):
        return evaluate(as_pattern(_scan(device, function, initial, source, None)), device, out)
    if not is_regrouped:
        speculation.scan(device, function, initial, source, length, target)
        return target if out is None else out
    if carries is not None:
        totals = buffers_like(carries, warps - 1, device)
        add_up = folds.total_each_run(function, None, source, i32(run), totals)
        device.stream.submit(add_up.dispatch(WARP_SIZE, warps - 1))
        carry = folds.scan_each_run(function, initial, as_pattern(totals), i32(warps), None, carries)
        commands.append(carry.dispatch(WARP_SIZE))
    device.run([*commands, last.dispatch(WARP_SIZE, warps)])
    return target if out is None else each(returned, out)
