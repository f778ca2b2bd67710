"""Kernels inside the graphs of `torch.compile`, as one operator for each direction.

An operator takes only tensors, numbers and strings. So a key names the function, and a *handle* tensor names
the recorded call, which lives as long as the handle's memory does.
"""

# mypy: disable-error-code=untyped-decorator
import importlib
import uuid
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from luisa_lang.autodiff.calls import Form, RecordedCall, example, find_outputs, name_of, require_as_expected
from luisa_lang.autodiff.torch_eager import Layer, gradients_of, is_transforming, results_of, run, torch
from luisa_lang.runtime.device import shared_device

_layers = weakref.WeakValueDictionary[str, Layer]()
_calls: dict[int, RecordedCall] = {}  # by the number in their handles
_found = weakref.WeakKeyDictionary[Layer, dict[tuple[Any, ...], Form | list[Form]]]()

_TAGS = (torch.Tag.cudagraph_unsafe,)  # the host has work to do in each call


def _arguments(layout: str, tensors: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
    """`layout` has a letter for each: t for a tensor, n for a number, or - for None."""
    remaining = {"t": iter(tensors), "n": iter(numbers), "-": iter([None] * len(layout))}
    return [next(remaining[letter]) for letter in layout]


def _letter(arg: object) -> str:
    if isinstance(arg, torch.Tensor):
        return "t"
    return "n" if isinstance(arg, (int, float)) else "-" if arg is None else "?"


def _form(arg: Any) -> Any:
    """Also fixes a size or a number that PyTorch would have left symbolic."""
    if isinstance(arg, torch.Tensor):
        dtype = np.dtype(str(arg.dtype).removeprefix("torch."))
        return Form(tuple(map(int, arg.shape)), dtype, shared_device(str(arg.device)))
    return (
        int(arg) if isinstance(arg, torch.SymInt) else float(arg) if isinstance(arg, torch.SymFloat) else arg
    )


def _expected(layer: Layer, args: Sequence[Any]) -> Any:
    """Empty tensors like the results: one, or a sequence."""
    if layer.outputs:
        return layer.outputs(*args)
    forms, known = tuple(map(_form, args)), _found.setdefault(layer, {})
    key = *forms, *map(type, forms)
    if key not in known:
        known[key] = find_outputs(
            layer.launch,
            lambda: [x.device.from_numpy(example(x.shape, x.dtype)) if type(x) is Form else x for x in forms],
        )

    def empty(form: Form) -> Any:
        dtype = getattr(torch, form.dtype.name)
        return torch.empty(form.shape, dtype=dtype, device=form.device.space.name)

    found = known[key]
    return empty(found) if isinstance(found, Form) else [*map(empty, found)]


@torch.library.custom_op(
    "luisa_lang::forward",
    mutates_args=(),
    schema="(str key, str layout, Tensor[] tensors, Scalar[] numbers, int[] wanted, bool is_taped)"
    " -> Tensor[]",
    tags=_TAGS,
)
def _forward(key: str, layout: str, tensors: Any, numbers: Any, wanted: Any, is_taped: bool) -> list[Any]:
    layer, args = _layers[key], _arguments(layout, tensors, numbers)
    call = layer.call(args, wanted, is_taped)
    if is_taped and not wanted:
        call.require_constant()
    results = results_of(call)
    found = results if call.is_several else results[0]
    require_as_expected(layer.launch, _described(found), _described(_expected(layer, args)))
    handle = np.full(_handle_shape(found), id(call), np.int64)
    if wanted:
        _calls[id(call)] = call
        weakref.finalize(handle, _calls.pop, id(call))
    return [*results, torch.from_numpy(handle)]


@_forward.register_fake
def _fake_forward(
    key: str, layout: str, tensors: Any, numbers: Any, wanted: Any, is_taped: bool
) -> list[Any]:
    found = _expected(_layers[key], _arguments(layout, tensors, numbers))
    handle = torch.empty(_handle_shape(found), dtype=torch.int64, device="cpu")
    return [*(x.new_empty(x.shape) for x in ([found] if isinstance(found, torch.Tensor) else found)), handle]


def _handle_shape(results: Any) -> tuple[int, ...]:
    """It tells the traced code whether the function returns one result or a tuple."""
    return () if isinstance(results, torch.Tensor) else (1,)


def _described(results: Any) -> Any:
    if isinstance(results, torch.Tensor):
        return f"{results.dtype}{list(results.shape)} on {results.device}"
    return [*map(_described, results)]


@torch.library.custom_op(
    "luisa_lang::backward",
    mutates_args=(),
    schema="(Tensor handle, Tensor[] cotangents, int[] wanted, Tensor[] sources) -> Tensor[]",
    tags=_TAGS,
)
def _backward(handle: Any, cotangents: Any, wanted: Any, sources: Any) -> list[Any]:
    if int(handle) not in _calls:
        raise RuntimeError(
            "a hook has replaced the tensor that an lc.autodiff.torch_function saved in a compiled graph; "
            "call it outside the hook, or through torch.compiler.disable"
        )
    return [x.contiguous() for x in gradients_of(_calls[int(handle)], wanted, cotangents)]


@_backward.register_fake
def _fake_backward(handle: Any, cotangents: Any, wanted: Any, sources: Any) -> list[Any]:
    return [x.new_empty(x.shape) for x in sources]


@torch.compiler.assume_constant_result
def _needs_full_graph() -> bool:
    translator = importlib.import_module("torch._dynamo.symbolic_convert").InstructionTranslator.current_tx()
    return bool(translator.one_graph or translator.error_on_graph_break)


def _layout(args: Sequence[Any]) -> str:
    return "".join([_letter(arg) for arg in args])


def _joins_graph(layer: Layer, args: Sequence[Any]) -> bool:
    """Outside a graph a function may keep state and choose its shapes, so it joins one only on request."""
    is_asked = layer.outputs is not None or _needs_full_graph()
    return is_asked and "?" not in _layout(args) and not is_transforming()


_outside_graph = torch.compiler.disable(
    run,
    reason="an lc.autodiff.torch_function stays in a graph only outside the transforms of torch.func, and if "
    "its arguments are tensors, numbers or None. Let the function capture any others",
)


def _traced_forward(key: str, context: Any, args: Sequence[Any]) -> Any:
    """Without a context, no gradient will be asked for."""
    layout = _layout(args)
    tensors = [args[at] for at, letter in enumerate(layout) if letter == "t"]
    numbers = [args[at] for at, letter in enumerate(layout) if letter == "n"]
    wanted = [] if context is None else [at for at, x in enumerate(context.needs_input_grad) if x]
    is_taped = bool(wanted) or torch.is_grad_enabled()
    *results, handle = _forward(key, layout, tensors, numbers, wanted, is_taped)
    if wanted:  # the arguments give the gradients' shapes, and let PyTorch notice a second derivative
        context.save_for_backward(handle, *[args[at] for at in wanted])
        context.wanted, context.count = wanted, len(args)
    return tuple(results) if handle.ndim else results[0]


def _traced_backward(context: Any, *cotangents: Any) -> Any:
    handle, *sources = context.saved_tensors
    gradients, wanted = _backward(handle, [*cotangents], context.wanted, sources), context.wanted
    return tuple([gradients[wanted.index(at)] if at in wanted else None for at in range(context.count)])


def function_of(layer: Layer) -> Any:
    """`torch.compile` traces `forward` and `backward`, or `apply` if it meets that apart from its class."""
    key = uuid.uuid4().hex  # so that PyTorch's caches on disk never take one function for another
    _layers[key] = layer

    def forward(*given: object) -> Any:
        # Where nothing requires grad, PyTorch guesses from the signature whether to pass a context.
        context, *args = (
            given if isinstance(given[0], torch.autograd.function.FunctionCtx) else (None, *given)
        )
        if _joins_graph(layer, args):
            return _traced_forward(key, context, args)
        return _outside_graph(layer, *args)

    def apply(*args: object) -> Any:
        if torch.compiler.is_dynamo_compiling() and _joins_graph(layer, args):
            return traced.apply(*args) if torch.is_grad_enabled() else _traced_forward(key, None, args)
        return _outside_graph(layer, *args)

    name = name_of(layer.launch)
    methods = {"forward": staticmethod(forward), "backward": staticmethod(_traced_backward)}
    traced: Any = type(name, (torch.autograd.Function,), methods)
    return type(name, (traced,), {"apply": staticmethod(apply)})
