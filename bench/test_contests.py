"""The two versions of a contest take turns, and the best time of each counts."""

import importlib.util
import time

import pytest

import luisa_lang as lc
from bench.contests import CONTESTS, checked

TURNS = 15
CASES = [(target, name) for target in ("cpu", "cuda") for name in CONTESTS if target in CONTESTS[name].sizes]


@pytest.mark.parametrize(("target", "name"), CASES)
def test_contest(benchmark, comparison, target, name):
    contest = CONTESTS[name]
    try:
        device = lc.Device(target)
    except lc.CudaUnavailable as error:
        comparison.missing[target] = str(error)
        pytest.skip(str(error))
    if contest.rival in ("CuPy", "CUDA C") and not importlib.util.find_spec("cupy"):
        comparison.contests.append({"target": target, "name": name, "rival": contest.rival, "seconds": None})
        pytest.skip("CuPy is not installed")
    (ours, rival), rival_times = checked(contest, device, contest.sizes[target]), []

    def rivals_turn():
        start = time.perf_counter()
        rival.repeat(1)
        rival_times.append(time.perf_counter() - start)

    benchmark.pedantic(lambda: ours.repeat(1), setup=rivals_turn, rounds=TURNS)
    if benchmark.enabled:
        seconds = [benchmark.stats["min"], min(rival_times)]
        comparison.contests.append(
            {"target": target, "name": name, "rival": contest.rival, "seconds": seconds}
        )
