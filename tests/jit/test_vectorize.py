"""`@lc.vectorize` gives what its function gives for each element."""

import math

import numba
import numpy as np
import pytest

import luisa_lang as lc

RNG = np.random.default_rng(0)


@lc.vectorize
def halvings(x, limit):
    count = 0
    while x > limit:
        x, count = x / 2, count + 1
    return x + count if count else -x


def each_element(function, *args):
    columns = np.broadcast_arrays(*args)
    return np.reshape(
        [function.py_func(*row) for row in zip(*(column.flat for column in columns))], columns[0].shape
    )


SHAPES = [
    ((50,), (50,)),
    ((7, 1), (33,)),
    ((40, 3), (3,)),
    ((2, 1, 3, 1, 5), (4, 1, 2, 1)),
    ((), (20,)),
    ((0, 3), (1,)),
    ((1, 1), (1,)),
]


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_broadcasting(compiled_device, shapes):
    x, limit = (RNG.random(shape) * scale + np.zeros(shape) + 0.1 for shape, scale in zip(shapes, (100, 1)))
    result = halvings(compiled_device.from_numpy(x), compiled_device.from_numpy(limit))
    assert isinstance(result, np.ndarray if compiled_device.name == "cpu" else lc.Buffer)
    np.testing.assert_array_equal(np.asarray(result), each_element(halvings, x, limit), strict=True)


def test_any_layout_lists_and_numbers():
    x = RNG.random((20, 30)) * 50
    for view in x.T, x[::-2, 1::3], np.asfortranarray(x), np.broadcast_to(x[0], (4, 30)):
        np.testing.assert_array_equal(halvings(view, limit=2), each_element(halvings, view, 2))
    assert halvings([8.0, 0.5], 1).tolist() == [4, -0.5]
    assert type(halvings(8.0, 1)) is np.float64 and halvings(8.0, 1) == 4


def test_keywords_and_defaults():
    function = lc.vectorize(lambda x, scale=2, shift=3, *, power=1: x**power * scale + shift)
    assert function(1, shift=[100, 200]).tolist() == [102, 202] and function(1) == 5
    with pytest.raises(TypeError, match="keyword-only argument `power`"):
        function(1, power=2)


def test_a_chosen_device_takes_the_hosts_arrays(compiled_device):
    function, x = lc.vectorize(device=compiled_device.name)(halvings), np.arange(1.0, 41).reshape(4, 10)
    np.testing.assert_array_equal(
        function(x[:, ::2], np.array(2)), each_element(halvings, x[:, ::2], 2), strict=True
    )


@pytest.mark.parametrize(
    ("function", "dtype", "result"),
    [
        (lambda x: x // 2 + 1, "u1", "u1"),
        (lambda x: x * 0.5, "i4", "f8"),
        (lambda x: x if x > 1 else 0.0, "f4", "f4"),
        (lambda x: math.sqrt(x), "f4", "f4"),
        (lambda x: x > 1, "f2", "?"),
        (lambda x: 1 if x else 2, "?", "i8"),
        (lambda x: x * 1j, "f4", "c8"),
        (lambda x: abs(x), "c16", "f8"),
    ],
)
def test_the_results_dtype(function, dtype, result):
    x = np.array([0, 1, 4, 255], dtype)
    with np.errstate(over="ignore"):
        expected = np.array([function(item) for item in x], result)
    np.testing.assert_array_equal(lc.vectorize(function)(x), expected, strict=True)


def test_signatures():
    @lc.vectorize(
        [numba.float32(numba.float32, numba.float32), "float64(float64, float64)"], target="parallel"
    )
    def add(a, b):
        return a + b

    assert [add(np.ones(2, dtype), 1).dtype for dtype in ("i2", "f4", "i8", "f8")] == ["f4", "f4", "f8", "f8"]
    with pytest.raises(TypeError, match="add takes"):
        add(np.ones(2, complex), 1)


def test_out(compiled_device):
    x = compiled_device.from_numpy(np.arange(100.0))
    add = lc.vectorize(lambda a, b: a + b)
    assert add(x, 1, out=x) is x
    add(x[:-1], x[0:1], x[1:])
    assert x.numpy().tolist() == list(range(1, 101))
    add(x[::-1], 0, out=x)
    assert x.numpy().tolist() == list(range(100, 0, -1))
    wide = compiled_device.create_buffer(lc.f32, (2, 100))
    assert (add(x, 0, out=wide).numpy() == x.numpy()).all()


def test_bad_input():
    ones = np.ones(4)
    with pytest.raises(ValueError, match="broadcast"):
        halvings(ones, np.ones(3))
    with pytest.raises(ValueError, match="`out` has the shape"):
        halvings(ones, 1, out=np.ones(1))
    with pytest.raises(TypeError, match="`out` holds int64"):
        halvings(ones, 1, out=np.ones(4, int))
    with pytest.raises(ValueError, match="read-only"):
        halvings(ones, 1, out=np.broadcast_to(1.0, 4))
    with pytest.raises(TypeError, match="limit"):
        halvings(ones)
    with pytest.raises(lc.CompileError, match="must return a number"):
        lc.vectorize(lambda x: (x, x))(ones)
    with pytest.raises(ZeroDivisionError):
        lc.vectorize(lambda x: 1 // int(x - 1))(ones)


def test_from_kernels_and_compiled_loops(each):
    assert each(lambda x: halvings(x, 1), [8.0, 0.5]) == [4, -0.5]

    @lc.jit
    def row_sums(grid):
        out = halvings(grid[:, 0], 1)
        for i in lc.prange(len(grid)):
            out[i] += halvings(grid[i], 2).sum()
        return out

    grid = RNG.random((5, 9)) * 20
    np.testing.assert_allclose(row_sums(grid), row_sums.py_func(grid))
