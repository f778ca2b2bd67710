"""Numbers the active cells of a node, in an order that does not depend on where their memory lies.

The cell in a slot of the parent's `n`th active cell has the *position* `n * slots + slot`. Cells are numbered
in the order of their positions.
"""

from typing import Any, NamedTuple

from luisa_lang.extend import Place, cast, runs_natively, unchecked_item
from luisa_lang.fields.cells import Coordinates, divided, joined
from luisa_lang.fields.layouts import Grid
from luisa_lang.fields.specs import NodeKind
from luisa_lang.language import i32

runs_natively(__name__)


def slots_of(grid: Grid) -> int:
    """The cells of a quant_array are one word, and count as one."""
    return 1 if grid.level.kind is NodeKind.QUANT_ARRAY else grid.level.slots


class Numbered(NamedTuple):
    cells: Any
    positions: tuple[Any, ...]  # a buffer for each sparse node on the way down

    def place(self, number: Any, activates: bool) -> Place:
        place: Place = self.cells.cell(_cell(self.cells.grid, self.positions, number), activates)
        return place

    def parent(self, number: Any) -> Coordinates:
        """An active cell of the parent, for a sparse node whose own positions are not among them yet."""
        return _cell(self.cells.grid.parent, self.positions, number)


def _cell(grid: Grid, positions: tuple[Any, ...], number: Any) -> Coordinates:
    if grid.parent is None:
        return 0, 0, 0
    if grid.sparse is grid:
        number, positions = unchecked_item(positions[-1], number), positions[:-1]
    parent, slot = divided(number, slots_of(grid))
    return [cast(x, i32) for x in joined(grid.level, _cell(grid.parent, positions, parent), slot)]
