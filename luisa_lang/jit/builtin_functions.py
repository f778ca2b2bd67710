"""Python's builtins and `math` with Numba's types, and the functions of Numba's own."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from bytecode_frontend.evaluation import matching, natives
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast, primitive
from bytecode_frontend.values.scalar_math import python_extremum
from lowering.ir import ops
from luisa_lang.jit import complexes, numbers, signatures
from luisa_lang.jit.arrays import elementwise, ufuncs
from luisa_lang.jit.arrays.values import ArrayValue
from luisa_lang.jit.containers.list_methods import new_list, sorted_list
from luisa_lang.jit.containers.lists import HeapList
from luisa_lang.jit.containers.table_methods import Dict, new_dict, new_set
from luisa_lang.jit.numbers import BOOL, FLOAT, INT
from luisa_lang.jit.scalars import is_scalar

runs_natively(__name__)

Handler = Callable[..., Any]

_RENAMED = {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2", "pow": "power"}
_RENAMED |= {"asinh": "arcsinh", "acosh": "arccosh", "atanh": "arctanh"}
_SAME = """sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh
    fabs hypot copysign degrees radians isnan isinf isfinite"""


def _of_numbers(handler: Handler) -> Handler:
    def call(*args: Any, **kwargs: Any) -> Any:
        values = [x.at(()) if isinstance(x, ArrayValue) and not x.ndim else x for x in args]
        return handler(*values) if values and not kwargs and all(map(is_scalar, values)) else NotImplemented

    return call


def _as_floats(values: tuple[Any, ...]) -> list[Any]:
    is_single = all(numbers.dtype_of(value) == np.float32 for value in values)
    return [*values] if is_single else [numbers.converted(value, FLOAT) for value in values]


def _math(ufunc: np.ufunc) -> Handler:
    return lambda *xs: ufuncs.call_ufunc(ufunc, *_as_floats(xs)) if len(xs) == ufunc.nin else NotImplemented


def _special(op: ops.Op) -> Handler:
    def call(x: Any) -> Any:
        (number,) = _as_floats((x,))
        return primitive(op, numbers.kind_for(numbers.dtype_of(number)), number)

    return call


def _rounded(op: ops.Op) -> Handler:
    def call(x: Any, *digits: Any) -> Any:
        if digits:
            return NotImplemented if numbers.dtype_of(x).kind != "f" else _to_digits(x, *digits)
        return numbers.converted(_special(op)(x) if numbers.dtype_of(x).kind == "f" else x, INT)

    return call


def _to_digits(x: Any, digits: Any) -> Any:
    scale = evaluator().call(pow, 10.0, digits)
    scaled = cast(x, float) * scale
    return numbers.choose(
        abs(scaled) < math.inf, primitive(ops.ROUND, float, scaled) / scale, x, numbers.dtype_of(x)
    )


def _round_array(a: Any, decimals: Any = 0) -> Any:
    dtype = elementwise.dtype_of(a)
    if (
        dtype.kind == "c"
        or (dtype.kind != "f" and natives.is_symbolic(decimals))
        or (dtype.kind != "f" and decimals < 0)
    ):
        return NotImplemented
    return elementwise.elementwise(lambda x: _to_digits(x, decimals) if dtype.kind == "f" else x, dtype, a)


def _extremum(is_max: bool, *values: Any) -> Any:
    if len(values) < 2:
        return NotImplemented
    dtype = numbers.common_dtype(*values)
    return functools.reduce(
        lambda a, b: python_extremum(a, b, is_max), (numbers.converted(x, dtype) for x in values)
    )


def _complex(real: Any, imag: Any = 0.0) -> Any:
    return complexes.construct(
        numbers.kind_for(np.result_type(*map(numbers.dtype_of, (real, imag)), 1j)), real, imag
    )


def _type(value: Any) -> Any:
    if not is_scalar(value):
        return matching.type_of(value)
    dtype = numbers.dtype_of(value)
    return type(dtype.type().item()) if dtype in (BOOL, INT, FLOAT, numbers.COMPLEX) else dtype.type


def _is_instance(value: Any, classes: Any) -> Any:
    if not is_scalar(value) or hasattr(value, "_name_"):
        return NotImplemented
    dtype = numbers.dtype_of(value)
    return any(
        issubclass(cls, classes) for cls in (_type(value), dtype.type, *[complex] * (dtype.kind == "c"))
    )


def _typed_list(*items: Any, declared: Any = None) -> Any:
    made = HeapList.of()
    made._items_.is_typed, made._items_.declared = True, declared
    if declared is not None and (dtype := signatures.dtype_for(declared)) is not None:
        made._admit_(numbers.converted(0, dtype))
    for each in items:
        evaluator().call(made.extend, each)
    return made


def _typed_dict(key_type: Any, value_type: Any, n_keys: Any = 0) -> Any:
    made = Dict()
    for column, declared in zip(made._flatten_()[1], (key_type, value_type), strict=False):
        column._items_.declared = declared
    return made


HANDLERS: dict[Any, Handler] = {
    **{
        getattr(math, name): _of_numbers(_math(getattr(np, _RENAMED.get(name, name))))
        for name in (*_SAME.split(), *_RENAMED)
    },
    math.erf: _of_numbers(_special(ops.ERF)),
    math.erfc: _of_numbers(_special(ops.ERFC)),
    math.gamma: _of_numbers(_special(ops.TGAMMA)),
    math.lgamma: _of_numbers(_special(ops.LGAMMA)),
    math.floor: _of_numbers(_rounded(ops.FLOOR)),
    math.ceil: _of_numbers(_rounded(ops.CEIL)),
    math.trunc: _of_numbers(_rounded(ops.TRUNC)),
    round: _of_numbers(_rounded(ops.ROUND)),
    **{function: _of_numbers(handler) for function, handler in complexes.CMATH.items()},
    np.round: _round_array,
    np.around: _round_array,
    int: _of_numbers(lambda x: x if numbers.dtype_of(x).kind in "iu" else numbers.converted(x, INT)),
    float: _of_numbers(lambda x: x if numbers.dtype_of(x).kind == "f" else numbers.converted(x, FLOAT)),
    bool: _of_numbers(lambda x: numbers.converted(x, BOOL)),
    complex: _of_numbers(_complex),
    min: _of_numbers(functools.partial(_extremum, False)),
    max: _of_numbers(functools.partial(_extremum, True)),
    pow: _of_numbers(lambda *xs: evaluator().dialect.operate("pow", *xs) if len(xs) == 2 else NotImplemented),
    type: _type,
    isinstance: _is_instance,
    list: new_list,
    set: new_set,
    dict: new_dict,
    sorted: sorted_list,
    numba.typed.List: _typed_list,
    numba.typed.List.empty_list.__func__: lambda _, item_type, allocated=0: _typed_list(declared=item_type),
    numba.typed.Dict: lambda: Dict(),
    numba.typed.Dict.empty.__func__: lambda _, *args, **kwargs: _typed_dict(*args, **kwargs),
    numba.literal_unroll: lambda items: items,
    numba.literally: lambda value: NotImplemented if natives.is_symbolic(value) else value,
}
