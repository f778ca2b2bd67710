"""Numbers by their dtypes, and Numba's arithmetic on them.

Numba's rules hold an int64 as Python's `int`, and a float64 as its `float`. NumPy's tell them apart.
"""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from numba.core.registry import cpu_target
from numba.np.numpy_support import ufunc_find_matching_loop

from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.leaf_shapes import BoundShape, options_of
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast, ir_of, number_kind, primitive, select, select_among
from bytecode_frontend.values.join_shape import Copies, Shape
from bytecode_frontend.values.kinds import IR_TYPES, Kind, f64, i64, numpy_bool
from bytecode_frontend.values.numbers import Number, kind_of, raw_of
from bytecode_frontend.values.places import KernelPlace
from lowering.ir import ops
from lowering.ir.nodes import Value
from lowering.ir.types import I64, Type
from luisa_lang.jit import powers, scalars, signatures
from luisa_lang.jit.complexes import Complex, is_complex, parts
from luisa_lang.jit.native import machine
from luisa_lang.jit.unit import unsupported

runs_natively(__name__)

Dtype = np.dtype[Any]
BOOL, INT, UINT, FLOAT, COMPLEX = map(np.dtype, (bool, np.int64, np.uint64, float, complex))

OPERATORS: dict[str, np.ufunc] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power,
    "floordiv": np.floor_divide, "mod": np.remainder, "matmul": np.matmul,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
    "lshift": np.left_shift, "rshift": np.right_shift,
    "neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert,
    "eq": np.equal, "ne": np.not_equal,
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
}  # fmt: skip

_PLAIN: dict[Kind, Kind] = {i64: int, f64: float, numpy_bool: bool}


def kind_for(dtype: Dtype) -> Kind:
    """Of a complex dtype, that of its parts."""
    return _kind_for(dtype, evaluator().dialect.follows_python)


@functools.cache
def _kind_for(dtype: Dtype, is_typed: bool) -> Kind:
    if dtype.kind not in "biufc" or (dtype == np.float16 and not is_typed):
        raise unsupported(f"numbers of the dtype {dtype}")
    kind = scalars.kind_for(dtype)
    return kind if is_typed else _PLAIN.get(kind, kind)


@functools.cache
def _dtype_for(kind: Kind, has_parts: bool) -> Dtype:
    real = np.dtype(scalars.dtype_for(kind))
    return np.result_type(real, np.complex64) if has_parts else real


def is_number(value: object) -> bool:
    """A member of an `IntEnum` is not one, since it keeps its identity."""
    return scalars.is_scalar(value) and not isinstance(value, enum.Enum)


def dtype_of(number: Any) -> Dtype:
    if type(number) is int and number > I64.max:
        return UINT
    kind: Any = kind_of(number) or number_kind(parts(number)[0])
    return _dtype_for(kind, is_complex(number))


def as_dtype(given: Any) -> Dtype:
    """What a `dtype` argument means."""
    return np.dtype(str(given) if isinstance(given, numba.types.Type) else given)


def converted(number: Any, dtype: Dtype) -> Any:
    """As C converts."""
    kind = kind_for(dtype)
    if dtype.kind == "c":
        return Complex(*(cast(part, kind) for part in parts(number)))
    if is_complex(number):
        if dtype.kind != "b":
            raise TypeError(f"cannot convert a complex number to {dtype}")
        return cast(functools.reduce(operator.or_, (part != 0 for part in parts(number))), kind)
    return (
        I64.convert(raw_of(number)) if kind is int and not isinstance(number, Number) else cast(number, kind)
    )


def types_for(dtype: Dtype) -> list[Type]:
    return [IR_TYPES[kind_for(dtype)]] * (2 if dtype.kind == "c" else 1)


def words_of(number: Any, dtype: Dtype) -> list[Value]:
    return [*map(ir_of, parts(converted(number, dtype))[: len(types_for(dtype))])]


def from_words(words: Sequence[Value], dtype: Dtype) -> Any:
    numbers = [Number(word, kind_for(dtype)) for word in words]
    return Complex(*numbers) if dtype.kind == "c" else numbers[0]


def load(place: KernelPlace, dtype: Dtype) -> Any:
    return from_words([machine.load(place.at(n * t.size), t) for n, t in enumerate(types_for(dtype))], dtype)


def store(place: KernelPlace, number: Any, dtype: Dtype) -> None:
    for position, word in enumerate(words_of(number, dtype)):
        machine.store(place.at(position * word.type.size), word)


def choose(condition: Any, if_true: Any, if_false: Any, dtype: Dtype | None = None) -> Any:
    dtype = dtype or common_dtype(if_true, if_false)
    pairs = zip(parts(converted(if_true, dtype)), parts(converted(if_false, dtype)), strict=True)
    chosen = [select(converted(condition, BOOL), *pair) for pair in pairs]
    return Complex(*chosen) if dtype.kind == "c" else chosen[0]


def common_dtype(*numbers: Any) -> Dtype:
    return functools.reduce(np.promote_types, map(dtype_of, numbers))


@dataclass(eq=False)
class Unified(BoundShape):
    """Numbers that meet at a join all take one type."""

    dtype: Dtype
    noun = "a number"

    @property
    def types(self) -> list[Type]:
        return types_for(self.dtype)

    def admit(self, value: object) -> Shape | None:
        if not all(map(scalars.is_scalar, options := options_of(value))):
            return None
        dtype = np.promote_types(self.dtype, common_dtype(*options))
        return self if dtype == self.dtype else Unified(dtype)

    def send(self, value: Any, copies: Copies) -> list[Value]:
        if len(options := options_of(value)) == 1:
            return words_of(options[0], self.dtype)
        columns = zip(*(parts(converted(option, self.dtype)) for option in options), strict=True)
        return [ir_of(select_among(value.index, column)) for column in columns][: len(self.types)]

    def receive(self, values: Iterator[Value]) -> Any:
        return from_words([next(values) for _ in self.types], self.dtype)


@functools.cache
def operator_dtypes(name: str, *dtypes: Dtype) -> list[Dtype] | None:
    """Those that an operator's operands take, and then its result's."""
    context = cpu_target.typing_context
    context.refresh()
    function = abs if name == "abs" else getattr(operator, f"__{name}__")
    found = context.resolve_function_type(function, [*map(signatures.numba_type, dtypes)], {})
    if found is None:
        return None
    *taken, result = (np.dtype(str(type)) for type in (*found.args, found.return_type))
    if name in ("neg", "invert"):  # Numba widens only afterwards
        return [dtypes[0], result]
    return [*([result] * len(taken) if result.kind != "b" else taken), result]


@functools.cache
def loop_dtypes(ufunc: np.ufunc, *dtypes: Dtype) -> list[Dtype]:
    """Likewise, for a ufunc."""
    found = ufunc_find_matching_loop(ufunc, (*map(signatures.numba_type, dtypes),))
    if found is None:
        raise TypeError(f"`{ufunc.__name__}` does not take {', '.join(map(str, dtypes))}")
    return [np.dtype(str(type)) for type in (*found.inputs, *found.outputs)]


def apply(ufunc: np.ufunc, numbers: Sequence[Any], dtypes: Sequence[Dtype]) -> Any:
    *taken, result = dtypes
    if ufunc is np.power and dtype_of(numbers[1]).kind in "iu" and result.kind != "c":
        return _whole_power(converted(numbers[0], result), numbers[1], result)
    is_exact = result.kind == "b" and all(dtype_of(number).kind in "biu" for number in numbers)
    operands = numbers if is_exact and ufunc.nin == 2 else [*map(converted, numbers, taken)]
    if ufunc is np.sqrt and result.kind == "f":
        return primitive(ops.SQRT, kind_for(result), *operands)
    typed = [cast(x, i64) if type(x) is Number and x.kind is int else x for x in operands]  # nothing to check
    return converted(scalars.apply(ufunc, typed, [*map(dtype_of, operands), result]), result)


def _whole_power(base: Any, exponent: Any, dtype: Dtype) -> Any:
    def times(a: Any, b: Any) -> Any:
        return primitive(ops.MUL, kind_for(dtype), a, b)

    if isinstance(exponent, Number):
        return converted(evaluator().call(powers.whole_power, base, exponent, converted(1, dtype)), dtype)
    result = converted(1, dtype)
    for position, bit in enumerate(f"{abs(raw_of(exponent)):b}"):
        result = times(result, result) if position else result
        result = (times(result, base) if position else base) if bit == "1" else result
    return converted(result if exponent >= 0 else primitive(ops.DIV, float, 1.0, cast(result, float)), dtype)
