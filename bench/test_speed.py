"""The versions of a workload take turns, so that a busy spell of the machine does not fall on just one."""

import pytest

import luisa_lang as lc
from bench.peers import OURS, PEERS
from bench.run import check
from bench.workloads import WORKLOADS

TURNS, ROUNDS = 5, 3
LAUNCHES = {"cpu": 1, "cuda": 10}
"""For each synchronisation. A GPU's launches overlap its work, so that the kernel is timed and not Python."""


def cases():
    for target in LAUNCHES:
        for name, workload in WORKLOADS.items():
            peers = [
                peer.name for peer in PEERS if peer.target == target and hasattr(workload, peer.function)
            ]
            for turn in range(TURNS):
                for version in [OURS, *peers]:
                    yield target, name, version, turn


@pytest.fixture(scope="module")
def checked_runs(comparison):
    """Gives the versions of one workload, and lets go of the memory of the one before."""
    latest = {}

    def prepare(target, name):
        if (target, name) not in latest:
            latest.clear()
            try:
                device = lc.Device(target)
            except lc.CudaUnavailable as error:
                comparison.missing[target] = str(error)
                pytest.skip(str(error))
            comparison.describe(target, device)
            latest[target, name] = None
            latest[target, name] = set_up(device, WORKLOADS[name])
        return latest[target, name] or pytest.skip("this workload has failed its check")

    return prepare


def set_up(device, workload):
    inputs = workload.inputs(workload.SIZES[device.name])
    runs = {OURS: workload.with_luisa(device, *inputs)}
    for peer in PEERS:
        if peer.target == device.name and peer.version and hasattr(workload, peer.function):
            runs[peer.name] = getattr(workload, peer.function)(*inputs)
    check(workload, inputs, runs)
    return runs


@pytest.mark.parametrize(("target", "name", "version", "turn"), list(cases()))
def test_speed(benchmark, checked_runs, comparison, target, name, version, turn):
    run = checked_runs(target, name).get(version) or pytest.skip(f"{version} is not installed")
    size, launches = WORKLOADS[name].SIZES[target], LAUNCHES[target]
    benchmark.group = f"{target}: {name}"
    benchmark.extra_info.update(size=size, launches=launches)
    benchmark.pedantic(run.repeat, (launches,), rounds=ROUNDS)
    if benchmark.enabled:
        comparison.record(target, name, size, version, benchmark.stats["min"] / launches)
