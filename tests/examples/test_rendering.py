"""The renderer of scene files conserves light, and the texture of a ball can be recovered."""

import sys

import numpy as np
import pytest

import luisa_lang as lc
from examples import recover_texture, render

pytestmark = pytest.mark.no_ptx


def test_surfaces_under_an_even_sky(compiled_device):
    """A convex surface sees only the sky, so it shows its own albedo."""
    white, shapes = np.ones(3), render.still_life
    materials = [
        lc.Material(base_color=np.array([0.8, 0.4, 0.1]), ior=1),
        lc.Material(base_color=white, transmission=1),
        lc.Material(base_color=white, metallic=1, roughness=0.05),
        lc.Material(base_color=0 * white, ior=1, emission=np.array([0, 2, 0])),
    ]
    meshes = [shapes.patch(shapes.ball, 24, 48, material) for material in materials]
    scene = lc.Scene(meshes, [(k, np.asarray(lc.translation((500 * k, 0, 0)))) for k in range(4)])
    world = render.World(compiled_device, scene, np.ones((8, 16, 3)))
    for k, expected in enumerate([(0.8, 0.4, 0.1), white, white, (0, 2, 0)]):
        image, camera = (
            compiled_device.create_buffer(lc.float3, (16, 16)),
            render.Camera.looking((500 * k, 0, 5), (500 * k, 0, 0), 10),
        )
        render.render(world, camera, image, range(64))
        np.testing.assert_allclose(image.numpy().mean((0, 1)), expected, 0.02, 0.005)


def test_a_metal_map_may_have_a_single_column(compiled_device):
    column = np.uint8([[[0, 0, 0, 255]], [[0, 255, 255, 255]]])
    material = lc.Material(metallic=1, metallic_roughness_texture=column)
    finish = sys.modules[render.World.__module__].Finish(compiled_device, material, {})
    assert [finish.at(lc.float2(0.5, v), 1, True).metallic for v in (0.25, 0.75)] == [0, 1]


@pytest.mark.exhaustive
def test_a_file_is_rendered(tmp_path, monkeypatch):
    pytest.importorskip("OpenImageIO")
    (tmp_path / "a.obj").write_text("v -1 -1 0\nv 1 -1 0\nv 0 1 0\nf 1 2 3\n")
    options = ["a.obj", "--size", "16", "16", "--samples", "8", "--output", "a.exr", "--sky", "sky.exr"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["render.py", *options])
    lc.write_image("sky.exr", np.full((4, 8, 3), 3.0))
    render.main()
    picture = lc.read_image("a.exr")
    assert picture[0, 0].tolist() == [3, 3, 3] and 1.5 < picture[7:10, 7:9].mean() < 2.9


def test_a_texture_is_recovered(compiled_device):
    truth = recover_texture.planet(8)
    _, found = recover_texture.recover(compiled_device, truth, range(60), side=32)
    assert np.abs(found - truth)[1:-1].mean() < 0.02
