"""What the tests need to know of the devices that run WGSL."""

import sys

import luisa_lang as lc
from lowering.backends.wgsl.backend import WgslBackend
from luisa_lang.runtime.devices.webgpu import adapters, memory

METALS_FEATURES = {"shader-int64", "shader-int64-atomic-min-max", "shader-f16", "subgroup"}
METALS_LIMITS = {"max-storage-buffers-per-shader-stage": 31, "max-compute-workgroup-storage-size": 32768}


class Restricted:
    """A Vulkan adapter that admits only to these features and limits."""

    def __init__(self, features, limits, backend="Vulkan"):
        adapter = adapters.find("vulkan")[0]
        self.request_device_sync = adapter.request_device_sync
        self.features, self.limits = adapter.features & features, adapter.limits | limits
        self.info = dict(adapter.info, backend_type=backend)


def stand_in_for_metal():
    """Makes `lc.Device("metal")` work off a Mac, with no f64, no wide atomics and no trust in division."""
    if sys.platform != "darwin":
        find, adapter = adapters.find, Restricted(METALS_FEATURES, METALS_LIMITS, "Metal")
        adapters.find = lambda kind: [adapter] if kind == "metal" else find(kind)
        gpu = lc.Device("metal").space.gpu
        gpu.backend = WgslBackend(gpu.backend.capabilities._replace(rounds_exactly=False))


def restricted_device(features=None, limits=(), **capabilities):
    """A device of its own, which libraries cannot find again by its name."""
    device = lc.Device("vulkan")
    gpu = adapters.Gpu(
        Restricted(adapters.find("vulkan")[0].features if features is None else features, dict(limits))
    )
    gpu.backend = WgslBackend(gpu.backend.capabilities._replace(**capabilities))
    device.space = device.driver.space = memory.WebGpuSpace("vulkan:0", gpu)
    return device


def why_not(item, name):
    """The reason to skip a test on this device, if there is one."""
    device = lc.Device(name)
    if not isinstance(device.space, memory.WebGpuSpace):
        return None
    if item.get_closest_marker("waits"):
        return "a running kernel cannot wait there"
    if item.get_closest_marker("shares"):
        return "other libraries cannot reach its memory"
    return None
