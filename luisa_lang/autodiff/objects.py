"""Gradients by the numbers in the host's objects, such as materials, that kernels choose at run time.

Kernels read those from a table. Its adjoints collect as any array's do, in the layout of the table.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from bytecode_frontend.signature.snapshots import parts_of
from bytecode_frontend.signature.tables import Path, Rows, Table, is_list
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.kinds import IR_TYPES, i64
from bytecode_frontend.values.numbers import kind_of, make
from bytecode_frontend.values.references import Reference
from luisa_lang.autodiff.adjoints import Array, float_array, has_floats
from luisa_lang.autodiff.arrays import DifferentiableArray
from luisa_lang.autodiff.launches import RecordedLaunch
from luisa_lang.runtime.arrays import as_array, view
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.device import Device

Key = tuple[int, Path]
"""The id of an object or a list, and the way from there to a number or a compound."""

Gather = Callable[[], Any]
"""Gives a part of the result, once the gradients are known."""

_WHOLE = "source"
_NOT_CHOSEN = (
    "a kernel on this tape has read {} as a constant, so no gradient would reach it. Choose the object from "
    "a list by a run-time index, as in materials[ids[i]], or keep the number in a buffer"
)


class Sources:
    """Takes a gradient's sources apart into `arrays`, and puts the result together in their form."""

    def __init__(self, given: object, launches: Iterable[RecordedLaunch]) -> None:
        self._launches, self.arrays = [*launches], list[Array]()
        self._numbers: dict[Key, str] = {}  # with their names
        self._made: dict[int, Any] = {}
        self._constants: set[tuple[int, object]] | None = None
        self._gradients: list[Buffer[Any]] = []
        self._places: dict[Key, list[tuple[int, int]]] = defaultdict(list)  # a table's number, and an offset
        self._tables: dict[int, list[tuple[RecordedLaunch, Any]]] = {}  # who has used each, by its id
        self._rows: list[Rows] = []
        self._adjoints: list[bytes] = []
        self._gather = self._visit(given, _WHOLE, None, False)
        self._find_tables()

    def _visit(self, value: Any, name: str, key: Key | None, is_constant: bool) -> Gather:
        """`key` is None outside any object."""
        is_array = isinstance(value, DifferentiableArray) or as_array(value) is not None
        if isinstance(value, dict) and type(value) is not dict:
            items = self._visit(dict(value), name, key, is_constant)
            return lambda: _like(value, items())
        own = None if is_array else parts_of(value)
        if parts := own or (None if is_array else pytrees.split(value)):
            if own and id(value) in self._made:
                return lambda: self._made[id(value)]()
            return self._visit_parts(value, parts, name, key, is_constant, bool(own))
        element = _element_of(value) if is_array else _number_type(value)
        is_float = element is not None and has_floats(element)
        if name == _WHOLE or (is_float and (is_array or key is None)):
            self.arrays.append(float_array(value, "a gradient's source"))
            position = len(self.arrays) - 1
            return lambda: self._gradients[position]
        if not is_float or key is None:
            return lambda: None
        if is_constant:
            raise ValueError(_NOT_CHOSEN.format(name))
        self._numbers[key] = name
        return lambda: self._total(key, value)

    def _visit_parts(
        self, value: Any, parts: Any, name: str, key: Key | None, is_constant: bool, is_object: bool
    ) -> Gather:
        shape, children = parts
        starts_a_path = is_object or (key is not None and is_list(value))
        if is_object:
            self._made[id(value)] = lambda: None  # for a cycle, while its parts are gathered
        gathers = [
            self._visit(
                child,
                label,
                (id(value), (at,)) if starts_a_path else key and (key[0], (*key[1], at)),
                self._is_constant(value, shape.keys[at]) if is_object else is_constant,
            )
            for at, (child, label) in enumerate(zip(children, shape.labels(name), strict=True))
        ]

        def gather() -> Any:
            made = shape.build([each() for each in gathers])
            self._made[id(value)] = lambda: made
            return made

        return gather

    def _is_constant(self, owner: object, attribute: object) -> bool:
        """Whether a kernel has read it otherwise than from a table."""
        if self._constants is None:
            bound = [launch.command.bound for launch in self._launches]
            guards = (guard for each in {x.compiled for x in bound} for guard in each.instance.guards)
            self._constants = {(id(x), None) for each in bound for x in each.records}
            self._constants |= {
                (id(x.source[0]), x.source[1]) for x in guards if x.source and not _is_table(x.key)
            }
        return not self._constants.isdisjoint([(id(owner), None), (id(owner), attribute)])

    def _find_tables(self) -> None:
        numbers: dict[tuple[int, ...], int] = {}
        for launch in self._launches if self._numbers else ():
            for region, rows in launch.tables.items():
                if (same := (id(rows.floats), *map(id, rows.objects))) not in numbers:
                    numbers[same] = len(self._rows)
                    self._rows.append(rows)
                    for owner, path, offset in rows.floats:
                        self._places[id(rows.objects[owner]), path].append((numbers[same], offset))
                self._tables.setdefault(numbers[same], []).append((launch, region))

    def unused(self) -> str:
        """Names a number that is in no table, if there is one."""
        return next((name for key, name in self._numbers.items() if key not in self._places), "")

    @contextmanager
    def with_tables(self, device: Device) -> Iterator[list[Array]]:
        """The arrays, and a stand-in for each table. Meanwhile the launches count those among their own."""
        stand_ins = [device.create_unfilled(i64, rows.shape) for rows in self._rows]
        users = [(*user, stand_ins[number]) for number, some in self._tables.items() for user in some]
        for launch, region, stand_in in users:
            launch.arrays[region] = stand_in
        try:
            yield [*self.arrays, *stand_ins]
        finally:
            for launch, region, _ in users:
                del launch.arrays[region]

    def result(self, gradients: list[Buffer[Any]]) -> Any:
        self._gradients = gradients
        self._adjoints = [x.numpy().tobytes() for x in gradients[len(self.arrays) :]]
        return self._gather()

    def _total(self, key: Key, like: Any) -> Any:
        def number(at: int, kind: Any) -> Any:
            type = IR_TYPES[kind]
            places = self._places.get(key, ()) if type.is_float else ()
            return make(
                kind,
                type.convert(sum(type.codec.unpack_from(self._adjoints[n], x + at)[0] for n, x in places)),
            )

        if isinstance(like, Reference):
            return like._new_([number(*cell) for cell in like._cells_])
        return (
            np.asarray(number(0, kind_of(like)))[()]
            if isinstance(like, np.generic)
            else number(0, kind_of(like))
        )


def _like(mapping: dict[Any, Any], items: dict[Any, Any]) -> dict[Any, Any]:
    (made := copy.copy(mapping)).update(items)
    return made


def _element_of(array: Any) -> Any:
    return (array if isinstance(array, DifferentiableArray) else view(array)).element


def _number_type(value: Any) -> Any:
    return type(value) if isinstance(value, Reference) else kind_of(value)


def _is_table(key: list[object]) -> bool:
    return any(type(part) is tuple and part[:1] == (Table,) for part in key)
