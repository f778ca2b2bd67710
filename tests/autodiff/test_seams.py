"""Functions that are computed piecewise, at the points where their pieces meet.

The oracle is CPython or NumPy, on both sides of the point. It also confirms that a derivative exists.
"""

import cmath
import math

import numpy as np
import pytest

import luisa_lang as lc

STEP = 1e-4
DIRECTION = (1.0, -0.75)


def of_complex(function):
    """Both parts of the result, as one number. Complex numbers need NumPy's rules."""

    def real_function(x, y):
        z = function(complex(x, y))
        return z.real + 3 * z.imag

    return lc.vectorize(real_function)


def of_array(function):
    return lc.vectorize(lambda x, y: function(np.array([x, y, 0.0, x + 1, -1.0])))


def ray(x, y):
    return lc.normalize(lc.double2(x, y - 1))


UP = lc.double2(0, 1)

# Each has a function of two numbers, points, and how many derivatives it has there.
SEAMS = {
    "logaddexp": (np.logaddexp, [(0, 0), (2, 2), (-30, -30)], 2),
    "softplus": (lambda x, y: np.logaddexp(0, -x) * y, [(0, 1)], 2),
    "logaddexp of -inf": (lambda x, y: np.logaddexp(-np.inf, x * y), [(0, 1)], 2),
    "sinc": (lambda x, y: np.sinc(x) * y, [(0, 1), (1e-12, 1), (0.5 / math.pi, 1), (1, 1)], 2),
    "hypot": (math.hypot, [(0, 2), (-2, 0), (1, 1)], 2),
    "hypot of three": (lambda x, y: math.hypot(x, y, 2) + math.hypot(3, x, y), [(0, 0), (0, 1)], 2),
    "dist": (lambda x, y: math.dist((x, y, 1), (0, 0, 3)), [(0, 0)], 2),
    "np.hypot": (np.hypot, [(0, 2), (-2, 0)], 2),
    "atan2": (math.atan2, [(0, 1), (1, 0), (-1, 0), (1, -1)], 2),
    "modf": (lambda x, y: math.modf(x)[0] * y + math.modf(x)[1], [(0, 2), (-0.0, 2), (-1.5, 2)], 2),
    "remainder": (math.remainder, [(0, 2), (-0.0, -2), (4, 2), (-2, 2), (2.5, -2)], 2),
    "fmod": (lambda x, y: math.fmod(x, y) + np.fmod(x, y), [(0, 2), (-0.0, 2)], 2),
    "frexp and ldexp": (lambda x, y: math.ldexp(*math.frexp(x)) * math.ldexp(y, 3), [(0, 1), (1, 0)], 2),
    "round": (lambda x, y: round(x, 1) * y + np.round(x, 1), [(0, 1), (0.1, 1)], 2),
    "fsum": (lambda x, y: math.fsum([x, y, x * y]), [(0, 0), (1, 1), (1, -1)], 2),
    "copysign": (math.copysign, [(2, -1), (-2, -1)], 2),
    "sign": (lambda x, y: (lc.sign(x) + np.sign(x) + np.heaviside(x, 0.5)) * y, [(1, 0), (-1, 0)], 2),
    "extrema of equals": (
        lambda x, y: min(x, x) + lc.max(y, y) + np.maximum(x, x) * np.fmin(y, y), [(0, 0), (1, 2)], 2,
    ),
    "clamp": (lambda x, y: lc.clamp(x, -1, y) + np.clip(x, -1, y) + lc.saturate(x + 0.5), [(0, 1)], 2),
    "smoothstep": (lambda x, y: lc.smoothstep(y, 2, x), [(0, 0), (2, 0), (1, 0)], 1),
    "lerp": (lambda x, y: lc.lerp(y, y * y, x), [(0, 2), (1, 2)], 2),
    "fract": (lambda x, y: lc.fract(x) * y, [(-0.5, 0)], 2),
    "length": (lambda x, y: lc.length(lc.double3(x, y, 1)) + lc.distance(lc.double2(x, y), UP), [(0, 0)], 2),
    "refract": (lambda x, y: sum(lc.refract(ray(x, y), UP, 1.5) + lc.reflect(ray(x, y), UP)), [(0, 0)], 2),
    "faceforward": (lambda x, y: sum(lc.faceforward(ray(x, y), UP)), [(0, 0)], 2),
    "whole powers": (lambda x, y: x**0 + x**1 + x**2 * y + x**3 + y**6 + y**7.0, [(0, 0), (-1, -1)], 2),
    "run-time powers": (lambda x, y: x ** float(round(y)), [(0, 0), (0, 1), (0, 2), (0, 3), (-2, 3)], 2),
    "powers": (lambda x, y: x**y + lc.pow(x, y) + np.float_power(x, y), [(1, 0), (1, 1), (2, 0.5)], 2),
    "powers of zero": (lambda x, y: lc.pow(x * x, y), [(0, 2)], 2),
    "roots and inverses": (lambda x, y: x**0.5 * y**-1, [(1, -1)], 2),
    "odd functions": (lambda x, y: math.asinh(x) + math.tanh(y) + math.erf(x) + math.expm1(y), [(0, 0)], 2),
    "gamma": (lambda x, y: math.lgamma(x) + math.gamma(y), [(-0.5, -1.5), (1, 2)], 2),
    "complex root": (of_complex(cmath.sqrt), [(4, 0), (4, -0.0), (0, 2), (-0.0, -2), (-1, 1)], 2),
    "complex quotient": (of_complex(lambda z: (2 + 1j) / z), [(1, 1), (1, -1), (0, 2), (2, 0)], 2),
    "complex size": (of_complex(lambda z: abs(z) + cmath.log(z)), [(2, 0), (0, 2)], 2),
    "complex whole power": (of_complex(lambda z: z**2 + z**1), [(0, 0)], 2),
    "complex run-time power": (
        of_complex(lambda z: z ** (1.0 + (z.real > 9)) + z ** (2.0 + (z.real > 9))), [(0, 0), (1, 0)], 2,
    ),
    "norm and variance": (of_array(lambda a: np.linalg.norm(a) + np.var(a) + np.std(a)), [(0, 0)], 2),
}  # fmt: skip


def slopes(f, point):
    """By central differences, after checking that both sides agree."""
    found = []
    for unit in np.eye(2):
        low, middle, high = (float(f(*map(float, point + n * STEP * unit))) for n in (-1, 0, 1))
        assert high - middle == pytest.approx(middle - low, abs=1e-2 * STEP), "there is a kink"
        found.append((high - low) / (2 * STEP))
    return np.array(found)


@pytest.mark.no_ptx
@pytest.mark.parametrize(("f", "points", "order"), SEAMS.values(), ids=SEAMS)
@pytest.mark.slow
def test_derivatives_at_a_seam(compiled_device, f, points, order):
    gradient = lc.grad(f, (0, 1))

    @lc.kernel
    def derive(points, out):
        i = lc.dispatch_id().x
        at = points[i, 0], points[i, 1]
        out[i, 0] = gradient(*at)
        out[i, 1] = lc.jvp(f, at, (1, 0))[1], lc.jvp(f, at, (0, 1))[1]
        out[i, 2] = lc.vjp(gradient, at, DIRECTION)[1]
        out[i, 3] = lc.jvp(gradient, at, DIRECTION)[1]

    points, oracle = np.array(points, float), getattr(f, "py_func", f)
    out = compiled_device.create_buffer(lc.double2, (len(points), 4))
    compiled_device.run(derive(compiled_device.from_numpy(points), out).dispatch(len(points)))
    for point, found in zip(points, out.numpy()):
        error = 1e-6 if order == 2 else STEP  # of the differences
        np.testing.assert_allclose(found[:2], [slopes(oracle, point)] * 2, 1e-6, error, err_msg=f"at {point}")
        if order == 2:
            low, high = (slopes(oracle, point + n * STEP * np.array(DIRECTION)) for n in (-1, 1))
            second = (high - low) / (2 * STEP)
            np.testing.assert_allclose(found[2:], [second] * 2, 1e-4, 1e-4, err_msg=f"second, at {point}")


@pytest.mark.parametrize(
    ("f", "point", "slope"),
    [
        (lambda x: round(x, 1), 0.15, 0),  # scaling makes it look like a tie
        (lambda x: math.modf(x)[0], -2.0, 1),
        (np.sinc, lc.f32(1e-4), -(math.pi**2) / 3 * 1e-4),
        (lambda x: math.hypot(x, x, x), 1e200, math.sqrt(3)),
    ],
)
def test_where_differences_cannot_tell(f, point, slope):
    backward, forward = lc.grad(lambda x, y: f(x) + y, (0, 1))(point, point)[0], lc.jvp(f, (point,), (1,))[1]
    assert [float(backward), float(forward)] == pytest.approx([slope] * 2, rel=1e-5)


def test_a_logistic_loss_on_a_tape_has_a_gradient_at_zero():
    weights = np.zeros(3)
    with lc.Tape() as tape:
        losses = lc.vectorize(lambda w: np.logaddexp(0, -w))(weights)
    assert tape.gradient(losses, weights, seed=1).numpy().tolist() == [-0.5] * 3
