"""`@lc.vectorize`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any, overload

import numba
import numpy as np
from numba.core.registry import cpu_target

from bytecode_frontend.dialects.language import LANGUAGE, foreign_calls
from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.evaluator import by_cases, evaluator
from bytecode_frontend.evaluation.leaf_shapes import options_of
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.instantiate import hide_internals
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import text
from bytecode_frontend.values.arithmetic import exact, number_kind, run_time
from bytecode_frontend.values.complex_numbers import ComplexParts
from bytecode_frontend.values.kinds import Scalar
from bytecode_frontend.values.numbers import Number, from_numpy
from lowering.ir.module import Options
from lowering.ir.nodes import Value
from luisa_lang.interop import pickling
from luisa_lang.interop.arrays import like
from luisa_lang.intrinsics.threads import running
from luisa_lang.jit import inlining, numpy_numbers, scalars, signatures, typed_operators, ufunc_kernels
from luisa_lang.jit.arrays import elementwise
from luisa_lang.jit.arrays.values import ArrayValue
from luisa_lang.jit.complexes import Complex, is_complex, parts
from luisa_lang.jit.jit import device_for, options_for
from luisa_lang.jit.staging import relocated
from luisa_lang.jit.subjects import Subject, python_function
from luisa_lang.jit.ufunc_methods import UfuncMethods
from luisa_lang.runtime.arrays import as_array
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.device import Device, device_of
from luisa_lang.runtime.kernel import Kernel
from luisa_lang.runtime.query import Query
from luisa_lang.runtime.recorded import note_reading, returned, unwrapped
from luisa_lang.runtime.spans import intersect
from luisa_lang.runtime.stream import Stream
from luisa_lang.types.layout import dtype_of
from luisa_lang.types.strided import KernelView
from luisa_lang.types.structs import element_for

runs_natively(__name__)


class _Cpu(Device):
    def create_stream(self, foreign: Any = None) -> Stream:
        """Python threads that call functions on one array run at once, as they do in NumPy."""
        stream = super().create_stream(foreign)
        stream.takes_turns = False
        return stream


CPU: Device = _Cpu("cpu")


class Vectorized(UfuncMethods):
    """It is called as a ufunc is."""

    __name__: str

    def __init__(
        self,
        function: FunctionType,
        signature: Any,
        options: Options,
        device: Device | str | None,
        identity: Any = None,
    ) -> None:
        functools.update_wrapper(self, function)
        self.py_func, self._device, self.identity = function, device, identity
        self._signature, self.signatures = signature, signatures.parse(signature)
        self._kernel = Kernel(ufunc_kernels.store_elementwise, replace(options, is_coarse=False))  # type: ignore[arg-type]
        self._query = Query(ufunc_kernels.dtype_of_result)

    def __call__(self, *args: Any, out: Any = None, where: Any = True, **kwargs: Any) -> Any:
        args = self._positional(args, kwargs)
        if (
            len(args) == self.py_func.__code__.co_argcount + 1
            and out is None
            and not self.py_func.__code__.co_flags & inspect.CO_VARARGS
        ):
            *given, out = args
            args = tuple(given)
        try:
            if running.get():
                return from_numpy(
                    self._as_cpython([np.asarray(x)[()] if isinstance(x, Scalar) else x for x in args])
                )
            out = out[0] if type(out) is tuple and len(out) == 1 else out
            return self._call(args, out) if where is True else self._call_where(where, args, out)
        except Exception as error:
            hide_internals(error)
            raise

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        if not kwargs:
            return args
        bound = inspect.signature(self.py_func).bind(*args, **kwargs)
        bound.apply_defaults()
        if refused := sorted(kwargs.keys() & bound.kwargs.keys()):
            raise TypeError(f"a vectorized function cannot take the keyword-only argument `{refused[0]}`")
        return bound.args

    def _as_cpython(self, numbers: Sequence[Any]) -> Any:
        if not self.signatures:
            return self.py_func(*numbers)
        signature = signatures.choose_loop(self.signatures, numbers, self.__name__)
        return signatures.call_on_host(
            lambda args: typed_operators.of(self.py_func)(*args), signature, numbers
        )

    def _call(self, args: Sequence[Any], out: Any) -> Any:
        _refuse_labelled([*map(unwrapped, args)])
        given, target = [*map(_operand, args)], None if out is None else as_array(unwrapped(out))
        if out is not None and target is None:
            raise TypeError(f"`out` must be an array, not a {type(out).__name__}")
        pairs = zip([*args, out], [*given, target], strict=True)
        on_gpu = [
            (value, array)
            for value, array in pairs
            if isinstance(array, Buffer) and not array.memory.space.is_host
        ]
        device = device_for(self._device) or (device_of(on_gpu[0][1]) if on_gpu else CPU)
        shape = np.broadcast_shapes(*(x.shape for x in (*given, target) if isinstance(x, Buffer)))
        dtype = self._query(self, tuple(map(_example, given)))
        if target is not None:
            _require_room(target, shape, dtype)
            self._store(target, [_apart_from(target, value) for value in given], device)
            return returned(out)
        if on_gpu:
            self._store(made := device.create_unfilled(element_for(dtype), shape), given, device)
            return like(on_gpu[0][0], made)
        self._store(_operand(result := np.empty(shape, dtype)), given, device)
        if shape:
            return returned(result)
        note_reading(result)
        return result[()]

    def _store(self, out: Buffer[Any], given: Sequence[Any], device: Device) -> None:
        if device.space.is_host:
            CPU.run(ufunc_kernels.commands(self._kernel, self, out, given))
            return
        target, *operands = (
            _moved(x, device) if isinstance(x, Buffer) and x.memory.space.is_host else x
            for x in (out, *given)
        )
        device.run(ufunc_kernels.commands(self._kernel, self, target, operands))
        if target is not out:
            out.copy_from(target.numpy())

    def call_inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """From compiled code."""
        if "out" in kwargs:
            raise CompileError("in compiled code a vectorized function takes no `out`", "Assign its result.")
        args, kwargs = self._positional(args, kwargs), {}
        if any(isinstance(arg, KernelView) for arg in args):
            raise CompileError("a kernel cannot apply a function to a whole array", "Pass an element.")
        if any(isinstance(arg, ArrayValue | list | tuple) for arg in args):
            operands = [x if scalars.is_scalar(x) else elementwise.as_array(x) for x in args]
            dtype = self.dtype_for([x if scalars.is_scalar(x) else x.dtype for x in operands])

            def element(*items: Any) -> Any:
                pairs = zip(operands, items, strict=True)
                return self._of_numbers([x if scalars.is_scalar(x) else item for x, item in pairs])

            return elementwise.elementwise(element, dtype, *operands)
        result = self._of_numbers(args)
        return inlining.to_language(result) if evaluator().dialect is LANGUAGE else result

    def _of_numbers(self, args: Sequence[Any]) -> Any:
        args = [Complex(x.real, x.imag) if isinstance(x, ComplexParts) else x for x in args]
        declared = self.signatures and [signatures.choose_loop(self.signatures, args, self.__name__)]
        subject = Subject(
            self.py_func, declared, evaluator().options, {}, False, False, False, True, follows_python=True
        )
        result = inlining.call_with_rules(subject, tuple(args), {})
        if not all(map(scalars.is_scalar, options_of(result))):
            raise CompileError(f"`{self.__name__}` must return a number, not {text.noun(result)}")
        dtype = numpy_numbers.promoted(result)
        return (
            by_cases(numpy_numbers.as_class)(result, dtype if isinstance(dtype, type) else dtype.type)
            if type(result) is Choice
            else result
        )

    def for_element(self, items: Sequence[Any], dtypes: Sequence[Any], dtype: np.dtype[Any]) -> Any:
        """For `store_elementwise`, whose kernel has the language's own bools and complex numbers."""
        given = (Complex(x.real, x.imag) if isinstance(x, ComplexParts) else x for x in items)
        result = self._of_numbers(
            [x if d is None else scalars.as_dtype(x, d) for x, d in zip(given, dtypes, strict=True)]
        )
        evaluator().skips_checks = False
        if is_complex(result) or dtype.kind == "c":
            return inlining.to_language(scalars.as_dtype(result, dtype))
        return inlining.to_language(numpy_numbers.as_element(exact(result), dtype))

    def dtype_for(self, examples: Sequence[Any]) -> np.dtype[Any]:
        """Of the result, while compiling. A Python float takes the type of the operands' floats."""
        state, found = evaluator(), []
        examples = [scalars.as_dtype(0, x) if isinstance(x, np.dtype) else x for x in examples]
        numbers = tuple(Complex(*map(_unknown, parts(x))) if is_complex(x) else _unknown(x) for x in examples)
        mark, journal, skipped = state.builder.mark(), len(state.journal), state.paths.open()
        with state.paths.arm(_unknown(False)):
            found.append(scalars.dtype_of(self._of_numbers(numbers)))
            state.paths.leave(skipped, [])
        state.paths.leave(skipped, [])
        state.paths.land(skipped)
        state.builder.rewind(mark)
        state.undo(journal)
        if not found:
            raise CompileError(f"`{self.__name__}` never returns")
        inexact = [d for d in map(scalars.dtype_of, numbers) if isinstance(d, np.dtype) and d.kind in "fc"]
        is_weak = isinstance(found[0], type) and found[0] is not int and not self.signatures
        return scalars.common_dtype(found[0], *(np.finfo(d).dtype for d in inexact if is_weak))

    @functools.cached_property
    def _numbas(self) -> Any:
        """What `@njit` code calls in its place."""
        return numba.vectorize(self._signature or [])(self.py_func)

    @property
    def _numba_type_(self) -> Any:
        return cpu_target.typing_context.resolve_value_type(self._numbas)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return pickling.by_name_or_value(
            self,
            Vectorized,
            (self.py_func, self._signature, self._kernel.options, self._device, self.identity),
        )

    def __repr__(self) -> str:
        return f"<lc.vectorize {self.__name__}>"


def _unknown(number: Any) -> Any:
    """A number of the same kind, about which the builder can conclude nothing."""
    return Number(Value(run_time(number).ir.type), number_kind(number))


def _operand(value: Any) -> Any:
    if scalars.is_scalar(value) and not isinstance(value, np.ndarray):
        return Complex(*parts(value)) if is_complex(value) else value
    array = as_array(unwrapped(value))
    return as_array(np.asarray(value)) if array is None else array


def _refuse_labelled(args: Sequence[Any]) -> None:
    """A ufunc lets the likes of pandas's series combine by their own rules, such as by label."""
    foreign = (x for x in args if not isinstance(x, np.ndarray) and getattr(type(x), "__array_ufunc__", None))
    own = [x for x in foreign if not scalars.is_scalar(x) and as_array(x) is None]
    if len(own) > 1:
        cause = f"a vectorized function would ignore how a {type(own[0]).__name__} lines up with another"
        raise TypeError(f"{cause}; pass np.asarray(...) of each to combine them by position")


def _example(value: Any) -> Any:
    """An array's dtype, or a number."""
    dtype = dtype_of(value.element) if isinstance(value, Buffer) else None
    if dtype is not None and (dtype.fields or dtype.shape):
        raise TypeError(f"a vectorized function takes arrays of numbers, not of {value.element.__name__}")
    return value if dtype is None else dtype


def _require_room(out: Buffer[Any], shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if out.shape != shape:
        raise ValueError(f"`out` has the shape {out.shape}, but the result has {shape}")
    if not np.can_cast(dtype, dtype_of(out.element), "same_kind"):
        raise TypeError(f"`out` holds {dtype_of(out.element)}, but the result is {dtype}")
    out.memory.require_writable()


def _moved(array: Buffer[Any], device: Device) -> Buffer[Any]:
    return device.from_numpy(np.asarray(array), array.element)


def _overlap(a: Buffer[Any], b: Buffer[Any]) -> bool:
    """NumPy only reasons about the addresses, which may be a GPU's."""
    if not intersect(a.span, b.span):
        return False
    first, second = (np.asarray(relocated(x, x, 0)) for x in (a, b))
    return bool(np.shares_memory(first, second))


def _apart_from(out: Buffer[Any], value: Any) -> Any:
    """A copy of an operand whose elements could be overwritten before they are read."""
    if (
        not isinstance(value, Buffer)
        or (value.words, value.strides, value.element) == (out.words, out.strides, out.element)
        or not _overlap(value, out)
    ):
        return value
    copy = device_of(value).create_unfilled(value.element, value.shape)
    device_of(copy).run(ufunc_kernels.copying(copy, value))
    return copy


foreign_calls.append(
    lambda function, *call: (
        function.call_inline(*call) if isinstance(function, Vectorized) else NotImplemented
    )
)


@overload
def vectorize(function: FunctionType | Callable[..., Any], /, **options: Any) -> Vectorized: ...
@overload
def vectorize(
    signatures: Sequence[Any] | None = None, /, **options: Any
) -> Callable[[Callable[..., Any]], Vectorized]: ...
def vectorize(
    function: Any = None,
    /,
    *,
    fastmath: Any = False,
    checked: bool = True,
    device: Device | str | None = None,
    target: str = "cpu",
    **others: Any,
) -> Any:
    """Make a function of numbers apply to each element of arrays, which are broadcast as in NumPy."""
    if target not in ("cpu", "parallel", "cuda"):
        raise ValueError(f'the target is "cpu", "parallel" or "cuda", not {target!r}')
    options = options_for("vectorize", fastmath, checked, others)
    has_signature = function is not None and signatures.is_signature(function)

    def decorate(decorated: Any) -> Vectorized:
        where = device or ("cuda" if target == "cuda" else None)
        return Vectorized(
            python_function(decorated, "vectorize"),
            function if has_signature else None,
            options,
            where,
            others.get("identity"),
        )

    return decorate if function is None or has_signature else decorate(function)
