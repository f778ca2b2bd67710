"""`lc.Bvh`."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from luisa_lang import language as lc
from luisa_lang.extend import require_host, unchecked_item
from luisa_lang.graphics.rays import boxes, storage
from luisa_lang.graphics.rays.building import Hierarchy
from luisa_lang.graphics.rays.searching import Overlap, Segment, checked_ray, leaves
from luisa_lang.graphics.rays.trees import Layout, Tree


class Corners(NamedTuple):
    lower: Any
    upper: Any

    def box(self, primitive: Any) -> boxes.Box:
        return lc.detach((unchecked_item(self.lower, primitive), unchecked_item(self.upper, primitive)))


@lc.kernel
def check_boxes(corners: Corners) -> None:
    at = lc.dispatch_id().x
    lower, upper = corners.box(at)
    if not (boxes.is_finite(lower) and boxes.is_finite(upper) and lc.all(lower <= upper)):
        raise ValueError(f"box {at} goes from {lower} to {upper}, but must be finite, with lower <= upper")


class Bvh(storage.Searchable):
    """A tree over boxes, which finds the user's own primitives."""

    _PARTS = "_nodes", "_primitives", "lower", "upper"

    def __init__(self, device: lc.Device, lower: Any, upper: Any) -> None:
        self.device = storage.checked_device(device)
        self._layout = Layout.for_device(device)._replace(leaf_size=1)
        self.lower, self.upper = (
            storage.points(device, lower, "lower"),
            storage.points(device, upper, "upper"),
        )
        self._count = len(self.lower)
        self._hierarchy = Hierarchy(device, self._checked(), self._count, self._layout)
        self._nodes, self._primitives = self._hierarchy.words, self._hierarchy.primitives
        self.refit()

    def refit(self) -> None:
        """Have the tree follow `lower` and `upper`, after they have changed."""
        require_host()
        self._hierarchy.fit(self._checked())
        self.device.synchronize()

    def _checked(self) -> Corners:
        if not len(self.lower) == len(self.upper) == self._count:
            raise ValueError(
                f"there are {self._count} boxes, but {len(self.lower)} and {len(self.upper)} corners"
            )
        self.lower, self.upper = (
            storage.points(self.device, x, "a box's corners") for x in (self.lower, self.upper)
        )
        corners = Corners(self.lower, self.upper)
        self.device.run(check_boxes(corners).dispatch(self._count))
        return corners

    def __reduce__(self) -> tuple[Any, ...]:
        return Bvh, (self.device, self.lower, self.upper)

    def __repr__(self) -> str:
        return f"<lc.Bvh of {self._count:,} boxes on {self.device.name}>"

    def overlapping(self, lower: Any, upper: Any) -> Iterator[Any]:
        """The numbers of the boxes that overlap or touch this one."""
        lower, upper = lc.detach((lc.float3(lower), lc.float3(upper)))
        if lc.any(lc.isnan(lower) | lc.isnan(upper)):
            raise ValueError(f"a box cannot go from {lower} to {upper}")
        yield from self._met_by(Overlap(lower, upper), nearest_first=False)

    def along(self, origin: Any, direction: Any, t_min: Any = 0, t_max: Any = math.inf) -> Iterator[Any]:
        """The numbers of the boxes that a ray meets, roughly from the nearest on."""
        segment = Segment(*lc.detach(checked_ray(origin, direction, t_min, t_max)))
        yield from self._met_by(segment, nearest_first=True)

    def _met_by(self, probe: Any, nearest_first: bool) -> Iterator[Any]:
        for leaf in leaves(Tree(self._nodes, self._layout.width), probe, nearest_first):
            yield unchecked_item(self._primitives, leaf)
