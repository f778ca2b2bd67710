"""The numbers in a value that may be a number, a compound or a container of those."""

from collections.abc import Callable, Iterator
from typing import Any

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import cast, convert
from bytecode_frontend.values.kinds import IR_TYPES, AnyNumber
from bytecode_frontend.values.numbers import kind_of
from bytecode_frontend.values.references import Reference
from bytecode_frontend.values.text import noun
from luisa_lang.types import layout

runs_natively(__name__)


def is_float(value: object) -> bool:
    return (kind := kind_of(value)) is not None and IR_TYPES[kind].is_float


def leaves_of(tree: object) -> list[Any]:
    """Unlike `pytrees.leaves`, it enters a container as often as that appears."""
    parts = pytrees.take_apart(tree)
    return [leaf for child in parts[1] for leaf in leaves_of(child)] if parts else [tree]


def numbers_in(tree: object) -> list[AnyNumber]:
    found = (leaf._scalars_() if isinstance(leaf, Reference) else [leaf] for leaf in leaves_of(tree))
    return [number for numbers in found for number in numbers if kind_of(number)]


def floats_in(tree: object) -> list[AnyNumber]:
    return [*filter(is_float, numbers_in(tree))]


def map_numbers(
    function: Callable[[Any], Any], tree: object, other: Callable[[Any], Any] = lambda leaf: leaf
) -> Any:
    """A new tree, with `function` applied to each number and `other` to the other leaves."""

    def leaf(value: object) -> Any:
        if isinstance(value, Reference):
            return value._new_([*map(function, value._scalars_())])
        return function(value) if kind_of(value) else other(value)

    return pytrees.rebuild(tree, leaf)


def add_floats(tree: object, other: object) -> Any:
    addends = iter(floats_in(other))
    return map_numbers(lambda number: number + next(addends) if is_float(number) else number, tree)


def shaped_like(tree: object, floats: Iterator[Any]) -> Any:
    """A derivative: these floats, with 0 for the other numbers and None for all else."""

    def number(kind: Any) -> Any:
        return convert(next(floats), kind) if IR_TYPES[kind].is_float else cast(0, kind)

    def leaf(value: object) -> Any:
        if isinstance(value, Reference):
            return value._new_([number(kind) for _, kind in value._cells_])
        return number(kind) if (kind := kind_of(value)) else None

    return pytrees.rebuild(tree, leaf)


def matching(tree: object, given: object, what: str) -> list[Any]:
    """The floats of a derivative that is shaped like `tree`. None stands for zeros."""
    if parts := pytrees.split(tree):
        node, children = parts
        other, items = pytrees.take_apart(given) or (None, [])
        if given is not None and (other is None or other.keys != node.keys):
            raise TypeError(
                f"{what} must be {node.noun}, like the value that it belongs to, not {noun(given)}"
            )
        pairs = zip(children, items or [None] * len(children), strict=True)
        return [number for child, item in pairs for number in matching(child, item, what)]
    element: Any = type(tree) if isinstance(tree, Reference) else kind_of(tree)
    kinds = [kind for _, kind in layout.cells_of(element)] if element else []
    if not any(IR_TYPES[kind].is_float for kind in kinds):
        return []
    numbers = [0] * len(kinds) if given is None else layout.scalars_for(element, given)
    return [
        cast(number, kind) for number, kind in zip(numbers, kinds, strict=True) if IR_TYPES[kind].is_float
    ]
