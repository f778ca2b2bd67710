"""The arithmetic of sparse matrices, against SciPy's."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import luisa_lang as lc
from luisa_lang.sparse import from_scipy
from tests.support.sparse_systems import assert_same, scattered

A, B, C = scattered((12, 18), 0), scattered((12, 18), 1), scattered((18, 9), 2)
BLOCK = lc.Matrix[lc.f64, 2, 3]


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
def test_every_format_converts(compiled_device, form):
    for given in (A, sp.csr_matrix(A)):
        assert_same(from_scipy(compiled_device, given.asformat(form)), A)


def test_unsorted_duplicates_are_summed_and_the_original_is_left_alone(compiled_device):
    given = sp.csr_array((np.int8([100, 2, 100, 5]), [2, 0, 2, 1], [0, 3, 4]), (2, 3))
    assert_same(from_scipy(compiled_device, given), sp.csr_array([[2, 0, 200], [0, 5, 0]]))
    assert given.indices.tolist() == [2, 0, 2, 1]
    blocks = from_scipy(compiled_device, A.astype("f4").tobsr((2, 3)))
    assert blocks.type is lc.Matrix[lc.f32, 2, 3] and blocks.shape == (6, 6)
    assert_same(pickle.loads(pickle.dumps(blocks)), A, 1e-6)


@pytest.mark.parametrize("types", [(lc.f64, lc.f64), (BLOCK, lc.double3x3)], ids=["numbers", "blocks"])
def test_arithmetic(device, types):
    a, b, c = (
        from_scipy(device, A, types[0]),
        from_scipy(device, B, types[0]),
        from_scipy(device, C, types[1]),
    )
    assert_same(a + b, A + B)
    assert_same(np.float32(2) * a - a / 4, 1.75 * A)
    assert_same(a / device.from_numpy([4.0]), A / 4)
    assert_same(-a - b * 0.1, -A - 0.1 * B)
    assert_same(a.T, A.T)
    assert_same(a @ c, A @ C)
    assert (a + b).columns is (a + b + a).columns
    x, y = np.arange(18.0), np.arange(12.0)
    np.testing.assert_allclose(a @ x, A @ x, atol=1e-12)
    np.testing.assert_allclose(y @ a, y @ A, atol=1e-12)
    blocks = [A.toarray()[2 * i : 2 * i + 2, 3 * i : 3 * i + 3] for i in range(6)]
    np.testing.assert_array_equal(a.diagonal().numpy(), blocks if a.type is BLOCK else A.diagonal())


def test_a_product_may_be_far_larger_than_its_factors(compiled_device):
    column = sp.csr_array(np.arange(1.0, 201)[:, None])
    a = from_scipy(compiled_device, column)
    assert_same(a @ a.T, column @ column.T)


def test_a_result_has_the_form_of_the_vector(compiled_device):
    a, blocks, x = from_scipy(compiled_device, A), from_scipy(compiled_device, A, BLOCK), np.arange(54.0)
    for given in (x[::3], x[:18].astype("i4"), x[:18].tolist(), x.reshape(3, 18).T):
        found = a @ given
        assert type(found) is np.ndarray and found.dtype == np.float64
        np.testing.assert_allclose(found, A @ np.asarray(given), atol=1e-12)
    found = blocks @ compiled_device.from_numpy(x[:18].reshape(6, 3), lc.double3)
    assert found.element is lc.double2
    np.testing.assert_allclose(found.numpy().ravel(), A @ x[:18], atol=1e-12)
    np.testing.assert_array_equal(blocks @ x[:18].reshape(6, 3), found.numpy())


def weigh_row(a, i):
    total = a[i, 3]
    for j, value in a.row(i):
        total += j * value
    return total


@lc.kernel
def weigh_rows(a, out):
    out[lc.dispatch_id().x] = weigh_row(a, lc.dispatch_id().x)


@lc.jit
def weigh_in_a_loop(a, out):
    for i in lc.prange(a.shape[0]):
        out[i] = weigh_row(a, i)


def test_rows_are_read_in_kernels_in_loops_and_on_the_host(device):
    a, expected = from_scipy(device, A), A @ np.arange(18) + A.toarray()[:, 3]
    outs = [device.create_buffer(lc.f64, 12) for _ in range(2)]
    device.run(weigh_rows(a, outs[0]).dispatch(12))
    weigh_in_a_loop(a, outs[1])
    for found in (outs[0].numpy(), outs[1].numpy(), [float(weigh_row(a, i)) for i in range(12)]):
        np.testing.assert_allclose(found, expected, atol=1e-12)
    with pytest.raises(IndexError, match="outside a sparse matrix"):
        device.run(weigh_rows(a, device.create_buffer(lc.f64, 13)).dispatch(13))


def test_mistakes_are_named():
    device = lc.Device("cpu")
    a = from_scipy(device, A)
    for error, words, mistake in [
        (ValueError, r"shape \(18,\)", lambda: a @ np.ones(12)),
        (TypeError, "real numbers", lambda: a @ np.ones(18, complex)),
        (ValueError, "cannot add", lambda: a + a.T),
        (ValueError, "cannot multiply", lambda: a @ a),
        (TypeError, "use `@`", lambda: a * np.ones(18)),
        (ValueError, "read-only", lambda: a.columns.fill(99)),
        (ValueError, "must have the shape", lambda: a.with_values(a.values[1:])),
        (TypeError, "csr_array", lambda: from_scipy(device, A.toarray())),
        (TypeError, "real numbers", lambda: from_scipy(device, A * 1j)),
        (ValueError, "cannot be cut", lambda: from_scipy(device, A, lc.float4x4)),
    ]:
        with pytest.raises(error, match=words):
            mistake()
