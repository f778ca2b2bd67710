"""The smoke against its undecorated self, and its command line."""

import sys

import numpy as np
import pytest
from PIL import Image

import luisa_lang as lc
from examples import smoke

SIDE, STEPS = 32, 30


def test_compiled_smoke_rises_as_in_numpy(compiled_device):
    (air, pressure), (still, expected_pressure) = smoke.still_air(SIDE), smoke.still_air(SIDE)
    expected = smoke.advance.py_func(still, expected_pressure, STEPS)
    actual = lc.jit(smoke.advance.py_func, device=compiled_device)(air, pressure, STEPS)
    assert expected[smoke.V].min() < -0.01 and actual.dtype == expected.dtype
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    np.testing.assert_allclose(pressure, expected_pressure, atol=1e-5)


def test_the_pressure_stops_a_flow_from_spreading():
    y, x = np.indices((SIDE, SIDE), np.float32) - SIDE // 2
    u, v = np.exp(-(x**2 + y**2) / 16) * (x, y)

    def spreading():
        return abs(np.gradient(u, axis=1) + np.gradient(v, axis=0)).max()

    before = spreading()
    smoke.project(u, v, np.zeros_like(u))
    assert spreading() < before / 4


def test_it_writes_a_moving_picture(monkeypatch, tmp_path):
    options = ["--device=python", f"--side={SIDE}", "--frames=3", f"--output={tmp_path / 'out.gif'}"]
    monkeypatch.setattr(sys, "argv", ["", *options])
    smoke.main()
    with Image.open(tmp_path / "out.gif") as picture:
        assert picture.size == (SIDE, SIDE) and picture.n_frames > 1


def test_a_tiny_grid_is_refused(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", "--side=1"])
    with pytest.raises(SystemExit):
        smoke.main()
    assert "--side must be at least 4" in capsys.readouterr().err
