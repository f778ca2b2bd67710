"""The graphics tools give the host's answers in `@lc.jit`, in exported C++ and on a tape."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import luisa_lang as lc
from tests.support import cpp_runner

WEIGHTS = [[1, 0, 2], [0, 5, 1]]


def shade(sky, p, i):
    """It uses every tool."""
    u = lc.float2(lc.sobol(i, 0, 7), lc.sobol(i, 200 + i))
    q = lc.Quaternion().slerp(lc.Quaternion.from_axis_angle(p, 0.5), u.x)
    m = lc.look_at(p, (0, 0, -9)) @ lc.translation(p) @ lc.rotation(q) @ lc.scaling(2)
    frame = lc.Frame(lc.transform_normal(m, p))
    v = frame.to_world(lc.transform_vector(m, p)) + lc.offset_ray_origin(p, frame.normal)
    weight = sky.probability(sky.sample(u.y)) + sky.density(sky.sample_point(u)) + sky.total
    return lc.transform_point(lc.perspective(1, 1, 1, 9), v).x + lc.noise((p[0], p[1])) * weight


@lc.kernel
def shade_all(sky, points, out):
    i = lc.dispatch_id().x
    out[i] = shade(sky, points[i], i)


@pytest.fixture(scope="module")
def case():
    sky = lc.Distribution(lc.Device("cpu"), WEIGHTS)
    points = np.random.default_rng(0).normal(size=(4, 3))
    return sky, points, [float(shade(sky, p, i)) for i, p in enumerate(points)]


def test_in_jit(case):
    @lc.jit
    def run(sky, points):
        out = np.zeros(len(points))
        for i in lc.prange(len(points)):
            out[i] = shade(sky, points[i], i)
        return out

    sky, points, wanted = case
    assert_allclose(run(sky, points), wanted, rtol=1e-5)
    lc.Compiler("cpp").compile(run, (sky, points))  # which refuses what does not compile whole


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_in_exported_code(case):
    sky, points, wanted = case
    out = np.zeros(len(points))
    cpp_runner.run_dispatch(shade_all, (sky, lc.view(points, lc.double3), out), len(points))
    assert_allclose(out, wanted, rtol=1e-5)


def test_on_a_tape(case, compiled_device):
    host_sky, points, wanted = case
    sources, out = compiled_device.from_numpy(points, lc.double3), compiled_device.create_buffer(lc.f64, 4)
    sky = lc.Distribution(compiled_device, WEIGHTS)
    with lc.Tape() as tape:
        compiled_device.run(shade_all(sky, sources, out).dispatch(4))
    gradient = tape.gradient(out, sources, seed=1).numpy()
    assert_allclose(out.numpy(), wanted, rtol=1e-5)
    slopes = [
        (shade(host_sky, points[0] + h, 0) - shade(host_sky, points[0] - h, 0)) / 2e-6
        for h in np.eye(3) * 1e-6
    ]
    assert_allclose(gradient[0], np.array(slopes, float), rtol=1e-5)
