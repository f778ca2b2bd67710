"""Finds what makes a lowered kernel slow, and where in the source it comes from."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from lowering.analysis.likely_strides import LikelyStrides
from lowering.analysis.uniformity import Stride, Uniformity, uniformity_analysis
from lowering.backends.llvm.access_groups import AccessGroup, access_groups, spacing
from lowering.ir import ops
from lowering.ir.module import THREAD
from lowering.ir.nodes import Block, Call, Function, If, Instr, Jump, Loop, Node, Site, Space, Value
from lowering.ir.traversal import instructions_in, walk
from lowering.ir.types import F64
from lowering.passes.index_checks import is_slow_path


class Remark(NamedTuple):
    site: Site | None
    text: str


def remarks(entry: Function, strides: Mapping[Value, Stride] | None = None) -> list[Remark]:
    pending = [(uniformity_analysis(strides or {THREAD[0]: 1})(entry, ()), False)]
    found: list[Remark] = []
    for lanes, is_in_loop in pending:
        reader = _Reader(lanes)
        found += reader.body(lanes.function.body, is_in_loop, inner=set())
        pending += [call for call in reader.calls if call not in pending]
    return found


def _staying(loop: Loop) -> set[Block]:
    """The blocks that a jump can go to without leaving the loop, now or at once after."""
    blocks = {node for node in walk(loop.body) if isinstance(node, Block)}
    for body in [loop.body, *(block.body for block in blocks)]:
        if isinstance(last := body[-1], Jump) and last.target is not loop and last.target not in blocks:
            blocks -= set(body[-2:-1])
    return blocks


class _Reader:
    def __init__(self, lanes: Uniformity) -> None:
        self._lanes, self._runs = lanes, access_groups(lanes.function.body)
        self._guesses = LikelyStrides(lanes)
        self.calls: dict[tuple[Uniformity, bool], None] = {}

    def body(self, nodes: Sequence[Node], is_in_loop: bool, inner: set[Block]) -> Iterator[Remark]:
        for node in nodes:
            if isinstance(node, Loop):
                yield from self.body(node.body, True, _staying(node))
            elif isinstance(node, If) and is_slow_path(node):
                faults = (n for n in instructions_in(node.body) if n.op is ops.FAIL)
                if is_in_loop:
                    yield from (
                        Remark(n.site, f"checks for {n.attr.error.__name__} inside a loop") for n in faults
                    )
            elif isinstance(node, Block | If):
                if isinstance(node, If) and self._lanes.stride(node.condition) != 0:
                    jump = node.body[-1]
                    ends = is_in_loop and isinstance(jump, Jump) and jump.target not in inner
                    how = "leave the loop at different passes" if ends else "take different paths"
                    yield Remark(node.site, f"diverges: neighbouring threads may {how}")
                yield from self.body(node.body, is_in_loop, inner)
            elif isinstance(node, Call):
                self.calls[self._lanes.callee(node), is_in_loop] = None
            elif isinstance(node, Instr) and (text := self._about(node)):
                yield Remark(node.site, text)

    def _about(self, node: Instr) -> str | None:
        if node in self._runs:
            return self._about_accesses(self._runs[node])
        is_arithmetic = node.op.domain is not None and node.args[0].type is F64
        return "computes in f64" if is_arithmetic else None

    def _about_accesses(self, run: AccessGroup) -> str | None:
        op, region = run[0].op, run[0].attr.region
        name = f"`{region.name}`" if region.space is Space.GLOBAL else f"a {region.space.value} array"
        if op is ops.ATOMIC or spacing(self._lanes, run) is not None:
            return None
        text = f"gathers from {name}" if op is ops.LOAD else f"scatters to {name}"
        return text + " where neighbours' indices are not consecutive" * bool(spacing(self._guesses, run))
