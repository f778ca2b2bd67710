"""What the code of an `@lc.njit` function means: what it does when Numba compiles it."""

from __future__ import annotations

import functools
import inspect
import random
from collections.abc import Callable, Hashable
from types import FunctionType, MethodType
from typing import Any, cast

import numba
import numpy as np

from bytecode_frontend.dialects.language import Dialect
from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import natives
from bytecode_frontend.evaluation.evaluator import Restart, by_cases, evaluator
from bytecode_frontend.evaluation.functions import closure_of
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.markers import is_library, runs_natively
from bytecode_frontend.values.join_shape import Shape
from bytecode_frontend.values.kinds import Kind
from luisa_lang.jit import handoff, numbers, routines, scalars, signatures
from luisa_lang.jit.arrays import elementwise, indexing
from luisa_lang.jit.arrays.values import ArrayValue, Expression
from luisa_lang.jit.containers.list_methods import repeated
from luisa_lang.jit.containers.lists import HeapList
from luisa_lang.jit.containers.table_methods import new_dict, new_set
from luisa_lang.jit.frames import ProgramFrame
from luisa_lang.jit.functions import ATTRIBUTES, FUNCTIONS, METHODS
from luisa_lang.jit.numba_functions import is_numbas, subject_of
from luisa_lang.jit.numba_types import as_declared
from luisa_lang.jit.numbers import OPERATORS, as_dtype
from luisa_lang.jit.scalars import is_scalar
from luisa_lang.jit.subjects import Subject
from luisa_lang.jit.unit import Unit, raise_if, unsupported

runs_natively(__name__)

_DIVISIONS = ("truediv", "floordiv", "mod")


class Rules(Dialect):
    follows_python, frame_class = False, ProgramFrame
    if_unbound = "no line that assigns it has run"

    load_item, store_item = staticmethod(indexing.load), staticmethod(indexing.store)

    def __init__(self, unit: Unit, subject: Subject) -> None:
        self.unit, self.subject = unit, subject

    def promote(self, a: Kind, b: Kind) -> Kind:
        return numbers.kind_for(np.promote_types(*map(scalars.dtype_for, (a, b))))

    def shape_for(self, value: object) -> Shape | None:
        return numbers.Unified(numbers.dtype_of(value)) if numbers.is_number(value) else None

    def in_memory(self, value: Any) -> Any:
        """`value`, as something that may outlast the statement and be changed under run-time control."""
        if isinstance(value, Expression):
            return value.stored()
        if isinstance(value, tuple) and any(
            isinstance(x, Expression | tuple | list | dict | set | Choice) for x in value
        ):
            return tuple.__new__(type(value), map(self.in_memory, value))
        if type(value) is Choice and any(
            isinstance(x, Expression | list | dict | set) for x in value.options
        ):
            return by_cases(self.in_memory)(value)
        owned = evaluator().owned.get(id(value)) if isinstance(value, list | dict | set) else None
        if owned is None or owned.frozen == "was made outside it":
            return value
        if isinstance(value, list):
            return HeapList.of(value)
        return evaluator().call(
            *((new_set, (*value,)) if isinstance(value, set) else (new_dict, (*value.items(),)))
        )

    def as_item(self, value: Any, declared: Any) -> Any:
        value = self.in_memory(value)
        return value if declared is None else as_declared(value, declared)

    # Operators

    def operate(self, name: str, *operands: Any) -> Any:
        is_in_place = name not in OPERATORS and name[1:] in OPERATORS
        ufunc, first = OPERATORS.get(name[is_in_place:]), operands[0]
        if name == "divmod":
            return self.operate("floordiv", *operands), self.operate("mod", *operands)
        if any(isinstance(operand, ArrayValue) for operand in operands):
            has_target = is_in_place and isinstance(first, ArrayValue) and not isinstance(first, Expression)
            return evaluator().call(ufunc, *operands, *[first] * has_target)
        if not all(map(is_scalar, operands)):
            is_repeated = (
                name == "mul"
                and any(type(x) is list for x in operands)
                and all(type(x) is list or is_scalar(x) for x in operands)
            )
            return (
                evaluator().call(repeated, *sorted(operands, key=is_scalar))
                if is_repeated
                else NotImplemented
            )
        name = name[is_in_place:]
        dtypes = numbers.operator_dtypes(name, *map(numbers.dtype_of, operands))
        if dtypes is None or ufunc is None:
            raise unsupported(f"the operator `{name}` for these numbers")
        if name in _DIVISIONS and self.subject.raises_on_division and not evaluator().skips_checks:
            raise_if(self.operate("eq", operands[1], 0), ZeroDivisionError, "division by zero")
        return numbers.apply(ufunc, operands, dtypes)

    def truth(self, value: Any) -> Any:
        if isinstance(value, ArrayValue):
            raise_if(value.size != 1, ValueError, "only an array of one element is true or false")
            value = value.at((0,) * value.ndim)
        return numbers.converted(value, numbers.BOOL) if is_scalar(value) else NotImplemented

    def load_attribute(self, value: Any, name: str) -> Any:
        is_array = isinstance(value, ArrayValue)
        if not (is_array or numbers.is_number(value)):
            return NotImplemented
        if name in ATTRIBUTES:
            return evaluator().call(ATTRIBUTES[name], value)
        if (
            is_array
            and (evaluator().skips_checks or name in ("shape", "ndim", "size", "itemsize", "nbytes"))
            and hasattr(value, name)
        ):
            return NotImplemented
        return MethodType(_METHOD_CALLS(name), value)

    # Calls

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if isinstance(getattr(function, "__self__", None), np.random.RandomState | random.Random):
            return handoff.call(function, args, kwargs)
        if (
            isinstance(function, MethodType)
            or not isinstance(function, Hashable)
            or natives.is_symbolic(function)
        ):
            return NotImplemented
        if subject := subject_of(function):
            return self._call_subject(function, subject, args, kwargs)
        is_method = isinstance(function, handoff.Method)
        handler = (
            METHODS.get(cast(handoff.Method, function).__name__)
            if is_method
            else FUNCTIONS.get(function) or _handler_for(function)
        )
        if handler and any(type(arg) is Choice for arg in (*args, *kwargs.values())):
            return by_cases(functools.partial(evaluator().call, function))(*args, **kwargs)
        if handler and _accepts(handler, args, kwargs):
            is_native = not natives.is_evaluated(handler) and handler not in FUNCTIONS
            result = handler(*args, **kwargs) if is_native else evaluator().call(handler, *args, **kwargs)
            if result is not NotImplemented:
                return result
        if is_method or is_numbas(function):
            return handoff.call(function, args, kwargs)
        return NotImplemented

    def _call_subject(
        self, function: Any, subject: Subject, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        state = evaluator()
        args, kwargs = self.in_memory(args), {name: self.in_memory(value) for name, value in kwargs.items()}
        if refusal := state.restart_state.learned.get((function, "is Numba's")):
            result = handoff.call(function, args, kwargs)
            self.unit.notes[state.builder.site] += f", since {refusal.cause}"
            return result
        try:
            return call_subject(self.unit, subject, args, kwargs)
        except CompileError as error:
            state.restart_state.learned[function, "is Numba's"] = error
            raise Restart from None


def call_subject(
    unit: Unit, subject: Subject, args: tuple[Any, ...], kwargs: dict[str, Any], is_entry: bool = False
) -> Any:
    closure = closure_of(subject.function)
    closure.dialect = Rules(unit, subject)
    values, result_type = closure.bind(args, kwargs), None
    if subject.signatures:
        signature = signatures.choose(subject.signatures, values, subject.function.__name__)
        values, result_type = [*map(as_declared, values, signature.parameters)], signature.result
    result = routines.call(
        subject.function, closure, values, subject.options, is_entry or subject.must_inline
    )
    return result if result_type is None else as_declared(result, result_type)


_METHOD_CALLS = functools.cache(handoff.Method)
_signature = functools.cache(inspect.signature)


def _accepts(handler: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if not isinstance(handler, FunctionType) or not is_library(handler.__module__):
        return True
    try:
        _signature(handler).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


@functools.lru_cache(maxsize=1024)
def _handler_for(function: Any) -> Callable[..., Any] | None:
    if isinstance(function, np.ufunc) and scalars.has_rule(function):
        return functools.partial(elementwise.call_ufunc, function)
    is_numpys = isinstance(function, type) and issubclass(function, np.number | np.bool)
    if is_numpys or isinstance(function, numba.types.Number | numba.types.Boolean):
        return functools.partial(_convert, as_dtype(function))
    return None


def _convert(dtype: numbers.Dtype, value: Any) -> Any:
    return numbers.converted(value, dtype) if is_scalar(value) else evaluator().call(np.array, value, dtype)
