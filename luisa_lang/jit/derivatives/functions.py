"""`lc.grad`, `lc.vjp` and `lc.jvp` on the host, of a function that takes arrays or is an `@lc.jit` one.

Each gives NotImplemented for any other, which is then differentiated as a kernel's helper is.
"""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.references import Reference
from bytecode_frontend.values.text import noun
from luisa_lang.autodiff import tracing
from luisa_lang.jit.derivatives import copies
from luisa_lang.jit.derivatives.compiling import Held, Returned
from luisa_lang.jit.derivatives.runs import Run, has_floats, is_jitted
from luisa_lang.jit.staging import keeps_elements
from luisa_lang.runtime.buffer import Buffer

runs_natively(__name__)


def _is_program(function: Any, primals: Any) -> bool:
    leaves = copies.leaves(primals) if type(primals) in (tuple, list) else []
    if any(map(copies.is_array, leaves)):
        return True
    is_whole = is_jitted(getattr(function, "__func__", function))
    return is_whole and bool(leaves) and not any(isinstance(x, Reference) for x in leaves)


class _Call:
    def __init__(
        self,
        function: Any,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        positions: Collection[int],
        is_forward: bool,
    ) -> None:
        self._args, self._example = args, copies.on_a_gpu((args, kwargs))
        self._staged: dict[int, tuple[Any, Any]] = {}  # the constant arrays on a GPU, with their copies
        self.given = tuple(
            copies.mapped(copies.as_source, x) if at in positions else self._on_host(x)
            for at, x in enumerate(args)
        )
        constants = [(x, self.given[at]) for at, x in enumerate(args) if at not in positions]
        constants += [(kwargs, named := self._on_host(kwargs))]
        self.run = Run(function, self.given, named, sorted(positions), is_forward)
        if self.run.changes_lists and any(_has_new_list(*pair) for pair in constants):
            raise TypeError("a function that is differentiated cannot change a list of buffers; pass a tuple")
        self._require_apart(positions)
        self.run.track()

    def _require_apart(self, positions: Collection[int]) -> None:
        """Sources are copied, so a write would not show in another argument as it does in a plain call."""
        arrays = [
            (at, copies.buffer_of(x))
            for at, arg in enumerate(self._args)
            for x in copies.leaves(arg)
            if copies.is_array(x)
        ]
        for (at, written), (other_at, other) in itertools.permutations(arrays, 2):
            if (
                (at in positions or other_at in positions)
                and self.run.may_write(at)
                and copies.overlap(written, other)
            ):
                raise TypeError(
                    "a differentiated function cannot write to an argument that overlaps another; pass a copy"
                )

    def _on_host(self, constant: Any) -> Any:
        def stand_in(leaf: Any) -> Any:
            if isinstance(leaf, np.ndarray) or not copies.is_array(leaf):
                return leaf
            if (buffer := copies.buffer_of(leaf)).memory.space.is_host:
                return leaf if keeps_elements(leaf) else np.asarray(buffer)
            if id(leaf) not in self._staged:
                self._staged[id(leaf)] = buffer, copies.host_copy(leaf)
            return self._staged[id(leaf)][1]

        return copies.mapped(stand_in, constant, rebuilds=False)

    def value(self) -> Any:
        self.run.forward()
        buffers = [buffer for buffer, _ in self._staged.values()]
        for buffer, copy in self._staged.values():
            if (after := copies.contents(copy)).tobytes() != buffer.numpy().tobytes():
                if sum(copies.overlap(buffer, other) for other in buffers) > 1:
                    raise TypeError(
                        "on a GPU, a function that is differentiated cannot write to overlapping arrays"
                    )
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


def _has_new_list(old: Any, new: Any) -> bool:
    return old is not new and (type(new) is list or any(type(x) is list for x, _ in pytrees.walk(new)))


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
        copies.require_sources(args[at])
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
