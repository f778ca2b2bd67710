"""Arrays of complex numbers, with the other features."""

import cmath
import operator
import pickle

import numpy as np
import pytest

import luisa_lang as lc

VALUES = np.array([3 + 4j, -4, 0.5 - 0.25j, -1j])


@lc.kernel
def turn(out, values):
    i = lc.dispatch_id().x
    out[i] = cmath.sqrt(values[i]) * 1j + 1


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_loads_and_stores(device, dtype):
    values, out = device.from_numpy(VALUES.astype(dtype)), device.create_buffer(dtype, 4)
    device.run(turn(out, values).dispatch(4))
    assert out.element is {"c8": lc.complex64, "c16": lc.complex128}[dtype]
    assert out.numpy().dtype == dtype
    np.testing.assert_allclose(out.numpy(), np.sqrt(VALUES) * 1j + 1, rtol=2e-7)


def test_a_strided_numpy_array():
    out = np.zeros((4, 2), complex)
    lc.Device("cpu").run(turn(out[::-1, 1], VALUES).dispatch(4))
    np.testing.assert_allclose(out[::-1], np.stack([0 * VALUES, np.sqrt(VALUES) * 1j + 1], 1))


def test_on_the_host(device):
    buffer = device.create_buffer(complex, 3)
    buffer.fill(0.1 + 2j)
    buffer[1], buffer[2] = 5, np.complex64(1j)
    assert list(buffer) == [lc.complex64(0.1 + 2j), 5, 1j]
    assert type(buffer[0]) is complex and buffer[0].real == float(np.float32(0.1))
    assert list(pickle.loads(pickle.dumps(buffer))) == list(buffer)


def test_a_shared_sum_and_a_struct_field(device):
    @lc.struct
    class Bin:
        count: lc.i32
        total: lc.complex64

    @lc.kernel
    def add(bins, totals, values):
        z = values[lc.dispatch_id().x % 4]
        bins[0].total += z
        totals[0] += z
        lc.atomic_add(totals, 1, z.conjugate())

    bins, totals = device.create_buffer(Bin, 1), device.create_buffer(lc.complex128, 2)
    device.run(add(bins, totals, device.from_numpy(VALUES)).dispatch(400))
    total = 100 * VALUES.sum()
    assert [bins[0].total, *totals] == [total, total, total.conjugate()]


@pytest.mark.parametrize("first", [2 + 1j, np.complex64(2 + 1j), np.complex128(2 + 1j)])
def test_an_argument_that_changes(device, first):
    @lc.kernel
    def scale(values, factor):
        values[lc.dispatch_id().x] *= factor

    values = device.from_numpy(VALUES)
    for factor in (first, 2 * first):
        device.run(scale(values, factor).dispatch(4))
    assert list(values) == list(VALUES * (2 + 1j) * (4 + 2j))


def test_a_complex_number_is_not_stored_as_a_real_one(device):
    with pytest.raises(TypeError, match="complex"):
        device.run(turn(device.create_buffer(lc.f64, 4), device.from_numpy(VALUES)).dispatch(4))


def test_patterns(device):
    values = device.from_numpy(VALUES)
    squares = lc.patterns.map(lambda z: z * z, values)
    assert list(lc.patterns.evaluate(squares, device)) == list(VALUES**2)
    assert lc.patterns.evaluate(lc.patterns.reduce(operator.add, 0j, squares), device) == sum(VALUES**2)


def test_the_gradient_is_by_each_part(compiled_device):
    @lc.kernel
    def energy(total, values):
        total[0] += abs(values[lc.dispatch_id().x]) ** 2

    values, total = compiled_device.from_numpy(VALUES), compiled_device.create_buffer(lc.f64, 1)
    with lc.Tape(compiled_device) as tape:
        compiled_device.run(energy(total, values).dispatch(4))
    np.testing.assert_allclose(tape.gradient(total, values).numpy(), 2 * VALUES)


def test_printing(device, capsys):
    @lc.kernel
    def show(values):
        for z in values:
            print(z, f"{z:.2f}")

    values = [*VALUES.tolist(), 2j, complex(-0.0, -0.0), complex(1e16, np.nan), complex(-np.inf, 1e-7)]
    device.run(show(device.from_numpy(np.array(values))).dispatch(1))
    assert capsys.readouterr().out.splitlines() == [f"{z} {z:.2f}" for z in values]
