"""Has all lanes of a warp run its barriers and warp operations together, and spells those out.

Which lanes are active at such an operation follows from the program's structure, but a GPU does not
promise to reconverge by it. So where threads may have parted, control around these operations becomes
data: every lane goes wherever one does, and a flag says whether it is really there.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from lowering.analysis.cooperation import input_strides
from lowering.analysis.effects import is_cooperative
from lowering.analysis.uniformity import Stride, Uniformity, uniformity_analysis
from lowering.ir import ops
from lowering.ir.builder import Label
from lowering.ir.module import LANE, MEMBER, THREAD, WARP_SIZE, Triple
from lowering.ir.nodes import Block, Const, Function, If, Instr, Jump, Loop, Node, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import LocalCell, Term
from lowering.ir.traversal import instructions_in, phis, walk
from lowering.ir.types import BOOL, I32, U32, Type

SHUFFLE_DISTANCES = tuple(1 << power for power in range(WARP_SIZE.bit_length() - 1))
"""The steps of a reduction or a prefix sum. Every device takes them in this order, and gets the same bits."""


def converge(entry: Function, block: Triple, whole_blocks: bool) -> Function:
    """Barriers and warp operations are always inlined, so only the kernel's own body is rewritten.

    With `whole_blocks`, all the threads of a block go together, and not only those of a warp.
    """
    return _Converge(entry, block, whole_blocks).run()


class _Converge(Rewriter):
    def __init__(self, function: Function, block: Triple, whole_blocks: bool) -> None:
        super().__init__(function)
        self._threads, self._whole_blocks = math.prod(block), whole_blocks
        self._around: set[Node] = set()  # the convergent operations, and all that holds one
        self._mark(function.body)
        axes = [axis for axis in range(3) if block[axis] > 1]
        in_block: dict[Value, Stride] = dict.fromkeys(
            [LANE, *(ids[axis] for ids in (THREAD, MEMBER) for axis in axes)]
        )
        in_warp = uniformity_analysis(input_strides(block, WARP_SIZE))(function, ())
        doubtful = list(self._parting(function.body, uniformity_analysis(in_block)(function, ())))
        self._roots = set(doubtful if whole_blocks else self._parting(function.body, in_warp))
        barriers = [node for node in instructions_in(function.body) if node.op is ops.BARRIER]
        is_doubtful = any(node in barriers for node in walk(doubtful))
        self._checked = barriers if is_doubtful else []  # they can meet one another, so all or none
        self._active: LocalCell | None = None
        self._variables: dict[Block | Loop, list[LocalCell]] = {}
        self._arrived: dict[Block, LocalCell] = {}
        self._skip: Label | None = None

    def _mark(self, body: Sequence[Node]) -> bool:
        found = [
            n for n in body if (self._mark(n.body) if isinstance(n, Block | Loop | If) else is_cooperative(n))
        ]
        self._around.update(found)
        return bool(found)

    def _parting(self, body: Sequence[Node], lanes: Uniformity) -> Iterator[Node]:
        """The outermost nodes in which these lanes may part. Nothing jumps out of them."""
        for node in body:
            if node in self._around and isinstance(node, Block | Loop | If):
                if node in lanes.divergent or (isinstance(node, If) and lanes.stride(node.condition) != 0):
                    yield node
                else:
                    yield from self._parting(node.body, lanes)

    def body(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node in self._roots and self.builder.reachable:
                self._active = LocalCell.holding(self.builder, Const(BOOL, True))
                self._together([node], self._active)
                self._active = None
            else:
                super().body([node])

    # Control as data

    def _together(self, nodes: Sequence[Node], active: LocalCell) -> None:
        for is_around, run in itertools.groupby(nodes, self._around.__contains__):
            if not is_around:
                with self.builder.unless((~active.get()).value) as self._skip:
                    self.body(list(run))
                continue
            for node in run:
                if isinstance(node, If):
                    self._branch_together(node, active)
                elif isinstance(node, Block):
                    self._block_together(node, active)
                elif isinstance(node, Loop):
                    self._loop_together(node, active)
                else:
                    super().body([node])

    def _branch_together(self, node: If, active: LocalCell) -> None:
        before, condition = active.get(), Term(self.builder, *self.all([node.condition]))
        active.set((before & condition).value)
        with self.builder.unless(self._nobody(before & condition)):
            self._together(node.body, active)
        active.set((before & ~condition).value)

    def _block_together(self, node: Block, active: LocalCell) -> None:
        self._variables[node] = [
            LocalCell.holding(self.builder, Const(result.type, 0)) for result in node.results
        ]
        self._arrived[node] = LocalCell.holding(self.builder, Const(BOOL, False))
        self._together(node.body, active)
        active.set(self._arrived[node].get().value)
        self._take(node)

    def _loop_together(self, node: Loop, active: LocalCell) -> None:
        self._variables[node] = [LocalCell.holding(self.builder, arg) for arg in self.all(node.args)]
        done = self.builder.label()
        with self.builder.loop([]) as loop:
            with self.builder.when(self._nobody(active.get())):
                self.builder.jump(done)
            self._take(node)
            self._together(node.body, active)
            self.builder.repeat(loop, [])
        self.builder.land(done)

    def _nobody(self, condition: Term) -> Value:
        return (self._head_count if self._whole_blocks else self._ballot)(condition).equals(0).value

    def _take(self, node: Block | Loop) -> None:
        self.values.update(zip(phis(node), (v.get().value for v in self._variables[node]), strict=True))

    def jump(self, node: Jump) -> None:
        if node.target not in self._variables:
            super().jump(node)
            return
        assert self._active is not None and self._skip is not None
        for variable, arg in zip(self._variables[node.target], self.all(node.args), strict=True):
            variable.set(arg)
        if isinstance(node.target, Block):
            self._arrived[node.target].set(Const(BOOL, True))
            self._active.set(Const(BOOL, False))
        self.builder.jump(self._skip)

    # The operations

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if not is_cooperative(node):
            return super().instr(node, args)
        active = self._active.get() if self._active else Term(self.builder, Const(BOOL, True))
        if node.op is ops.BARRIER:
            self._barrier(node, active)
            return None
        value = Term(self.builder, args[0])
        if node.op is ops.BALLOT:
            return self._ballot(value & active).value
        if node.op is ops.SHUFFLE:
            return super().instr(node, args)
        combine = node.attr if node.op is ops.WARP_REDUCE else ops.ADD
        value, lane = value.unless(~active, reduction_identity(combine, value.type)), Term(self.builder, LANE)
        for distance in SHUFFLE_DISTANCES:
            if node.op is ops.WARP_REDUCE:
                value = value.apply(combine, self._shuffle(value, lane ^ distance))
            else:
                value = (self._shuffle(value, lane - distance) + value).unless(lane < distance, value)
        if node.op is ops.WARP_PREFIX:  # adding 0 turns the identity, -0.0, into 0.0
            value = (self._shuffle(value, lane - 1) + 0).unless(lane < 1, 0)
        return value.value

    def _ballot(self, condition: Term) -> Term:
        if isinstance(condition.value, Const):
            return Term(self.builder, Const(U32, -condition.value.value))
        return Term(self.builder, self.builder.emit(ops.BALLOT, condition.value, type=U32))

    def _head_count(self, condition: Term) -> Term:
        return Term(self.builder, self.builder.emit(ops.HEAD_COUNT, condition.value, type=I32))

    def _shuffle(self, value: Term, lane: Term) -> Term:
        return Term(self.builder, self.builder.emit(ops.SHUFFLE, value.value, lane.value, type=value.type))

    def _barrier(self, node: Instr, active: Term) -> None:
        """A checked one counts who has come, and then compares the barriers' numbers bit by bit."""
        if not self._checked:
            self.builder.emit(ops.BARRIER)
            return
        number = self._checked.index(node)
        is_wrong = active.like(False)
        for bit in [1, *(number >> n & 1 for n in range((len(self._checked) - 1).bit_length()))]:
            is_wrong |= self._head_count(active & bit).differs(bit * self._threads)
        with self.builder.when((is_wrong & active).value):
            self.builder.fail(node.attr, [])


def reduction_identity(op: ops.Op, type: Type) -> float:
    """What an inactive lane contributes."""
    if type.is_float:
        return -0.0 if op is ops.ADD else math.nan
    return {ops.ADD: 0, ops.MIN: type.max, ops.MAX: type.min}[op]
