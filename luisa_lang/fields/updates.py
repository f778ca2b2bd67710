"""Finds `q[i] += v` on quantized numbers, so that the whole formula goes into the swap of their word.

Other updates are found in the IR. These cannot be, as a store to part of a word is itself a loop.
"""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import ir_of, select
from bytecode_frontend.values.context import Context, current
from bytecode_frontend.values.numbers import Number
from bytecode_frontend.values.places import Storage
from lowering.analysis.sharing.update_formulas import update_formula
from lowering.ir.nodes import Cell, Instr, Node
from lowering.passes.atomics import emit_formula

runs_natively(__name__)


class _Load(NamedTuple):
    number: Number
    coordinates: Sequence[Any]
    body: list[Node]


_loads: weakref.WeakKeyDictionary[Context, dict[Hashable, list[_Load]]] = weakref.WeakKeyDictionary()
"""For each part of a field's element, those since the last store to it."""


def note_load(part: Hashable, coordinates: Sequence[Any], number: Number) -> None:
    context = current()
    _loads.setdefault(context, {}).setdefault(part, []).append(
        _Load(number, coordinates, context.builder.body)
    )


def change_by(
    part: Hashable, coordinates: Sequence[Any], value: Any, source: Cell | None
) -> Callable[[Any], Any] | None:
    """What a store of `value` makes of the old one, if it is computed from a recent load of the same part."""
    context = current()
    if source and isinstance(source[0], Storage) and not source[0].written_at:  # as in `q[i] = q[i] + v`
        value = source[0].initial.get(source[1], value)
    for load in _loads.get(context, {}).pop(part, ()):
        if (
            load.body is context.builder.body
            and (found := update_formula(load.number.ir, ir_of(value)))
            and found[0]
        ):
            return functools.partial(_changed, load, found[0], coordinates, value)
    return None


def _changed(load: _Load, steps: Sequence[Instr], coordinates: Sequence[Any], value: Any, old: Any) -> Any:
    """Whether the load was of the same element is left to the optimiser, which nearly always can tell."""
    is_same = functools.reduce(operator.and_, map(operator.eq, load.coordinates, coordinates), True)
    new = emit_formula(current().builder, steps, {load.number.ir: ir_of(old)})
    return select(is_same, Number(new, load.number.kind), value)
