"""The benchmark's table and its contests. Nothing is timed."""

import json

import pytest

import luisa_lang as lc
from bench.comparison import Comparison, lines
from bench.contests import CONTESTS, checked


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
