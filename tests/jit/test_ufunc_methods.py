"""`lc.guvectorize`, and the methods of `lc.vectorize`, against NumPy's ufuncs."""

import pickle

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import luisa_lang as lc

CUBE = np.random.default_rng(0).integers(-9, 9, (3, 4, 5))


@lc.vectorize
def subtract(a, b):
    return a - b


@lc.vectorize(identity=0)
def add(a, b):
    return a + b


@pytest.mark.parametrize(
    "options", [{}, {"axis": -1}, {"axis": 1, "keepdims": True}, {"initial": 7}, {"dtype": "f4"}]
)
def test_reduce(options):
    assert_array_equal(subtract.reduce(CUBE, **options), np.subtract.reduce(CUBE, **options), strict=True)


def test_reduce_over_several_axes_and_over_nothing():
    assert add.reduce(CUBE, None) == CUBE.sum() and add.reduce(np.zeros(0)) == 0
    assert_array_equal(add.reduce(CUBE, (0, 2), out=np.zeros(4)), CUBE.sum((0, 2)))
    with pytest.raises(ValueError, match="needs `initial`"):
        subtract.reduce([])
    assert subtract.reduce([], initial=3) == 3


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_accumulate(axis):
    assert_array_equal(subtract.accumulate(CUBE, axis), np.subtract.accumulate(CUBE, axis), strict=True)


def test_outer():
    assert_array_equal(subtract.outer(CUBE[0], [1.5, 2]), np.subtract.outer(CUBE[0], [1.5, 2]), strict=True)


@pytest.mark.parametrize(
    "key", [[0, 0, -1], (slice(None), [1, 1, 2], [4, 4, 0]), CUBE > 3, (1, 2, 3)], ids=range(4)
)
def test_at(key):
    ours, theirs = CUBE.copy(order="F"), CUBE.copy()
    subtract.at(ours, key, CUBE[key] + 1)
    np.subtract.at(theirs, key, CUBE[key] + 1)
    assert_array_equal(ours, theirs)


def test_where_leaves_the_other_elements_alone():
    share = lc.vectorize(lambda a, b: int(a) // int(b))
    expected = np.floor_divide(100, CUBE, out=np.full(CUBE.shape, -1), where=CUBE != 0)
    assert_array_equal(share(100, CUBE, out=np.full(CUBE.shape, -1), where=CUBE != 0), expected)
    assert_array_equal(share(100, CUBE, where=CUBE != 0), expected * (CUBE != 0))


@lc.guvectorize(
    ["f4[:, :], f4[:], f4, f4[:], i8[:]", "f8[:, :], f8[:], f8, f8[:], i8[:]"], "(m,n),(n),()->(m),()"
)
def scaled_product(matrix, vector, scale, out, largest):
    for row in range(len(out)):
        out[row] = scale * np.sum(matrix[row] * vector)
    largest[0] = np.argmax(out)


def test_guvectorize_broadcasts_and_chooses_a_signature():
    out, largest = scaled_product(CUBE, [1, 2, 3, 4, 5], [[1], [-2]])
    expected = CUBE @ np.arange(1.0, 6) * np.array([1, -2])[:, None, None]
    assert_array_equal(out, expected, strict=True)
    assert_array_equal(largest, expected.argmax(-1))
    out, largest = scaled_product(CUBE[0].astype("f4"), np.ones(5, "f4"), 0.5)
    assert (out.dtype, largest) == (np.float32, CUBE[0].sum(1).argmax())
    assert pickle.loads(pickle.dumps(scaled_product)) is scaled_product
    with pytest.raises(ValueError, match="does not fit"):
        scaled_product(CUBE, np.ones(4), 1)


@pytest.mark.parametrize("target", ["cpu", "parallel"])
def test_guvectorize_without_signatures_and_in_place(target):
    @lc.guvectorize("(n)->(n)", target=target)
    def differences(values, out):
        for k in range(len(values)):
            out[k] = values[k] - values[k - 1]

    given = np.random.default_rng(0).random((500, 9))
    expected = given - np.roll(given, 1, 1)
    assert differences(given, given) is given
    assert_allclose(given, expected)
    with pytest.raises(TypeError, match="must be given its outputs"):
        differences(given)


@pytest.mark.parametrize("decorate", [numba.njit, lc.njit])
def test_njit_code_calls_our_other_functions_with_arrays(decorate):
    @lc.jit
    def total(a):
        result = 0
        for i in lc.prange(len(a)):
            result += a[i]
        return result

    assert decorate(lambda a: total(subtract(a, 1)))(CUBE[0, 0]) == CUBE[0, 0].sum() - 5


def test_a_kernel_calls_an_njit_function(each):
    assert each(lc.njit(lambda x: x + x), np.uint8([200, 1])) == [400, 2]
