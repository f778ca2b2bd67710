"""Small linear algebra, against NumPy and finite differences."""

import functools

import numpy as np
import pytest

import luisa_lang as lc

KINDS = {"f4": lc.f32, "f8": lc.f64}


def cases(quick, *others):
    return [*quick, *(pytest.param(*case, marks=pytest.mark.exhaustive) for case in others)]


SIZES = cases([(3, "f4"), (5, "f8")], (1, "f4"), (2, "f4"), (2, "f8"), (3, "f8"), (4, "f4"), (9, "f4"))


def compound(array, dtype="f8"):
    shape = np.shape(array)
    return (lc.Matrix if len(shape) == 2 else lc.Vector)[(KINDS[dtype], *shape)](np.asarray(array, dtype))


@functools.cache
def kernel_for(*key):
    """Tests share compiled code, but one kernel for all of them would warn of its many versions."""
    return lc.kernel(apply)


def apply(function, sources, outputs):
    i = lc.dispatch_id().x
    results = function(*[source[i] for source in sources])
    for out, result in zip(outputs, results if isinstance(results, tuple) else (results,), strict=True):
        out[i] = result


def launch(device, function, *stacks):
    """The results for each matrix or vector, in f64. The host's call gives their types."""
    firsts = [compound(stack[0], stack.dtype.str[1:]) for stack in stacks]
    examples = function(*firsts)
    examples = examples if isinstance(examples, tuple) else (examples,)
    sources = [device.from_numpy(stack, type(first)) for stack, first in zip(stacks, firsts, strict=True)]
    outputs = [device.create_buffer(type(example), len(stacks[0])) for example in examples]
    device.run(kernel_for(function, type(firsts[0]))(function, sources, outputs).dispatch(len(stacks[0])))
    return [out.numpy().astype("f8") for out in outputs]


def count_for(device):
    return 1 if device.name == "python" else 200


def orthogonal(rng, count, n):
    return np.linalg.qr(rng.normal(size=(count, n, n)))[0]


def hard_symmetric(n, dtype, count):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    q, plain = orthogonal(rng, count, n), rng.normal(size=(count, n, n))
    spectra = [np.ones(n), np.arange(n) // 2, np.arange(n) == 0, (-1) ** np.arange(n)]
    spectra += [1 + 10 ** rng.uniform(-16, 0, (count, 1, n)), 10 ** rng.uniform(-20, 0, (count, 1, n))]
    grades = 10 ** rng.uniform(-8, 8, (count, n, 1))
    sorts = [plain, plain * (info.max / 100), plain * (info.tiny * 1e8), plain * grades * grades.mT]
    sorts += [plain * np.eye(n), plain * 0, np.round(plain), *(q * w @ q.mT for w in spectra)]
    stack = np.concatenate(sorts)
    return (stack / 2 + stack.mT / 2).astype(dtype)


def scale_of(stack, axis=(1, 2)):
    scale = abs(stack.astype("f8")).max(axis, keepdims=True)
    return np.where(scale > 0, scale, 1)


@pytest.mark.parametrize(("n", "dtype"), SIZES)
def test_eigh(device, n, dtype):
    m = hard_symmetric(n, dtype, count_for(device))
    w, v = launch(device, lc.eigh, m)
    scale, tolerance = scale_of(m), 8 * n * np.finfo(dtype).eps
    assert (w[:, 1:] >= w[:, :-1]).all()
    assert abs(w / scale[:, 0] - np.linalg.eigvalsh(m / scale)).max() < 2 * tolerance
    assert abs(v.mT @ v - np.eye(n)).max() < tolerance
    assert abs(v * (w[:, None] / scale) @ v.mT - m / scale).max() < tolerance


@pytest.mark.parametrize(("n", "dtype"), SIZES)
def test_solve(device, n, dtype):
    rng, count = np.random.default_rng(1), count_for(device)
    plain = orthogonal(rng, count, n) * 10 ** rng.uniform(-2, 0, (count, 1, n)) @ orthogonal(rng, count, n)
    permutations = np.eye(n)[rng.permuted(np.tile(np.arange(n), (count, 1)), axis=1)]
    a = np.concatenate([plain, permutations, permutations + 1e-20 * plain] * 2)
    rows = np.where(
        np.arange(len(a))[:, None, None] < len(a) // 2, 1, 2.0 ** rng.integers(-50, 50, (len(a), n, 1))
    )
    a, b = a.astype(dtype).astype("f8"), rng.normal(size=(len(a), n, 2)).astype(dtype).astype("f8")
    (x,) = launch(device, lc.solve, (a * rows).astype(dtype), (b * rows).astype(dtype))
    expected = np.linalg.solve(a, b)
    assert (abs(x - expected) / scale_of(expected)).max() < 200 * n * np.finfo(dtype).eps


@pytest.mark.parametrize(("n", "dtype"), [case for case in SIZES if getattr(case, "values", case)[0] > 1])
def test_a_singular_system_gives_nan(device, n, dtype):
    rng, count = np.random.default_rng(2), 5 * count_for(device)
    whole = rng.integers(-9, 10, (count, n, n - 1)) @ rng.integers(-9, 10, (count, n - 1, n))
    rounded = rng.normal(size=(count, n, n - 1)) @ rng.normal(size=(count, n - 1, n))
    a = np.concatenate([whole, rounded, np.zeros((1, n, n))]).astype(dtype)
    assert np.isnan(launch(device, lc.solve, a, np.ones((len(a), n, 2), dtype))).all()


@pytest.mark.parametrize(("n", "dtype"), SIZES)
def test_cholesky(device, n, dtype):
    rng, count = np.random.default_rng(3), 4 * count_for(device)
    q, grades = orthogonal(rng, count, n), 2.0 ** rng.integers(-30, 30, (count, n, 1))
    m = q * 10 ** rng.uniform(-2, 0, (count, 1, n)) @ q.mT
    m = (m + m.mT).astype(dtype)
    (lower,) = launch(device, lc.cholesky, (m * grades * grades.mT).astype(dtype))
    assert abs(lower / grades - np.linalg.cholesky(m.astype("f8"))).max() < 50 * np.finfo(dtype).eps
    indefinite = np.concatenate([q * (np.arange(n) - 0.5) @ q.mT, 0 * q]).astype(dtype)
    assert np.isnan(launch(device, lc.cholesky, indefinite)).all()


@pytest.mark.parametrize(
    ("shape", "dtype"),
    cases([((3, 3), "f4"), ((6, 2), "f8"), ((2, 3), "f8")], ((1, 1), "f4"), ((4, 3), "f4"), ((7, 7), "f8")),
)
def test_qr(device, shape, dtype):
    rng, count, info = np.random.default_rng(4), count_for(device), np.finfo(dtype)
    plain = rng.normal(size=(count, *shape))
    sorts = [plain, plain * (info.max / 100), plain * (info.tiny * 1e8), plain * 0, np.round(plain / 2)]
    sorts += [plain[:, :, :1] * plain[:, :1], plain * 10 ** rng.uniform(-15, 15, (count, 1, shape[1]))]
    m = np.concatenate(sorts).astype(dtype)
    q, r = launch(device, lc.qr, m)
    scale, tolerance = scale_of(m, 1), 8 * max(shape) * info.eps
    assert abs(q.mT @ q - np.eye(min(shape))).max() < tolerance
    assert abs(q @ (r / scale) - m / scale).max() < tolerance
    assert np.array_equal(r, np.triu(r)) and (r.diagonal(0, 1, 2) >= 0).all()
    expected = np.linalg.qr(m[:count].astype("f8")).R
    assert np.allclose(
        r[:count], expected * np.sign(expected.diagonal(0, 1, 2))[..., None], atol=100 * tolerance
    )


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_number_that_is_not_finite_spoils_the_whole_result(device, bad):
    m = np.tile(np.eye(3, dtype="f4"), (9, 1, 1))
    m.reshape(9, 9)[range(9), range(9)] = bad
    results = [x for function in (lc.eigh, lc.cholesky, lc.qr) for x in launch(device, function, m)]
    results += launch(device, lc.solve, m, np.ones((9, 3, 2), "f4"))
    assert all(np.isnan(result).all() for result in results)


def test_a_matrix_that_is_not_symmetric_is_refused(device):
    m = np.float32([np.eye(3), np.tril(np.ones((3, 3)))])
    for function in (lc.eigh, lc.cholesky):
        with pytest.raises(ValueError, match="takes a symmetric matrix"):
            launch(device, function, m)


def small_functions(a, b):
    return lc.diag(a), lc.diag(a[0]), abs(a), lc.abs(b), lc.Vector[lc.f64, 1](lc.ddot(a, b))


def test_diag_abs_and_ddot(device):
    a, b = np.random.default_rng(5).normal(size=(2, 1, 3, 2))
    expected = np.diag(a[0]), np.diag(a[0, :, 0]), abs(a), abs(b), (a * b).sum()
    for got, wanted in zip(launch(device, small_functions, a, b), expected, strict=True):
        assert np.allclose(got, wanted, rtol=1e-14)


def test_integers_and_mixed_types_are_promoted():
    a = lc.Matrix[lc.i32, 2, 2].from_rows([0, 2], [4, 0])
    assert repr(lc.solve(a, lc.int2(1, 1))) == "float2(0.25, 0.5)"
    assert repr(lc.solve(lc.float2x2(a), lc.double2(1, 1))) == "double2(0.25, 0.5)"
    assert repr(lc.eigh(lc.diag(lc.int2(3, -1)))[0]) == "float2(-1.0, 3.0)"


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: lc.eigh(np.eye(2)), "square lc.Matrix"),
        (lambda: lc.cholesky(compound(np.ones((3, 2)))), "square lc.Matrix"),
        (lambda: lc.qr(lc.Matrix[lc.f16, 2, 2](1)), "f32 or f64"),
        (lambda: lc.solve(lc.float2x2(1), lc.float3()), "2 rows, not 3"),
        (lambda: lc.solve(lc.float2x2(1), 1.0), "a vector or a matrix"),
        (lambda: lc.ddot(lc.float2x2(), lc.float3x3()), "of one shape"),
        (lambda: lc.diag(1.0), "a vector or a matrix"),
    ],
)
def test_mistakes(call, text):
    with pytest.raises(TypeError, match=text):
        call()


def test_in_jit():
    @lc.jit
    def summaries(stack):
        out = np.empty((len(stack), 4))
        for i in range(len(stack)):
            m = lc.double2x2(stack[i])
            out[i, 0], out[i, 1] = lc.eigh(m)[0][1], lc.solve(m, lc.diag(m))[0]
            out[i, 2], out[i, 3] = lc.cholesky(m)[1, 0], lc.ddot(abs(lc.qr(m)[1]), m)
        return out

    m = np.array([[2.0, -1], [-1, 3]])
    expected = np.linalg.eigvalsh(m)[1], np.linalg.solve(m, np.diag(m))[0], np.linalg.cholesky(m)[1, 0]
    assert np.allclose(summaries(m[None]), [*expected, (abs(np.linalg.qr(m).R) * m).sum()])
    gradient = lc.grad(lambda stack: summaries(stack).sum())(m[None])
    assert np.allclose(gradient[0], differences(lambda m: summaries(m[None]).sum(), m), atol=1e-7)


# Derivatives


def differences(function, m):
    steps = 1e-6 * np.eye(m.size).reshape(-1, *m.shape)
    return np.reshape([(function(m + step) - function(m - step)) / 2e-6 for step in steps], m.shape)


def mixed(*parts):
    """A number that depends on each element in its own way."""
    columns = [column for part in parts for column in (part if isinstance(part, lc.Matrix) else [part])]
    return sum([lc.sin(x + k) for k, x in enumerate([x for column in columns for x in column])])


LOSSES = {
    "eigh": lambda m: mixed(*lc.eigh(m)),
    "solve": lambda m: mixed(lc.solve(m, m[0] * m[1] + 1)),
    "cholesky": lambda m: mixed(lc.cholesky(m)),
    "qr": lambda m: mixed(*lc.qr(m)),
    "symmetric function": lambda m: sum(lc.exp(lc.eigh(m)[0])),
    "single eigenvector": lambda m: mixed(lc.eigh(m)[1][2]),
}


@functools.cache
def both_modes(name):
    def derivatives(m, tangent):
        value, slope = lc.jvp(LOSSES[name], (m,), (tangent,))
        return lc.grad(LOSSES[name])(m), lc.double2(value, slope)

    return derivatives


def check_derivatives(device, name, points):
    """One launch takes each point and its neighbours, whose values give the differences."""
    points = np.array(points, "f8")
    shape, size = points.shape[1:], points[0].size
    units = np.eye(size).reshape(size, *shape)
    stack = points[:, None, None] + np.multiply.outer([0, 1e-6, -1e-6], units)
    kind = type(compound(points[0]))
    sources = [
        device.from_numpy(np.broadcast_to(x, stack.shape).reshape(-1, *shape), kind) for x in (stack, units)
    ]
    outputs = [device.create_buffer(element, len(sources[0])) for element in (kind, lc.double2)]
    device.run(kernel_for(name, kind)(both_modes(name), sources, outputs).dispatch(len(sources[0])))
    gradients, pairs = (out.numpy().reshape(len(points), 3, size, -1) for out in outputs)
    expected = (pairs[:, 1, :, 0] - pairs[:, 2, :, 0]) / 2e-6
    assert abs(gradients[:, 0, 0] - expected).max() < 1e-6
    assert abs(pairs[:, 0, :, 1] - expected).max() < 1e-6


@pytest.mark.parametrize(
    ("name", "n"),
    cases(
        [("eigh", 3), ("solve", 3), ("cholesky", 3)],
        *((name, n) for name in ("eigh", "solve", "cholesky", "qr") for n in (2, 5)),
    ),
)
def test_derivatives(compiled_device, name, n):
    plain = np.random.default_rng(6).normal(size=(n, n))
    laplacian = 2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)
    points = [plain @ plain.T + np.eye(n), np.diag(np.arange(n, 0, -1)), laplacian]
    check_derivatives(
        compiled_device,
        name,
        points + [plain + 2 * np.eye(n)[::-1], np.eye(n)[::-1]] * (name in ("solve", "qr")),
    )


@pytest.mark.parametrize("shape", [(3, 2), pytest.param((2, 3), marks=pytest.mark.exhaustive)])
def test_derivatives_of_qr(compiled_device, shape):
    plain = np.random.default_rng(7).normal(size=shape)
    check_derivatives(compiled_device, "qr", [plain, -np.eye(*shape), np.eye(*shape)[::-1]])
    with pytest.raises(ValueError, match="linearly dependent"):
        check_derivatives(compiled_device, "qr", [np.ones(shape)])


def test_derivatives_at_repeated_eigenvalues(compiled_device):
    (q,) = orthogonal(np.random.default_rng(8), 1, 3)
    pairs = [np.diag([1, 1, 2]), q * [1, 1, 2] @ q.T]
    check_derivatives(compiled_device, "symmetric function", [np.eye(3), *pairs])
    check_derivatives(compiled_device, "single eigenvector", pairs)
    with pytest.raises(ValueError, match="its eigenvalue is repeated"):
        check_derivatives(compiled_device, "eigh", pairs[1:])


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["eigh", "solve", "cholesky", "qr"])
def test_second_derivatives(name):
    m, tangent = np.array([[2, 0.5], [0.5, 1]]), np.array([[1, 0.3], [0.3, -1]])
    gradient = lc.grad(LOSSES[name])
    ahead, behind = (np.asarray(gradient(compound(m + step * tangent))) for step in (1e-6, -1e-6))
    assert np.allclose(lc.jvp(gradient, (compound(m),), (compound(tangent),))[1], (ahead - behind) / 2e-6)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["solve", "cholesky"])
def test_a_result_of_nan_has_a_gradient_of_nan(name):
    assert np.isnan(lc.grad(LOSSES[name])(compound(np.ones((2, 2))))).all()
