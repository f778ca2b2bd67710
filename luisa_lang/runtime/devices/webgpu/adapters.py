"""Finds and opens GPUs. `wgpu` is imported only when one is asked for."""

import functools
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lowering.backends.interface import DeviceUnavailable, Unsupported
from lowering.backends.wgsl.backend import WgslBackend
from luisa_lang.runtime.devices.webgpu import trial

BACKENDS = {"metal": "Metal", "vulkan": "Vulkan", "dx12": "D3D12"}

_PLATFORMS = {"metal": ("darwin", "macOS"), "dx12": ("win32", "Windows")}
_RANKS = {"DiscreteGPU": 3, "IntegratedGPU": 2, "CPU": 1}
_FEATURES = ("shader-int64", "shader-f64", "shader-int64-atomic-all-ops", "shader-float32-atomic", "subgroup")
_LIMITS = (
    "max-buffer-size", "max-storage-buffer-binding-size", "max-storage-buffers-per-shader-stage",
    "max-compute-workgroup-storage-size", "max-compute-invocations-per-workgroup",
    "max-compute-workgroup-size-x", "max-compute-workgroups-per-dimension", "max-uniform-buffer-binding-size",
)  # fmt: skip
_DRIVER_ADVICE = {
    "vulkan": "install your GPU's driver and the Vulkan loader (on Debian, the package libvulkan1)",
    "metal": "it needs macOS 11 or later",
    "dx12": 'install your GPU\'s driver, or use lc.Device("vulkan")',
}
_MAX_PART_BYTES = 1 << 30  # so that offsets fit an i32
_OTHER_BINDINGS = 4  # control and scratch. Metal also counts the launch's words, and one of wgpu's own
_IS_LOST = "device is lost"  # in wgpu's messages
MAX_WORD_BYTES = 1 << 16
MAX_READ_BYTES = 1 << 23  # at once. They pass through a buffer that is kept


def _wgpu() -> Any:
    try:
        import wgpu
    except ImportError:
        raise DeviceUnavailable(
            "this device needs the wgpu package: pip install 'luisa-lang[wgpu]'"
        ) from None
    return wgpu


@functools.cache
def find(kind: str) -> list[Any]:
    """The adapters of this kind, the best first."""
    platform, system = _PLATFORMS.get(kind, (sys.platform, ""))
    if sys.platform != platform:
        raise DeviceUnavailable(
            f'{BACKENDS[kind]} exists only on {system}; use lc.Device("vulkan") or lc.Device("gpu")'
        )
    found = [x for x in _wgpu().gpu.enumerate_adapters_sync() if x.info["backend_type"] == BACKENDS[kind]]
    if not found:
        raise DeviceUnavailable(f"no {BACKENDS[kind]} driver was found; {_DRIVER_ADVICE[kind]}")
    return sorted(found, key=_rank, reverse=True)


def _rank(adapter: Any) -> int:
    return _RANKS.get(adapter.info["adapter_type"], _RANKS["IntegratedGPU"])


class Gpu:
    """It has one queue, so all that it is given runs in order. Hold its `lock` to give it anything."""

    def __init__(self, adapter: Any) -> None:
        self.name, self.rank, self.lock = str(adapter.info["device"]), _rank(adapter), threading.RLock()
        self._loss = (
            f"the driver of {self.name} has failed, so its buffers are lost and Python must be started again"
        )
        self.is_software = adapter.info["adapter_type"] == "CPU"
        features = [name for name in _FEATURES if name in adapter.features]
        if _FEATURES[0] not in features:
            fix = "update its driver. Direct3D has them only with the compiler DXC, so there try Vulkan"
            raise DeviceUnavailable(f"{self.name} has no 64-bit integers; {fix}")
        limits = {name: adapter.limits[name] for name in _LIMITS}
        self.device = adapter.request_device_sync(required_features=features, required_limits=limits)
        from luisa_lang.runtime.devices.webgpu import wgpu_adapter

        self.queue = wgpu_adapter.Queue(self.device, MAX_READ_BYTES)
        self._create_shader = wgpu_adapter.create_shader
        most_bytes, binding_bytes, arrays, self.shared_bytes, *threads, self.most_groups, word_bytes = (
            limits.values()
        )
        self.part_bytes = 1 << min(most_bytes, binding_bytes, _MAX_PART_BYTES).bit_length() - 1
        self.most_arrays, self.most_threads = arrays - _OTHER_BINDINGS, min(threads)
        self.most_word_bytes = min(word_bytes, MAX_WORD_BYTES)
        self.backend = WgslBackend(trial.capabilities(self, adapter.info, features))

    def create_buffer(self, size: int, use: str = "STORAGE") -> Any:
        """It holds zeros."""
        try:
            return self.device.create_buffer(size=size, usage=f"{use}|COPY_SRC|COPY_DST")
        except _wgpu().GPUError as error:
            if _IS_LOST in str(error):
                raise RuntimeError(self._loss) from None
            raise MemoryError(f"{self.name} has no room for another {size:,} bytes") from error

    def compile(self, text: str, bindings: list[str], bounds_loops: bool = True) -> tuple[Any, Any]:
        """A pipeline, and the layout of its bindings, whose types are given. See `create_shader`."""
        entries = [
            {"binding": n, "visibility": "COMPUTE", "buffer": {"type": kind}}
            for n, kind in enumerate(bindings)
        ]
        layout = self.device.create_bind_group_layout(entries=entries)
        whole = self.device.create_pipeline_layout(bind_group_layouts=[layout])
        shader = self._create_shader(self.device, text, bounds_loops)
        try:
            pipeline = self.device.create_compute_pipeline(
                layout=whole, compute={"module": shader, "entry_point": "main"}
            )
        except _wgpu().GPUError as error:
            if _IS_LOST not in str(error):
                raise
            fix = "Make the kernel smaller, or use another kind of device."
            raise Unsupported(f"in compiling this kernel, {self._loss}", fix, None) from None
        return pipeline, layout

    def bind(self, layout: Any, buffers: list[Any]) -> Any:
        entries = [{"binding": n, "resource": {"buffer": buffer}} for n, buffer in enumerate(buffers)]
        return self.device.create_bind_group(layout=layout, entries=entries)

    @contextmanager
    def encoding(self) -> Iterator[Any]:
        with self.lock:
            yield (encoder := self.device.create_command_encoder())
            self.device.queue.submit([encoder.finish()])

    def read(self, buffer: Any, offset: int, size: int) -> bytes:
        with self.lock:
            data = self.queue.read(buffer, offset, size)
        if data is None:
            raise RuntimeError(self._loss)
        return data
