"""Lists whose length changes under run-time control, and which therefore lie in the thread's own memory.

A list starts as Python's own. When it turns out to need more, evaluation starts again and makes it a
`LocalList`. It also starts again when an item does not fit the shape of the earlier ones.
"""

from collections.abc import Hashable, Iterator
from types import MethodType
from typing import Any

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import joins, prelude
from bytecode_frontend.evaluation.evaluator import Restart, evaluator
from bytecode_frontend.evaluation.functions import Closure
from bytecode_frontend.evaluation.paths import PathEnded
from bytecode_frontend.evaluation.shapes import BoundShape, Clash, CopiedMemory, ListInMemory, Offsets, Same
from bytecode_frontend.evaluation.variables import Binding, Variable
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.settings import settings
from bytecode_frontend.values import text
from bytecode_frontend.values.arithmetic import cast, exact
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.indexing import Indexable, checked_index
from bytecode_frontend.values.join_shape import Copies, Shape
from bytecode_frontend.values.kinds import TYPED, AnyNumber, Kind, Numeric, i32
from bytecode_frontend.values.numbers import Number
from bytecode_frontend.values.places import KernelPlace, local_place, local_storage
from lowering.ir.nodes import Const, Value
from lowering.ir.types import Type

runs_natively(__name__)

_HELD = "an item of a list whose length changes at run time"


class LocalList(Indexable, Symbolic, ListInMemory):
    """Each word of an item has an array of its own. Items go in and come out as read-only copies."""

    type_name, host_type, _noun_ = "list", list, "list"
    advice = "Its length is known only at run time. Index it, or go through it with a loop."

    def __init__(self, items: list[object], key: Hashable) -> None:
        state = evaluator()
        state.inputs.watch(lambda: settings.max_list_length, "lc.settings.max_list_length")
        self._key_, self._shape_ = key, state.restart_state.list_items[key]
        self._born_, self._capacity_ = state.tick(), max(settings.max_list_length, len(items))
        self._columns_ = [self._column(type) for type in (self._shape_.types if self._shape_ else ())]
        self._size_ = local_place([(0, i32)], 4, [len(items)])
        for position, item in enumerate(items):
            self._set_(position, item)

    def _column(self, type: Type) -> tuple[KernelPlace, Kind, int]:
        kind, size = TYPED.get(type, bool), type.size
        cells = [(position * size, kind) for position in range(self._capacity_)]
        place = KernelPlace(local_storage(cells, self._capacity_ * size))
        place.initialize(kind, 0)  # this tells `alias_analysis` that the list is a new one
        return place, kind, size

    def _copied_(self) -> Shape:
        return CopiedList(self)

    def describe(self) -> str:
        return "a list of run-time length"

    def _length_(self) -> AnyNumber:
        return cast(self._size_.load(i32), int)

    def _resize_(self, length: Numeric) -> None:
        self._size_.store(i32, length)

    def _grow_(self) -> None:
        """Add room for one item at the end. Even an unchecked kernel does not overrun its memory."""
        length, builder = self._length_(), evaluator().builder
        with builder.when((length >= self._capacity_).ir):
            cause = f"a list that a kernel makes can grow to {self._capacity_} items"
            text.emit_fault(MemoryError(f"{cause}. Raise lc.settings.max_list_length, or use an lc.List"))
        self._resize_(length + 1)

    def _position_(self, index: object) -> AnyNumber:
        return checked_index(index, self._length_())

    def _places(self, position: Any) -> list[tuple[KernelPlace, Kind]]:
        at = cast(position, i32)
        return [
            (place.indexed(at * size, self._capacity_ * size), kind) for place, kind, size in self._columns_
        ]

    def _get_(self, position: Numeric) -> object:
        if self._shape_ is None:  # nothing has been put in, or else evaluation will start again
            text.emit_fault(IndexError("this list is empty"))
            raise PathEnded
        words = [place.load(kind).ir for place, kind in self._places(position)]
        return self._shape_.renewed(_HELD).receive(iter(words))

    def _set_(self, position: Numeric, item: object) -> None:
        state, variable = evaluator(), Variable("", 0)
        if (wider := _widened(self._shape_, item)) is not self._shape_:
            state.restart_state.list_items[self._key_] = wider
            raise Restart
        column = joins.JoinedVariable(variable, wider.renewed(_HELD))
        words = joins.send([column], {variable: Binding(item, state.builder.site)})
        for (place, kind), word in zip(self._places(position), words, strict=True):
            place.store(kind, exact(Number(word, kind)) if word.type.is_integer else Number(word, kind))

    def _move_(self, target: Numeric, source: Numeric) -> None:
        for (to, kind), (origin, _) in zip(self._places(target), self._places(source), strict=True):
            to.store(kind, origin.load(kind))

    def _swap_(self, one: Numeric, other: Numeric) -> None:
        for (a, kind), (b, _) in zip(self._places(one), self._places(other), strict=True):
            first, second = a.load(kind), b.load(kind)
            a.store(kind, second)
            b.store(kind, first)

    def copy(self) -> object:
        return evaluator().call(prelude.listed, self)

    def _sliced(self, index: slice) -> object:
        raise NotImplementedError

    def __getitem__(self, index: object) -> Any:
        if isinstance(index, slice):
            return evaluator().call(self._sliced, index)
        return self._get_(self._position_(index))

    def __repr__(self) -> str:
        raise CompileError("a kernel cannot format a list of run-time length", "Print its items in a loop.")

    def __format__(self, spec: str) -> str:  # type: ignore[override]
        return repr(self)


class CopiedList(BoundShape, ListInMemory):
    """Carries a list into another pass or depth, in which the memory that it was made in is used again."""

    noun = "a list"

    def __init__(self, example: LocalList, read_only: str = "") -> None:
        self._example, count = example, example._capacity_
        self._copies = [CopiedMemory([(0, i32)], 4, read_only)]
        for _, kind, size in example._columns_:
            cells = [(position * size, kind) for position in range(count)]
            self._copies.append(CopiedMemory(cells, count * size, read_only))

    def renewed(self, read_only: str) -> Shape:
        return CopiedList(self._example, read_only)

    def parts(self) -> Iterator[Shape]:
        yield from (self, *self._copies)

    @property
    def types(self) -> list[Type]:
        return [type for each in self._copies for type in each.types]

    def admit(self, value: object) -> Shape | None:
        ours = self._example
        if type(value) is list:
            evaluator().move_to_memory([value])
        if not isinstance(value, LocalList) or value._capacity_ != ours._capacity_:
            return None
        if value._shape_ is not ours._shape_:  # both must lay out their items alike
            shape = ours._shape_ or value._shape_
            if shape and value._shape_:
                item = value._shape_.renewed(_HELD).receive(Const(type, 0) for type in value._shape_.types)
                shape = _widened(shape, item)
            evaluator().restart_state.list_items |= {ours._key_: shape, value._key_: shape}
            raise Restart
        return self

    def send(self, value: Any, copies: Copies) -> list[Value]:
        pairs = [*zip(self._copies, [value._size_, *(place for place, _, _ in value._columns_)], strict=True)]
        copies.scalars += [
            ((place.region, None), (to.place.region, None), value._noun_) for to, place in pairs
        ]
        return [word for to, place in pairs for word in to.load(place)]

    def receive(self, values: Iterator[Value]) -> Any:
        result = object.__new__(type(self._example))
        vars(result).update(vars(self._example))
        result._born_ = evaluator().tick()
        result._size_, *places = (each.receive(values) for each in self._copies)
        result._columns_ = [(place, *old[1:]) for place, old in zip(places, result._columns_, strict=True)]
        return result


def _widened(shape: Shape | None, item: object) -> Shape:
    state = evaluator()
    state.parted, state.is_repeat = 0, False  # each object is copied, as no identity outlasts a restart
    wider = shape.widen(item) if shape else Same(item).loosened()
    return wider if wider is shape else _storable(wider, item)


def _storable(shape: Shape, item: object) -> Shape:
    if isinstance(shape, Clash):
        raise shape.conflict.error("an item of this list")
    for part in shape.parts():
        if isinstance(part, Offsets) or (isinstance(part, Same) and _is_local(part.value)):
            cause = f"a list whose length changes at run time cannot hold {text.noun(item)}"
            raise CompileError(cause, "Put in numbers, compounds or objects made of them, such as an index.")
    return shape


def _is_local(value: object) -> bool:
    return (
        isinstance(value, Symbolic | Closure | BaseException | MethodType) or id(value) in evaluator().owned
    )


def on_creation(value: list[object], cls: type[LocalList]) -> object:
    """A list that an operation has just made, or the one in memory that takes its place."""
    state = evaluator()
    owned = state.owned[id(value)]
    positions, site = list[Hashable](), state.builder.site
    while site:
        positions, site = [*positions, site.position], site.caller
    # The lists of an inlined recursion move together, or else each depth would need its own restarts.
    is_recursive = len({*positions}) < len(positions)
    owned.origin = frozenset(positions) if is_recursive else state.occurrence("new list")
    if owned.origin in state.restart_state.list_items:
        return cls(value, owned.origin)
    return value
