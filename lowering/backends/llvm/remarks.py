"""Finds what makes a lowered kernel slow, where in the source it comes from, and roughly what it costs."""

import enum
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from lowering.analysis.likely_strides import LikelyStrides
from lowering.analysis.loops import likely_passes, with_passes
from lowering.analysis.uniformity import Stride, Uniformity, uniformity_analysis
from lowering.backends.llvm.access_groups import AccessGroup, access_groups, spacing
from lowering.ir import ops
from lowering.ir.module import THREAD
from lowering.ir.nodes import Block, Call, Function, If, Instr, Jump, Loop, Node, Site, Space, Value
from lowering.ir.traversal import instructions_in, walk
from lowering.ir.types import F64
from lowering.passes.index_checks import is_slow_path


class Cause(enum.Enum):
    ATOMIC = enum.auto()
    GATHER = enum.auto()
    EDGE_GATHER = enum.auto()  # of a clamped or wrapped index
    BRANCH = enum.auto()
    LOOP_EXIT = enum.auto()
    CHECK = enum.auto()
    DOUBLE = enum.auto()


_COSTS = {Cause.ATOMIC: 40, Cause.GATHER: 10, Cause.EDGE_GATHER: 2, Cause.CHECK: 1, Cause.DOUBLE: 1}
_IDLE_SHARE = 0.25  # of the lanes, in code that they may leave or skip
_OPERATIONS_OF_A_FUNCTION = 20  # such as `sin`


class Remark(NamedTuple):
    site: Site | None
    cause: Cause
    text: str
    cost: float  # in plain operations of each thread


def remarks(entry: Function, strides: Mapping[Value, Stride] | None = None) -> list[Remark]:
    """A function's cost counts once for each run of a call to it."""
    readers: dict[tuple[Uniformity, bool], list[Remark]] = {}

    def of_function(lanes: Uniformity, is_in_loop: bool) -> list[Remark]:
        if (lanes, is_in_loop) not in readers:
            reader = _Reader(lanes, is_in_loop)
            found = [*reader.body(lanes.function.body, 1, None, set())]
            for call, passes in reader.calls.items():
                found += [remark._replace(cost=remark.cost * passes) for remark in of_function(*call)]
            readers[lanes, is_in_loop] = found
        return readers[lanes, is_in_loop]

    return of_function(uniformity_analysis(strides or {THREAD[0]: 1})(entry, ()), False)


def _staying(loop: Loop) -> set[Block]:
    """The blocks that a jump can go to without leaving the loop, now or at once after."""
    blocks = {node for node in walk(loop.body) if isinstance(node, Block)}
    for body in [loop.body, *(block.body for block in blocks)]:
        if isinstance(last := body[-1], Jump) and last.target is not loop and last.target not in blocks:
            blocks -= set(body[-2:-1])
    return blocks


def _work(body: Sequence[Node]) -> int:
    return sum(passes * _weight(node) for node, passes in with_passes(body))


def _weight(node: Node) -> int:
    is_long = isinstance(node, Call) or (isinstance(node, Instr) and node.op in ops.LIBM)
    return _OPERATIONS_OF_A_FUNCTION if is_long else 1


class _Reader:
    def __init__(self, lanes: Uniformity, is_called_in_loop: bool) -> None:
        self._lanes, self._runs = lanes, access_groups(lanes.function.body)
        self._guesses, self._is_called_in_loop = LikelyStrides(lanes), is_called_in_loop
        self.calls: dict[tuple[Uniformity, bool], int] = {}

    def body(
        self, nodes: Sequence[Node], passes: int, loop: Loop | None, inner: set[Block]
    ) -> Iterator[Remark]:
        is_in_loop = loop is not None or self._is_called_in_loop
        for node in nodes:
            if isinstance(node, Loop):
                yield from self.body(node.body, passes * likely_passes(node), node, _staying(node))
            elif isinstance(node, If) and is_slow_path(node):
                for fault in (n for n in instructions_in(node.body) if n.op is ops.FAIL and is_in_loop):
                    text = f"checks for {fault.attr.error.__name__} inside a loop"
                    yield Remark(fault.site, Cause.CHECK, text, passes * _COSTS[Cause.CHECK])
            elif isinstance(node, Block | If):
                if isinstance(node, If) and self._lanes.stride(node.condition) != 0:
                    jump = node.body[-1]
                    leaves = isinstance(jump, Jump) and jump.target not in inner
                    yield _divergence(node, nodes, loop if leaves else None, passes)
                yield from self.body(node.body, passes, loop, inner)
            elif isinstance(node, Call):
                call = self._lanes.callee(node), is_in_loop
                self.calls[call] = self.calls.get(call, 0) + passes
            elif node in self._runs:
                yield from self._accesses(self._runs[node], passes)
            elif isinstance(node, Instr) and node.op.domain is not None and node.args[0].type is F64:
                yield Remark(
                    node.site, Cause.DOUBLE, "computes in f64", passes * _weight(node) * _COSTS[Cause.DOUBLE]
                )

    def _accesses(self, run: AccessGroup, passes: int) -> Iterator[Remark]:
        op, region = run[0].op, run[0].attr.region
        name = f"`{region.name}`" if region.space is Space.GLOBAL else f"a {region.space.value} array"
        text = f"gathers from {name}" if op is ops.LOAD else f"scatters to {name}"
        if op is ops.ATOMIC:
            cause, text = Cause.ATOMIC, "atomic: other threads may update this element too"
        elif spacing(self._lanes, run) is not None:
            return
        elif spacing(self._guesses, run):
            cause, text = Cause.EDGE_GATHER, text + " where neighbours' indices are not consecutive"
        else:
            cause = Cause.GATHER
        yield from (Remark(node.site, cause, text, passes * _COSTS[cause]) for node in run)


def _divergence(branch: If, around: Sequence[Node], left: Loop | None, passes: int) -> Remark:
    """Lanes idle through the rest of a loop that they have `left`, or through the arm that is not theirs."""
    cause, how = (
        (Cause.LOOP_EXIT, "leave the loop at different passes")
        if left
        else (Cause.BRANCH, "take different paths")
    )
    work = _work(left.body) if left else min(_work(branch.body), _work(around[around.index(branch) + 1 :]))
    return Remark(
        branch.site, cause, f"diverges: neighbouring threads may {how}", passes * work * _IDLE_SHARE
    )
