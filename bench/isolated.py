"""Measurements that need a process of their own."""

import ctypes
import gc
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np

import luisa_lang as lc
from bench.overheads import kernel_from, whole_calls
from bench.rivals import FIVE
from bench.run import Run, Tolerance, check, uniform
from bench.timing import TURNS, best_times, take_turn
from bench.workloads import WORKLOADS

STATUS = Path("/proc/self/status")

STEP = """
total = total * 0.5 + x[i] * {factor}
if total > y[i]:
    total -= x[i]
"""
STATEMENTS_IN_STEP = 3


def beside_numba(workload: ModuleType, inputs: tuple[Any, ...]) -> dict[str, Run]:
    return {"ours": workload.with_luisa(lc.Device("cpu"), *inputs), "Numba": workload.with_numba(*inputs)}


def five_beside_numba() -> dict[str, list[float]]:
    """Our seconds and Numba's, with the instructions that the environment allows."""
    seconds = {}
    for name in FIVE:
        workload = WORKLOADS[name]
        inputs = workload.inputs(workload.SIZES["cpu"])
        runs = beside_numba(workload, inputs)
        check(workload, inputs, runs)
        seconds[name] = best_times(list(runs.values()))
    return seconds


def vector_registers() -> list[set[str]]:
    """The kinds of x86 register in a small kernel of ours, and in one of Numba's."""
    x = np.ones(64, "f4")
    theirs = numba.njit(lambda x: x * x)
    theirs(x)
    texts = kernel_from("y[i] += x[i]")(x, x.copy()).assembly("cpu"), *theirs.inspect_asm().values()
    return [set(re.findall(r"[xyz]mm", text)) for text in texts]


def first_launches(name: str) -> list[float]:
    """Our seconds and Numba's until a tiny launch has ended."""
    workload, seconds = WORKLOADS[name], []
    inputs = workload.inputs(workload.SIZES["tiny"])
    for run in beside_numba(workload, inputs).values():
        start = time.perf_counter()
        run.repeat(1)
        seconds.append(time.perf_counter() - start)
    check(workload, inputs, beside_numba(workload, inputs))
    return seconds


def compile_times(name: str) -> list[float]:
    first_launches("saxpy")  # starts both compilers
    return first_launches(name)


def memory(field: str) -> int:
    """In bytes. `getrusage` would give the peak of the parent process."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", STATUS.read_text())[0])


def compile_chain(device: lc.Device, statements: int) -> float:
    """The seconds until a kernel of this length, with a branch in every step, has run."""
    factors = np.linspace(1, 2, statements // STATEMENTS_IN_STEP, dtype="f4").tolist()
    steps = "".join(STEP.format(factor=factor) for factor in factors)
    kernel = kernel_from(f"total = x[i]\n{steps}\ny[i] = total")
    values, limits = uniform(1, 0.5, 1, 64), np.resize(np.float32([-10, 10]), 64)
    x, y = device.from_numpy(values), device.from_numpy(limits)
    start = time.perf_counter()
    device.run(kernel(x, y).dispatch(len(y)))
    seconds = time.perf_counter() - start
    total = values
    for factor in factors:
        total = total * 0.5 + values * factor
        total -= values * (total > limits)
    Tolerance(1e-5).check(y.numpy(), total, f"{statements} statements")
    return seconds


def compile_gradient(target: str, lines: int) -> float:
    """The seconds until the derivative of a function of so many lines has run."""
    device, names = lc.Device(target), {"lc": lc}
    compile_chain(device, STATEMENTS_IN_STEP)
    exec("def f(x):\n" + "".join(f" x = lc.sin(x) + {n}\n" for n in range(lines)) + " return x", names)
    slope, values = lc.grad(names["f"]), device.create_buffer(lc.f64, 64)

    @lc.kernel
    def slopes(values: Any) -> None:
        values[lc.dispatch_id().x] = slope(values[lc.dispatch_id().x])

    start = time.perf_counter()
    device.run(slopes(values).dispatch(len(values)))
    return time.perf_counter() - start


def compile_unrolled(target: str, passes: int) -> float:
    """The same for an unrolled loop that each pass may leave."""
    device = lc.Device(target)
    compile_chain(device, STATEMENTS_IN_STEP)
    values = device.create_buffer(lc.f32, 64)

    @lc.kernel
    def unrolled(values: Any) -> None:
        i = lc.dispatch_id().x
        for n in lc.comptime(range(passes)):
            values[i] = values[i] * 0.5 + n
            if values[i] > 1000:
                break

    start = time.perf_counter()
    device.run(unrolled(values).dispatch(len(values)))
    return time.perf_counter() - start


def launches_beside_others() -> list[float]:
    """The seconds for 1,000 short launches on all threads and on one, while a process spins on each core."""
    run, threads = whole_calls(lc.Device("cpu"), np.ones(1 << 17, "f4")), numba.get_num_threads()

    def on(count: int) -> Run:
        return Run(lambda: run.repeat(1000), reset=lambda: numba.set_num_threads(count))

    others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(threads)]
    try:
        turns = [[take_turn(on(count), "cpu") for count in (threads, 1)] for _ in range(TURNS)]
    finally:
        for other in others:
            other.kill()
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def forget_freed_memory() -> None:
    """Or a small compilation would fit in what the allocator holds, and below an earlier peak."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # only glibc has it
        trim(0)
    STATUS.with_name("clear_refs").write_text("5")  # VmHWM starts again from VmRSS


def compiler_cost(target: str, statements: int) -> tuple[float, int]:
    """The seconds for this length, and how far memory peaks above its start. Once in a process."""
    device = lc.Device(target)
    compile_chain(device, STATEMENTS_IN_STEP)
    forget_freed_memory()
    start = memory("VmRSS")
    return compile_chain(device, statements), memory("VmHWM") - start


def memory_over_launches(target: str, launches: int) -> list[int]:
    """Resident bytes after a hundredth of them as a warm-up, and after all of them too."""
    run, resident = whole_calls(lc.Device(target), np.ones(64, "f4")), []
    for count in launches // 100, launches:
        run.repeat(count)
        resident.append(memory("VmRSS"))
    Tolerance(0).check(run.result(), np.full(64, 2 * (launches // 100 + launches)), "the sum of all launches")
    return resident
