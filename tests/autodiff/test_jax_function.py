"""Our functions in JAX, against the same formula in JAX."""

import gc
import weakref

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.framework_layers import gathering, misfit, sines, squares

pytestmark = pytest.mark.every_python

jax = pytest.importorskip("jax")
jnp = jax.numpy


def formula(x, w, index, scale):
    y = scale * jnp.sin(x[index]) * w[0]
    return y, (y * y).sum()[None], index + 1


def loss_of(layer):
    def loss(x, w, index):
        y, total, after = layer(x * 2, w, index, 3)
        return (y * after).sum() + total[0]

    return loss


def arguments(n=4):
    x = jnp.linspace(0.1, 1, n)
    return x, x[:1] + 1, jnp.arange(n + 1) % n


def assert_same(got, expected, tolerance=1e-4):
    assert jax.tree.structure(got) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert isinstance(a, jax.Array)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, strict=True)


def scanned(f, x, w, index):
    return jax.lax.scan(lambda x, _: (f(x, w, index, 1)[0][1:], x.sum()), x, length=3)[1].sum()


TRANSFORMS = {
    "eager": lambda f, x, w, i: f(x, w, i, 3),
    "jit": lambda f, x, w, i: jax.jit(f)(x, w, i, 3),
    "grad": lambda f, x, w, i: jax.value_and_grad(loss_of(f), (0, 1))(x, w, i),
    "jit of grad": lambda f, x, w, i: jax.jit(jax.value_and_grad(loss_of(f), (0, 1)))(x, w, i),
    "grad of jit": lambda f, x, w, i: jax.grad(jax.jit(loss_of(f)), 1)(x, w, i),
    "vjp": lambda f, x, w, i: jax.vjp(lambda x: f(x, w, i, 3)[0], x)[1](i.astype(x.dtype)),
    "jacrev": lambda f, x, w, i: jax.jacrev(lambda x: f(x, w, i, 3)[:2])(x),
    "vmap of grad": lambda f, x, w, i: jax.vmap(jax.grad(loss_of(f)), (1, None, None))(jnp.outer(x, x), w, i),
    "grad of scan": lambda f, x, w, i: jax.grad(scanned, (1, 2))(f, x, w, i),
    "checkpoint": lambda f, x, w, i: jax.grad(jax.checkpoint(loss_of(f)))(x, w, i),
}
FURTHER = ("grad of jit", "jacrev", "checkpoint", "vjp", "jit", "jit of grad", "vmap of grad")


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.exhaustive] * (x in FURTHER)) for x in TRANSFORMS]
)
def test_transforms(compiled_device, name):
    transform = TRANSFORMS[name]
    layer = lc.autodiff.jax_function(gathering(compiled_device), device=compiled_device)
    assert_same(transform(layer, *arguments()), transform(formula, *arguments()))


def test_x64_holds_in_the_threads_of_callbacks(compiled_device):
    def heavy(layer):
        """JAX runs a program in another thread only if it has enough work."""
        return lambda x, w, i: loss_of(layer)(x @ jnp.eye(len(x)) @ jnp.cos(jnp.outer(x, x)) / len(x), w, i)

    layer = lc.autodiff.jax_function(gathering(compiled_device), device=compiled_device)
    with jax.enable_x64(True):
        got, expected = (jax.jit(jax.value_and_grad(heavy(f)))(*arguments(500)) for f in (layer, formula))
        assert got[0].dtype == np.float64
        assert_same(got, expected, 1e-11)


@pytest.mark.exhaustive
def test_a_jit_function_with_numbers_for_arguments():
    def reference(u, speed, steps):
        for _ in range(steps):
            u = u.at[1:].add(-speed * u[1:] * (u[1:] - u[:-1]))
        return (u * u).sum(), u * 2

    layer, (x, _, _) = lc.autodiff.jax_function(misfit), arguments()
    ours, theirs = (jax.value_and_grad(f, (0, 1), has_aux=True) for f in (layer, reference))
    assert_same(ours(x, 0.25, 3), theirs(x, 0.25, 3))
    assert_same(jax.jit(ours)(x, 0.25, 3), theirs(x, 0.25, 3))
    assert_same(layer(x, 0.25, 3), reference(x, 0.25, 3))


def test_pytrees_declared_outputs_and_no_leak(compiled_device):
    def launch(given, label):
        alive.append(weakref.ref(given["x"].memory))
        return gathering(compiled_device)(given["x"], *given["rest"])[0]

    def like_result(given, label):
        return jnp.empty(given["rest"][1].shape)

    alive, (x, w, index) = [], arguments()
    layer = lc.autodiff.jax_function(launch, True, outputs=like_result, device=compiled_device)
    got = jax.jit(
        jax.value_and_grad(lambda x: layer({"x": x, "rest": (w, np.asarray(index), 3)}, "a").sum())
    )(x)
    assert_same(got, jax.value_and_grad(lambda x: formula(x, w, index, 3)[0].sum())(x))
    gc.collect()
    assert [memory() for memory in alive] == [None, None]


def test_faults_are_readable(compiled_device):
    layer = lc.autodiff.jax_function(gathering(compiled_device), device=compiled_device)
    x, w, index = arguments()
    with pytest.raises(IndexError, match="out of range"):
        layer(x, w, index + 9, 3)
    with pytest.raises(Exception, match="out of range"):
        jax.block_until_ready(jax.jit(layer)(x, w, index + 9, 3))
    with pytest.raises(RuntimeError, match=r"made-up arrays.*outputs="):
        jax.jit(layer)(x[:0], w, index, 3)
    assert_same(jax.jit(layer)(x, w, index, 3), formula(x, w, index, 3))


def test_wrong_shapes_state_and_other_derivatives_are_refused():
    def drifting(x, w, index):
        calls.append(None)
        return gathering(lc.Device("cpu"))(x, w, index, len(calls))[1]

    calls, args = [], arguments()
    with pytest.raises(RuntimeError, match="gave different results"):
        jax.grad(lambda *args: lc.autodiff.jax_function(drifting)(*args)[0])(*args)
    with pytest.raises(Exception, match=r"returned \['float32\[1\]'\], where \['float32\[4\]'\]"):
        jax.block_until_ready(jax.jit(lc.autodiff.jax_function(drifting, outputs=lambda x, *_: x))(*args))
    loss = loss_of(lc.autodiff.jax_function(gathering(lc.Device("cpu"))))
    with pytest.raises(TypeError, match="only once"):
        jax.jacrev(jax.grad(loss))(*args)
    with pytest.raises(TypeError, match=r"forward-mode|reverse mode"):
        jax.jacfwd(loss)(*args)


@pytest.mark.parametrize("transform", [jax.jit, jax.grad, jax.vmap])
@pytest.mark.parametrize("function", sines.values(), ids=sines)
def test_a_call_without_the_wrapper_names_it(transform, function):
    with pytest.raises(TypeError, match=r"lc\.autodiff\.jax_function"):
        transform(lambda x: function(x))(jnp.ones(3))


@pytest.mark.exhaustive
def test_complex_numbers_follow_jax_s_convention():
    def loss(f):
        return lambda z: (f(z) * (1 + 2j)).real.sum()

    z = jnp.array([1 + 2j, 3 - 1j])
    assert_same(jax.jit(jax.grad(loss(lc.autodiff.jax_function(squares))))(z), jax.grad(loss(jnp.square))(z))
