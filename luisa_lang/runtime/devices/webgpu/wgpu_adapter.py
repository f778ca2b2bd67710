"""All that we take from below the public interface of `wgpu`: the functions of its C library.

With them a launch takes half the time, a wait needs no second thread, and loops can stay as they are.
"""

from collections.abc import Sequence
from typing import Any

from wgpu.backends.wgpu_native._api import GPUShaderModule, ffi, lib, libf

# `libf` raises the library's errors. `lib` is quicker, and an encoder keeps its errors until it is finished.

_BOUNDS_CHECKS, _LOOP_BOUNDING = 1, 2
_ANSWER = "void(WGPUMapAsyncStatus, WGPUStringView, void *, void *)"


def create_shader(device: Any, text: str, bounds_loops: bool) -> Any:
    """With `bounds_loops` each loop gets a 64-bit counter that ends it, as is usual in WebGPU.

    That slows a short loop. But without it, Mesa and NVIDIA have both miscompiled the loop of a recursion.
    """
    code = ffi.new("char[]", text.encode())
    source = ffi.new(
        "WGPUShaderSourceWGSL *",
        {"chain": {"sType": lib.WGPUSType_ShaderSourceWGSL}, "code": [code, len(code) - 1]},
    )
    descriptor = ffi.new("WGPUShaderModuleDescriptor *", [ffi.cast("WGPUChainedStruct *", source)])
    handle = libf.wgpuDeviceCreateShaderModuleTrusted(
        device._internal, descriptor, _BOUNDS_CHECKS | _LOOP_BOUNDING * bounds_loops
    )
    return GPUShaderModule("", handle, device)


class Queue:
    """Only one thread may use it at a time."""

    def __init__(self, device: Any, most_read: int) -> None:
        self._device, self._queue = device._internal, device.queue._internal
        self._landing = device.create_buffer(size=most_read, usage="COPY_DST|MAP_READ")
        self._answers = answers = list[int]()
        self._answer = ffi.callback(_ANSWER, lambda status, *_: answers.append(status))
        self._on_mapped = {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": self._answer}

    def write(self, buffer: Any, offset: int, data: bytes | bytearray | memoryview) -> None:
        """It begins with the next submission."""
        libf.wgpuQueueWriteBuffer(self._queue, buffer._internal, offset, ffi.from_buffer(data), len(data))

    def launch(self, pipeline: Any, bindings: Any, groups: Sequence[int]) -> None:
        encoder = lib.wgpuDeviceCreateCommandEncoder(self._device, ffi.NULL)
        compute = lib.wgpuCommandEncoderBeginComputePass(encoder, ffi.NULL)
        lib.wgpuComputePassEncoderSetPipeline(compute, pipeline._internal)
        lib.wgpuComputePassEncoderSetBindGroup(compute, 0, bindings._internal, 0, ffi.NULL)
        lib.wgpuComputePassEncoderDispatchWorkgroups(compute, *groups)
        lib.wgpuComputePassEncoderEnd(compute)
        lib.wgpuComputePassEncoderRelease(compute)
        self._submit(encoder)

    def read(self, buffer: Any, offset: int, size: int) -> bytes | None:
        """Waits for all that has been submitted. It gives None if the device has been lost."""
        encoder, landing = lib.wgpuDeviceCreateCommandEncoder(self._device, ffi.NULL), self._landing._internal
        lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, buffer._internal, offset, landing, 0, size)
        self._submit(encoder)
        self._answers.clear()
        try:
            libf.wgpuBufferMapAsync(landing, lib.WGPUMapMode_Read, 0, size, self._on_mapped)
            while not self._answers:
                self.wait()
            if self._answers[-1] != lib.WGPUMapAsyncStatus_Success:
                return None
            return bytes(ffi.buffer(libf.wgpuBufferGetConstMappedRange(landing, 0, size), size))
        finally:
            lib.wgpuBufferUnmap(landing)

    def wait(self) -> None:
        libf.wgpuDevicePoll(self._device, True, ffi.NULL)

    def _submit(self, encoder: Any) -> None:
        try:
            commands = libf.wgpuCommandEncoderFinish(encoder, ffi.NULL)
        finally:
            lib.wgpuCommandEncoderRelease(encoder)
        libf.wgpuQueueSubmit(self._queue, 1, [commands])
        lib.wgpuCommandBufferRelease(commands)
