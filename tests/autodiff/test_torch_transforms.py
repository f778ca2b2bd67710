"""Our functions under `torch.compile` and `torch.func`, against the same formula in PyTorch."""

import gc
import weakref

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.framework_layers import gathering, misfit, sines, squares

pytestmark = [pytest.mark.every_python, pytest.mark.shares]

torch = pytest.importorskip("torch")


def exhaustive(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


def formula(x, w, index, scale):
    y = scale * x[index].sin() * w[0]
    return y, (y * y).sum()[None], index + 1


def loss_of(layer):
    def loss(x, w, index):
        y, total, after = layer(x * 2, w, index, 3)
        return (y * after).sum() + total[0]

    return loss


def arguments(device, n=4, dtype=torch.float64):
    x = torch.linspace(0.1, 1, n, dtype=dtype, device=device.name)
    return x, x[:1] + 1, torch.arange(n + 1, device=device.name) % n


def with_gradients(function, x, w, index):
    x, w = x.clone().requires_grad_(), w.clone().requires_grad_()
    value = function(x, w, index)
    return value, *torch.autograd.grad(value, (x, w))


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", **options)


def like_results(x, w, index, scale):
    return x.new_empty(index.shape), x.new_empty(1), torch.empty_like(index)


def batch(x):
    return torch.stack([x, x + 1, x * 3], 1)


F = torch.func
TRANSFORMS = {
    "grad": lambda f, x, w, i: F.grad(loss_of(f), (0, 1))(x, w, i),
    "vjp": lambda f, x, w, i: F.vjp(lambda x: f(x, w, i, 3)[0], x)[1](i.to(x.dtype)),
    "jacrev": lambda f, x, w, i: F.jacrev(lambda x, w: f(x, w, i, 3)[:2], (0, 1))(x, w),
    "vmap": lambda f, x, w, i: F.vmap(f, (1, None, None, None))(batch(x), w, i, 3),
    "vmap of grad": lambda f, x, w, i: F.vmap(F.grad(loss_of(f), (0, 1)), (1, None, None))(batch(x), w, i),
    "vmap of jacrev": lambda f, x, w, i: F.vmap(F.jacrev(lambda x: f(x, w, i, 3)[0]), 1)(batch(x)),
    "grad of vmap": lambda f, x, w, i: F.grad(
        lambda x: F.vmap(loss_of(f), (1, None, None))(batch(x), w, i).sum()
    )(x),
    "backward of vmap": lambda f, x, w, i: with_gradients(
        lambda x, w, i: F.vmap(loss_of(f), (1, None, None))(batch(x), w, i).sum(), x, w, i
    ),
    "compile of grad": lambda f, x, w, i: compiled(F.grad(loss_of(f)))(x, w, i),
}


@pytest.mark.parametrize("name", [exhaustive(x) if x == "compile of grad" else x for x in TRANSFORMS])
def test_transforms(compiled_device, name):
    transform = TRANSFORMS[name]
    layer, args = lc.autodiff.torch_function(gathering(compiled_device)).apply, arguments(compiled_device)
    torch.testing.assert_close(transform(layer, *args), transform(formula, *args))


def test_forward_mode_and_second_derivatives_are_refused(compiled_device):
    loss = loss_of(lc.autodiff.torch_function(gathering(compiled_device)).apply)
    with pytest.raises(NotImplementedError, match="no forward mode"):
        F.jacfwd(loss)(*arguments(compiled_device))
    with pytest.raises(RuntimeError, match="only once"):
        F.jacrev(F.grad(loss))(*arguments(compiled_device))


@pytest.mark.parametrize(
    ("outputs", "fullgraph"), [(None, True), exhaustive(like_results, True), exhaustive(None, False)]
)
def test_compile(compiled_device, outputs, fullgraph):
    function = lc.autodiff.torch_function(gathering(compiled_device), outputs=outputs)
    loss = compiled(loss_of(lambda *args: function.apply(*args)), fullgraph=fullgraph)
    for args in (arguments(compiled_device, n) for n in (4, 6)):
        torch.testing.assert_close(with_gradients(loss, *args), with_gradients(loss_of(formula), *args))
    with torch.no_grad():
        torch.testing.assert_close(loss(*args), loss_of(formula)(*args))


def test_a_graph_frees_its_tape_and_raises_faults(compiled_device):
    def launch(x, *others):
        alive.append(weakref.ref(x.memory))
        return gathering(compiled_device)(x, *others)

    alive, (x, w, index) = [], arguments(compiled_device)
    loss = compiled(loss_of(lc.autodiff.torch_function(launch, outputs=like_results).apply), fullgraph=True)
    value = loss(x.requires_grad_(), w, index)
    assert alive[0]() is not None
    value.backward()
    loss(x, w, index)
    gc.collect()
    assert [memory() for memory in alive] == [None, None]
    with pytest.raises(IndexError, match="out of range"):
        loss(x, w, index + 9)


def test_a_graph_refuses_a_second_derivative(compiled_device):
    layer = lc.autodiff.torch_function(gathering(compiled_device), outputs=like_results).apply
    x, w, index = arguments(compiled_device)
    total = compiled(lambda x: layer(x, w, index, 3)[1])(x.requires_grad_())
    with pytest.raises(RuntimeError, match=r"double backward|create_graph"):
        torch.autograd.grad(torch.autograd.grad(total, x, create_graph=True)[0].sum() + x.sum(), x)


def test_a_graph_refuses_wrong_shapes_and_state(compiled_device):
    def count(x):
        calls.append(None)
        return compiled_device.from_numpy(np.float64([len(calls)]))

    calls, (x, _, _) = [], arguments(compiled_device)
    with pytest.raises(TypeError, match=r"returned torch.float64\[1\].*float64\[4\].* was expected"):
        compiled(lc.autodiff.torch_function(count, outputs=torch.empty_like).apply)(x)
    function = lc.autodiff.torch_function(count)
    with pytest.raises(Exception, match="gave different results"):
        compiled(lambda x: function.apply(x), fullgraph=True)(x)
    calls.clear()
    assert compiled(lambda x: function.apply(x))(x).tolist() == [1]


@pytest.mark.exhaustive
def test_a_jit_function(compiled_device):
    def reference(u, speed, steps):
        for _ in range(steps):
            u = torch.cat([u[:1], u[1:] - speed * u[1:] * (u[1:] - u[:-1])])
        return (u * u).sum(), u * 2

    def loss(layer):
        return lambda x, w, _: sum(part.sum() for part in layer(x, w[0] / 4, 3))

    layer, args = lc.autodiff.torch_function(misfit).apply, arguments(compiled_device, dtype=torch.float32)
    expected = with_gradients(loss(reference), *args)
    torch.testing.assert_close(with_gradients(loss(layer), *args), expected)
    torch.testing.assert_close(with_gradients(compiled(loss(layer), fullgraph=True), *args), expected)
    torch.testing.assert_close(F.grad(loss(layer))(*args), expected[1])


def with_tangent(function, x):
    with torch.autograd.forward_ad.dual_level():
        return function(torch.autograd.forward_ad.make_dual(x, x))


UNWRAPPED = {
    "backward": lambda f, x: f(x.requires_grad_()),
    "grad": lambda f, x: F.grad(f)(x),
    "vmap": lambda f, x: F.vmap(f)(x[None]),
    "jvp": lambda f, x: F.jvp(f, (x,), (x,)),
    "tangent": with_tangent,
    "compile": lambda f, x: compiled(lambda x: f(x + 1))(x),
}


@pytest.mark.filterwarnings("ignore:Dynamo")
@pytest.mark.parametrize("use", UNWRAPPED.values(), ids=UNWRAPPED)
@pytest.mark.parametrize("function", sines.values(), ids=sines)
def test_a_call_without_the_wrapper_names_it(use, function):
    with pytest.raises((TypeError, RuntimeError), match=r"lc\.autodiff\.torch_function"):
        use(function, torch.ones(3))


@pytest.mark.exhaustive
def test_a_call_that_compile_leaves_alone_needs_no_wrapper():
    sine, x = torch.compiler.disable(sines["vectorize"]), torch.ones(3)
    torch.testing.assert_close(compiled(lambda x: torch.as_tensor(sine(x + 1)))(x), (x + 1).sin())


@pytest.mark.exhaustive
def test_complex_numbers():
    z = torch.tensor([1 + 2j, 3 - 1j], dtype=torch.complex128, requires_grad=True)
    layer = lc.autodiff.torch_function(squares).apply
    ours, theirs = (F.grad(lambda z: (f(z) * (1 + 2j)).real.sum())(z) for f in (layer, torch.square))
    torch.testing.assert_close(ours, theirs)
