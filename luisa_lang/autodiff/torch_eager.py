"""Kernels as a step of PyTorch's autograd, and under the transforms of `torch.func`."""

# mypy: disable-error-code="misc, untyped-decorator"
import functools
import importlib
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from luisa_lang.autodiff.calls import RecordedCall, is_differentiable, name_of
from luisa_lang.autodiff.tape import Tape
from luisa_lang.runtime import observers
from luisa_lang.runtime.arrays import view
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.device import device_of

torch: Any = importlib.import_module("torch")  # as Any, so that type checking does not need it

_TWICE = (
    "an lc.autodiff.torch_function can be differentiated only once. For a second derivative, make another "
    "from a kernel that calls lc.grad"
)
_FORWARD = (
    "an lc.autodiff.torch_function has no forward mode, which jvp, jacfwd and hessian need. Use "
    "torch.func.vjp or jacrev, or make a function from a kernel that calls lc.jvp"
)

is_transforming = torch._C._are_functorch_transforms_active  # noqa: SLF001


@dataclass(eq=False)
class Layer:
    """The arguments of `torch_function`."""

    launch: Callable[..., Any]
    checkpoints: bool
    outputs: Callable[..., Any] | None

    def call(self, args: Sequence[Any], wanted: Iterable[int], is_taped: bool) -> RecordedCall:
        inputs = [_as_buffer(arg) if isinstance(arg, torch.Tensor) else arg for arg in args]
        tape = Tape(self.checkpoints) if is_taped else None
        return RecordedCall(self.launch, inputs, [inputs[at] for at in wanted], tape)


def _as_buffer(tensor: Any) -> Buffer[Any]:
    tensor = tensor.detach().resolve_conj().resolve_neg()
    source = view(tensor)
    copy = device_of(source).create_buffer(source.element, source.shape)
    view(torch.from_dlpack(copy).copy_(tensor))  # taking a view puts PyTorch's work before ours
    copy.memory.is_lent = False  # that tensor is gone, so the tape need not watch the copy
    return copy


def _as_tensor(buffer: Buffer[Any]) -> Any:
    was_lent = buffer.memory.is_lent
    tensor = torch.from_dlpack(buffer).clone(memory_format=torch.contiguous_format)
    view(tensor)  # our later work waits for the copy
    buffer.memory.is_lent = was_lent
    return tensor


def results_of(call: RecordedCall) -> list[Any]:
    with observers.muted():
        return [*map(_as_tensor, call.outputs)]


def gradients_of(call: RecordedCall, wanted: Sequence[int], cotangents: Sequence[Any]) -> list[Any]:
    seeds = {
        at: cotangents[at].detach().resolve_conj().resolve_neg().contiguous()
        for at, output in enumerate(call.outputs)
        if is_differentiable(output)
    }
    return [*map(torch.from_dlpack, call.gradients([call.args[at] for at in wanted], seeds))]


class _Calls:
    """The calls that one `apply` has made: one, or under `vmap` one for each item of the batch.

    The last output of each is a *handle*, which holds its index here. As a tensor it is batched along with
    the cotangents, and as a float it links the gradient to the arguments, for `_Backward.backward`.
    """

    def __init__(self, layer: Layer) -> None:
        self.layer, self.made = layer, list[RecordedCall]()
        self.is_taped, self.is_transformed = torch.is_grad_enabled(), is_transforming()
        self.wanted = set[int]()

    def note_wanted(self, args: Sequence[Any]) -> None:
        """Each transform unwraps the tensors, and only some of the wrappers say that they require grad."""
        if self.is_taped:
            self.wanted |= {
                at for at, x in enumerate(args) if isinstance(x, torch.Tensor) and x.requires_grad
            }


def _looped(apply: Callable[..., Any], size: int, axes: Sequence[Any], args: Sequence[Any]) -> Any:
    """A rule for `vmap`, which makes one call for each item."""
    if size == 0:
        raise ValueError("an lc.autodiff.torch_function cannot be mapped over an empty batch")
    columns = [
        x.unbind(axis) if isinstance(axis, int) else [x] * size for x, axis in zip(args, axes, strict=True)
    ]
    rows = [apply(*row) for row in zip(*columns, strict=True)]
    return tuple(map(torch.stack, zip(*rows, strict=True))), 0


class _Forward(torch.autograd.Function):
    @staticmethod
    def forward(calls: _Calls, *args: Any) -> tuple[Any, ...]:
        calls.note_wanted(args)
        calls.made.append(call := calls.layer.call(args, calls.wanted, calls.is_taped))
        return *results_of(call), torch.tensor(len(calls.made) - 1, dtype=torch.float64, device="cpu")

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        calls = inputs[0]
        context.mark_non_differentiable(*(x for x in output if not (x.is_floating_point() or x.is_complex())))
        context.save_for_backward(output[-1])
        context.calls = (lambda: calls) if calls.is_transformed else weakref.ref(calls)  # see `run`

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        (handle,) = context.saved_tensors  # which raises PyTorch's usual error if the graph has been freed
        needs = context.needs_input_grad[1:]
        pullback = functools.partial(_pull_back, context.calls(), [at for at, x in enumerate(needs) if x])
        gradients = iter(_Backward.apply(pullback, handle, *cotangents[:-1]))
        return None, *(next(gradients) if is_needed else None for is_needed in needs)

    @staticmethod
    def vmap(info: Any, axes: Sequence[Any], calls: _Calls, *args: Any) -> Any:
        calls.note_wanted(args)
        return _looped(_Forward.apply, info.batch_size, axes, (calls, *args))

    @staticmethod
    def jvp(*_: object) -> NoReturn:
        raise NotImplementedError(_FORWARD)


@torch.compiler.disable  # `backward` may be called from a compiled function
def _pull_back(calls: _Calls, wanted: Sequence[int], handle: Any, *cotangents: Any) -> list[Any]:
    return gradients_of(calls.made[int(handle)], wanted, cotangents)


class _Backward(torch.autograd.Function):
    """It has edges to all that a gradient depends on, so any second derivative meets its error."""

    @staticmethod
    def forward(pullback: Callable[..., list[Any]], *tensors: Any) -> tuple[Any, ...]:
        return tuple(pullback(*tensors))

    @staticmethod
    def setup_context(context: Any, inputs: object, output: object) -> None:
        """It needs nothing, but `torch.func` requires the method."""

    @staticmethod
    def vmap(info: Any, axes: Sequence[Any], *args: Any) -> Any:
        return _looped(_Backward.apply, info.batch_size, axes, args)

    @staticmethod
    def backward(*_: object) -> NoReturn:
        raise RuntimeError(_TWICE)

    jvp = backward


@functools.lru_cache(maxsize=256)
def _named(name: str) -> Any:
    """A class whose name is the one that a result's `grad_fn` shows."""
    return type(name, (_Forward,), {})


def run(layer: Layer, *args: object) -> Any:
    calls, apply = _Calls(layer), _named(name_of(layer.launch)).apply
    calls.note_wanted(args)
    if calls.is_transformed:  # which allows no hooks
        *tensors, _ = apply(calls, *args)
    else:  # only the saved tensor holds the calls, so autograd frees them after `backward`, or retains them
        with torch.autograd.graph.saved_tensors_hooks(lambda x: (x.detach(), calls), lambda saved: saved[0]):
            *tensors, _ = apply(calls, *args)
    if calls.is_taped and not calls.wanted:
        for call in calls.made:
            call.require_constant()
    return tuple(tensors) if calls.made[0].is_several else tensors[0]
