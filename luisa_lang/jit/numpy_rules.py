"""What the code of an `@lc.jit` function means: what it does when CPython and NumPy run it.

Whatever this cannot compile raises, and is then left to CPython.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any

import numba
import numpy as np

from bytecode_frontend.dialects.language import LANGUAGE, foreign_calls
from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import math_calls, natives
from bytecode_frontend.evaluation.evaluator import by_cases, evaluator
from bytecode_frontend.evaluation.frame import inline
from bytecode_frontend.evaluation.functions import closure_of
from bytecode_frontend.markers import DeviceFunction, comptime, is_library, runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import cast
from bytecode_frontend.values.join_shape import Shape
from bytecode_frontend.values.kinds import WEAK, Kind, f16, f32, promote
from bytecode_frontend.values.numbers import Number, kind_of
from luisa_lang.extend import parallel_loop
from luisa_lang.intrinsics import threads
from luisa_lang.jit import (
    delegation,
    draws,
    error_modes,
    fields,
    grids,
    numbers,
    numpy_numbers,
    parallel,
    python_functions,
    scalars,
)
from luisa_lang.jit.arrays import fusion
from luisa_lang.jit.arrays.buffers import as_array, as_view
from luisa_lang.jit.arrays.values import Array, ArrayValue, Lazy
from luisa_lang.jit.complexes import is_complex
from luisa_lang.jit.containers.lists import HeapList
from luisa_lang.jit.functions import ATTRIBUTES, FUNCTIONS, METHODS
from luisa_lang.jit.numba_functions import subject_of
from luisa_lang.jit.numba_rules import NumbaRules
from luisa_lang.jit.numbers import Dtype
from luisa_lang.jit.objects import Opaque
from luisa_lang.jit.rules import Args, Keywords, Method, Rules, call_subject, is_plain_callable
from luisa_lang.jit.scalars import is_scalar
from luisa_lang.jit.subjects import Subject, attached_to
from luisa_lang.jit.unit import Unit, unsupported
from luisa_lang.runtime.ownership import owned
from luisa_lang.types.strided import KernelView
from luisa_lang.types.vector import Vector

runs_natively(__name__)

_THREAD_IDS = (threads.dispatch_id, threads.dispatch_size, threads.thread_id, threads.block_id)
_IN_THE_LANGUAGE = tuple(
    f"luisa_lang.{name}."
    for name in ("fields", "graphics", "heap", "neighbors", "sparse", "strings", "volumes")
)
_ONLY_AS_IN_NUMBA = (np.nditer, np.isscalar, np.lib.stride_tricks.as_strided)


class NumpyRules(Rules):
    follows_python = True
    functions = {k: v for k, v in FUNCTIONS.items() if k not in _ONLY_AS_IN_NUMBA} | python_functions.HANDLERS

    apply, as_element = staticmethod(scalars.apply), staticmethod(numpy_numbers.as_element)
    delegate = staticmethod(delegation.call)

    def cast_name(self, type_name: str) -> str:
        return f"np.{'uint' if type_name[0] == 'u' else 'int'}{type_name[1:]}"

    def promote(self, a: Kind, b: Kind) -> Kind:
        if a is b or (a in WEAK and b in WEAK):
            return promote(a, b)
        return scalars.kind_for(scalars.common_dtype(scalars.dtype_for(a), scalars.dtype_for(b)))

    def shape_for(self, value: object) -> Shape | None:
        return numpy_numbers.Complexes(scalars.dtype_of(value)) if is_complex(value) else None

    def resolve(self, ufunc: np.ufunc, operands: Sequence[Any]) -> tuple[Sequence[Dtype], Sequence[Any]]:
        return numpy_numbers.resolve(ufunc, operands, has_numba_types=bool(self.subject.signatures))

    def operate_on_numbers(self, name: str, operands: Sequence[Any]) -> Any:
        return numpy_numbers.operate(name, operands, has_numba_types=bool(self.subject.signatures))

    def short_power(self, base: Any, exponent: Any) -> np.ufunc | None:
        if type(exponent) is int and exponent == 2:
            return np.square
        return np.sqrt if type(exponent) is float and exponent == 0.5 and base.dtype.kind in "fc" else None

    def on_assignment(self, value: Any) -> Any:
        """A list stays a compile-time one for as long as it can."""
        return self._mapped(value, (Lazy, dict, set), fusion.named)

    def load_attribute(self, value: Any, name: str) -> Any:
        if isinstance(value, Opaque):
            return value.attribute(name)
        if (method := fields.load_attribute(value, name)) is not NotImplemented:
            return method
        is_numpys = isinstance(value, ArrayValue) or (is_scalar(value) and not scalars.is_weak(value))
        if not (is_numpys or evaluator().skips_checks or name in ("real", "imag", "conjugate")):
            return NotImplemented
        found = super().load_attribute(value, name)
        if isinstance(getattr(found, "__func__", None), Method) and name not in METHODS:
            if isinstance(value, ArrayValue):
                raise unsupported(f"an array's `{name}`")
            return NotImplemented
        return (
            cast(found, kind_of(value)) if name in ATTRIBUTES and kind_of(value) and kind_of(found) else found
        )

    # Calls

    def call(self, function: Any, args: Args, kwargs: Keywords) -> Any:
        if (drawn := draws.call(function, args, kwargs)) is not NotImplemented:
            return drawn
        if not is_plain_callable(function):
            return NotImplemented
        if function in _THREAD_IDS:
            raise CompileError(
                "the loops of an @lc.jit function have no thread ids", "Use the loop's counter."
            )
        if function is comptime and len(args) == 1 and type(args[0]) is Number:
            return args[0]  # a program reads numbers at each call that a kernel would compile in
        if function is np.errstate:
            return error_modes.ErrorState(*args, **kwargs)
        if function is owned and isinstance(args[0], Array):
            args[0].place.region.is_owned = True
            return args[0]
        if type(function) is FunctionType and natives.is_evaluated(function):
            if function.__globals__.get("__name__", "").startswith(_IN_THE_LANGUAGE):
                self.unit.library_caller = self
                return inline(
                    replace(closure_of(function), dialect=LANGUAGE),
                    *pytrees.map_leaves(as_view, (args, kwargs)),
                )
        if subject := self._subject_of(function):
            if not subject.follows_python:
                return self._call_numbas(function, subject, args, kwargs)
            return call_subject(self.unit, subject, self.on_assignment(args), self._assigned(kwargs))
        is_vector = isinstance(function, type) and issubclass(function, Vector)
        takes_views = is_vector or isinstance(function, DeviceFunction)
        if takes_views and any(isinstance(x, ArrayValue) for x in pytrees.leaves(args)):
            return evaluator().call(function, *pytrees.map_leaves(as_view, args), **kwargs)
        if function in math_calls.HANDLERS and natives.module_of(function) == "math":
            if any(kind_of(x) in (f16, f32) for x in args):  # `math` computes with Python's floats
                widened = (cast(x, float) if kind_of(x) in (f16, f32) else x for x in args)
                return evaluator().call(function, *widened, **kwargs)
        return self._call_numpy(function, args, kwargs)

    def _assigned(self, kwargs: Keywords) -> Keywords:
        return {name: self.on_assignment(value) for name, value in kwargs.items()}

    def _subject_of(self, function: Any) -> Subject | None:
        if decorated := attached_to(function):
            return decorated
        if type(function) is FunctionType and natives.is_evaluated(function):
            if not is_library(function.__module__) and function not in self.functions:
                return replace(self.subject, function=function, signatures=())
        return subject_of(function)

    def _call_numbas(self, function: Any, subject: Subject, args: Args, kwargs: Keywords) -> Any:
        state = evaluator()
        args = pytrees.map_leaves(lambda x: as_array(x) if isinstance(x, KernelView) else x, args)
        state.dialect = rules = NumbaRules(self.unit, subject)
        result = rules.call_subject(function, subject, args, kwargs)
        state.dialect = self
        return pytrees.map_leaves(by_cases(numpy_numbers.from_numba), result)

    def handler_for(self, function: Any) -> Callable[..., Any] | None:
        handler = super().handler_for(function)
        if handler and function not in self.functions and not isinstance(function, np.ufunc):
            is_numbas = isinstance(function, numba.types.Type)
            return functools.partial(numpy_numbers.construct, numbers.as_dtype(function), is_numbas)
        return handler

    def _call_numpy(self, function: Any, args: Args, kwargs: Keywords) -> Any:
        stated = getattr(np, function.__name__, None) if isinstance(function, Method) else function
        may_delegate = stated is function or stated not in (
            np.sort,
            np.partition,
            np.resize,
        )  # as methods, in place
        may_delegate &= delegation.can_delegate(stated, args)
        is_for_gpu = may_delegate and self.unit.offload and stated in delegation.BETTER_ON_A_GPU
        result = NotImplemented if is_for_gpu else self.call_library(function, args, kwargs)
        if result is NotImplemented and may_delegate:
            return self.delegate(stated, *args, **kwargs)
        is_numpys = isinstance(function, Method) or natives.module_of(function) == "numpy"
        if result is NotImplemented:
            if isinstance(function, Method) or (is_numpys and natives.has_run_time([args, kwargs])):
                is_known = isinstance(function, Method) or self.handler_for(function)
                raise unsupported(f"NumPy's `{function.__name__}`" + " with these arguments" * bool(is_known))
        elif is_numpys and not isinstance(function, np.ufunc | type) and not evaluator().skips_checks:
            return _as_numpy_types(result, function, args, kwargs)
        return result


def _run_parallel_loop(function: Any, args: Args, kwargs: Keywords) -> Any:
    """A library has the language's rules, which know no parallel loop. So this one has its caller's."""
    program = evaluator().functions.get(Unit) if function is parallel_loop else None
    if not (program and program.library_caller) or program.is_kernel or program.parallel_loop:
        return NotImplemented
    count, step, *others = args
    each: Any = grids.each
    loop = replace(closure_of(each), dialect=program.library_caller)
    return inline(loop, (parallel.prange(count), step, tuple(others)), {})


foreign_calls.append(_run_parallel_loop)


def _as_numpy_types(result: Any, function: Any, args: Args, kwargs: Keywords) -> Any:
    """The library has Numba's types in places. So NumPy itself is asked, with small examples."""
    if not (isinstance(result, ArrayValue) or is_scalar(result)):
        return result
    examples, named = pytrees.map_leaves(_example, (args, kwargs))
    if natives.is_symbolic_in([examples, named]):
        return result
    if isinstance(function, Method):
        function, examples = getattr(examples[0], function.__name__), examples[1:]
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            expected = function(*examples, **named)
    except (ValueError, IndexError, MemoryError):  # the examples' sizes do not fit
        return result
    if not isinstance(expected, np.ndarray):
        number = result.at(()) if isinstance(result, ArrayValue) and not result.ndim else result
        return numpy_numbers.as_class(number, type(expected))
    if not isinstance(result, ArrayValue) or result.ndim != expected.ndim:
        raise unsupported(f"NumPy's `{function.__name__}` with these arguments")
    return result if result.dtype == expected.dtype else evaluator().call(np.astype, result, expected.dtype)


def _example(value: Any) -> Any:
    """Sizes are 1, since even a constant one may be large."""
    if isinstance(value, ArrayValue):
        return np.ones((1,) * value.ndim, value.dtype)
    if isinstance(value, HeapList) and (item := value._example_()) is not None:
        return [pytrees.map_leaves(_example, item)]
    if not numbers.is_number(value) or (type(value) in (int, bool) and abs(value) < 8):
        return value
    return scalars.host_type(value)(1)
