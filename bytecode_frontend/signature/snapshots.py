"""Tells whether a graph of objects is as it was, far faster than its table can be written.

It goes level by level, and takes all values of a class at once, so that CPython's own loops do the work.
"""

import enum
from array import array
from collections.abc import Callable
from itertools import chain, compress, repeat
from operator import is_
from types import NoneType
from typing import Any, NamedTuple

from bytecode_frontend.markers import DeviceFunction
from bytecode_frontend.signature.keys import static_key
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.flattening import Composite
from bytecode_frontend.values.numbers import kind_of
from bytecode_frontend.values.references import Reference


class Snapshot(NamedTuple):
    key: list[object]  # it keeps no object with a row alive, and no array
    arrays: list[object]
    objects: list[object]  # and containers and arrays, in the order of first sight


def parts_of(value: object) -> tuple[pytrees.TreeDef, list[object]] | None:
    """The attributes of an object that has a row."""
    if isinstance(value, Reference | Composite | enum.Enum | DeviceFunction) or kind_of(value):
        return None
    return pytrees.split(value) if pytrees.is_record(value) else pytrees.split_object(value)


def snapshot(root: object, is_array: Callable[[object], bool]) -> Snapshot:
    key, arrays, objects, level = list[object](), list[object](), list[object](), [root]
    numbers: dict[int, int] = {}  # by id, in the order of first sight, so that the key shows what is shared

    def unseen(group: list[Any]) -> list[Any]:
        new = {id(value): value for value in group if id(value) not in numbers}
        numbers.update(zip(new, range(len(numbers), len(numbers) + len(new)), strict=True))
        key.append([*map(numbers.get, map(id, group))])
        objects.extend(new.values())
        return [*new.values()]

    while level:
        classes, below = [*map(type, level)], list[object]()
        key.append(classes)
        for cls in dict.fromkeys(classes):
            group: list[Any] = [*compress(level, map(is_, classes, repeat(cls)))]
            if cls in (float, int, bool, str, NoneType):
                key.append(array("d", group).tobytes() if cls is float else group)
            elif isinstance(group[0], Composite) or is_array(group[0]):
                arrays += unseen(group)
            elif cls in (list, tuple):
                key.append([*map(len, group := unseen(group))])
                below += chain.from_iterable(group)
            elif _split(group[0]):
                keys, values = _attributes(cls, unseen(group))
                key.append(keys)
                below += chain.from_iterable(values)
            else:
                key.append([*map(static_key, group)])
        level = below
    return Snapshot(key, arrays, objects)


def _split(value: object) -> Any:
    return parts_of(value) or pytrees.split(value)


def _attributes(cls: type, group: list[Any]) -> tuple[list[Any], list[Any]]:
    if cls is dict or any("__slots__" in vars(base) for base in cls.__mro__):
        parts = [*map(_split, group)]
        return [shape for shape, _ in parts], [values for _, values in parts]
    dicts: list[Any] = [*map(vars, group)]
    return [*map(tuple, dicts)], [*map(dict.values, dicts)]
