"""Where compound values live, and the references through which kernels reach them."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from bytecode_frontend.errors import CompileError
from bytecode_frontend.values.arithmetic import cast, convert, ir_of
from bytecode_frontend.values.context import active, current
from bytecode_frontend.values.kinds import IR_TYPES, AnyNumber, Kind, Numeric, i32, i64
from bytecode_frontend.values.numbers import Number, make, raw_of
from lowering.ir import ops
from lowering.ir.nodes import Access, Cell, Const, Region, Role, Site, Space, Value
from lowering.ir.types import I32

MAX_LOCAL_BYTES = 64 * 1024
_MAX_UNROLLED_ZEROS = 64


class AccessNote(NamedTuple):
    """What the analyses of the frontend need to know of a load or store."""

    position: int | None  # the second half of its `Cell`
    is_initial: bool = False  # it only gives a new object its first value
    source: Cell | None = None  # it stores what this cell holds
    indices: tuple[Value, ...] | None = None  # of the element, along each axis of its whole array
    role: Role | None = None


@dataclass(eq=False)
class Storage(Region):
    """A region, with what the frontend knows of it."""

    read_only: str = ""  # why it cannot be written
    is_join_copy: bool = False  # it is the copy that a join has made
    is_transit: bool = False  # it holds what is on its way through a join, at any depth of a recursion
    is_parameter: bool = False
    shape: Sequence[Number] = ()  # of an argument, where an analysis needs it
    initial: dict[int | None, AnyNumber] = field(default_factory=dict)  # of a new compound, by displacement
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

    def split_offset(self) -> tuple[AnyNumber, int]:
        """The bytes from the start of its memory: a number that may be a run-time one, plus a constant."""
        raise NotImplementedError

    @abstractmethod
    def at(self, displacement: int) -> Place: ...

    @abstractmethod
    def indexed(self, offset: Numeric, extent: int | None) -> Place:
        """Move by a byte offset that may be a run-time number, within `extent` bytes or between elements."""

    @abstractmethod
    def load(self, kind: Kind) -> AnyNumber: ...

    @abstractmethod
    def store(self, kind: Kind, value: object) -> None: ...

    def initialize(self, kind: Kind, value: object) -> None:
        """A store that no reference can observe, as the memory is new or is a library's own."""
        self.store(kind, value)

    @abstractmethod
    def load_all(self, parts: Parts, **remark: object) -> list[AnyNumber]: ...

    def store_all(self, parts: Parts, values: Sequence[object], sources: Sequence[Cell | None] = ()) -> None:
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

    def split_offset(self) -> tuple[AnyNumber, int]:
        return 0, self.offset

    def at(self, displacement: int) -> HostPlace:
        return HostPlace(self.memory, self.offset + displacement)

    def indexed(self, offset: AnyNumber, extent: int | None) -> Place:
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

    def load(self, kind: Kind) -> AnyNumber:
        type = IR_TYPES[kind]
        return make(kind, type.codec.unpack(self.memory[self.offset : self.offset + type.size])[0])

    def load_all(self, parts: Parts, **remark: object) -> list[AnyNumber]:
        """With one transfer, if it is a GPU's, unless that would touch another thread's component."""
        spans = sorted((at, at + IR_TYPES[kind].size) for at, kind in parts)
        if any(start - before >= end - start for (_, before), (start, end) in itertools.pairwise(spans)):
            return [self.at(at).load(kind) for at, kind in parts]
        first, end = spans[0][0], spans[-1][1]
        copy = HostPlace(bytearray(self.at(first).read(end - first)))
        return [copy.at(at - first).load(kind) for at, kind in parts]

    def store(self, kind: Kind, value: object) -> None:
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

    def split_offset(self) -> tuple[AnyNumber, int]:
        return Number(self.offset, i32 if self.offset.type is I32 else i64), self.displacement

    def at(self, displacement: int) -> KernelPlace:
        return KernelPlace(
            self.region, self.offset, self.displacement + displacement, self.is_exact, self.indices
        )

    def indexed(self, offset: AnyNumber, extent: int | None) -> KernelPlace:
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

    def load(self, kind: Kind, **remark: object) -> Number:
        return Number(current().builder.load(IR_TYPES[kind], self.offset, self.access(**remark)), kind)

    def store(self, kind: Kind, value: object, **remark: object) -> None:
        if not remark.get("is_initial"):
            self.require_writable()
            self.region.written_at = current().tick()
        current().builder.store(self.offset, ir_of(convert(value, kind)), self.access(**remark))

    def initialize(self, kind: Kind, value: object) -> None:
        self.store(kind, value, is_initial=True)

    def load_all(self, parts: Parts, **remark: object) -> list[AnyNumber]:
        return [self.at(at).load(kind, **remark) for at, kind in parts]

    def store_all(self, parts: Parts, values: Sequence[object], sources: Sequence[Cell | None] = ()) -> None:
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


def local_place(cells: Sequence[tuple[int, Kind]], size: int, values: Sequence[object] | None) -> KernelPlace:
    """New memory for each thread, holding `values`, or zeros."""
    place = KernelPlace(local_storage(cells, size))
    if values is None and len(cells) > _MAX_UNROLLED_ZEROS and len({kind for _, kind in cells}) == 1:
        clear(place, cells[0][1], size)
    else:
        for (at, kind), value in zip(cells, values or [0] * len(cells), strict=True):
            place.region.initial[at] = convert(value, kind)
            place.at(at).store(kind, place.region.initial[at], is_initial=True)
    return place


def clear(place: KernelPlace, kind: Kind, size: int, first: Numeric = 0, step: int = 1) -> None:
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
