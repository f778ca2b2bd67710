"""Lists whose length changes under run-time control, and which therefore lie in the thread's own memory.

A list starts as Python's own. When it turns out to need more, evaluation starts again and makes it a
`LocalList`. It also starts again when an item does not fit the shape of the earlier ones.
"""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from types import MethodType
from typing import Any, NamedTuple, Self

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import joins, prelude
from bytecode_frontend.evaluation.evaluator import Restart, evaluator
from bytecode_frontend.evaluation.functions import Closure
from bytecode_frontend.evaluation.leaf_shapes import BoundShape, Clash, CopiedMemory, Offsets
from bytecode_frontend.evaluation.paths import PathEnded
from bytecode_frontend.evaluation.shapes import ListInMemory, Same
from bytecode_frontend.evaluation.variables import Binding, Variable
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.settings import settings
from bytecode_frontend.values import text
from bytecode_frontend.values.arithmetic import cast, exact, select
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.indexing import Indexable, checked_index
from bytecode_frontend.values.join_shape import Copies, Shape
from bytecode_frontend.values.kinds import TYPED, AnyNumber, Kind, Numeric, i32
from bytecode_frontend.values.numbers import Number
from bytecode_frontend.values.places import KernelPlace, local_place, local_storage
from lowering.ir.nodes import Const, Position, Value
from lowering.ir.types import I32, Type
from lowering.passes.scalar_replacement import MAX_SELECTED_CELLS

runs_natively(__name__)

_HELD = "an item of a list whose length changes at run time"


class Column(NamedTuple):
    """One word of all the items of a list."""

    place: KernelPlace
    kind: Kind
    stride: int

    @classmethod
    def of(cls, type: Type, count: int, **traits: Any) -> Self:
        kind = TYPED.get(type, bool)
        storage = local_storage(
            [(position * type.size, kind) for position in range(count)], count * type.size
        )
        return cls(KernelPlace(replace(storage, **traits)), kind, type.size)

    def at(self, position: Any) -> KernelPlace:
        return self.place.indexed(position * self.stride, self.place.region.size)


class RunTimeList(Indexable, Symbolic):
    """A list whose length is a run-time number. `list_methods` builds all its methods on these few."""

    type_name = _noun_ = "list"
    host_type: type = list
    advice = "Its length is known only at run time. Index it, or go through it with a loop."

    def describe(self) -> str:
        return "a list of run-time length"

    def _resize_(self, length: Numeric) -> None:
        raise NotImplementedError

    def _grow_(self) -> None:
        """Add room for one item at the end."""
        raise NotImplementedError

    def _get_(self, position: Numeric) -> object:
        raise NotImplementedError

    def _set_(self, position: Numeric, item: object) -> None:
        raise NotImplementedError

    def _move_(self, target: Numeric, source: Numeric) -> None:
        raise NotImplementedError

    def _swap_(self, one: Numeric, other: Numeric) -> None:
        raise NotImplementedError

    def _position_(self, index: object) -> AnyNumber:
        return checked_index(index, self._length_())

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


class LocalList(RunTimeList, ListInMemory):
    """Each word of an item has an array of its own. Items go in and come out as read-only copies."""

    def __init__(self, items: list[object], key: Hashable) -> None:
        state = evaluator()
        state.inputs.watch(lambda: settings.max_list_length, "lc.settings.max_list_length")
        shapes = state.restart_state.list_items
        shapes[key] = shapes[key] or functools.reduce(_widened, items, None)
        self._key_, self._shape_ = key, shapes[key]
        self._born_, self._capacity_ = state.tick(), max(settings.max_list_length, len(items))
        types = self._shape_.types if self._shape_ else ()
        self._columns_ = [Column.of(type, self._capacity_) for type in types]
        for place, kind, _ in self._columns_:
            place.initialize(kind, 0)  # this tells `alias_analysis` that the list is a new one
        self._size_ = local_place([(0, i32)], 4, [len(items)])
        for position, item in enumerate(items):
            self._set_(position, item)

    def _copied_(self) -> Shape:
        return CopiedList(self)

    def _length_(self) -> AnyNumber:
        return cast(self._size_.load(i32), int)

    def _resize_(self, length: Numeric) -> None:
        self._size_.store(i32, length)

    def _grow_(self) -> None:
        """Even an unchecked kernel does not overrun its memory."""
        length, builder = self._length_(), evaluator().builder
        with builder.when((length >= self._capacity_).ir):
            cause = f"a list that a kernel makes can grow to {self._capacity_} items"
            text.emit_fault(MemoryError(f"{cause}. Raise lc.settings.max_list_length, or use an lc.List"))
        self._resize_(length + 1)

    def _places(self, position: Any) -> list[tuple[KernelPlace, Kind]]:
        at = cast(position, i32)
        return [(column.at(at), column.kind) for column in self._columns_]

    def _get_(self, position: Numeric) -> object:
        if self._shape_ is None:  # nothing has been put in, or else evaluation will start again
            text.emit_fault(IndexError("this list is empty"))
            raise PathEnded
        words = [place.load(kind).ir for place, kind in self._places(position)]
        return self._shape_.renewed(_HELD).receive(iter(words))

    def _set_(self, position: Numeric, item: object) -> None:
        state, variable = evaluator(), Variable("", 0)
        if (wider := _widened(self._shape_, item)) is not self._shape_:
            raise _with_shape(wider, self)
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


class CopiedList(BoundShape, ListInMemory):
    """Carries a list into another pass or depth, in which the memory that it was made in is used again.

    Only its length is passed as a value. The items wait in a place of their own, since what a path sends may
    be a list that the same join replaces.
    """

    noun = "a list"

    def __init__(self, example: LocalList, read_only: str = "", transit: Sequence[Column] = ()) -> None:
        self._example, count = example, example._capacity_
        types = example._shape_.types if example._shape_ else ()
        self._size = CopiedMemory([(0, i32)], 4, read_only)
        self._columns = [Column.of(type, count, is_join_copy=True, read_only=read_only) for type in types]
        room = max(count, MAX_SELECTED_CELLS + 1)  # in registers, they would not outlast a pass
        self._transit = transit or [Column.of(type, room, is_transit=True) for type in types]

    def renewed(self, read_only: str) -> Shape:
        return CopiedList(self._example, read_only, self._transit)

    def parts(self) -> Iterator[Shape]:
        yield from (self, self._size)

    @property
    def types(self) -> list[Type]:
        return self._size.types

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
            raise _with_shape(shape, ours, value)
        return self

    def send(self, value: Any, copies: Copies) -> list[Value]:
        sources = [value._size_, *(column.place for column in value._columns_)]
        targets = [self._size.place, *(column.place for column in self._columns)]
        pairs = zip(sources, targets, strict=True)
        copies.scalars += [((a.region, None), (b.region, None), value._noun_) for a, b in pairs]
        (length,) = self._size.load(value._size_)
        count: Any = Number(length, i32)
        for tag, label in copies.tags:
            count = select(tag == label, count, i32(0))
        _copy_items(self._transit, value._columns_, count)
        return [length]

    def receive(self, values: Iterator[Value]) -> Any:
        result, length = object.__new__(type(self._example)), next(values)
        vars(result).update(vars(self._example))
        result._born_, result._columns_ = evaluator().tick(), self._columns
        result._size_ = self._size.receive(iter([length]))
        _copy_items(self._columns, self._transit, Number(length, i32))
        return result


def _copy_items(targets: Sequence[Column], sources: Sequence[Column], count: AnyNumber) -> None:
    builder = evaluator().builder
    done = builder.label()
    with builder.loop([Const(I32, 0)]) as loop:
        position: Any = Number(loop.params[0], i32)
        with builder.when((position >= count).ir):
            builder.jump(done)
        for target, source in zip(targets, sources, strict=True):
            target.at(position).initialize(
                target.kind, source.at(position).load(source.kind, is_initial=True)
            )
        builder.repeat(loop, [(position + 1).ir])
    builder.land(done)


def _with_shape(shape: Shape | None, *lists: LocalList) -> Restart:
    """Lists that have come to share a shape go on sharing one."""
    shapes = evaluator().restart_state.list_items
    old = [each._shape_ for each in lists if each._shape_]
    keys = [*(each._key_ for each in lists), *(key for key in shapes if shapes[key] in old)]
    shapes |= dict.fromkeys(keys, shape)
    return Restart()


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


def on_creation(
    value: list[object], make: Callable[[list[object], Hashable], object], position: Position | None
) -> object:
    """A list that an operation has just made, or the one in memory that takes its place."""
    state = evaluator()
    owned = state.owned[id(value)]
    positions, site = list[Hashable](), state.builder.site
    while site:
        positions, site = [*positions, site.position], site.caller
    # The lists of a recursion move together, or else each depth and each copy would need its own restarts.
    is_recursive = state.recursions or len({*positions}) < len(positions)
    owned.origin = (position, frozenset(positions)) if is_recursive else state.occurrence("new list")
    if owned.origin in state.restart_state.list_items:
        return make(value, owned.origin)
    return value
