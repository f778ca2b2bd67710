"""Finds the axis of a dispatch along which neighbouring threads use neighbouring memory."""

from lowering.analysis.cooperation import uses_any
from lowering.analysis.likely_strides import LikelyStrides
from lowering.analysis.loops import with_passes
from lowering.analysis.uniformity import uniformity_analysis
from lowering.ir import ops
from lowering.ir.module import THREAD
from lowering.ir.nodes import Function, Space
from lowering.ir.traversal import is_access

_NEAR = 64  # bytes, as a cache line has


def best_lane_axis(entry: Function) -> int:
    """It is x, unless another axis does better."""
    others = [axis for axis in (1, 2) if uses_any(entry, {THREAD[axis]})]
    return max([0, *others], key=lambda axis: _near_accesses(entry, axis)) if others else 0


def _near_accesses(entry: Function, axis: int) -> int:
    """A write counts twice, as its cache line travels both ways."""
    strides = LikelyStrides(uniformity_analysis({THREAD[axis]: 1})(entry, ()))
    return sum(
        passes * (1 if node.op is ops.LOAD else 2)
        for node, passes in with_passes(entry.body)
        if is_access(node)
        and node.attr.region.space is Space.GLOBAL
        and 0 < abs(strides.stride(node.args[0]) or 0) <= _NEAR
    )
