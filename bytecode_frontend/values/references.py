"""References to compounds: vectors, matrices, structs and arrays of fixed length."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self, TypeVar, cast

from bytecode_frontend.errors import CompileError, file_and_line
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import convert
from bytecode_frontend.values.context import active, current
from bytecode_frontend.values.kinds import IR_TYPES, AnyNumber, Kind, Numeric
from bytecode_frontend.values.numbers import raw_of
from bytecode_frontend.values.places import HostPlace, KernelPlace, Place, local_place
from lowering.ir.folding import is_same_formula
from lowering.ir.nodes import Site

T = TypeVar("T")


class Reference:
    """A compound value: a type's worth of scalars at a place. Copies of this object share them."""

    __slots__ = ("_born_", "_place_")
    _place_: Place
    _born_: int
    _noun_: ClassVar[str]
    _size_: ClassVar[int]
    _cells_: ClassVar[Sequence[tuple[int, Kind]]]

    @classmethod
    def _at_(cls, place: Place) -> Self:
        self = object.__new__(cls)
        object.__setattr__(self, "_place_", place)
        object.__setattr__(self, "_born_", context.tick() if (context := active()) else 0)
        return self

    @classmethod
    def _new_(cls, values: Sequence[object] | None = None) -> Self:
        """A new object with these scalars, or zeros."""
        if active():
            return cls._at_(local_place(cls._cells_, cls._size_, values))
        place = HostPlace(bytearray(cls._size_))
        for (at, kind), value in zip(cls._cells_, values or (), strict=values is not None):
            place.at(at).store(kind, value)
        return cls._at_(place)

    def _scalars_(self) -> list[AnyNumber]:
        return self._read_().load_all(self._cells_)

    def _copy_(self) -> Self:
        return self._new_(self._scalars_())

    def _replacement(self) -> Site | None:
        """Where `=` has replaced what this reference was taken to be."""
        place = self._place_
        if (home := place.home) and home.replaced:
            tick, site = home.replaced.get((place.identity, type(self)), (0, None))
            if tick > self._born_ and not any(tick in arm for arm in current().bypassed):
                return site
        return None

    def _read_(self) -> Place:
        """The place, for reading."""
        if site := self._replacement():
            current().warn(
                f"this reads a reference whose target was replaced at {file_and_line(site)}, so it sees "
                f"the new {type(self).__name__}. To keep the old one, take lc.copy(...) of it first"
            )
        return self._place_

    def _refuse_swap(self, source: Reference) -> None:
        """In `a[i], a[j] = a[j], a[i]`, the second store would copy what the first has just put there."""
        if not (home := self._place_.home) or not home.last_copy:
            return
        tick, target, origin = home.last_copy
        is_mirrored = _is_alike(source._place_, target) and _is_alike(self._place_, origin)
        is_on_path = not any(tick in arm for arm in current().bypassed)
        if tick > source._born_ and (source._replacement() or (is_mirrored and is_on_path)):
            cause = f"this would not swap the two {self._noun_}s: both would end up with one value"
            raise CompileError(cause, "Copy one first, as in a[i], a[j] = a[j], lc.copy(a[i]).")

    def _assign_(self, source: Reference) -> None:
        """Take the value of a compound of the same layout, as `=` on a field or element does."""
        place, origin = self._place_, source._place_
        if isinstance(place, HostPlace):
            place.write(b"" if active() else _packed(self, source._scalars_()))
        elif not place.is_same(origin):
            self._refuse_swap(source)
            sources = [getattr(origin.at(at), "cell", None) for at, _ in source._cells_]
            place.store_all(self._cells_, source._scalars_(), sources)
            if origin.home:
                origin.home.last_copy = current().tick(), place, origin
            if home := place.home:
                key, context = (place.identity, type(self)), current()
                home.replaced[key] = (context.tick(), context.builder.site)
                context.journal.append(lambda: home.replaced.pop(key, None))


def _is_alike(a: Place, b: Place) -> bool:
    """Also where an index is read anew for each, as in `a[pair[0]]`."""
    if not (isinstance(a, KernelPlace) and isinstance(b, KernelPlace)):
        return False
    return a.region is b.region and a.displacement == b.displacement and is_same_formula(a.offset, b.offset)


def by_value(value: T) -> T:
    """`value`, with a copy of each compound in it."""
    return cast(T, pytrees.map_leaves(_copy_leaf, value))


def deep_copy(value: T) -> T:
    """New containers and compounds throughout. Arrays and Python's other objects are shared."""
    return cast(T, pytrees.rebuild(value, _copy_leaf))


def _copy_leaf(leaf: object) -> Any:
    return leaf._copy_() if isinstance(leaf, Reference) else leaf


def _packed(like: Reference, scalars: Sequence[Numeric]) -> bytes:
    data = bytearray(like._size_)
    for (at, kind), scalar in zip(like._cells_, scalars, strict=True):
        IR_TYPES[kind].codec.pack_into(data, at, raw_of(convert(scalar, kind)))
    return bytes(data)


def host_bytes(value: Reference) -> bytes | None:
    """The contents of a compound on the host."""
    if isinstance(value._place_, HostPlace):
        return value._place_.read(value._size_)
    return None if value._place_.home else _packed(value, value._scalars_())
