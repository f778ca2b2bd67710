"""The GPUs that Vulkan, Metal and Direct3D 12 reach, through the `wgpu` package."""

from typing import ClassVar

from lowering.backends.interface import DeviceUnavailable
from luisa_lang.runtime.devices.webgpu import adapters
from luisa_lang.runtime.devices.webgpu.launch_queue import WebGpuQueue, queue_for
from luisa_lang.runtime.devices.webgpu.memory import WebGpuSpace, space_of
from luisa_lang.runtime.devices.webgpu.stream import WebGpuStream
from luisa_lang.runtime.driver import Driver

_THREADS_TO_FILL, _IN_SOFTWARE = 1 << 19, 1 << 12


class WebGpuDriver(Driver):
    is_numbered = True
    kind: ClassVar[str]
    space: WebGpuSpace

    def __init__(self, index: int) -> None:
        super().__init__(index)
        if index >= (count := self.count()):
            raise DeviceUnavailable(
                f'there is no "{self.kind}:{index}"; the last one is "{self.kind}:{count - 1}"'
            )
        self.space = space_of(self.kind, index)
        self.gpu_rank = self.space.gpu.rank

    @classmethod
    def count(cls) -> int:
        return len(adapters.find(cls.kind))

    def describe(self) -> str:
        return self.space.gpu.name

    def create_stream(self) -> WebGpuStream:
        return WebGpuStream(self.space)

    def launch_queue(self) -> WebGpuQueue:
        return queue_for(self.space)

    def rows_to_fill(self, width: int) -> int:
        return max((_IN_SOFTWARE if self.space.gpu.is_software else _THREADS_TO_FILL) // width, 1)


# Of two that reach the same GPU, `lc.Device("gpu")` takes the earlier.
DRIVERS = {kind: type(kind, (WebGpuDriver,), {"kind": kind}) for kind in adapters.BACKENDS}
