"""Small networks inside a kernel, beside PyTorch's layers."""

import functools
import itertools
from typing import Any

import luisa_lang as lc
from bench.contests import Contest, returning
from bench.run import Run, Tolerance, uniform

WIDTHS = [(16, 32, 32, 3), (64, 64, 64, 64)]
SAMPLES = {"cpu": 2**16, "cuda": 2**20}


@lc.kernel
def network(layers: Any, inputs: Any, outputs: Any) -> None:
    i = lc.dispatch_id().x
    hidden = inputs[i]
    for weights, biases in layers[:-1]:
        hidden = lc.max(weights[0] @ hidden + biases[0], 0)
    weights, biases = layers[-1]
    outputs[i] = weights[0] @ hidden + biases[0]


def with_luisa(device: lc.Device, parameters: list[Any], x: Any, seed: Any) -> Run:
    layers = [
        (
            device.from_numpy(w[None], lc.Matrix[lc.f32, *w.shape]),
            device.from_numpy(b[None], lc.Vector[lc.f32, len(b)]),
        )
        for w, b in parameters
    ]
    inputs = device.from_numpy(x, lc.Vector[lc.f32, x.shape[1]])
    outputs = device.create_buffer(layers[-1][1].element, len(x))

    def forward() -> None:
        device.stream.submit(network(layers, inputs, outputs).dispatch(len(x)))

    def both() -> Any:
        with lc.Tape() as tape:
            forward()
        return tape.gradient(outputs, layers, weights)[0][0]

    if seed is None:
        return Run(forward, outputs.numpy, device.synchronize)
    weights = device.from_numpy(seed, outputs.element)
    return returning(both, lambda gradient: gradient.numpy()[0] / len(x), device.synchronize)


def with_torch(target: str, parameters: list[Any], x: Any, seed: Any) -> Run:
    import torch

    layers = [
        [torch.tensor(a, device=target, requires_grad=seed is not None) for a in pair] for pair in parameters
    ]
    inputs, wait = torch.tensor(x, device=target), torch.get_device_module(target).synchronize

    def forward() -> Any:
        hidden = inputs
        for layer in layers[:-1]:
            hidden = torch.nn.functional.linear(hidden, *layer).relu_()
        return torch.nn.functional.linear(hidden, *layers[-1])

    if seed is None:
        return returning(forward, lambda outputs: outputs.cpu().numpy(), wait)
    weights = torch.tensor(seed, device=target)
    return returning(
        lambda: torch.autograd.grad(forward(), [*itertools.chain(*layers)], weights)[0],
        lambda gradient: gradient.cpu().numpy() / len(x),
        wait,
    )


def networks(
    device: lc.Device, samples: int, widths: tuple[int, ...], has_gradient: bool
) -> tuple[Run, Run, Any]:
    """A gradient is by every weight and bias. Its mean by the first layer's weights is compared."""
    shapes = [(rows, columns) for columns, rows in itertools.pairwise(widths)]
    parameters = [
        (uniform(n, -0.3, 0.3, shape), uniform(n, -1, 1, shape[0])) for n, shape in enumerate(shapes)
    ]
    values, seed = [uniform(7, -1, 1, (samples, widths[0]))], uniform(8, 0, 1, (samples, widths[-1]))
    for w, b in parameters:
        values.append((values[-1].clip(min=0) if len(values) > 1 else values[-1]) @ w.T.astype("f8") + b)
    adjoint = seed
    for (w, _), value in zip(parameters[:0:-1], values[-2:0:-1], strict=True):
        adjoint = adjoint @ w.astype("f8") * (value > 0)
    given = parameters, values[0], seed if has_gradient else None
    expected = adjoint.T @ values[0] / samples if has_gradient else values[-1]
    return with_luisa(device, *given), with_torch(device.name, *given), expected


NETWORKS = {
    "-".join(map(str, widths)) + ", with its gradient" * has_gradient: Contest(
        "PyTorch",
        SAMPLES,
        functools.partial(networks, widths=widths, has_gradient=has_gradient),
        Tolerance(1e-4),
        needs="torch",
    )
    for widths in WIDTHS
    for has_gradient in (False, True)
}
