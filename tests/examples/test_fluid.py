"""The particle fluid stays out of its ring, and its command line."""

import sys

import numpy as np
import pytest
from PIL import Image
from scipy.spatial import cKDTree

from examples import fluid

SIDE = 10


@pytest.mark.exhaustive
def test_the_water_flows_around_the_ring_and_keeps_its_volume(compiled_device):
    water, gaps = fluid.Fluid(compiled_device, SIDE), []
    for _ in range(300):
        water.step()
        x, y, z = (water.positions.numpy() / SIDE - (1.5, 0.6, 1)).T
        from_circle = np.hypot(np.hypot(0.94 * x + 0.34 * y, z) - 0.55, 0.94 * y - 0.34 * x)
        gaps.append((from_circle.min() - 0.2) * SIDE)
    assert min(gaps) == pytest.approx(fluid.SIZE, abs=0.05)
    positions = water.positions.numpy()
    assert np.median(positions[:, 1]) < 2
    assert 0.8 < np.median(cKDTree(positions).query(positions, 2)[0][:, 1]) < 1.2


@pytest.mark.exhaustive
def test_it_writes_a_moving_picture(monkeypatch, tmp_path):
    monkeypatch.setattr(
        sys, "argv", ["", "--side=6", "--frames=3", "--width=64", f"--output={tmp_path / 'out.gif'}"]
    )
    fluid.main()
    with Image.open(tmp_path / "out.gif") as picture:
        assert picture.size == (64, 48) and picture.n_frames > 1
