"""Tuples and lists under run-time indices."""

import enum
import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import containers, objects
from bytecode_frontend.evaluation.evaluator import Restart, evaluator
from bytecode_frontend.evaluation.leaf_shapes import can_share_kind
from bytecode_frontend.evaluation.liveness import alive
from bytecode_frontend.evaluation.paths import PathEnded
from bytecode_frontend.evaluation.shapes import ListInMemory, share_a_kind
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.signature.snapshots import parts_of
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import cast, coerce, exact, number_kind, select_among
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.deferred import Deferred, derive, is_run_time, specialize
from bytecode_frontend.values.indexing import checked_index
from bytecode_frontend.values.kinds import IR_TYPES, Kind, Numeric, i32
from bytecode_frontend.values.numbers import Number, kind_of, raw_of
from bytecode_frontend.values.places import KernelPlace, constant_place, local_place
from bytecode_frontend.values.python_rules import joined
from bytecode_frontend.values.references import Reference, host_bytes
from bytecode_frontend.values.text import emit_fault
from lowering.passes.scalar_replacement import MAX_SELECTED_CELLS

runs_natively(__name__)


class NumberList(Symbolic, ListInMemory):
    """A list that takes run-time stores, and so lives in the thread's memory."""

    type_name = "list"
    advice = "This list takes run-time stores. Index it, or take list(...) of it."

    def __init__(
        self, numbers: Sequence[Numeric], kind: Kind, key: object = None, origin: object = None
    ) -> None:
        self._origin, self._born_ = origin, evaluator().tick()
        self._kind, self._key, self._count, self._stride = kind, key, len(numbers), IR_TYPES[kind].size
        cells = [(index * self._stride, kind) for index in range(self._count)]
        is_zero = all(not isinstance(n, Number) and repr(raw_of(n)) in ("0", "0.0", "False") for n in numbers)
        values = None if is_zero else [_as_item(number, kind) for number in numbers]
        self._place_ = local_place(cells, self._count * self._stride, values)

    def describe(self) -> str:
        return "a list that takes run-time stores"

    def _at(self, index: object) -> KernelPlace:
        return self._place_.indexed(
            checked_index(index, self._count) * self._stride, self._count * self._stride
        )

    def __getitem__(self, index: object) -> Any:
        if isinstance(index, slice):
            if any(map(is_run_time, (index.start, index.stop, index.step))):
                self._outgrow()
            return [self[position] for position in range(self._count)[index]]
        return self._at(index).load(self._kind)

    def _outgrow(self, *args: object, **kwargs: object) -> NoReturn:
        refusal = CompileError(
            "this list can only be indexed, and take stores of numbers", "Use an lc.List or an lc.Array."
        )
        raise containers.move_to_memory(self._origin) or refusal

    append = extend = insert = pop = remove = clear = sort = reverse = index = count = _copied_ = _outgrow
    __delitem__ = __add__ = __radd__ = __iadd__ = __mul__ = __rmul__ = __imul__ = _outgrow

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, slice) or not kind_of(value):
            self._outgrow()
        if self._origin and not can_share_kind(self._kind, number_kind(value)):
            self._outgrow()
        if (kind := evaluator().dialect.promote(self._kind, number_kind(value))) is not self._kind:
            raise _move_to_memory(self._key, kind)
        self._at(index).store(kind, _as_item(value, kind))

    def __len__(self) -> int:
        return self._count

    def __bool__(self) -> bool:  # type: ignore[override]
        return self._count > 0

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(self._count))

    def __repr__(self) -> str:
        return repr(list(self))

    def __format__(self, spec: str) -> str:  # type: ignore[override]
        return format(list(self), spec)

    def copy(self) -> list[Any]:
        return pytrees.adopt(list(self))

    __copy__ = copy


def _as_item(number: Numeric, kind: Kind) -> Any:
    """Memory keeps no note that an integer has wrapped, so it must not have."""
    item = coerce(joined(number, kind), kind)
    return exact(item) if IR_TYPES[kind].is_integer else item


def _common_kind(*numbers: Numeric) -> Kind:
    return functools.reduce(evaluator().dialect.promote, map(number_kind, numbers))


def _move_to_memory(key: object, kind: Kind) -> Exception:
    evaluator().restart_state.list_kinds[key] = kind
    return Restart()


def on_assignment(value: object) -> Any:
    """`value`, as a variable takes it. A list's first name is the place to move it to memory."""
    state = evaluator()
    value = state.dialect.on_assignment(value)
    owned = state.owned.get(id(value)) if type(value) is list else None
    if owned is None or owned.frozen or owned.is_stand_in:
        return value
    is_first = owned.key is None
    owned.key = owned.key or state.occurrence("list")
    kind = state.restart_state.list_kinds.get(owned.key)
    if not (kind and all(map(kind_of, value))):
        return value
    if not is_first or id(value) in alive(state.paths.stacks, state.paths.state):
        cause = "a list that takes run-time stores must be given to one variable when it is made"
        raise CompileError(cause, "Assign it alone before sharing it, or use lc.Array[T, N].")
    return NumberList(value, kind, owned.key, owned.origin)


def store(items: list[Any], index: Numeric, value: Any) -> None:
    owned = evaluator().owned.get(id(items))
    is_movable = (
        owned is not None and owned.key is not None and owned.key not in evaluator().restart_state.list_kinds
    )

    def move() -> Exception:
        return _move_to_memory(owned and owned.key, _common_kind(*items, value))

    is_movable = is_movable and bool(items) and all(map(kind_of, [index, value, *items]))
    is_movable = is_movable and not (owned and owned.origin and not share_a_kind(value, *items))
    if is_movable or is_run_time(index) or not _store_field(items, specialize(index), value):
        containers.change(items, move if is_movable else None)
        if is_run_time(index):
            raise move() if is_movable else _stored_at_run_time(items)
        items[specialize(index)] = value


def _store_field(items: list[Any], index: Any, value: object) -> bool:
    return objects.store(items, operator.index(checked_index(index, len(items))), value)


def _stored_at_run_time(items: list[Any]) -> Exception:
    cause = "a store at a run-time index needs a list that the kernel has made, and not chosen among others"
    refusal = CompileError(cause, "Copy it with list(...) first, or use lc.Array[T, N].")
    return containers.move_to_memory(evaluator().owned[id(items)].origin) or refusal


def pick(items: Sequence[object], index: Number) -> Any:
    """The item at a run-time index."""
    classes = {*map(type, items)}
    if any(map(parts_of, items)) or (len(classes) > 1 and all(issubclass(cls, Reference) for cls in classes)):
        evaluator().tabulate([items, *items])
    if not items:  # a loop may yet fill it
        emit_fault(IndexError(f"index {index} is out of range for length 0"))
        raise PathEnded
    return _pick(items, checked_index(index, len(items)))


def _pick(items: Sequence[Any], position: Numeric) -> Any:
    first = items[0]
    if all(kind_of(item) and not isinstance(item, enum.Enum) for item in items):
        if not share_a_kind(*items) and (kinds := [*dict.fromkeys(map(number_kind, items))])[1:]:
            tag = _pick([i32(kinds.index(number_kind(item))) for item in items], position)
            columns = ([x if kind_of(x) is kind else cast(0, kind) for x in items] for kind in kinds)
            return Choice(tag, [_pick(column, position) for column in columns])
        kind = _common_kind(*items)
        if len(items) <= MAX_SELECTED_CELLS and any(map(is_run_time, items)):
            return select_among(position, [coerce(joined(item, kind), kind) for item in items])
        size = IR_TYPES[kind].size
        return _table(items, kind).indexed(position * size, len(items) * size).load(kind)
    if isinstance(first, Reference) and all(type(item) is type(first) for item in items):
        contents = [host_bytes(item) for item in items]
        if all(contents):
            data = b"".join(filter(None, contents))
            return first._at_(_constants(data).indexed(position * first._size_, len(data)))
    elif isinstance(first, tuple) and (parts := pytrees.split(first)):
        if all(type(item) is type(first) and len(item) == len(first) for item in items):
            return parts[0].build([_pick(column, position) for column in zip(*items, strict=True)])
    if all(_is_own_object(item) for item in items) and len(items) > 1:  # so that each can still be changed
        return Choice(cast(position, i32), [*items])
    return evaluator().paths.split(Choice(position, [*range(len(items))]), items.__getitem__)


def _is_own_object(value: object) -> bool:
    owned = evaluator().owned.get(id(value))
    return owned is not None and not (owned.frozen or isinstance(value, tuple | Symbolic))


def _table(numbers: Sequence[Numeric], kind: Kind) -> KernelPlace:
    numbers = [joined(number, kind) for number in numbers]
    if any(isinstance(number, Number) for number in numbers):
        return NumberList(numbers, kind)._place_
    return _constants(b"".join(IR_TYPES[kind].codec.pack(raw_of(coerce(number, kind))) for number in numbers))


_constants = functools.lru_cache(maxsize=64)(constant_place)  # a table that is read twice is stored once


def pick_deferred(items: Sequence[object], index: Deferred) -> Any:
    """The item at an index that is known at each call, and so keeps its own type."""
    if any(isinstance(item, Number) for item in items):
        return items[index.specialize()]
    return derive(tuple(items).__getitem__, index)
