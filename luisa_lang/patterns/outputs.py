"""What the compiler can tell of a pattern's result before anything runs."""

from collections.abc import Callable
from typing import Any, NamedTuple

from luisa_lang.extend import Query
from luisa_lang.language import Device, dispatch_id
from luisa_lang.patterns import elements, folds, sizes
from luisa_lang.patterns.views import Pattern, is_rows, pattern

_MAX_PARALLEL_DIMENSIONS = 3


class Output(NamedTuple):
    """What one buffer of the result must be. Tuples of elements give tuples of these."""

    element: type
    shape: tuple[int, ...]


def each(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    if isinstance(tree, tuple) and not isinstance(tree, Output):
        if any(not isinstance(other, tuple) or len(other) != len(tree) for other in others):
            raise TypeError(
                f"the elements are tuples of {len(tree)}, so `out` must be a tuple of as many arrays"
            )
        parts = [each(function, *items) for items in zip(tree, *others, strict=True)]
        return tuple.__new__(type(tree), parts)
    return function(tree, *others)


def buffers_like(like: Any, count: int, device: Device) -> Any:
    """New buffers of `count` elements, with the types of these outputs or arrays."""
    return each(lambda model: device.create_unfilled(model.element, (count,)), like)


def _outputs(value: Any, shape: tuple[Any, ...]) -> Any:
    if is_rows(value):
        rows = pattern(value)
        length = sizes.require_rectangular(rows.length())
        sizes.require_indexable(length)
        return _outputs(rows.step(rows.begin(), dispatch_id().x)[1], (*shape, length))
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [_outputs(part, shape) for part in value])
    return Output(elements.type_of(value), shape)


def _parallel_lengths(value: Any, most: int) -> tuple[Any, ...]:
    if not (most and is_rows(value)) or pattern(value).is_sequential():
        return ()
    rows = pattern(value)
    return rows.length(), *_parallel_lengths(rows.at(dispatch_id().x), most - 1)


@Query
def describe(source: Pattern) -> Any:
    return _outputs(source, ()), _parallel_lengths(source, _MAX_PARALLEL_DIMENSIONS)


@Query
def describe_fold(function: folds.Combine, initial: Any, source: Pattern) -> Any:
    length, item = source.length(), source.at(dispatch_id().x)
    sizes.require_indexable(length)
    if is_rows(item):
        raise TypeError("an outermost reduce or scan cannot take rows; join them, or map it over them")
    result = function(item if initial is None else initial, item)
    if isinstance(item, tuple) != isinstance(result, tuple):
        raise TypeError(
            "an outermost reduce or scan combines values of one type, but only its elements or only "
            "its result are tuples; map the elements to that type first"
        )
    return _outputs(result, ()), length
