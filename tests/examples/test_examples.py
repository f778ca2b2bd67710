"""The path tracer: one picture on every device, a plausible one, and its command line."""

import functools
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import luisa_lang as lc
from examples import path_tracer

RED, GREEN, BLUE = range(3)


@functools.cache
def render(device_name, size, samples):
    return path_tracer.render(lc.Device(device_name), size, samples)


def share_of_equal_pixels(image, other):
    """Each device draws the same random numbers, but rounding can send a rare path another way."""
    return np.isclose(image, other, rtol=1e-2, atol=1e-4).all(axis=-1).mean()


def test_compiled_code_draws_what_cpython_draws(compiled_device):
    expected = render("python", 6, 2)
    assert expected.any(axis=-1).mean() > 0.8
    assert share_of_equal_pixels(render(compiled_device.name, 6, 2), expected) > 0.9


def test_the_gpu_draws_what_the_cpu_draws(gpu):
    image, expected = render(gpu.name, 64, 64), render("cpu", 64, 64)
    assert share_of_equal_pixels(image, expected) > 0.95
    np.testing.assert_allclose(image.mean(axis=(0, 1)), expected.mean(axis=(0, 1)), rtol=5e-3)


@pytest.fixture
def picture(compiled_device):
    return render(compiled_device.name, 64, 64)


def color(region):
    """The median, which the odd bright sample of a caustic does not move."""
    return np.median(region, axis=(0, 1))


def test_radiance_is_finite_and_never_negative(picture):
    assert picture.shape == (64, 64, 3)
    assert np.isfinite(picture).all() and picture.min() >= 0


def test_the_left_wall_is_red_and_the_right_is_green(picture):
    left, right = color(picture[20:40, 2:10]), color(picture[20:40, -10:-2])
    assert left[RED] > 5 * max(left[GREEN], left[BLUE]) > 0
    assert right[GREEN] > 2 * max(right[RED], right[BLUE]) > 0


def test_the_light_shows_its_own_radiance_and_nothing_is_brighter(picture):
    emitted = np.asarray(path_tracer.cornell_box(lc.Device("cpu")).light.material.color)
    np.testing.assert_allclose(color(picture[7:10, 28:36]), emitted, rtol=1e-5)
    assert (picture <= emitted * 1.001).all()


def test_the_walls_tint_the_ceiling_which_gets_only_reflected_light(picture):
    left, right = color(picture[2:10, 12:20]), color(picture[2:10, -20:-12])
    assert left[RED] / left[GREEN] > 1.2 * right[RED] / right[GREEN]
    assert 0 < left.sum() < color(picture[18:26, 28:36]).sum() / 2


def test_the_mirror_reflects_both_walls(picture):
    left, right = color(picture[44:48, 15:18]), color(picture[44:47, 25:27])
    assert left[RED] > 3 * left[GREEN] and right[GREEN] > 2 * right[RED]


def test_the_glass_focuses_light_on_the_floor(picture):
    assert color(picture[59:61, 41:46]).sum() > 3 * color(picture[59:61, 26:31]).sum()


def test_a_last_short_pass_has_its_true_weight(compiled_device, monkeypatch):
    in_two_passes = path_tracer.render(compiled_device, 16, 19)
    monkeypatch.setattr(path_tracer, "SAMPLES_PER_PASS", 1)
    one_by_one = path_tracer.render(compiled_device, 16, 19)
    np.testing.assert_allclose(in_two_passes, one_by_one, rtol=1e-4)


def test_the_script_writes_a_png(compiled_device, tmp_path, monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath), prepend=os.pathsep)
    options = [f"--device={compiled_device.name}", "--size=32", "--samples=20", "--output=box.png"]
    done = subprocess.run(
        [sys.executable, path_tracer.__file__, *options], cwd=tmp_path, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout == "Wrote box.png\n" and "20/20" in done.stderr
    with Image.open(tmp_path / "box.png") as written:
        assert (written.format, written.mode, written.size) == ("PNG", "RGB", (32, 32))
        linear = (np.asarray(written) / 255) ** 2.2
    np.testing.assert_allclose(linear, render(compiled_device.name, 32, 20).clip(0, 1), atol=0.005)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--size=0", "--size: must be at least 1"),
        ("--samples=-3", "--samples: must be at least 1"),
        ("--size=big", "--size: invalid positive value: 'big'"),
        ("--device=opencl", 'the devices are "cpu", "cuda"'),
        ("--device=cuda:99", "cuda"),
        ("--output=nowhere/box.png", "nowhere/box.png"),
        ("--output=.", "'.'"),
    ],
)
def test_a_bad_option_is_refused_before_rendering(option, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["path_tracer.py", "--size=4", "--samples=1", option])
    with pytest.raises(SystemExit) as stop:
        path_tracer.main()
    printed = capsys.readouterr().err
    assert stop.value.code == 2 and printed.startswith("usage:")
    assert message in printed.splitlines()[-1].lower()
    assert not list(tmp_path.iterdir())
