"""Cuts polygons and strips into triangles. trimesh makes fans, which are wrong for concave polygons."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from luisa_lang.graphics.media.extra import require


def triangulate(corners: NDArray[Any], sizes: Sequence[int] | NDArray[Any]) -> NDArray[np.int64]:
    """Triangles as indices into `corners`, which has the positions of one polygon after another."""
    counts = np.asarray(sizes)
    starts = np.cumsum(counts) - counts
    triangles = [np.empty((0, 3), np.int64)]
    for size in np.unique(counts[counts >= 3]):
        polygons = starts[counts == size, None] + np.arange(size)
        if size > 3:
            points = corners[polygons] - corners[polygons[:, :1]]
            fans = np.cross(points[:, 1:-1], points[:, 2:])
            normals = fans.sum(axis=1)
            # A fan covers its polygon exactly when none of its triangles is turned over.
            folds = (np.einsum("ptk,pk->pt", fans, normals) < 0).any(axis=1)
            for polygon, outline, normal in zip(polygons[folds], points[folds], normals[folds], strict=True):
                triangles.append(polygon[_clip_ears(outline, normal)])
            polygons = polygons[~folds]
        fan = [(0, corner, corner + 1) for corner in range(1, size - 1)]
        triangles.append(polygons[:, fan].reshape(-1, 3))
    return np.concatenate(triangles)


def strip_triangles(corners: NDArray[Any]) -> NDArray[Any]:
    """The triangles of strips, which -1 separates."""
    triangles = np.stack([corners[:-2], corners[1:-1], corners[2:]], axis=1)
    places = np.arange(len(corners))
    starts = np.maximum.accumulate(np.where(corners == -1, places + 1, 0))
    is_reversed = (places - starts)[:-2] % 2 == 1
    triangles[is_reversed] = triangles[is_reversed][:, [0, 2, 1]]
    return np.compress((triangles != -1).all(axis=1), triangles, axis=0)


def _clip_ears(outline: NDArray[Any], normal: NDArray[Any]) -> Any:
    flat = np.ascontiguousarray(np.delete(outline, np.abs(normal).argmax(), axis=1), np.float64)
    ends = np.array([len(flat)], np.uint32)
    triangles = require("mapbox_earcut").triangulate_float64(flat, ends).reshape(-1, 3)
    a, b, c = outline[triangles.T]
    is_reversed = np.cross(b - a, c - a) @ normal < 0
    return np.where(is_reversed[:, None], triangles[:, ::-1], triangles)
