"""Notices when PyTorch computes with the user's own tensors during a recording."""

# mypy: disable-error-code="misc"
import importlib
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from bytecode_frontend.instantiate import is_internal, package_of
from bytecode_frontend.values import pytrees
from luisa_lang.runtime import observers
from luisa_lang.runtime.memory import Memory

torch: Any = importlib.import_module("torch")  # as Any, so that type checking does not need it


class NoticingTorch(torch.overrides.TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        name, frame = getattr(function, "__name__", ""), sys._getframe(1)
        while frame.f_back and package_of(frame) == "torch":
            frame = frame.f_back
        if not (is_internal(frame) or name.endswith("_like") or name.startswith("new_")):
            with suppress(RuntimeError):  # a sparse or a traced tensor has no memory that a kernel could use
                _report((args, kwargs), result)
        return result


def _report(operands: object, result: object) -> None:
    """A view is no read, and nor is a description such as the shape."""
    results = [x for x in pytrees.leaves(result) if isinstance(x, torch.Tensor | float | complex)]
    shared = {x.untyped_storage().data_ptr() for x in results if isinstance(x, torch.Tensor)}
    for tensor in pytrees.leaves(operands) if results else ():
        if (
            isinstance(tensor, torch.Tensor)
            and (storage := tensor.untyped_storage()).data_ptr() not in shared
        ):
            start = tensor.data_ptr()
            last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
            memory = Memory(tensor, start)
            memory.lender = weakref.ref(storage)
            observers.reading(range(start, start + (last + 1) * tensor.element_size()), memory)
