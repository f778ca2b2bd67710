"""The objects of a table, as a kernel sees them. See `signature.tables`.

A row is an instance of the object's own class, so methods, properties and `isinstance` work as ever. Each of
its attributes is a `Stored`, which is loaded when it is read. Rows of one class join as their offsets.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.evaluator import Restart, evaluator
from bytecode_frontend.evaluation.paths import PathEnded
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.signature.tables import MAX_CHOICES, WORD, Schema, Slot, Sort, Table, layout_of
from bytecode_frontend.values import pytrees, text
from bytecode_frontend.values.arithmetic import cast
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.flattening import Composite, Flattened
from bytecode_frontend.values.indexing import Indexable, checked_index
from bytecode_frontend.values.kinds import AnyNumber, Numeric, i32
from bytecode_frontend.values.ownership import Owned
from bytecode_frontend.values.places import KernelPlace

runs_natively(__name__)

_FROZEN = "was made outside it"


def root_of(table: Table) -> object:
    return Stored(table.schema, table.schema.root, i32(0)).load()


@dataclass(eq=False)
class Stored(Symbolic):
    schema: Schema
    slot: Slot
    offset: AnyNumber
    displacement: int = 0

    def describe(self) -> str:
        return "an attribute of an object that is chosen at run time"

    def __repr__(self) -> str:
        self._refuse()

    def load(self) -> object:
        slot = self.slot
        if not slot.is_read:
            self.schema.note_read(slot)
            if not slot.is_complete:
                slot.is_complete = True
                raise Restart
        if not slot.is_complete:
            cause = f"chosen objects can differ in at most {MAX_CHOICES} strings, functions or arrays"
            raise CompileError(cause, "Give each an index into one array instead.")
        if not slot.sorts:  # all such lists have been empty
            text.emit_fault(IndexError("this list is empty"))
            raise PathEnded
        options = [self._as(slot.sorts[key], at) for key, (_, at) in layout_of(slot).items()]
        return Choice(self.word(), options) if len(options) > 1 else options[0]

    def word(self) -> AnyNumber:
        """The first one, which in a slot is its tag."""
        return self._place(0).load(i32)

    def _table(self) -> Table:
        if (table := evaluator().inputs.tables.get(self.schema)) is None:
            raise CompileError(
                "this object is read before the list that it came from", "Read that list first."
            )
        return table

    def _place(self, at: int) -> KernelPlace:
        place: KernelPlace = self._table().parts[0]._place_
        return place.indexed(self.offset, None).at(self.displacement + at)

    def _as(self, sort: Sort, at: int) -> Any:
        place = self._place(at)
        match sort.kind:
            case "number":
                return place.load(sort.detail)
            case "compound":
                return sort.detail._at_(place)
            case "object":
                return row(self.schema, sort, place.load(i32))
            case "leaf":
                return row(self.schema, sort, self.offset + (self.displacement + at))
            case "list":
                return StoredList(self.schema, sort, place.load(i32), place.at(4).load(i32))
            case "tuple":
                items = _in_a_row(self.schema, sort.slots, self.offset, self.displacement + at)
                return pytrees.frozen(sort.detail.build([item.load() for item in items]), _FROZEN)
            case "array":
                return self._table().parts[1 + sort.detail]
        return sort.detail


def _in_a_row(schema: Schema, slots: Iterable[Slot], offset: Numeric, at: int = 0) -> list[Stored]:
    stored = []
    for slot in slots:
        stored.append(Stored(schema, slot, offset, at))
        at += slot.size
    return stored


def row(schema: Schema, sort: Sort, offset: Numeric) -> object:
    slots = schema.rows[sort.kind, sort.detail]
    instance = sort.detail.build(_in_a_row(schema, slots, offset, WORD * (sort.kind == "leaf")))
    flat = Flattened((schema, sort.kind, sort.detail), [offset], lambda parts: row(schema, sort, *parts))
    evaluator().owned[id(instance)] = Owned(instance, 0, _FROZEN, is_stand_in=True, as_row=flat)
    return instance


def are_one_row(a: object, b: object) -> AnyNumber | None:
    """None unless both are rows of one table."""
    one, other = (owned and owned.as_row for owned in map(evaluator().owned.get, (id(a), id(b))))
    if not (one and other and one.structure[::2] == other.structure[::2]):
        return None
    schema, kind, _ = one.structure
    if kind != other.structure[1]:
        return False
    first, second = (
        flat.parts[0] if kind == "object" else Stored(schema, Slot(), flat.parts[0]).word()
        for flat in (one, other)
    )
    return first == second


class StoredList(Indexable, Symbolic, Composite):
    advice = "Its length is known only at run time. Index it, or go through it with a loop."

    def __init__(self, schema: Schema, sort: Sort, start: AnyNumber, length: AnyNumber) -> None:
        self._schema, self._sort, self._start, self._count = schema, sort, start, length
        self.host_type: type = sort.detail

    @property
    def type_name(self) -> str:
        return self.host_type.__name__

    def describe(self) -> str:
        return f"a {self.type_name} of the host's"

    def __repr__(self) -> str:
        self._refuse()

    def _flatten_(self) -> tuple[Hashable, list[AnyNumber]]:
        return self._sort.slots[0], [self._start, self._count]

    def _rebuild_(self, parts: list[Any]) -> "StoredList":
        return StoredList(self._schema, self._sort, *parts)

    def _length_(self) -> AnyNumber:
        return cast(self._count, int)

    def __getitem__(self, index: object) -> Any:
        if isinstance(index, slice):
            raise CompileError(f"a kernel cannot slice {self.describe()}", "Loop over a `range` instead.")
        (slot,) = self._sort.slots
        return Stored(self._schema, slot, self._start + checked_index(index, self._count) * slot.size).load()
