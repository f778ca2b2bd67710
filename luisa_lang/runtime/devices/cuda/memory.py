"""A GPU's memory. The host allocates and copies on CUDA's default stream, for which all ours wait."""

from contextlib import AbstractContextManager
from typing import Any

from lowering.backends.cuda.gpu import DEFAULT_STREAM, Gpu
from lowering.backends.cuda.launching import SideChannel
from lowering.backends.cuda.reservations import Reservation
from luisa_lang.runtime import dlpack
from luisa_lang.runtime.memory import AddressSpace, Memory
from luisa_lang.runtime.ordering import Footprint, Scoreboard


class CudaSpace(AddressSpace):
    is_host = False

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.scoreboard = gpu, Scoreboard()
        self.name, self.dlpack_device = f"cuda:{gpu.index}", (dlpack.CUDA, gpu.index)

    def allocate(self, size: int, is_cleared: bool = True) -> Memory:
        return Memory(*self.gpu.allocate(size, is_cleared), space=self)

    def reserve(self, size: int) -> Reservation | None:
        can_map = self.gpu.attribute("VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED")
        return Reservation(self.gpu, size) if can_map else None

    def allocate_mapped(self, size: int) -> tuple[memoryview, int]:
        return self.gpu.allocate_mapped(size)

    def clear(self, address: int, size: int) -> None:
        self.gpu.call(self.gpu.driver.cuMemsetD8Async, address, 0, size, 0)

    def transfer(self, destination: int, source: int, size: int) -> None:
        read, written = (range(start, start + size) for start in (source, destination))
        self._precede_default_stream(Footprint([read], [written]))
        self.gpu.copy(destination, source, size)

    def open_channel(self, size: int) -> SideChannel:
        return SideChannel(self.gpu, size)

    def current(self) -> AbstractContextManager[None]:
        return self.gpu.current()

    def lend(self, memory: Memory, span: range, stream: int | None) -> None:
        memory.wait() if stream is None else memory.require_in_place()
        self._precede_default_stream(Footprint((), [span]))  # it may be used through another array
        users: list[Any] = list(memory.users)
        for earlier in (DEFAULT_STREAM, *(user.__cuda_stream__()[1] for user in users)):
            self.gpu.order(earlier, stream or DEFAULT_STREAM)
        if stream is None:
            self.gpu.synchronize(DEFAULT_STREAM)

    def borrow(self, stream: int) -> None:
        self.gpu.order(stream, DEFAULT_STREAM)

    def _precede_default_stream(self, footprint: Footprint) -> None:
        """Have it wait for the commands that conflict."""
        if self.scoreboard.busy:
            with self.scoreboard.lock:
                for earlier in self.scoreboard.hazards(self, footprint):
                    assert earlier.queue
                    self.gpu.order(earlier.queue.handle, DEFAULT_STREAM)


_spaces: dict[Gpu, CudaSpace] = {}


def space_of(gpu: Gpu) -> CudaSpace:
    """Spaces are compared by identity, so threads that ask at once must get the same one."""
    return _spaces.get(gpu) or _spaces.setdefault(gpu, CudaSpace(gpu))
