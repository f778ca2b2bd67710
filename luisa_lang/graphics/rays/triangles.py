"""The tests of single triangles, and the leaves that hold them.

A leaf has ten rows with a word for each triangle: the coordinates of three vertices, and the primitive.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from luisa_lang import language as lc
from luisa_lang.extend import unchecked_item
from luisa_lang.graphics.rays.trees import float_row
from luisa_lang.language import f32, i32
from luisa_lang.math import geometry

LEAF_ROWS, PRIMITIVES = 10, 9


class Leaf(NamedTuple):
    """Where there is no triangle, the coordinates are NaN."""

    words: Any
    size: int
    number: Any

    def row(self, row: Any) -> Any:
        return float_row(self.words, int(self.number) * LEAF_ROWS + int(row), self.size)

    def word(self, row: Any, slot: Any) -> Any:
        return unchecked_item(self.words, (int(self.number) * LEAF_ROWS + int(row)) * self.size + int(slot))

    def coordinate(self, row: Any, slot: Any) -> Any:
        return lc.bitcast(f32, self.word(row, slot))

    def vertices(self, slot: Any) -> list[Any]:
        return [lc.float3([self.coordinate(first + axis, slot) for axis in range(3)]) for first in (0, 3, 6)]


class Crossing(NamedTuple):
    t: Any
    u: Any
    v: Any
    primitive: Any


class Shear:
    """Takes a ray to the z axis, so that its test is one in two dimensions (Woop, Benthin and Wald, 2013).

    A vertex is rounded alike in all its triangles, and the side of an edge is then found exactly. So no ray
    passes between two triangles.
    """

    def __init__(self, origin: Any, direction: Any) -> None:
        size = lc.abs(direction)
        z = lc.where(size.z >= lc.max(size.x, size.y), i32(2), i32(size.y > size.x))
        self.axes = lc.where(z == 2, i32(0), z + 1), lc.where(z == 0, i32(2), z - 1), z
        self.origin = [_component(origin, axis) for axis in self.axes]
        x, y, z = [_component(direction, axis) for axis in self.axes]
        self.slopes, self.scale = (-x / z, -y / z), 1 / z

    def _applied(self, coordinate: Any) -> list[tuple[Any, ...]]:
        moved = [
            [coordinate(first + k) - at for k, at in zip(self.axes, self.origin, strict=True)]
            for first in (0, 3, 6)
        ]
        return [(lc.fma(self.slopes[0], z, x), lc.fma(self.slopes[1], z, y), z) for x, y, z in moved]

    def crossings(self, leaf: Leaf, shares_edges: bool) -> Iterator[Crossing]:
        """At any distance. Unless it `shares_edges`, a ray through an edge or a vertex crosses there once."""
        if leaf.size == 1:
            yield from self._crossing(leaf, 0, shares_edges)
            return
        a, b, c = self._applied(leaf.row)
        # Rounding cannot reverse the order of two products, so this loses no triangle.
        products = [(p[0] * q[1], p[1] * q[0]) for p, q in ((b, c), (c, a), (a, b))]
        left, right = [x >= y for x, y in products], [x <= y for x, y in products]
        candidates: Any = lc.bitmask(left[0] & left[1] & left[2] | right[0] & right[1] & right[2])
        while candidates:
            yield from self._crossing(leaf, i32(lc.ctz(candidates)), shares_edges)
            candidates &= candidates - 1

    def _crossing(self, leaf: Leaf, slot: Any, shares_edges: bool) -> Iterator[Crossing]:
        a, b, c = self._applied(lambda row: leaf.coordinate(row, slot))
        edges = (b, c), (c, a), (a, b)
        areas = lc.float3([_cross(p, q) for p, q in edges])
        sides = (
            areas
            if shares_edges
            else lc.where(areas != 0, areas, lc.float3([_nudged(p, q) for p, q in edges]))
        )
        if (lc.all(sides >= 0) | lc.all(sides <= 0)) & ((total := sum(areas)) != 0):
            w, u, v = areas / total
            yield Crossing((w * a[2] + u * b[2] + v * c[2]) * self.scale, u, v, leaf.word(PRIMITIVES, slot))


def _component(vector: Any, axis: Any) -> Any:
    return lc.where(axis == 0, vector.x, lc.where(axis == 1, vector.y, vector.z))


def _cross(p: Any, q: Any) -> Any:
    """Kahan's difference of products, whose sign is exact."""
    rounded = p[1] * q[0]
    return lc.fma(p[0], q[1], -rounded) + lc.fma(-p[1], q[0], rounded)


def _nudged(p: Any, q: Any) -> Any:
    """The sign that `_cross` would have if the ray moved a little along x, and far less along y."""
    return lc.where(p[1] != q[1], p[1] - q[1], q[0] - p[0])


def intersection(origin: Any, direction: Any, a: Any, ab: Any, ac: Any) -> Any:
    """The distance and the two weights for the triangle's plane, as a smooth formula."""
    across, offset = geometry.cross(direction, ac), origin - a
    turned = geometry.cross(offset, ab)
    return lc.float3(
        geometry.dot(ac, turned), geometry.dot(offset, across), geometry.dot(direction, turned)
    ) / geometry.dot(ab, across)


def nearest_weights(offset: Any, ab: Any, ac: Any) -> Any:
    """Those of the triangle's point that is nearest to the one at `offset` from its first vertex."""
    size = lc.detach(max(lc.max(lc.abs(ab), lc.abs(ac))))  # or its fourth power could leave f32's range
    offset, ab, ac = offset / size, ab / size, ac / size
    normal, on_third = geometry.cross(ab, ac), _along(offset - ab, ac - ab)
    inside = lc.float2(
        geometry.dot(geometry.cross(offset, ac), normal), geometry.dot(geometry.cross(ab, offset), normal)
    )
    inside /= geometry.dot(normal, normal)
    best, least = lc.float2(0), f32(math.inf)
    # The edges are always tried, as a sliver's normal may be all rounding.
    for weights in (
        lc.float2(_along(offset, ab), 0),
        lc.float2(0, _along(offset, ac)),
        lc.float2(1 - on_third, on_third),
    ):
        distance = geometry.length_squared(offset - weights.x * ab - weights.y * ac)
        best, least = lc.where(distance < least, weights, best), lc.min(distance, least)
    is_inside = lc.all(inside >= 0) & (inside.x + inside.y <= 1)
    is_nearer = geometry.length_squared(offset - inside.x * ab - inside.y * ac) <= least * (1 + 2.0**-20)
    return lc.where(is_inside & is_nearer, inside, best)


def _along(offset: Any, edge: Any) -> Any:
    return lc.saturate(geometry.dot(offset, edge) / geometry.dot(edge, edge))
