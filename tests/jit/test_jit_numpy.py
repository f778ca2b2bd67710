"""NumPy's functions under `@lc.jit` give NumPy's own values, dtypes and classes."""

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.jit_cases import agrees, agrees_compiled_whole

RNG = np.random.default_rng(1)
DTYPES = ["?", "u1", "i4", "i8", "f4", "f8", "c16"]

# Each is an expression of the vectors `v` and `w`, and the matrices `m` and `n`. Some exclude kinds of dtype.
EXPRESSIONS = {
    "sums": ("v.sum(), m.sum(0), m.sum(axis=1), np.prod(v[:3]), np.cumsum(v), np.nansum(v), np.trace(m)", ""),
    "means": ("v.mean(), m.mean(axis=0), v.var(), np.std(m), v.std(ddof=1), np.nanmean(v)", "c"),
    "extrema": ("v.max(), m.min(), m.max(axis=0), v.argmax(), m.argmin(axis=1), np.nanmax(v), np.ptp(v * 1)", "c"),
    "truth": ("v.any(), m.all(), m.any(axis=0), np.count_nonzero(m), np.array_equal(v, w), np.allclose(v, v)", ""),
    "python numbers": ("v + 1, v * 0.5, 2 - m * 1, v / 3, v == 1, np.where(v == w, v, 0), np.where(v == w, 1.5, v)", ""),
    "operators": ("v // (w + 1), v % (w + 1), v**2, abs(v * 1), v > w, np.maximum(v, 2), np.sqrt(abs(v * 1.0))", "bc"),
    "clip": ("np.clip(v, 1, 3), v.clip(0.5, 2.5), np.clip(m, None, 2), np.round(v * 1.25, 1)", "bc"),
    "products": ("v @ w, m @ n.T, m.dot(m[0]), np.outer(v, w), np.cross(v[:3] * 1, w[:3] * 1), np.linalg.norm(m)", "u"),
    "order": ("np.sort(v), np.argsort(v), np.argsort(v, kind='stable'), np.unique(v), np.median(m * 1)", "c"),
    "search": ("np.searchsorted(np.sort(v), w), np.nonzero(m), np.flatnonzero(v), np.argwhere(m), np.where(v)", "c"),
    "indexing": ("v[v != w], m[1:, ::2], m[:, None], v[np.array([3, 0])], m[m != n], m.T[2], m[-1, -1], m[..., 0]", ""),
    "joining": ("np.concatenate([v, w]), np.stack((v, w), 1), np.vstack([m, n]), np.hstack((v, 1.5)), np.append(v, w)", ""),
    "reordering": ("np.flip(m), np.roll(v, 2), np.repeat(v, 2), np.diff(v), np.diag(m), np.tril(m), m.reshape(-1, 4)", ""),
    "making": ("np.zeros_like(v), np.full(3, v[0]), np.full_like(m, 1), np.array([v[0], 1]), np.array([v, w]), m.copy()", ""),
    "ranges": ("np.arange(len(v)), np.arange(0, 1, 0.25), np.linspace(0, v[0].real * 1, 5), np.eye(3), np.ones((2, 1), int)", ""),
    "classes": ("v.astype('f4'), v[0].item(), float(v[1]), int(v[1]), np.float32(v[2]), v.size, m.shape, len(m), v * 1", "c"),
    "axes": ("m.sum((0, 1)), m.max(1, keepdims=True), m.std(0), m.cumsum(0), m.sum(1, where=n != 1), m.min(0, initial=2)", "c"),
    "ufunc methods": ("np.add.reduce(m), np.maximum.accumulate(m, 1), np.multiply.outer(v, m), np.add(v, w, out=v, where=w != 0)", "c"),
    "padding": ("np.pad(m, 2), np.pad(m, ((1, 9), (0, 2)), 'reflect'), np.tile(v, (2, 2)), np.repeat(m, 2, 0), np.roll(m, -3, 1)", ""),
    "contractions": ("np.einsum('ij,kj->ik', m, n), np.einsum('...j,...j', m, n), m.reshape(2, 3, 8) @ n.T, v[:6] @ m", ""),
    "tables": ("np.histogram(v, 5), np.bincount(v > 1, w), np.interp(v, np.arange(4), w[:4]), np.gradient(m * 1.0), np.meshgrid(v, w)", "c"),
    "parts": ("v.real, np.imag(v * 1), np.conj(v * 1), np.angle(v * 1), v[0].real, np.isnan(v), np.isclose(v, w)", ""),
}  # fmt: skip


def data(shape, dtype):
    numbers = RNG.integers(0, 5, shape) + (RNG.random(shape) if dtype[0] in "fc" else 0)
    return (numbers * (1 + 0.5j) if dtype[0] == "c" else numbers).astype(dtype)


def dtypes_for(number, excluded):
    """Each expression gets f4, and in turn two of the others."""
    chosen = {"f4", DTYPES[number % 7], DTYPES[(number + 3) % 7]}
    return [
        pytest.param(dtype, marks=[pytest.mark.exhaustive] * (dtype not in chosen))
        for dtype in DTYPES
        if np.dtype(dtype).kind not in excluded
    ]


CASES = [
    pytest.param(text, *case.values, marks=case.marks, id=f"{name}-{case.values[0]}")
    for number, (name, (text, excluded)) in enumerate(EXPRESSIONS.items())
    for case in dtypes_for(number, excluded)
]


@pytest.mark.parametrize(("text", "dtype"), CASES)
def test_an_expression(text, dtype):
    function = eval(f"lambda v, w, m, n: ({text}, v.copy())")
    agrees_compiled_whole(function, *(data(shape, dtype) for shape in (40, 40, (6, 8), (6, 8))))


def test_large_statements_are_parallel_and_sums_keep_their_accuracy():
    def statements(a, b):
        c = np.exp(a) * b[0] + a.T.T
        c[1:, 1:] += c[:-1, :-1]
        c[c > 3] = 0
        return c, c.max(), (a - b).min(), np.float32(a).sum(), a[::2, ::-1].mean(), (a > b).sum()

    agrees_compiled_whole(statements, RNG.random((700, 500)), RNG.random((700, 500)))


def test_extrema_see_a_nan():
    values = RNG.random(100_000)
    values[777] = np.nan
    agrees_compiled_whole(lambda v: (v.max(), v.min(), v[:9].max(), np.unique(v[776:779] * v[777])), values)


def test_linear_algebra():
    def solved(a, b):
        return np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.det(a), np.linalg.cholesky(a @ a.T)

    agrees_compiled_whole(solved, RNG.random((5, 5)) + 5 * np.eye(5), RNG.random(5))


def test_argwhere_lies_by_columns_so_reshaping_it_copies():
    def function(a):
        found = np.argwhere(a)
        found.reshape(-1)[0] = 9
        return found

    assert lc.jit(function)(np.ones((2, 3))).tolist() == function(np.ones((2, 3))).tolist()


def test_the_imaginary_part_of_reals_is_read_only():
    @lc.jit
    def function(a):
        a.imag[0] = 1
        return a * 2

    with pytest.raises(ValueError, match="read-only"):
        function(np.ones(3))


def test_take_tests_its_indices_only_if_there_is_a_row():
    agrees(lambda a, at: np.take(a, at, axis=1) + 1, np.zeros((0, 2)), np.array([5]))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_cross_product_in_a_plane_is_left_to_numpy():
    def outcome(function):
        try:
            return function(np.ones((3, 2)), np.arange(6.0).reshape(3, 2)).tolist()
        except ValueError:  # later versions refuse it
            return None

    assert outcome(lc.jit(lambda a, b: np.cross(a, b) * 2)) == outcome(lambda a, b: np.cross(a, b) * 2)
