"""The layout of a tree with wide nodes, whose children are all tested at once.

A node has eight rows with a word for each child: the lower and the upper plane along x, y and z, the
children, and padding. A child is a node's number, or the complement of a leaf's. Floats are kept as their
bits, so no derivative passes through a tree.
"""

from typing import Any, NamedTuple

from luisa_lang import language as lc
from luisa_lang.extend import unchecked_item
from luisa_lang.language import f32, i32

NODE_ROWS, CHILDREN = 8, 6
NOTHING = -(2**31)  # a child that is not there
STACK_SIZE = 128  # of a search. The builder makes no tree that needs more


class Layout(NamedTuple):
    width: int  # children of a node
    leaf_size: int

    @staticmethod
    def for_device(device: lc.Device) -> "Layout":
        """A core tests a register of boxes or triangles at once. A GPU's thread has no such registers."""
        return Layout(8, 8) if device.space.is_host else Layout(4, 1)


def words_type(length: int) -> Any:
    vectors: Any = lc.Vector
    return vectors[i32, length]


def float_row(words: Any, row: Any, length: int) -> Any:
    return lc.bitcast(f32, unchecked_item(words, row * length, words_type(length)))


class Tree(NamedTuple):
    """One of the trees in an array of words. Its nodes count from its `root`."""

    words: Any
    width: int
    root: Any = 0

    def planes(self, node: Any, row: Any) -> Any:
        return float_row(self.words, int(self.root + node) * NODE_ROWS + int(row), self.width)

    def child(self, node: Any, slot: Any) -> Any:
        return unchecked_item(
            self.words, (int(self.root + node) * NODE_ROWS + CHILDREN) * self.width + int(slot)
        )

    def children(self, node: Any) -> Any:
        row = int(self.root + node) * NODE_ROWS + CHILDREN
        return unchecked_item(self.words, row * self.width, words_type(self.width))

    def box(self, node: Any) -> tuple[Any, Any]:
        lower = [min(self.planes(node, row)) for row in (0, 2, 4)]
        return lc.float3(lower), lc.float3([max(self.planes(node, row)) for row in (1, 3, 5)])
