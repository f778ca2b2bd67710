"""Kernels as a step of PyTorch's autograd."""

import weakref

import pytest

import luisa_lang as lc
from luisa_lang import fields as F
from luisa_lang.runtime import observers
from tests.support.taped_programs import simulate, squared

pytestmark = [pytest.mark.every_python, pytest.mark.shares]

torch = pytest.importorskip("torch")

CARRIED = "an earlier call computed"


def tensor(device, *values):
    return torch.tensor(values, dtype=torch.float64, device=device.name, requires_grad=True)


def function_of(launch):
    return lc.autodiff.torch_function(launch).apply


@pytest.fixture
def square(compiled_device):
    return function_of(lambda x: squared(compiled_device, x))


def test_torch_function(compiled_device):
    def launch(x, v, stiffness, steps):
        return simulate(compiled_device, x, v, stiffness, steps), v, compiled_device.create_buffer(lc.i32, 1)

    function = lc.autodiff.torch_function(launch)
    x, v, stiffness = (torch.rand(n, dtype=torch.float64, device=compiled_device.name) + 1 for n in (8, 4, 1))
    before = x.clone()
    inputs = x[::2].requires_grad_(), v, stiffness.requires_grad_(), 3
    assert torch.autograd.gradcheck(function.apply, inputs, nondet_tol=1e-12) and torch.equal(x, before)


def test_inputs_and_results_may_change_before_backward(compiled_device, square):
    x = tensor(compiled_device, 1, 2)
    y = square(z := x * 1)
    z += 1
    y.mul_(3).sum().backward()
    assert x.grad.tolist() == [6, 12]


def test_a_result_that_the_host_has_computed_is_refused(compiled_device):
    doubled = function_of(lambda x: compiled_device.from_numpy(x.numpy() * 2))
    with pytest.raises(RuntimeError, match="the host read"):
        doubled(tensor(compiled_device, 1)).backward()


@lc.kernel
def push(state, u):
    state[0] += u[0]


@lc.kernel
def clear(state):
    state[lc.dispatch_id().x] = 0


class Simulator:
    def __init__(self, device):
        self.device, self.state = device, device.create_buffer(lc.f64, 2)
        self.step, self.observe = function_of(self.advance), function_of(lambda: squared(device, self.state))

    def advance(self, u):
        self.device.run(push(self.state, u).dispatch(1))
        return self.state


BETWEEN_STEPS = {
    "nothing": lambda s: None,
    "a kernel clears another part": lambda s: s.device.run(clear(s.state[1:]).dispatch(1)),
    "the host clears another part": lambda s: s.state[1:].fill(0),
    "it moves to another buffer": lambda s: setattr(s, "state", squared(s.device, s.state)),
}


@pytest.mark.parametrize("between", BETWEEN_STEPS.values(), ids=BETWEEN_STEPS)
def test_state_that_passes_between_calls_in_a_buffer_is_refused(compiled_device, between):
    simulator, u = Simulator(compiled_device), tensor(compiled_device, 1)
    simulator.step(u)
    between(simulator)
    with pytest.raises(RuntimeError, match=CARRIED):
        simulator.step(u).sum().backward()
    with pytest.raises(RuntimeError, match=CARRIED):
        simulator.observe()
    with torch.no_grad():
        assert simulator.observe().tolist() == [4, 0]


RESETS = {
    "fill": lambda s: s.state.fill(0),
    "kernel": lambda s: s.device.run(clear(s.state).dispatch(2)),
}


@pytest.mark.parametrize("reset", RESETS.values(), ids=RESETS)
@pytest.mark.parametrize("is_inside", [False, True])
def test_a_captured_buffer_that_is_reset_may_be_used_again(compiled_device, reset, is_inside):
    simulator, u = Simulator(compiled_device), tensor(compiled_device, 1)
    afresh = function_of(lambda u: (reset(simulator), simulator.advance(u))[1])
    for _ in range(3):
        y = afresh(u) if is_inside else (reset(simulator), simulator.step(u))[1]
        y.sum().backward()
    assert u.grad.tolist() == [3]


def test_state_as_a_tensor_has_its_whole_gradient(compiled_device):
    step = function_of(lambda state, u: (compiled_device.run(push(state, u).dispatch(1)), state)[1])
    state, u = tensor(compiled_device, 0), tensor(compiled_device, 1, 1, 1)
    for n in range(3):
        state = step(state, u[n : n + 1])
    state.backward()
    assert u.grad.tolist() == [1, 1, 1]


def test_fields_as_scratch_space_beside_constants_and_as_state(compiled_device):
    root, work, scale = F.Root(), F.field(lc.f64), F.field(lc.f64)
    root.dense("i", 2).place(work)
    root.dense("i", 2).place(scale)
    root.allocate(compiled_device)
    scale.fill(3)

    @lc.kernel
    def update(x, kept):
        i = lc.dispatch_id().x
        work[i] = work[i] * kept + scale[i] * x[i]
        x[i] = work[i]

    step = function_of(lambda x, kept: (compiled_device.run(update(x, kept).dispatch(2)), x)[1])
    x = tensor(compiled_device, 1, 2)
    step(step(x, 0), 0).sum().backward()
    assert x.grad.tolist() == [9, 9]
    with pytest.raises(RuntimeError, match=CARRIED):
        step(x, 1).sum().backward()


def test_a_second_derivative_is_refused(compiled_device, square):
    x = tensor(compiled_device, 1, 2, 3)
    (gradient,) = torch.autograd.grad(square(x).sum(), x, create_graph=True)
    assert gradient.tolist() == [2, 4, 6]
    for second in (
        lambda: torch.autograd.grad((gradient * gradient).sum() + x.sum(), x),
        lambda: torch.autograd.functional.hessian(lambda x: square(x).sum(), x),
        lambda: torch.autograd.functional.jvp(square, x, x),
    ):
        with pytest.raises(RuntimeError, match="only once"):
            second()


def test_a_kernel_that_calls_grad_gives_a_second_derivative(compiled_device):
    @lc.kernel
    def slopes(x):
        i = lc.dispatch_id().x
        x[i] = lc.grad(lambda v: v * v)(x[i])

    x = tensor(compiled_device, 1, 2, 3)
    gradient = function_of(lambda x: (compiled_device.run(slopes(x).dispatch(3)), x)[1])(x)
    assert torch.autograd.grad((gradient * gradient).sum() + x.sum(), x)[0].tolist() == [9, 17, 25]


def test_backward_frees_the_buffers_unless_the_graph_is_retained(compiled_device):
    def launch(x):
        y = squared(compiled_device, x)
        alive.extend(weakref.ref(buffer.memory) for buffer in (x, y))
        return y

    alive, x = [], tensor(compiled_device, 3)
    loss = function_of(launch)(x).sum()
    loss.backward(retain_graph=True)
    assert all(memory() for memory in alive)
    loss.backward()
    assert x.grad.tolist() == [12] and not any(memory() for memory in alive)
    with pytest.raises(RuntimeError, match="retain_graph"):
        loss.backward()


def test_a_rollout_adds_no_observer_for_each_step(compiled_device, square):
    y = x = tensor(compiled_device, 1)
    before = len(observers.registered)
    for _ in range(30):
        y = square(y)
    assert len(observers.registered) <= before + 2
    y.backward()
    assert x.grad.tolist() == [2**30]


@pytest.mark.filterwarnings("ignore:The .grad attribute")
def test_under_compile_and_checkpoint(compiled_device, square):
    from torch.utils.checkpoint import checkpoint

    x = tensor(compiled_device, 1, 2)
    torch.compile(lambda x: square(x + 1).sum(), backend="eager")(x).backward()
    checkpoint(lambda x: square(x * x).sum(), x, use_reentrant=False).backward()
    assert x.grad.tolist() == [4 + 4, 6 + 32]
