"""Kernels as a step of PyTorch's autograd."""

import functools
import importlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from bytecode_frontend.values.text import noun
from luisa_lang.autodiff.taint import Taint, TaintedCall
from luisa_lang.autodiff.tape import Tape
from luisa_lang.runtime import observers
from luisa_lang.runtime.arrays import view
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.device import device_of

_CARRIED = (
    "the result of {} depends on a buffer that an earlier call computed from a tensor that requires grad, "
    "and autograd cannot follow that buffer. Pass such state in as a tensor and return it, or if it is "
    "meant to start afresh, reset it inside the function or with buffer.fill(...)"
)
_TWICE = (
    "an lc.autodiff.torch_function can be differentiated only once. For a second derivative, make another "
    "from a kernel that calls lc.grad"
)


def _torch() -> Any:
    return importlib.import_module("torch")


def _as_buffer(tensor: Any) -> Buffer[Any]:
    source = view(tensor.detach().resolve_neg())
    copy = device_of(source).create_buffer(source.element, source.shape)
    view(_torch().from_dlpack(copy).copy_(tensor))  # taking a view puts PyTorch's work before ours
    copy.memory.is_lent = False  # that tensor is gone, so the tape need not watch the copy
    return copy


class _RecordedCall:
    """One call, with all that its backward pass needs."""

    def __init__(self, launch: Callable[..., Any], checkpoints: bool, wanted: list[int]) -> None:
        self._launch, self._wanted = launch, wanted  # the positions of the arguments that require grad
        self._tape, self._call = Tape(checkpoints), TaintedCall()
        self.name = getattr(launch, "__name__", "Launch")

    def forward(self, args: Sequence[Any]) -> list[Any]:
        torch, taint = _torch(), observers.shared(Taint)
        inputs = [_as_buffer(arg) if isinstance(arg, torch.Tensor) else arg for arg in args]
        self._sources = [inputs[at] for at in self._wanted]
        with taint.calling(self._call, self._sources), self._tape:
            results = self._launch(*inputs)
            self.is_several = isinstance(results, tuple | list)
            outputs = list(results) if self.is_several else [results]
            for output in outputs:
                if not isinstance(output, Buffer):
                    raise TypeError(f"{self.name} must return buffers, not {noun(output)}")
                if not self._tape.has_used(output.span):
                    taint.use(output)
        with observers.muted():
            tensors = [_as_tensor(output) for output in outputs]
        self._losses = {at: outputs[at] for at, tensor in enumerate(tensors) if tensor.is_floating_point()}
        return tensors

    def backward(self, cotangents: Sequence[Any]) -> dict[int, Any]:
        seeds = [cotangents[at].detach().resolve_neg().contiguous() for at in self._losses]
        return dict(zip(self._wanted, map(_torch().from_dlpack, self._gradients(seeds)), strict=True))

    def require_constant(self) -> None:
        """Raise if the result depends on an earlier call's inputs. Random weights avoid cancellation."""
        if self._call.inherited and self._losses:
            random = np.random.default_rng(0)
            self._gradients([random.uniform(1, 2, loss.numpy().shape) for loss in self._losses.values()])

    def _gradients(self, seeds: Sequence[Any]) -> list[Buffer[Any]]:
        sources = [*self._sources, *self._call.inherited.values()]
        gradients = self._tape.derivatives([*self._losses.values()], sources, seeds)
        if any(gradient.numpy().any() for gradient in gradients[len(self._sources) :]):
            raise RuntimeError(_CARRIED.format(self.name))
        return gradients[: len(self._sources)]


def _as_tensor(buffer: Buffer[Any]) -> Any:
    was_lent = buffer.memory.is_lent
    view(tensor := _torch().from_dlpack(buffer).clone())  # our later work waits for the copy
    buffer.memory.is_lent = was_lent
    return tensor


def _forward(context: Any, step: _RecordedCall, *args: object) -> tuple[Any, ...]:
    """The last output is an empty tensor that is saved, and that stands for the step in the graph."""
    tensors, anchor = step.forward(args), _torch().empty(0)
    context.mark_non_differentiable(*(tensor for tensor in tensors if not tensor.is_floating_point()))
    context.save_for_backward(anchor)
    context.step = weakref.ref(step)
    return *tensors, anchor


def _backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
    (anchor,) = context.saved_tensors  # which raises PyTorch's usual error if the graph has been freed
    gradients = context.step().backward(cotangents)
    if _torch().is_grad_enabled():  # because of create_graph=True
        gradients = {at: _last_derivative().apply(x, anchor, *cotangents) for at, x in gradients.items()}
    return None, *map(gradients.get, range(len(context.needs_input_grad) - 1))


def _function(name: str, **methods: Callable[..., Any]) -> Any:
    static = {key: staticmethod(method) for key, method in methods.items()}
    return type(name, (_torch().autograd.Function,), static)


@functools.cache
def _last_derivative() -> Any:
    """The identity, with edges to all that a gradient depends on. So any second derivative meets its error.

    PyTorch's `once_differentiable` has no edge to the inputs, which lets `autograd.grad` pass it by.
    """

    def refuse(*_: object) -> NoReturn:
        raise RuntimeError(_TWICE)

    return _function("LastDerivative", forward=lambda _, gradient, *edges: gradient.clone(), backward=refuse)


def torch_function(launch: Callable[..., Any], checkpoints: bool = False) -> Any:
    """A `torch.autograd.Function`, to be called through its `apply`.

    `launch` gets a buffer with a copy of each tensor, runs kernels, and returns one buffer or several.
    """
    torch = _torch()

    def run(*args: object) -> Any:
        is_enabled = torch.is_grad_enabled()
        wanted = [at for at, x in enumerate(args) if isinstance(x, torch.Tensor) and x.requires_grad]
        step = _RecordedCall(launch, checkpoints, wanted if is_enabled else [])
        # Only the saved tensor holds the step, so autograd frees it after `backward`, or retains it.
        with torch.autograd.graph.saved_tensors_hooks(lambda x: (x.detach(), step), lambda saved: saved[0]):
            *tensors, _ = recorded.apply(step, *args)
        if is_enabled and not wanted:
            step.require_constant()
        return tuple(tensors) if step.is_several else tensors[0]

    def apply(*args: object) -> Any:
        """`torch.compile` leaves it out of its graphs."""
        return torch.compiler.disable(run)(*args) if torch.compiler.is_compiling() else run(*args)

    name = getattr(launch, "__name__", "Launch")
    recorded = _function(name, forward=_forward, backward=_backward)
    return type(name, (recorded,), {"apply": staticmethod(apply)})
