"""NumPy's functions on vectors and matrices, and slices of matrices. The host is the oracle."""

import numpy as np
import pytest

import luisa_lang as lc
from bytecode_frontend.values.numpy_functions import UFUNCS
from tests.support.messages import USES_HOST_ARRAYS
from tests.support.oracle import agrees, compare

pytestmark = USES_HOST_ARRAYS

ROTATION = np.float32([[0, -1, 0], [1, 0, 0], [0, 0, 1]])
PROJECTION = np.arange(6.0).reshape(2, 3)


def operands(x):
    v = lc.float3(x, 0.5, 3 - x)
    return v, lc.int3(x * 4, -3, 7), lc.Matrix[lc.f32, 2, 3].from_rows(v, (1, x, 4))


def check(device, function, x=1.25):
    """The elements, shape and dtype of `function(v, n, m)` are NumPy's."""
    with np.errstate(all="ignore"):
        expected = np.asarray(function(*operands(lc.f32(x))))
    kind = bool if expected.dtype == bool else type(device.from_numpy(expected.reshape(-1))[0])
    shape, indices = expected.shape, list(np.ndindex(expected.shape))

    @lc.kernel
    def apply(out, source):
        result = function(*operands(source[0]))
        assert not shape or result.shape == shape
        for slot, index in enumerate(indices):
            number = result[index] if shape else result
            assert isinstance(number, kind)
            out[slot] = number

    out = np.zeros(expected.size)
    device.run(apply(out, np.float32([x])).dispatch(1))
    np.testing.assert_allclose(out, expected.reshape(-1).astype(float), rtol=2e-6)


CALLS = [
    "np.exp(v)", "np.sqrt(n)", "np.abs(m)", "np.maximum(v, 1)", "np.add(v, n)", "np.multiply(m, v)",
    "np.arctan2(v[0], v)", "np.add(n, 0.5)", "np.minimum(v, lc.f64(1))", "np.invert(v > 1)", "np.less(n, v)",
    "np.add(v, (1, 2, n.x))", "np.nextafter(v, 0)", "np.sin(np.cos(v))", "np.dot(v, v)", "np.dot(n, n)",
    "np.dot(m, v)", "np.dot(v, 2.0)", "np.dot(ROTATION, v)", "np.inner(v, n)", "np.outer(v, n)",
    "np.cross(v, n)", "np.cross(v, (0, 0, 1))", "np.cross(m, v)", "np.linalg.norm(v)", "np.linalg.norm(n)",
    "np.linalg.norm(m, axis=1)", "np.sum(v)", "np.sum(n)", "np.sum(v > 1)", "np.sum(m, axis=0)", "np.prod(n)",
    "np.mean(n)", "np.mean(m, -1)", "np.min(v)", "np.max(m)", "np.any(n)", "np.all(v > 1)",
    "np.clip(v, 1, 1.5)", "np.clip(n, None, v)", "np.where(v > 1, v, 0.0)", "np.where(n, 1, v.x)",
    "np.transpose(m)", "np.diagonal(m)", "np.asarray(m)[1]", "np.array([v, v])[:, n.x - 4]", "np.exp(v)[1:]",
    "np.eye(3) @ v", "np.eye(4) @ lc.float4(v, 1)", "v @ ROTATION", "ROTATION @ v", "m @ ROTATION",
    "np.ones(2) @ m", "np.ones((2, 3)) @ n", "np.exp(v) @ v", "np.matmul(m, np.transpose(m))",
]  # fmt: skip


@pytest.mark.parametrize("call", CALLS)
def test_the_result_is_numpys(device, call):
    check(device, eval(f"lambda v, n, m: {call}"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "ufunc", sorted((u for u in UFUNCS if u.nout == 1), key=str), ids=lambda ufunc: ufunc.__name__
)
def test_every_ufunc(compiled_device, ufunc):
    if any(types.startswith("f") for types in ufunc.types):
        check(compiled_device, lambda v, n, m: ufunc(*(v - 1, v.zxy)[: ufunc.nin]))
    check(compiled_device, lambda v, n, m: ufunc(*(n, abs(n.zxy))[: ufunc.nin]))


def test_the_host_still_gets_arrays():
    v, _, m = operands(lc.f32(2))
    for result in (np.exp(v), v @ np.eye(3), np.eye(3) @ v, m @ np.ones(3), m * np.ones(3), np.ones(2) @ m):
        assert type(result) is np.ndarray
    assert (m * np.ones(3)).tolist() == np.asarray(m).tolist()


@lc.func
def softened(array):
    return np.tanh(array)


def test_results_cross_joins_and_go_into_vectors(each):
    def function(x):
        v = lc.float3(x, 1, 2)
        now = before = np.abs(v)
        for _ in range(int(x)):
            before, now = now, np.add(now, before) if now[0] < 5 else softened(now)
        return lc.float3(now) / np.linalg.norm(v) + v * np.negative(before) + sum(now)

    expected = [np.asarray(function(lc.f32(x))) for x in range(5)]
    np.testing.assert_allclose(each(function, np.arange(5, dtype="f4"), out=lc.float3), expected, rtol=1e-5)


@agrees
def test_a_union_of_a_vector_and_a_result(n):
    total = lc.int2(1, 2)
    for k in range(n % 4):
        total = np.add(total, lc.int2(k, n))
    return np.sum(total)


def test_a_result_is_stored_in_a_buffer(each):
    assert each(lambda x: ROTATION @ lc.float3(x, 2, 3), np.float32([1]), out=lc.float3) == [[-2, 1, 3]]
    assert each(lambda x: np.outer(lc.float2(x, 2), (1, 3)), [1.0], out=lc.float2x2) == [[[1, 3], [2, 6]]]


@pytest.mark.parametrize(
    ("refused", "advice", "accepted"),
    [
        ("np.abs(v) * 2", r"lc\.float3\(a\)", "lc.float3(np.abs(v)) * 2"),
        ("np.abs(v).x", r"lc\.float3\(a\)", "lc.float3(np.abs(v)).x"),
        ("np.sum(v, dtype=float)", "only the operands", "np.sum(v)"),
        ("np.cross(v.xy, v.yx)", r"lc\.cross|3-dimensional", "lc.cross(v.xy, v.yx)"),
        ("(PROJECTION @ v)[0]", r"lc\.Matrix", "lc.Matrix[lc.f32, 2, 3](PROJECTION) @ v"),
        ("m[: n.x, 0]", r"m\[i, :\]", "m[n.x % 2, :]"),
    ],
)
def test_the_advice_of_a_refusal_works(compiled_device, refused, advice, accepted):
    def run(text):
        function = eval(f"lambda v, n, m: {text}")
        compare(compiled_device, lambda x: function(*operands(lc.f32(x))))

    with pytest.raises((lc.CompileError, ValueError), match=advice):
        run(refused)
    run(accepted)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_nextafter(each, dtype):
    info = np.finfo(dtype)
    values = np.array([0, -0.0, 1, -1, info.max, -info.smallest_subnormal, np.inf, np.nan], dtype)
    x, y = (grid.reshape(-1) for grid in np.meshgrid(values, values))
    with np.errstate(all="ignore"):
        found = each(lambda a, b: np.nextafter(a, b), x, y)
        np.testing.assert_array_equal(found, np.nextafter(x, y))
        np.testing.assert_array_equal(each(lambda a: np.nextafter(a, 2), x), np.nextafter(x, 2))


@pytest.mark.parametrize(
    "key",
    [np.s_[:3, :3], np.s_[:, 0], np.s_[1, :], np.s_[::-1, 1::2], np.s_[-1, 1:3], np.s_[2:3, :]],
    ids=str,
)
def test_a_slice_of_a_matrix_is_numpys(key):
    table = np.arange(16, dtype="f4").reshape(4, 4)
    m = lc.float4x4(table)
    assert isinstance(m[key], lc.Matrix if table[key].ndim == 2 else lc.Vector)
    assert np.asarray(m[key]).tolist() == table[key].tolist()
    m[key], table[key] = -m[key], -table[key]
    assert np.asarray(m).tolist() == table.tolist()


@agrees
def test_slices_of_a_matrix_in_a_kernel(n):
    m = lc.mat4([n, 1, 2, 3], [4, 5, 6, 7], [8, 9, n, 11], [0, 0, 0, 1])
    column, block = m[:, 0], m[:3, :3]
    m[:3, 3] = block @ lc.float3(1, n, 2)
    m[n % 4, :] = 2
    m[:2, 1:3] = m[:2, :2]
    return column, m[:, n % 4], m[n % 3, 1:], m[0, :], isinstance(block, lc.float3x3)
