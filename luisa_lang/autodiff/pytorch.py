"""Kernels as a step of PyTorch's autograd."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

from bytecode_frontend.values.text import noun
from luisa_lang.autodiff.tape import Tape
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.device import device_of
from luisa_lang.runtime.interop import view


def torch_function(launch: Callable[..., Any], checkpoints: bool = False) -> Any:
    """A `torch.autograd.Function`, to be called through its `apply`.

    `launch` gets a buffer with a copy of each tensor, runs kernels, and returns one buffer or several.
    """
    torch = importlib.import_module("torch")

    def as_buffer(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        source = view(value.detach().resolve_neg())
        copy = device_of(source).create_buffer(source.element, source.shape)
        view(torch.from_dlpack(copy).copy_(value))  # taking a view puts PyTorch's work before ours
        return copy

    def forward(context: Any, *args: Any) -> Any:
        context.inputs = [*map(as_buffer, args)]
        with Tape(checkpoints) as context.tape:
            results = launch(*context.inputs)
        context.outputs = list(results) if isinstance(results, tuple | list) else [results]
        for output in context.outputs:
            if not isinstance(output, Buffer):
                raise TypeError(f"{launch.__name__} must return buffers, not {noun(output)}")
        tensors = tuple(torch.from_dlpack(output).clone() for output in context.outputs)
        context.are_floats = [tensor.is_floating_point() for tensor in tensors]
        context.mark_non_differentiable(*(tensor for tensor in tensors if not tensor.is_floating_point()))
        return tensors if isinstance(results, tuple | list) else tensors[0]

    def backward(context: Any, *cotangents: Any) -> Any:
        losses = [
            output for output, is_float in zip(context.outputs, context.are_floats, strict=True) if is_float
        ]
        seeds = [
            x.resolve_neg().contiguous()
            for x, is_float in zip(cotangents, context.are_floats, strict=True)
            if is_float
        ]
        wanted = {at: source for at, source in enumerate(context.inputs) if context.needs_input_grad[at]}
        gradients = context.tape.gradient(losses, wanted, seeds)
        return tuple(
            torch.from_dlpack(gradients[at]) if at in wanted else None for at in range(len(context.inputs))
        )

    once = torch.autograd.function.once_differentiable
    methods = {"forward": staticmethod(forward), "backward": staticmethod(once(backward))}
    return type(getattr(launch, "__name__", "Launch"), (torch.autograd.Function,), methods)
