"""Derives the triangles of a cube for each of the 256 ways in which its corners can be inside.

Corner `c` lies at `(c >> 2 & 1, c >> 1 & 1, c & 1)`, and is inside if bit `c` of the case is set. Edge
`4 * axis + n` runs along that axis. The two bits of `n` say where it lies along the next two axes.

The surface's outline on a face depends only on that face's corners, so two cubes always agree on it.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_TRIANGLES = 5

Triangle = tuple[int, int, int]


def _bit(axis: int) -> int:
    return 4 >> axis % 3


def _ends(axis: int, n: int) -> tuple[int, int]:
    start = (n & 1) * _bit(axis + 1) | (n >> 1) * _bit(axis + 2)
    return start, start | _bit(axis)


def _face(axis: int, side: int) -> list[int]:
    """Its corners, anticlockwise as seen from outside the cube."""
    u, v = _bit(axis + 1), _bit(axis + 2)
    return [side * _bit(axis) | corner for corner in ((0, u, u | v, v) if side else (0, v, u | v, u))]


ENDS = tuple(_ends(axis, n) for axis in range(3) for n in range(4))
"""The two corners of each edge."""
_FACES = [_face(axis, side) for axis in range(3) for side in range(2)]


def _edge(a: int, b: int) -> int:
    return ENDS.index((min(a, b), max(a, b)))


def _outline(case: int) -> dict[int, int]:
    """For each edge that the surface crosses, the next one along the outline.

    Each run of inside corners around a face is cut off by itself, so diagonal ones stay apart.
    """
    following = {}
    for face in _FACES:
        sides = [(a, b) for a, b in itertools.pairwise([*face, face[0]]) if case >> a & 1 != case >> b & 1]
        for (a, b), after in itertools.pairwise([*sides, *sides[:1]]):
            if case >> b & 1:
                following[_edge(a, b)] = _edge(*after)
    return following


def _polygons(case: int) -> Iterator[list[int]]:
    following = _outline(case)
    while following:
        polygon = [min(following)]
        while (edge := following.pop(polygon[-1])) != polygon[0]:
            polygon.append(edge)
        yield polygon


@functools.cache
def _cost(first: int, second: int) -> float:
    """The squared length of a diagonal. One within a face is barred, as the next cube might use it too."""
    if any({*ENDS[first], *ENDS[second]} <= {*face} for face in _FACES):
        return math.inf
    a, b = ([sum(corner >> n & 1 for corner in ENDS[edge]) for n in range(3)] for edge in (first, second))
    return sum((x - y) ** 2 for x, y in zip(a, b, strict=True))


def _triangulated(polygon: list[int]) -> tuple[float, list[Triangle]]:
    """The triangles with the shortest diagonals, and the cost of those."""
    options = []
    for apex in range(1, len(polygon) - 1):
        cost, triangles = 0.0, [(polygon[0], polygon[apex], polygon[-1])]
        for part in (polygon[: apex + 1], polygon[apex:]):
            if len(part) > 2:
                inner, more = _triangulated(part)
                cost, triangles = cost + inner + _cost(part[0], part[-1]), triangles + more
        options.append((cost, triangles))
    return min(options)


@functools.cache
def case_table() -> NDArray[Any]:
    """A row for each case: the number of its triangles, and then three edges for each."""
    table = np.zeros((256, 1 + 3 * MAX_TRIANGLES), np.int32)
    for case, row in enumerate(table):
        triangles = [triangle for polygon in _polygons(case) for triangle in _triangulated(polygon)[1]]
        row[: 1 + 3 * len(triangles)] = len(triangles), *itertools.chain(*triangles)
    table.flags.writeable = False
    return table
