"""Quaternions, transforms, frames and ray offsets, against SciPy, NumPy and their defining properties."""

import math
import pickle

import cloudpickle
import numpy as np
import pytest
from numpy.testing import assert_allclose

import luisa_lang as lc

Q = lc.Quaternion
PRECISIONS = pytest.mark.parametrize(("kind", "error"), [(lc.f32, 3e-6), (lc.f64, 1e-14)])
AXES = np.vstack([np.eye(3), -np.eye(3)])


@pytest.fixture
def Rotation():
    return pytest.importorskip("scipy.spatial.transform").Rotation


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def units(v):
    return v / np.linalg.norm(v, axis=-1, keepdims=True)


def check_gradient(function, *points):
    """Against central differences on the host, which compile nothing."""
    gradient = lc.grad(function)
    for p in points:
        slopes = [float(function(p + h) - function(p - h)) / 2e-6 for h in map(lc.double4, np.eye(4) * 1e-6)]
        assert_allclose(gradient(p), slopes, rtol=1e-6, atol=1e-8)


@PRECISIONS
def test_quaternions_agree_with_scipy(each, device, Rotation, kind, error):
    def compute(a, b, v):
        p, q = Q.from_rotation_vector(a), Q.from_axis_angle(b * 1e-25, lc.length(b))
        again = Q.from_matrix(lc.translation(v) @ lc.rotation(p) @ lc.scaling((2, 3, 4)))
        return lc.Matrix[kind, 3, 6](
            (p * 3).rotate(v),
            (p * q).to_matrix() @ v,
            (2 * p).inverse().rotate(v),
            again.rotate(v),
            (q.conjugate() * p.slerp(-q, 0.3)).to_rotation_vector(),
            lc.transform_vector(lc.rotation(b, 0.7), v),
        )

    a = np.vstack([normal(8, 3), AXES[:3] * math.pi, units(normal(4, 3)) * [[0], [1e-9], [0.0316], [0.0317]]])
    b, v = normal(len(a), 3, seed=1), units(normal(len(a), 3, seed=2))
    b[-3:] = a[-3:] * 2
    p, q = Rotation.from_rotvec(a), Rotation.from_rotvec(b)
    blend = p * Rotation.from_rotvec(0.3 * (p.inv() * q).as_rotvec())
    wanted = [p.apply(v), (p * q).apply(v), p.inv().apply(v), p.apply(v), (q.inv() * blend).as_rotvec()]
    wanted.append(Rotation.from_rotvec(0.7 * units(b)).apply(v))
    columns = (device.from_numpy(x, lc.Vector[kind, 3]) for x in (a, b, v))
    assert_allclose(each(compute, *columns, out=lc.Matrix[kind, 3, 6]), np.stack(wanted, -1), atol=error)


@PRECISIONS
def test_between_turns_one_direction_into_another_even_if_opposite(kind, error):
    vector = lc.Vector[kind, 3]
    for a in [*AXES, *units(normal(3, 3))]:
        for b in (a, -3 * a, units(normal(3)), *(-a + 10.0**-k * normal(3) for k in (3, 6, 7, 12, 15))):
            q = Q.between(vector(a), vector(b))
            assert_allclose(q.rotate(vector(a)), units(b), atol=error)
            assert abs(lc.dot(q.xyz, vector(a))) < error  # so it is the smallest such rotation


def test_constructors_and_arithmetic():
    q = Q(1, 2, 3, 4)
    assert (
        q
        == Q((1, 2, 3, 4))
        == Q(lc.float3(1, 2, 3), 4)
        == Q(w=4, z=3, y=2, x=1)
        == Q(q)
        == Q(np.arange(1, 5))
    )
    assert Q() == Q.identity() == Q(0, 0, 0, 1)
    assert Q(1, 0, 0, 0) * Q(0, 1, 0, 0) == Q(0, 0, 1, 0)
    assert (q + q - q / 2, np.float32(2) * q) == (q * 1.5, q + q)
    assert (q.dot(q), Q(0, 3, 0, 4).length(), Q(0, 0, 0, 7).normalized()) == (30, 5, Q())
    alias = q
    q *= Q[lc.f64](0, 0, 0, 2)
    assert alias == Q(2, 4, 6, 8)


def test_precision_follows_the_arguments_and_stores_convert(device):
    assert type(Q.from_axis_angle((0, 0, 1), 0.1)) is type(Q[lc.f64]().astype(lc.f32)) is Q[lc.f32] is Q
    assert type(Q() * Q[lc.f64]()) is type(Q().slerp(Q(), lc.f64(1))) is Q[lc.f64]
    assert Q.from_axis_angle(lc.double3(0, 0, 1), 0.1).z == math.sin(0.05)
    assert type(lc.Frame(lc.double3(1))) is lc.Frame[lc.f64]
    assert (type(lc.scaling(2)), type(lc.translation(np.ones(3)))) == (lc.float4x4, lc.double4x4)

    @lc.kernel
    def spin(rotations, frames, step):
        q = Q[lc.f64]()
        for _ in range(len(rotations) * 4):
            q *= step
        rotations[0] = q
        frames[0] = lc.Frame(q.rotate((0, 1, 0)))

    rotations, frames = device.create_buffer(Q, 1), device.create_buffer(lc.Frame, 1)
    device.run(spin(rotations, frames, Q.from_axis_angle((1, 0, 0), math.pi / 8)).dispatch(1))
    assert_allclose(rotations[0].xyzw, [0.5**0.5, 0, 0, 0.5**0.5], atol=1e-6)
    assert_allclose(frames[0].normal, [0, 0, 1], atol=1e-6)


@pytest.mark.parametrize("module", [pickle, cloudpickle])
def test_pickles_name_public_paths(module):
    for value in (
        Q(1, 2, 3, 4),
        Q[lc.f64](0.1, 0, 0, 1),
        lc.Frame((1, 2, 3)),
        lc.Frame[lc.f64](),
        lc.look_at,
    ):
        data = module.dumps(value)
        assert pickle.loads(data) == value
        assert b"graphics" not in data


@pytest.mark.no_ptx
def test_derivatives_at_the_seams():
    def seams(p):
        v, t = p.xyz, p.w
        q = Q.from_axis_angle(lc.double3(1, 2, 3), 0.8)
        turned = Q.from_rotation_vector(v)
        half_turn = Q.from_matrix(lc.rotation(Q(1, 0, 0, 0) * turned))
        aligned = Q.between(lc.double3(0, 0, 1) + v, (0, 0, 1))
        return (q.slerp(q * turned, t) * half_turn * aligned).rotate((3, 1, 2)).x

    check_gradient(seams, *(lc.double4(v, 0.3) for v in ((0, 0, 0), (0.0316, 0, 0), (0.5, -1, 0.2))))


@pytest.mark.no_ptx
def test_the_second_derivative_of_slerp_between_equal_rotations():
    def real_part(angle):
        return Q().slerp(Q.from_axis_angle((0, 0, 1), angle), 0.5).w  # cos(angle / 4)

    assert lc.grad(lc.grad(real_part))(lc.f64(0)) == pytest.approx(-1 / 16, abs=1e-14)


@PRECISIONS
def test_transforms_agree_with_numpy(each, device, kind, error):
    def compute(m, v):
        return lc.Matrix[kind, 3, 4](
            lc.transform_point(m, v),
            lc.transform_point(m[:3, :], v),
            lc.transform_vector(m, v),
            lc.transform_normal(m * 1e-20, v),
        )

    m, v = normal(8, 4, 4) * 0.2 + np.eye(4), units(normal(8, 3, seed=1))
    m[::2, :3, 0] *= -1  # mirrors
    image = np.einsum("nij,nj->ni", m, np.c_[v, np.ones(8)])
    normals = units(np.einsum("nji,nj->ni", np.linalg.inv(m[:, :3, :3]), v))
    wanted = [image[:, :3] / image[:, 3:], image[:, :3], image[:, :3] - m[:, :3, 3], normals]
    columns = device.from_numpy(m, lc.Matrix[kind, 4, 4]), device.from_numpy(v, lc.Vector[kind, 3])
    assert_allclose(each(compute, *columns, out=lc.Matrix[kind, 3, 4]), np.stack(wanted, -1), atol=error)


def test_the_normal_of_a_flattened_surface():
    assert list(lc.transform_normal(lc.scaling((2, 3, 0)), (0.6, 0, 0.8))) == [0, 0, 1]


@pytest.mark.parametrize(("options", "nearest"), [({}, -1), ({"zero_to_one": True}, 0)])
def test_a_camera_maps_its_frustum_to_the_cube(each, device, options, nearest):
    def project(p, far):
        view = lc.look_at(lc.double3(1, 2, 3), (9, 2, 3), (5, 0, 2))  # so the world's -y is to the right
        return lc.transform_point(lc.perspective(math.pi / 2, 2, 1, far, **options) @ view, p)

    points = device.from_numpy([[2, 2, 3], [2, 0, 4], [11, 22, -7], [2, 2, 3], [1e15, 2, 3]], lc.double3)
    got = each(project, points, [10, 10, 10, math.inf, math.inf], out=lc.double3)
    assert_allclose(
        got, [[0, 0, nearest], [1, 1, nearest], [-1, -1, 1], [0, 0, nearest], [0, 0, 1]], atol=1e-13
    )


@pytest.mark.no_ptx
def test_derivatives_of_transforms_and_frames():
    def image(given):
        v, angle = given.xyz, given.w
        m = lc.look_at(v, (0, 0, 0)) @ lc.rotation(v, angle) @ lc.scaling(v) @ lc.translation(v)
        frame = lc.Frame(lc.transform_normal(m, v), v)
        p = lc.transform_point(lc.perspective(angle, 1.5, 0.1, math.inf) @ m, v)
        at_its_pole = lc.Frame(v - (1, 2, 0))
        return sum(frame.to_local(p) + at_its_pole.to_world(p))

    check_gradient(image, lc.double4(1, 2, -3, 0.7))


@PRECISIONS
def test_frames_are_right_handed_and_orthonormal(each, device, kind, error):
    def axes(n, v):
        plain, hinted = lc.Frame(n), lc.Frame(n, tangent=v)
        return lc.Matrix[kind, 3, 8](
            *(
                frame.to_world(axis)
                for frame in (plain, hinted)
                for axis in ((1, 0, 0), (0, 1, 0), (0, 0, 1))
            ),
            plain.to_world(plain.to_local(v)),
            hinted.to_local(v),
        )

    n = np.vstack([AXES, [1e-4, 0, -1], [1, 1, -0.0], normal(3, 3) * [[1e-30], [1], [1e30]]])
    v = units(normal(len(n), 3, seed=1))
    v[0], v[1], v[-2] = 0, n[1], units(units(n[-2]) + 1e-5)  # hints that say little or nothing
    columns = (device.from_numpy(x, lc.Vector[kind, 3]) for x in (n, v))
    got = np.array(each(axes, *columns, out=lc.Matrix[kind, 3, 8]))
    for basis in (got[..., :3], got[..., 3:6]):
        assert_allclose(basis @ basis.swapaxes(1, 2) - np.eye(3), 0, atol=error)
        assert_allclose(np.linalg.det(basis), 1, atol=error)
        assert_allclose(basis[..., 2], units(n), atol=error)
    assert_allclose(got[..., 6], v, atol=error)
    assert (got[:, 0, 7] > -error).all() and abs(got[:, 1, 7]).max() < error


@pytest.mark.parametrize("kind", [lc.f32, lc.f64])
def test_an_offset_origin_clears_its_triangle_and_little_more(compiled_device, kind):
    @lc.kernel
    def leave(triangles, out):
        i = lc.dispatch_id().x
        a, b, c = triangles[i]
        out[i] = lc.offset_ray_origin(0.2 * a + 0.3 * b + 0.5 * c, lc.cross(b - a, c - a))

    scale = 10.0 ** np.random.default_rng(0).uniform(-3, 6, (2000, 1, 1))
    corners = (scale * (normal(2000, 3, 1) + 0.01 * normal(2000, 3, 3, seed=1))).astype(np.dtype(kind))
    triangles = compiled_device.from_numpy(corners, lc.Matrix[kind, 3, 3])
    out = compiled_device.create_buffer(lc.Vector[kind, 3], 2000)
    compiled_device.run(leave(triangles, out).dispatch(2000))
    a, b, c = corners.astype("f8").transpose(2, 0, 1)
    height = ((out.numpy() - a) * units(np.cross(b - a, c - a))).sum(-1)
    assert (height > 0).all()
    assert (height < 200 * np.finfo(np.dtype(kind)).eps * (1 + np.linalg.norm(a, axis=-1))).all()


@pytest.mark.parametrize("n", [(0, 0.6, 0.8), (0, 0, 0)])
def test_the_derivative_of_an_offset_origin_is_that_of_the_position(n):
    p, weight = lc.float3(0, -5, 1e4), lc.float3(1, 2, 3)
    moved, (by_position, by_normal) = lc.vjp(lc.offset_ray_origin, (p, lc.float3(n)), weight)
    assert (list(by_position), list(by_normal)) == ([1, 2, 3], [0, 0, 0])
    assert lc.all(moved == p) == (not any(n))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Q(1, 2, 3), TypeError, "from_axis_angle"),
        (lambda: Q(1, 2, 3, 4, x=1), TypeError, "once each"),
        (lambda: Q[lc.i32], TypeError, "holds lc.f32 or lc.f64"),
        (lambda: Q() * lc.float3(), TypeError, r"q\.rotate\(v\)"),
        (lambda: Q().slerp(lc.float4(), 0), TypeError, "another lc.Quaternion"),
        (lambda: Q.from_matrix(np.eye(3)), TypeError, r"lc\.float3x3\(array\)"),
        (lambda: Q.from_matrix(lc.scaling(-1)), ValueError, "mirrors"),
        (lambda: Q.between((0, 0, 0), (1, 0, 0)), ValueError, "is zero"),
        (lambda: lc.rotation((0, 0, 0), 1), ValueError, "from_rotation_vector"),
        (lambda: lc.rotation((0, 0, 1)), TypeError, "an axis and an angle"),
        (lambda: lc.rotation(1, (0, 0, 1)), TypeError, "angle of a rotation must be a number"),
        (lambda: lc.translation(lc.float2()), TypeError, "3 components, not 2"),
        (lambda: lc.look_at((1, 1, 1), (1, 1, 1)), ValueError, "the same point"),
        (lambda: lc.look_at((1, 2, 3), (0, 0, 0), (0.1, 0.2, 0.3)), ValueError, "line of sight"),
        (lambda: lc.look_at((1, 2, 3), (0, 0, 0), (0, 0, 0)), ValueError, "line of sight"),
        (lambda: lc.perspective(45, 1, 1, 2), ValueError, "lc.radians"),
        (lambda: lc.perspective(1, 0, 1, 2), ValueError, "width over the height"),
        (lambda: lc.perspective(1, 1, 0, 2), ValueError, "0 < near < far"),
        (lambda: lc.transform_point(np.eye(4), (0, 0, 0)), TypeError, r"lc\.float4x4\(array\)"),
        (lambda: lc.Frame(1), TypeError, "vector of 3 numbers"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_bad_value_in_a_kernel_is_a_fault(each):
    with pytest.raises(ValueError, match="line of sight"):
        each(lambda x: lc.look_at((x, 1, 0), (0, 0, 0))[0, 0], [1.0, 0.0])
