"""What the code of an `@lc.jit` function means: what it does when CPython and NumPy run it."""

from __future__ import annotations

import enum
import functools
import inspect
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from bytecode_frontend.decoding.structure import SourceLoop
from bytecode_frontend.dialects.language import Dialect
from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import iteration, math_calls, natives
from bytecode_frontend.evaluation.evaluator import by_cases, evaluator
from bytecode_frontend.evaluation.leaf_shapes import Numbers, options_of
from bytecode_frontend.evaluation.shapes import shape_of
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import python_rules, pytrees
from bytecode_frontend.values.arithmetic import cast, number_kind
from bytecode_frontend.values.deferred import is_run_time
from bytecode_frontend.values.join_shape import Shape
from bytecode_frontend.values.kinds import WEAK, Kind, f32, i32, promote
from bytecode_frontend.values.numbers import kind_of
from bytecode_frontend.values.numpy_functions import UFUNCS
from bytecode_frontend.values.scalar_math import python_extremum
from luisa_lang.dropin import draws, expressions, joins
from luisa_lang.dropin.arrays import NumpyView, is_array
from luisa_lang.dropin.expressions import Expression
from luisa_lang.dropin.functions import FUNCTIONS, dtype_of, elementwise
from luisa_lang.dropin.refusals import needs_host
from luisa_lang.intrinsics import threads
from luisa_lang.jit import complexes, ranges, scalars
from luisa_lang.jit.complexes import COMPLEX_UFUNCS, is_complex, to_complex
from luisa_lang.jit.numbers import OPERATORS
from luisa_lang.jit.scalars import Dtype, is_scalar, is_weak

runs_natively(__name__)

_NARROW = python_rules.NARROW | {i32}  # NumPy's users expect a sum of int32 to widen, as Numba's does
_THREAD_IDS = (threads.dispatch_id, threads.dispatch_size, threads.thread_id, threads.block_id)


class NumpyRules(Dialect):
    """`arrays_overlap`, unless the launch makes sure that none do. `generator` serves random numbers."""

    has_handlers = has_lists = False
    if_unbound = "no line that assigns it has run in this iteration"

    def __init__(self, arrays_overlap: bool = True, generator: draws.Provider | None = None) -> None:
        self.arrays_overlap, self.generator = arrays_overlap, generator

    # Types

    def cast_name(self, type_name: str) -> str:
        return f"np.{'uint' if type_name[0] == 'u' else 'int'}{type_name[1:]}"

    def dtype_of(self, value: Any) -> Dtype:
        return dtype_of(value)

    def promote(self, a: Kind, b: Kind) -> Kind:
        if a is b or (a in WEAK and b in WEAK):
            return promote(a, b)
        return scalars.kind_for(scalars.common_dtype(scalars.dtype_for(a), scalars.dtype_for(b)))

    def shape_for(self, value: Any) -> Shape | None:
        if is_scalar(value) and not isinstance(value, enum.Enum):
            return joins.Scalars.of(self, value)
        options = options_of(value)
        if all(isinstance(option, NumpyView) for option in options):
            return joins.Arrays.of(value)
        return None

    def on_assignment(self, value: Any) -> Any:
        if type(value) is tuple:
            return pytrees.map_leaves(self.on_assignment, value)
        if any(isinstance(option, Expression) for option in options_of(value)):
            return by_cases(expressions.named)(value)
        return value

    def review(self, loop: SourceLoop, carried: Mapping[str, tuple[Any, Shape]]) -> None:
        joins.refuse_twins(shape for _, shape in carried.values())

    # Operators

    def operate(self, name: str, *operands: Any) -> Any:
        if name not in OPERATORS and name[1:] in OPERATORS:
            return self._in_place(OPERATORS[name[1:]], *operands) if is_array(operands[0]) else NotImplemented
        if any(map(is_array, operands)):
            return self.call(OPERATORS.get(name, np.divmod), operands, {})
        if not all(map(is_scalar, operands)):
            return NotImplemented
        if all(map(is_weak, operands)):
            return _of_python_numbers(name, operands)
        if name == "divmod":
            return self.operate("floordiv", *operands), self.operate("mod", *operands)
        dtypes = self.dtypes_for_operator(name, operands)

        def compute(*numbers: Any) -> Any:
            return scalars.apply(OPERATORS[name], numbers, dtypes)

        if any(map(is_complex, operands)) or not any(map(is_run_time, operands)):
            return compute(*operands)
        return python_rules.operate(name, compute, *operands, narrow=_NARROW)

    def dtypes_for_operator(self, name: str, operands: Sequence[Any]) -> Sequence[np.dtype[Any]]:
        return scalars.resolve(OPERATORS[name], [*map(self.dtype_of, operands)])

    def _in_place(self, ufunc: np.ufunc, target: Any, other: Any) -> Any:
        target = expressions.operand(target)
        # Only the other operand is set aside, so that each element is still updated from its own value.
        result = self.call(ufunc, (target, expressions.apart_from(target, other)), {})
        if not np.can_cast(dtype := self.dtype_of(result), target.dtype, "same_kind"):
            raise TypeError(
                f"cannot store the {dtype} result of `{ufunc.__name__}` in an array of {target.dtype}"
            )
        if not isinstance(target, NumpyView):  # such as `a[indices]`, which is a copy
            return expressions.converted(result, target.dtype)
        target[...] = result
        return target

    # Calls

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not isinstance(function, Hashable) or natives.is_symbolic(function):
            return NotImplemented
        if self.generator and function in _THREAD_IDS:
            raise CompileError(
                "the loops of an @lc.jit function have no thread ids", "Use the loop's counter."
            )
        if function in draws.DRAWS:
            return draws.draw(self.generator, function, args, kwargs)
        is_numpys = isinstance(function, np.ufunc) or natives.module_of(function) == "numpy"
        if is_numpys or function in _HANDLERS or function in FUNCTIONS or function in complexes.CMATH:
            if any(isinstance(arg, Choice) for arg in args):
                return by_cases(functools.partial(evaluator().call, function))(*args, **kwargs)
            return self._call(function, args, kwargs)
        if (
            function in math_calls.HANDLERS
            and natives.module_of(function) == "math"
            and f32 in map(kind_of, args)
        ):
            return math_calls.HANDLERS[function](*map(self.for_math, args), **kwargs)
        return NotImplemented

    def for_math(self, argument: Any) -> Any:
        """The `math` module computes with Python's floats."""
        return cast(argument, float) if kind_of(argument) is f32 else argument

    def _call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        handler = _HANDLERS.get(function) or complexes.CMATH.get(function) or FUNCTIONS.get(function)
        if handler and _accepts(handler, args, kwargs):
            result = natives.run(handler, *args, **kwargs)
            if result is not NotImplemented:
                return result
        elif (
            isinstance(function, np.ufunc)
            and scalars.has_rule(function)
            and len(args) == function.nin
            and not kwargs
        ):
            operands = [*map(expressions.operand, args)]
            dtypes = natives.run(
                lambda *given: scalars.resolve(function, [*map(self.dtype_of, given)]), *operands
            )
            return elementwise(
                lambda *numbers: scalars.apply(function, numbers, dtypes), dtypes[-1], *operands
            )
        found = [expressions.operand(leaf) for leaf in pytrees.leaves([args, kwargs]) if is_array(leaf)]
        if function not in _HANDLERS and (
            found or not (function in math_calls.HANDLERS or isinstance(function, type))
        ):
            how = " with these arguments" if handler or function in UFUNCS else ""
            cause = f"a compiled loop does not have NumPy's `{function.__name__}`{how}"
            if found or natives.has_run_time([args, kwargs]) or not natives.is_pure(function):
                raise needs_host(cause)
        return NotImplemented


def _accepts(handler: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        _signature(handler).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


_signature = functools.cache(inspect.signature)


def _of_python_numbers(name: str, operands: Sequence[Any]) -> Any:
    if not (any(map(is_complex, operands)) and any(map(natives.is_symbolic, operands))):
        return NotImplemented
    if OPERATORS.get(name) not in COMPLEX_UFUNCS:
        raise TypeError(f"complex numbers have no operator `{name}`")
    numbers = [to_complex(operand, float) for operand in operands]
    if name == "truediv":
        is_zero = (numbers[1].real == 0) & (numbers[1].imag == 0)
        python_rules.raise_if(is_zero, ZeroDivisionError, "complex division by zero")
    with python_rules.suspended():
        return COMPLEX_UFUNCS[OPERATORS[name]](*numbers)


def _extremum(is_max: bool, *args: Any) -> Any:
    if len(args) < 2 or not all(map(kind_of, args)) or not any(map(is_run_time, args)):
        return NotImplemented
    shape = shape_of(args)
    kind = shape.kind if isinstance(shape, Numbers) else number_kind(args[0])
    return functools.reduce(lambda a, b: python_extremum(a, b, is_max, kind), args)


def _host_type(value: Any) -> Any:
    return np.ndarray if is_array(value) else scalars.host_type(value) if is_scalar(value) else NotImplemented


def _is_instance(value: Any, classes: Any) -> Any:
    cls = NotImplemented if isinstance(value, enum.Enum) else _host_type(value)
    return cls if cls is NotImplemented else issubclass(cls, classes)


def _product(*columns: Any) -> Any:
    spans = [span for column in columns if (span := iteration.counted(column)) is not None]
    if len(spans) < len(columns) or any(span.item is not iteration.Counted.item for span in spans):
        return NotImplemented
    return ranges.grid(*((span.start, span.stop, span.step) for span in spans))


_HANDLERS: dict[Any, Callable[..., Any]] = {
    ranges.prange: iteration.make_range,
    ranges.ndrange: ranges.grid,
    np.ndindex: lambda *shape: ranges.grid(*(shape[0] if shape and isinstance(shape[0], tuple) else shape)),
    itertools.product: _product,
    complex: lambda real=0, imag=0: (
        complexes.construct(float, real, imag) if is_scalar(real) else NotImplemented
    ),
    min: functools.partial(_extremum, False),
    max: functools.partial(_extremum, True),
    type: _host_type,
    isinstance: _is_instance,
}
"""NotImplemented leaves a call to the usual rules."""
