"""A list whose items lie in allocated memory. Each word of an item takes eight bytes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from bytecode_frontend.evaluation.evaluator import Restart, evaluator
from bytecode_frontend.evaluation.leaf_shapes import BoundShape, Clash
from bytecode_frontend.evaluation.local_lists import RunTimeList
from bytecode_frontend.evaluation.shapes import Same
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast, select
from bytecode_frontend.values.context import Allocated
from bytecode_frontend.values.join_shape import Copies, Shape
from bytecode_frontend.values.kinds import AnyNumber, Numeric, f16, f32
from bytecode_frontend.values.numbers import kind_of
from bytecode_frontend.values.places import KernelPlace
from lowering.ir.nodes import Const, Value
from lowering.ir.types import F32, REF, Type
from luisa_lang.jit.arrays import indexing
from luisa_lang.jit.native import collector, machine
from luisa_lang.jit.native.machine import WORD, Words, field
from luisa_lang.jit.numbers import Unified, converted, is_number
from luisa_lang.jit.unit import allocate, fail, learn, rules, unit, unsupported

runs_natively(__name__)

_MAX_WORDS = 63  # of an item, as a block's mask has a bit for each


class ItemType:
    """What the lists hold that come from one place in the code, or that meet at a join.

    It outlasts restarts. If it has to widen after some code has relied on it, evaluation starts again.
    """

    def __init__(self) -> None:
        self.shape: Shape | None = None
        self.declared: Any = None  # one of Numba's types, to which each item is converted
        self.is_typed = False  # Python gets it as a `numba.typed.List`
        self.is_changed = False  # since the list was made
        self.unread: Hashable = None
        """For a list of the caller's whose items have not been copied: the fact to learn if any is needed."""
        self.born: tuple[object, int] = (
            None,
            0,
        )  # the attempt and the tick at which the first such list was made
        self._floats: set[tuple[Hashable, bool]] = set()  # see `_floats_in`
        self._merged: ItemType | None = None
        self._relied_on: object = None  # by this attempt

    @classmethod
    def here(cls, purpose: Hashable = None) -> ItemType:
        state = evaluator()
        key = state.occurrence((cls, purpose, *(callee.key for callee in unit().active[-1:])))
        found: ItemType = state.restart_state.learned.setdefault(key, cls())
        return found

    @property
    def root(self) -> ItemType:
        return self._merged.root if self._merged else self

    def require_items(self) -> None:
        if self.unread:
            learn(self.unread)

    def use(self) -> Shape | None:
        self._relied_on = evaluator().inputs
        return self.shape

    def admit(self, item: object) -> None:
        state = evaluator()
        state.parted, state.is_repeat = 0, False
        shape = self.shape.widen(item) if self.shape else Same(item).loosened()
        if isinstance(shape, Clash) or len(shape.types) > _MAX_WORDS:
            raise unsupported("a list of such items")
        self._become(shape)

    def note_floats(self, floats: Iterable[tuple[Hashable, bool]]) -> None:
        self._floats.update(floats)
        if any((place, not is_narrow) in self._floats for place, is_narrow in self._floats):
            raise unsupported("a container of both float32 and Python's floats, which would be rounded")

    def _become(self, shape: Shape | None) -> None:
        is_stale, self.shape = shape is not self.shape and self._relied_on is evaluator().inputs, shape
        if is_stale:
            raise Restart

    def merge(self, other: ItemType) -> None:
        if other is self:
            return
        before, is_relied_on = other.shape, other._relied_on is evaluator().inputs
        self.born = min(self.born, other.born, key=lambda born: (born[0] is not evaluator().inputs, born[1]))
        self.require_items()
        other.require_items()
        self.note_floats(other._floats)
        other._merged, self.declared = self, self.declared or other.declared
        self.is_typed, self.is_changed = self.is_typed or other.is_typed, self.is_changed or other.is_changed
        if before:
            self.admit(_example(before)) if self.shape else self._become(before)
        if is_relied_on:
            is_alike = isinstance(before, Unified) and getattr(self.shape, "dtype", None) == before.dtype
            if before is not self.shape and not is_alike:
                raise Restart
            self.use()


def _floats_in(item: object, place: tuple[int, ...] = ()) -> Iterator[tuple[Hashable, bool]]:
    """Where it has a narrow float (True), or one of Python's that a narrow one may not hold (False)."""
    if isinstance(item, tuple):
        for position, part in enumerate(item):
            yield from _floats_in(part, (*place, position))
    elif (kind := kind_of(item)) in (f16, f32):
        yield place, True
    elif kind is float and not (type(item) is float and F32.convert(item) == item):
        yield place, False


def _example(shape: Shape) -> object:
    """A value of the shape, of which only the type may be used."""
    builder = evaluator().builder
    mark, was_reachable = builder.mark(), builder.reachable
    value = shape.receive(Const(type, 0) for type in shape.types)
    builder.rewind(mark)
    builder.reachable = was_reachable
    return value


class _Header(Words):
    data, length, capacity = map(field, (1, 2, 3))
    boxed = field(4)  # the address of Python's own list, once there is one

    @property
    def owner(self) -> Value:
        return machine.load(self.place, REF)


class HeapList(RunTimeList, Allocated):
    """`list_methods` has the class that is really used."""

    with_methods: type[HeapList]

    def __init__(self, owner: Value, item_type: ItemType) -> None:
        self._owner_, self._item_type = owner, item_type
        address = collector.data_of(machine.as_int(owner))
        self._header_ = _Header(machine.bind(address, owner))

    @classmethod
    def of(cls, items: Sequence[object] = (), item_type: ItemType | None = None) -> Any:
        if not unit().has_host:
            raise unsupported("such a list, dict or set in a kernel, or in a parallel loop on a GPU")
        made = cls.with_methods(allocate(5 * WORD, 5, 1)[0], item_type or ItemType.here())
        if made._items_.born[0] is not evaluator().inputs:
            made._items_.born = evaluator().inputs, evaluator().tick()
        items = [*map(made._admit_, items)]
        if items:
            made._reserve_(len(items))
            made._header_.length = len(items)
        for position, item in enumerate(items):
            made._write_(position, item)
        return made

    @property
    def _items_(self) -> ItemType:
        return self._item_type.root

    def _empty_(self) -> Self:
        """A new list for the same sort of items."""
        self._items_.require_items()
        made: Self = self.of((), self._items_)
        return made

    def _shape_(self) -> Shape:
        return Lists(self._items_)

    def _length_(self) -> AnyNumber:
        self._items_.require_items()
        return self._header_.length

    def _append_(self, item: object) -> None:
        """It alone does not need the items that the list has."""
        item, length = self._admit_(item), self._header_.length
        self._grow_()
        self._set_(length, item)

    def _resize_(self, length: Numeric) -> None:
        self._items_.require_items()
        self._set_length(length)

    def _set_length(self, length: Numeric) -> None:
        self._header_.length, self._items_.is_changed = length, True
        self._require_own_()

    def _require_own_(self) -> None:
        """The dependence analysis does not see a list's items, and threads cannot share its length."""
        if (loop := unit().parallel_loop) and self._items_.born[1] < unit().parallel_since:
            loop.obstacle = "it changes a list, a dict or a set from outside it"

    def _types(self) -> list[Type]:
        shape = self._items_.use()
        return shape.types if shape else []

    def _as_item_(self, item: object) -> object:
        return rules().as_item(item, self._items_.declared)

    def _as_stored_(self, item: object) -> object:
        """In Numba an assignment to an item casts the number, and only an `append` widens the list."""
        if isinstance(shape := self._items_.shape, Unified) and is_number(item):
            self._items_.use()
            return converted(item, shape.dtype)
        return item

    def _admit_(self, item: object) -> object:
        item = self._as_item_(item)
        if rules().follows_python:
            self._items_.note_floats(_floats_in(item))
        self._items_.admit(item)
        return item

    def _reserve_(self, capacity: Any) -> None:
        header, types = self._header_, self._types()
        mask = sum(1 << position for position, type in enumerate(types) if type is REF)
        owner, address = allocate(capacity * WORD * len(types), len(types), mask)

        def move(position: Any) -> None:
            target = machine.bind(address, owner).indexed(position * (WORD * len(types)), None)
            for n, (place, type) in enumerate(self._words(position)):
                machine.store(target.at(WORD * n), machine.load(place, type))

        if unit().is_differentiated:  # derivatives follow only loads and stores
            machine.loop(header.length, move)
        else:
            machine.call_c("memcpy", int, address, header.data, header.length * WORD * len(types))
        machine.store(header.place, owner)
        header.data, header.capacity = address, capacity

    def _grow_(self) -> None:
        length: Any = self._header_.length
        machine.either(
            length >= self._header_.capacity, lambda: self._reserve_(select(length < 2, 4, 2 * length))
        )
        self._set_length(length + 1)

    def _position_(self, index: object) -> AnyNumber:
        return index if evaluator().skips_checks else indexing.position(index, self._length_())

    def _words(self, position: Any) -> list[tuple[KernelPlace, Type]]:
        types, start = self._types(), machine.bind(self._header_.data, self._owner_)
        first = start.indexed(cast(position, int) * (WORD * len(types)), None)
        return [(first.at(WORD * n), type) for n, type in enumerate(types)]

    def _get_(self, position: Numeric) -> object:
        if (shape := self._items_.use()) is None:  # or else evaluation will start again
            fail(IndexError("this list is empty"))
        return shape.renewed("an item of a list").receive(
            iter([machine.load(*x) for x in self._words(position)])
        )

    def _set_(self, position: Numeric, item: object) -> None:
        self._items_.is_changed = True
        self._write_(position, self._admit_(item))
        self._require_own_()

    def _write_(self, position: Numeric, item: object) -> None:
        shape = self._items_.use()
        assert shape is not None
        words = shape.send(item, Copies())
        for (place, _), word in zip(self._words(position), words, strict=True):
            machine.store(place, word)

    def _move_(self, target: Numeric, source: Numeric) -> None:
        self._items_.is_changed = True
        self._require_own_()
        for (to, _), origin in zip(self._words(target), self._words(source), strict=True):
            machine.store(to, machine.load(*origin))

    def _swap_(self, one: Numeric, other: Numeric) -> None:
        self._items_.is_changed = True
        self._require_own_()
        for (a, type), (b, _) in zip(self._words(one), self._words(other), strict=True):
            first, second = machine.load(a, type), machine.load(b, type)
            machine.store(a, second)
            machine.store(b, first)

    def _example_(self) -> object:
        """None if nothing has been put in."""
        shape = self._items_.use()
        return shape and _example(shape)


@dataclass(eq=False)
class Lists(BoundShape):
    item_type: ItemType
    noun = "a list"

    @property
    def types(self) -> list[Type]:
        return [REF]

    def admit(self, value: object) -> Shape | None:
        if not isinstance(value, HeapList):
            return None
        self.item_type.root.merge(value._items_)
        return self

    def send(self, value: Any, copies: Copies) -> list[Value]:
        return [value._owner_]

    def receive(self, values: Iterator[Value]) -> Any:
        return HeapList.with_methods(next(values), self.item_type)
