"""Loads and stores: scalar if uniform, contiguous if linear, and otherwise gathered.

A gang's local region interleaves its lanes: a cell's copies lie side by side, as one vector.
"""

from collections.abc import Callable, Iterator
from functools import partial

from lowering.analysis.alignment import alignment
from lowering.analysis.uniformity import MAX_EXACT_STRIDE
from lowering.backends.llvm import records
from lowering.backends.llvm.access_groups import AccessGroup, positions, spacing, stored_type
from lowering.backends.llvm.arithmetic import RULES, convert
from lowering.backends.llvm.gang import Gang, pointer_type
from lowering.backends.llvm.interleaving import Interleaving
from lowering.backends.llvm.text import Operand, constant, suffix, type_name, vector
from lowering.ir import ops
from lowering.ir.folding import made_by
from lowering.ir.nodes import Instr, Region, Space, Value
from lowering.ir.types import BOOL, I64, Type

_LEAST_MASKED = 4  # bytes of a scalar that AVX2 can load or store under a mask
_LEAST_PAGE = 4096
_MAX_ROW = 4  # scalars; narrower ones would take more shuffles than they save


def load(gang: Gang, run: AccessGroup) -> list[Operand]:
    def read(spacing: int | None) -> list[Operand]:
        return [
            value for part in _parts(gang, run, spacing) for value in _Address(gang, part, spacing).load()
        ]

    values = zip(run, _in_the_best_way(gang, run, read), strict=True)
    return [gang.out.compare("ne", x, x.like(0)) if node.type is BOOL else x for node, x in values]


def store(gang: Gang, run: AccessGroup) -> None:
    def write(spacing: int | None) -> list[Operand]:
        for part in _parts(gang, run, spacing):
            values = (_stored(gang, node, is_uniform=spacing == 0) for node in part)
            _Address(gang, part, spacing).store([convert(gang.out, x, stored_type(run[0])) for x in values])
        return []

    _in_the_best_way(gang, run, write)


def add_side_by_side(gang: Gang, run: AccessGroup, spacing: int) -> None:
    """Atomic additions to memory that no other gang sees, at lanes that lie so far apart."""
    for part in _parts(gang, run, spacing):
        address = _Address(gang, part, spacing)
        pairs = zip(address.load(), part, strict=True)
        address.store([RULES[ops.ADD](gang.out, old, gang.vector(node.args[1])) for old, node in pairs])


def _in_the_best_way(
    gang: Gang, run: AccessGroup, access: Callable[[int | None], list[Operand]]
) -> list[Operand]:
    """If the lanes will probably lie side by side, and all be active, it looks whether they do."""
    known = spacing(gang.lanes, run) if gang.width > 1 else 0
    likely = gang.guesses and run[0].attr.region.space is not Space.LOCAL and spacing(gang.guesses, run)
    if likely and known is None:
        offsets, step = gang.held(run[0].args[0]), likely * stored_type(run[0]).size
        first = gang.out.splat(gang.out.lane(offsets, "i32 0"), gang.width)
        expected = gang.out.binary("add", first, vector(offsets.type, range(0, step * gang.width, step)))
        is_linear = gang.out.compare("eq", offsets, expected)
        return gang.unmasked_if(
            gang.out.all(gang.restrict(is_linear)), partial(access, likely), partial(access, None)
        )
    if gang.mask is gang.full or run[0].attr.region.space is Space.LOCAL:
        return access(known)
    if known and not gang.target.has_mask_registers and stored_type(run[0]).size < _LEAST_MASKED:
        is_safe = (
            _Address(gang, run, known).is_in_one_page() if run[0].op is ops.LOAD else gang.out.all(gang.mask)
        )
        return gang.unmasked_if(is_safe, partial(access, known), partial(access, None))
    # Some processors do not prefetch for masked loads, and some take dozens of cycles for a masked store.
    if likely if run[0].op is ops.LOAD else known and not gang.target.has_mask_registers:
        return gang.unmasked_if(gang.out.all(gang.mask), partial(access, known), partial(access, known))
    return access(known)


def _parts(gang: Gang, run: AccessGroup, spacing: int | None) -> list[AccessGroup]:
    """A run stays whole in a record of an array that the lanes step through. Otherwise it makes rows."""
    if (spacing or 0) > positions(run)[-1]:
        return [run]
    side = records.ROW_BYTES // stored_type(run[0]).size
    has_rows = (
        spacing is None and side <= min(gang.width, _MAX_ROW) and run[0].attr.region.space is not Space.LOCAL
    )
    parts: list[AccessGroup] = []
    for node in run:
        is_next = parts and has_rows and positions([parts[-1][0], node])[1] == len(parts[-1]) < side
        parts[-1].append(node) if is_next else parts.append([node])
    return parts


def _stored(gang: Gang, node: Instr, is_uniform: bool) -> Operand:
    source = node.args[1]
    if not is_uniform:
        return gang.vector(source)
    if gang.lanes.stride(source) == 0:
        return gang.held(source)
    # The lanes race, and any may win.
    return gang.out.lane(gang.vector(source), gang.out.first_lane(gang.out.bits(gang.mask), gang.width))


def base(gang: Gang, region: Region) -> str:
    """The address of a region, which is made here if it is the function's own."""
    out = gang.out
    if region in gang.bound:
        kind = pointer_type(gang.target, region)
        return f"{kind} {out.name(f'load {kind}, {kind}* {gang.bound[region]}')}"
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


def _widened(gang: Gang, offset: Value) -> Operand:
    """An element's offset cannot overflow. Computed in 64 bits, its terms can become part of the address."""
    if gang.lanes.stride(offset) is None or not _is_elements(gang, offset):
        return convert(gang.out, gang.out.lane(gang.held(offset), "i32 0"), I64)
    assert isinstance(offset, Instr)
    if offset.op is ops.ADD:
        return gang.out.binary("add", *(_widened(gang, arg) for arg in offset.args))
    return gang.out.binary("mul", *(convert(gang.out, gang.held(arg), I64) for arg in offset.args))


def _is_elements(gang: Gang, offset: Value) -> bool:
    if made_by(offset, ops.ADD):
        return all(_is_elements(gang, arg) for arg in offset.args)
    if not (made_by(offset, ops.MUL) and made_by(offset.args[0], ops.VALID)):
        return False
    # With a longer stride, lane 0's index may have wrapped.
    return abs(gang.lanes.stride(offset.args[0]) or 0) < MAX_EXACT_STRIDE


class _Address:
    def __init__(self, gang: Gang, run: AccessGroup, spacing: int | None) -> None:
        self.gang, self.out, self.type, self.positions = gang, gang.out, stored_type(run[0]), positions(run)
        self.region, self.displacement = run[0].attr.region, run[0].attr.displacement
        self.offset = run[0].args[0]
        self.interleaved = self.region.space is Space.LOCAL and gang.width > 1
        self.spacing = spacing
        self.alignment = max(self.type.size, alignment(run[0], gang.target.facts.aligned))

    def load(self) -> list[Operand]:
        gang = self.gang
        if self.spacing is None and len(self.positions) > 1:
            return records.load(self.out, self._each_pointer(), self.type, len(self.positions))
        if self.spacing is None:
            zero = constant(self.type, 0, gang.width)
            # Without mask registers, LLVM would test each lane with a branch of its own.
            mask = gang.mask if gang.target.has_mask_registers else gang.full
            args = (self._pointers(mask), f"i32 {self.type.size}", mask, zero)
            name = self.out.call(f"llvm.masked.gather.{self._gather_suffix()}", zero.type_name, *args)
            return [zero._replace(name=name)]
        if self.spacing == 0:
            return [self._read(self._first(), 1, None)]
        if self.spacing == 1:
            is_whole = self.interleaved or gang.mask is gang.full
            return [self._read(self._first(), gang.width, None if is_whole else gang.mask)]
        layout = self._layout(self.spacing)
        if gang.mask is gang.full:
            pieces = self._read_with_gaps(layout, (gang.width - 1) * self.spacing + self.positions[-1] + 1)
        else:
            pieces = [self._read(pointer, layout.piece, mask) for pointer, mask in self._pieces(layout)]
        return [layout.component(pieces, position) for position in self.positions]

    def store(self, values: list[Operand]) -> None:
        gang = self.gang
        if self.spacing is None and len(values) > 1:
            records.store(self.out, self._each_pointer(is_store=True), values)
        elif self.spacing is None:
            mask = gang.mask if gang.target.has_mask_registers else gang.full
            args = (values[0], self._pointers(mask, is_store=True), f"i32 {self.type.size}", mask)
            self.out.call(f"llvm.masked.scatter.{self._gather_suffix()}", "void", *args)
        elif (
            self.interleaved and gang.mask is gang.entered and self.region not in gang.lanes.function.regions
        ):
            self._write(values[0], self._first(), None)  # the other lanes will never read it
        elif self.interleaved and not (gang.mask is gang.full or gang.target.has_mask_registers):
            # Volatile, or LLVM would make a masked store of this again.
            pointer = self._first()
            old = self.out.name(f"load volatile {values[0].type_name}, {pointer}, align {self.alignment}")
            self._write(self.out.select(gang.mask, values[0], values[0]._replace(name=old)), pointer, None)
        elif self.spacing <= 1:
            self._write(
                values[0], self._first(), gang.mask if self.spacing and gang.mask is not gang.full else None
            )
        else:
            layout = self._layout(self.spacing)
            pieces = layout.pieces(dict(zip(self.positions, values, strict=True)))
            for piece, place in zip(pieces, self._pieces(layout), strict=True):
                self._write(piece, *place)

    def is_in_one_page(self) -> Operand:
        """Then what the inactive lanes would load can be read too, even if it lies beyond the array."""
        out, size = self.out, (self.gang.width * (self.spacing or 1) + self.positions[-1]) * self.type.size
        address = out.value(f"ptrtoint {self._first()} to i64", I64)
        in_page = out.binary("and", address, address.like(_LEAST_PAGE - 1))
        return out.compare("sle", in_page, address.like(_LEAST_PAGE - size))

    def _read(self, pointer: str, lanes: int, mask: Operand | None) -> Operand:
        out, zero = self.out, constant(self.type, 0, lanes)
        if mask is not None:
            args = (pointer, f"i32 {self.type.size}", mask, zero)
            return zero._replace(
                name=out.call(f"llvm.masked.load.{suffix(self.type, lanes)}.p0", zero.type_name, *args)
            )
        promise = ", !invariant.load !{}" * (self.region in self.gang.target.facts.unchanging)
        return out.value(
            f"load {zero.type_name}, {pointer}, align {self.alignment}{promise}", self.type, lanes
        )

    def _read_with_gaps(self, layout: Interleaving, end: int) -> list[Operand]:
        """Without masks, which hinder prefetching. A piece that would reach beyond `end` is read earlier."""
        first, pieces, self.alignment = self._first(), [], self.type.size
        for start in layout.starts:
            early = max(start + layout.piece - end, 0)
            read = self._read(self._after(first, start - early), layout.piece, None)
            lanes = [n if n < layout.piece else -1 for n in range(early, early + layout.piece)]
            pieces.append(self.out.shuffle(read, read, lanes) if early else read)
        return pieces

    def _after(self, pointer: str, scalars: int) -> str:
        return "ptr " + self.out.name(f"getelementptr {type_name(self.type)}, {pointer}, i64 {scalars}")

    def _write(self, value: Operand, pointer: str, mask: Operand | None) -> None:
        if mask is None:
            self.out.do(f"store {value}, {pointer}, align {self.alignment}")
        else:
            name = f"llvm.masked.store.{suffix(self.type, value.lanes)}.p0"
            self.out.call(name, "void", value, pointer, f"i32 {self.type.size}", mask)

    def _layout(self, spacing: int) -> Interleaving:
        return Interleaving(
            self.out, self.gang.width, spacing, self.gang.target.register_bytes // self.type.size
        )

    def _pieces(self, layout: Interleaving) -> Iterator[tuple[str, Operand | None]]:
        """Where each lies, and which of its scalars are wanted unless all are."""
        gang, first = self.gang, self._first()
        is_whole = gang.mask is gang.full and len(self.positions) == self.spacing
        masks = (
            [None] * len(layout.starts)
            if is_whole
            else layout.pieces(dict.fromkeys(self.positions, gang.mask))
        )
        for start, mask in zip(layout.starts, masks, strict=True):
            yield self._after(first, start), mask

    def _gather_suffix(self) -> str:
        return f"{suffix(self.type, self.gang.width)}.v{self.gang.width}p0"

    def _first(self) -> str:
        """The address in lane 0, which need not be active."""
        offset, scale = _widened(self.gang, self.offset), self.gang.width if self.interleaved else 1
        if self.interleaved:
            offset = self.out.binary("mul", offset, offset.like(scale))
        pointer = scalar_pointer(self.gang, self.region, self.type, offset, self.displacement * scale)
        return pointer if self.gang.width == 1 else "ptr " + pointer.rpartition(" ")[2]

    def _pointers(self, mask: Operand, is_store: bool = False) -> str:
        """For an access under this mask. Any inactive lanes in it get a place where they do no harm."""
        gang, out, width = self.gang, self.out, self.gang.width
        offsets, displacement = gang.vector(self.offset), self.displacement
        if self.interleaved:
            lanes = vector(offsets.type, range(0, width * self.type.size, self.type.size))
            offsets = out.binary("add", out.binary("mul", offsets, offsets.like(width)), lanes)
            displacement *= width
        if mask is not gang.mask and not is_store:
            offsets = out.select(gang.mask, offsets, out.splat(self._of_an_active_lane(offsets), width))
        start = out.name(f"getelementptr i8, {base(gang, self.region)}, i64 {displacement}")
        kind = f"<{width} x ptr>"
        pointers = out.name(f"getelementptr i8, ptr {start}, {offsets}")
        if mask is not gang.mask and is_store:
            others = out.name(f"getelementptr i8, ptr {gang.sink}, {offsets.like(0)}")
            pointers = out.name(f"select {gang.mask}, {kind} {pointers}, {kind} {others}")
        return f"{kind} {pointers}"

    def _of_an_active_lane(self, offsets: Operand) -> Operand:
        is_inside = 0 <= self.displacement <= self.region.size - records.ROW_BYTES
        if self.region.space in (Space.LOCAL, Space.CONSTANT) and is_inside:
            return constant(offsets.type, 0)  # it is as safe, and costs nothing
        return self.out.lane(offsets, self.out.first_lane(self.out.bits(self.gang.mask), self.gang.width))

    def _each_pointer(self, is_store: bool = False) -> list[str]:
        pointers = self._pointers(self.gang.full, is_store)
        return ["ptr " + self.out.name(f"extractelement {pointers}, i32 {n}") for n in range(self.gang.width)]
