"""`lc.grad`, `lc.vjp` and `lc.jvp` on the host, of a function that takes arrays or is an `@lc.jit` one.

Each gives NotImplemented for any other, which is then differentiated as a kernel's helper is.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.references import Reference
from bytecode_frontend.values.text import noun
from luisa_lang.autodiff import tracing
from luisa_lang.jit.derivatives import copies
from luisa_lang.jit.derivatives.compiling import Held, Returned
from luisa_lang.jit.derivatives.runs import Run, has_floats
from luisa_lang.jit.staging import keeps_elements
from luisa_lang.runtime.buffer import Buffer

runs_natively(__name__)


def _is_program(function: Any, primals: Any) -> bool:
    leaves = copies.leaves(primals) if type(primals) in (tuple, list) else []
    is_jitted = bool(leaves) and hasattr(function, "_derivatives_")
    return any(map(copies.is_array, leaves)) or (
        is_jitted and not any(isinstance(x, Reference) for x in leaves)
    )


class _Call:
    def __init__(
        self,
        function: Any,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        positions: Collection[int],
        is_forward: bool,
    ) -> None:
        self._args, self._example, self._staged = (
            args,
            copies.on_a_gpu((args, kwargs)),
            dict[int, tuple[Any, Any]](),
        )
        self.given = [
            copies.mapped(copies.as_source, x) if at in positions else self._on_host(x)
            for at, x in enumerate(args)
        ]
        self.run = Run(function, self.given, self._on_host(kwargs), sorted(positions), is_forward)
        self.run.track(copies.leaves([self.given[at] for at in positions]))

    def _on_host(self, constant: Any) -> Any:
        def stand_in(leaf: Any) -> Any:
            if isinstance(leaf, np.ndarray) or not copies.is_array(leaf):
                return leaf
            if id(leaf) not in self._staged:
                self._staged[id(leaf)] = leaf, copies.host_copy(leaf)
            return self._staged[id(leaf)][1]

        return copies.mapped(stand_in, constant, rebuilds=False)

    def value(self) -> Any:
        self.run.forward()
        for original, copy in self._staged.values():
            buffer, after = copies.buffer_of(original), copies.contents(copy)
            if after.tobytes() != buffer.numpy().tobytes():
                buffer.copy_from(after)
        return copies.mapped(self._delivered, self.run.result, rebuilds=False)

    def _delivered(self, leaf: Any) -> Any:
        if type(leaf) is Returned:
            return leaf.array[()]
        return copies.like_example(self._example, leaf) if type(leaf) is np.ndarray else leaf

    def tangent(self) -> Any:
        def of(leaf: Any) -> Any:
            if type(leaf) is Returned:
                return self.run.derivative(leaf)[()]
            return self._delivered(self.run.derivative(leaf)) if type(leaf) is np.ndarray else _zero(leaf)

        return copies.mapped(of, self.run.result)

    def gradient(self, position: int) -> Any:
        given = iter(copies.leaves(self.given[position]))

        def of(primal: Any) -> Any:
            if not isinstance(copy := next(given), np.ndarray | Buffer):
                return _zero(primal)
            found = self.run.derivative(copy)
            if type(copy) is Held:
                return type(primal)(found.item())
            return copies.like_example(primal, found, primal.element if keeps_elements(primal) else None)

        return copies.mapped(of, self._args[position])


def _zero(value: Any) -> Any:
    return type(value)(0) if isinstance(value, int | float | complex | np.number | np.bool) else None


def _has_source(tree: Any) -> bool:
    return any(has_floats(x) or isinstance(x, Buffer) for x in copies.leaves(tree))


def jvp(function: Any, primals: Any, tangents: Any) -> Any:
    if not _is_program(function, primals):
        return NotImplemented
    call = _Call(function, primals, {}, range(len(primals)), is_forward=True)
    for copy, tangent in copies.paired(call.given, tangents, "the tangents"):
        if not _has_source(copy) and np.any(
            copies.contents(tangent) if copies.is_array(tangent) else tangent
        ):
            raise TypeError("an integer has no derivative, so its tangent must be 0 or None; pass a float")
        call.run.add(copy, tangent, "the tangent")
    return call.value(), call.tangent()


def vjp(function: Any, primals: Any, cotangent: Any) -> Any:
    if not _is_program(function, primals):
        return NotImplemented
    call = _Call(function, primals, {}, range(len(primals)), is_forward=False)
    value = call.value()
    call.run.backward(copies.paired(call.run.result, cotangent, "the cotangent"))
    return value, tuple(map(call.gradient, range(len(primals))))


def value_and_grad(function: Any, argnums: Any, args: Any, kwargs: Any) -> Any:
    positions = tracing.positions_of(argnums, len(args))
    if not _is_program(function, [args[at] for at in positions]):
        return NotImplemented
    for at in positions:
        if not _has_source(copies.mapped(_example_of, args[at])):
            raise TypeError(f"a gradient is with respect to floats, but argument {at} is {_named(args[at])}")
    call = _Call(function, args, kwargs, positions, is_forward=False)
    value = call.value()
    if not isinstance(value, int | float | np.integer | np.floating):
        raise TypeError(
            f"a gradient is of a function that returns a real number, not {_named(value)}; use lc.vjp"
        )
    call.run.backward([(call.run.result, 1)])
    gradients = tuple(map(call.gradient, positions))
    return value, gradients if isinstance(argnums, tuple | list) else gradients[0]


def _example_of(leaf: Any) -> Any:
    if copies.is_array(leaf):
        return np.empty(0, (leaf if isinstance(leaf, np.ndarray) else copies.buffer_of(leaf)).dtype.base)
    return np.empty(0) if copies.is_inexact(leaf) else None


def _named(value: Any) -> str:
    return f"an array of {_example_of(value).dtype}" if copies.is_array(value) else noun(value)


HANDLERS: dict[object, Callable[..., Any]] = {
    tracing.jvp: jvp,
    tracing.vjp: vjp,
    tracing.value_and_grad: value_and_grad,
}
