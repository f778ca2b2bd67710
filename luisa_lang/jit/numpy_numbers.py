"""Single numbers under NumPy 2's rules, in which Python's own take the type of the other operand."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bytecode_frontend.evaluation import math_calls, natives
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.leaf_shapes import BoundShape, options_of
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import python_rules
from bytecode_frontend.values.arithmetic import cast, explicit_cast, ir_of, select_among
from bytecode_frontend.values.deferred import is_run_time
from bytecode_frontend.values.join_shape import Copies, Shape
from bytecode_frontend.values.kinds import IR_TYPES, WEAK, i32, u64
from bytecode_frontend.values.numbers import Number, kind_of
from lowering.ir import ops
from lowering.ir.nodes import Value
from lowering.ir.types import Type
from luisa_lang.jit import numbers, scalars
from luisa_lang.jit.arrays.values import ArrayValue
from luisa_lang.jit.complexes import COMPLEX_UFUNCS, Complex, is_complex, parts, to_complex
from luisa_lang.jit.numbers import OPERATORS, Dtype
from luisa_lang.jit.scalars import is_scalar, is_weak
from luisa_lang.jit.unit import unsupported

runs_natively(__name__)

_NARROW = python_rules.NARROW | {i32}  # NumPy's users expect a sum of int32 to widen, as Numba's does
_ACCUMULATING = {"add": ops.ADD, "sub": ops.SUB, "mul": ops.MUL}


def resolve(
    ufunc: np.ufunc, operands: Sequence[Any], has_numba_types: bool
) -> tuple[Sequence[Dtype], Sequence[Any]]:
    """See `Rules.resolve`. A Python `int` must fit the type that it takes."""
    given = [x.dtype if isinstance(x, ArrayValue) else scalars.dtype_of(x) for x in operands]
    dtypes = scalars.resolve(ufunc, [*map(np.dtype, given)] if has_numba_types else given)
    pairs = zip(operands, dtypes, strict=False)
    is_exact = dtypes[-1].kind == "b"
    return dtypes, [x if is_exact or not is_scalar(x) else scalars.as_dtype(x, dtype) for x, dtype in pairs]


def operate(name: str, operands: Sequence[Any], has_numba_types: bool) -> Any:
    if all(map(is_weak, operands)):
        return _of_python_numbers(name, operands)
    if name == "divmod":
        return tuple(operate(part, operands, has_numba_types) for part in ("floordiv", "mod"))
    given = [*map(scalars.dtype_of, operands)]
    as_in_numba = numbers.operator_dtypes(name, *map(np.dtype, given)) if has_numba_types else None
    dtypes = as_in_numba or scalars.resolve(OPERATORS[name], given)

    def compute(*taken: Any) -> Any:
        return scalars.apply(OPERATORS[name], taken, dtypes)

    state = evaluator()
    if any(map(is_complex, operands)) or not any(map(is_run_time, operands)):
        return compute(*operands)
    kind = scalars.kind_for(dtypes[-1])
    if name in _ACCUMULATING and kind in _NARROW and state.follows_python and state.options.checked:
        # With the mark on the operation itself, a sum is still seen to be a reduction.
        words = (ir_of(scalars.as_dtype(x, dtypes[-1])) for x in operands)
        return Number(
            state.builder.emit(_ACCUMULATING[name], *words, attr=python_rules.narrow_overflow(kind)), kind
        )
    return python_rules.operate(name, compute, *operands, narrow=_NARROW)


def _of_python_numbers(name: str, operands: Sequence[Any]) -> Any:
    if not (any(map(is_complex, operands)) and any(map(natives.is_symbolic, operands))):
        return NotImplemented
    if OPERATORS.get(name) not in COMPLEX_UFUNCS:
        raise TypeError(f"complex numbers have no operator `{name}`")
    taken = [to_complex(operand, float) for operand in operands]
    if name == "truediv":
        is_zero = (taken[1].real == 0) & (taken[1].imag == 0)
        python_rules.raise_if(is_zero, ZeroDivisionError, "complex division by zero")
    with python_rules.suspended():
        return COMPLEX_UFUNCS[OPERATORS[name]](*taken)


def as_element(number: Any, dtype: Dtype) -> Any:
    """NumPy lets only one of its own numbers wrap, and only into an unsigned element."""
    checked = "iu" if kind_of(number) in WEAK else "i" if kind_of(number) else ""
    if dtype.kind in checked and evaluator().follows_python:
        return python_rules.as_element(number, scalars.kind_for(dtype))
    return number


def construct(dtype: Dtype, is_cast: bool, value: Any = 0) -> Any:
    """A call of a class such as `np.int32`."""
    if not is_scalar(value):
        return evaluator().call(np.array, value, dtype)
    if dtype.kind in "cb":
        return numbers.converted(value, dtype)
    handler = None if is_cast else math_calls.HANDLERS.get(dtype.type)
    return handler(value) if handler else explicit_cast(value, scalars.kind_for(dtype))


def as_class(number: Any, cls: type) -> Any:
    if not is_scalar(number):
        raise unsupported(f"a {cls.__name__} here")
    if cls is complex:
        return to_complex(number, float)
    return cast(number, cls) if cls in WEAK else numbers.converted(number, np.dtype(cls))


def from_numba(value: Any) -> Any:
    """As Numba hands a result to CPython. A run-time `int` could not hold every u64."""
    if is_complex(value):
        return to_complex(value, float)
    kind = kind_of(value)
    if kind is None or kind in WEAK or kind is u64:
        return value
    return cast(value, float if IR_TYPES[kind].is_float else bool if IR_TYPES[kind].is_bool else int)


def promoted(value: Any) -> scalars.Dtype:
    """The dtype of the sum of a union's numbers."""
    dtypes = [*map(scalars.dtype_of, options_of(value))]
    if all(isinstance(dtype, type) for dtype in dtypes):
        return type(functools.reduce(lambda total, cls: total + cls(), dtypes, 0))
    return scalars.common_dtype(*dtypes)


@dataclass(eq=False)
class Complexes(BoundShape):
    """One of Python's takes the type of a typed one."""

    dtype: scalars.Dtype
    noun = "a complex number"

    @property
    def _kind(self) -> Any:
        return float if self.dtype is complex else scalars.kind_for(self.dtype)

    @property
    def types(self) -> list[Type]:
        return [IR_TYPES[self._kind]] * 2

    def admit(self, value: object) -> Shape | None:
        if not all(map(is_complex, options := options_of(value))):
            return None
        typed = {x for x in (self.dtype, *map(scalars.dtype_of, options)) if x is not complex}
        if len(typed) > 1:
            return None
        return Complexes(typed.pop()) if typed and self.dtype is complex else self

    def send(self, value: Any, copies: Copies) -> list[Value]:
        columns = zip(*(parts(to_complex(x, self._kind)) for x in options_of(value)), strict=True)
        return [ir_of(select_among(value.index, x) if len(x) > 1 else x[0]) for x in columns]

    def receive(self, values: Iterator[Value]) -> Any:
        return Complex(*(Number(next(values), self._kind) for _ in range(2)))
