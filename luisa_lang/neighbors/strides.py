"""Chooses how far apart neighbouring strips lie in the table. Any strides give the same neighbours.

A stride is a fraction of the table, in units of 2^-64. If a sample of the points lies in a small box, the
strides are those of a dense array over that box, so that near cells are near in memory.
"""

from typing import Any

from luisa_lang import language as lc
from luisa_lang.language import f64, u32, u64
from luisa_lang.neighbors.cells import STRIP

_SAMPLES_IN_A_BOX = 8
_MOST_LAPS = 4  # how often a dense array may go around the table
_GOLDEN = 0x9E3779B9

# The fractions of the root of 2, and of 1 / g and 1 / g^2 for the plastic number g. Sums of their multiples
# spread evenly, so the strips of a block, a sheet or a line seldom overlap.
_SCATTERED = 0x6A09E667F3BCC909, 0xC13FA9A902A6328F, 0x91E10DA5C79E7B1D


def bound_samples(box: Any, job: Any) -> None:
    """The samples are not evenly spaced, or those of a lattice could all lie in one plane."""
    fractions = [u32(box * _SAMPLES_IN_A_BOX + k) * _GOLDEN for k in range(_SAMPLES_IN_A_BOX)]
    sampled = [job.cell(job.position(int(u64(x) * u64(len(job.table.order)) >> 32))) for x in fractions]
    for axis, column in enumerate(zip(*sampled, strict=True)):
        job.scratch.boxes[box * 3 + axis] = lc.min(*column), lc.max(*column)


def choose(_: Any, job: Any) -> None:
    boxes, choices = job.scratch.boxes, len(job.table.starts) - STRIP
    sides = [_side(boxes, axis) for axis in range(len(job.axes))]
    dense = f64(STRIP), sides[0], sides[0] * sides[1]
    fits = dense[2] * [*sides, 1][2] <= f64(choices) * _MOST_LAPS
    for axis in lc.comptime(range(len(sides))):
        stride = u64(dense[axis]) * (~u64(0) // u64(choices))
        job.table.strides[axis] = lc.where(fits, stride, u64(_SCATTERED[axis]))


def _side(boxes: Any, axis: int) -> Any:
    """In cells, with a margin for the points that the samples have missed."""
    low, high = boxes[axis]
    for at in range(axis, len(boxes), 3):
        low, high = lc.min(low, boxes[at].x), lc.max(high, boxes[at].y)
    return lc.ceil((f64(high) - f64(low)) * 1.125) + 3
