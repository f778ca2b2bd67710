"""Prints the comparison after a run, and adds it to the file that `--benchmark-json=FILE` writes."""

import pytest

from bench.comparison import Comparison, contest_lines, lines

COMPARISON = Comparison()


@pytest.fixture(scope="session")
def comparison():
    return COMPARISON


def pytest_terminal_summary(terminalreporter):
    if summary := COMPARISON.summary():
        terminalreporter.section("best time of one launch, with checks on and fast math")
        for line in lines(summary):
            terminalreporter.write_line(line)
    if COMPARISON.contests:
        terminalreporter.section("best time of one call, with its wait for the result")
        for line in contest_lines(COMPARISON.contests):
            terminalreporter.write_line(line)


def pytest_benchmark_update_json(output_json):
    output_json["comparison"] = COMPARISON.summary()
    output_json["contests"] = COMPARISON.contests
