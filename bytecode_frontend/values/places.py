"""Where compound values live, and the references through which kernels reach them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from bytecode_frontend.errors import CompileError, file_and_line
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import (
    cast,
    check,
    convert,
    fault_if,
    ir_of,
    number_kind,
    passed,
    select,
)
from bytecode_frontend.values.context import Symbolic, active, current
from bytecode_frontend.values.deferred import Deferred, derive, is_run_time
from bytecode_frontend.values.flattening import Composite
from bytecode_frontend.values.numbers import IR_TYPES, Kind, Number, i32, i64, kind_of, make, raw_of, u64
from lowering.ir import ops
from lowering.ir.folding import is_same_formula
from lowering.ir.nodes import Access, Const, Region, Site, Space, Value
from lowering.ir.types import I32

MAX_LOCAL_BYTES = 64 * 1024
_MAX_UNROLLED_ZEROS = 64

Cell = tuple[Region, int | None]
"""One scalar of a region, or of each of its elements. None stands for any of them."""


class AccessNote(NamedTuple):
    """What the analyses of the frontend need to know of a load or store."""

    position: int | None  # the second half of its `Cell`
    is_initial: bool = False  # it only gives a new object its first value
    source: Cell | None = None  # it stores what this cell holds
    indices: tuple[Value, ...] | None = None  # of the element, along each axis of its whole array


@dataclass(eq=False)
class Storage(Region):
    """A region, with what the frontend knows of it."""

    read_only: str = ""  # why it cannot be written
    is_join_copy: bool = False  # it is the copy that a join has made
    is_parameter: bool = False
    shape: Sequence[Number] = ()  # of an argument, where an analysis needs it
    initial: dict[int | None, Any] = field(default_factory=dict)  # of a new compound, by displacement
    last_copy: tuple[int, Place, Place] | None = None  # the latest `=` from a compound in it: when, to, from
    written_at: int = 0  # the tick of the latest store
    replaced: dict[tuple[Hashable, type], tuple[int, Site | None]] = field(default_factory=dict)

    @property
    def is_shared(self) -> bool:
        """Whether it is more than the function's own."""
        return self.is_parameter or bool(self.read_only)


HOST_CELL: Cell = (Region(Space.CONSTANT), None)


Parts = Sequence[tuple[int, Kind]]
"""The displacement and kind of some scalars."""


class Place(ABC):
    """The address of a number or a compound."""

    @property
    def home(self) -> Storage | None:
        """The region that holds it, or its first part. None on the host."""
        return None

    @property
    def cells(self) -> list[Cell]:
        """Where the scalar at this place may lie."""
        return [HOST_CELL]

    @property
    def identity(self) -> Hashable:
        """Two places with one home are the same if this is."""
        return id(self)

    def is_same(self, other: Place) -> bool:
        return self.home is not None and self.home is other.home and self.identity == other.identity

    @abstractmethod
    def at(self, displacement: int) -> Place: ...

    @abstractmethod
    def indexed(self, offset: Any, extent: int | None) -> Place:
        """Move by a byte offset that may be a run-time number, within `extent` bytes or between elements."""

    @abstractmethod
    def load(self, kind: Kind) -> Any: ...

    @abstractmethod
    def store(self, kind: Kind, value: Any) -> None: ...

    @abstractmethod
    def load_all(self, parts: Parts, **remark: Any) -> list[Any]: ...

    def store_all(self, parts: Parts, values: Sequence[Any], sources: Sequence[Cell | None] = ()) -> None:
        """See `AccessNote` for the sources."""
        for (at, kind), value in zip(parts, values, strict=True):
            self.at(at).store(kind, value)


class HostBytes(Protocol):
    def __getitem__(self, span: slice, /) -> Any: ...
    def __setitem__(self, span: slice, data: bytes, /) -> None: ...


@dataclass(frozen=True, eq=False, slots=True)
class HostPlace(Place):
    """Bytes that Python can reach. While compiling, they are constants."""

    memory: HostBytes
    offset: int = 0

    def at(self, displacement: int) -> HostPlace:
        return HostPlace(self.memory, self.offset + displacement)

    def indexed(self, offset: Any, extent: int | None) -> Place:
        if not isinstance(offset, Number):
            return self.at(int(offset))
        assert extent is not None
        return constant_place(self.read(extent)).indexed(offset, extent)

    def read(self, size: int) -> bytes:
        return bytes(self.memory[self.offset : self.offset + size])

    def write(self, data: bytes) -> None:
        if active():
            raise CompileError(f"a kernel cannot change {_HOST_VALUE}", _COPY_FIX)
        self.memory[self.offset : self.offset + len(data)] = data

    def load(self, kind: Kind) -> Any:
        type = IR_TYPES[kind]
        return make(kind, type.codec.unpack(self.memory[self.offset : self.offset + type.size])[0])

    def load_all(self, parts: Parts, **remark: Any) -> list[Any]:
        """With one transfer, if it is a GPU's."""
        copy = HostPlace(bytearray(self.read(max(at + IR_TYPES[kind].size for at, kind in parts))))
        return [copy.at(at).load(kind) for at, kind in parts]

    def store(self, kind: Kind, value: Any) -> None:
        self.write(b"" if active() else IR_TYPES[kind].codec.pack(raw_of(convert(value, kind))))


_HOST_VALUE = "a vector, matrix or struct that was made on the host"
_COPY_FIX = "Change a copy, made with lc.copy(...), or keep the value in a buffer."
_ZERO = Const(I32, 0)


@dataclass(frozen=True, eq=False, slots=True)
class KernelPlace(Place):
    region: Storage
    offset: Value = _ZERO
    displacement: int = 0
    is_exact: bool = True  # the displacement says which scalar of the object or element this is
    indices: tuple[Value, ...] | None = None  # see `AccessNote`

    @property
    def cell(self) -> Cell:
        return self.region, self.displacement if self.is_exact else None

    @property
    def home(self) -> Storage:
        return self.region

    @property
    def cells(self) -> list[Cell]:
        return [self.cell]

    @property
    def identity(self) -> Hashable:
        if isinstance(self.offset, Const):
            return None, self.offset.value + self.displacement
        return self.offset, self.displacement

    def at(self, displacement: int) -> KernelPlace:
        return KernelPlace(
            self.region, self.offset, self.displacement + displacement, self.is_exact, self.indices
        )

    def indexed(self, offset: Any, extent: int | None) -> KernelPlace:
        if not isinstance(offset, Number):
            return self.at(int(offset))
        builder = current().builder
        type = max(self.offset.type, offset.ir.type, key=lambda type: type.bits)
        total = builder.emit(ops.ADD, builder.convert(self.offset, type), builder.convert(offset.ir, type))
        return KernelPlace(
            self.region, total, self.displacement, self.is_exact and extent is None, self.indices
        )

    def access(self, **remark: Any) -> Access:
        return Access(
            self.region, self.displacement, None, AccessNote(self.cell[1], indices=self.indices, **remark)
        )

    def load(self, kind: Kind, **remark: Any) -> Number:
        return Number(current().builder.load(IR_TYPES[kind], self.offset, self.access(**remark)), kind)

    def store(self, kind: Kind, value: Any, **remark: Any) -> None:
        if not remark.get("is_initial"):
            self.require_writable()
            self.region.written_at = current().tick()
        current().builder.store(self.offset, ir_of(convert(value, kind)), self.access(**remark))

    def load_all(self, parts: Parts, **remark: Any) -> list[Any]:
        return [self.at(at).load(kind, **remark) for at, kind in parts]

    def store_all(self, parts: Parts, values: Sequence[Any], sources: Sequence[Cell | None] = ()) -> None:
        for (at, kind), value, source in zip(parts, values, sources or [None] * len(parts), strict=True):
            self.at(at).store(kind, value, source=source)

    def require_writable(self) -> None:
        if self.region.read_only:
            fix = "Pass a writable array for the output." if self.region.space is Space.GLOBAL else _COPY_FIX
            if "compile time" in self.region.read_only:
                fix = "All threads share it. For a thread's scratch space, use lc.Array[T, N]() or a list."
            raise CompileError(f"a kernel cannot change {self.region.read_only}", fix)


def constant_place(data: bytes, what: str = _HOST_VALUE) -> KernelPlace:
    return KernelPlace(Storage(Space.CONSTANT, size=len(data), data=data, read_only=what))


def local_storage(cells: Sequence[tuple[int, Kind]], size: int, is_join_copy: bool = False) -> Storage:
    if size > MAX_LOCAL_BYTES:
        cause = f"a value made in a kernel can take at most {MAX_LOCAL_BYTES:,} bytes, not {size:,}"
        raise CompileError(cause, "Keep it in a buffer.")
    typed = [(at, IR_TYPES[kind]) for at, kind in cells]
    return Storage(Space.LOCAL, size=size, cells=typed, is_join_copy=is_join_copy)


def local_place(cells: Sequence[tuple[int, Kind]], size: int, values: Sequence[Any] | None) -> KernelPlace:
    """New memory for each thread, holding `values`, or zeros."""
    place = KernelPlace(local_storage(cells, size))
    if values is None and len(cells) > _MAX_UNROLLED_ZEROS and len({kind for _, kind in cells}) == 1:
        clear(place, cells[0][1], size)
    else:
        for (at, kind), value in zip(cells, values or [0] * len(cells), strict=True):
            place.region.initial[at] = convert(value, kind)
            place.at(at).store(kind, place.region.initial[at], is_initial=True)
    return place


def clear(place: KernelPlace, kind: Kind, size: int, first: Any = 0, step: int = 1) -> None:
    """Store zeros in these `size` bytes, or in every `step`th scalar of them."""
    builder, width = current().builder, IR_TYPES[kind].size
    done = builder.label()
    with builder.loop([ir_of(cast(first * width, i32))]) as loop:
        offset: Any = Number(loop.params[0], i32)
        with builder.when((offset >= size).ir):
            builder.jump(done)
        place.indexed(offset, size).store(kind, 0, is_initial=True)
        builder.repeat(loop, [(offset + step * width).ir])
    builder.land(done)


def checked_index(index: Any, length: Any, kind: Kind = i32) -> Any:
    """`index`, counted from the end if negative. At run time it is a `kind`, which must hold `length`."""
    index_kind = kind_of(index)
    if index_kind is None or IR_TYPES[index_kind].is_float:
        name = "None" if index is None else (index_kind or type(index)).__name__
        raise TypeError(
            f"an index must be an integer, not {name}" + "; convert it with lc.i32(...)" * bool(index_kind)
        )

    def error() -> IndexError:
        return IndexError(f"index {index} is out of range for length {length}")

    if not isinstance(index, Number) and not isinstance(length, Number):
        fault_if(not -length <= raw_of(index) < length, error)
        return raw_of(index) % length
    context = current()
    if isinstance(index, Deferred) and not isinstance(length, Number):
        derive(checked_index, index, length)  # out of range, it is the error that a literal would be
    is_checked = context.options.checked or not is_run_time(index)
    index = passed(index)
    is_wide = kind is i64 or not I32.holds(IR_TYPES[index_kind].min, IR_TYPES[index_kind].max)
    position = cast(index, u64 if index_kind is u64 else i64 if is_wide else i32)
    if not isinstance(index, Number):
        position = cast(min(max(raw_of(index), -(2**62)), 2**62), i64)
    if is_checked:
        if (is_negative := check(ops.LT, position, 0)) is not False and index_kind is not u64:
            position = select(is_negative, position + cast(length, number_kind(position)), position)
            fault_if(check(ops.LT, position, 0) | check(ops.LE, length, position), error)
        else:
            fault_if(check(ops.LE, length, position), error)
    return Number(
        context.builder.emit(ops.VALID, ir_of(cast(position, kind)), ir_of(cast(length, kind))), kind
    )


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
    def _new_(cls, values: Sequence[Any] | None = None) -> Self:
        """A new object with these scalars, or zeros."""
        if active():
            return cls._at_(local_place(cls._cells_, cls._size_, values))
        place = HostPlace(bytearray(cls._size_))
        for (at, kind), value in zip(cls._cells_, values or (), strict=values is not None):
            place.at(at).store(kind, value)
        return cls._at_(place)

    def _scalars_(self) -> list[Any]:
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


def by_value(value: Any) -> Any:
    """`value`, with a copy of each compound in it."""
    return pytrees.map_leaves(_copy_leaf, value)


def deep_copy(value: Any) -> Any:
    """New containers and compounds throughout. Arrays and Python's other objects are shared."""
    return pytrees.rebuild(value, _copy_leaf)


def _copy_leaf(leaf: Any) -> Any:
    return leaf._copy_() if isinstance(leaf, Reference) else leaf


def _packed(like: Reference, scalars: Sequence[Any]) -> bytes:
    data = bytearray(like._size_)
    for (at, kind), scalar in zip(like._cells_, scalars, strict=True):
        IR_TYPES[kind].codec.pack_into(data, at, raw_of(convert(scalar, kind)))
    return bytes(data)


def host_bytes(value: Reference) -> bytes | None:
    """The contents of a compound on the host."""
    if isinstance(value._place_, HostPlace):
        return value._place_.read(value._size_)
    return None if value._place_.home else _packed(value, value._scalars_())


class Indexable:
    """A sequence that a `for` goes through at run time."""

    __slots__ = ()

    def _length_(self) -> Any:
        raise NotImplementedError

    def __getitem__(self, index: Any) -> Any:
        raise NotImplementedError


class KernelArray(Indexable, Symbolic, Composite):
    """An array while compiling: a place, and run-time numbers that give its shape."""

    host_type: ClassVar[type]  # its class when CPython runs the kernel
    type_name = "array"
    advice = "A thread works on elements, not on whole arrays: write a[i]."
    attribute_advice = "In a kernel it has elements, len(...), .shape, .ndim, .size and .dtype. Write a loop."

    def describe(self) -> str:
        return "an array"

    def __eq__(self, other: object) -> Any:  # type: ignore[override]
        raise CompileError("a kernel cannot compare a whole array", self.advice)

    __ne__ = __eq__  # type: ignore[assignment]

    def _regions_(self) -> list[Storage]:
        """Where its elements may lie."""
        raise NotImplementedError
