"""Fields, as the host declares and uses them."""

from __future__ import annotations

import copy
import functools
from collections.abc import Hashable
from dataclasses import dataclass
from dataclasses import field as attribute
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from luisa_lang import extend
from luisa_lang.extend import Compound, Element, cells_of, convert, require_host, runs_natively
from luisa_lang.fields import transfers
from luisa_lang.fields.cells import Arrays
from luisa_lang.fields.codecs import Quantized
from luisa_lang.fields.indexing import HostElements, KernelField, part_of
from luisa_lang.fields.layouts import Layout, layout_of
from luisa_lang.fields.planning import Plan
from luisa_lang.fields.shadows import Shadow
from luisa_lang.fields.specs import Component, NodeKind, NodeSpec
from luisa_lang.fields.storage import ActiveCells, TreeMemory
from luisa_lang.language import Buffer, Command, Matrix, Vector, int3

runs_natively(__name__)


class Tree:
    """What a root, its nodes and its fields share. It refers to none of them."""

    def __init__(self) -> None:
        self.root = NodeSpec(NodeKind.DENSE)
        self.allocated: TreeMemory | None = None
        self.pool_bytes: int | None = None  # as it was given

    @property
    def plan(self) -> Plan:
        return self.allocated.plan if self.allocated else Plan(self.root, None)

    @property
    def storage(self) -> TreeMemory:
        if self.allocated is None:
            raise RuntimeError("this tree has no memory yet; call root.allocate(device) first")
        return self.allocated

    def require_unallocated(self) -> None:
        if self.allocated:
            raise RuntimeError("this tree has been allocated, so it cannot change; make another F.Root()")


@dataclass(eq=False)
class Declaration:
    """What a field and its components share."""

    quantized: Quantized | None
    tree: Tree | None = None
    placed: set[int] = attribute(default_factory=set)  # the offsets of those scalars


class Field(HostElements, extend.DifferentiableArray):
    """Elements of one type, laid out as the tree says in which it is placed."""

    _row_ = ()

    def __init__(self, declaration: Declaration, piece: Component) -> None:
        self.declaration, self.piece = declaration, piece

    @property
    def element(self) -> Element:
        return self.piece.element

    @property
    def _tree(self) -> Tree:
        if self.declaration.tree is None:
            raise RuntimeError("this field is in no tree; pass it to node.place(...)")
        return self.declaration.tree

    @property
    def _layout_(self) -> Layout:  # type: ignore[override]
        return self._allocated[0] if self._tree.allocated else self._laid_out()

    @property
    def _arrays_(self) -> Arrays:  # type: ignore[override]
        return self._allocated[1]

    @functools.cached_property
    def _allocated(self) -> tuple[Layout, Arrays, list[Any]]:
        storage, found = self._tree.storage, self._laid_out()
        arrays = storage.arrays(*found.grids)
        return found, arrays, arrays.present()

    def _laid_out(self) -> Layout:
        field, start, element = self.piece
        locations = self._tree.plan.locations[field]
        if any(start + at not in locations for at, _ in cells_of(element)):
            raise RuntimeError("only some components of this field have been placed")
        found = layout_of(element, tuple((at, locations[start + at]) for at, _ in cells_of(element)))
        if len(shapes := {(grid.axes, grid.shape): grid.shape for grid in found.grids}) > 1:
            raise ValueError(
                f"a field's components must have the same axes and shape, not {[*shapes.values()]}"
            )
        return found

    def _flatten_(self) -> tuple[Hashable, list[Any]]:
        return self._allocated[::2]

    def _storage_(self, role: str) -> Buffer[Any]:
        if self.declaration.quantized:
            raise TypeError(f"{role} cannot be a quantized field")
        in_pool = {grid.is_pooled for grid in self._layout_.grids}
        if len(in_pool) > 1:
            raise TypeError(
                f"{role} cannot have components both under a pointer and not; pass each .component(k)"
            )
        storage: Buffer[Any] = self._arrays_.pool if True in in_pool else self._arrays_.static
        return storage

    def _over_(self, storage: Buffer[Any]) -> HostElements | Shadow:
        if self._layout_.is_sparse:
            return Shadow(self._layout_, self._arrays_, storage)
        return HostElements(self._layout_, Arrays(storage))

    def _as_buffer_(self) -> Buffer[Any]:
        storage = self._tree.storage
        out = storage.device.create_buffer(self.element, self.shape)
        storage.run([transfers.read_field(self, out).dispatch(self.shape[::-1] or 1)])
        return out

    def _gather_(self, storage: Buffer[Any], out: Buffer[Any]) -> Command:
        return transfers.read_field(self._over_(storage), out).dispatch(self.shape[::-1] or 1)

    def component(self, *key: Any) -> Field:
        """A vector's component, a matrix's column or `(row, column)`, or a struct's member, as a field."""
        at, element = part_of(self.element, key)
        return Field(self.declaration, Component(self.piece.field, self.piece.at + at, element))

    def active(self) -> ActiveCells:
        """For `dispatch` or a `for` loop: the cells that are active when that starts."""
        return self._tree.storage.active(self._grid())

    def numpy(self) -> NDArray[Any]:
        """A copy, with zeros for inactive cells."""
        require_host()
        return self._as_buffer_().numpy()

    def active_items(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The index of each active cell as a row, in order, and their values."""
        require_host()
        storage, indices = self._tree.storage, self.active().indices()
        values = storage.device.create_buffer(self.element, len(indices))
        padded = storage.device.from_numpy(np.pad(indices, ((0, 0), (0, 3 - self.ndim))), int3)
        storage.run([transfers.gather(self, padded, values).dispatch(len(indices))])
        return indices, values.numpy()

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a field cannot be seen as an array without a copy")
        return np.asarray(self.numpy(), dtype)

    def copy_from(self, source: object) -> None:
        """Takes the contents of an array that has the shape of `numpy()`. Zeros activate nothing."""
        require_host()
        storage = self._tree.storage
        staged = storage.device.create_buffer(self.element, self.shape)
        staged.copy_from(source)
        write = transfers.write_field(self, staged, self._layout_.is_sparse)
        storage.run([write.dispatch(self.shape[::-1] or 1)])

    def fill(self, value: object) -> None:
        """Stores one value in every active cell."""
        require_host()
        stored = value if type(value) is int else convert(value, self.element)  # an int may not fit its bits
        self._tree.storage.run([transfers.fill_field(self, stored).dispatch(self.active())])

    def __copy__(self) -> Self:
        """As for an array, a copy has memory of its own: that of a whole new tree."""
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        memory = self.declaration.tree and self.declaration.tree.allocated
        where = f"of shape {self.shape} on {memory.device.name}" if memory else "without memory"
        return f"<F.Field[{self.element.__name__}] {where}>"


KernelField.host_type = Field


def field(type: object, *, components: int | tuple[int, int] | None = None) -> Field:
    """A field of any type. With `components` it is of vectors, or of matrices with those rows and columns."""
    quantized = type if isinstance(type, Quantized) else None
    element = quantized.compute if quantized else extend.element_type(type)
    if components is not None:
        if issubclass(element, Compound):
            raise TypeError(f"components= needs a number type, not {element.__name__}")
        generic: Any = Matrix if isinstance(components, tuple) else Vector
        element = generic[element, *(components if isinstance(components, tuple) else [components])]
    return Field(Declaration(quantized), Component(object(), 0, element))
