"""What the code of an `@lc.njit` function means: what it does when Numba compiles it."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.evaluator import Restart, evaluator
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.join_shape import Shape
from bytecode_frontend.values.kinds import Kind
from luisa_lang.jit import builtin_functions, handoff, numbers, scalars
from luisa_lang.jit.arrays.elementwise import dtype_of
from luisa_lang.jit.functions import FUNCTIONS
from luisa_lang.jit.numba_expressions import widened
from luisa_lang.jit.numba_functions import is_numbas, subject_of
from luisa_lang.jit.numbers import OPERATORS, Dtype
from luisa_lang.jit.rules import Args, Keywords, Method, Rules, call_subject, is_plain_callable
from luisa_lang.jit.subjects import Subject
from luisa_lang.jit.unit import raise_if, unsupported

runs_natively(__name__)

_DIVISIONS = ("truediv", "floordiv", "mod")


class NumbaRules(Rules):
    follows_python, functions = False, FUNCTIONS | builtin_functions.HANDLERS

    apply = staticmethod(numbers.apply)
    on_assignment = Rules.in_memory

    def promote(self, a: Kind, b: Kind) -> Kind:
        return numbers.kind_for(np.promote_types(*map(scalars.dtype_for, (a, b))))

    def shape_for(self, value: object) -> Shape | None:
        return numbers.Unified(numbers.dtype_of(value)) if numbers.is_number(value) else None

    def resolve(self, ufunc: np.ufunc, operands: Sequence[Any]) -> tuple[Sequence[Dtype], Sequence[Any]]:
        return numbers.loop_dtypes(ufunc, *map(dtype_of, operands)), operands

    def operate(self, name: str, *operands: Any) -> Any:
        is_users = name in OPERATORS and not evaluator().skips_checks
        result = widened(OPERATORS[name], operands, name) if is_users else NotImplemented
        return super().operate(name, *operands) if result is NotImplemented else result

    def operate_on_numbers(self, name: str, operands: Sequence[Any]) -> Any:
        if name == "divmod":
            return self.operate("floordiv", *operands), self.operate("mod", *operands)
        dtypes = numbers.operator_dtypes(name, *map(numbers.dtype_of, operands))
        if dtypes is None or name not in OPERATORS:
            raise unsupported(f"the operator `{name}` for these numbers")
        if name in _DIVISIONS and self.subject.raises_on_division and not evaluator().skips_checks:
            raise_if(self.operate("eq", operands[1], 0), ZeroDivisionError, "division by zero")
        return numbers.apply(OPERATORS[name], operands, dtypes)

    def call(self, function: Any, args: Args, kwargs: Keywords) -> Any:
        if isinstance(getattr(function, "__self__", None), np.random.RandomState | random.Random):
            return handoff.call(function, args, kwargs)
        if not is_plain_callable(function):
            return NotImplemented
        if subject := subject_of(function):
            return self.call_subject(function, subject, args, kwargs)
        if isinstance(function, np.ufunc) and scalars.has_rule(function) and not evaluator().skips_checks:
            is_plain = len(args) == function.nin and not kwargs
            if is_plain and (result := widened(function, args)) is not NotImplemented:
                return result
        if (result := self.call_library(function, args, kwargs)) is not NotImplemented:
            return result
        if function in (np.can_cast, np.promote_types) and evaluator().skips_checks:  # the library asks NumPy
            return NotImplemented
        if isinstance(function, Method):
            return handoff.call_method(function.__name__, args, kwargs)
        return (
            handoff.call(function, args, kwargs)
            if is_numbas(function) and self.unit.has_host
            else NotImplemented
        )

    def call_subject(self, function: Any, subject: Subject, args: Args, kwargs: Keywords) -> Any:
        state = evaluator()
        args, kwargs = self.in_memory(args), {name: self.in_memory(value) for name, value in kwargs.items()}
        if refusal := state.restart_state.learned.get((function, "is Numba's")):
            result = handoff.call(function, args, kwargs)
            self.unit.notes[state.builder.site] += f", since {refusal.cause}"
            return result
        try:
            return call_subject(self.unit, subject, args, kwargs)
        except CompileError as error:
            if not self.unit.has_host:
                raise
            state.restart_state.learned[function, "is Numba's"] = error
            raise Restart from None
