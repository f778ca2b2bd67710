"""`lc.detach` and `@lc.custom_vjp`, with which the user decides a derivative."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar, cast

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import alias_analysis
from bytecode_frontend.evaluation.device_functions import CallSignature
from bytecode_frontend.evaluation.evaluator import NeedsInlining, evaluator
from bytecode_frontend.evaluation.paths import PathEnded, Paths
from bytecode_frontend.markers import plain_function, runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import ir_of, run_time
from bytecode_frontend.values.complex_numbers import ComplexParts
from bytecode_frontend.values.context import active
from bytecode_frontend.values.deferred import is_run_time
from bytecode_frontend.values.kinds import IR_TYPES, Numeric
from bytecode_frontend.values.numbers import Number, from_numpy
from bytecode_frontend.values.references import Reference, by_value
from bytecode_frontend.values.text import noun
from lowering.autodiff.outlining import require_pure
from lowering.ir import ops
from lowering.ir.nodes import Const, Function, Region, Value
from luisa_lang.autodiff.tracing import Returned, own_builder, refusals
from luisa_lang.autodiff.trees import is_float, leaves_of, map_numbers, matching, shaped_like

runs_natively(__name__)

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


def detach(value: T) -> T:
    """A copy through which no derivative passes."""

    def constant(number: Numeric) -> Any:
        if not (is_run_time(number) and is_float(number)):
            return number
        copy = evaluator().builder.emit(ops.STAND_IN, number.ir, Const(number.ir.type, 0))
        return Number(copy, number.kind, number.is_weak)

    def other(leaf: object) -> Any:
        if isinstance(leaf, ComplexParts):
            return ComplexParts.with_methods(constant(leaf.real), constant(leaf.imag))
        if hasattr(leaf, "shape"):
            raise TypeError(f"lc.detach takes numbers and compounds, not {noun(leaf)}; detach its elements")
        return leaf

    return cast(T, map_numbers(constant, value, other))


class custom_vjp(Generic[P, R]):
    """A function whose derivative is the rule given to `defvjp`. It works on copies of its arguments."""

    __name__: str

    def __init__(self, function: Callable[P, R]) -> None:
        if active():
            raise CompileError(
                "@lc.custom_vjp cannot be used inside a kernel", "Define the function outside."
            )
        self.function = plain_function(function, "custom_vjp")
        functools.update_wrapper(self, self.function)
        self._rule: tuple[Any, Any] | None = None

    def defvjp(self, rule: T, backward: Callable[..., Any] | None = None) -> T:
        """`rule(*args, cotangent)` gives a cotangent for each argument.

        Or as in JAX, `rule(*args)` gives the value and residuals, for `backward(residuals, cotangent)`.
        """
        if self._rule:
            raise TypeError(f"{self.__name__} has a derivative already")
        self._rule = rule, backward
        return rule

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        bound = inspect.signature(self.function).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            raise TypeError(
                f"{self.__name__} is an @lc.custom_vjp function, so it has no keyword-only parameters"
            )
        if active():
            return cast(R, self._emit(bound.args))
        copies = by_value(tuple(map(from_numpy, bound.args)))
        return cast(R, by_value(self.function(*copies)))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def _emit(self, args: tuple[object, ...]) -> Any:
        state, leaves = evaluator(), leaves_of(args)
        if self._rule is None:
            raise CompileError(
                f"`{self.__name__}` has no derivative yet", f"Give it one with @{self.__name__}.defvjp."
            )
        try:
            signature = CallSignature([_passed(leaf) for leaf in leaves])
        except NeedsInlining:
            raise CompileError(
                "an @lc.custom_vjp function takes only numbers, compounds and arrays"
            ) from None
        key = self, *(node for _, node in pytrees.walk(args)), *map(type, leaves), *signature.key
        if key not in state.functions:
            self._define(key, args, signature)
        function, returned = state.functions[key]
        return returned.receive(iter(state.builder.call(function, list(signature.regions), signature.args)))

    def _define(self, key: object, args: tuple[object, ...], signature: CallSignature) -> None:
        """Emit the function and its pullback. The function is registered first, as the rule may call it."""
        state, regions = evaluator(), list[Region](signature.regions.values())

        def arguments() -> Any:
            seen = iter(signature.arguments)
            return pytrees.rebuild(
                args, lambda x: x._new_(next(seen)) if isinstance(x, Reference) else next(seen)
            )

        function = Function(self.__name__, regions, signature.params)
        with _filling(function):
            returned = Returned(state.call(self.function, *arguments()))
            function.results = returned.results
        state.functions[key] = function, returned
        state.journal.append(functools.partial(state.functions.pop, key))
        cotangents = [Number(Value(IR_TYPES[kind]), kind) for kind in returned.kinds()]
        params = [*signature.params, *map(ir_of, cotangents)]
        function.pullback = Function(f"{self.__name__}_vjp", regions, params)
        with _filling(function.pullback):
            given = self._adjoints(arguments(), shaped_like(returned.tree, iter(cotangents)))
            floats = matching(args, given, f"what {self.__name__}'s rule returns")
            function.pullback.results = [*map(ir_of, floats)]

    def _adjoints(self, args: tuple[object, ...], cotangent: object) -> Any:
        assert self._rule is not None
        (rule, backward), call = self._rule, evaluator().call
        given = call(backward, call(rule, *args)[1], cotangent) if backward else call(rule, *args, cotangent)
        return (given,) if len(args) == 1 and not (type(given) is tuple and len(given) == 1) else given


def _passed(leaf: Any) -> Any:
    if isinstance(leaf, Reference):
        return tuple(map(run_time, leaf._scalars_()))
    return run_time(leaf) if is_float(leaf) else leaf


@contextmanager
def _filling(function: Function) -> Iterator[None]:
    state = evaluator()
    paths, state.paths = state.paths, Paths()
    try:
        with own_builder() as builder:
            yield
    except PathEnded:
        raise CompileError(f"`{function.name}` never returns") from None
    finally:
        state.paths = paths
    function.body = builder.body
    alias_analysis.check(function)
    with refusals():
        require_pure(function)
