"""Collects the comparison, prints it, and saves it with `--summary=FILE` or `--benchmark-json=FILE`."""

import dataclasses
from pathlib import Path

import pytest

import luisa_lang as lc
from bench.arrays import ARRAY_PROGRAMS
from bench.comparison import Comparison
from bench.dropin import PROGRAMS
from bench.tables import lines
from bench.timing import TURNS, begin_turn, in_fresh_process, take_turn, turn_off_disk_cache
from bench.workloads import WORKLOADS

SECTIONS = {name: [x.section("njit"), x.section("jit"), "first-call"] for name, x in PROGRAMS.items()}
SECTIONS |= {name: [*SECTIONS.get(name, []), "arrays"] for name in ARRAY_PROGRAMS}
COMPARISON = Comparison.begin(list(WORKLOADS), SECTIONS)
turn_off_disk_cache()


def pytest_addoption(parser):
    parser.addoption("--summary", type=Path, metavar="FILE", help="save the results for bench.report")


@pytest.fixture(scope="session")
def open_device():
    def open_or_skip(target):
        try:
            device = lc.Device(target)
        except lc.CudaUnavailable as error:
            COMPARISON.hardware[target] = None
            pytest.skip(str(error))
        COMPARISON.hardware[target] = device.description
        return device

    return open_or_skip


@pytest.fixture
def record(pytestconfig):
    """`record(row, ours, theirs)`, or `record(row)` if the rival is missing."""

    def add(row, *figures):
        rounded = {
            side: float(f"{figure:.5g}") for side, figure in zip(("ours", "theirs"), figures, strict=False)
        }
        COMPARISON.rows.append(dataclasses.replace(row, **rounded))
        if path := pytestconfig.getoption("summary"):
            COMPARISON.save(path)  # each time, so that a run which is cut short leaves what it has
        if not figures:
            pytest.skip(f"{row.rival} is missing")

    return add


@pytest.fixture
def race(benchmark, record):
    """Two versions take turns, and the best time of each is recorded."""

    def run(row, ours, rival, launches=1, turns=TURNS):
        rival_times = []

        def rivals_turn():
            rival_times.append(take_turn(rival, row.target, launches))
            begin_turn(ours, row.target)

        benchmark.pedantic(ours.repeat, (launches,), setup=rivals_turn, rounds=turns)
        if benchmark.enabled:
            record(row, benchmark.stats["min"] / launches, min(rival_times) / launches)

    return run


@pytest.fixture
def isolated(benchmark):
    """Calls a function in a fresh process. pytest-benchmark saves no file unless it has run something."""
    return lambda *call: benchmark.pedantic(in_fresh_process, call)


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("luisa-lang beside its peers")
    for line in lines(COMPARISON):
        terminalreporter.write_line(line)


def pytest_benchmark_update_json(output_json):
    output_json["comparison"] = COMPARISON.summary()
