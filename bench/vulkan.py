"""The workloads on Vulkan, beside our own CUDA back end or Taichi's Vulkan on the same GPU."""

import importlib

import luisa_lang as lc
from bench.run import check
from bench.timing import TURNS, take_turn
from bench.workloads import WORKLOADS


def beside(rival: str, name: str, size: int, launches: int = 10) -> list[float]:
    """The best time of one launch, for ours and for theirs."""
    workload = WORKLOADS[name]
    inputs = workload.inputs(size)
    runs = {"Vulkan": workload.with_luisa(lc.Device("vulkan"), *inputs)}
    if rival == "CUDA":
        runs[rival] = workload.with_luisa(lc.Device("cuda"), *inputs)
    else:
        runs[rival] = getattr(importlib.import_module("bench.rivals.taichi_vulkan"), name)(*inputs)
    check(workload, inputs, runs)
    rounds = [[take_turn(run, "cuda", launches) for run in runs.values()] for _ in range(TURNS)]
    return [min(times) / launches for times in zip(*rounds, strict=True)]
