"""`lc.HashGrid`."""

import functools
from typing import Any

from luisa_lang import extend
from luisa_lang import language as lc
from luisa_lang.neighbors import building, cells, inputs
from luisa_lang.neighbors.queries import GridQueries
from luisa_lang.neighbors.table import Layout, allocate


class HashGrid(GridQueries):
    """Finds the points near a position. It is quickest for searches of about this radius.

    `period` is the side of a periodic box, or one for each axis, with None for an axis that does not wrap.
    """

    def __init__(self, device: lc.Device, points: Any, radius: float, period: Any = None) -> None:
        self.device = inputs.checked_device(device)
        points = inputs.points(device, points)
        self._radius = lc.f64(inputs.length(radius, "the radius"))
        self._periods = inputs.periods(period, inputs.dimensions(points))
        self._allocate(points)
        self.rebuild(points)
        device.synchronize()

    def rebuild(self, points: Any) -> None:
        """Have the grid follow these points. Until then it finds them where they were."""
        if extend.is_compiling():
            self._rebuild_in_loops(points)
            return
        extend.require_host()
        points = inputs.points(self.device, points, len(self._axes))
        if (len(points), inputs.kind(points)) != (len(self), self._layout.kind):
            self._allocate(points)
        sort = functools.partial(_submit, self.device, self._commands_for(points))
        with lc.custom_backward(None, [points], [*self._table], again=sort):
            sort()

    def _allocate(self, points: lc.Buffer[Any]) -> None:
        layout = Layout.for_device(self.device, inputs.kind(points))
        self._table, self._scratch = allocate(self.device, layout, len(points))
        self._layout, self._axes = layout, cells.divide(layout.kind, float(self._radius), self._periods)
        self._commands: dict[object, list[lc.Command]] = {}

    def _commands_for(self, points: lc.Buffer[Any]) -> list[lc.Command]:
        """CUDA replays the same commands as a graph. Two lists are kept, as buffers often take turns."""
        key = points.memory, points.element, points.words, points.strides
        if key not in self._commands:
            self._commands = dict([*self._commands.items()][-1:])
            self._commands[key] = building.commands(self._job(points))
        return self._commands[key]

    def __reduce__(self) -> tuple[Any, ...]:
        """The table is built again, so a pickle does not depend on its layout."""
        points = self._table.points(self._layout)[:, : len(self._axes)]
        return HashGrid, (self.device, points, float(self._radius), self._periods)

    def __repr__(self) -> str:
        return f"<lc.HashGrid of {len(self):,} points on {self.device.name}>"


def _submit(device: lc.Device, commands: list[lc.Command]) -> None:
    if not device.space.is_host:
        device.stream.submit(commands)
    else:  # the "python" device shares its memory with the CPU, and would take long over the buckets
        (device if device.name == "cpu" else lc.Device("cpu")).run(commands)
