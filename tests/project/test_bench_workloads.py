"""The benchmark's workloads and the check of their results. Nothing is timed."""

import dataclasses

import numpy as np
import pytest

import luisa_lang as lc
from bench.run import check
from bench.workloads import WORKLOADS

each_workload = pytest.mark.parametrize("workload", WORKLOADS.values(), ids=WORKLOADS)


@each_workload
@pytest.mark.slow
def test_a_workload_matches_numpy(compiled_device, workload):
    inputs = workload.inputs(workload.SIZES["tiny"])
    check(workload, inputs, {"ours": workload.with_luisa(compiled_device, *inputs)})


@each_workload
def test_the_cuda_jit_version_matches_numpy(gpu, workload):
    inputs = workload.inputs(workload.SIZES["tiny"])
    check(workload, inputs, {"cuda.jit": workload.with_cuda_jit(*inputs)})


@each_workload
def test_the_cuda_c_version_matches_numpy(gpu, workload):
    pytest.importorskip("cupy")
    inputs = workload.inputs(workload.SIZES["tiny"])
    check(workload, inputs, {"CUDA C": workload.with_cuda_c(*inputs)})


@each_workload
@pytest.mark.parametrize("spoil", [lambda r: r * 1.01, lambda r: r * np.nan, lambda r: np.roll(r, 1, axis=0)])
def test_the_check_refuses_a_wrong_result(workload, spoil):
    inputs = workload.inputs(workload.SIZES["tiny"])
    run = workload.with_luisa(lc.Device("cpu"), *inputs)
    with pytest.raises(AssertionError, match="spoilt against NumPy"):
        check(workload, inputs, {"spoilt": dataclasses.replace(run, result=lambda: spoil(run.result()))})


def test_the_check_compares_versions_outside_its_sample():
    saxpy, cpu = WORKLOADS["saxpy"], lc.Device("cpu")
    x, y, a = saxpy.inputs(1000)
    runs = {
        "right": saxpy.with_luisa(cpu, x, y, a),
        "short": saxpy.with_luisa(cpu, np.append(x[:-1], x[0]), y, a),
    }
    with pytest.raises(AssertionError, match="short against right: 1 of 1000"):
        check(saxpy, (x, y, a), runs, sampled=4)
