"""Containers whose shape is known at compile time, and whose leaves may be run-time values."""

import dataclasses
import functools
import gc
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from types import BuiltinFunctionType, MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any, NamedTuple, TypeVar
from weakref import WeakSet

from bytecode_frontend.markers import is_library
from bytecode_frontend.values.context import Symbolic, active, current
from bytecode_frontend.values.ownership import Owned

T = TypeVar("T")

_DEFINED_IN_PYTHON = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_registered: WeakSet[type] = WeakSet()


def register(cls: type) -> None:
    """Make the attributes of this class's instances their children."""
    _registered.add(cls)
    _sort_of.cache_clear()


class TreeDef(NamedTuple):
    type: type[Any]
    keys: tuple[Hashable, ...] | int  # a length, for a sequence

    @property
    def noun(self) -> str:
        is_record = self.type not in (tuple, list, dict)
        detail = f" of {self.keys}" if isinstance(self.keys, int) else f" with the keys {list(self.keys)}"
        return f"a {self.type.__name__}{'' if is_record else detail}"

    def labels(self, whole: str) -> list[str]:
        """The expression for each child, given that for the container."""
        if isinstance(self.keys, int):
            return [f"{whole}[{index}]" for index in range(self.keys)]
        return [f"{whole}[{key!r}]" if self.type is dict else f"{whole}.{key}" for key in self.keys]

    def build(self, children: Iterable[object]) -> Any:
        if isinstance(self.keys, int):
            return list(children) if self.type is list else tuple.__new__(self.type, children)
        if self.type is dict:
            return dict(zip(self.keys, children, strict=True))
        instance = SimpleNamespace() if self.type is SimpleNamespace else object.__new__(self.type)
        for name, child in zip(self.keys, children, strict=True):
            object.__setattr__(instance, str(name), child)
        return instance


@functools.lru_cache(maxsize=4096)
def _sort_of(cls: type) -> str | None:
    if cls is tuple or cls is list or (issubclass(cls, tuple) and hasattr(cls, "_fields")):
        return "sequence"
    is_dataclass = hasattr(cls, "__dataclass_fields__") and not is_library(cls.__module__)
    return "dict" if cls is dict else "record" if is_dataclass or cls in _registered else None


def is_record(value: Any) -> bool:
    return _sort_of(value.__class__) == "record"


def split(value: Any) -> tuple[TreeDef, list[Any]] | None:
    """A container's shape and children, or None for a leaf."""
    cls: type = type(value)
    sort = _sort_of(cls)
    if sort is None:
        return None
    if sort == "sequence":
        return TreeDef(cls, len(value)), list(value)
    items = value if sort == "dict" else getattr(value, "__dict__", None)
    if items is None:
        items = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return TreeDef(cls, tuple(items)), list(items.values())


def split_object(value: object) -> tuple[TreeDef, list[object]] | None:
    """The same for an instance of an ordinary class, which has no state but its attributes."""
    cls: Any = type(value)
    is_ordinary = cls.__new__ is object.__new__ and cls is not object and not is_library(cls.__module__)
    if not (cls is SimpleNamespace or (is_ordinary and cls.__flags__ & _DEFINED_IN_PYTHON)):
        return None
    slots = (x for base in cls.__mro__ for x in vars(base).values() if isinstance(x, MemberDescriptorType))
    items = {slot.__name__: getattr(value, slot.__name__) for slot in slots if hasattr(value, slot.__name__)}
    items = dict(sorted((items | getattr(value, "__dict__", {})).items()))
    items.pop("__dict__", None)
    return TreeDef(cls, tuple(items)), [*items.values()]


def guarded(value: T) -> T:
    """Note that all attributes of `value`, if it is a record, become part of the kernel."""
    if is_record(value) and (context := active()):
        context.guard_contents(value)
    return value


def take_apart(value: object) -> tuple[TreeDef, list[object]] | None:
    """As `split`, where the children become part of the kernel."""
    return split(guarded(value))


def children(value: object) -> list[object]:
    parts = split(value)
    return parts[1] if parts else []


def walk(value: object) -> Iterator[tuple[object, TreeDef | None]]:
    """Each container with its shape, and each leaf with None. A container is entered only once."""
    pending, seen = [value], set()
    while pending:
        parts = split(item := pending.pop())
        yield item, parts and parts[0]
        if parts and id(item) not in seen:
            seen.add(id(item))
            pending += reversed(parts[1])


def leaves(value: object) -> list[Any]:
    return [item for item, node in walk(value) if node is None]


def reachable(value: object) -> Iterator[object]:
    """`value` and all that it holds, also through the kernel's own objects and bound methods."""
    pending, seen, owned = [value], set(), current().owned
    while pending:
        if id(item := pending.pop()) not in seen:
            seen.add(id(item))
            yield item
            if isinstance(item, tuple | list | dict):
                pending += item.values() if isinstance(item, dict) else item
            elif isinstance(item, MethodType | BuiltinFunctionType):
                pending.append(item.__self__)
            elif isinstance(item, slice):
                pending += (item.start, item.stop, item.step)
            elif id(item) in owned:
                pending += gc.get_referents(item) if isinstance(item, partial) else _attributes(item)


def _attributes(value: object) -> list[Any]:
    return children(value) or list(getattr(value, "__dict__", {}).values())


def adopt(value: T) -> T:
    """Note that the kernel, if one is being compiled, has just made this object."""
    if context := active():
        context.owned.setdefault(id(value), Owned(value, context.tick()))
    return value


def frozen(container: T, reason: str) -> T:
    """Note that this stand-in for another container was made by the compiler, and cannot be changed."""
    cls: type = type(container)
    is_plain_composite = hasattr(cls, "_rebuild_") and not issubclass(cls, Symbolic)
    if is_plain_composite or (_sort_of(cls) and not issubclass(cls, tuple)):
        current().owned[id(container)] = Owned(container, 0, reason, is_stand_in=True)
    return container


def freeze(container: object, reason: str) -> None:
    """From here on, one of the kernel's own containers cannot be changed."""
    owned = current().owned.get(id(container))
    if owned and not owned.frozen:
        owned.frozen = reason
        current().journal.append(partial(setattr, owned, "frozen", ""))


def rebuild(value: object, leaf: Callable[[Any], Any] = lambda item: item) -> Any:
    """New containers throughout."""
    parts = take_apart(value)
    return adopt(parts[0].build([rebuild(item, leaf) for item in parts[1]])) if parts else leaf(value)


def map_leaves(function: Callable[[Any], object], value: Any) -> Any:
    """Apply `function` to each leaf. A container in which nothing changes stays the same object."""
    parts = split(value)
    if parts is None:
        return function(value)
    node, items = parts
    mapped = [map_leaves(function, item) for item in items]
    if all(new is old for new, old in zip(mapped, items, strict=True)):
        return value
    take_apart(value)
    return adopt(node.build(mapped))
