"""`lc.Mesh`."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from luisa_lang import language as lc
from luisa_lang.extend import require_host, resident_buffer, unchecked_item
from luisa_lang.graphics.rays import boxes, storage
from luisa_lang.graphics.rays.building import Hierarchy
from luisa_lang.graphics.rays.queries import EACH, RayQueries, Search, SurfacePoint, crossings
from luisa_lang.graphics.rays.searching import Ball, Segment, checked_point, leaves
from luisa_lang.graphics.rays.trees import Layout, Tree
from luisa_lang.graphics.rays.triangles import LEAF_ROWS, PRIMITIVES, Crossing, Leaf, nearest_weights
from luisa_lang.language import f32, i32
from luisa_lang.math import geometry

_NEARBY = 2.0**-16  # relatively, the distances of two copies of one triangle differ by less


class Surface(NamedTuple):
    vertices: Any
    triangles: Any

    def corners(self, primitive: Any, first_vertex: Any = 0) -> list[Any]:
        indices = unchecked_item(self.triangles, primitive)
        return [lc.copy(unchecked_item(self.vertices, first_vertex + index)) for index in indices]

    def box(self, primitive: Any) -> boxes.Box:
        a, b, c = lc.detach(self.corners(primitive))
        return boxes.padded(boxes.union(boxes.union((a, a), (b, b)), (c, c)))


class Parts(NamedTuple):
    """A mesh's arrays, or a number for each."""

    vertices: Any
    triangles: Any
    nodes: Any
    leaves: Any


@lc.kernel
def check_vertices(vertices: Any) -> None:
    at = lc.dispatch_id().x
    if not boxes.is_finite(vertices[at]):
        raise ValueError(f"vertex {at} is {vertices[at]}, but a mesh's vertices must be finite in f32")


@lc.kernel(checked=False, simd_width=1)
def fill_leaves(surface: Surface, primitives: Any, size: int, words: Any) -> None:
    at = lc.dispatch_id().x
    (leaf, slot), primitive = divmod(at, size), primitives[at]
    a, b, c = lc.detach(surface.corners(max(primitive, 0)))
    bits = [lc.bitcast(i32, lc.where(primitive < 0, f32(math.nan), x)) for x in (*a, *b, *c)]
    for row, word in enumerate((*bits, primitive)):
        words[(leaf * LEAF_ROWS + row) * size + slot] = word


class Mesh(RayQueries, storage.Searchable):
    """Triangles with a tree over them. `triangles` has the numbers of three `vertices` in each row."""

    _PARTS = "vertices", "triangles", "_nodes", "_leaves"
    vertices: Any
    triangles: Any

    def __init__(self, device: lc.Device, vertices: Any, triangles: Any) -> None:
        self.device = storage.checked_device(device)
        self._layout = Layout.for_device(device)
        positions, indices = storage.points(device, vertices, "vertices"), _indices(triangles, len(vertices))
        vars(self).update(
            vertices=positions, triangles=storage.read_only(device.from_numpy(indices, lc.int3))
        )
        self._check()
        self._hierarchy = Hierarchy(device, self._surface(), len(indices), self._layout)
        self._nodes = self._hierarchy.words
        self._leaves = resident_buffer(device, i32, len(self._hierarchy.primitives) * LEAF_ROWS)
        self.version = 0
        """How often it has been refitted."""
        self._fit()

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("vertices", "triangles"):
            raise AttributeError(
                f"a mesh's {name} cannot be replaced. Use mesh.vertices.copy_from(...) and mesh.refit(), "
                "or make a new mesh"
            )
        super().__setattr__(name, value)

    def refit(self) -> None:
        """Have the tree follow `vertices`, after they have changed."""
        require_host()
        self._check()
        self._fit()
        self.version += 1

    def parts(self) -> Parts:
        return Parts(self.vertices, self.triangles, self._nodes, self._leaves)

    def _check(self) -> None:
        self.device.run(check_vertices(self.vertices).dispatch(len(self.vertices)))

    def _fit(self) -> None:
        primitives, surface = self._hierarchy.primitives, self._surface()
        self._hierarchy.fit(surface)
        filling = fill_leaves(surface, primitives, self._layout.leaf_size, lc.owned(self._leaves))
        self.device.run(filling.dispatch(len(primitives)))

    def __reduce__(self) -> tuple[Any, ...]:
        """The tree is built again, so a pickle does not depend on its layout."""
        return Mesh, (self.device, self.vertices, self.triangles)

    def __repr__(self) -> str:
        return f"<lc.Mesh of {len(self.triangles):,} triangles on {self.device.name}>"

    # In kernels

    def _surface(self) -> Surface:
        return Surface(self.vertices, self.triangles)

    def _crossings(self, segment: Segment, direction: Any, search: Search) -> Iterator[tuple[Any, Crossing]]:
        tree, first = Tree(self._nodes, self._layout.width), Leaf(self._leaves, self._layout.leaf_size, 0)
        for crossing in crossings(tree, first, segment, direction, search):
            yield i32(0), crossing

    def _triangle(self, instance: Any, primitive: Any) -> tuple[Any, ...]:
        a, b, c = self._surface().corners(primitive)
        return a, b - a, c - a, 1

    def closest_point(self, point: Any, max_distance: Any = math.inf) -> SurfacePoint | None:
        """None if no triangle is so near."""
        point = checked_point(point)
        if not max_distance >= 0:
            raise ValueError(f"max_distance must be at least 0, not {max_distance}")
        ball, best = Ball(*lc.detach((point, f32(max_distance)))), i32(-1)
        for number in leaves(Tree(self._nodes, self._layout.width), ball):
            leaf = Leaf(self._leaves, self._layout.leaf_size, number)
            for slot in range(leaf.size):
                if (primitive := leaf.word(PRIMITIVES, slot)) < 0:
                    break
                distance = geometry.length_squared(_nearest(ball.centre, *leaf.vertices(slot))[0])
                if (distance < ball.limit) | ((distance == ball.limit) & ((best < 0) | (primitive < best))):
                    ball.limit, best = distance, primitive
        if best < 0:
            return None
        a, b, c = self._surface().corners(best)
        offset, weights = _nearest(point, a, b, c)
        return SurfacePoint(
            a + weights.x * (b - a) + weights.y * (c - a), geometry.length(offset), best, weights
        )

    def contains(self, point: Any) -> Any:
        """Whether a ray from it has an odd number of crossings. Copies of a triangle count once."""
        point, up, is_inside = lc.detach(checked_point(point)), lc.float3(0, 0, 1), False
        for _, crossing in self._crossings(Segment(point, up, f32(0), f32(math.inf)), up, EACH):
            own, is_first = self._surface().corners(crossing.primitive), True
            reach = max([abs(corner.z - point.z) for corner in own]) * _NEARBY
            around = Segment(point, up, *lc.detach((lc.max(crossing.t - reach, 0), crossing.t + reach)))
            for _, other in self._crossings(around, up, EACH):
                if other.primitive < crossing.primitive:
                    is_first &= not _is_rotation(own, self._surface().corners(other.primitive))
            is_inside ^= is_first
        return is_inside


def _nearest(point: Any, a: Any, b: Any, c: Any) -> tuple[Any, Any]:
    """The offset from the triangle's nearest point, and that point's weights."""
    weights = nearest_weights(point - a, b - a, c - a)
    return point - a - weights.x * (b - a) - weights.y * (c - a), weights


def _is_rotation(first: list[Any], second: list[Any]) -> Any:
    return lc.any(
        [lc.all([lc.all(first[k] == second[(k + turn) % 3]) for k in range(3)]) for turn in range(3)]
    )


def _indices(triangles: Any, vertices: int) -> np.ndarray[Any, Any]:
    indices = storage.triples(triangles, "triangles", "iu")
    if indices.size and (indices.min() < 0 or indices.max() >= vertices):
        at = np.argmax(((indices < 0) | (indices >= vertices)).any(1))
        raise IndexError(
            f"triangle {at} is {indices[at].tolist()}, but there are {vertices} vertices, counted from 0"
        )
    return indices
