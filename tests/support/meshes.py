"""Meshes for the tests of ray queries, and what a search of all triangles in f64 finds."""

import numpy as np

import luisa_lang as lc

FOUND = np.dtype([("t", "f8"), ("primitive", "i4"), ("instance", "i4"), ("uv", "f8", 2), ("normal", "f8", 3)])


def soup(count, seed=0, size=0.1):
    random = np.random.default_rng(seed)
    corners = random.random((count, 1, 3)) + random.normal(size=(count, 3, 3)) * size
    return corners.reshape(-1, 3).astype("f4"), np.arange(3 * count).reshape(-1, 3)


def cube(cells=1):
    """From -1 to 1, closed, and facing outward."""
    steps, triangles = np.linspace(-1, 1, cells + 1), []
    for axis, side, i, j in np.ndindex(3, 2, cells, cells):
        quad = [(2 * side - 1, steps[i + a], steps[j + b]) for a, b in ((0, 0), (1, 0), (1, 1), (0, 1))]
        quad = np.roll(quad, axis, 1)[:: 2 * side - 1]
        triangles += [quad[[0, 1, 2]], quad[[0, 2, 3]]]
    vertices, indices = np.unique(np.reshape(triangles, (-1, 3)), axis=0, return_inverse=True)
    return vertices.astype("f4"), indices.reshape(-1, 3)


def blob(cells):
    vertices, triangles = cube(cells)
    unit = vertices / np.linalg.norm(vertices, axis=1, keepdims=True)
    return (unit * (1 + 0.1 * np.sin(5 * unit[:, :1]))).astype("f4"), triangles


def rays(count, seed=1):
    random = np.random.default_rng(seed)
    return random.random((count, 3)).astype("f4"), random.normal(size=(count, 3)).astype("f4")


def crossings(corners, origins, directions):
    """For each ray and triangle, the distance (infinite for a miss) and the two weights."""
    a, b, c = np.moveaxis(np.float64(corners), 1, 0)
    columns = np.broadcast_arrays(-np.float64(directions)[:, None], b - a, c - a)
    t, u, v = np.moveaxis(
        np.linalg.solve(np.stack(columns, -1), (origins[:, None] - a)[..., None])[..., 0], -1, 0
    )
    return np.where((t >= 0) & (u >= 0) & (v >= 0) & (u + v <= 1), t, np.inf), u, v


@lc.kernel
def _trace(scene, origins, directions, limits, out):
    i = lc.dispatch_id().x
    hit = scene.trace_closest(origins[i], directions[i], limits[0], limits[1])
    if hit is not None:
        out[i].t, out[i].primitive, out[i].instance = hit.t, hit.primitive, hit.instance
        out[i].uv, out[i].normal = hit.barycentrics, hit.normal


def _on_device(scene, *columns):
    return [scene.device.from_numpy(np.float32(x), lc.float3) for x in np.broadcast_arrays(*columns)]


def traced(scene, origins, directions, t_min=0, t_max=np.inf):
    device, given = scene.device, _on_device(scene, origins, directions)
    misses = np.zeros(len(given[0]), FOUND)
    misses["t"], misses["primitive"] = np.inf, -1
    out, limits = device.from_numpy(misses), device.from_numpy([t_min, t_max], lc.f32)
    device.run(_trace(scene, *given, limits, out).dispatch(len(out)))
    return out.numpy()


def each_point(scene, kernel, dtype, *columns):
    given = _on_device(scene, *columns)
    out = scene.device.from_numpy(np.zeros(len(given[0]), dtype))
    scene.device.run(kernel(scene, *given, out).dispatch(len(out)))
    return out.numpy()
