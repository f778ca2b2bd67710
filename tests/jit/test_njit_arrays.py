"""NumPy's indexing and functions in `lc.njit`, with NumPy as the oracle."""

import re

import numba
import numpy as np
import pytest

from tests.support.njit_cases import check, compiled

RANDOM = np.random.default_rng(0)
VALUES = {
    "v": RANDOM.normal(size=7),
    "w": RANDOM.normal(size=7),
    "m": RANDOM.normal(size=(4, 7)),
    "f": np.asfortranarray(RANDOM.normal(size=(4, 7))),
    "s": RANDOM.normal(size=(9, 9)) + 9 * np.eye(9),
    "t": RANDOM.normal(size=(2, 3, 4)),
    "z": RANDOM.normal(size=7) + 1j * RANDOM.normal(size=7),
    "k": np.array([3, 0, -1, 3, 2, 1, 0]),
    "u": np.array([1.0, np.nan, -2.0, 0.5]),
    "one": np.array([2.0]),
    "none": np.zeros(0),
    "n": 3,
}

EXPRESSIONS = """
v[n], v[-n], m[1, -2], m[n][n], t[1, 2], m[:, n], t[..., 1], t[1, ..., None], m[None, 1:3, ::2]
v[n:], v[:-n], v[::-1], v[n::-2], v[-20:20], v[5:n], v[::n], v[:: 1 - n], v[6 : n - 9 : -1], m[::-1, 1::n]
v[n + 4]
v[-n - 5]
m[n + 1, 0]
v[:: n - 3]
v[k], m[:, k], m[k, k], m[k[:2], 1:], t[k[1:2], :, k[:2]], t[:, k[4:6], 1], v[[0, n]], v[k.reshape(7, 1)]
v[k + 4]
v[v > 0], m[m < 0], m[m[:, 0] > 0], m[:, v > 0], (v * 2)[w > 0]
v[u > 0]
v + w * 2, -v / w, m * v, m - m[:, :1], m + one, one + one, v ** 2, 2 ** k[:2], abs(z), z * v, m + f, f * 2
k // 2, k % 2, k << n, ~k, (k > 0) & (k < 3), k / 2, k == v, v[:, None] * w
v + u
np.sqrt(np.abs(v)), np.exp(m), np.arctan2(v, w), np.maximum(v, 0), np.isnan(u), np.sign(v), np.floor(v), np.conj(z)
np.zeros(n), np.ones((n, 2), np.int32), np.full((2, n), 1.5), np.zeros_like(f), np.full_like(k, 7), np.empty(0)
np.zeros(-n)
np.array([n, 2.5]), np.array([[1, n], [3, 4]]), np.array((n, 1), np.uint8), np.asarray(v), np.array(n)
np.array([x * 2 for x in v]), np.array([[i, j] for i in range(n) for j in range(2)])
np.arange(n), np.arange(1, 9, n), np.arange(0.0, 1.0, 0.3), np.arange(n, 0), np.linspace(0, 1, n + 2)
np.eye(n), np.eye(n, 4, 1), np.identity(2), np.diag(v), np.diag(m, 1), np.tril(m), np.triu(m, 1), np.trace(s)
v.sum(), k.sum(), (v > 0).sum(), z.sum(), m.sum(0), m.sum(axis=1), t.sum(1), np.prod(v), np.count_nonzero(k), none.sum()
v.max(), np.min(m), u.max(), m.max(0), k.argmax(), np.argmin(m), u.argmin(), np.argmax(m, 1), np.ptp(v)
none.max()
none.argmin()
v.mean(), k.mean(), m.mean(0), v.var(), np.std(m), np.median(v), np.median(m), np.cumsum(k), m.cumprod()
np.nansum(u), np.nanmean(u), np.nanstd(u), np.nanmax(u), np.nanmin(u), np.nanmedian(u)
k.any(), k.all(), np.all(m < 9), np.any(none), np.array_equal(v, v), np.array_equal(v, u), np.allclose(v, v + 1e-9)
np.where(v > 0, v, 0), np.where(k), np.nonzero(m > 0), np.flatnonzero(k), np.argwhere(m > 1), np.clip(v, -0.5, 0.5)
m.T, m.reshape(7, -1), f.reshape(2, 14), m.T.ravel(), f.flatten(), t.transpose(1, 0, 2), np.swapaxes(t, 0, 2), m.flat[9]
m.reshape(n, -1)
np.expand_dims(v, 1), np.atleast_2d(v), np.broadcast_to(v, (n, 7)), np.ascontiguousarray(f), np.asfortranarray(m)
np.concatenate((v, k)), np.concatenate((m, f), 1), np.vstack((v, m)), np.hstack((v, w)), np.stack((v, w), 1)
np.column_stack((v, w)), np.append(v, n), np.roll(v, n), np.roll(m, -9), np.repeat(k, n), np.flip(m), np.diff(m)
np.concatenate((m, s))
np.take(v, k), np.take(m, k[4:], 1), v.astype(np.int32), v.view(np.int64), z.real, z.imag, v.imag, np.round(v, 2)
np.sort(v), np.sort(f), np.sort(u), np.argsort(v), np.argsort(k, kind="mergesort"), np.unique(k), np.bincount(k + 1)
np.searchsorted(np.sort(v), w), np.searchsorted(np.sort(k), 3, side="right"), np.argsort(s.ravel())
v @ w, m @ v, m @ m.T, s @ s, s[0] @ s, np.dot(m[:2, :2], m[:2, :2]), np.dot(s.ravel(), s.ravel()), np.outer(v, k)
m @ m
np.linalg.norm(v), np.linalg.norm(m), np.linalg.norm(v, 1), np.linalg.norm(z, np.inf), np.linalg.norm(none)
np.linalg.solve(s, s[0]), np.linalg.solve(s, s.T), np.linalg.inv(s), np.linalg.det(s), np.linalg.cholesky(s @ s.T)
np.linalg.inv(s * 0)
m.shape, f.strides, m.size, m.ndim, len(m), m.nbytes, m.dtype == np.float64, one.item(), bool(one), np.finfo(v.dtype).eps
bool(v)
"""

STATEMENTS = """
v[n] = 1; m[0] = w; m[:, 1] = 2; t[1, :, ::2] = one; f[...] = m
v[1:] = v[:-1]; w[::-1] = w; s[:] = s.T; m[1:] += m[:-1]
v[:4] = v[3:] * 2 + v[:4]
v[:] = u
v[k] = w; m[k[:2], k[:2]] = 0; w[k[:3]] += 1; k[k] = 5
v[v < 0] = 0; m[m > 0] *= 2; w[w > 0] = w[w > 0] + 1; f[f[:, 0] > 0] = v
v += w; m *= v; k //= 2; z *= 1j; np.add(v, w, w); np.exp(f, out=m)
v[0], w = 5, v + 1; v[1] = w[0]
v.sort(); m.fill(n); f[1].sort(); w[:] = [1, 2, 3, 4, 5, 6, n]
a = b = v + 1; a[0] = 0; w[:] = b
"""


def as_function(body):
    names = [name for name in VALUES if re.search(rf"(?<![.\w]){name}\b", body)]
    exec(f"def function({', '.join(names)}): {body}", namespace := {"np": np})
    return namespace["function"], *map(VALUES.get, names)


@pytest.mark.parametrize("expression", EXPRESSIONS.strip().splitlines())
def test_an_expression(expression):
    check(*as_function(f"return {expression}"))


@pytest.mark.parametrize("statements", STATEMENTS.strip().splitlines())
def test_statements(statements):
    check(*as_function(statements))


def test_views_share_memory_and_keep_it_alive():
    def split(given):
        made = np.arange(6.0)
        return given, given[1:], made[::2], made

    given = np.zeros(3)
    same, rest, even, whole = compiled(split, given)(given)
    assert same is given and rest.base is given
    whole[2] = rest[0] = -1
    del whole
    assert even.tolist() == [0, -1, 4] and given[1] == -1


@pytest.mark.parametrize("dtype", "?bhilqBHILQfdFD")
def test_each_dtype_and_layout(dtype):
    table = np.arange(24).reshape(4, 6).astype(dtype)
    reverse = compiled(lambda a: a[::-1].copy(), table)
    for given in (table, table.T, table[::2, ::-1], np.broadcast_to(table[1], (2, 6)), table[:0], table[0]):
        np.testing.assert_array_equal(reverse(given), given[::-1], strict=True)


def test_a_variable_holds_arrays_of_different_layouts():
    def alternate(a, steps):
        for _ in range(steps):
            a = a.T if a[0, 1] > a[1, 0] else a[::-1] * 0.5
        return a

    check(alternate, VALUES["s"], 5)


def test_an_expression_is_computed_before_a_call_changes_its_source():
    def function(a):
        def clear():
            a[:] = 0
            return 1

        return (a * 2) + clear()

    check(function, VALUES["v"])


def test_a_loop_reads_an_expression_as_it_was_before_the_loop():
    def function(a, b):
        for k, (x, y) in enumerate(zip(a * 2, b + 1, strict=True)):
            a[(k + 1) % len(a)] = b[(k + 2) % len(b)] = x + y

    check(function, VALUES["v"], VALUES["w"])


def test_what_is_reachable_outlasts_many_collections():
    def churn(size, steps):
        kept, window = [np.zeros(3)], np.arange(size)[1::2]
        for step in range(steps):
            large = np.full(size, step)
            kept.append((kept[-1] + large[:3])[::-1])
            window = (window + large[-1])[1:]
        return kept, window

    check(churn, 4000, 1500)


@pytest.mark.parametrize("dtype", ["u1", "i4", "u8"])
def test_only_the_result_of_an_expression_is_narrow_as_in_numba(dtype):
    def blend(a, b):
        total, bright = a + b, a > 99
        return (a + b) / 2, total / 2, a + b > 255, np.sqrt(a * a), a * b, a**b, bright + bright == 2

    a, b = np.array([[200, 3, 2_147_483_647], [100, 39, 7]]).astype(dtype)
    check(blend, a, b, oracle=numba.njit(blend))


def test_the_range_of_narrow_integers_is_wide_as_in_numba():
    check(lambda a: np.ptp(a), np.int16([-30000, 30000]), oracle=numba.njit(lambda a: np.ptp(a)))


def test_nditer_goes_in_the_order_of_memory():
    check(lambda a: [x.item() for x in np.nditer(a)], VALUES["f"])
