"""Meshes, instances and trees of boxes find what a search of everything finds."""

import itertools
import pickle
import shutil

import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang.graphics.rays import building
from luisa_lang.graphics.rays.trees import Layout
from tests.conftest import CHOSEN, HAS_GPU
from tests.support.cpp_runner import call
from tests.support.meshes import blob, crossings, cube, each_point, rays, soup, traced

pytestmark = pytest.mark.slow


@pytest.fixture(params=["cpu", CHOSEN or ("cuda" if HAS_GPU else "a GPU's layout")])
def device(request, monkeypatch):
    if request.param in ("cpu", "cuda", CHOSEN):
        return lc.Device(request.param)
    monkeypatch.setattr(Layout, "for_device", lambda _: Layout(4, 1))
    return lc.Device("cpu")


def placed(scale=1, shift=0, seed=None):
    matrix = np.eye(4)
    turn = np.eye(3) if seed is None else np.linalg.qr(np.random.default_rng(seed).normal(size=(3, 3)))[0]
    matrix[:3, :3], matrix[:3, 3] = turn * scale, shift
    return matrix


def assert_finds_the_nearest(scene, corners, t_min=0, t_max=np.inf):
    """Gives the hits, and which of the `corners` each should be."""
    origins, directions = rays(300)
    t, u, v = crossings(corners, origins, directions)
    t[(t < t_min) | (t > t_max)] = np.inf
    found, nearest = traced(scene, origins, directions, t_min, t_max), (np.arange(300), t.argmin(1))
    np.testing.assert_allclose(found["t"], t[nearest], 1e-3, 1e-5)
    hit = np.isfinite(found["t"])
    np.testing.assert_allclose(found["uv"][hit], np.stack([u[nearest], v[nearest]], 1)[hit], atol=1e-3)
    return found[hit], nearest[1][hit]


@lc.kernel
def count_hits(scene, origins, directions, out):
    i = lc.dispatch_id().x
    for _ in scene.hits(origins[i], directions[i]):
        out[i] += 2
    out[i] += scene.trace_any(origins[i], directions[i])


@lc.kernel
def find_inside(mesh, points, out):
    out[lc.dispatch_id().x] = mesh.contains(points[lc.dispatch_id().x])


@lc.kernel
def find_nearest(mesh, points, out):
    i = lc.dispatch_id().x
    found = mesh.closest_point(points[i])
    out[i, 0] = -1
    if found is not None:
        out[i, 0], out[i, 1] = found.distance, found.primitive
        out[i, 2], out[i, 3], out[i, 4] = found.position


@pytest.mark.parametrize("count", [1, 2, 5, 33, 1500])
def test_the_closest_hit(device, count):
    vertices, triangles = soup(count, size=0.5 if count < 40 else 0.05)
    mesh, corners = lc.Mesh(device, vertices, triangles), vertices[triangles]
    found, expected = assert_finds_the_nearest(mesh, corners)
    assert len(found) and found["primitive"].tolist() == expected.tolist()
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])[expected]
    np.testing.assert_allclose(found["normal"], normals / np.linalg.norm(normals, axis=1)[:, None], atol=1e-4)
    assert_finds_the_nearest(mesh, corners, 0.05, 0.2)
    assert_finds_the_nearest(mesh, corners, 0, -1)


def test_all_hits_and_any_hit(device):
    vertices, triangles = soup(400)
    counts = np.isfinite(crossings(vertices[triangles], *rays(300))[0]).sum(1)
    found = each_point(lc.Mesh(device, vertices, triangles), count_hits, "i4", *rays(300))
    assert found.tolist() == (2 * counts + (counts > 0)).tolist()


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-9, 0), (1e9, 0), (1, 1000), ((1e3, 1, 1e-2), 0)])
@pytest.mark.parametrize("shape", [cube, blob])
def test_no_ray_passes_between_triangles(device, shape, scale, shift):
    vertices, triangles = shape(8)
    vertices, random = np.float32(vertices * scale + shift), np.random.default_rng(3)
    ends = vertices[triangles[:, :2]]
    along = random.random((20, len(ends), 1))
    targets = np.concatenate([vertices, (ends[:, 0] * along + ends[:, 1] * (1 - along)).reshape(-1, 3)])
    mesh = lc.Mesh(device, vertices, triangles)
    for inside in (0, random.uniform(-0.3, 0.3, targets.shape)):
        origins = np.float32(inside * np.array(scale) + shift)
        assert (traced(mesh, origins, targets - origins)["primitive"] >= 0).all()
        assert (each_point(mesh, count_hits, "i4", origins, targets - origins) % 4 == 3).all()


def test_rays_along_axes_and_within_faces(device):
    mesh, steps = lc.Mesh(device, *cube(4)), np.linspace(-1, 1, 9)
    for axis, sign in itertools.product(range(3), (1, -1)):
        origins = np.roll([(-3 * sign, a, b) for a in steps for b in steps], axis, 1)
        np.testing.assert_allclose(traced(mesh, origins, np.eye(3)[axis] * sign)["t"], 2, 1e-6)


def test_an_empty_mesh(device):
    mesh, (origins, directions) = lc.Mesh(device, [], []), rays(4)
    mesh.refit()
    for scene in (mesh, lc.Accel(device, []), lc.Accel(device, [(mesh, np.eye(4))])):
        assert traced(scene, origins, directions)["primitive"].tolist() == [-1] * 4
    assert each_point(mesh, find_nearest, "5f4", origins)[:, 0].tolist() == [-1] * 4
    assert not each_point(mesh, find_inside, "?", origins).any()


def test_degenerate_and_duplicate_triangles(device):
    vertices, triangles = cube()
    flat = [[0, 0, 0], [0, 7, 7], [1, 1, 2]]
    mesh = lc.Mesh(
        device, vertices, np.concatenate([triangles, flat * 50, *[np.roll(triangles[:7], 1, 1)] * 301])
    )
    found = traced(mesh, 0, np.concatenate([rays(200)[1], vertices]))
    assert np.isfinite(found["t"]).all() and np.allclose(np.linalg.norm(found["normal"], axis=1), 1)
    points = np.random.default_rng(0).uniform(-1.5, 1.5, (40, 3))
    assert each_point(mesh, find_inside, "?", points).tolist() == (abs(points) < 1).all(1).tolist()
    assert np.isfinite(each_point(mesh, find_nearest, "5f4", points)).all()


def test_contains_at_points_below_edges_and_vertices(device):
    vertices, triangles = cube(4)
    hollow = lc.Mesh(
        device, np.concatenate([vertices, vertices * 0.4]), [*triangles, *triangles + len(vertices)]
    )
    points = np.array([*itertools.product(np.linspace(-1.25, 1.25, 11), repeat=3)])
    points = points[abs(points).max(1) != 1]
    size = abs(points).max(1)
    assert each_point(hollow, find_inside, "?", points).tolist() == ((size < 1) & (size > 0.4)).tolist()


@pytest.mark.parametrize("scale", [1e-14, 1e14])
def test_the_closest_point_at_extreme_scales(device, scale):
    mesh = lc.Mesh(device, cube()[0] * scale, cube()[1])
    found = each_point(mesh, find_nearest, "5f4", np.array([[0.3, 0.1, 3]]) * scale)
    np.testing.assert_allclose(found[0, [0, 2, 3, 4]] / scale, [2, 0.3, 0.1, 1], 1e-5)


def test_the_closest_point(device):
    points = np.random.default_rng(0).uniform(-2, 2, (300, 3))
    vertices, triangles = cube(5)
    found = each_point(lc.Mesh(device, vertices, triangles), find_nearest, "5f4", points)
    outside = np.linalg.norm(points - points.clip(-1, 1), axis=1)
    np.testing.assert_allclose(found[:, 0], np.where(outside > 0, outside, 1 - abs(points).max(1)), atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(found[:, 2:] - points, axis=1), found[:, 0], atol=1e-5)
    corners = vertices[triangles[found[:, 1].astype(int)]]
    assert ((corners.min(1) - 1e-6 <= found[:, 2:]) & (found[:, 2:] <= corners.max(1) + 1e-6)).all()


def test_refit(device):
    vertices, triangles = soup(300)
    mesh = lc.Mesh(device, vertices, triangles)
    accel = lc.Accel(device, [(mesh, np.eye(4))])
    mesh.vertices.copy_from(moved := soup(300, seed=5)[0])
    mesh.refit()
    assert_finds_the_nearest(mesh, moved[triangles])
    accel.transforms[0] = lc.float4x4(placed(0.5, 0.25))
    accel.refit()
    assert_finds_the_nearest(accel, moved[triangles] * 0.5 + 0.25)


def test_a_tree_that_would_be_too_deep_is_balanced(device, monkeypatch):
    vertices, triangles = soup(200)
    vertices = vertices * np.float32(1.15 ** np.arange(-190, 10)).repeat(3)[:, None]
    monkeypatch.setattr(building, "STACK_SIZE", 24)
    mesh = lc.Mesh(device, vertices, triangles)
    assert len(mesh._hierarchy._ends) <= 6
    assert_finds_the_nearest(mesh, vertices[triangles])


def test_instances(device):
    shapes = [soup(40, seed) for seed in range(3)]
    meshes, random = [lc.Mesh(device, *shape) for shape in shapes], np.random.default_rng(4)
    matrices = [placed(random.uniform(0.2, 0.6, 3), random.random(3), seed) for seed in range(30)]
    accel = lc.Accel(device, [(meshes[k % 3], matrix) for k, matrix in enumerate(matrices)])
    corners = np.concatenate(
        [shapes[k % 3][0] @ m[:3, :3].T + m[:3, 3] for k, m in enumerate(matrices)]
    ).reshape(-1, 3, 3)
    found, expected = assert_finds_the_nearest(accel, corners)
    assert (found["instance"] * 40 + found["primitive"]).tolist() == expected.tolist()
    counts = np.isfinite(crossings(corners, *rays(300))[0]).sum(1)
    assert each_point(accel, count_hits, "i4", *rays(300)).tolist() == (2 * counts + (counts > 0)).tolist()


@pytest.mark.parametrize("scale", [2, (-2, 2, 2)])
def test_a_normal_stays_outward_in_a_mirror(device, scale):
    accel = lc.Accel(device, [(lc.Mesh(device, *cube()), placed(np.array(scale)))])
    found = traced(accel, 0, np.eye(3))
    assert found["t"].tolist() == [2] * 3 and found["normal"].tolist() == np.eye(3).tolist()


def test_boxes(device):
    @lc.kernel
    def search(bvh, first, second, out):
        i = lc.dispatch_id().x
        for box in bvh.overlapping(first[i], first[i] + 2):
            out[i, box] += 1
        for box in bvh.along(first[i] + 0.25, second[i]):
            out[i, box] += 2

    random = np.random.default_rng(0)
    lower, first, second = random.integers(0, 9, (200, 3)), random.integers(0, 9, (50, 3)), rays(50)[1]
    upper = lower + random.integers(0, 3, (200, 3))
    bvh = lc.Bvh(device, lower + 1, upper + 5)
    bvh.lower.copy_from(lower), bvh.upper.copy_from(upper), bvh.refit()
    overlaps = ((lower <= first[:, None] + 2) & (upper >= first[:, None])).all(2)
    near, far = np.sort([(x - first[:, None] - 0.25) / second[:, None] for x in (lower, upper)], 0)
    expected = overlaps + 2 * (near.max(2).clip(0) <= far.min(2))
    np.testing.assert_array_equal(each_point(bvh, search, "200i4", first, second), expected)


def test_arrays_as_users_have_them(device):
    vertices, triangles = soup(50, size=0.3)
    expected = traced(lc.Mesh(device, vertices, triangles), *rays(50))
    wide = np.concatenate([vertices, vertices], 1).astype(">f8")
    given = [(vertices.tolist(), triangles.tolist()), (wide[:, :3], np.asfortranarray(triangles, "u2"))]
    given += [(device.from_numpy(vertices), device.from_numpy(triangles, lc.int3))]
    for pair in given:
        assert traced(lc.Mesh(device, *pair), *rays(50)).tobytes() == expected.tobytes()


def test_bad_input(device):
    (vertices, triangles), mesh = cube(), lc.Mesh(device, *cube())
    holed = np.where(np.arange(8)[:, None] == 5, np.nan, vertices)
    for error, text, make in [
        (ValueError, "vertex 5", lambda: lc.Mesh(device, holed, triangles)),
        (ValueError, "finite in f32", lambda: lc.Mesh(device, np.float64(vertices) * 1e300, triangles)),
        (IndexError, "there are 8 vertices", lambda: lc.Mesh(device, vertices, triangles + 1)),
        (IndexError, "triangle 0", lambda: lc.Mesh(device, vertices, triangles + 2**32)),
        (TypeError, "integers", lambda: lc.Mesh(device, vertices, triangles * 1.0)),
        (ValueError, r"\(n, 3\), not \(3, 8\)", lambda: lc.Mesh(device, vertices.T, triangles)),
        (ValueError, "read-only", lambda: mesh.triangles.fill(99)),
        (AttributeError, "copy_from", lambda: setattr(mesh, "vertices", vertices)),
        (ValueError, "a ray must be finite", lambda: traced(mesh, [[np.nan, 0, 0]], 1)),
        (ValueError, "have a direction", lambda: traced(mesh, [[0, 0, 0]], 0)),
        (ValueError, "t_min", lambda: traced(mesh, [[0, 0, 0]], 1, t_min=-1)),
        (ValueError, "last row", lambda: lc.Accel(device, [(mesh, placed(shift=1).T)])),
        (ValueError, "inverse", lambda: lc.Accel(device, [(mesh, placed(0))])),
        (TypeError, "pair", lambda: lc.Accel(device, [mesh])),
        (ValueError, "box 0", lambda: lc.Bvh(device, vertices + 1, vertices)),
    ]:
        with pytest.raises(error, match=text):
            make()


def test_pickles(device):
    mesh = lc.Mesh(device, *soup(60, size=0.3))
    for scene in (mesh, lc.Accel(device, [(mesh, placed(0.5)), (mesh, placed(shift=0.1))])):
        assert (
            traced(pickle.loads(pickle.dumps(scene)), *rays(50)).tobytes()
            == traced(scene, *rays(50)).tobytes()
        )
    assert [*pickle.loads(pickle.dumps(lc.Bvh(device, [[0, 0, 0]], [[1, 1, 1]]))).overlapping(0, 1)] == [0]


def test_on_the_host_and_the_python_device():
    vertices, triangles = soup(12, size=0.5)
    mesh, (origins, directions) = lc.Mesh(lc.Device("python"), vertices, triangles), rays(12)
    expected = crossings(vertices[triangles], origins, directions)[0].min(1)
    np.testing.assert_allclose(traced(mesh, origins, directions)["t"], expected, 1e-4)
    hits = [mesh.trace_closest(*ray) for ray in zip(origins, directions)]
    np.testing.assert_allclose([np.inf if hit is None else float(hit.t) for hit in hits], expected, 1e-4)


def test_in_a_jit_function(device):
    @lc.jit(device=device)
    def distances(mesh, origins, directions):
        out = np.full(len(origins), np.inf)
        for i in lc.prange(len(origins)):
            if (hit := mesh.trace_closest(origins[i], directions[i])) is not None:
                out[i] = hit.t
        return out

    mesh = lc.Mesh(device, *soup(100))
    np.testing.assert_allclose(distances(mesh, *rays(200)), traced(mesh, *rays(200))["t"], 1e-5)
    assert "compiled whole" in distances.explain(mesh, *rays(200))


@lc.kernel
def add_up_hits(scene, origins, directions, loss):
    i = lc.dispatch_id().x
    if (hit := scene.trace_closest(origins[i], directions[i])) is not None:
        loss[0] += hit.t + hit.barycentrics.x * hit.barycentrics.y + hit.normal.z


def test_gradients_by_vertices_transforms_and_rays(device):
    def loss_of(vertices, matrix, origins, directions):
        corners = (vertices @ matrix[:3, :3].T + matrix[:3, 3])[triangles]
        t, u, v = crossings(corners, origins, directions)
        at = np.arange(len(t)), t.argmin(1)
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])[at[1]]
        return (t[at] + u[at] * v[at] + normals[:, 2] / np.linalg.norm(normals, axis=1)).sum()

    (vertices, triangles), (origins, directions) = blob(2), rays(20)
    values = [*map(np.float64, (vertices, placed(np.array([2, 3, 2.5]), 0.2), origins, directions))]
    mesh, loss = lc.Mesh(device, vertices, triangles), device.create_buffer(lc.f32, 1)
    accel, given = (
        lc.Accel(device, [(mesh, values[1])]),
        [device.from_numpy(x, lc.float3) for x in values[2:]],
    )
    command = add_up_hits(accel, *given, loss).dispatch(20)  # bound before the tape begins
    with lc.Tape() as tape:
        device.run(command)
    for at, found in enumerate(tape.gradient(loss, [mesh.vertices, accel.transforms, *given])):
        step = np.random.default_rng(at).normal(size=values[at].shape) * 1e-6
        up, down = (loss_of(*values[:at], values[at] + sign * step, *values[at + 1 :]) for sign in (1, -1))
        assert (found.numpy() * step).sum() == pytest.approx((up - down) / 2, rel=2e-3)


@pytest.mark.parametrize("is_new", [False, True])
def test_a_gradient_through_a_refit_or_a_build(device, is_new):
    @lc.kernel
    def grow(rest, size, vertices):
        vertices[lc.dispatch_id().x] = rest[lc.dispatch_id().x] * size[0]

    @lc.kernel
    def measure(mesh, loss):
        loss[0] = (
            mesh.closest_point((5, 0.1, 0.2)).distance + 3 * mesh.trace_closest((0, 0.1, 0), (0, 0, 1)).t
        )

    mesh, size, loss = (
        lc.Mesh(device, *cube(2)),
        device.from_numpy([2], lc.f32),
        device.create_buffer(lc.f32, 1),
    )
    rest = device.from_numpy(cube(2)[0], lc.float3)
    with lc.Tape() as tape:
        device.run(grow(rest, size, mesh.vertices).dispatch(len(rest)))
        mesh = lc.Mesh(device, mesh.vertices, mesh.triangles) if is_new else mesh.refit() or mesh
        device.run(measure(mesh, loss).dispatch(1))
    assert (loss[0], tape.gradient(loss, size)[0]) == (9, pytest.approx(2))


def test_a_search_has_a_core_to_itself_unless_told_otherwise():
    def body(mesh, out):
        out[lc.dispatch_id().x] = mesh.trace_any((0, 0, lc.dispatch_id().x / 8), (1, 0, 0))

    mesh, out = lc.Mesh(lc.Device("cpu"), *cube()), np.zeros(64, bool)
    for width, text in ((None, "a thread at a time"), (4, "4 threads in lockstep")):
        command = lc.kernel(simd_width=width)(body)(mesh, out).dispatch(64)
        mesh.device.run(command)
        assert text in command.explain() and out.tolist() == [True] * 9 + [False] * 55


@lc.func
def distance_to(mesh, origin):
    hit = mesh.trace_closest(origin, (1, 1, 1))
    return -1.0 if hit is None else hit.t


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_export():
    mesh = lc.Mesh(lc.Device("cpu"), *cube(3))
    assert [call(distance_to, mesh, lc.float3(x, 0, 0)) for x in (0.25, 2)] == [pytest.approx(0.75), -1]


def test_a_derivative_of_a_function():
    mesh = lc.Mesh(lc.Device("cpu"), np.eye(3), [[0, 1, 2]])
    np.testing.assert_allclose(lc.grad(distance_to, 1)(mesh, lc.float3(0)), -1 / 3, 1e-6)


@pytest.mark.parametrize("element", [lc.f32, lc.f64, lc.double3])
def test_a_new_mesh_passes_its_gradient_on(compiled_device, element):
    @lc.kernel
    def depth(mesh, loss):
        loss[0] = mesh.trace_closest((1, 1, 5), (0, 0, -1)).t

    corners = compiled_device.from_numpy([[0, 0, 0], [4, 0, 0], [0, 4, 1]], element)
    loss = compiled_device.create_buffer(lc.f32, 1)
    with lc.Tape() as tape:
        mesh = lc.Mesh(compiled_device, corners, [[0, 1, 2]])
        compiled_device.run(depth(mesh, loss).dispatch(1))
    for gradient in tape.gradient(loss, [corners, mesh.vertices]):
        np.testing.assert_allclose(gradient.numpy()[:, 2], [-0.5, -0.25, -0.25], atol=1e-6)


def test_trimeshs_own_arrays_are_copied():
    box, cpu = pytest.importorskip("trimesh").creation.box(), lc.Device("cpu")
    assert np.array_equal(lc.Mesh(cpu, box.vertices, box.faces).vertices.numpy(), box.vertices)
    assert len(lc.HashGrid(cpu, box.vertices, 1)) == 8
    with pytest.raises(TypeError, match="mask"):
        lc.Mesh(cpu, box.vertices, np.ma.masked_equal(np.array(box.faces), 3))
