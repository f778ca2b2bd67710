"""Each workload against each peer, against itself without checks, and against itself on one thread."""

import dataclasses

import numba
import pytest

from bench.comparison import Row
from bench.peers import OURS, PEERS
from bench.run import check
from bench.workloads import WORKLOADS

LAUNCHES = {"cpu": 1, "cuda": 10}
"""For each synchronisation. A GPU's launches overlap its work, so that the kernel is timed and not Python."""
SCALED = ("mandelbrot", "path_tracer")
PEER_NAMED = {peer.name: peer for peer in PEERS}


def cases():
    for target in LAUNCHES:
        for name, workload in WORKLOADS.items():
            for peer in PEERS:
                if peer.target == target and peer.has(workload):
                    yield "speed", target, name, peer.name
            yield "checks", target, name, "unchecked"
            if target == "cpu" and name in SCALED:
                yield "scaling", target, name, "one thread"


def on_one_thread(run):
    def launch():
        threads = numba.get_num_threads()
        numba.set_num_threads(1)
        try:
            run.launch()
        finally:
            numba.set_num_threads(threads)

    return dataclasses.replace(run, launch=launch)


def set_up(device, workload, rivals):
    inputs = workload.inputs(workload.SIZES[device.name])
    runs = {OURS: workload.with_luisa(device, *inputs)}
    for rival in rivals:
        if rival == "unchecked":
            runs[rival] = workload.with_luisa(device, *inputs, checked=False)
        elif rival == "one thread":
            runs[rival] = on_one_thread(workload.with_luisa(device, *inputs))
        elif PEER_NAMED[rival].version:
            runs[rival] = PEER_NAMED[rival].set_up(workload, inputs)
    check(workload, inputs, runs)
    return runs


@pytest.fixture(scope="module")
def checked_runs(request, open_device):
    """Gives the selected versions of one workload, and lets go of the memory of the one before."""
    selected = [item.callspec.params for item in request.session.items if item.module is request.module]
    latest = {}

    def prepare(target, name):
        device = open_device(target)
        if (target, name) not in latest:
            latest.clear()
            latest[target, name] = None
            rivals = [case["rival"] for case in selected if (case["target"], case["name"]) == (target, name)]
            latest[target, name] = set_up(device, WORKLOADS[name], rivals)
        return latest[target, name] or pytest.skip("this workload has failed its check")

    yield prepare
    latest.clear()


@pytest.mark.parametrize(("section", "target", "name", "rival"), list(cases()))
def test_workload(checked_runs, race, record, section, target, name, rival):
    runs = checked_runs(target, name)
    note = getattr(runs.get(rival), "choice", "")
    row = Row(section, target, name, rival, WORKLOADS[name].SIZES[target], note=note)
    if rival not in runs:
        record(row)
    race(row, runs[OURS], runs[rival], LAUNCHES[target])
