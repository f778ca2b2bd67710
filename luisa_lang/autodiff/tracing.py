"""Differentiates a call while a kernel is being compiled."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import alias_analysis, natives
from bytecode_frontend.evaluation.evaluator import NeedsInlining, evaluator
from bytecode_frontend.evaluation.paths import PathEnded
from bytecode_frontend.evaluation.variables import binding_in
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import cast, ir_of, number_kind, run_time
from bytecode_frontend.values.deferred import is_run_time
from bytecode_frontend.values.indexing import Indexable
from bytecode_frontend.values.kinds import Numeric
from bytecode_frontend.values.numbers import Number, kind_of
from bytecode_frontend.values.references import Reference
from bytecode_frontend.values.text import noun
from lowering.autodiff.activity import NotDifferentiable
from lowering.autodiff.forward import with_tangents
from lowering.autodiff.modes import with_gradient
from lowering.autodiff.outlining import closed
from lowering.host.pools import with_pools
from lowering.host.scratch import allocations, with_fixed_sizes_on_stack
from lowering.ir.builder import Builder
from lowering.ir.nodes import Function, Value, serials
from lowering.passes.inline import CopyFunction
from luisa_lang.autodiff import aliasing
from luisa_lang.autodiff.trees import floats_in, is_float, leaves_of, map_numbers, matching, shaped_like

runs_natively(__name__)

_MAX_ARRAY_BYTES = 1 << 16


@contextmanager
def refusals() -> Iterator[None]:
    try:
        yield
    except NotDifferentiable as refusal:
        raise CompileError(refusal.cause, refusal.fix, refusal.site) from None


def without_allocations(function: Function) -> Function:
    """Only an array with a fixed place can have a twin for its derivatives."""
    placed = with_pools(with_fixed_sizes_on_stack(function, _MAX_ARRAY_BYTES), _MAX_ARRAY_BYTES)
    for allocation in allocations(placed):
        cause = "an array in differentiated code must be small, of a fixed size, and made by that code"
        fix = "Give it a fixed size of at most 64 KiB. If a loop replaces an argument, start from its copy."
        raise CompileError(cause, fix, allocation.site)
    return placed


@contextmanager
def own_builder() -> Iterator[Builder]:
    """Emit into a new builder. After an error the outer one takes its source position, for the report."""
    state = evaluator()
    outer, inner = state.builder, Builder()
    state.builder, inner.site = inner, outer.site
    try:
        yield inner
    except NeedsInlining:
        cause = "a function with shared memory, barriers or warp operations cannot be differentiated"
        raise CompileError(cause, "Use them outside it.", inner.site) from None
    except Exception:
        outer.site = inner.site
        raise
    finally:
        state.builder = outer


@contextmanager
def _sealed() -> Iterator[None]:
    """No value may leave but through the result, as the code that computes it is going to be replaced."""
    state = evaluator()
    start, before = state.tick(), dict(state.paths.state)
    containers = [owned for owned in state.owned.values() if not owned.frozen]
    for owned in containers:
        owned.frozen = "was made outside the function that is differentiated"
    try:
        yield
    finally:
        for owned in containers:
            owned.frozen = ""
    for variable, binding in state.paths.state.items():
        if variable.born < start and binding.value is not binding_in(before, variable).value:
            raise CompileError(
                f"a function that is differentiated cannot assign `{variable.name}`", "Return the value."
            )


class Returned:
    """A return value, split into the IR's results and the tree that a caller rebuilds from them."""

    def __init__(self, value: object) -> None:
        self.results: list[Value] = []
        self._numbers: list[Any] = []
        for leaf in leaves_of(value):
            if natives.is_symbolic(leaf) and not (kind_of(leaf) or isinstance(leaf, Reference)):
                raise CompileError(f"a function that is differentiated cannot return {noun(leaf)}")
        self.tree = map_numbers(self._send, value)

    def _send(self, number: Numeric) -> Any:
        number = run_time(number) if is_float(number) else number
        self._numbers.append(number)
        self.results += [number.ir] if is_run_time(number) else []
        return number

    def receive(self, results: Iterator[Value]) -> Any:
        numbers = iter([Number(next(results), x.kind) if is_run_time(x) else x for x in self._numbers])

        def leaf(value: object) -> Any:
            if isinstance(value, Reference):
                return value._new_([next(numbers) for _ in value._cells_])
            return next(numbers) if kind_of(value) else value

        return pytrees.rebuild(self.tree, leaf)

    def kinds(self) -> list[Any]:
        return [number.kind for number in self._numbers if is_float(number)]


class _Traced:
    def __init__(self, function: Callable[..., Any], primals: Sequence[object], others: object = ()) -> None:
        """`others` are the further arguments, which `function` passes on."""
        for leaf in leaves_of(primals):
            if isinstance(leaf, Indexable) and not isinstance(leaf, Reference):
                cause = f"these derivatives are with respect to numbers and compounds, not {noun(leaf)}"
                raise CompileError(cause, "Call it on the host, or close over the array if it is a constant.")
        self.primals, self.inputs = primals, [*map(run_time, floats_in(primals))]
        args, since = [x.ir for x in self.inputs], next(serials)
        self.params = [Value(arg.type) for arg in args]
        given = (Number(param, x.kind) for param, x in zip(self.params, self.inputs, strict=True))
        try:
            with own_builder() as builder, _sealed():
                evaluator().placing.add(builder)
                copies = map_numbers(lambda x: next(given) if is_float(x) else x, primals)
                with aliasing.guarded(primals, copies, others, builder):
                    self.returned = Returned(function(*copies))
        except PathEnded:  # it always faults
            copy = CopyFunction(Function("", body=builder.body), {})
            copy.builder, copy.values = evaluator().builder, dict(zip(self.params, args, strict=True))
            copy.body(builder.body)
            raise
        evaluator().separations += alias_analysis.check(Function("", body=builder.body))
        traced = without_allocations(Function("", body=builder.body, results=self.returned.results))
        with refusals():
            self.function, free = closed(traced.body, self.params, traced.results, since)
        self._args = args + free

    def run(self, transform: Callable[[Function, Sequence[Value]], Function], seeds: Sequence[Any]) -> Any:
        """Call the transformed function. Gives its value, and the IR results that are its derivatives."""
        with refusals():
            function = transform(self.function, self.params)
        results = iter(
            evaluator().builder.call(function, function.regions, [*self._args, *map(ir_of, seeds)])
        )
        return self.returned.receive(results), results

    def forward(self, tangents: Sequence[object]) -> tuple[Any, Any]:
        value, rest = self.run(with_tangents, tangents)
        return value, shaped_like(value, map(Number, rest, self.returned.kinds()))

    def backward(self, cotangents: Sequence[object]) -> tuple[Any, Any]:
        value, rest = self.run(with_gradient, cotangents)
        return value, shaped_like(self.primals, map(Number, rest, (x.kind for x in self.inputs)))


def _trace(function: Any, primals: Any) -> _Traced:
    if type(primals) not in (tuple, list):
        raise TypeError(f"the primals are a tuple of the function's arguments, not {noun(primals)}")
    return _Traced(lambda *args: evaluator().call(function, *args), tuple(primals))


def jvp(function: object, primals: Any, tangents: Any) -> tuple[Any, Any]:
    traced = _trace(function, primals)
    floats = matching(traced.primals, tangents, "the tangents")
    for primal, tangent in zip(traced.primals, tangents or (), strict=False):
        is_integer = kind_of(primal) and not is_float(primal)
        if is_integer and is_float(tangent) and (is_run_time(tangent) or tangent):
            raise TypeError("an integer has no derivative, so its tangent must be 0 or None; pass a float")
    return traced.forward(floats)


def vjp(function: object, primals: object, cotangent: object) -> tuple[Any, Any]:
    traced = _trace(function, primals)
    return traced.backward(matching(traced.returned.tree, cotangent, "the cotangent"))


def positions_of(argnums: Any, count: int) -> list[int]:
    chosen = [*map(operator.index, argnums if isinstance(argnums, tuple | list) else [argnums])]
    positions = [n % count for n in chosen if -count <= n < count]
    if len(set(positions)) < len(chosen):
        raise TypeError(f"argnums={chosen} must name different ones of the {count} positional argument(s)")
    return positions


def value_and_grad(function: Any, argnums: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    positions = positions_of(argnums, len(args))

    def of_chosen(*primals: Any) -> Any:
        replaced = dict(zip(positions, primals, strict=True))
        value = evaluator().call(function, *(replaced.get(*item) for item in enumerate(args)), **kwargs)
        if not kind_of(value):
            raise TypeError(
                f"a gradient is of a function that returns a number, not {noun(value)}; use lc.vjp"
            )
        return value if is_float(value) else cast(value, float)

    others = tuple(arg for at, arg in enumerate(args) if at not in positions)
    traced = _Traced(of_chosen, tuple(args[n] for n in positions), (*others, *kwargs.values()))
    for n in positions:
        if not floats_in(args[n]):
            raise TypeError(f"a gradient is with respect to floats, but argument {n} is {noun(args[n])}")
    value, gradients = traced.backward([cast(1, number_kind(traced.returned.tree))])
    return value, gradients if isinstance(argnums, tuple | list) else gradients[0]
