"""Contests of launching, of compiling, and of saxpy against a plain copy."""

import itertools
import textwrap

import numpy as np

import luisa_lang as lc
from bench.contests import Contest, small_integers
from bench.peers import cuda, cuda_kernel
from bench.run import Run, Tolerance, uniform
from luisa_lang.runtime.kernel import Kernel

COMMANDS = 100


@lc.kernel(fast_math=True)
def saxpy(x, y, a):
    i = lc.dispatch_id().x
    y[i] += a * x[i]


@cuda_kernel
def cuda_saxpy(x, y, a):
    i = cuda.grid(1)
    if i < len(y):
        y[i] += a * x[i]


SAXPY_IN_C = """
extern "C" __global__ void saxpy(const float* x, float* y, float a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
"""


def whole_calls(device: lc.Device, values: np.ndarray) -> Run:
    x, y = device.from_numpy(values), device.create_buffer(lc.f32, len(values))
    stream, size = device.stream, len(values)
    return Run(lambda: stream.submit(saxpy(x, y, 2.0).dispatch(size)), y.numpy, stream.synchronize)


def calls_beside_warp(device: lc.Device, size: int) -> tuple[Run, Run, np.ndarray]:
    from bench.rivals import warp_kernels

    values = small_integers(1, size)
    return whole_calls(device, values), warp_kernels.whole_calls(values, 2.0), 2 * values


def calls_beside_cuda_jit(device: lc.Device, size: int) -> tuple[Run, Run, np.ndarray]:
    values = small_integers(1, size)
    x, y = cuda.to_device(values), cuda.to_device(np.zeros_like(values))
    rival = Run(lambda: cuda_saxpy[1, size](x, y, 2.0), y.copy_to_host, cuda.synchronize)
    return whole_calls(device, values), rival, 2 * values


def resubmitted(device: lc.Device, values: np.ndarray) -> Run:
    x, y = device.from_numpy(values), device.create_buffer(lc.f32, len(values))
    stream, commands = device.stream, [saxpy(x, y, 2.0).dispatch(len(y)) for _ in range(COMMANDS)]
    return Run(lambda: stream.submit(commands).synchronize(), y.numpy)


class RawLaunches:
    """The driver's own calls, with all their arguments made in advance."""

    def __init__(self, values: np.ndarray) -> None:
        import cupy
        from cuda.bindings import driver

        self._driver, self._size = driver, len(values)
        self._x, self.y = cupy.asarray(values), cupy.zeros(len(values), "f4")
        self._kernel = cupy.RawKernel(SAXPY_IN_C, "saxpy").kernel
        self._owner = cupy.cuda.Stream(non_blocking=True)
        self._function, self._stream = driver.CUfunction(self._kernel.ptr), driver.CUstream(self._owner.ptr)
        self._words = [np.array([array.data.ptr], "u8") for array in (self._x, self.y)]
        self._words += [np.array([2], "f4"), np.array([len(values)], "i4")]
        self._pointers = np.array([word.ctypes.data for word in self._words], "u8")
        self._address = self._pointers.ctypes.data
        cupy.cuda.Device().synchronize()

    def __call__(self) -> None:
        launch, function, stream = self._driver.cuLaunchKernel, self._function, self._stream
        size, address = self._size, self._address
        for _ in range(COMMANDS):
            launch(function, 1, 1, 1, size, 1, 1, 0, stream, address, 0)
        self._driver.cuStreamSynchronize(stream)


def resubmissions(device: lc.Device, size: int) -> tuple[Run, Run, np.ndarray]:
    values = small_integers(1, size)
    raw = RawLaunches(values)
    return resubmitted(device, values), Run(raw, raw.y.get), 2 * COMMANDS * values


def bandwidths(device: lc.Device, size: int) -> tuple[Run, Run, np.ndarray]:
    """Saxpy moves twelve bytes an element, and so does a copy that is half as long again."""
    import cupy

    values = uniform(1, -1, 1, size)
    doubled = cupy.asarray(2 * values)
    source = cupy.concatenate([doubled[: size // 2], doubled])
    copy = cupy.zeros_like(source)
    rival = Run(
        lambda: copy.data.copy_from_device_async(source.data, source.nbytes),
        copy[-size:].get,
        cupy.cuda.Device().synchronize,
    )
    return whole_calls(device, values), rival, 2 * values


def kernel_from(body: str) -> Kernel:
    """It has a code object of its own, so that not even its decoding is in a cache."""
    names = {"lc": lc}
    exec(f"def generated(x, y):\n    i = lc.dispatch_id().x\n{textwrap.indent(body, '    ')}", names)
    return lc.kernel(fast_math=True)(names["generated"])


SMALL_KERNEL = """
total = x[i]
while total < 100:
    total = total * 2 + {term}
y[i] = lc.sqrt(total)
"""


def new_kernels(device: lc.Device, values: np.ndarray) -> Run:
    """Each launch compiles another kernel."""
    x, y, terms = device.from_numpy(values), device.create_buffer(lc.f32, len(values)), itertools.count(3)
    return Run(
        lambda: device.run(kernel_from(SMALL_KERNEL.format(term=next(terms)))(x, y).dispatch(len(y))), y.numpy
    )


def compilations(device: lc.Device, size: int) -> tuple[Run, Run, np.ndarray]:
    from bench.rivals import taichi_kernels

    totals = values = small_integers(1, size)
    while (totals < 100).any():
        totals = np.where(totals < 100, totals * 2 + 3, totals)
    return (
        new_kernels(device, values),
        taichi_kernels.new_kernels(values, itertools.count(3)),
        np.sqrt(totals),
    )


LAUNCHING = {
    "call on the CPU": Contest("wp.launch", {"cpu": 64}, calls_beside_warp, needs="warp", launches=2000),
    "call on the GPU": Contest("cuda.jit", {"cuda": 64}, calls_beside_cuda_jit, launches=500),
    f"resubmit {COMMANDS} commands": Contest(
        "cuLaunchKernel", {"cuda": 64}, resubmissions, needs="cupy", launches=10
    ),
}
BANDWIDTH = {"saxpy": Contest("copy", {"cuda": 2**26}, bandwidths, needs="cupy", launches=20)}
COMPILING = {"small kernel": Contest("Taichi", {"cpu": 4096}, compilations, Tolerance(1e-4), needs="taichi")}
