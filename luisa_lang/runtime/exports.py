"""How other libraries take a buffer, without a copy."""

import sys
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from luisa_lang.runtime import dlpack, observers
from luisa_lang.runtime.memory import Memory
from luisa_lang.types.layout import Element
from luisa_lang.types.ndarrays import axes_of, row_major_view
from luisa_lang.types.strided import dense_strides


class _Described:
    """What NumPy makes an array of, and then keeps alive."""

    def __init__(self, interface: dict[str, Any], memory: Memory) -> None:
        self.__array_interface__, self._memory = interface, memory


class Exported:
    """A buffer's side of the protocols. Vectors and matrices add axes, as in `numpy()`."""

    __slots__ = ()
    element: Element
    memory: Memory
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    span: range
    words: tuple[int, ...]

    def stored(self) -> NDArray[Any]:
        raise NotImplementedError

    @property
    def _base(self) -> np.dtype[Any]:
        return axes_of(self.element).base

    def _interface(self) -> dict[str, Any]:
        base, inner_shape, inner_strides = axes_of(self.element)
        shape, strides = self.shape + inner_shape, self.strides + inner_strides
        return {
            "version": 3,
            "data": (self.words[0], not self.memory.is_writable),
            "typestr": base.str,
            "shape": shape,
            "strides": strides if self.span and strides != dense_strides(shape, base.itemsize) else None,
        }

    def at_its_address(self) -> NDArray[Any]:
        """A NumPy array at the buffer's address. If that is a GPU's, it must not be read or printed."""
        return np.asarray(_Described(self._interface(), self.memory)).view(self._base)

    def _lend(self) -> None:
        self.memory.is_lent = True
        for observer in observers.listening():
            observer.lending(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if self.memory.space.is_host:
            self._lend()
            self.memory.wait()
            return np.array(self.at_its_address(), dtype, copy=copy)
        if copy is False:
            raise ValueError("a GPU's buffer becomes a NumPy array only by copying")
        return np.array(row_major_view(self.stored()), dtype, order="C")

    @property
    def __array_interface__(self) -> dict[str, Any]:
        if not self.memory.space.is_host:
            raise AttributeError("a GPU's buffer has no __array_interface__")
        base = self._base
        if base.fields and np.dtype(base.descr) != base:
            # NumPy would make fields of the padding. Without this attribute it asks `__array__`.
            raise AttributeError("a buffer of padded structs has no __array_interface__; use np.asarray")
        self._lend()
        self.memory.wait()
        return self._interface() | {"descr": base.descr}

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Some consumers ignore a stream, and the others wait for it on the host, so we wait here."""
        if self.__dlpack_device__()[0] != dlpack.CUDA:
            raise AttributeError("only a CUDA buffer has a __cuda_array_interface__")
        self._lend()
        self.memory.space.lend(self.memory, self.span, None)
        interface = self._interface() | {"descr": self._base.descr, "stream": None}
        return interface if self.span else interface | {"data": (0, not self.memory.is_writable)}

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.memory.space.dlpack_device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """NumPy makes the capsules: its deleter is safe on any thread, and while Python shuts down."""
        space, here = self.memory.space, self.__dlpack_device__()
        if space.is_host and stream not in (None, dlpack.UNORDERED):
            raise BufferError("this buffer is on the CPU, so a CUDA stream cannot use it")
        if self._base.fields:
            raise BufferError("DLPack has no structs; np.asarray and @cuda.jit take them as records")
        consumer = sys._getframe(1).f_globals.get("__name__", "")  # no argument tells who asks
        if consumer.startswith("torch.") and min(self.strides, default=0) < 0:  # it would end the process
            raise BufferError(
                "PyTorch has no negative strides; take the buffer unreversed, and flip the tensor"
            )
        target = here if dl_device is None else tuple(dl_device)
        options: dict[str, Any] = {"max_version": max_version, "copy": copy}
        if target == (dlpack.CPU, 0):
            if not space.is_host and copy is False:
                raise BufferError("a GPU's buffer reaches the CPU only by copying")
            if not space.is_host and max_version:
                options["copy"] = True  # so that the capsule says that it is one
            return self.__array__().__dlpack__(**options)
        if space.is_host or target != here or copy:
            raise BufferError("a buffer is shared on its own device, or copied to the CPU")
        if here[0] != dlpack.CUDA:
            raise BufferError("a buffer of Vulkan, Metal or Direct3D cannot be shared; copy it with .numpy()")
        if stream is not None and (not isinstance(stream, int) or stream < dlpack.UNORDERED):
            raise ValueError(f"a CUDA stream is given by its handle, not as {stream!r}")
        self._lend()
        if stream != dlpack.UNORDERED:
            space.lend(self.memory, self.span, stream or dlpack.DEFAULT_STREAM)
        capsule = self.at_its_address().__dlpack__(**options)
        dlpack.place_on_gpu(capsule, here[1], self.words[0] if self.span else 0)
        return capsule

    def numba_array_type(self) -> Any:
        array = self.at_its_address()
        layout = "C" if array.flags.c_contiguous else "F" if array.flags.f_contiguous else "A"
        return numba.types.Array(numba.from_dtype(self._base), array.ndim, layout, not array.flags.writeable)

    @property
    def _numba_type_(self) -> Any:
        """The type in `@cuda.jit`. A CPU's buffer gets its type in `interop.numba_types`."""
        if self.__dlpack_device__()[0] != dlpack.CUDA:
            raise AttributeError("only a CUDA buffer has a _numba_type_")
        return self.numba_array_type()

    @property
    def __cuda_memory__(self) -> bool:
        """Whether it is Numba's own. `@cuda.jit` asks this first, and would launch on a CPU's address."""
        if self.__dlpack_device__()[0] != dlpack.CUDA:
            where = "on the CPU" if self.memory.space.is_host else "not CUDA's"
            raise TypeError(f"this buffer is {where}; numba.cuda copies np.asarray(buffer) to a GPU")
        return False
