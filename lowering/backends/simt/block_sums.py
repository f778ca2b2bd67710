"""Has each block add to a copy, in shared memory, of a small array that the kernel only adds to.

A block takes on many threads' work, so that merging its copy costs little. See `analysis.accumulators`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from lowering.ir import ops
from lowering.ir.builder import Builder
from lowering.ir.module import GROUP, MEMBER, SIZE, THREAD, Options
from lowering.ir.nodes import Access, Atomic, Const, Function, Instr, Region, Space, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import Term
from lowering.ir.types import I32, U32, Type

MAX_BYTES = 8192
"""Of one array."""
BLOCK = Options().block
TURNS = (16, 4)
"""How many threads each of the GPU's stands for, along x and y."""


def sum_by_blocks(entry: Function, arrays: Mapping[Region, Type]) -> tuple[Function, tuple[Region, ...]]:
    """The kernel, for whole blocks, and its shared memory."""
    copies = {region: Region(Space.SHARED, size=MAX_BYTES) for region in arrays}
    redirected = _Redirect(entry, copies)
    builder = redirected.builder
    group, member = Term(builder, GROUP[0]), Term(builder, MEMBER[0])
    with (
        _count(builder, Term(builder, THREAD[1]) * TURNS[1], TURNS[1], 1, SIZE[1]) as y,
        _count(builder, group * (TURNS[0] * BLOCK[0]) + member, TURNS[0], BLOCK[0], SIZE[0]) as x,
    ):
        redirected.values |= {THREAD[0]: x.value, THREAD[1]: y.value}
        redirected.body(entry.body)
    builder.emit(ops.BARRIER)
    for region, type in arrays.items():
        step = BLOCK[0] * type.size
        with _count(builder, member * type.size, MAX_BYTES // step, step, Const(I32, MAX_BYTES)) as offset:
            total, skip = builder.load(type, offset.value, Access(copies[region])), builder.label()
            with builder.when(Term(builder, total).equals(0).value):  # as is all beyond the array
                builder.jump(skip)
            builder.emit(ops.ATOMIC, offset.value, total, attr=Access(region, atomic=Atomic("add")))
            builder.jump(skip)
            builder.land(skip)
    return Function(entry.name, body=builder.body), tuple(copies.values())


@contextmanager
def _count(builder: Builder, first: Term, turns: int, step: int, end: Value) -> Iterator[Term]:
    done = builder.label()
    with builder.loop([Const(I32, 0)]) as loop:
        turn = Term(builder, loop.params[0])
        index = first + turn * step
        for is_over in (turn >= turns, index.to(U32) >= Term(builder, end).to(U32)):
            with builder.when(is_over.value):
                builder.jump(done)
        yield index
        if builder.reachable:
            builder.repeat(loop, [(turn + 1).value])
    builder.land(done)


class _Redirect(Rewriter):
    def __init__(self, function: Function, copies: Mapping[Region, Region]) -> None:
        super().__init__(function)
        self._copies = copies

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if node.op is ops.ATOMIC and node.attr.region in self._copies:
            return self.builder.emit(
                node.op, *args, attr=node.attr._replace(region=self._copies[node.attr.region])
            )
        return super().instr(node, args)
