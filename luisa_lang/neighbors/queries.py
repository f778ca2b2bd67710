"""What compiled code can do with a grid."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Self

from luisa_lang import extend
from luisa_lang import language as lc
from luisa_lang.language import f64
from luisa_lang.neighbors import building, cells, inputs
from luisa_lang.neighbors.ball import Ball
from luisa_lang.neighbors.searching import Search
from luisa_lang.neighbors.table import Layout, Scratch, Table


class GridQueries(extend.Composite):
    """Code is compiled for the layout, the dimensions, and which axes are periodic."""

    _layout: Layout
    _table: Table
    _scratch: Scratch
    _radius: Any
    _axes: list[cells.Axis]

    def _flatten_(self) -> tuple[Hashable, Sequence[Any]]:
        numbers = [number for axis in self._axes for number in axis]
        return self._layout, [*self._table, *self._scratch, self._radius, *numbers]

    def _rebuild_(self, parts: list[Any]) -> Self:
        made = object.__new__(type(self))
        made._layout, made._table, made._scratch = self._layout, Table(*parts[:4]), Scratch(*parts[4:9])
        made._radius = parts[9]
        made._axes = [cells.Axis(*parts[at : at + 3]) for at in range(10, len(parts), 3)]
        return made

    def __len__(self) -> int:
        return len(self._table.order)

    @property
    def order(self) -> Any:
        """The points' numbers, cell by cell. Threads that go in this order share most of their neighbours."""
        return self._table.order

    def neighbors(self, point: Any, radius: Any = None) -> Iterator[Any]:
        """The numbers of the points that are at most this far away, each once."""
        centre = lc.detach(cells.coordinates(point, len(self._axes)))
        radius = lc.detach(self._radius if radius is None else f64(radius))
        if not cells.is_finite(centre):
            raise ValueError("cannot search around a point that is NaN or infinite")
        if not radius >= 0:
            raise ValueError(f"the radius of a search must be at least 0, not {radius}")
        ball = Ball(self._layout.kind, self._axes, centre, radius)
        for slot in Search(self._table, self._layout, ball).slots():
            yield extend.unchecked_item(self._table.order, slot)

    def offset(self, origin: Any, target: Any) -> Any:
        """`target - origin`, or in a periodic box the shortest vector to an image of the target."""
        ends = [cells.coordinates(point, len(self._axes)) for point in (origin, target)]
        return extend.vector_of([axis.shortest(b - a) for axis, a, b in zip(self._axes, *ends, strict=True)])

    def _job(self, points: Any) -> building.Job:
        return building.Job(points, self._axes, self._layout, self._table, self._scratch)

    def _rebuild_in_loops(self, points: Any) -> None:
        inputs.require_readable(points, self._layout.kind)
        if len(points) != len(self):
            raise ValueError(
                f"the grid has {len(self)} points, and compiled code cannot change that to {len(points)}. "
                "Make a new lc.HashGrid there, or call `rebuild` outside the @lc.jit function"
            )
        if len(points) and len(points[0]) != len(self._axes):
            raise ValueError(f"this grid's points have {len(self._axes)} coordinates, not {len(points[0])}")
        building.run_in_loops(self._job(points))
