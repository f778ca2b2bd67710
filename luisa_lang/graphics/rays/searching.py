"""Goes through the leaves of a tree that a probe meets.

A probe has `test(tree, node)`, which gives a distance to each child and whether it is met, and a `limit` on
that distance. Whoever takes the leaves may lower the limit meanwhile.
"""

import math
from collections.abc import Iterator
from typing import Any

from luisa_lang import language as lc
from luisa_lang.extend import scratch_array
from luisa_lang.graphics.rays.boxes import LARGEST, SLACK, greater, is_finite, lesser
from luisa_lang.graphics.rays.trees import NOTHING, STACK_SIZE, Tree
from luisa_lang.language import f32, i32, i64, u32

_NETWORK = (0, 1), (2, 3), (0, 2), (1, 3), (1, 2)  # it sorts four


class _Stack:
    """An entry has a distance's bits above a child, so entries compare as their distances do."""

    def __init__(self) -> None:
        self.entries, self.top = scratch_array(i64, STACK_SIZE), i32(0)
        self.push(_entry(f32(0), i32(NOTHING)))

    def push(self, entry: Any) -> None:
        self.entries[self.top] = entry
        self.top += 1

    def pop(self, limit: Any) -> Any:
        """The next child that is not beyond the limit, if there is one."""
        self.top -= 1
        while limit is not None and i32(self.entries[self.top] >> 32) > lc.bitcast(i32, limit):
            self.top -= 1
        return i32(self.entries[self.top])


def _entry(distance: Any, child: Any) -> Any:
    return i64(lc.bitcast(i32, distance)) << 32 | i64(u32(child))


def leaves(tree: Tree, probe: Any, nearest_first: bool = True) -> Iterator[Any]:
    stack, node = _Stack(), i32(0)
    enter = _in_any_order if not nearest_first else _by_network if tree.width == 4 else _by_insertion
    while True:
        while node >= 0:
            distances, are_met = probe.test(tree, node)
            if met := lc.bitmask(are_met):
                node = enter(tree, node, met, distances, stack)
            else:
                node = stack.pop(probe.limit if nearest_first else None)
        if node == NOTHING:
            return
        yield ~node
        node = stack.pop(probe.limit if nearest_first else None)


# Each of these gives one of the children that are `met`, and stacks the others.


def _in_any_order(tree: Tree, node: Any, met: Any, distances: Any, stack: _Stack) -> Any:
    while others := met & met - 1:
        stack.push(i64(tree.child(node, lc.ctz(met))))
        met = others
    return tree.child(node, lc.ctz(met))


def _by_insertion(tree: Tree, node: Any, met: Any, distances: Any, stack: _Stack) -> Any:
    """Few of many children are met, and mostly just one."""
    first, met, stored = lc.ctz(met), met & met - 1, scratch_array(f32, tree.width)
    if not met:
        return tree.child(node, first)
    for slot, distance in enumerate(distances):
        stored[slot] = distance
    nearest, bottom = _entry(stored[first], tree.child(node, first)), stack.top
    while met:
        entry, at = _entry(stored[lc.ctz(met)], tree.child(node, lc.ctz(met))), stack.top
        nearest, entry, met = lc.min(nearest, entry), lc.max(nearest, entry), met & met - 1
        while at > bottom and stack.entries[at - 1] < entry:
            stack.entries[at] = stack.entries[at - 1]
            at -= 1
        stack.entries[at] = entry
        stack.top += 1
    return i32(nearest)


def _by_network(tree: Tree, node: Any, met: Any, distances: Any, stack: _Stack) -> Any:
    """It has no loop, in which a GPU's threads would wait for one another."""
    keys = [lc.where(met & 1 << slot != 0, x, math.inf) for slot, x in enumerate(distances)]
    pairs = [*zip(keys, tree.children(node), strict=True)]
    for a, b in _NETWORK:
        first, second = pairs[a], pairs[b]
        is_reversed = second[0] < first[0]
        pairs[a] = tuple([lc.where(is_reversed, y, x) for x, y in zip(first, second, strict=True)])
        pairs[b] = tuple([lc.where(is_reversed, x, y) for x, y in zip(first, second, strict=True)])
    for distance, child in pairs[:0:-1]:
        if distance < math.inf:
            stack.push(_entry(distance, child))
    return pairs[0][1]


def checked_ray(origin: Any, direction: Any, t_min: Any, t_max: Any) -> tuple[Any, ...]:
    """In f32. Its numbers keep their derivatives."""
    origin, direction, t_min, t_max = lc.float3(origin), lc.float3(direction), f32(t_min), f32(t_max)
    if not (is_finite(origin) & is_finite(direction) & lc.any(direction != 0)):
        raise ValueError(
            f"a ray must be finite and have a direction, but starts at {origin} along {direction}"
        )
    if not ((t_min >= 0) & (t_max == t_max)):
        raise ValueError(f"t_min must be at least 0 and t_max a number, but they are {t_min} and {t_max}")
    return origin, direction, t_min, t_max


def checked_point(point: Any) -> Any:
    point = lc.float3(point)
    if not is_finite(point):
        raise ValueError(f"a point must be finite, not {point}")
    return point


class Segment:
    """A part of a ray. If it runs within a box's plane, 0 times infinity is NaN, and that axis is ignored."""

    def __init__(self, origin: Any, direction: Any, t_min: Any, t_max: Any) -> None:
        self.origin, self.inverse = origin, 1 / direction
        self.is_backward = lc.int3(self.inverse < 0)
        # A negative limit would pass the bottom of the stack, so such a segment is made empty in another way.
        self.start = lc.where(t_max < t_min, f32(math.inf), lc.abs(t_min))
        self.limit = lesser(lc.abs(t_max), LARGEST)

    def test(self, tree: Tree, node: Any) -> tuple[Any, Any]:
        near, far = self.start, self.limit
        for axis in lc.comptime(range(3)):
            origin, inverse, row = self.origin[axis], self.inverse[axis], 2 * axis + self.is_backward[axis]
            near = greater((tree.planes(node, row) - origin) * inverse, near)
            far = lesser((tree.planes(node, row ^ 1) - origin) * (inverse * (1 + SLACK)), far)
        return near, near <= far


class Ball:
    """Its distances are squared."""

    def __init__(self, centre: Any, radius: Any) -> None:
        self.centre, self.limit = centre, lesser(radius * radius, LARGEST)

    def test(self, tree: Tree, node: Any) -> tuple[Any, Any]:
        total = f32(0)
        for axis, centre in enumerate(self.centre):
            below, above = tree.planes(node, 2 * axis) - centre, centre - tree.planes(node, 2 * axis + 1)
            gap = greater(greater(below, above), 0)
            total = gap * gap + total
        return total, total <= self.limit


class Overlap:
    def __init__(self, lower: Any, upper: Any) -> None:
        self.lower, self.upper = lc.max(lower, -LARGEST), lc.min(upper, LARGEST)  # to miss a missing child

    def test(self, tree: Tree, node: Any) -> tuple[Any, Any]:
        are_met = lc.all(self.lower <= self.upper)
        for axis, (lower, upper) in enumerate(zip(self.lower, self.upper, strict=True)):
            are_met = (
                (tree.planes(node, 2 * axis) <= upper) & (tree.planes(node, 2 * axis + 1) >= lower) & are_met
            )
        return None, are_met
