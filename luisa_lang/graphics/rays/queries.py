"""The ray queries that a mesh and an accel have in common.

A search runs on detached numbers. What it finds then gets the derivative of a formula for that one triangle.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from luisa_lang import language as lc
from luisa_lang.graphics.rays.searching import Segment, checked_ray, leaves
from luisa_lang.graphics.rays.trees import Tree
from luisa_lang.graphics.rays.triangles import Crossing, Leaf, Shear, intersection
from luisa_lang.language import f32, i32
from luisa_lang.math import geometry


class Hit(NamedTuple):
    """Where a ray meets a triangle."""

    t: Any
    primitive: Any
    barycentrics: Any  # the weights of the second and the third vertex
    normal: Any
    instance: Any


class SurfacePoint(NamedTuple):
    """The point of a mesh that is nearest to another."""

    position: Any
    distance: Any
    primitive: Any
    barycentrics: Any


class Search(NamedTuple):
    nearest_first: bool
    shares_edges: bool  # see `Shear.crossings`


NEAREST, ANY, EACH = Search(True, True), Search(False, True), Search(False, False)


def crossings(
    tree: Tree, first_leaf: Leaf, segment: Segment, direction: Any, search: Search
) -> Iterator[Crossing]:
    shear = Shear(segment.origin, direction)
    for leaf in leaves(tree, segment, search.nearest_first):
        found = Leaf(first_leaf.words, first_leaf.size, first_leaf.number + leaf)
        for crossing in shear.crossings(found, search.shares_edges):
            if (crossing.t >= segment.start) & (crossing.t <= segment.limit):
                yield crossing


@lc.custom_vjp
def _with_derivative(value: Any, formula: Any) -> Any:
    return value


@_with_derivative.defvjp
def _of_formula(value: Any, formula: Any, cotangent: Any) -> Any:
    return lc.float3(0), cotangent


class RayQueries:
    def _crossings(self, segment: Segment, direction: Any, search: Search) -> Iterator[tuple[Any, Crossing]]:
        """Each with its instance."""
        raise NotImplementedError

    def _triangle(self, instance: Any, primitive: Any) -> tuple[Any, ...]:
        """Its first vertex, the edges from there, and -1 if it has been mirrored or else 1."""
        raise NotImplementedError

    def trace_closest(self, origin: Any, direction: Any, t_min: Any = 0, t_max: Any = math.inf) -> Hit | None:
        """Of triangles at the same distance, it is the first of the first instance."""
        ray = checked_ray(origin, direction, t_min, t_max)
        segment, best, owner = (
            Segment(*lc.detach(ray)),
            Crossing(f32(math.inf), f32(0), f32(0), i32(0)),
            i32(-1),
        )
        for instance, crossing in self._crossings(segment, lc.detach(ray[1]), NEAREST):
            is_earlier = (instance < owner) | ((instance == owner) & (crossing.primitive < best.primitive))
            if (crossing.t < best.t) | is_earlier:
                best, owner, segment.limit = crossing, instance, lc.abs(crossing.t)
        return None if owner < 0 else self._hit(ray, owner, best)

    def trace_any(self, origin: Any, direction: Any, t_min: Any = 0, t_max: Any = math.inf) -> Any:
        """Whether the ray meets any triangle."""
        ray = lc.detach(checked_ray(origin, direction, t_min, t_max))
        for _ in self._crossings(Segment(*ray), ray[1], ANY):
            return True
        return False

    def hits(self, origin: Any, direction: Any, t_min: Any = 0, t_max: Any = math.inf) -> Iterator[Hit]:
        """In no particular order. Where triangles meet, only one of them is hit."""
        ray = checked_ray(origin, direction, t_min, t_max)
        for instance, crossing in self._crossings(Segment(*lc.detach(ray)), lc.detach(ray[1]), EACH):
            yield self._hit(ray, instance, crossing)

    def _hit(self, ray: tuple[Any, ...], instance: Any, crossing: Crossing) -> Hit:
        origin, direction, *_ = ray
        a, ab, ac, handedness = self._triangle(instance, crossing.primitive)
        t, u, v = _with_derivative(lc.float3(crossing[:3]), intersection(origin, direction, a, ab, ac))
        normal = geometry.cross(ab, ac) * handedness
        # Rounding can give a triangle without area a width, and then it faces the ray.
        normal = lc.where(lc.any(normal != 0), normal, -direction)
        normal = geometry.normalize(normal / lc.detach(max(lc.abs(normal))))
        return Hit(t, crossing.primitive, lc.float2(u, v), normal, instance)
