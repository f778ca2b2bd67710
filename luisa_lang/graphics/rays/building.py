"""Collapses a binary tree to one with wide nodes, level by level, and fits their boxes."""

import itertools
from typing import Any, NamedTuple

from luisa_lang import language as lc
from luisa_lang.extend import resident_buffer, scratch_array
from luisa_lang.graphics.rays import boxes
from luisa_lang.graphics.rays.clustering import BinaryTree, cluster
from luisa_lang.graphics.rays.trees import CHILDREN, NODE_ROWS, NOTHING, STACK_SIZE, Layout, Tree
from luisa_lang.language import f32, i32

MAX_PRIMITIVES = 1 << 25  # so that an i32 can count the words
_NODES, _LEAVES, _STACK = range(3)


class _Wide(NamedTuple):
    children: Any
    sources: Any  # for each node, the binary one that it stands for, and how much a search has stacked there
    leaves: Any  # for each, the binary node
    totals: Any


@lc.kernel(checked=False, simd_width=1)
def collapse_level(binary: BinaryTree, layout: Layout, first: Any, by_size: Any, wide: _Wide) -> None:
    """The largest child is split until the node is full."""
    node, primitives = first + lc.dispatch_id().x, i32(len(binary.areas))
    slots, count, (source, stacked) = scratch_array(i32, layout.width), i32(1), wide.sources[node]
    slots[0] = source
    while count < layout.width:
        largest, chosen = f32(-1), i32(-1)
        for slot in range(count):
            if (size := binary.sizes[slots[slot]]) > layout.leaf_size:
                weight = f32(size) if by_size else lc.max(binary.areas[slots[slot] - primitives], 0)
                largest, chosen = (weight, i32(slot)) if weight > largest else (largest, chosen)
        if chosen < 0:
            break
        slots[chosen], slots[count] = binary.children[slots[chosen] - primitives]
        count += 1
    inner = i32(sum(binary.sizes[slots[slot]] > layout.leaf_size for slot in range(count)))
    child, leaf = (
        lc.atomic_add(wide.totals, _NODES, inner),
        lc.atomic_add(wide.totals, _LEAVES, count - inner),
    )
    if (stacked := stacked + count - 1) > lc.atomic_load(wide.totals, _STACK):
        lc.atomic_max(wide.totals, _STACK, stacked)
    for slot in range(layout.width):
        if slot >= count:
            wide.children[node, slot] = NOTHING
        elif binary.sizes[slots[slot]] > layout.leaf_size:
            wide.children[node, slot], wide.sources[child] = child, (slots[slot], stacked)
            child += 1
        else:
            wide.children[node, slot], wide.leaves[leaf] = ~leaf, slots[slot]
            leaf += 1


@lc.kernel(checked=False, simd_width=1)
def list_primitives(binary: BinaryTree, leaves: Any, size: int, primitives: Any) -> None:
    """A leaf that is not full ends in -1."""
    at, count = lc.dispatch_id().x, i32(len(binary.areas))
    node, rank = leaves[at // size], at % size
    is_used = rank < binary.sizes[node]
    while is_used and node >= count:
        left, right = binary.children[node - count]
        node, rank = (left, rank) if rank < binary.sizes[left] else (right, rank - binary.sizes[left])
    primitives[at] = node if is_used else -1


@lc.kernel(checked=False)
def link_nodes(children: Any, width: int, words: Any) -> None:
    node, slot = divmod(lc.dispatch_id().x, width)
    words[(node * NODE_ROWS + CHILDREN) * width + slot] = children[node, slot]


@lc.kernel(checked=False, simd_width=1)
def fit_level(source: Any, layout: Layout, primitives: Any, first: Any, words: Any) -> None:
    (node, slot), tree = (
        divmod(first * layout.width + lc.dispatch_id().x, layout.width),
        Tree(words, layout.width),
    )
    child, box = tree.child(node, slot), boxes.empty()
    if child >= 0:
        box = tree.box(child)
    elif child != NOTHING:
        for at in range(~child * layout.leaf_size, (~child + 1) * layout.leaf_size):
            if primitives[at] >= 0:
                box = boxes.union(box, source.box(primitives[at]))
    for axis, side in lc.comptime(itertools.product(range(3), range(2))):
        words[(node * NODE_ROWS + 2 * axis + side) * layout.width + slot] = lc.bitcast(i32, box[side][axis])


class Hierarchy:
    """A tree over `count` primitives, whose boxes `source.box(primitive)` gives. It is yet to be fitted."""

    def __init__(self, device: lc.Device, source: Any, count: int, layout: Layout) -> None:
        if count > MAX_PRIMITIVES:
            raise ValueError(f"a tree takes up to {MAX_PRIMITIVES:,} primitives, not {count:,}; split them")
        self.device, self.layout = device, layout
        if not count:
            self._ends, self.primitives = [0, 1], resident_buffer(device, i32, 0)
            self._link(device.from_numpy([[NOTHING] * layout.width], i32))
        elif not self._build(source, count, is_balanced=False):
            self._build(source, count, is_balanced=True)

    def _build(self, source: Any, count: int, is_balanced: bool) -> bool:
        """False if a search could overflow its stack."""
        device, (width, leaf_size), new = self.device, self.layout, self.device.create_unfilled
        binary = cluster(device, source, count, is_balanced)
        most = count // (leaf_size + 1) + count // (width - 1) + 1  # nodes with only leaves, and full ones
        arrays = new(i32, (most, width)), new(lc.int2, (most,)), new(i32, (count,))
        wide = _Wide._make([*map(lc.owned, arrays), device.from_numpy([1, 0, 0], i32)])
        wide.sources[0], self._ends, totals = (2 * count - 2, 0), [0], [1, 0, 0]
        while totals[_NODES] > (first := self._ends[-1]):
            self._ends.append(totals[_NODES])
            level = collapse_level(binary, self.layout, i32(first), i32(is_balanced), wide)
            device.run(level.dispatch(totals[_NODES] - first))
            if (totals := wide.totals.numpy().tolist())[_STACK] >= STACK_SIZE:
                return False
        self.primitives = resident_buffer(device, i32, totals[_LEAVES] * leaf_size)
        listing = list_primitives(binary, wide.leaves, leaf_size, self.primitives)
        device.stream.submit(listing.dispatch(len(self.primitives)))
        self._link(wide.children)
        return True

    def _link(self, children: Any) -> None:
        slots = self._ends[-1] * self.layout.width
        self.words = resident_buffer(self.device, i32, slots * NODE_ROWS)
        self.device.stream.submit(
            link_nodes(children, self.layout.width, lc.owned(self.words)).dispatch(slots)
        )

    def fit(self, source: Any) -> None:
        """From the deepest level up."""
        words, submit = lc.owned(self.words), self.device.stream.submit
        for first, end in reversed([*itertools.pairwise(self._ends)]):
            level = fit_level(source, self.layout, self.primitives, i32(first), words)
            submit(level.dispatch((end - first) * self.layout.width))
