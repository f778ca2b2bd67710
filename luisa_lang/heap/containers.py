"""`lc.List` and `lc.Dict`. In CPython they are its own list and dict, converting what they take."""

from collections.abc import Iterable
from typing import Any, ClassVar, Self, SupportsIndex, TypeVar

from luisa_lang.extend import is_compiling, subtype, type_maker
from luisa_lang.heap import items
from luisa_lang.heap.dicts import KernelDict
from luisa_lang.heap.headers import list_of
from luisa_lang.heap.items import Item
from luisa_lang.heap.lists import KernelList

T = TypeVar("T")
K = TypeVar("K")


def _is_open(*parameters: Any) -> bool:
    """An annotation may leave a type open, as in `lc.List[Any]`."""
    return any(given is Any or isinstance(given, TypeVar) for given in parameters)


class List(list[T]):
    """`List[T]` is a list that can grow at run time. It holds numbers, compounds, strings or containers."""

    __slots__ = ()
    _item_: ClassVar[Item]
    _in_kernel_: ClassVar[type[KernelList]]

    def __class_getitem__(cls, item: Any) -> Any:
        return cls if _is_open(item) else list_type(items.item_type(item))

    def __new__(cls, values: Iterable[Any] = (), /) -> Any:
        if cls is List:
            raise TypeError("lc.List needs a type in brackets, as in lc.List[lc.f32]()")
        made = cls._in_kernel_._empty_() if is_compiling() else list.__new__(cls)
        made.extend(values)
        return made

    def __init__(self, values: Iterable[Any] = (), /) -> None:
        pass

    def _holding(self, kept: Iterable[T]) -> Self:
        """A list of this type with these items. Compounds are not copied."""
        made = type(self)()
        list.extend(made, kept)
        return made

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return self._holding(found) if isinstance(index, slice) else found

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, slice):
            super().__setitem__(index, type(self)(value))
        else:
            super().__setitem__(index, items.converted(self._item_, value))

    def __add__(self, other: Any) -> Any:
        return self.copy().__iadd__(other) if isinstance(other, list) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return type(self)(other).__iadd__(self) if isinstance(other, list) else NotImplemented

    def __mul__(self, times: SupportsIndex) -> Any:
        return self.copy().__imul__(times)

    __rmul__ = __mul__

    def __iadd__(self, other: Any) -> Any:
        self.extend(other)
        return self

    def append(self, value: Any, /) -> None:
        super().append(items.converted(self._item_, value))

    def insert(self, index: SupportsIndex, value: Any, /) -> None:
        super().insert(index, items.converted(self._item_, value))

    def extend(self, values: Iterable[Any], /) -> None:
        for value in list(values) if values is self else values:
            self.append(value)

    def copy(self) -> Self:
        return self._holding(self)

    __copy__ = copy


class Dict(dict[K, T]):
    """`Dict[K, V]` is a hash map of one thread. Its keys are integers, `str` or `bytes`."""

    __slots__ = ()
    _key_: ClassVar[Item]
    _value_: ClassVar[Item]
    _in_kernel_: ClassVar[type[KernelDict]]

    def __class_getitem__(cls, parameters: Any) -> Any:
        key, value = parameters
        return cls if _is_open(key, value) else dict_type(items.key_type(key), items.item_type(value))

    def __new__(cls, pairs: Any = (), /) -> Any:
        if cls is Dict:
            raise TypeError("lc.Dict needs two types in brackets, as in lc.Dict[str, lc.i32]()")
        made = cls._in_kernel_._empty_() if is_compiling() else dict.__new__(cls)
        made.update(pairs)
        return made

    def __init__(self, pairs: Any = (), /) -> None:
        pass

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(items.as_key(self._key_, key))

    def __getitem__(self, key: Any) -> T:
        return super().__getitem__(items.as_key(self._key_, key))

    def __setitem__(self, key: Any, value: Any) -> None:
        key = items.as_new_key(self._key_, items.as_key(self._key_, key))
        super().__setitem__(key, items.converted(self._value_, value))

    def __delitem__(self, key: Any) -> None:
        self.pop(key)

    def get(self, key: Any, default: Any = None, /) -> Any:
        return super().get(items.as_key(self._key_, key), default)

    def pop(self, key: Any, /, *default: Any) -> Any:
        return super().pop(items.as_key(self._key_, key), *default)

    def setdefault(self, key: Any, default: Any, /) -> T:
        if key not in self:
            self[key] = default
        return self[key]

    def update(self, pairs: Any, /) -> None:  # type: ignore[override]
        for key, value in pairs.items() if isinstance(pairs, dict) else pairs:
            self[key] = value

    def copy(self) -> Self:
        """A shallow copy, which shares the compounds."""
        made = type(self)()
        dict.update(made, self)
        return made

    __copy__ = copy


@type_maker
def list_type(item: Item) -> type[List[Any]]:
    in_kernel = list_of(KernelList, item)
    cls: type[List[Any]] = subtype(in_kernel.__name__, List, _item_=item, _in_kernel_=in_kernel)
    return cls


@type_maker
def dict_type(key: Item, value: Item) -> type[Dict[Any, Any]]:
    name, members = f"Dict[{key.__name__}, {value.__name__}]", {"_key_": key, "_value_": value}
    in_kernel = subtype(name, KernelDict, **members)
    cls: type[Dict[Any, Any]] = subtype(name, Dict, _in_kernel_=in_kernel, **members)
    return cls
