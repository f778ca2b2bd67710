"""Our functions in PyTorch and in JAX. Each framework is imported only when its function is called."""

from collections.abc import Callable
from typing import Any

from luisa_lang.autodiff.calls import name_of
from luisa_lang.runtime.device import Device, shared_device


def torch_function(
    launch: Callable[..., Any], checkpoints: bool = False, *, outputs: Callable[..., Any] | None = None
) -> Any:
    """A `torch.autograd.Function`, to be called through its `apply`.

    `launch` gets a buffer with a copy of each tensor, runs kernels, and returns one buffer or several. It may
    be an `@lc.jit` function. For `torch.compile`, `outputs(*args)` gives empty tensors like the results.
    """
    from luisa_lang.autodiff import torch_compiled, torch_eager

    return torch_compiled.function_of(torch_eager.Layer(launch, checkpoints, outputs))


def jax_function(
    launch: Callable[..., Any],
    checkpoints: bool = False,
    *,
    outputs: Callable[..., Any] | None = None,
    device: Device | str = "cpu",
) -> Callable[..., Any]:
    """A function of JAX's arrays, for `jax.jit`, `grad`, `vmap` and the like.

    `launch` gets a buffer on `device` with a copy of each array, runs kernels, and returns one buffer or
    several. It may be an `@lc.jit` function. `outputs(*args)` gives arrays like the results.
    """
    from luisa_lang.autodiff import jax_calls

    layer = jax_calls.Layer(
        launch, checkpoints, outputs, shared_device(device) if isinstance(device, str) else device
    )

    def function(*args: object) -> Any:
        return jax_calls.run(layer, args)

    function.__name__ = name_of(launch)
    return function
