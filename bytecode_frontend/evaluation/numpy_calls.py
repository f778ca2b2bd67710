"""What NumPy's functions mean for vectors and matrices in a kernel.

On the host NumPy converts them to arrays, so here too the results are arrays, with NumPy's dtypes. NumPy is
called on samples of the same shapes and dtypes, which gives the result's dtype, or NumPy's own error.
"""

import functools
import inspect
import operator
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from bytecode_frontend.dialects.language import LANGUAGE, foreign_calls
from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import natives
from bytecode_frontend.evaluation.evaluator import by_inner_cases, evaluator
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import cast, logical_not, select
from bytecode_frontend.values.context import active
from bytecode_frontend.values.indexing import Indexable
from bytecode_frontend.values.kinds import IR_TYPES, Kind, f16, f32
from bytecode_frontend.values.numbers import Number, kind_of
from bytecode_frontend.values.numpy_functions import FUNCTIONS, UFUNCS, next_after
from bytecode_frontend.values.python_rules import as_element
from bytecode_frontend.values.small_arrays import Table, from_table, is_small, kind_for, table_of, to_table

runs_natively(__name__)

Function = Callable[..., Any]


class _Operand:
    def __init__(self, value: object, length: int) -> None:
        self._table, dtype = to_table(value, length)
        kind = value.host_kind if isinstance(value, Number) else kind_of(value)
        self._is_int = kind is int
        self.sample: Any = kind(1) if kind in (int, float) else np.ones(self._table.shape, dtype)
        self.dtype = kind if kind in (int, float) else dtype  # Python's numbers adapt to the others

    def to(self, kind: Kind) -> Table:
        convert = as_element if self._is_int and IR_TYPES[kind].is_integer else cast
        return _map(lambda number: convert(number, kind), self._table)


def _operands(*values: object) -> list[_Operand]:
    """Arrays of run-time shape are taken to be as long as the first vector, or the first matrix's rows."""
    small = next(filter(is_small, pytrees.leaves(values)), None)
    length = 1 if small is None else to_table(small, 1)[0].shape[-1]
    return [_Operand(value, length) for value in values]


def _result_kind(function: Function, operands: list[_Operand], **options: object) -> Kind:
    with np.errstate(all="ignore"):
        return kind_for(function(*(operand.sample for operand in operands), **options).dtype)


def _widened(kind: Kind) -> Kind:
    """NumPy adds up f16 numbers in f32."""
    return f32 if kind is f16 else kind


def _map(function: Function, *tables: Table) -> Table:
    spread = np.broadcast_arrays(*tables)
    return table_of(list(map(function, *(table.flat for table in spread))), spread[0].shape)


def _fold(function: Function, table: Table, axis: Any) -> Table:
    if axis is None:
        table, axis = table.ravel(), 0
    lines = np.moveaxis(table, operator.index(axis), -1)
    folded = [functools.reduce(function, line) for line in lines.reshape(-1, lines.shape[-1])]
    return table_of(folded, lines.shape[:-1])


# The rules


def _ufunc(ufunc: np.ufunc, *values: object) -> Any:
    operands = _operands(*values)
    result = _result_kind(ufunc, operands)
    kinds = list(map(kind_for, ufunc.resolve_dtypes((*(operand.dtype for operand in operands), None))))
    rule = logical_not if ufunc is np.invert and result is bool else _UFUNCS[ufunc]
    return from_table(_map(rule, *map(_Operand.to, operands, kinds)), result)


def _product(function: Function, on_tables: Function | None = None) -> Function:
    """By default NumPy multiplies and adds the numbers of the tables, with their own operators."""

    def rule(a: object, b: object) -> Any:
        operands = _operands(a, b)
        kind = _result_kind(function, operands)
        result = (on_tables or function)(*(operand.to(_widened(kind)) for operand in operands))
        return from_table(result if isinstance(result, np.ndarray) else table_of([result], ()), kind)

    return rule


def _cross(a: Table, b: Table) -> Table:
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise CompileError("in a kernel, `np.cross` takes vectors of three components", "Use lc.cross.")
    after, before = [1, 2, 0], [2, 0, 1]
    return _map(
        lambda p, q, r, s: p * q - r * s, a[..., after], b[..., before], a[..., before], b[..., after]
    )


def _reduction(function: Function, combine: Function) -> Function:
    def rule(a: object, axis: Any = None) -> Any:
        (operand,) = _operands(a)
        kind = _result_kind(function, [operand], axis=axis)
        table = operand.to(_widened(kind))
        result = _fold(combine, table, axis)
        if function is np.mean:
            count = table.size // result.size
            result = _map(lambda total: total / count, result)
        return from_table(result, kind)

    return rule


def _norm(x: object, *, axis: Any = None) -> Any:
    (operand,) = _operands(x)
    kind = _result_kind(np.linalg.norm, [operand], axis=axis)
    squares = _map(lambda number: number * number, operand.to(_widened(kind)))
    totals = _fold(operator.add, squares, axis)
    return from_table(_map(lambda total: UFUNCS[np.sqrt](cast(total, kind)), totals), kind)


def _clip(a: object, a_min: object, a_max: object) -> Any:
    operands = _operands(*(value for value in (a, a_min, a_max) if value is not None))
    kind = kind_for(np.result_type(*(operand.sample for operand in operands)))
    table, *bounds = (operand.to(kind) for operand in operands)
    if a_min is not None:
        table = _map(UFUNCS[np.maximum], table, bounds[0])
    if a_max is not None:
        table = _map(UFUNCS[np.minimum], table, bounds[-1])
    return from_table(table, kind)


def _where(condition: object, x: object, y: object, /) -> Any:
    test, *arms = operands = _operands(condition, x, y)
    kind = _result_kind(np.where, operands)
    return from_table(_map(select, test.to(bool), *(arm.to(kind) for arm in arms)), kind)


def _rearrangement(function: Function) -> Function:
    def rule(a: object, /) -> Any:
        (operand,) = _operands(a)
        kind = _result_kind(function, [operand])
        return from_table(function(operand.to(kind)), kind)

    return rule


_UFUNCS: dict[object, Function] = {**UFUNCS, np.nextafter: next_after}
del _UFUNCS[np.divmod]  # it has two results

_REDUCTIONS: dict[Function, Function] = {
    np.sum: operator.add,
    np.mean: operator.add,
    np.prod: operator.mul,
    np.any: operator.or_,
    np.all: operator.and_,
    **dict.fromkeys((np.min, np.amin), UFUNCS[np.minimum]),
    **dict.fromkeys((np.max, np.amax), UFUNCS[np.maximum]),
}
_RULES: dict[object, Function] = {
    **{ufunc: functools.partial(_ufunc, ufunc) for ufunc in _UFUNCS if isinstance(ufunc, np.ufunc)},
    **{function: _reduction(function, combine) for function, combine in _REDUCTIONS.items()},
    **{function: _product(function) for function in (np.matmul, np.dot, np.inner, np.outer)},
    **{function: _rearrangement(function) for function in (np.array, np.asarray, np.transpose, np.diagonal)},
    np.cross: _product(np.cross, _cross),
    np.linalg.norm: _norm,
    np.clip: _clip,
    np.where: _where,
}


def _apply(function: Any, /, *args: object, **kwargs: object) -> Any:
    rule = _RULES[function]
    try:
        inspect.signature(rule).bind(*args, **kwargs)
        is_supported = not isinstance(function, np.ufunc) or len(args) == function.nin
    except TypeError:
        is_supported = False
    if not is_supported or isinstance(kwargs.get("axis"), tuple):
        cause = f"in a kernel, `np.{function.__name__}` does not take these options"
        raise CompileError(cause, "Pass only the operands, and to a reduction one `axis`.")
    return natives.run(rule, *args, **kwargs)


def _call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Any other call, and one whose operands NumPy can read while compiling, is left to the usual rules."""
    if natives.is_symbolic(function) or not isinstance(function, Hashable) or function not in _RULES:
        return NotImplemented
    given = [args, kwargs]
    if evaluator().dialect is not LANGUAGE or not (natives.has_run_time(given) or function in FUNCTIONS):
        return NotImplemented
    leaves = pytrees.leaves(given)
    if any(type(leaf) is Choice for leaf in leaves):
        return by_inner_cases(evaluator().call)(function, *args, **kwargs)
    if any(map(is_small, leaves)) or (function is np.nextafter and all(map(kind_of, leaves))):
        return _apply(function, *args, **kwargs)
    return NotImplemented


foreign_calls.append(_call)


def is_array(value: object) -> bool:
    """Whether this is one of NumPy's arrays, a buffer, or either of them as a kernel sees it."""
    return isinstance(value, np.ndarray | Indexable) and hasattr(value, "ndim")


def matrix_product(a: Any, b: Any) -> Any:
    """`a @ b`, of an array and a vector or a matrix, on the host or in a kernel."""
    return _apply(np.matmul, a, b) if active() else np.matmul(a, b)
