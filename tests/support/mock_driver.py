"""A CUDA driver that runs nothing. It notes which work is ordered before which, and what is loaded."""

import contextlib
import ctypes
import itertools
import struct
from collections import defaultdict
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from lowering.backends.cuda import gpu, numba_adapter


class Work(NamedTuple):
    kind: str
    after: frozenset
    """The positions in `MockDriver.work` of all that must end before it starts."""


class MockDriver:
    """Its streams are non-blocking, so nothing is ordered unless it is asked for."""

    def __init__(self, bindings):
        self._bindings, self._handles = bindings, itertools.count(1 << 44, 1 << 24)
        self.version, self.capability, self.lacks, self.errors = bindings.CUDA_VERSION, (9, 0), set(), {}
        self.work, self.calls, self.modules, self.ended = [], [], set(), set()
        self._tails, self._events = defaultdict(frozenset), {}
        self._launch = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(self._launch_with_config)

    def install(self, monkeypatch):
        replaced = {
            "driver": lambda: self,
            "select": lambda index: contextlib.nullcontext(),
            "describe_current": lambda: ("Mock GPU", self.capability, 1 << 30),
            "create_stream": lambda: (None, next(self._handles)),
            "mapped_array": lambda size: np.zeros(size, np.uint8),
            "gpu_count": lambda: 1,
            "cubin": lambda *args: b"",
        }
        for name, function in replaced.items():
            monkeypatch.setattr(numba_adapter, name, function)
        monkeypatch.setattr(gpu, "_opened", {})

    def __getattr__(self, name):
        real = getattr(self._bindings, name)
        if not name.startswith("cu") or isinstance(real, type):
            return real

        def call(*args):
            self.calls.append(name)
            answer = getattr(type(self), f"_{name}", lambda *_: next(self._handles))(self, *args)
            status = getattr(self._bindings.CUresult, self.errors.get(name, "CUDA_SUCCESS"))
            return (status, *answer) if isinstance(answer, tuple) else (status, answer)

        return call

    def _put(self, kind, stream):
        stream = int(stream) or gpu.DEFAULT_STREAM
        self.work.append(Work(kind, self._tails[stream] | self.ended))
        self._tails[stream] |= {len(self.work) - 1}

    def _launch_with_config(self, config):
        self._put("launch", *struct.unpack("=32xQ", ctypes.string_at(config, 40)))
        return 0

    def _cuGetProcAddress(self, *_):
        return ctypes.cast(self._launch, ctypes.c_void_p).value, 0

    def _cuDriverGetVersion(self):
        return self.version

    def _cuDeviceGetAttribute(self, attribute, device):
        return 0 if attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_") in self.lacks else 1

    def _cuOccupancyMaxActiveBlocksPerMultiprocessor(self, *_):
        return 8

    def _cuLaunchCooperativeKernel(self, *args):
        self._put("cooperative", args[8])

    def _cuGraphLaunch(self, graph, stream):
        self._put("graph", stream)

    def _cuMemcpyDtoDAsync(self, destination, source, size, stream):
        self._put("copy", stream)

    def _cuMemcpy(self, *_):
        self._put("transfer", 0)

    def _cuEventRecord(self, event, stream):
        self._events[event] = self._tails[int(stream) or gpu.DEFAULT_STREAM]

    def _cuStreamWaitEvent(self, stream, event, flags):
        self._tails[int(stream) or gpu.DEFAULT_STREAM] |= self._events[event]

    def _cuStreamSynchronize(self, stream):
        self.ended |= self._tails[int(stream) or gpu.DEFAULT_STREAM]

    def cuStreamQuery(self, stream):
        has_ended = self._tails[int(stream)] <= self.ended
        return (getattr(self._bindings.CUresult, "CUDA_SUCCESS" if has_ended else "CUDA_ERROR_NOT_READY"),)

    def _cuModuleLoadData(self, code):
        self.modules.add(module := next(self._handles))
        return module

    def _cuModuleUnload(self, module):
        self.modules.remove(module)


def foreign_array(buffer):
    """Another library's array over the same addresses."""
    interface = {"version": 3, "data": (buffer.words[0], False), "shape": buffer.shape}
    return SimpleNamespace(__cuda_array_interface__=interface | {"typestr": buffer.dtype.str})
