"""Sampling against SciPy and finite differences, and marching cubes against what closed surfaces obey."""

import collections
import pickle

import numpy as np
import pytest
from scipy import ndimage

import luisa_lang as lc
from luisa_lang import fields as F
from luisa_lang.volumes import surfaces

MODES = {"clamp": "nearest", "zero": "grid-constant", "repeat": "grid-wrap", "mirror": "reflect"}
STEP = 1e-6


def random(seed, *shape):
    return np.random.default_rng(seed).uniform(-1, 1, shape)


def interpolated(values, points, border="clamp"):
    return ndimage.map_coordinates(values, points.T, np.float64, order=1, mode=MODES[border])


def slopes(values, points, border="clamp"):
    sides = [
        [interpolated(values, points + s * h, border) for h in STEP * np.eye(values.ndim)] for s in (1, -1)
    ]
    return np.subtract(*sides).T / (2 * STEP)


def sparse_field(device, values=None, blocks=3):
    root, field = F.Root(), F.field(lc.f64)
    root.pointer("ijk", blocks).bitmasked("ijk", 4).place(field)
    root.allocate(device, pool_bytes=1 << 20)
    if values is not None:
        field.copy_from(values)
    return field


@lc.kernel
def probe(volume, points, border, values, gradients):
    n = lc.dispatch_id().x
    values[n], gradients[n] = (
        lc.sample(volume, points[n], border),
        lc.sample_gradient(volume, points[n], border),
    )


def probed(device, volume, points, border="clamp", types=(lc.f64, lc.double3)):
    results = [device.create_buffer(kind, len(points)) for kind in types]
    given = device.from_numpy(points, lc.Vector[lc.f64, points.shape[1]])
    device.run(probe(volume, given, border, *results).dispatch(len(points)))
    return [result.numpy() for result in results]


@pytest.mark.parametrize("border", MODES)
def test_samples_and_their_gradients_are_scipys(device, border):
    values, points = random(0, 4, 5, 3), 2 + 7 * random(1, 30, 3)
    points[:15] = 1.5 + 2 * random(2, 15, 3)
    found, gradients = probed(device, device.from_numpy(values), points, border)
    np.testing.assert_allclose(found, interpolated(values, points, border), atol=1e-12)
    np.testing.assert_allclose(gradients, slopes(values, points, border), atol=1e-7)


def test_grid_points_are_exact_and_the_last_has_a_slope(device):
    values = np.arange(24.0).reshape(2, 3, 4) / 7
    found, gradients = probed(device, device.from_numpy(values), np.argwhere(values >= 0).astype(float))
    assert found.tolist() == values.ravel().tolist()
    np.testing.assert_allclose(gradients, np.tile([12 / 7, 4 / 7, 1 / 7], (24, 1)))


@pytest.mark.parametrize(
    ("border", "far"),
    [("clamp", [7, 4]), ("zero", [0, 0]), ("repeat", [np.nan] * 2), ("mirror", [np.nan] * 2)],
)
def test_positions_that_are_not_finite(device, border, far):
    volume = device.from_numpy(np.arange(4.0, 8).reshape(1, 1, 4))
    points = np.array([[0, 0, np.inf], [0, 0, -np.inf], [np.nan, 0, 0], [0, 0, 1e300]])
    found, gradients = probed(device, volume, points, border)
    np.testing.assert_array_equal(found[:3], [*far, np.nan])
    assert np.isnan(gradients[2]).all() and np.isfinite(found[3])


def test_a_sparse_field_reads_as_zero_where_it_is_inactive(device):
    values, points = np.pad(random(3, 5, 5, 5), (2, 5)), 4 + 4 * random(4, 20, 3)
    found, gradients = probed(device, sparse_field(device, values), points)
    np.testing.assert_allclose(found, interpolated(values, points), atol=1e-12)
    np.testing.assert_allclose(gradients, slopes(values, points), atol=1e-7)


def test_a_background_stands_for_inactive_cells(device):
    @lc.kernel
    def probe_band(field, points, values):
        values[lc.dispatch_id().x] = lc.sample(field, points[lc.dispatch_id().x], background=0.6)

    field, values, points = sparse_field(device), np.full((12, 12, 12), 0.6), 3.5 + 1.5 * random(5, 30, 3)
    for cell, value in {(3, 3, 3): -1, (4, 3, 3): 0, (4, 4, 4): 2}.items():
        field[cell] = values[cell] = value
    found = device.create_buffer(lc.f64, 30)
    device.run(probe_band(field, device.from_numpy(points, lc.double3), found).dispatch(30))
    np.testing.assert_allclose(found.numpy(), interpolated(values, points), atol=1e-7)


def test_a_plane_of_vectors_has_a_jacobian(device):
    values, points = random(5, 4, 6, 3).astype("f4"), 2 + 3 * random(6, 9, 2)
    root, field = F.Root(), F.field(lc.float3)
    root.dense("ji", (6, 4)).place(field)
    root.allocate(device)
    field.copy_from(values)
    found, jacobians = probed(device, field, points, "zero", (lc.float3, lc.Matrix[lc.f32, 3, 2]))
    for k in range(3):
        np.testing.assert_allclose(found[:, k], interpolated(values[..., k], points, "zero"), atol=1e-6)
        np.testing.assert_allclose(jacobians[:, k], slopes(values[..., k], points, "zero"), atol=1e-5)


def test_on_the_host_and_in_jit():
    @lc.jit
    def resample(volume, points):
        out = np.empty((len(points), 2))
        for n in lc.prange(len(points)):
            out[n, 0] = lc.sample(volume, points[n], "mirror")
            out[n, 1] = lc.sample_gradient(volume, (points[n, 0], points[n, 1]), "mirror").y
        return out

    image, points = (
        np.random.default_rng(7).integers(0, 256, (9, 8), np.uint8)[::2, ::-1],
        9 * random(8, 6, 2),
    )
    expected = np.c_[interpolated(image, points, "mirror"), slopes(image, points, "mirror")[:, 1]]
    on_host = [(lc.sample(image, p, "mirror"), lc.sample_gradient(image, [*p], "mirror").y) for p in points]
    np.testing.assert_allclose(np.array(on_host, float), expected, atol=1e-3)
    np.testing.assert_allclose(resample(image, points), expected, atol=1e-3)
    assert (lc.sample(np.array([1, 5]), 0.25), lc.sample_gradient(np.array([1, 5]), 0.25)) == (2, 4)


def test_derivatives_by_the_values_and_the_position(compiled_device):
    @lc.kernel
    def measure(volume, points, loss):
        point = points[lc.dispatch_id().x]
        loss[0] += lc.sample(volume, point) ** 2 + lc.length_squared(lc.sample_gradient(volume, point))

    def loss_of(volume, points):
        loss = compiled_device.create_buffer(lc.f64, 1)
        compiled_device.run(measure(volume, points, loss).dispatch(len(points)))
        return loss

    points = compiled_device.from_numpy(1 + 2 * random(9, 12, 2), lc.double2)
    lc.autodiff.check(loss_of, compiled_device.from_numpy(random(10, 3, 4)), points)


# Marching cubes


def extracted(volume, *args, **options):
    return [array.numpy() for array in lc.isosurface(volume, *args, **options)]


def is_closed(triangles):
    """Each edge is used once in each direction."""
    uses = collections.Counter((a, b) for t in triangles.tolist() for a, b in zip(t, t[1:] + t[:1]))
    return all(count == 1 and uses[b, a] == 1 for (a, b), count in uses.items())


def enclosed(vertices, triangles):
    return np.linalg.det(vertices[triangles].astype(float)).sum() / 6


def ball(side, radius):
    return np.linalg.norm(np.indices([side] * 3).T - (side - 1) / 2 + [0.1, 0.2, 0.3], axis=-1) - radius


def test_a_ball_becomes_a_mesh(compiled_device):
    volume = compiled_device.from_numpy(ball(24, 10))
    mesh = pickle.loads(pickle.dumps(lc.marching_cubes(volume, spacing=(1, 2, 3), origin=(-10, -20, -30))))
    vertices, triangles = mesh.vertices.numpy(), mesh.triangles.numpy()
    assert is_closed(triangles) and len(vertices) - len(triangles) / 2 == 2
    assert enclosed(vertices, triangles) == pytest.approx(6 * 4 / 3 * np.pi * 10**3, rel=0.01)
    np.testing.assert_allclose((vertices.max(0) + vertices.min(0)) / 2, [1.2, 2.6, 4.2], atol=0.03)


def test_noise_has_every_case_and_no_hole(compiled_device, monkeypatch):
    monkeypatch.setattr(surfaces, "_FIRST_CAPACITY", 100)
    values = np.pad(random(11, 24, 24, 24), 1, constant_values=1)
    corners = np.lib.stride_tricks.sliding_window_view(values < 0, (2, 2, 2)).reshape(-1, 8)
    assert len(np.unique(corners, axis=0)) == 256
    vertices, triangles = extracted(compiled_device.from_numpy(values))
    assert is_closed(triangles) and enclosed(vertices, triangles) > 0
    crossings = sum(np.diff(values < 0, axis=axis).sum() for axis in range(3))
    assert len(vertices) == len(np.unique(triangles)) == crossings
    assert abs(interpolated(values, vertices)).max() < 1e-5
    again = extracted(compiled_device.from_numpy(-values), inside="above")
    assert np.array_equal(again[0], vertices) and np.array_equal(again[1], triangles)


def test_values_at_the_level_are_outside(device):
    values = np.ones((4, 4, 3))
    values[1:3, 1:3, 1] = [[0, 1], [1, 0]]
    vertices, triangles = extracted(device.from_numpy(values), 1)
    assert is_closed(triangles) and enclosed(vertices, triangles) == pytest.approx(2 * 4 / 3)
    assert len(lc.isosurface(device.from_numpy(values), 0)[1]) == 0


def test_a_surface_ends_at_the_border(device):
    vertices, triangles = extracted(device.from_numpy(np.indices((3, 4, 2))[1].astype(float)), 2.25)
    assert sorted(vertices.tolist()) == [[i, 2.25, k] for i in range(3) for k in range(2)]
    a, b, c = vertices[triangles].transpose(1, 0, 2)
    assert np.cross(b - a, c - a).tolist() == [[0, 1, 0]] * 4


@pytest.mark.parametrize("shape", [(3, 3, 3), (1, 4, 4), (0, 2, 2)])
def test_empty_surfaces(compiled_device, shape):
    mesh = lc.marching_cubes(compiled_device.from_numpy(random(12, *shape)), 2 if min(shape) > 1 else 0)
    assert len(mesh.vertices) == len(mesh.triangles) == 0


@pytest.mark.parametrize("level", [0.2, -0.2])
def test_a_sparse_field_gives_what_its_array_does(compiled_device, level):
    values = np.where(random(14, 12, 12, 12) > 0.5, random(13, 12, 12, 12), 0)
    values[4:, :4] = 0
    found, expected = extracted(sparse_field(compiled_device, values), level), extracted(values, level)
    assert len(found[1]) > 500 and np.array_equal(found[1], expected[1])
    np.testing.assert_allclose(found[0], expected[0], atol=1e-6)


def test_a_narrow_band_has_one_surface_if_inactive_cells_are_skipped(compiled_device):
    values = ball(12, 4.2)
    band = sparse_field(compiled_device, np.where(abs(values) < 1.8, values, 0))
    assert np.array_equal(extracted(band, skip_inactive=True)[1], extracted(values)[1])
    torn = sparse_field(compiled_device, np.where(random(15, 12, 12, 12) > -0.8, values, 0))
    vertices, triangles = extracted(torn, skip_inactive=True)
    assert 0 < len(vertices) == len(np.unique(triangles)) < len(extracted(values)[0])


@pytest.mark.slow
def test_the_shape_of_a_sparse_field_costs_nothing(compiled_device):
    root, field = F.Root(), F.field(lc.u8)
    root.pointer("ijk", 32).pointer("ijk", 32).dense("ijk", 8).place(field)
    root.allocate(compiled_device, pool_bytes=1 << 22)
    field[8000, 16, 7] = 200
    vertices, triangles = extracted(field, 100, inside="above")
    assert enclosed(vertices - [8000, 16, 7], triangles) == pytest.approx(1 / 6)


def test_vertices_have_derivatives_by_the_values(compiled_device):
    @lc.kernel
    def spread(vertices, loss):
        loss[0] += lc.length_squared(vertices[lc.dispatch_id().x])

    def loss_of(volume):
        vertices, loss = lc.marching_cubes(volume).vertices, compiled_device.create_buffer(lc.f64, 1)
        compiled_device.run(spread(vertices, loss).dispatch(len(vertices)))
        return loss

    values, direction = ball(6, 1.7), random(16, 6, 6, 6)
    volume = compiled_device.from_numpy(values)
    with lc.Tape() as tape:
        loss = loss_of(volume)
    above, below = (loss_of(compiled_device.from_numpy(values + h * direction))[0] for h in (2e-3, -2e-3))
    found = (tape.gradient(loss, volume).numpy() * direction).sum()
    assert found == pytest.approx(float(above - below) / 4e-3, rel=5e-3)


def with_one(value):
    values = ball(4, 1.2)
    values[0, 1, 1] = value
    return values


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lc.isosurface(with_one(np.nan)), ValueError, r"NaN at \(0, 1, 1\)"),
        (lambda: lc.isosurface(with_one(np.inf)), ValueError, "infinite next to"),
        (lambda: lc.isosurface(with_one(1), np.nan), ValueError, "level must be finite"),
        (lambda: lc.isosurface(with_one(1), inside="out"), ValueError, "'below' or 'above'"),
        (lambda: lc.isosurface(with_one(1), spacing=(1, -1, 1)), ValueError, "positive"),
        (lambda: lc.isosurface(with_one(1), origin=(1, 2)), ValueError, "three axes"),
        (lambda: lc.isosurface(np.ones((2, 2))), ValueError, "three dimensions"),
        (lambda: lc.isosurface(with_one(1) * 1j), TypeError, "real numbers"),
        (lambda: lc.isosurface("ball"), TypeError, "a field, a buffer or an array"),
        (lambda: lc.sample([1, 2], 0.5), TypeError, "a field, a buffer or an array"),
        (lambda: lc.sample(np.ones(2, complex), 0.5), TypeError, "real numbers or vectors"),
        (lambda: lc.sample(np.ones(2), 0.5, "wrap"), ValueError, "'repeat'"),
        (lambda: lc.sample(np.ones((2, 2, 2)), (0, 0)), ValueError, "2 coordinate"),
        (lambda: lc.sample(np.ones((2, 2, 2, 3)), (0, 0, 0)), ValueError, "lc.view"),
        (lambda: lc.sample(np.ones((2, 2)), np.ones((2, 2))), TypeError, "coordinates must be"),
        (lambda: lc.sample(np.ones(0), 0), IndexError, "out of range"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
