"""Matrices and their decompositions, against NumPy in f64."""

import itertools

import numpy as np
import pytest

import luisa_lang as lc

SQUARE = [lc.float2x2, lc.float3x3, lc.double2x2, lc.double3x3]


def name(kind):
    return kind.__name__


@pytest.fixture
def matrices(device):
    """A buffer of matrices, given as on paper."""

    def make(papers, dtype="f8"):
        array = np.array(papers, dtype)
        return device.from_numpy(array, lc.Matrix[array.dtype, *array.shape[1:]])

    return make


def test_names_and_layout():
    for (family, code), n in itertools.product([("float", "f4"), ("double", "f8")], (2, 3, 4)):
        kind = getattr(lc, f"{family}{n}x{n}")
        assert kind is lc.Matrix[getattr(lc, family), n, n]
        assert np.dtype(kind) == np.dtype((code, (n, n))) and lc.sizeof(kind) == np.dtype(kind).itemsize
        assert np.array_equal(kind.identity(), np.eye(n))


def test_columns_come_first():
    m = lc.Matrix[lc.i32, 2, 3]((1, 4), (2, 5), (3, 6))
    assert np.asarray(m).tolist() == [[1, 2, 3], [4, 5, 6]]
    assert (list(m[1]), m[0, 2], len(m), str(m)) == ([2, 5], 3, 3, "((1, 4), (2, 5), (3, 6))")
    assert type(m)(np.asarray(m)) == m == type(m).from_rows([1, 2, 3], [4, 5, 6])


def test_single_rows_and_columns():
    row, column = lc.Matrix[lc.i32, 1, 3], lc.Matrix[lc.i32, 3, 1]
    assert np.asarray(row.from_rows((1, 2, 3)) @ column((4, 5, 6))).tolist() == [[32]]
    assert row(1, 2, 3) == row([[1], [2], [3]]) == row(np.array([[1, 2, 3]])) == lc.transpose(column(1, 2, 3))


def test_construction(each):
    def built(x):
        a, b = lc.float2(x, 2), lc.float2(3, 4)
        by_columns = [lc.float2x2(a, b), lc.float2x2(x, 2, 3, 4), lc.float2x2([(x, 2), (3, 4)])]
        by_rows = [lc.float2x2.from_rows(a, b), lc.mat2(a, b), lc.mat2(x, 2, 3, 4), lc.mat2([[x, 2], [3, 4]])]
        whole = [lc.float2x2(np.array([[1, 2], [3, 4]])), lc.double2x2(lc.mat2(a, b))]
        return [*by_columns, *by_rows, *whole, lc.float2x2(x * 5), lc.mat2(5), lc.float2x2(), lc.mat2()]

    wanted = [[[1, 3], [2, 4]]] * 3 + [[[1, 2], [3, 4]]] * 6 + [[[5, 0], [0, 5]]] * 2 + [[[0, 0], [0, 0]]] * 2
    assert each(built, [1], out=lc.Array[lc.float2x2, 13]) == [wanted]


@pytest.mark.parametrize("n", [2, 3, 4])
def test_algebra(each, matrices, n):
    def results(a, b):
        kind, v = type(a), b[0]
        sums = [a + b, a - b, -a, a * 2, 0.5 * a, a / 4, np.float32(2) * a]
        products = [a * b, a @ b, lc.outer(a * v, v @ a), lc.outer(a @ v, v * a)]
        derived = [lc.transpose(a), lc.inverse(a), kind(lc.determinant(a)), kind(lc.matrix_trace(a))]
        return [*sums, *products, *derived, lc.where(a[0, 0] > 0, a, b), lc.lerp(a, b, 0.25)]

    def wanted(a, b):
        one, v = np.eye(n), b[:, 0]
        sums = [a + b, a - b, -a, a * 2, 0.5 * a, a / 4, 2 * a]
        products = [a @ b] * 2 + [np.outer(a @ v, v @ a)] * 2
        derived = [a.T, np.linalg.inv(a), one * np.linalg.det(a), one * np.trace(a)]
        return [*sums, *products, *derived, a if a[0, 0] > 0 else b, 0.75 * a + 0.25 * b]

    a, b = np.random.default_rng(n).normal(size=(2, 5, n, n))
    got = each(results, matrices(a), matrices(b), out=lc.Array[lc.Matrix[lc.f64, n, n], 17])
    np.testing.assert_allclose(got, list(map(wanted, a, b)), rtol=1e-10, atol=1e-12)


def test_other_sizes(each, matrices):
    a, b = np.arange(6).reshape(1, 2, 3), np.arange(15).reshape(1, 3, 5)
    got = each(
        lambda x, y: lc.transpose(x @ y), matrices(a, "i4"), matrices(b, "i4"), out=lc.Matrix[lc.i32, 5, 2]
    )
    assert got == (a @ b).mT.tolist()


def test_references_and_updates(each, matrices):
    def changed(source, r, c):
        m = lc.copy(source)
        alias, column = m, m[c]
        column.y += 10
        m[r, c] *= 2
        m[1 - c] = (m[-1, c], 1)
        m @= m
        m += source
        m *= 2
        m -= source
        m /= 4
        return alias

    def wanted(m, r, c):
        source, m = m, m.copy()
        m[1, c] += 10
        m[r, c] *= 2
        m[:, 1 - c] = m[-1, c], 1
        return (2 * (m @ m) + source) / 4

    papers, rows, columns = np.tile([[1.0, 2], [3, 4]], (4, 1, 1)), [0, 0, 1, 1], [0, 1, 0, 1]
    got = each(changed, matrices(papers), rows, columns, out=lc.double2x2)
    assert np.array_equal(got, list(map(wanted, papers, rows, columns)))


def test_equality_is_of_the_whole(each, matrices):
    got = each(
        lambda m: (m == lc.float2x2(1), m != lc.float2x2(1)), matrices([np.eye(2), np.tri(2)]), out=lc.bool2
    )
    assert got == [[True, False], [False, True]]


@pytest.mark.parametrize(
    ("function", "error", "text"),
    [
        (lambda m: m @ lc.float3(), TypeError, "cannot multiply a double2x2 by a float3"),
        (lambda m: m + lc.float3x3(), TypeError, "does not match"),
        (lambda m: m + 1, TypeError, "unsupported operand"),
        (lambda m: lc.float3x3(m), TypeError, "3 rows of 3"),
        (lambda m: lc.float2x2(m[0]), TypeError, "2 columns of 2"),
        (lambda m: m[0, 0, 0], TypeError, "a row and a column"),
        (lambda m: m[lc.i32(m[0, 0]) * 2, 0], IndexError, "index 2 is out of range"),
        (lambda m: lc.inverse(lc.outer(m[0], lc.float3())), TypeError, "square matrix"),
        (lambda m: lc.svd(lc.float4x4(m[0, 0])), TypeError, "only 2x2 and 3x3"),
        (lambda m: 1 if m else 0, TypeError, "neither true nor false"),
    ],
)
def test_mistakes(each, matrices, function, error, text):
    with pytest.raises(error, match=text):
        each(function, matrices([np.eye(2)]))


def hard_matrices(n, dtype, count):
    """`count` each of many sorts, and then the matrices of -1, 0 and 1."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    plain = rng.normal(size=(count, n, n))
    u, v = np.linalg.qr(rng.normal(size=(2, count, n, n)))[0]  # with reflections
    spectra = [
        (1, 0, 0),
        (2, 1, 0),
        (1, 1, 1),
        (2, 1, 1),
        (2, 2, 1),
        (1, -1, 1),
        (1, 1e-3, 1e-6),
        (1, 1e-8, 1e-16),
    ]
    spectra += [1 + 10.0 ** rng.uniform(-16, 0, (count, 1, 3)), 10.0 ** rng.uniform(-20, 0, (count, 1, 3))]
    sorts = [plain, *(u * np.array(spectrum)[..., :n] @ v for spectrum in spectra)]
    sorts += [plain * (info.tiny * 2**20), plain * (info.max / 64), np.eye(n) + plain * 1e-4]
    sorts += [
        plain * 10.0 ** rng.uniform(-25, 0, shape) for shape in ((count, n, n), (count, 1, n), (count, n, 1))
    ]
    signs = np.array(list(itertools.product((0, 1, -1), repeat=n * n))).reshape(-1, n, n)
    return np.concatenate([*sorts, signs[: count * 20]]).astype(dtype)


def decomposed(device, each, matrices, kind, function):
    """The inputs and three results for each, all in f64, with the inputs' scales and the error allowed."""
    dtype, n = np.dtype(kind).base, len(kind())
    papers = hard_matrices(n, dtype, 1 if device.name == "python" else 1000)
    got = np.array(each(function, matrices(papers, dtype), out=lc.Array[kind, 3]))
    scale = np.maximum(abs(papers).max(axis=(1, 2), keepdims=True), np.finfo(dtype).tiny).astype("f8")
    return papers / scale, scale, got.swapaxes(0, 1), 32 * np.finfo(dtype).eps


def assert_rotations(r, tolerance):
    assert abs(r @ r.mT - np.eye(r.shape[-1])).max() < tolerance
    assert abs(np.linalg.det(r) - 1).max() < tolerance


@pytest.mark.parametrize("kind", SQUARE, ids=name)
@pytest.mark.slow
def test_svd(device, each, matrices, kind):
    def parts(m):
        u, sigma, v = lc.svd(m)
        return [u, kind([sigma for _ in m]), v]

    m, scale, (u, columns, v), tolerance = decomposed(device, each, matrices, kind, parts)
    sigma = (columns / scale)[:, :, 0]
    assert_rotations(np.concatenate([u, v]), tolerance)
    assert abs(u * sigma[:, None] @ v.mT - m).max() < tolerance
    assert abs(abs(sigma) - np.linalg.svd(m, compute_uv=False)).max() < 2 * tolerance  # NumPy rounds too
    assert (sigma[:, :-1] >= 0).all()
    assert (abs(sigma[:, :-1]) >= abs(sigma[:, 1:])).all()


@pytest.mark.parametrize("kind", SQUARE, ids=name)
@pytest.mark.slow
def test_polar_decompose(device, each, matrices, kind):
    m, scale, (r, s, _), tolerance = decomposed(
        device, each, matrices, kind, lambda m: [*lc.polar_decompose(m), m]
    )
    assert_rotations(r, tolerance)
    assert np.array_equal(s, s.mT)
    assert abs(r @ (s / scale) - m).max() < tolerance
    # The nearest rotation leaves the singular values, the least with the sign of the determinant.
    sigma = np.linalg.svd(m, compute_uv=False)
    sigma[:, -1] *= np.sign(np.linalg.det(m))
    assert abs(np.linalg.eigvalsh(s / scale)[:, ::-1] - sigma).max() < 2 * tolerance
