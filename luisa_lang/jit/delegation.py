"""Has NumPy itself run one call, such as an FFT, in the midst of a compiled program.

That suits a function which changes nothing, and whose results' types follow from its arguments' types. Those
are found by calling it on small examples.
"""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bytecode_frontend.evaluation import natives
from bytecode_frontend.evaluation.evaluator import by_inner_cases, evaluator
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import pytrees
from luisa_lang.jit import numbers, numpy_numbers, results, scalars
from luisa_lang.jit.arguments import FIRST_ITEM
from luisa_lang.jit.arrays.values import Array, ArrayValue, dense_strides, new_array
from luisa_lang.jit.draws import HOLDS_GIL
from luisa_lang.jit.native.layouts import PyArray, call_api
from luisa_lang.jit.native.machine import Words
from luisa_lang.jit.recording import recordings, steps
from luisa_lang.jit.recording.rules import OF_FUNCTIONS, OF_LOOPS, Applied, Rule
from luisa_lang.jit.unit import adopted, called, host_object, learn, raise_if, unit, unsupported
from luisa_lang.runtime.launch_queue import Result

runs_natively(__name__)

_OF_NUMPY = """argpartition argsort average bartlett bincount blackman block choose concatenate convolve
    corrcoef correlate cov cross delete diff dot ediff1d einsum geomspace gradient hamming hanning histogram
    histogram2d histogram_bin_edges i0 inner insert interp intersect1d isin kaiser kron lexsort linspace
    logspace matmul median nanargmax nanargmin nancumprod nancumsum nanmedian nanpercentile nanprod
    nanquantile packbits pad partition percentile polyfit polyval quantile ravel_multi_index repeat resize
    searchsorted select setdiff1d sinc sort stack std take tensordot trapezoid tril_indices triu_indices
    union1d unique unpackbits unravel_index unwrap vander var
    argmax argmin max min nan_to_num nanmax nanmin tril triu"""
_OF_LINALG = """cholesky cond det eigh eigvalsh inv lstsq matrix_rank multi_dot norm pinv qr slogdet solve
    svd svdvals"""

FUNCTIONS = {
    *(getattr(np, name) for name in _OF_NUMPY.split()),
    *(getattr(np.linalg, name) for name in _OF_LINALG.split()),
    *(getattr(np.fft, name) for name in np.fft.__all__),
    *(getattr(np.ufunc, name) for name in ("reduce", "accumulate", "reduceat", "outer")),
}
BETTER_ON_A_GPU = {np.sort, np.argsort, np.unique, np.median, np.nanmedian}
BETTER_ON_A_GPU |= {np.linalg.solve, np.linalg.inv, np.linalg.cholesky, np.linalg.det}
"""The library has these too, but as code for the CPU."""

_USUAL_LENGTH, _LONGEST = 4, 8  # of an example


def can_delegate(function: Any, args: Sequence[Any]) -> bool:
    if not (unit().can_launch and not evaluator().handler and not unit().reading):
        return False
    if isinstance(function, np.ufunc):
        return natives.is_pure(function) and any(isinstance(x, ArrayValue) and x.ndim for x in args)
    return function in FUNCTIONS and all(natives.is_pure(x) for x in args if callable(x))


@by_inner_cases
def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    leaves = pytrees.leaves((args, kwargs))
    is_passed = [
        isinstance(x, ArrayValue) or (numbers.is_number(x) and natives.is_symbolic(x)) for x in leaves
    ]
    passed = [x.stored() if isinstance(x, ArrayValue) else x for x in itertools.compress(leaves, is_passed)]
    flags = iter(is_passed)
    template = pytrees.map_leaves(lambda x: _Hole if next(flags) else x, (args, kwargs))

    def with_values(values: Sequence[Any]) -> Any:
        left = iter(values)
        return _filled(template, lambda: next(left))

    is_flag = any(numbers.is_number(x) and numbers.dtype_of(x).kind == "b" for x in passed)
    is_open = (
        is_flag
        or natives.is_symbolic_in(template)
        or any(callable(x) and natives.is_evaluated(x) for x in leaves)
    )
    expected = None if is_open else _tried(function, with_values, passed)
    if expected is None:
        raise unsupported(f"NumPy's `{function.__name__}` with these arguments")
    learn(HOLDS_GIL)
    examples, offload = [*map(np.asarray, _leaves(expected))], unit().offload

    wanted = [Result(x.dtype, _order_of(x)) for x in examples]

    step = (
        steps.declare(function, passed, _rule_for(function, args, passed))
        if unit().is_differentiated
        else None
    )

    def apply(callee: Any, values: Sequence[Any]) -> Sequence[Any]:
        given, named = with_values(values)
        with np.errstate(all="ignore"):  # as in the rest of the program, which may have asked for that
            return _leaves(callee(*given, **named))

    def run(values: Sequence[Any]) -> Any:
        if offload:
            found = offload.call(function, apply, values, wanted)
        else:
            found = [_conformed(x, *like) for x, like in zip(apply(function, values), wanted, strict=True)]
        if step:
            recordings.current.get().after_step(
                step, Applied(function, with_values, values, found[0]), found, True
            )
        return tuple(found) if [x.ndim for x in found] == [x.ndim for x in examples] else None

    for array in (read := [x for x in passed if isinstance(x, Array)]):
        unit().access(array, False, by="library")
    unit().notes[evaluator().builder.site] = (
        f"calls `{function.__name__}` in {_library_for(function, bool(read))}"
    )
    unit().uses_gpu_library |= bool(offload)
    made = called(run, results.lent(passed))
    raise_if(
        made == host_object(None),
        TypeError,
        f"`{function.__name__}` has given another number of axes than usual",
    )
    adopted_arrays = [_adopted(Words(made)[FIRST_ITEM + n], like) for n, like in enumerate(examples)]
    call_api("Py_DecRef", None, made)
    if step:
        steps.mark(step, adopted_arrays)
    arrays = iter(adopted_arrays)

    def result_for(example: Any) -> Any:
        array = next(arrays)
        return (
            array if isinstance(example, np.ndarray) else numpy_numbers.as_class(array.at(()), type(example))
        )

    return pytrees.map_leaves(result_for, expected)


def _rule_for(function: Any, args: Sequence[Any], passed: Sequence[Any]) -> Rule | None:
    """A rule takes it that the arrays are the first positional arguments, and not inside others."""
    rule, count = OF_FUNCTIONS.get(function), sum(isinstance(x, Array) for x in passed)
    are_first = [isinstance(x, ArrayValue) for x in args[:count]] == [True] * count
    return rule if rule and are_first and len(args) >= rule.operands else None


def run_recorded(ufunc: np.ufunc, arrays: Sequence[Any]) -> None:
    """As `run_gufunc`, in a program that is differentiated. The last array takes the result."""
    step = steps.declare(ufunc, arrays[:-1], OF_LOOPS[ufunc])

    def run(values: Sequence[Any]) -> None:
        with np.errstate(all="ignore"):
            ufunc(*values)
        applied = Applied(ufunc, lambda inputs: (inputs, {}), values[:-1], values[-1])
        recordings.current.get().after_step(step, applied, values[-1:], False)

    learn(HOLDS_GIL)
    call_api("Py_DecRef", None, called(run, results.lent(arrays)))
    steps.mark(step, arrays[-1:])


def _library_for(function: Any, has_arrays: bool) -> str:
    offload = unit().offload if has_arrays else None
    if offload is None or offload.queue.counterpart(function):
        return "CuPy" if offload else "NumPy"
    return "NumPy, so its arrays are copied to the CPU and back" + ". Install CuPy" * (
        not offload.has_library
    )


class _Hole:
    """Where a run-time value goes."""


def _filled(value: Any, take: Callable[[], Any]) -> Any:
    """It runs at each call, when there is no evaluator."""
    if isinstance(value, dict):
        return {name: _filled(item, take) for name, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_filled(item, take) for item in value)
    if isinstance(value, slice):
        return slice(*_filled((value.start, value.stop, value.step), take))
    return take() if value is _Hole else value


def _leaves(result: Any) -> list[Any]:
    return [x for item in result for x in _leaves(item)] if isinstance(result, tuple | list) else [result]


def _order_of(example: Any) -> Any:
    return "F" if example.flags.f_contiguous and not example.flags.c_contiguous else "C"


def _conformed(result: Any, dtype: Any, order: Any) -> Any:
    array = np.asarray(result, dtype, order)
    return array if array.flags.writeable else array.copy(order)


def _tried(function: Any, with_values: Callable[..., Any], passed: Sequence[Any]) -> Any:
    """The result for examples. None if there is none, or the call has changed or returned an argument."""
    known = (n for x in passed if isinstance(x, Array) for n in x.shape if type(n) is int and n <= _LONGEST)
    for length in dict.fromkeys([_USUAL_LENGTH, *known]):
        examples = [_example(x, length) for x in passed]
        arrays = [x for x in examples if isinstance(x, np.ndarray)]
        given, named = with_values(examples)
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                result = function(*given, **named)
        except (ValueError, IndexError, TypeError, ZeroDivisionError, np.linalg.LinAlgError):
            continue
        found = [*map(np.asarray, _leaves(result))]
        are_new = not any(np.may_share_memory(x, y) for x in found for y in arrays)
        return result if are_new and all(x.dtype.kind in "biufc" for x in found) else None
    return None


def _example(value: Any, length: int) -> Any:
    """Arrays are read-only. A vector rises from 0, and a matrix is positive definite."""
    if not isinstance(value, Array):
        return scalars.host_type(value)(1)
    shape = [n if type(n) is int and n <= _LONGEST else length for n in value.shape]
    pattern: Any = np.eye(shape[-2], shape[-1]) + 1 if len(shape) > 1 else np.arange(shape[0]) if shape else 1
    pattern = pattern / _LONGEST if value.dtype.kind in "fc" else pattern
    example = np.broadcast_to(pattern, shape).astype(value.dtype, "F" if value.is_fortran else "C")
    example.flags.writeable = False
    return example


def _adopted(address: Any, like: Any) -> Array:
    call_api("Py_IncRef", None, address)
    given, is_fortran = PyArray(address), _order_of(like) == "F"
    shape = tuple(Words(given.dimensions)[axis] for axis in range(like.ndim))[:: -1 if is_fortran else 1]
    size = shape[0] * dense_strides(shape, like.itemsize)[0] if shape else like.itemsize
    array = new_array(shape, np.dtype(like.dtype.name), adopted(address + 1, size), given.data)
    return array.transposed() if is_fortran else array
