"""Finds SIMD work within one thread (superword-level parallelism), as when a ray is tested against 8 boxes.

A *pack* is a tuple of values that one instruction can compute together. Packs grow from *seeds*: the
conditions that `lc.bitmask` combines, and the values of neighbouring stores.
"""

from collections.abc import Sequence

from lowering.ir import ops
from lowering.ir.builder import identity_of
from lowering.ir.folding import equals, made_by
from lowering.ir.nodes import Block, Call, Const, Function, If, Instr, Loop, Node, Space, Value
from lowering.ir.traversal import instructions_in
from lowering.ir.types import BOOL, F16

Pack = tuple[Value, ...]

SIZES = (4, 8, 16)
_MAX_DEPTH = 40
_PACKABLE = {ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.NEG, ops.ABS, ops.MIN, ops.MAX, ops.SQRT, ops.SELECT}
_PACKABLE |= {ops.FMA, ops.MULADD, ops.AND, ops.OR, ops.XOR, ops.NOT, ops.SHL, ops.SHR, ops.BITCAST}
_PACKABLE |= {ops.CONVERT, *ops.COMPARISONS}
_READS_ONLY = (ops.Effect.PURE, ops.Effect.PINNED, ops.Effect.READ, ops.Effect.FAULT)


def bit_masks(body: Sequence[Node]) -> dict[Instr, Pack]:
    """For each integer whose bits are conditions, those conditions from the lowest bit on."""
    bits: dict[Value, dict[int, Value]] = {}
    for node in instructions_in(body):
        if node.op is ops.CONVERT and node.args[0].type is BOOL and node.type.is_integer:
            bits[node] = {1: node.args[0]}
        elif node.op is ops.SELECT and node.type.is_integer and equals(node.args[2], 0):
            if isinstance(weight := node.args[1], Const):
                bits[node] = {int(weight.value): node.args[0]}
        elif node.op is ops.OR and all(arg in bits for arg in node.args):
            if bits[node.args[0]].keys().isdisjoint(bits[node.args[1]]):
                bits[node] = bits.pop(node.args[0]) | bits.pop(node.args[1])
    return {
        node: tuple(found[1 << bit] for bit in range(len(found)))
        for node, found in bits.items()
        if made_by(node, ops.OR) and len(found) in SIZES and {*found} == {1 << x for x in range(len(found))}
    }


def is_uniform(pack: Pack) -> bool:
    return len({*map(identity_of, pack)}) == 1


def operands_of(pack: Pack) -> list[Pack]:
    return [*zip(*(node.args for node in pack if isinstance(node, Instr)), strict=True)]


class Packs:
    def __init__(self, function: Function) -> None:
        self.masks = bit_masks(function.body)
        self.bodies: dict[Value, int] = {}  # the id of the body that each instruction is in
        self._epochs: dict[Value, int] = {}  # how many writes to memory outside the thread come before it
        self._epoch = 0
        self._number(function.body)

    def _number(self, body: Sequence[Node]) -> None:
        for node in body:
            if isinstance(node, Instr):
                self.bodies[node], self._epochs[node] = id(body), self._epoch
                is_local = node.op is ops.STORE and node.attr.region.space is Space.LOCAL
                self._epoch += not (node.op.effect in _READS_ONLY or is_local)
            elif isinstance(node, Block | If | Loop):
                self._number(node.body)
            elif isinstance(node, Call):
                self._epoch += 1

    def can_compute(self, pack: Pack, seed: Instr, known: set[Pack], depth: int = 0) -> bool:
        """Whether it can be computed at `seed` with no lane handled singly. It then joins the `known`."""
        if pack in known or is_uniform(pack) or all(isinstance(value, Const) for value in pack):
            return True
        first, nodes = pack[0], [value for value in pack if isinstance(value, Instr)]
        if not isinstance(first, Instr) or len(nodes) < len(pack) or depth > _MAX_DEPTH or first.type is F16:
            return False
        if len({(node.op, node.type, *(arg.type for arg in node.args)) for node in nodes}) > 1:
            return False
        if first.op is ops.LOAD:
            is_possible = self._are_neighbours(nodes, seed)
        else:
            is_possible = first.op in _PACKABLE and all(
                self.can_compute(operand, seed, known, depth + 1) for operand in operands_of(pack)
            )
        if is_possible:
            known.add(pack)
        return is_possible

    def _are_neighbours(self, loads: list[Instr], seed: Instr) -> bool:
        """And whether they still hold the same numbers at the seed."""
        first, now = loads[0].attr, (self.bodies[seed], self._epochs[seed])
        if (
            first.region.space is Space.LOCAL
            or loads[0].type is BOOL
            or not is_uniform(*operands_of((*loads,)))
        ):
            return False
        return all(
            (node.attr.region, node.attr.displacement)
            == (first.region, first.displacement + at * node.type.size)
            and (self.bodies[node], self._epochs[node]) == now
            for at, node in enumerate(loads)
        )
