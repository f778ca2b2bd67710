"""The ray tracer's classes give the same picture in CPython and in a kernel."""

import sys

import numpy as np
from PIL import Image

import luisa_lang as lc
from examples import ray_tracer


def test_the_kernel_draws_what_cpython_draws(compiled_device, settings):
    settings(fuse_multiply_add=False)  # or rounding puts the odd ray on the other side of a tile's edge
    scene, height, width = ray_tracer.make_scene(), 20, 30
    image = compiled_device.create_buffer(lc.double3, (height, width))
    compiled_device.run(ray_tracer.render(image, scene).dispatch(width, height))
    expected = [[ray_tracer.pixel(scene, x, y, width, height) for x in range(width)] for y in range(height)]
    assert np.ptp(expected) > 0.5
    np.testing.assert_allclose(image.numpy(), expected, atol=1e-6)


def test_the_script_writes_a_picture(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["ray_tracer.py", "--size=8", "--device=cpu"])
    ray_tracer.main()
    with Image.open("ray_tracer.png") as written:
        assert (written.mode, written.size) == ("RGB", (12, 8))
