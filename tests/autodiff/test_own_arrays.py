"""A tape notices when NumPy or PyTorch computes with the user's own arrays."""

import types
from contextlib import nullcontext

import numpy as np
import pytest

import luisa_lang as lc

pytestmark = pytest.mark.every_python

device = lc.Device("cpu")


@lc.kernel
def dot(a, b, loss):
    i = lc.dispatch_id().x
    loss[0] += a[i] * b[i]


def gradient(compute, context=nullcontext, make=np.array):
    x, loss = make([3.0, 4.0]), np.zeros(1)
    with lc.Tape() as tape:
        with context(tape):
            other = compute(x)
        device.run(dot(x, other, loss).dispatch(2))
    return tape.gradient(loss, x).numpy().tolist()


def second(_, value):
    return value


def after_another_variable(x):
    other = np.ones(2)
    return second(other, -x)


def in_an_object(x):
    state = types.SimpleNamespace(parts={"x": [x]})
    return state.parts["x"][0] * 2


def into_an_earlier_array(x):
    out = np.zeros(2)
    out[:] = np.sin(x)
    return out


def in_a_script(x):
    return eval("2 * x", {"x": x})


def beside_it_in_a_list(x):
    arrays, k = [x, np.ones(2)], 1
    return 2 * arrays[k]


COMPUTED = {
    "operator": lambda x: 2 * x,
    "function": lambda x: np.roll(x, 1),
    "method": lambda x: x.copy(),
    "view": lambda x: x[::-1].T + 1,
    "sum": lambda x: np.full(2, float(x.sum())),
    "condition": lambda x: np.sin(x if len(x) else None),
    "list": lambda x: np.stack([x, x])[0],
    "comprehension": lambda x: next(iter([each * each for each in [x]])),
    **{f.__name__: f for f in (after_another_variable, in_an_object, into_an_earlier_array, in_a_script)},
}
CONSTANT = {
    "ones": lambda x: 2 * np.ones(2),
    "like": lambda x: np.zeros_like(x) + 2,
    "full_like": lambda x: np.full_like(x, 2),
    "length": lambda x: np.full(len(x), 2.0),
    "shape": lambda x: np.full(x.shape, 2, x.dtype),
    "on the same line": lambda x: second(x, np.full(2, 2.0)),
    "beside it in a list": beside_it_in_a_list,
}


@pytest.mark.parametrize("compute", COMPUTED.values(), ids=COMPUTED)
def test_what_numpy_computes_from_a_source_must_be_a_declared_constant(compute):
    assert gradient(compute, lc.Tape.detached) == compute(np.array([3.0, 4.0])).tolist()
    with pytest.raises(RuntimeError, match=r"(test_own_arrays\.py|<string>):\d+ the host read"):
        gradient(compute)


@pytest.mark.parametrize("compute", CONSTANT.values(), ids=CONSTANT)
def test_other_arrays_are_constants(compute):
    assert gradient(compute) == [2, 2]


def test_numpy_between_two_kernels():
    x, y, loss = np.array([3.0]), np.zeros(1), np.zeros(1)
    with lc.Tape() as tape:
        device.run(dot(x, x, y).dispatch(1))
        device.run(dot(x, np.sin(y), loss).dispatch(1))
    with pytest.raises(RuntimeError, match="the host read"):
        tape.gradient(loss, x)


def test_numpy_gets_its_allocator_back():
    name = np._core.multiarray.get_handler_name
    usual = name()
    with pytest.raises(ZeroDivisionError), lc.Tape():
        kept = np.ones(3)
        assert name() != usual
        raise ZeroDivisionError
    kept.resize(1000, refcheck=False)
    assert (name(), kept.sum()) == (usual, 3)


def test_pytorch():
    torch = pytest.importorskip("torch")

    def make(values):
        return torch.tensor(values, dtype=torch.float64)

    computed = [lambda x: 2 * x, lambda x: make([x[0].item()] * 2), lambda x: torch.zeros_like(x).add_(x)]
    for compute in computed:
        assert gradient(compute, lc.Tape.detached, make) == compute(make([3.0, 4.0])).tolist()
        with pytest.raises(RuntimeError, match=r"test_own_arrays\.py:\d+ the host read"):
            gradient(compute, make=make)
    assert gradient(lambda x: torch.ones_like(x) + x.new_ones(x.shape), make=make) == [2, 2]
    assert gradient(lambda x: x.view(2)[:], make=make) == [6, 8]
