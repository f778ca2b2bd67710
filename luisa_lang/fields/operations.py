"""The functions on sparse nodes, for kernels and the host."""

from typing import Any

from luisa_lang import extend
from luisa_lang.extend import cast, cells_of, device_of, host_thread, noun, runs_natively, scalars_for
from luisa_lang.fields.cells import Cells, Coordinates, coordinates_in, indices_in, joined, slot_of, split
from luisa_lang.fields.indexing import Elements
from luisa_lang.fields.layouts import Grid
from luisa_lang.fields.places import FieldPlace
from luisa_lang.fields.specs import NodeKind
from luisa_lang.language import i32

runs_natively(__name__)


def _cells(node: Any) -> Cells:
    if not hasattr(type(node), "_node_"):
        raise TypeError(f"expected a node or a field, not {noun(node)}")
    cells: Cells = node._node_()
    return cells


def _elements(field: Any) -> Elements:
    if not isinstance(field, Elements):
        raise TypeError(f"expected a field, not {noun(field)}")
    return field


def _list_at(grid: Grid, index: Any) -> Coordinates:
    """The parent's cell that holds it. An index along the list's own axis may be given too."""
    if grid.parent is None or grid.level.kind is not NodeKind.DYNAMIC:
        raise TypeError(
            f"this needs a dynamic node, or a field placed in one, but this node is {grid.level.kind.value}"
        )
    if len(indices := indices_in(index)) == len(grid.axes) != len(grid.parent.axes):
        return split(grid, coordinates_in(grid, indices))[0]
    return coordinates_in(grid.parent, indices)


def is_active(node: object, index: object) -> bool:
    """Whether this cell of a node or field is active. A dense one is if the sparse cell around it is."""
    cells = _cells(node)
    grid, cell = cells.grid, coordinates_in(cells.grid, indices_in(index))
    while grid.parent is not None:
        cell, digits = split(grid, cell)
        if grid.sparse is grid:
            is_set: bool = cells.of(grid).mask(cell, slot_of(grid.level, digits), 1) != 0
            return is_set
        grid = grid.parent
    return True


def activate(node: object, index: object) -> None:
    """Makes this cell of a node or field active, with those around it."""
    cells = _cells(node)
    cells.cell(coordinates_in(cells.grid, indices_in(index)), activates=True)


def deactivate(node: object, index: object) -> None:
    """Makes this cell of a sparse node inactive, with all inside it. A dynamic node empties the list."""
    cells = _cells(node)
    grid, retired = cells.grid, cells.arrays.retired
    if isinstance(node, Elements) or grid.sparse is not grid:
        given = "a field" if isinstance(node, Elements) else f"a {grid.level.kind.value} one"
        raise TypeError(f"only a pointer, bitmasked or dynamic node can deactivate a cell, not {given}")
    if grid.level.kind is NodeKind.DYNAMIC:
        cells.deactivate(_list_at(grid, index), None)
    else:
        parent, digits = split(grid, coordinates_in(grid, indices_in(index)))
        cells.deactivate(parent, slot_of(grid.level, digits))
    if retired is not None and not (extend.is_compiling() or host_thread()):
        device_of(retired).run(retired.upkeep())


def append(field: object, index: object, value: object) -> int:
    """Adds to the list at this index of the other axes, and returns the position in it."""
    elements = _elements(field)
    cells = elements._node_()
    parent, scalars = _list_at(cells.grid, index), scalars_for(elements.element, value)
    slot: int = cells.append(parent)
    place = FieldPlace(elements._layout_, elements._arrays_, joined(cells.grid.level, parent, slot))
    try:
        place.store_all(cells_of(elements.element), scalars)
    except MemoryError:  # only where CPython runs this
        cells.container(parent).store(i32, slot)
        raise
    return slot


def length(field: object, index: object = ()) -> int:
    """The length of the list at this index of the other axes."""
    cells = _cells(field)
    count: int = cells.used_slots(_list_at(cells.grid, index))
    return count


def address(field: object, index: object) -> int:
    """Where an element's first number, or its word, lies: in bytes from the start of the tree's memory.

    The pool counts as following the rest. All inactive blocks lie at its start.
    """
    elements = _elements(field)
    (grid, offset, _), arrays = elements._layout_.first, elements._arrays_
    place = Cells(grid, arrays).cell(coordinates_in(grid, [*elements._row_, *indices_in(index)])).at(offset)
    start = grid.path[0].level.size if grid.is_pooled else 0
    moving, constant = place.split_offset()
    if place.home is None:
        return start + constant
    total: int = cast(moving, int) + (constant + (start if grid.is_pooled else grid.origin))
    return total
