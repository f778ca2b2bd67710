"""What a launch knows, and the compiler alone does not."""

from typing import NamedTuple

from lowering.ir.nodes import Input, Instr, Region

ALIGNMENT = 16
"""Of the widest access that a GPU has."""


class Facts(NamedTuple):
    """A kernel is compiled once for each of these that its launches give."""

    checks: frozenset[Instr] = frozenset()
    """Comparisons that are false in every thread."""
    whole_blocks: tuple[bool, ...] = (False, False, False)
    """Along each axis, whether the size is a multiple of the block's."""
    is_disjoint: bool = False
    """No array that the kernel writes overlaps another."""
    aligned: frozenset[Input | Region] = frozenset()
    """Addresses and strides that are multiples of `ALIGNMENT`."""
    private: frozenset[Region] = frozenset()
    """Arrays of which each CPU worker has a copy to add to. See `passes.accumulators`."""


NOTHING = Facts()
