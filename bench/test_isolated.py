"""Narrower instructions, a large kernel's compile time, and growth, each in a fresh process."""

import llvmlite.binding as llvm
import pytest

from bench import isolated as measure
from bench.comparison import Row
from bench.timing import in_fresh_process
from bench.workloads import WORKLOADS

STATEMENTS, LAUNCHES = 150, 1_000_000
GROWING = {"lines under `lc.grad`": measure.compile_gradient, "unrolled passes": measure.compile_unrolled}
HASWELL = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c,+bmi,+bmi2"}

each_target = pytest.mark.parametrize("target", ["cpu", "cuda"])
reads_memory = pytest.mark.skipif(not measure.STATUS.exists(), reason="memory is read from Linux's /proc")


@pytest.mark.skipif(
    not llvm.get_host_cpu_features().get("avx512f"), reason="there is no AVX-512 to leave out"
)
@pytest.mark.parametrize(("target", "instructions"), [("cpu", "native"), ("cpu", "AVX2")])
def test_avx2(open_device, isolated, record, monkeypatch, target, instructions):
    open_device(target)
    if instructions == "AVX2":
        for variable, value in HASWELL.items():
            monkeypatch.setenv(variable, value)
        for registers in in_fresh_process(measure.vector_registers):
            assert registers - {"xmm"} == {"ymm"}
    for name, seconds in isolated(measure.five_beside_numba).items():
        record(
            Row("avx2", target, f"{name}, {instructions}", "Numba", WORKLOADS[name].SIZES[target]), *seconds
        )


@pytest.mark.parametrize(("target", "name"), [("cpu", "path_tracer")])
def test_compiling(open_device, isolated, record, target, name):
    open_device(target)
    row = Row("compiling", target, name, "Numba", WORKLOADS[name].SIZES["tiny"])
    record(row, *isolated(measure.compile_times, name))


@reads_memory
@each_target
def test_growth_of_a_kernel(open_device, isolated, record, target):
    open_device(target)
    short = in_fresh_process(measure.compiler_cost, target, STATEMENTS)
    seconds, peaks = zip(short, isolated(measure.compiler_cost, target, 10 * STATEMENTS), strict=True)
    record(Row("growth-time", target, "generated kernel", "ten times as long", STATEMENTS), *seconds)
    record(Row("growth-memory", target, "generated kernel", "ten times as long", STATEMENTS), *peaks)


@each_target
@pytest.mark.parametrize("name", GROWING)
def test_growth_of_other_code(open_device, isolated, record, target, name):
    open_device(target)
    seconds = in_fresh_process(GROWING[name], target, 50), isolated(GROWING[name], target, 500)
    record(Row("growth-time", target, name, "ten times as long", 50), *seconds)


@pytest.mark.parametrize("target", ["cpu"])
def test_a_busy_machine(open_device, isolated, record, target):
    open_device(target)
    row = Row("cliffs", target, "short launches on a busy machine", "one thread", 1000)
    record(row, *isolated(measure.launches_beside_others))


@reads_memory
@each_target
def test_growth_over_launches(open_device, isolated, record, target):
    open_device(target)
    row = Row("launch-memory", target, "whole calls", "after", LAUNCHES)
    record(row, *isolated(measure.memory_over_launches, target, LAUNCHES))
