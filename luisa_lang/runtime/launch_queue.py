"""What compiled host code needs of a device that has memory of its own."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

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


class LaunchQueue(ABC):
    """Kernels run in order, while the host goes on. Both can use its *shared* memory, but not at once."""

    words: QueueWords
    has_library = False

    @abstractmethod
    def current(self) -> AbstractContextManager[object]:
        """The C functions may be called only inside this."""

    @abstractmethod
    def load(self, compiled: Compiled, facts: Facts, size: Triple) -> tuple[Sequence[int], str]:
        """A kernel's handle and the sizes of its grid and block, or nothing if one launch is not enough.

        The text says how it runs. `compiled` keeps it loaded.
        """

    @abstractmethod
    def finish(self) -> None:
        """Wait for the kernels, and raise the fault that one has had."""

    @abstractmethod
    def allocate(self, size: int) -> tuple[object, int]:
        """Shared memory: an object that keeps it alive, and its address."""

    @abstractmethod
    def allocate_results(self, size: int) -> tuple[object, int]:
        """Likewise, for what kernels write and the host reads soon after."""

    @abstractmethod
    def is_shared(self, address: int) -> bool: ...

    @abstractmethod
    def copy(self, destination: int, source: int, size: int) -> None:
        """Between any two sorts of memory, after the kernels. It waits for the copy."""
