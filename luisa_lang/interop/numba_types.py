"""Gives Numba types to buffers and to `@lc.func`s. Importing this module registers them."""

from typing import Any

from numba import extending, types
from numba.core import cgutils
from numba.core.typing.typeof import Purpose

from luisa_lang.functions import MarkedFunction
from luisa_lang.runtime.buffer import Buffer


class BufferArray(types.Array):  # type: ignore[misc]
    """An array to `@njit` code. It has a type of its own only because it is unboxed differently."""

    def __init__(self, array: Any) -> None:
        self.array = array
        name = f"lc.Buffer as {array.name}"
        super().__init__(array.dtype, array.ndim, array.layout, not array.mutable, name)


def _type_of(buffer: Buffer[Any], context: Any) -> BufferArray | None:
    if not buffer.memory.space.is_host:
        raise TypeError("this buffer is on a GPU, but @njit code runs on the CPU; pass buffer.numpy()")
    # Numba would freeze a copy of a global one.
    return BufferArray(buffer.numba_array_type()) if context.purpose is Purpose.argument else None


def _unbox(kind: BufferArray, buffer: Any, c: Any) -> Any:
    """Unbox `buffer.__array__()`, which waits for pending work and raises its fault."""
    native = cgutils.alloca_once(c.builder, c.context.get_value_type(kind), zfill=True)
    failed = cgutils.alloca_once_value(c.builder, cgutils.true_bit)
    array = c.pyapi.call_method(buffer, "__array__")
    with c.builder.if_then(cgutils.is_not_null(c.builder, array), likely=True):
        unboxed = c.unbox(kind.array, array)
        c.builder.store(unboxed.value, native)
        c.builder.store(unboxed.is_error, failed)
        c.pyapi.decref(array)  # the native array holds it
    return extending.NativeValue(c.builder.load(native), c.builder.load(failed))


def _convert(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    return value


def _function_type(function: MarkedFunction) -> object:
    if not hasattr(function, "numba_type"):
        from luisa_lang.interop.numba_calls.inference import CalleeType  # only Numba's users pay for it

        function.numba_type = CalleeType(function)
    return function.numba_type


# Both of Numba's targets read this attribute of an object whose class they do not know.
MarkedFunction._numba_type_ = property(_function_type)  # type: ignore[attr-defined]

extending.register_model(BufferArray)(extending.models.ArrayModel)
extending.typeof_impl.register(Buffer, _type_of)
extending.unbox(BufferArray)(_unbox)
extending.lower_cast(BufferArray, types.Array)(_convert)
extending.lower_cast(types.Array, BufferArray)(_convert)
extending.lower_cast(BufferArray, BufferArray)(_convert)
