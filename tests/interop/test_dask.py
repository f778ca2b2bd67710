"""Kernels on a Dask cluster of worker processes, which listens on the loopback address only."""

import subprocess
import sys

import numpy as np
import pytest

from tests.support.notebook import EXPECTED, notebook
from tests.support.scripts import ENVIRONMENT, ROOT

pytest.importorskip("distributed")

from examples import heat_dask

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", ENVIRONMENT["PYTHONPATH"])
        with heat_dask.connect(None, workers=2) as client:
            yield client


def run_example(*arguments):
    command = [sys.executable, "-B", ROOT / "examples" / "heat_dask.py", *map(str, arguments)]
    return subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=200)


def test_one_process_computes_the_stencil(device):
    plate = np.random.default_rng(1).random((5, 7), "f4")
    expected = plate.copy()
    for _ in range(3):
        around = expected[:-2, 1:-1] + expected[2:, 1:-1] + expected[1:-1, :-2] + expected[1:-1, 2:]
        expected[1:-1, 1:-1] += heat_dask.RATE * (around - 4 * expected[1:-1, 1:-1])
    np.testing.assert_allclose(heat_dask.advance(plate, 3, device.name), expected, rtol=1e-5)


@pytest.mark.parametrize("is_own_cluster", [True, False])
def test_the_example_gives_what_one_process_gives(client, tmp_path, is_own_cluster):
    where = ["--workers", 2] if is_own_cluster else ["--scheduler", client.scheduler.address]
    sizes = ["--size", 100, "--chunk", 48, "--steps", 12, "--halo", 5]  # nothing divides anything
    run = run_example(*where, *sizes, "--output", tmp_path / "plate.npy")
    assert run.returncode == 0, run.stderr
    expected = heat_dask.advance(heat_dask.hot_spots(100), 12, "cpu")
    np.testing.assert_array_equal(np.load(tmp_path / "plate.npy"), expected)


def test_the_example_refuses_a_halo_wider_than_a_chunk():
    assert "--halo cannot be more than" in run_example("--chunk", 4, "--halo", 5).stderr


def test_the_local_cluster_is_private(client):
    def addresses(dask_scheduler=None, dask_worker=None):
        server = dask_scheduler or dask_worker
        return [server.listen_address, *(s.getsockname()[0] for s in server.http_server._sockets.values())]

    for found in (client.run_on_scheduler(addresses), *client.run(addresses).values()):
        assert all("127.0.0.1" in address for address in found), found


def test_a_worker_compiles_a_notebooks_kernel_once(client):
    cells = notebook()
    results = client.gather([client.submit(cells["task"], pure=False) for _ in range(24)])
    assert [values for values, _ in results] == [EXPECTED] * 24
    assert 1 <= sum(instantiations for _, instantiations in results) <= 2  # there are two workers


def test_a_fault_comes_back(client):
    cells = notebook(
        """
        @lc.kernel
        def overrun(values):
            values[lc.dispatch_id().x] = 1
        """
    )
    overrun, lc = cells["overrun"], cells["lc"]
    with pytest.raises(IndexError, match="index 2 is out of range for length 2"):
        client.submit(lambda: lc.Device("cpu").run(overrun(np.zeros(2)).dispatch(3))).result()
