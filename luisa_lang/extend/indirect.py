"""Elements that have no fixed address, such as those of a hash map, and the updates of them.

The analysis of the IR finds `a[i] += v` in a plain array. Here the load and the store each look for their
element, so the update must be recognised while the kernel is evaluated.
"""

import functools
import operator
import weakref
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import ir_of, select
from bytecode_frontend.values.context import Context, current
from bytecode_frontend.values.kinds import Kind
from bytecode_frontend.values.numbers import Number
from bytecode_frontend.values.places import KernelPlace, Place, Storage
from lowering.analysis.sharing.update_formulas import steps_between, update_formula
from lowering.analysis.sharing.updates import is_synchronising
from lowering.ir import ops
from lowering.ir.nodes import Cell, Instr
from lowering.ir.traversal import walk
from lowering.passes.atomics import emit_formula
from luisa_lang.intrinsics.atomics import PlaceWithAtomics

runs_natively(__name__)

Change = Callable[[Any], Any]
"""Gives an element's new value from its old one."""


class RecentLoad:
    """A value that the kernel has just loaded."""

    def __init__(self, value: Any) -> None:
        self.value, self.body = value, current().builder.body
        self._position = len(self.body)

    def is_current(self) -> bool:
        """Whether it is in the same iteration and branch, and no other thread has been waited for since."""
        since = (node for node in walk(self.body[self._position :]) if isinstance(node, Instr))
        return self.body is current().builder.body and not any(map(is_synchronising, since))

    def change_to(self, new: object) -> Change | None:
        """The formula by which the number `new` was computed from this one, if there is one."""
        if not (isinstance(self.value, Number) and isinstance(new, Number)):
            return None
        steps = steps_between(self.value.ir, new.ir)
        return functools.partial(_repeat, steps, self.value, new.kind) if steps else None


def _repeat(steps: Sequence[Instr], loaded: Number, kind: Kind, old: Any) -> Number:
    return Number(emit_formula(current().builder, steps, {loaded.ir: ir_of(old)}), kind)


_loads: weakref.WeakKeyDictionary[Context, dict[Hashable, list[tuple[RecentLoad, Sequence[Any]]]]]
_loads = weakref.WeakKeyDictionary()
"""For each scalar of an array's elements, the loads since the last store to it, with their coordinates."""


class IndirectPlace(PlaceWithAtomics):
    """The place of an element that is looked for at each access."""

    coordinates: Sequence[Any]

    @property
    @abstractmethod
    def base(self) -> Place:
        """The start of the memory that holds it, or its first part."""

    @abstractmethod
    def targets(self) -> Iterable[Place]:
        """Where the scalar at this place may lie, without the run-time part of the address."""

    @abstractmethod
    def part(self) -> tuple[Any, ...]:
        """A key that distinguishes it from other places with the same base and coordinates."""

    @property
    def home(self) -> Storage | None:
        return self.base.home

    @property
    def identity(self) -> Hashable:
        return tuple(x.ir if isinstance(x, Number) else x for x in (*self.part(), *self.coordinates))

    @property
    def cells(self) -> list[Cell]:
        return [cell for target in self.targets() for cell in target.cells] if self.home else super().cells

    def as_element(self, found: Place, array: Hashable) -> Place:
        """`found`, with the promise that in this array it differs for different coordinates."""
        if not isinstance(found, KernelPlace):
            return found
        operands = found.offset, *map(ir_of, self.coordinates)
        offset = current().builder.emit(ops.ELEMENT, *operands, type=found.offset.type, attr=array)
        return replace(found, offset=offset)

    def note_load(self, scalar: Hashable, number: Any) -> None:
        """Remember that this scalar of the element has been loaded, for `change_to`."""
        if self.home:
            loads = _loads.setdefault(current(), {}).setdefault((self.home, scalar), [])
            loads.append((RecentLoad(number), self.coordinates))

    def change_to(self, scalar: Hashable, value: Any, source: Cell | None) -> Change | None:
        """The update that storing `value` amounts to, if it comes from a recent load of the same scalar."""
        if source and isinstance(source[0], Storage) and not source[0].written_at:  # as in `q[i] = q[i] + v`
            value = source[0].initial.get(source[1], value)
        for load, at in _loads.get(current(), {}).pop((self.home, scalar), ()) if self.home else ():
            found = load.body is current().builder.body and update_formula(load.value.ir, ir_of(value))
            if found and found[0]:
                return functools.partial(self._changed, load.value, at, found[0], value)
        return None

    def _changed(self, loaded: Number, at: Sequence[Any], steps: list[Instr], value: Any, old: Any) -> Any:
        """The update if the load was of this element, else `value`. The optimiser usually folds the test."""
        is_same = functools.reduce(operator.and_, map(operator.eq, at, self.coordinates), True)
        return select(is_same, _repeat(steps, loaded, loaded.kind, old), value)
