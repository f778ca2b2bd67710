"""NVIDIA's GPUs."""

from lowering.backends.cuda import gpu, launching, numba_adapter
from luisa_lang.runtime import dlpack
from luisa_lang.runtime.devices.cuda.foreign_streams import wrap
from luisa_lang.runtime.devices.cuda.launch_queue import CudaQueue, queue_for
from luisa_lang.runtime.devices.cuda.memory import CudaSpace, space_of
from luisa_lang.runtime.devices.cuda.stream import CudaStream
from luisa_lang.runtime.driver import BEST_GPU_RANK, Driver

_THREADS_TO_FILL = 1 << 19


class CudaDriver(Driver):
    preference, is_numbered, gpu_rank = 2, True, BEST_GPU_RANK
    space: CudaSpace

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self.space = space_of(gpu.open_gpu(index))

    @classmethod
    def count(cls) -> int:
        return numba_adapter.gpu_count()

    @classmethod
    def find_space(cls, device: tuple[int, int], address: int | None) -> CudaSpace | None:
        kind, index = device
        if kind not in (dlpack.CUDA, dlpack.MANAGED):
            return None
        return space_of(gpu.open_gpu(index) if kind == dlpack.CUDA else gpu.gpu_holding(address))

    def describe(self) -> str:
        return self.space.gpu.name

    def create_stream(self) -> CudaStream:
        return CudaStream(launching.create_stream(self.space.gpu))

    def wrap_stream(self, foreign: object) -> CudaStream:
        return wrap(self.space.gpu, foreign)

    def launch_queue(self) -> CudaQueue:
        return queue_for(self.space)

    def rows_to_fill(self, width: int) -> int:
        return _THREADS_TO_FILL // width


DRIVER = CudaDriver
