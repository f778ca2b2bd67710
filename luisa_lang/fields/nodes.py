"""The nodes from which the host builds a tree."""

from __future__ import annotations

import copy
import functools
import math
import operator
from collections.abc import Hashable, Iterable
from typing import Any, Self

from luisa_lang.extend import KINDS, Composite, KernelArray, noun, require_host, runs_natively
from luisa_lang.fields.cells import HostCells, KernelCells
from luisa_lang.fields.declaring import Field, Tree
from luisa_lang.fields.packing import BitpackedFields, claim, own_words
from luisa_lang.fields.planning import Plan
from luisa_lang.fields.specs import AXES, NodeKind, NodeSpec
from luisa_lang.fields.storage import ActiveCells, TreeMemory
from luisa_lang.language import Device, Stream, i32

runs_natively(__name__)

Shape = int | Iterable[int]

_MAX_SLOTS = 1 << 30  # of a sparse container, which leaves room for racing threads to count past a list's end
_MIN_CHUNK = 16


class Node(Composite):
    """A level of a tree. Each method that is named after a node adds one to every cell of this."""

    _needs_launch_ = True

    def __init__(self, tree: Tree, spec: NodeSpec, extent: dict[int, int]) -> None:
        self._tree, self._spec, self._extent = tree, spec, extent

    @property
    def shape(self) -> tuple[int, ...]:
        """How many cells it has in all, along each of its axes and its ancestors'."""
        return tuple(self._extent[axis] for axis in sorted(self._extent))

    def dense(self, axes: str, shape: Shape) -> Node:
        """Cells side by side. The last axis named varies fastest."""
        return self._add(_spec(NodeKind.DENSE, axes, shape))

    def bitmasked(self, axes: str, shape: Shape) -> Node:
        """As `dense`, with a bit that says whether each cell is active."""
        return self._add(_spec(NodeKind.BITMASKED, axes, shape))

    def pointer(self, axes: str, shape: Shape) -> Node:
        """Cells that have memory only while they are active."""
        return self._add(_spec(NodeKind.POINTER, axes, shape))

    def dynamic(self, axis: str, max_length: int, chunk: int | None = None) -> Node:
        """A list, which takes memory for `chunk` cells at a time."""
        spec = _spec(NodeKind.DYNAMIC, axis, max_length)
        if len(spec.axes) > 1:
            raise ValueError(f"a dynamic node has one axis, not {axis!r}")
        if chunk is None:
            chunk = max(1 << (spec.extents[0].bit_length() - 1) // 2, _MIN_CHUNK)
        if operator.index(chunk) < 1:
            raise ValueError(f"a chunk has at least one cell, not {chunk}")
        spec.chunk = min(operator.index(chunk), spec.extents[0])
        return self._add(spec)

    def quant_array(self, axes: str, shape: Shape, max_num_bits: int = 32) -> QuantArray:
        """Cells of quantized numbers, which together fit in one word."""
        spec = _spec(NodeKind.QUANT_ARRAY, axes, shape)
        words = BitpackedFields(max_num_bits, math.prod(spec.extents))
        words.attach(self._tree)
        spec.children.append(words.word)
        return QuantArray(self._tree, spec, self._attach(spec), words)

    def _add(self, spec: NodeSpec) -> Node:
        return Node(self._tree, spec, self._attach(spec))

    def _attach(self, spec: NodeSpec) -> dict[int, int]:
        """Add a child, and give its extent."""
        self._tree.require_unallocated()
        extent = dict(self._extent)
        for axis, count in zip(spec.axes, spec.extents, strict=True):
            extent[axis] = extent.get(axis, 1) * count
            if extent[axis] > KINDS[i32].max:
                raise ValueError(f"a tree has fewer than 2^31 cells along an axis, not {extent[axis]:,}")
        self._spec.children.append(spec)
        return extent

    def place(self, *fields: Field | BitpackedFields) -> Self:
        """Gives each of its cells an element of each of these."""
        self._tree.require_unallocated()
        for each in fields:
            if isinstance(each, BitpackedFields):
                each.attach(self._tree)
                self._spec.children.append(each.word)
            elif not isinstance(each, Field):
                raise TypeError(f"a node takes fields and F.BitpackedFields, not {noun(each)}")
            elif each.declaration.quantized:
                self.place(*own_words(each))
            else:
                claim([each], self._tree)
                self._spec.children.append(each.piece)
        return self

    def active(self) -> ActiveCells:
        """For `dispatch` or a `for` loop: the cells that are active when that starts."""
        return self._tree.storage.active(self._node_().grid)

    def deactivate_all(self, stream: Stream | None = None) -> None:
        """Deactivates every sparse cell at and below it. Given a stream, it only submits the work there."""
        require_host()
        storage = self._tree.storage
        (storage.run if stream is None else stream.submit)(storage.clearing(self._spec))

    def _origin_(self) -> tuple[Tree, NodeSpec]:
        return self._tree, self._spec

    def _node_(self) -> HostCells:
        return self._cells

    @functools.cached_property
    def _cells(self) -> HostCells:
        storage = self._tree.storage
        if self._spec is self._tree.root:
            raise TypeError("the root has no cells to index; use one of its nodes")
        return storage.cells(storage.plan.grids[self._spec])

    def _flatten_(self) -> tuple[Hashable, list[Any]]:
        return self._cells._flatten_()

    def _rebuild_(self, arrays: list[KernelArray]) -> KernelCells:
        return self._cells._rebuild_(arrays)

    def __copy__(self) -> Self:
        """As for an array, a copy has memory of its own: that of a whole new tree."""
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        return f"<F.Node, {self._spec.kind.value}, of shape {self.shape}>"


class QuantArray(Node):
    def __init__(self, tree: Tree, spec: NodeSpec, extent: dict[int, int], words: BitpackedFields) -> None:
        super().__init__(tree, spec, extent)
        self.words = words

    def _attach(self, spec: NodeSpec) -> dict[int, int]:
        raise TypeError("a quant_array holds quantized fields, and no nodes")

    def place(self, *fields: Any) -> Self:
        self.words.place(*fields)
        return self


class Root(Node):
    """The top of a tree."""

    def __init__(self) -> None:
        tree = Tree()
        super().__init__(tree, tree.root, {})

    def allocate(self, device: Device, pool_bytes: int | None = None) -> Self:
        """Gives the tree its memory, all zeros. Pointer and dynamic nodes share the pool."""
        require_host()
        self._tree.require_unallocated()
        if not isinstance(device, Device):
            raise TypeError(f"a tree is allocated on an lc.Device, not {noun(device)}")
        self._tree.allocated = TreeMemory(Plan(self._spec, pool_bytes), device)
        self._tree.pool_bytes = pool_bytes and operator.index(pool_bytes)
        return self

    @property
    def nbytes(self) -> int:
        """The memory in use: all but the part of the pool that has never been needed."""
        return self._tree.storage.used_bytes

    @property
    def reserved_nbytes(self) -> int:
        """The memory with the pool, as far as a GPU has set that aside. A CPU only reserves addresses."""
        return self._tree.storage.reserved_bytes

    def __repr__(self) -> str:
        return "<F.Root>"


def _spec(kind: NodeKind, axes: str, shape: Shape) -> NodeSpec:
    if not (isinstance(axes, str) and axes and set(axes) <= set(AXES) and len(set(axes)) == len(axes)):
        raise ValueError(f'axes are different letters of "{AXES}", such as "ij", not {axes!r}')
    extents = [*map(operator.index, shape if isinstance(shape, Iterable) else [shape] * len(axes))]
    if len(extents) != len(axes) or min(extents) < 1:
        raise ValueError(f"the shape must be a positive number, or one for each of {axes!r}, not {shape}")
    if kind.is_sparse and math.prod(extents) > _MAX_SLOTS:
        raise ValueError(f"a {kind.value} node has at most 2^30 cells in each of its parent's; nest two")
    return NodeSpec(kind, tuple(map(AXES.index, axes)), tuple(extents))
