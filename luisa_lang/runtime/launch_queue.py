"""What compiled host code needs of a device that has memory of its own."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from bytecode_frontend.errors import CompileError
from lowering.analysis.facts import Facts
from lowering.ir.module import Triple
from luisa_lang.runtime.compiled import Compiled


class QueueWords(NamedTuple):
    """Four C functions, with the signatures of CUDA's, and what a launch gives them."""

    launch: int  # as `cuLaunchKernel`
    synchronize: int  # as `cuStreamSynchronize`
    ask: int  # as `cuPointerGetAttribute`
    copy: int  # as `cuMemcpyAsync`
    is_shared: int  # the attribute that says whether memory is shared
    stream: int
    status: int
    fault: int  # the host can read this record too. Its first word is 0 until a kernel has faulted
    hand_over: int = 0  # if given, it holds 0, or a C function to call before the host uses shared memory


class Result(NamedTuple):
    """What a library's result must be like."""

    dtype: np.dtype[Any]
    order: Any


def array_at(
    owner: object, address: int, dtype: np.dtype[Any], shape: Any, strides: Any, is_writable: bool = True
) -> np.ndarray[Any, Any]:
    """It does not touch the memory, which may be a device's own."""
    layout = {"shape": shape, "strides": strides, "data": (address, not is_writable)}
    interface = {"version": 3, "typestr": f"|V{dtype.itemsize}" if dtype.fields else dtype.str, **layout}
    array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
    return array.view(dtype) if dtype.fields else array


class OnlyForHost(CompileError):
    """A loop is valid, but this device's kernels cannot do what it does."""


class LaunchQueue(ABC):
    """Kernels run in order, while the host goes on. Both can use its *shared* memory, but not at once."""

    words: QueueWords

    @abstractmethod
    def current(self) -> AbstractContextManager[object]:
        """The C functions may be called only inside this."""

    @abstractmethod
    def load(self, compiled: Compiled, facts: Facts, size: Triple) -> tuple[Sequence[int], str]:
        """A kernel's handle, how much of a dispatch of about this size one block takes, and the block's size.

        The text says how it runs. `compiled` keeps it loaded. It may raise `OnlyForHost`.
        """

    @abstractmethod
    def finish(self) -> None:
        """Wait for the kernels, and raise the fault that one has had."""

    @abstractmethod
    def allocate(self, size: int) -> tuple[object, int]:
        """Shared memory: an object that keeps it alive, and its address."""

    def note_host_use(self) -> None:
        """The host works on shared memory, so some of it may no longer lie on the device."""
        return

    @abstractmethod
    def allocate_results(self, size: int) -> tuple[object, int]:
        """Likewise, for what kernels write and the host reads soon after."""

    @abstractmethod
    def is_shared(self, address: int) -> bool: ...

    @abstractmethod
    def can_reach(self, address: int) -> bool:
        """Whether it is shared, or the device's own."""

    def for_kernels(self, address: int) -> int:
        """Where a buffer of the device's finds this shared memory, once the program has ended."""
        return address

    def counterpart(self, function: Any) -> Any:
        """The function of the device's library that stands for one of NumPy's, or None."""
        return None

    def run_library(
        self, run: Callable[[Callable[[Any], Any]], Sequence[Any]], wanted: Sequence[Result]
    ) -> list[Any]:
        """`run` gets what makes the library's arrays from NumPy's. Its results come back in shared memory."""
        raise NotImplementedError

    @abstractmethod
    def copy(self, destination: int, source: int, size: int) -> None:
        """Between any two sorts of memory, after the kernels. It waits for the copy."""
