"""One call of a user's function on behalf of PyTorch or JAX. This part knows neither of them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bytecode_frontend.values.text import noun
from luisa_lang.autodiff.taint import Taint, TaintedCall
from luisa_lang.autodiff.tape import Tape
from luisa_lang.runtime import observers
from luisa_lang.runtime.arrays import as_array
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.device import Device, device_of, shared_device

_CARRIED = (
    "the result of {} depends on a buffer that an earlier call computed from an argument that is "
    "differentiated, and no gradient can follow that buffer. Pass such state in as an argument and return "
    "it, or if it is meant to start afresh, reset it inside the function or with buffer.fill(...)"
)
_IMPURE = (
    "{} ran twice on the same arguments and gave different results. Pass its state and its random seeds as "
    "arguments, and reset any scratch buffer inside the function"
)
_NO_SHAPES = (
    "to find the shapes of its results, {} was run on made-up arrays, and failed. If real arguments would "
    "not fail, declare the results with `outputs=`. The error was {}: {}"
)
_TOLERANCE = 1e-2  # between two runs, whose atomic sums may round differently


class Form(NamedTuple):
    """An array without its contents."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    device: Device

    @classmethod
    def of(cls, array: Buffer[Any]) -> "Form":
        return cls(array.shape + array.dtype.shape, array.dtype.base, device_of(array))


def example(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Zero is the safest index, and distinct positive floats are the safest operands."""
    return np.array(np.random.default_rng(0).uniform(0.25, 0.75, shape) * (dtype.kind in "fc"), dtype)


def name_of(launch: Callable[..., Any]) -> str:
    return getattr(launch, "__name__", "Launch")


def is_differentiable(array: Buffer[Any]) -> bool:
    return array.dtype.base.kind in "fc"


class RecordedCall:
    """Runs the function, and keeps all that its backward pass needs.

    `wanted` are the arguments that are known to need a gradient. Without a tape, there is no backward pass.
    """

    def __init__(
        self,
        launch: Callable[..., Any],
        args: Sequence[Any],
        wanted: Sequence[Buffer[Any]] = (),
        tape: Tape | None = None,
    ) -> None:
        self._name, self._tape, self._call = name_of(launch), tape, TaintedCall()
        self.args, taint = args, observers.shared(Taint)
        with taint.calling(self._call, wanted), tape or nullcontext():
            results = launch(*args)
            self.is_several = isinstance(results, tuple | list)
            self.outputs = [*map(self._as_buffer, results if self.is_several else [results])]
            for output in self.outputs:
                if not self._has_used(output):
                    taint.use(output)
        for device in {device_of(output) for output in self.outputs}:
            device.synchronize()  # raises the faults of commands that were only submitted

    def _has_used(self, array: Buffer[Any]) -> bool:
        return self._tape is not None and self._tape.has_used(array.span)

    def _as_buffer(self, result: Any) -> Buffer[Any]:
        """An `@lc.jit` function returns NumPy's arrays and numbers."""
        array = as_array(result)
        if array is not None and (isinstance(result, Buffer) or self._has_used(array)):
            return array
        if array is None and not isinstance(result, int | float | complex | np.number | np.bool_):
            raise TypeError(f"{self._name} must return buffers, arrays or numbers, not {noun(result)}")
        devices = (device_of(arg) for arg in self.args if isinstance(arg, Buffer))
        return next(devices, shared_device("cpu")).from_numpy(result)

    def gradients(self, sources: Sequence[Buffer[Any]], seeds: Mapping[int, Any]) -> list[Buffer[Any]]:
        """`seeds` has the cotangents, by the positions of their outputs."""
        assert self._tape is not None
        losses, inherited = [self.outputs[at] for at in seeds], self._call.inherited.values()
        gradients = self._tape.derivatives(losses, [*sources, *inherited], [*seeds.values()])
        if any(gradient.numpy().any() for gradient in gradients[len(sources) :]):
            raise RuntimeError(_CARRIED.format(self._name))
        return gradients[: len(sources)]

    def require_constant(self) -> None:
        """Raise if the result depends on an earlier call's inputs. Random weights avoid cancellation."""
        shapes = {at: Form.of(x).shape for at, x in enumerate(self.outputs) if is_differentiable(x)}
        if self._call.inherited and shapes:
            random = np.random.default_rng(0)
            self.gradients([], {at: random.uniform(1, 2, shape) for at, shape in shapes.items()})

    def values(self) -> list[NDArray[Any]]:
        """Copies of the outputs on the host."""
        with observers.muted():
            return [output.numpy() for output in self.outputs]

    def require_values(self, earlier: Sequence[NDArray[Any]]) -> None:
        """Raise unless this call has repeated an earlier one."""
        for new, old in zip(self.values(), earlier, strict=True):
            if old.dtype.kind in "fc":
                margin = _TOLERANCE * abs(old).max(initial=0, where=np.isfinite(old))
                if new.shape != old.shape or not np.allclose(new, old, 0, margin, equal_nan=True):
                    raise RuntimeError(_IMPURE.format(self._name))


def find_outputs(launch: Callable[..., Any], make_args: Callable[[], Sequence[Any]]) -> Form | list[Form]:
    """Run the function on examples. A second run shows whether that has changed any state that matters."""
    try:
        first = RecordedCall(launch, make_args())
        values = first.values()
        second = RecordedCall(launch, make_args())
    except Exception as error:
        raise RuntimeError(_NO_SHAPES.format(name_of(launch), type(error).__name__, error)) from error
    second.require_values(values)
    forms = [*map(Form.of, first.outputs)]
    return forms if first.is_several else forms[0]


def require_as_expected(launch: Callable[..., Any], found: object, expected: object) -> None:
    """Both describe the outputs. Compiled code has been built for those that are expected."""
    if found != expected:
        raise TypeError(
            f"{name_of(launch)} returned {found}, where {expected} was expected. The shapes of its results "
            "may depend only on those of its arguments, and `outputs=` must declare the same ones"
        )
