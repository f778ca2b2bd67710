"""Sparse assembly and conjugate gradients, beside SciPy's on the CPU and CuPy's on a GPU.

`python -m bench.solvers cpu` or `cuda` prints the median times. Each side is checked against the other.
"""

import functools
import statistics
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse import linalg

import luisa_lang as lc
from bench.run import Array, Run
from bench.timing import take_turn

MESH_SIDES = 32, 128, 512
GRIDS = {"cpu": [(32, 32), (128, 128), (64, 64, 64)], "cuda": [(256, 256), (512, 512), (128, 128, 128)]}
RTOL = 1e-8

Pair = tuple[Run, Run]
"""Ours and the rival's."""


@functools.cache
def mesh(side: int) -> tuple[Array, Array]:
    """The points and the triangles of a shaken grid."""
    points = np.indices((side, side)).reshape(2, -1).T + 0.3 * np.random.default_rng(0).random((side**2, 2))
    first = np.arange(side**2).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    return points, (first + np.array([0, side, 1, 1, side, side + 1])).reshape(-1, 3).astype("i4")


@lc.kernel
def add_triangles(builder, points, triangles):
    """The Laplacian of linear elements."""
    corners = triangles[lc.dispatch_id().x]
    a, b, c = (points[corner] for corner in corners)
    edges, scale = (c - b, a - c, b - a), 0.5 / abs(lc.cross(b - a, c - a))
    for i, first in zip(corners, edges, strict=True):
        for j, second in zip(corners, edges, strict=True):
            builder[i, j] += scale * lc.dot(first, second)


@lc.kernel
def add_triplets(builder, rows, columns, values):
    k = lc.dispatch_id().x
    builder[rows[k], columns[k]] += values[k]


def element_matrices(points: Array, corners: Array) -> Array:
    """The triangles run along the last axis, which is the quickest for NumPy."""
    x, y = (axis.take(corners[[2, 0, 1]]) - axis.take(corners[[1, 2, 0]]) for axis in points)
    return (x[:, None] * x + y[:, None] * y) * (0.5 / abs(x[1] * y[2] - y[1] * x[2]))


def assembly(device: lc.Device, side: int, is_repeated: bool, has_values: bool) -> Pair:
    """With `has_values` the triplets are given. To repeat, SciPy's user keeps where each of them goes."""
    (points, triangles), shape = mesh(side), (side**2, side**2)
    axes, corners = points.T.copy(), triangles.T.astype(np.intp, order="C")
    rows, columns = (x.ravel().astype("i4") for x in np.broadcast_arrays(corners[:, None], corners))
    values = element_matrices(axes, corners).ravel()
    keys, places = np.unique(rows.astype("i8") * side**2 + columns, return_inverse=True)
    known = sp.coo_array((values, (rows, columns)), shape).tocsr()

    def theirs() -> Any:
        data = values if has_values else element_matrices(axes, corners).ravel()
        if is_repeated:
            return sp.csr_array((np.bincount(places, data), known.indices, known.indptr), shape)
        return sp.coo_array((data, (rows, columns)), shape).tocsr()

    if has_values:
        kernel, given = add_triplets, [device.from_numpy(x) for x in (rows, columns, values)]
    else:
        kernel, given = (
            add_triangles,
            [device.from_numpy(points, lc.double2), device.from_numpy(triangles, lc.int3)],
        )
    make = functools.partial(lc.sparse.Builder, device, shape, lc.f64, len(keys))
    kept = make()

    def ours() -> Any:
        builder = kept if is_repeated else make()
        device.stream.submit(kernel(builder, *given).dispatch(len(given[-1])))
        return builder.build()

    return Run(ours, lambda: ours().values.numpy(), device.synchronize), Run(theirs, lambda: theirs().data)


def conjugate_gradients(device: lc.Device, grid: tuple[int, ...]) -> Pair:
    """Poisson's equation in f64, without a preconditioner."""
    lines = [sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n)) for n in grid]
    matrix = sp.csr_array(functools.reduce(functools.partial(sp.kronsum, format="csr"), lines))
    b = np.random.default_rng(0).normal(size=matrix.shape[0])
    ours = functools.partial(
        lc.sparse.cg, lc.sparse.from_scipy(device, matrix), device.from_numpy(b), rtol=RTOL
    )
    rival = with_scipy if device.name == "cpu" else with_cupy
    return Run(ours, lambda: ours().numpy(), device.synchronize), rival(matrix, b)


def with_scipy(matrix: Any, b: Array) -> Run:
    solve = functools.partial(linalg.cg, matrix, b, rtol=RTOL)
    return Run(solve, lambda: solve()[0])


def with_cupy(matrix: Any, b: Array) -> Run:
    import cupy
    from cupyx.scipy.sparse import csr_matrix
    from cupyx.scipy.sparse.linalg import cg

    solve = functools.partial(cg, csr_matrix(sp.csr_matrix(matrix)), cupy.asarray(b), rtol=RTOL)
    return Run(solve, lambda: solve()[0].get(), cupy.cuda.Device().synchronize)


def cases(target: str) -> Iterator[tuple[str, int, Callable[[lc.Device], Pair]]]:
    """The name, the unknowns, and what sets up the two runs."""
    for side in MESH_SIDES if target == "cpu" else ():
        for has_values, source in enumerate(("a mesh", "triplets")):
            for is_repeated, when in enumerate(("first", "repeated")):
                options = {"side": side, "is_repeated": is_repeated, "has_values": has_values}
                yield f"{when} assembly from {source}", side**2, functools.partial(assembly, **options)
    for grid in GRIDS[target]:
        yield f"cg in {len(grid)}-D", int(np.prod(grid)), functools.partial(conjugate_gradients, grid=grid)


def require_agreement(ours: Run, theirs: Run) -> None:
    expected = theirs.result()
    np.testing.assert_allclose(ours.result(), expected, rtol=0, atol=1e-6 * abs(expected).max())


def main(target: str) -> None:
    device = lc.Device(target)
    print(f"{device.description}, beside {'SciPy' if target == 'cpu' else 'CuPy'}")
    for name, size, set_up in cases(target):
        runs = set_up(device)
        require_agreement(*runs)
        turns = [[take_turn(run, target) for run in runs] for _ in range(5 if target == "cpu" else 3)]
        ours, theirs = (1e3 * statistics.median(times) for times in zip(*turns, strict=True))
        print(f"{name:32}{size:10,}{ours:10.3f} ms{theirs:10.3f} ms{theirs / ours:7.2f}x", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:] or ["cpu"])
