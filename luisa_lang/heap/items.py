"""What a container can hold, and how one such item lies in the heap.

A compound lies apart, and its container holds the address. So a reference to it outlasts any growth.
"""

from typing import Any

from luisa_lang import extend
from luisa_lang.extend import KINDS, Handle, StringHandle, convert, is_compiling, kind_of, noun, runs_natively
from luisa_lang.heap import memory
from luisa_lang.language import sizeof

runs_natively(__name__)

Item = type[Any]
"""A number's or compound's type, `str`, `bytes`, or a container's type."""


MISSING: Any = type("Missing", (), {})()
"""Stands for a default that was not given."""


def item_type(given: Any) -> Item:
    is_ready = given is str or given is bytes or hasattr(given, "_in_kernel_")
    return given if is_ready else extend.element_type(given)


def key_type(given: Any) -> Item:
    item = item_type(given)
    if item not in (str, bytes) and (item not in KINDS or KINDS[item].is_float):
        raise TypeError(f"a key must be an integer type, str or bytes, not {item.__name__}")
    return item


def _handle(item: Item) -> type[Handle] | None:
    return StringHandle.classes.get(item) or getattr(item, "_in_kernel_", None)


def size(item: Item) -> int:
    return KINDS[item].size if item in KINDS else memory.WORD * (2 if item in StringHandle.classes else 1)


def converted(item: Item, value: Any) -> Any:
    """`value` as a container keeps it. A compound is copied."""
    if item in KINDS or issubclass(item, extend.Compound):
        return convert(value, item)
    handle = _handle(item)
    assert handle is not None
    if not (handle._admits_(value) if is_compiling() else is_item(item, value)):
        raise TypeError(f"expected {item.__name__}, not {noun(value)}")
    return handle._from_(value) if is_compiling() else value


def is_item(item: Item, value: Any) -> bool:
    """Whether a container on the host takes this. `str.split` gives a plain list there."""
    return isinstance(value, item) or (type(value) is list and getattr(item, "_item_", None) in (str, bytes))


def as_key(item: Item, value: Any) -> Any:
    """An integer keeps its type, so that one out of range is not taken for the key that it would wrap to."""
    if item not in KINDS:
        return converted(item, value)
    if KINDS[extend.number_kind(value)].is_float:
        raise TypeError(f"a key must be an integer, not {noun(value)}")
    return value


def as_new_key(item: Item, value: Any) -> Any:
    key = converted(item, value)
    if item in KINDS:
        memory.fail_if(key != value, lambda: OverflowError(f"the key {value} does not fit {item.__name__}"))
    return key


def is_number_in(box: list[Any]) -> bool:
    """Whether the list's one item is a number. A generator passed bare to native code would be unrolled."""
    return kind_of(box[0]) is not None


def item_of(value: Any) -> Item:
    """The type that holds this number or string as it is."""
    if kind := kind_of(value):
        return kind
    for item, handle in StringHandle.classes.items():
        if handle._admits_(value):
            return item
    raise TypeError(f"expected a number or a string, not {noun(value)}")


def comma() -> Any:
    """The separator of printed items, as a run-time string."""
    return StringHandle.classes[str]._from_(", ")


def load(item: Item, at: Any) -> Any:
    if handle := _handle(item):
        return handle(*(memory.load(at + offset) for offset in range(0, size(item), memory.WORD)))
    return memory.load(at, item) if item in KINDS else item._at_(memory.place(memory.load(at)))


def store(item: Item, at: Any, value: Any, container: Any) -> None:
    value = converted(item, value)
    if item in KINDS:
        memory.store(at, value, item)
        return
    if isinstance(value, Handle):
        words = value._words_
    else:
        words = (memory.allocate(sizeof(item)),)
        for (offset, kind), number in zip(item._cells_, value._scalars_(), strict=True):
            memory.store(words[0] + offset, number, kind)
    for position, word in enumerate(words):
        memory.store(at + position * memory.WORD, word)
    memory.pin(container)


def swap(item: Item, one: Any, other: Any) -> None:
    kind = item if item in KINDS else int
    for offset in range(0, size(item), memory.WORD):
        first, second = memory.load(one + offset, kind), memory.load(other + offset, kind)
        memory.store(one + offset, second, kind)
        memory.store(other + offset, first, kind)
