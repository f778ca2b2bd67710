"""Atomic operations, which a gang does lane by lane."""

from collections.abc import Callable

from lowering.analysis.alignment import alignment
from lowering.backends.llvm.access_groups import AccessGroup, positions, spacing
from lowering.backends.llvm.arithmetic import RULES
from lowering.backends.llvm.gang import Gang
from lowering.backends.llvm.interleaving import Interleaving
from lowering.backends.llvm.memory import add_side_by_side, scalar_pointer
from lowering.backends.llvm.text import Operand, Writer, constant, type_name
from lowering.ir import ops
from lowering.ir.nodes import Atomic, Instr, Space
from lowering.ir.types import I64


def atomic(gang: Gang, run: AccessGroup) -> list[Operand]:
    first, target = run[0], gang.target
    is_dense = positions(run)[-1] == len(run) - 1
    is_private = first.attr.region in target.facts.private
    is_sum = first.attr.atomic == Atomic("add") and gang.used.isdisjoint(run)
    parts = [run] if is_dense else [[node] for node in run]
    if is_sum and gang.width > 1 and gang.lanes.stride(first.args[0]) == 0:
        for part in parts:
            for at in range(0, len(part), gang.width):
                _add_totals(gang, part[at : at + gang.width], is_private)
    elif is_private and gang.width > 1 and (apart := spacing(gang.lanes, run)):
        add_side_by_side(gang, run, apart)
    elif is_private:
        for part in parts:
            _add_vectors(gang, part, _add_privately)
    elif is_sum and first in target.warp_sums and first.attr.region.space is Space.GLOBAL:
        for part in parts:
            pointer = _pointer(gang, part[0], gang.held(first.args[0]))
            target.add_across_warp(gang.out, pointer, [gang.held(node.args[1]) for node in part])
    elif (
        is_sum
        and is_dense
        and target.adds_at_once(first.type, len(run), alignment(first, target.facts.aligned))
    ):
        _add_vectors(gang, run, target.add_at_once)
    else:
        return [_in_each_lane(gang, node) for node in run]
    return [constant(node.type, 0, gang.width) for node in run]  # nothing reads them


def _pointer(gang: Gang, node: Instr, offset: Operand) -> str:
    return scalar_pointer(gang, node.attr.region, node.type, offset, node.attr.displacement)


def _in_each_lane(gang: Gang, node: Instr) -> Operand:
    def one_thread(offset: Operand, *args: Operand) -> Operand | None:
        return gang.target.atomic(gang.out, node.attr.atomic, node.type, _pointer(gang, node, offset), *args)

    return gang.lane_by_lane(node.type, one_thread, *map(gang.vector, node.args))


def _add_privately(out: Writer, pointer: str, addend: Operand) -> None:
    """No other worker sees this memory."""
    pointer, size = "ptr " + pointer.rpartition(" ")[2], addend.type.size
    old = out.value(f"load {addend.type_name}, {pointer}, align {size}", addend.type, addend.lanes)
    out.do(f"store {RULES[ops.ADD](out, old, addend)}, {pointer}, align {size}")


def _add_totals(gang: Gang, run: AccessGroup, is_private: bool) -> None:
    """All lanes add to one place, so their numbers are added up first, for all components together."""
    out, type, count, width = gang.out, run[0].type, len(run), gang.width

    def shuffled(a: Operand, b: Operand, lanes: list[int]) -> Operand:
        return out.shuffle(a, b, lanes) if len(lanes) > 1 else out.lane(a, f"i32 {lanes[0]}")

    columns = [gang.vector(node.args[1]) for node in run]
    columns = columns if gang.mask is gang.full else [out.select(gang.mask, x, x.like(0)) for x in columns]
    columns += columns[-1:] * ((1 << (count - 1).bit_length()) - count)
    while width > 1:  # each step halves a component's lanes, and joins two vectors once they fit a register
        is_joining = len(columns) > 1 and (
            columns[0].lanes * type.size <= gang.target.register_bytes or len(columns) >= width
        )
        pairs = [*zip(columns[::2], columns[1::2], strict=True)] if is_joining else [(x, x) for x in columns]
        lanes = range(columns[0].lanes * (1 + is_joining))
        low, width = [n for n in lanes if n % width < width // 2], width // 2
        halves = ((shuffled(a, b, low), shuffled(a, b, [n + width for n in low])) for a, b in pairs)
        columns = [RULES[ops.ADD](out, *half) for half in halves]
    totals, offset = columns[0], gang.held(run[0].args[0])
    if is_private and count > 1:
        _add_privately(out, _pointer(gang, run[0], offset), shuffled(totals, totals, [*range(count)]))
        return
    for index, node in enumerate(run):
        pointer, total = _pointer(gang, node, offset), out.lane(totals, f"i32 {index}")
        _add_privately(out, pointer, total) if is_private else gang.target.atomic(
            out, node.attr.atomic, type, pointer, total
        )


def _add_vectors(gang: Gang, run: AccessGroup, add: Callable[[Writer, str, Operand], None]) -> None:
    """Each lane makes one addition of a short vector."""
    out, type, count = gang.out, run[0].type, len(run)
    kind, addends = type_name(type, count), [node.args[1] for node in run]
    if gang.width == 1:
        whole = gang.held(addends[0]) if count == 1 else Operand("undef", type, count)
        for index, value in enumerate(addends if count > 1 else ()):
            whole = out.value(f"insertelement {whole}, {gang.held(value)}, i32 {index}", type, count)
        add(out, _pointer(gang, run[0], gang.held(run[0].args[0])), whole)
        return
    is_uniform = count == 1 and gang.lanes.stride(addends[0]) == 0
    table = out.allocate(f"{type_name(type)}, i32 {gang.width * count}", 64)

    def entry(index: Operand) -> str:
        return "ptr " + out.name(f"getelementptr {type_name(type)}, ptr {table}, {index}")

    if not is_uniform:
        layout = Interleaving(out, gang.width, count, gang.target.register_bytes // type.size)
        pieces = layout.pieces(dict(enumerate(map(gang.vector, addends))))
        for start, piece in zip(layout.starts, pieces, strict=True):
            out.do(f"store {piece}, {entry(constant(I64, start))}, align {type.size}")
    offsets = gang.spill(gang.vector(run[0].args[0]))

    def addend(lane: Operand) -> Operand:
        if is_uniform:
            return gang.held(addends[0])
        pointer = entry(out.binary("mul", lane, lane.like(count)))
        return out.value(f"load volatile {kind}, {pointer}, align {type.size}", type, count)

    with gang.each_batch() as lanes:
        # All are fetched first: a load of what was just spilled waits for the stores before it.
        for offset, values in [(gang.fetch(offsets, lane), addend(lane)) for lane in lanes]:
            add(out, _pointer(gang, run[0], offset), values)
