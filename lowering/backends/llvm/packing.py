"""Emits the packs of a thread that has a core's vector unit to itself. See `analysis.packs`.

The scalar instructions are emitted too, and LLVM drops those that nothing uses any more.
"""

from collections.abc import Callable

from lowering.analysis.packs import SIZES, Pack, Packs, is_uniform, operands_of
from lowering.backends.llvm.access_groups import AccessGroup, positions
from lowering.backends.llvm.gang import Gang
from lowering.backends.llvm.memory import scalar_pointer
from lowering.backends.llvm.text import Operand, vector
from lowering.ir import ops
from lowering.ir.nodes import Const, Instr
from lowering.ir.types import BOOL


class Packer:
    def __init__(self, gang: Gang, compute: Callable[[Instr, list[Operand]], Operand]) -> None:
        self._gang, self._compute, self._packs = gang, compute, Packs(gang.lanes.function)
        self._emitted: dict[Pack, Operand] = {}  # those that are visible wherever their values are

    def mask(self, node: Instr) -> Operand | None:
        """None unless `node` is a bit mask whose conditions can be packed."""
        conditions = self._packs.masks.get(node)
        if not (conditions and self._packs.can_compute(conditions, node, {*self._emitted})):
            return None
        out, packed = self._gang.out, self._emit(conditions, node, {})
        bits = Operand(out.bits(packed), node.type)
        is_whole = packed.lanes == node.type.bits
        return (
            bits
            if is_whole
            else out.value(f"zext i{packed.lanes} {bits.name} to {bits.type_name}", node.type)
        )

    def store(self, run: AccessGroup) -> bool:
        """Whether it has made them one store."""
        values = tuple(node.args[1] for node in run)
        if len(run) not in SIZES or positions(run) != [*range(len(run))] or values[0].type is BOOL:
            return False
        # Vectors in the body of a loop would keep LLVM from vectorising the loop itself.
        may_begin = not self._gang.target.is_serial
        if not (
            values in self._emitted
            or (may_begin and self._packs.can_compute(values, run[-1], {*self._emitted}))
        ):
            return False
        packed = self._emit(values, run[-1], {})
        self._gang.out.do(f"store {packed}, {self._pointer(run[0], packed)}, align {packed.type.size}")
        return True

    def _emit(self, pack: Pack, seed: Instr, made: dict[Pack, Operand]) -> Operand:
        if pack not in made:
            made[pack] = self._emitted.get(pack) or self._build(pack, seed, made)
        return made[pack]

    def _build(self, pack: Pack, seed: Instr, made: dict[Pack, Operand]) -> Operand:
        gang, out, first = self._gang, self._gang.out, pack[0]
        if is_uniform(pack):
            return out.splat(gang.held(first), len(pack))
        if not isinstance(first, Instr):
            return vector(first.type, (value.value for value in pack if isinstance(value, Const)))
        if first.op is ops.LOAD:
            like = Operand("", first.type, len(pack))
            text = f"load {like.type_name}, {self._pointer(first, like)}, align {first.type.size}"
            packed = like._replace(name=out.name(text))
        else:
            packed = self._compute(first, [self._emit(x, seed, made) for x in operands_of(pack)])
        if all(self._packs.bodies[value] == self._packs.bodies[seed] for value in pack):
            self._emitted[pack] = packed
            gang.values.update({value: out.lane(packed, f"i32 {at}") for at, value in enumerate(pack)})
        return packed

    def _pointer(self, access: Instr, like: Operand) -> str:
        gang, place = self._gang, access.attr
        pointer = scalar_pointer(gang, place.region, like.type, gang.held(access.args[0]), place.displacement)
        return "ptr " + pointer.rpartition(" ")[2]
