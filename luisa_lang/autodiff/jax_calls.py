"""Kernels as a function of JAX: a callback with a custom derivative.

JAX may repeat, reorder or drop a call, and keeps only arrays for the backward pass. So no tape outlives a
callback: the backward pass runs the function again.
"""

import importlib
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from luisa_lang.autodiff.calls import Form, RecordedCall, example, find_outputs, name_of, require_as_expected
from luisa_lang.autodiff.tape import Tape
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.device import Device

jax: Any = importlib.import_module("jax")  # as Any, so that type checking does not need it

_TWICE = (
    "an lc.autodiff.jax_function can be differentiated only once, in reverse mode. For a second derivative, "
    "make another from a kernel that calls lc.grad"
)

_turn = threading.RLock()
"""JAX makes independent callbacks from several threads, and they may share scratch buffers."""


@dataclass(eq=False)
class Layer:
    """The arguments of `jax_function`."""

    launch: Callable[..., Any]
    checkpoints: bool
    outputs: Callable[..., Any] | None
    device: Device


class _Call:
    """A call's arguments, apart from the contents of the arrays among them."""

    def __init__(self, layer: Layer, args: Sequence[Any]) -> None:
        self._layer, self._name = layer, name_of(layer.launch)
        leaves, self._tree = jax.tree.flatten(args)
        self._constants = [None if _is_array(leaf) else leaf for leaf in leaves]
        self._is_several = False  # known once the function has been run or traced
        self._found: Form | list[Form] | None = None  # JAX may trace a call more than once

    def _with(self, arrays: Sequence[Any]) -> Any:
        remaining = iter(arrays)
        return self._tree.unflatten([next(remaining) if x is None else x for x in self._constants])

    def _passed(self, array: Any) -> Any:
        """`jax.jit` turns Python's integers into arrays without dimensions, and this turns them back."""
        if array.ndim == 0 and array.dtype.kind in "iub":
            return array[()]
        return self._layer.device.from_numpy(array)

    def _run(self, arrays: Sequence[Any], wanted: Sequence[int]) -> tuple[RecordedCall, list[Buffer[Any]]]:
        inputs = [*map(self._passed, arrays)]
        sources, tape = [inputs[at] for at in wanted], Tape(self._layer.checkpoints) if wanted else None
        return RecordedCall(self._layer.launch, self._with(inputs), sources, tape), sources

    def _expected(self, arrays: Sequence[Any]) -> Any:
        """The shapes and dtypes of the results: one, or a sequence."""
        if outputs := self._layer.outputs:
            return jax.eval_shape(lambda *arrays: outputs(*self._with(arrays)), *arrays)

        def examples() -> Any:
            return self._with([self._passed(example(x.shape, x.dtype)) for x in arrays])

        with _turn:
            self._found = self._found or find_outputs(self._layer.launch, examples)
        return self._found

    def forward(self, arrays: Sequence[Any], wanted: Sequence[int] = ()) -> list[Any]:
        def compute(arrays: Sequence[Any]) -> list[Any]:
            call, _ = self._run(arrays, wanted)
            self._is_several = call.is_several
            return call.values()

        if not _has_tracer(arrays):
            return _now(compute, arrays)
        found = self._expected(arrays)
        self._is_several = isinstance(found, tuple | list) and not isinstance(found, Form)
        return _later(compute, arrays, found if self._is_several else [found], self._layer.launch)

    def backward(
        self, arrays: list[Any], results: list[Any], wanted: list[int], seeds: dict[int, Any]
    ) -> Any:
        def compute(given: tuple[Sequence[Any], Sequence[Any], Mapping[int, Any]]) -> list[Any]:
            call, sources = self._run(given[0], wanted)
            call.require_values(given[1])
            weights = {at: x.conj() for at, x in given[2].items()}  # JAX's convention for complex numbers
            return [gradient.numpy().conj() for gradient in call.gradients(sources, weights)]

        if not _has_tracer(given := (arrays, results, seeds)):
            return _now(compute, given)
        return _later(compute, given, [arrays[at] for at in wanted], self._layer.launch)

    def packed(self, results: list[Any]) -> Any:
        return tuple(results) if self._is_several else results[0]


def _is_array(value: object) -> bool:
    return isinstance(value, jax.Array | np.ndarray)


def _has_tracer(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def _on_host(compute: Callable[[Any], list[Any]], given: Any) -> list[Any]:
    given = jax.tree.map(np.asarray, given)  # before the lock, since this may wait for another callback
    with _turn:
        return compute(given)


def _now(compute: Callable[[Any], list[Any]], given: Any) -> list[Any]:
    """Without a callback, no shapes are needed, and a fault keeps its own type."""
    return [*map(jax.numpy.asarray, _on_host(compute, given))]


def _later(compute: Callable[[Any], list[Any]], given: Any, like: Sequence[Any], launch: Any) -> list[Any]:
    """Arrays cross as bytes, since a callback's thread may have x64 off, and JAX would then round them."""
    arrays, tree = jax.tree.flatten(given)
    inputs, expected = [*map(_struct, arrays)], [*map(_struct, like)]
    has_x64 = jax.config.jax_enable_x64

    def callback(*raw: Any) -> list[Any]:
        results = _on_host(compute, tree.unflatten(map(_from_bytes, map(np.asarray, raw), inputs)))
        with jax.enable_x64(has_x64):
            results = [x.astype(_struct(x).dtype, copy=False) for x in results]
        require_as_expected(launch, _described(results), _described(expected))
        return [*map(_to_bytes, results)]

    def call(*arrays: Any) -> list[Any]:
        sizes = [jax.ShapeDtypeStruct((x.size * x.dtype.itemsize,), np.uint8) for x in expected]
        raw = jax.pure_callback(callback, sizes, *map(_to_bytes, arrays), vmap_method="sequential")
        return [*map(_from_bytes, raw, expected)]

    guarded = jax.custom_jvp(call)
    guarded.defjvp(_refuse_derivative)
    return [*guarded(*arrays)]


def _struct(array: Any) -> Any:
    return jax.ShapeDtypeStruct(array.shape, jax.dtypes.canonicalize_dtype(array.dtype))


def _to_bytes(array: Any) -> Any:
    return array.ravel().view(np.uint8)


def _from_bytes(raw: Any, like: Any) -> Any:
    return raw.view(like.dtype).reshape(like.shape)


def _described(arrays: Sequence[Any]) -> list[str]:
    return [f"{x.dtype}{list(x.shape)}" for x in arrays]


def _refuse_derivative(*_: object) -> NoReturn:
    raise TypeError(_TWICE)


def _values(call: _Call, *arrays: Any) -> list[Any]:
    return call.forward(arrays)


def _values_and_residuals(call: _Call, *primals: Any) -> Any:
    """The positions that need a gradient are kept as a dict's keys, which JAX does not turn into arrays."""
    arrays = [primal.value for primal in primals]
    wanted = [at for at, primal in enumerate(primals) if primal.perturbed]
    results = call.forward(arrays, wanted)
    return results, (arrays, results, dict.fromkeys(wanted))


def _cotangents(call: _Call, residuals: Any, cotangents: Sequence[Any]) -> tuple[Any, ...]:
    """The cotangent of a result that goes unused is a symbolic zero, which is not an array."""
    arrays, results, perturbed = residuals
    wanted = [at for at in perturbed if _is_float(arrays[at])]
    seeds = {at: x for at, x in enumerate(cotangents) if _is_float(results[at]) and _is_array(x)}
    found = (
        dict(zip(wanted, call.backward(arrays, results, wanted, seeds), strict=True))
        if seeds and wanted
        else {}
    )
    return tuple(map(found.get, range(len(arrays))))


def _is_float(array: Any) -> bool:
    return bool(jax.numpy.issubdtype(array.dtype, np.inexact))


_differentiable = jax.custom_vjp(_values, nondiff_argnums=(0,))
_differentiable.defvjp(_values_and_residuals, _cotangents, symbolic_zeros=True)


def run(layer: Layer, args: Sequence[Any]) -> Any:
    call, arrays = _Call(layer, args), filter(_is_array, jax.tree.leaves(args))
    return call.packed(_differentiable(call, *map(jax.numpy.asarray, arrays)))
