"""What `math`, NumPy's scalar functions and the numeric builtins mean in a kernel."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import attributes, natives, operators, prelude
from bytecode_frontend.evaluation.evaluator import by_inner_cases, evaluator
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import explicit_cast
from bytecode_frontend.values.deferred import Deferred, derive, is_run_time
from bytecode_frontend.values.kinds import IR_TYPES, Kind, Numeric, kind_for_dtype
from bytecode_frontend.values.math_functions import MATH
from bytecode_frontend.values.numbers import Number, kind_of
from bytecode_frontend.values.numpy_functions import FUNCTIONS
from bytecode_frontend.values.python_rules import as_element
from bytecode_frontend.values.references import Reference

Handler = Callable[..., Any]


def evaluated(function: Handler, *first: Numeric) -> Handler:
    return lambda *args, **kwargs: evaluator().call(function, *first, *args, **kwargs)


def unless_known(original: Handler, handler: Handler) -> Handler:
    """On compile-time numbers CPython's own result stands, and on deferred ones it does at each call."""

    def call(*args: object, **kwargs: object) -> Any:
        leaves = pytrees.leaves([args, kwargs])
        if not all(kind_of(leaf) and not is_run_time(leaf) for leaf in leaves):
            return handler(*args, **kwargs)
        deferred = [leaf for leaf in leaves if type(leaf) is Deferred]
        if not deferred:
            return natives.run(original, *args, **kwargs)

        def at_each_call(*numbers: Numeric) -> Any:
            given = {id(leaf): number for leaf, number in zip(deferred, numbers, strict=True)}
            positional, named = pytrees.map_leaves(lambda leaf: given.get(id(leaf), leaf), frozen)
            return original(*positional, **named)

        frozen = pytrees.rebuild((args, kwargs))  # the kernel may yet change its lists
        return derive(at_each_call, *deferred)

    return call


def _on_numbers(original: Handler, function: Handler, method: str = "") -> Handler:
    @by_inner_cases
    def call(*args: object, **kwargs: object) -> Any:
        if method and args and (own := attributes.special(args[0], method)):
            return evaluator().call(own, *args, **kwargs)
        if original is math.dist or any(isinstance(arg, Number) for arg in pytrees.leaves(args)):
            return natives.run(function, *args, **kwargs)
        if args and isinstance(args[0], Reference) and not hasattr(args[0], method):
            cause = f"`{original.__name__}` takes a number, not a {type(args[0]).__name__}"
            raise CompileError(cause, "The functions of `lc` work on each component.")
        return evaluator().inputs.constant(natives.run(original, *args, **kwargs))

    return unless_known(original, call)


def _cast(kind: Kind, value: Any) -> Any:
    """As NumPy's scalar types convert: a Python number must fit an integer."""
    if kind_of(value) in (int, float) and IR_TYPES[kind].is_integer and evaluator().follows_python:
        return as_element(value, kind)
    return explicit_cast(value, kind)


def _power(base: object, exp: object, mod: object = None) -> Any:
    if mod is None:
        return operators.binary("pow", base, exp)
    return evaluator().call(prelude.modular_power, base, exp, mod)


_SPECIAL_METHODS = {int: "__int__", float: "__float__", round: "__round__"}
_SPECIAL_METHODS |= {function: f"__{function.__name__}__" for function in (math.floor, math.ceil, math.trunc)}
_NUMPY_TYPES = {
    np.dtype(code).type: kind for code in "?bBhHiIlLqQefd" if (kind := kind_for_dtype(np.dtype(code)))
}
_IN_THE_PRELUDE: dict[Handler, Handler] = {
    sum: evaluated(prelude.total),
    min: evaluated(prelude.extremum, False),
    max: evaluated(prelude.extremum, True),
    pow: _power,
    math.prod: evaluated(prelude.product),
    math.fsum: evaluated(prelude.exact_total),
    math.gcd: evaluated(prelude.common_divisor),
    math.lcm: evaluated(prelude.common_multiple),
    math.factorial: evaluated(prelude.permutations),
    math.perm: evaluated(prelude.permutations),
    math.comb: evaluated(prelude.combinations),
}
if hasattr(math, "sumprod"):
    _IN_THE_PRELUDE[math.sumprod] = evaluated(prelude.sum_of_products)

HANDLERS: dict[object, Handler] = {
    **{f: _on_numbers(f, ours, _SPECIAL_METHODS.get(f, "")) for f, ours in (MATH | FUNCTIONS).items()},
    **{cls: _on_numbers(cls, partial(_cast, kind)) for cls, kind in _NUMPY_TYPES.items()},
    **{function: unless_known(function, handler) for function, handler in _IN_THE_PRELUDE.items()},
}
