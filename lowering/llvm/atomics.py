"""Atomic operations, which a gang does lane by lane."""

from collections.abc import Callable

from lowering.ir import ops
from lowering.ir.nodes import Atomic, Instr
from lowering.ir.types import I64
from lowering.llvm.arithmetic import RULES
from lowering.llvm.gang import Gang
from lowering.llvm.interleaving import Interleaving
from lowering.llvm.memory import scalar_pointer
from lowering.llvm.runs import Run, positions
from lowering.llvm.text import Operand, Writer, constant, type_name
from lowering.passes.alignment import alignment


def atomic(gang: Gang, run: Run) -> list[Operand]:
    first, target = run[0], gang.target
    is_dense = positions(run)[-1] == len(run) - 1
    if first.attr.region in target.facts.private:
        for part in [run] if is_dense else [[node] for node in run]:
            _add_vectors(gang, part, _add_privately)
    elif (
        is_dense
        and first.attr.atomic == Atomic("add")
        and gang.used.isdisjoint(run)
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


def _add_vectors(gang: Gang, run: Run, add: Callable[[Writer, str, Operand], None]) -> None:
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
