"""Loads, stores and atomics: scalar if uniform, contiguous if linear, and otherwise gathered.

A gang's local region interleaves its lanes: a cell's copies lie side by side, as one vector.
"""

from collections.abc import Iterable

from lowering.ir import ops
from lowering.ir.nodes import Access, Instr, Region, Space
from lowering.ir.types import BOOL, I32, I64, U8, Type
from lowering.llvm.arithmetic import RULES, convert
from lowering.llvm.gang import Gang, pointer_type
from lowering.llvm.text import Operand, constant, suffix, type_name, vector

_MAX_SPACING = 4
"""Up to this many scalars apart, as in an array of `float4`, wide accesses and shuffles beat gathers."""


def load(gang: Gang, node: Instr) -> Operand:
    stored = U8 if node.type is BOOL else node.type
    value = _Address(gang, node, stored).load()
    return gang.out.compare("ne", value, value.like(0)) if node.type is BOOL else value


def store(gang: Gang, node: Instr) -> None:
    source = node.args[1]
    address = _Address(gang, node, U8 if source.type is BOOL else source.type)
    if address.spacing != 0:
        value = gang.vector(source)
    elif gang.lanes.stride(source) == 0:
        value = gang.held(source)
    else:  # the lanes race, and any may win
        value = gang.out.lane(gang.vector(source), gang.out.first_lane(gang.out.bits(gang.mask), gang.width))
    address.store(convert(gang.out, value, address.type))


def atomic(gang: Gang, node: Instr) -> Operand:
    access: Access = node.attr

    def one_thread(offset: Operand, *args: Operand) -> Operand | None:
        pointer = scalar_pointer(gang, access.region, node.type, offset, access.displacement)
        if access.region in gang.target.private:
            old = gang.out.value(f"load {type_name(node.type)}, {pointer}", node.type)
            gang.out.do(f"store {RULES[ops.ADD](gang.out, old, *args)}, {pointer}")
            return None
        assert access.atomic is not None
        return gang.target.atomic(gang.out, access.atomic, node.type, pointer, *args)

    return gang.lane_by_lane(node.type, one_thread, *map(gang.vector, node.args))


def base(gang: Gang, region: Region) -> str:
    """The address of a region, which is made here if it is the function's own."""
    out = gang.out
    if region not in gang.regions and region.space is Space.LOCAL:
        gang.regions[region] = out.allocate(f"i8, i32 {region.size * gang.width}", min(64, 8 * gang.width))
    elif region not in gang.regions:
        kind, space = f"[{len(region.data)} x i8]", gang.target.spaces.get(region.space, "")
        name = out.module.name_for(region, "table")
        data = "".join(f"\\{byte:02x}" for byte in region.data)
        out.module.add(f'{name} = internal{space} constant {kind} c"{data}", align 8')
        gang.regions[region] = f"bitcast ({kind}{space}* {name} to i8{space}*)"
    return f"{pointer_type(gang.target, region)} {gang.regions[region]}"


def scalar_pointer(gang: Gang, region: Region, type: Type, offset: Operand, displacement: int) -> str:
    out, kind = gang.out, pointer_type(gang.target, region)
    address = out.name(f"getelementptr i8, {base(gang, region)}, {convert(out, offset, I64)}")
    if displacement:
        address = out.name(f"getelementptr i8, {kind} {address}, i64 {displacement}")
    typed = pointer_type(gang.target, region, type_name(type))
    return f"{typed} {out.name(f'bitcast {kind} {address} to {typed}')}"


class _Address:
    def __init__(self, gang: Gang, node: Instr, type: Type) -> None:
        self.gang, self.out, self.type = gang, gang.out, type
        self.region, self.displacement = node.attr.region, node.attr.displacement
        self.offset = node.args[0]
        self.interleaved = self.region.space is Space.LOCAL and gang.width > 1
        stride = gang.lanes.stride(self.offset)
        self.spacing: int | None = None  # of neighbouring lanes, in scalars; None for a gather
        if self.interleaved:
            self.spacing = 1 if stride == 0 else None
        elif stride is not None and stride % type.size == 0 and 0 <= stride <= _MAX_SPACING * type.size:
            self.spacing = stride // type.size

    def load(self) -> Operand:
        out, type, width = self.out, self.type, self.gang.width
        if self.spacing is None:
            zero = constant(type, 0, width)
            args = (self._pointers(), f"i32 {type.size}", self.gang.mask, zero)
            return zero._replace(
                name=out.call(f"llvm.masked.gather.{self._gather_suffix()}", zero.type_name, *args)
            )
        if self.spacing == 0 or (
            self.spacing == 1 and (self.interleaved or self.gang.mask is self.gang.full)
        ):
            lanes = width if self.spacing else 1
            return out.value(
                f"load {type_name(type, lanes)}, {self._first()}, align {type.size}", type, lanes
            )
        zero = constant(type, 0, width * self.spacing)
        args = (self._first(), f"i32 {type.size}", self._spread_mask(self.spacing), zero)
        wide = out.call(f"llvm.masked.load.{suffix(type, zero.lanes)}.p0", zero.type_name, *args)
        return self._shuffle(zero._replace(name=wide), range(0, zero.lanes, self.spacing))

    def store(self, value: Operand) -> None:
        out, alignment = self.out, f"i32 {self.type.size}"
        if self.spacing is None:
            args = (value, self._pointers(), alignment, self.gang.mask)
            out.call(f"llvm.masked.scatter.{self._gather_suffix()}", "void", *args)
        elif self.spacing == 0 or (self.spacing == 1 and self.gang.mask is self.gang.full):
            out.do(f"store {value}, {self._first()}, align {self.type.size}")
        else:
            wide = self._shuffle(value, (i // self.spacing for i in range(value.lanes * self.spacing)))
            args = (wide, self._first(), alignment, self._spread_mask(self.spacing))
            out.call(f"llvm.masked.store.{suffix(self.type, wide.lanes)}.p0", "void", *args)

    def _gather_suffix(self) -> str:
        return f"{suffix(self.type, self.gang.width)}.v{self.gang.width}p0"

    def _first(self) -> str:
        """The address in lane 0, which need not be active."""
        offset, scale = self.gang.held(self.offset), self.gang.width if self.interleaved else 1
        if self.interleaved:
            offset = self.out.binary("mul", offset, offset.like(scale))
        pointer = scalar_pointer(self.gang, self.region, self.type, offset, self.displacement * scale)
        return pointer if self.gang.width == 1 else "ptr " + pointer.rpartition(" ")[2]

    def _pointers(self) -> str:
        out, width = self.out, self.gang.width
        offsets, displacement = self.gang.vector(self.offset), self.displacement
        if self.interleaved:
            lanes = vector(offsets.type, range(0, width * self.type.size, self.type.size))
            offsets = out.binary("add", out.binary("mul", offsets, offsets.like(width)), lanes)
            displacement *= width
        start = out.name(f"getelementptr i8, {base(self.gang, self.region)}, i64 {displacement}")
        return f"<{width} x ptr> " + out.name(f"getelementptr i8, ptr {start}, {offsets}")

    def _spread_mask(self, spacing: int) -> Operand:
        width = self.gang.width
        return self._shuffle(
            self.gang.mask, (width if i % spacing else i // spacing for i in range(width * spacing))
        )

    def _shuffle(self, value: Operand, indices: Iterable[int]) -> Operand:
        """Pick lanes of `value`; an index past its end picks zero."""
        order = vector(I32, indices)
        if order.lanes == value.lanes:  # a spacing of 1
            return value
        return self.out.value(f"shufflevector {value}, {value.like(0)}, {order}", value.type, order.lanes)
