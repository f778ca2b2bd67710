"""Products of a large matrix in memory and a vector, which are loops instead of a line for each weight."""

import numpy as np
import pytest

import luisa_lang as lc
from lowering.ir.traversal import count_nodes

RANDOM = np.random.default_rng(0)


def small_integers(*shape):
    return RANDOM.integers(-4, 5, shape).astype("f4")


@pytest.mark.parametrize(("rows", "columns", "type"), [(3, 32, lc.f32), (18, 9, lc.f64), (12, 12, lc.f16)])
def test_from_either_side(device, rows, columns, type):
    @lc.kernel
    def apply(weights, xs, ys, zs):
        i = lc.dispatch_id().x
        ys[i] = weights[1] @ xs[i]
        zs[i] = lc.min(ys[i], 2) @ weights[i % 2] * 0.5

    weights, xs = small_integers(2, rows, columns) // 2, small_integers(19, columns)
    ys, zs = (device.create_buffer(lc.Vector[type, n], 19) for n in (rows, columns))
    given = device.from_numpy(weights, lc.Matrix[type, rows, columns]), device.from_numpy(xs, zs.element)
    device.run(apply(*given, ys, zs).dispatch(19))
    assert np.array_equal(ys.numpy(), xs @ weights[1].T)
    assert np.array_equal(
        zs.numpy(), np.einsum("ir,irc->ic", ys.numpy().clip(max=2), weights[np.arange(19) % 2]) / 2
    )


def test_a_matrix_of_the_host_and_a_vector_of_another_type(each):
    weights = small_integers(10, 16)
    matrix = lc.Matrix[lc.f32, 10, 16](weights)
    found = each(
        lambda n: (matrix @ lc.Vector[lc.i32, 16]([n + k for k in range(16)]))[n], np.arange(10, dtype="i4")
    )
    assert found == [weights[n] @ np.arange(n, n + 16) for n in range(10)]


def test_a_sum_of_negative_zeros_is_one(each):
    matrix = lc.Matrix[lc.f32, 12, 12](np.ones((12, 12)))
    assert np.signbit(each(lambda x: (matrix @ lc.Vector[lc.f32, 12](x))[5], np.float32([-0.0]))).all()


@lc.struct
class Layer:
    weights: lc.Matrix[lc.f32, 16, 16]
    biases: lc.Vector[lc.f32, 16]


@lc.kernel
def network(layers, xs, ys):
    i = lc.dispatch_id().x
    hidden = lc.max(layers[0].weights @ xs[i] + layers[0].biases, 0)
    ys[i] = layers[1].weights @ hidden


def test_the_gradient_of_a_network(compiled_device):
    first, second, xs, seed = (small_integers(n, 16) for n in (16, 16, 70, 70))
    layers = compiled_device.create_buffer(Layer, 2)
    for n, weights in enumerate([first, second]):
        layers[n] = Layer(lc.Matrix[lc.f32, 16, 16](weights), lc.Vector[lc.f32, 16](0.5))
    inputs, outputs = (compiled_device.from_numpy(xs, lc.Vector[lc.f32, 16]) for _ in range(2))
    with lc.Tape() as tape:
        compiled_device.run(network(layers, inputs, outputs).dispatch(70))
    by_layers, by_inputs = tape.gradient(outputs, [layers, inputs], seed)

    hidden = np.maximum(xs @ first.T + 0.5, 0)
    inner = seed @ second * (hidden > 0)
    assert np.array_equal(outputs.numpy(), hidden @ second.T) and np.array_equal(
        by_inputs.numpy(), inner @ first
    )
    assert np.array_equal(by_layers[0].weights, inner.T @ xs) and np.array_equal(
        by_layers[0].biases, inner.sum(0)
    )
    assert np.array_equal(by_layers[1].weights, seed.T @ hidden)


def test_derivatives_inside_a_kernel(compiled_device):
    @lc.kernel
    def slopes(weights, xs):
        i = lc.dispatch_id().x
        xs[i] = lc.grad(lambda x: lc.length_squared(weights[0] @ x))(xs[i])

    weights, xs = small_integers(1, 10, 12), small_integers(9, 12)
    given = compiled_device.from_numpy(xs, lc.Vector[lc.f32, 12])
    compiled_device.run(
        slopes(compiled_device.from_numpy(weights, lc.Matrix[lc.f32, 10, 12]), given).dispatch(9)
    )
    assert np.array_equal(given.numpy(), 2 * xs @ weights[0].T @ weights[0])


def test_a_thread_may_change_its_matrix_between_products(device):
    @lc.kernel
    def twice(weights, xs):
        i = lc.dispatch_id().x
        xs[i] = weights[i] @ xs[i]
        weights[i][2, 3] = 7
        xs[i] = weights[i] @ xs[i]

    weights, xs = small_integers(5, 10, 10), small_integers(5, 10)
    given = device.from_numpy(xs, lc.Vector[lc.f32, 10])
    device.run(twice(device.from_numpy(weights, lc.Matrix[lc.f32, 10, 10]), given).dispatch(5))
    once = np.einsum("irc,ic->ir", weights, xs)
    weights[:, 2, 3] = 7
    assert np.array_equal(given.numpy(), np.einsum("irc,ic->ir", weights, once))


def test_in_a_jit_function():
    @lc.jit
    def apply(weights, xs):
        for i in lc.prange(len(xs)):
            xs[i] = weights[0] @ xs[i]

    weights, xs, cpu = small_integers(1, 10, 10), small_integers(300, 10), lc.Device("cpu")
    given = cpu.from_numpy(weights, lc.Matrix[lc.f32, 10, 10]), cpu.from_numpy(xs, lc.Vector[lc.f32, 10])
    apply(*given)
    assert np.array_equal(given[1].numpy(), xs @ weights[0].T)


def test_the_code_does_not_grow_with_the_weights():
    @lc.kernel
    def apply(weights, xs):
        xs[lc.dispatch_id().x] = weights[0] @ xs[lc.dispatch_id().x]

    cpu = lc.Device("cpu")
    bound = apply(
        cpu.create_buffer(lc.Matrix[lc.f32, 64, 64], 1), cpu.create_buffer(lc.Vector[lc.f32, 64], 1)
    )
    assert count_nodes(bound.compiled.program.inlined) < 64 * 64 / 4
