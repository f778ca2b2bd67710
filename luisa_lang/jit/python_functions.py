"""Python's own functions, where a program that follows CPython needs more than a kernel has."""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from bytecode_frontend.evaluation import iteration, natives
from bytecode_frontend.evaluation.evaluator import by_cases, evaluator
from bytecode_frontend.evaluation.leaf_shapes import Numbers
from bytecode_frontend.evaluation.shapes import Same
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import number_kind
from bytecode_frontend.values.numbers import kind_of
from bytecode_frontend.values.scalar_math import python_extremum
from luisa_lang.jit import builtin_functions, complexes, ranges, results, scalars
from luisa_lang.jit.arrays.values import ArrayValue
from luisa_lang.jit.containers.list_methods import sorted_list
from luisa_lang.jit.containers.lists import HeapList
from luisa_lang.jit.containers.table_methods import members, new_dict, new_set
from luisa_lang.jit.containers.tables import Table
from luisa_lang.jit.scalars import is_scalar
from luisa_lang.jit.unit import unit

runs_natively(__name__)


def _extremum(is_max: bool, *args: Any, **kwargs: Any) -> Any:
    """In a parallel loop it may be a reduction, so the numbers take one type."""
    if kwargs or len(args) < 2 or not (all(map(kind_of, args)) and unit().parallel_loop):
        return NotImplemented
    shape = Same(args[0]).loosened()
    for arg in args[1:]:
        shape = shape.widen(arg)
    kinds = [number_kind(arg) for arg in args]
    kind = shape.kind if isinstance(shape, Numbers) else functools.reduce(evaluator().dialect.promote, kinds)
    if not isinstance(shape, Numbers) and any(type(arg) in (int, float) for arg in args):
        kind = scalars.kind_for(np.result_type(*(np.dtype(scalars.dtype_for(x)) for x in kinds)))
    return functools.reduce(lambda a, b: python_extremum(a, b, is_max, kind), args)


def _host_type(value: Any) -> Any:
    is_plain = is_scalar(value) and not isinstance(value, enum.Enum)
    is_settled = is_plain and isinstance(getattr(value, "is_weak", False), bool)
    return scalars.host_type(value) if is_settled else NotImplemented


def _is_instance(value: Any, classes: Any) -> Any:
    cls = _host_type(value)
    return cls if cls is NotImplemented else issubclass(cls, classes)


def _product(*columns: Any, **kwargs: Any) -> Any:
    spans = [span for column in columns if (span := iteration.counted(column)) is not None]
    if kwargs or len(spans) < len(columns) or any(span.item is not iteration.Counted.item for span in spans):
        return NotImplemented
    return ranges.grid(*((span.start, span.stop, span.step) for span in spans))


def _complex(real: Any = 0, imag: Any = 0) -> Any:
    return complexes.construct(float, real, imag) if is_scalar(real) else NotImplemented


def _sorted(items: Any, /, **options: Any) -> Any:
    if not isinstance(items, HeapList | Table | ArrayValue):
        return NotImplemented
    return evaluator().call(
        sorted_list, items if options.get("key") else evaluator().call(members, items), **options
    )


def _print(*args: Any, **kwargs: Any) -> Any:
    """Lines must come in their order, so a loop that prints is serial."""
    if unit().is_kernel or unit().is_exported:
        return NotImplemented
    if loop := unit().parallel_loop:
        loop.obstacle = "it prints"
    return results.call_python(lambda given: print(*given[0], **dict(given[1])), (args, (*kwargs.items(),)))


def _of_element(function: Callable[..., Any]) -> Callable[..., Any]:
    def convert(*args: Any) -> Any:
        is_boxed = len(args) == 1 and isinstance(args[0], ArrayValue) and not args[0].ndim
        return evaluator().call(function, args[0].at(())) if is_boxed else NotImplemented

    return convert


HANDLERS: dict[Any, Callable[..., Any]] = {
    **{
        function: lambda *args, handler=handler: (
            handler(*args) if natives.has_run_time(args) else NotImplemented
        )
        for function, handler in complexes.CMATH.items()
    },
    **{function: builtin_functions.HANDLERS[function] for function in (np.round, np.around)},
    **{function: _of_element(function) for function in (int, float)},
    itertools.product: _product,
    complex: _complex,
    min: by_cases(functools.partial(_extremum, False)),
    max: by_cases(functools.partial(_extremum, True)),
    type: _host_type,
    isinstance: _is_instance,
    set: new_set,
    dict: new_dict,
    sorted: _sorted,
    print: _print,
}
"""NotImplemented leaves a call to a kernel's rules."""
