"""What lists and maps are while a kernel is compiled: the address of a few words."""

from __future__ import annotations

from typing import Any, ClassVar, NoReturn, Self

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import cast
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.handles import Handle
from bytecode_frontend.values.indexing import Indexable, checked_index
from luisa_lang.heap import items, memory
from luisa_lang.heap.items import Item
from luisa_lang.types.layout import subtype
from luisa_lang.types.strided import span_of

runs_natively(__name__)

_lists: dict[tuple[type, Item], Any] = {}


def _word(position: int) -> Any:
    offset = position * memory.WORD
    return property(
        lambda self: memory.load(self._at + offset),
        lambda self, value: memory.store(self._at + offset, value),
    )


class Header(Handle):
    SIZE: ClassVar[int]
    _data, _count, _capacity = _word(0), _word(1), _word(2)

    @classmethod
    def _new(cls) -> Self:
        at = memory.allocate(cls.SIZE)
        for offset in range(0, cls.SIZE, memory.WORD):
            memory.store(at + offset, 0)
        return cls(at)

    @property
    def _at(self) -> Any:
        return self._words_[0]

    def describe(self) -> str:
        return f"an lc.{type(self).__name__}"

    def _shown(self) -> Any:
        raise NotImplementedError

    def _copied(self) -> Self:
        raise NotImplementedError

    def copy(self) -> Self:
        """`lc.copy` and `copy.copy` call it natively."""
        copied: Self = evaluator().call(self._copied)
        return copied

    __copy__ = copy

    def __repr__(self) -> str:
        return str(evaluator().call(self._shown))

    def __format__(self, spec: str) -> str:  # type: ignore[override]
        return object.__format__(self, spec)


class ListHeader(Header, Indexable):
    host_type, SIZE = list, 3 * memory.WORD
    _item: ClassVar[Item]

    def _length_(self) -> Any:
        return self._count

    def _address(self, position: Any) -> Any:
        return self._data + position * items.size(self._item)

    def _position(self, index: Any) -> Any:
        return cast(checked_index(index, self._count), int)

    def _get(self, position: Any) -> Any:
        return items.load(self._item, self._address(position))

    def _set(self, position: Any, value: Any) -> None:
        items.store(self._item, self._address(position), value, self._at)

    def _sliced(self, first: Any, count: Any, step: Any) -> Self:
        raise NotImplementedError

    def _span(self, index: slice) -> tuple[Any, Any, Any]:
        return span_of(index, self._count)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return evaluator().call(self._sliced, *self._span(index))
        return self._get(self._position(index))


def list_of(base: type, item: Item) -> Any:
    """The one subclass that holds such items."""
    if (base, item) not in _lists:
        _lists[base, item] = subtype(f"List[{item.__name__}]", base, _item=item)
    return _lists[base, item]


def holds_container(value: Any) -> bool:
    return any(isinstance(part, Header) for part in pytrees.reachable(value))


class DictHeader(Header):
    """Its data is four arrays: keys and values in order of insertion, their links, and the chains' heads."""

    host_type, SIZE = dict, 5 * memory.WORD
    _key: ClassVar[Item]
    _value: ClassVar[Item]
    _used = _word(3)  # entries, deleted ones too
    _additions = _word(4)  # by which a loop notices a new key


class View(Symbolic):
    """Of a map's keys, values or items."""

    def __init__(self, table: Any, part: str) -> None:
        self._table, self._part = table, part

    @property
    def type_name(self) -> str:
        return f"dict_{self._part}"

    def describe(self) -> str:
        return f"a view of an lc.Dict's {self._part}"

    def __eq__(self, other: object) -> NoReturn:  # type: ignore[override]
        raise CompileError(f"a kernel cannot compare {self.describe()}", "Go through it, and use `in`.")

    __ne__ = __eq__  # type: ignore[assignment]

    def _shown(self) -> Any:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(evaluator().call(self._shown))

    def __format__(self, spec: str) -> str:  # type: ignore[override]
        return object.__format__(self, spec)
