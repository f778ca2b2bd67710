"""Dicts and sets are lists of their entries in order, with a hash table of positions in those."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Self

from bytecode_frontend.evaluation.evaluator import by_cases, evaluator
from bytecode_frontend.evaluation.shapes import Parts
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast, primitive, run_time
from bytecode_frontend.values.context import Allocated
from bytecode_frontend.values.flattening import Composite
from bytecode_frontend.values.join_shape import Shape
from bytecode_frontend.values.kinds import u64
from bytecode_frontend.values.numbers import kind_of
from bytecode_frontend.values.scalar_math import bitcast, is_float
from lowering.ir import ops
from luisa_lang.jit.containers.lists import HeapList, ItemType
from luisa_lang.jit.unit import unsupported

runs_natively(__name__)

_SPREAD = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio


class Table(Allocated, Composite):
    """`slots` begins with the number of keys. Each other slot has 0, or one more than an entry's position.

    An entry that has been removed keeps its place, with the hash -1, until the table is rebuilt.
    """

    def __init__(self, parts: Sequence[Any] = ()) -> None:
        self._parts = [*parts] or [HeapList.of(x, ItemType.here(n)) for n, x in enumerate(([], [], [], [0]))]
        self._keys, self._values, self._hashes, self._slots = self._parts

    @property
    def type_name(self) -> str:
        return self.host_type.__name__

    def describe(self) -> str:
        return f"a {self.type_name}"

    def _require_order_(self) -> None:
        if self.host_type is set and evaluator().dialect.follows_python:
            raise unsupported("CPython's order of a set's items")

    def _as_stored_(self, value: object) -> object:
        return self._values._as_stored_(value)

    def _flatten_(self) -> tuple[object, Sequence[Any]]:
        return None, self._parts

    def _rebuild_(self, parts: Sequence[Any]) -> Self:
        return type(self)(parts)

    def _shape_(self) -> Shape:
        return Parts.of(self)


def is_table(value: Any) -> bool:
    """In evaluated code, `isinstance` sees the class that CPython would have."""
    return isinstance(value, Table)


@by_cases
def hash_of(key: Any) -> Any:
    """It is not negative, and keys that are equal have the same."""
    if isinstance(key, tuple):
        return functools.reduce(lambda total, part: _mixed(total + hash_of(part)), key, 1)
    if kind_of(key):
        whole = cast(key, int)
        return _mixed(whole ^ bitcast(cast(key - whole, float) + 0.0, int) if is_float(key) else whole)
    if key is None or isinstance(key, str):
        return _mixed(sum(ord(letter) << n % 48 for n, letter in enumerate(key or "")))
    raise unsupported(f"{type(key).__name__} as a key")


def _mixed(number: Any) -> Any:
    return cast(primitive(ops.MUL, u64, cast(run_time(number), u64), _SPREAD) >> 24, int)
