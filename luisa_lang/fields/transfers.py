"""The kernels behind a field's methods on the host."""

from typing import Any

from luisa_lang.extend import cells_of, scalars_for
from luisa_lang.fields.cells import UNSIGNED, Cells
from luisa_lang.fields.operations import is_active
from luisa_lang.language import atomic_add, bitcast, dispatch_id, kernel, sizeof


def _index(field: Any) -> tuple[Any, ...]:
    """The dispatch has the field's shape, reversed."""
    return tuple(dispatch_id())[: field.ndim][::-1]


def _is_not_zero(element: Any, value: Any) -> Any:
    found = False
    for (_, kind), scalar in zip(cells_of(element), scalars_for(element, value), strict=True):
        found |= scalar if kind is bool else bitcast(UNSIGNED[sizeof(kind)], scalar) != 0
    return found


def _is_active(field: Any, index: Any) -> Any:
    """Whether the cells of all components are, or else some number there is to be overwritten."""
    found = True
    for grid in field._layout_.grids:
        found &= is_active(Cells(grid, field._arrays_), index)
    return found or _is_not_zero(field.element, field[index])


@kernel
def read_field(field: Any, out: Any) -> None:
    out[_index(field)] = field[_index(field)]


@kernel
def write_field(field: Any, source: Any, is_sparse: bool) -> None:
    index = _index(field)
    if not is_sparse or _is_not_zero(field.element, source[index]) or _is_active(field, index):
        field[index] = source[index]


@kernel
def fill_field(field: Any, value: Any) -> None:
    field[tuple(dispatch_id())[: field.ndim]] = value


@kernel
def count_cells(count: Any) -> None:
    atomic_add(count, 0, 1)


@kernel
def collect_cells(count: Any, indices: Any) -> None:
    indices[atomic_add(count, 0, 1)] = dispatch_id()


@kernel
def gather(field: Any, indices: Any, values: Any) -> None:
    values[dispatch_id().x] = field[tuple(indices[dispatch_id().x])[: field.ndim]]
