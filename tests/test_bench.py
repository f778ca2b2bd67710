"""The benchmark's kernels, its check and its table. Nothing is timed."""

import dataclasses
import json

import numpy as np
import pytest

import luisa_lang as lc
from bench.comparison import Comparison, lines
from bench.contests import CONTESTS, checked
from bench.run import check
from bench.workloads import WORKLOADS

each_workload = pytest.mark.parametrize("workload", WORKLOADS.values(), ids=WORKLOADS)


@each_workload
def test_a_workload_matches_numpy(compiled_device, workload):
    inputs = workload.inputs(workload.SIZES["tiny"])
    check(workload, inputs, {"ours": workload.with_luisa(compiled_device, *inputs)})


@each_workload
def test_the_cuda_jit_version_matches_numpy(gpu, workload):
    inputs = workload.inputs(workload.SIZES["tiny"])
    check(workload, inputs, {"cuda.jit": workload.with_cuda_jit(*inputs)})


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


def test_the_table_has_best_times_ratios_and_what_is_missing():
    comparison, cpu = Comparison(), lc.Device("cpu")
    comparison.describe("cpu", cpu)
    for workload, version, seconds in [
        ("first", "luisa-lang", 0.001),
        ("first", "luisa-lang", 0.003),
        ("first", "Numba", 0.008),
        ("second", "luisa-lang", 0.004),
        ("second", "Numba", 0.002),
        ("third", "luisa-lang", 0.005),
    ]:
        comparison.record("cpu", workload, 64, version, seconds)
    comparison.missing["cuda"] = "No GPU."
    table = [" ".join(line.split()) for line in lines(json.loads(json.dumps(comparison.summary())))]
    assert table[0] == f"cpu: {cpu.description}"
    assert table[3:] == [
        "first 64 1.000 8.000 8.00x",
        "second 64 4.000 2.000 0.50x",
        "third 64 5.000 missing",
        "geometric mean 2.00x",
        "",
        "cuda: missing. No GPU.",
        "",
    ]


@pytest.mark.parametrize("name", [name for name, contest in CONTESTS.items() if "tiny" in contest.sizes])
def test_both_versions_of_a_contest_match_numpy(compiled_device, name):
    assert len(checked(CONTESTS[name], compiled_device, CONTESTS[name].sizes["tiny"])) == 2
