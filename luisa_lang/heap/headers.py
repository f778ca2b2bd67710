"""What lists and maps are while a kernel is compiled: the address of a few words.

Kernels see these objects, so the names that other modules of the heap use on them are spelled `_like_this_`.
"""

from typing import Any, ClassVar, NoReturn, Self

from luisa_lang import extend
from luisa_lang.extend import Handle, Indexable, Symbolic, call, cast, runs_natively, span_of, subtype
from luisa_lang.heap import items, memory
from luisa_lang.heap.items import Item
from luisa_lang.language import CompileError

runs_natively(__name__)

_lists: dict[tuple[type, Item], Any] = {}


def _word(position: int) -> Any:
    offset = position * memory.WORD
    return property(
        lambda self: memory.load(self._at + offset),
        lambda self, value: memory.store(self._at + offset, value),
    )


class Printable(Symbolic):
    """A value whose text is built at run time, by `_shown`."""

    def _shown(self) -> Any:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(call(self._shown))

    def __format__(self, spec: str) -> str:  # type: ignore[override]
        return object.__format__(self, spec)


class Header(Printable, Handle):
    SIZE: ClassVar[int]
    _data, _count, _capacity = _word(0), _word(1), _word(2)

    @classmethod
    def _empty_(cls) -> Self:
        at = memory.allocate(cls.SIZE)
        for offset in range(0, cls.SIZE, memory.WORD):
            memory.store(at + offset, 0)
        return cls(at)

    @property
    def _at(self) -> Any:
        return self._words_[0]

    def describe(self) -> str:
        return f"an lc.{type(self).__name__}"

    def _copied(self) -> Self:
        raise NotImplementedError

    def copy(self) -> Self:
        """A shallow copy. It is native, since `lc.copy` and `copy.copy` call it from native code."""
        copied: Self = call(self._copied)
        return copied

    __copy__ = copy


class ListHeader(Header, Indexable):
    host_type, SIZE = list, 3 * memory.WORD
    _item_: ClassVar[Item]

    def _length_(self) -> Any:
        return self._count

    def _address_(self, position: Any) -> Any:
        return self._data + position * items.size(self._item_)

    def _position(self, index: Any) -> Any:
        return cast(extend.checked_index(index, self._count), int)

    def _get_(self, position: Any) -> Any:
        return items.load(self._item_, self._address_(position))

    def _set(self, position: Any, value: Any) -> None:
        items.store(self._item_, self._address_(position), value, self._at)

    def _adopt_(self, data: Any, size: Any) -> Self:
        """Take these bytes of the heap as its items."""
        self._data = data
        self._count = self._capacity = size // items.size(self._item_)
        return self

    def _sliced(self, first: Any, count: Any, step: Any) -> Self:
        raise NotImplementedError

    def _span(self, index: slice) -> tuple[Any, Any, Any]:
        return span_of(index, self._count)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return call(self._sliced, *self._span(index))
        return self._get_(self._position(index))


def list_of(base: type, item: Item) -> Any:
    """The one subclass that holds such items."""
    if (base, item) not in _lists:
        _lists[base, item] = subtype(f"List[{item.__name__}]", base, _item_=item)
    return _lists[base, item]


def holds_container(value: Any) -> bool:
    return any(isinstance(part, Header) for part in extend.run_time_parts(value))


class DictHeader(Header):
    """Its data is four arrays: keys and values in order of insertion, their links, and the chains' heads."""

    host_type, SIZE = dict, 5 * memory.WORD
    _key_: ClassVar[Item]
    _value_: ClassVar[Item]
    _used = _word(3)  # entries, deleted ones too
    _additions = _word(4)  # by which a loop notices a new key


class ViewHeader(Printable):
    """A view of a map's keys, values or items."""

    def __init__(self, table: DictHeader, part: str) -> None:
        self._table: Any = table
        self._part, self._item_ = part, {"keys": table._key_, "values": table._value_}.get(part)

    @property
    def type_name(self) -> str:
        return f"dict_{self._part}"

    def describe(self) -> str:
        return f"a view of an lc.Dict's {self._part}"

    def __eq__(self, other: object) -> NoReturn:  # type: ignore[override]
        raise CompileError(f"a kernel cannot compare {self.describe()}", "Go through it, and use `in`.")

    __ne__ = __eq__  # type: ignore[assignment]
