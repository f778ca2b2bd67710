"""Marching cubes against scikit-image, on the CPU: `python -m bench.volumes [FILE.npy LEVEL]`."""

import sys
import timeit

import numpy as np
from skimage import measure

import luisa_lang as lc


def volumes():
    x, y, z = np.ogrid[-1:1:256j, -1:1:256j, -1:1:256j]
    yield "torus", np.hypot(np.hypot(x, y) - 0.6, z) - 0.25, 0
    gyroid = sum(np.sin(12 * u) * np.cos(12 * v) for u, v in [(x, y), (y, z), (z, x)])
    yield "gyroid", np.pad(gyroid[:190, :190, :190], 1, constant_values=2), 0
    if len(sys.argv) == 3:  # a density, such as a scan
        yield sys.argv[1], -np.pad(np.load(sys.argv[1]).astype("f4"), 1), -float(sys.argv[2])


def measures(vertices, triangles):
    """Of a closed surface, which has three edges for every two triangles."""
    area = measure.mesh_surface_area(vertices.astype(float), triangles)
    volume = abs(np.linalg.det(vertices[triangles].astype(float)).sum()) / 6
    return f"area {area:,.0f}, volume {volume:,.0f}, Euler number {len(vertices) - len(triangles) // 2}"


def compare(name, values, level):
    print(f"{name} {values.shape}")
    print("  ours:", measures(*(array.numpy() for array in lc.isosurface(values, level))))
    print("  scikit-image:", measures(*measure.marching_cubes(values, level)[:2]))
    for extract in lc.isosurface, lc.marching_cubes, measure.marching_cubes:
        times = timeit.repeat(lambda extract=extract: extract(values, level), number=1, repeat=5)
        print(f"  {extract.__module__}.{extract.__name__}: {1000 * np.median(times):.0f} ms")


if __name__ == "__main__":
    for name, values, level in volumes():
        compare(name, values.astype("f4"), level)
