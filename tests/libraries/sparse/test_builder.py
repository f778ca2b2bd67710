"""Assembly, against the sums that SciPy makes of the same triplets."""

import pickle
import re

import numpy as np
import pytest
import scipy.sparse as sp

import luisa_lang as lc
from luisa_lang.sparse import Builder
from tests.support.sparse_systems import add_triplets, assert_same

SHAPE = 40, 30


def triplets(seed, count=300, shape=SHAPE):
    random = np.random.default_rng(seed)
    return *(random.integers(side, size=count) for side in shape), random.normal(size=count)


def summed(rows, columns, values, shape=SHAPE):
    return sp.coo_array((values, (rows, columns)), shape).tocsr()


def add(builder, rows, columns, values):
    buffers = (
        *map(builder.device.from_numpy, (rows, columns)),
        builder.device.from_numpy(values, builder.type),
    )
    builder.device.run(add_triplets(builder, *buffers).dispatch(len(rows)))


def test_each_build_has_exactly_its_own_entries_and_keeps_them(device):
    builder, first, other = Builder(device, SHAPE, lc.f64), triplets(0), triplets(1)
    fewer, more = [x[:200] for x in first], [np.concatenate(x) for x in zip(first, other)]
    rounds = [first, (*first[:2], other[2]), fewer, more, other, [x[:0] for x in first], first]
    built = []
    for given in rounds:
        add(builder, *given)
        built.append(builder.build())
    for matrix, given in zip(built, rounds):
        assert_same(matrix, summed(*given))
        assert matrix.nnz == summed(*given).nnz
    assert built[0].columns is built[1].columns


def test_a_command_serves_for_every_build(compiled_device):
    builder = Builder(compiled_device, SHAPE, lc.f64)
    buffers = [compiled_device.from_numpy(x) for x in triplets(0)]
    command = add_triplets(builder, *buffers).dispatch(300)
    for seed in (0, 0, 1):
        for buffer, array in zip(buffers, triplets(seed)):
            buffer.copy_from(array)
        compiled_device.stream.submit(command)
        assert_same(builder.build(), summed(*triplets(seed)))


def test_many_threads_fill_the_capacity_with_a_dense_row_and_column(compiled_device):
    shape = (20_000,) * 2
    rows, columns, values = triplets(2, 200_000, shape)
    rows[:60_000], columns[-60_000:] = 7, 19_999
    expected = summed(rows, columns, values, shape)
    builder = Builder(compiled_device, shape, lc.f64, capacity=expected.nnz)
    for _ in range(2):
        add(builder, rows, columns, values)
        found = builder.build().to_scipy()
        assert (found.indptr == expected.indptr).all() and (found.indices == expected.indices).all()
        np.testing.assert_allclose(found.data, expected.data, atol=1e-12)


@pytest.mark.parametrize("capacity", [0, 10, 250])
def test_too_many_entries_raise_with_a_capacity_that_is_enough(compiled_device, capacity):
    builder = Builder(compiled_device, SHAPE, lc.f64, capacity)
    add(builder, *triplets(0))
    with pytest.raises(MemoryError, match="capacity=") as caught:
        builder.build()
    few = [x[:capacity] for x in triplets(1)]
    add(builder, *few)
    assert_same(builder.build(), summed(*few))
    builder = Builder(compiled_device, SHAPE, lc.f64, int(re.search(r"capacity=(\d+)", str(caught.value))[1]))
    add(builder, *triplets(0))
    assert_same(builder.build(), summed(*triplets(0)))


def test_blocks_from_a_kernel_and_from_the_host(device):
    rows, columns, _ = triplets(3, 40, (5, 4))
    blocks, expected = np.random.default_rng(3).normal(size=(40, 2, 3)), np.zeros((5, 2, 4, 3))
    np.add.at(expected, (rows, slice(None), columns), blocks)
    expected[4, :, 1] -= blocks[0]
    builder = Builder(device, (5, 4), lc.Matrix[lc.f32, 2, 3])
    for _ in range(2):
        add(builder, rows, columns, blocks)
        builder[4, 1] -= blocks[0]
        assert_same(builder.build(), sp.csr_array(expected.reshape(10, 12)), 1e-5)


@lc.jit
def chain(builder, stiffness):
    for i in lc.prange(len(stiffness)):
        builder[i, i] += stiffness[i]
        builder[i + 1, i] -= stiffness[i]
    builder[0, 2] += 1
    return builder.build()


def test_a_parallel_loop_assembles(device):
    builder, stiffness = Builder(device, (51, 51), lc.f64), np.arange(1.0, 51)
    expected = sp.diags_array([[*stiffness, 0], -stiffness], offsets=[0, -1], format="lil")
    expected[0, 2] = 1
    for _ in range(2):
        assert_same(chain(builder, stiffness), expected)


def test_a_pickle_has_what_was_added_and_clear_forgets_it(compiled_device):
    builder = Builder(compiled_device, SHAPE, lc.f64)
    add(builder, *triplets(0))
    builder.build()
    add(builder, *triplets(1))
    copy = pickle.loads(pickle.dumps(builder))
    builder.clear()
    assert builder.build().nnz == 0
    assert_same(copy.build(), summed(*triplets(1)))


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0)])
def test_a_matrix_may_be_empty(compiled_device, shape):
    matrix = Builder(compiled_device, shape, lc.f64).build()
    assert matrix.to_scipy().shape == shape and matrix.T.shape == shape[::-1]
    assert (matrix @ np.ones(shape[1])).tolist() == [0] * shape[0]


@pytest.mark.parametrize("position", [(40, 0), (0, 30), (-1, 0), (0, 1 << 32)])
def test_a_position_outside_is_an_error(device, position):
    builder = Builder(device, SHAPE, lc.f64)
    with pytest.raises(IndexError, match="outside a sparse matrix"):
        add(builder, np.array(position[:1]), np.array(position[1:]), np.ones(1))
    with pytest.raises(IndexError, match="outside a sparse matrix"):
        builder[position] += 1


def test_only_sums_are_accepted():
    device = lc.Device("cpu")
    builder = Builder(device, SHAPE, lc.f64)

    def assign(builder):
        builder[0, 0] = 1.0

    def read(builder):
        builder[0, 0] += 2 * builder[1, 1]

    for misuse in (assign, read):
        for function in (misuse, lc.kernel(misuse)):
            with pytest.raises(TypeError, match="only takes"):
                function(builder)
    with pytest.raises(TypeError, match="must be integers"):
        builder[0.5, 1] += 1
    with pytest.raises(TypeError, match="f32, f64 or matrices"):
        Builder(device, SHAPE, lc.float3)
    with pytest.raises(TypeError, match="two integers"):
        Builder(device, 5, lc.f32)
