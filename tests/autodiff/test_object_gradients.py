"""A tape gives gradients by the numbers in objects that kernels choose at run time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest

import luisa_lang as lc


@dataclass
class Matte:
    albedo: float
    name: str = "matte"

    def reflect(self, light):
        return self.albedo**2 * light


@dataclass
class Point:
    x: float
    y: float


class Coated:
    def __init__(self, base, tint):
        self.base, self.tint, self.where = base, tint, Point(2.0, 3.0)
        self.pair, self.weights, self.count = (lc.f32(4), (5.0, 1)), [1.0, 2.0], 2

    def reflect(self, light):
        extra = self.pair[0] * self.pair[1][0] + sum(w * w for w in self.weights) * self.count
        return self.base.reflect(light) * self.tint.y + self.where.x * self.where.y + extra


@lc.kernel
def shade(materials, lights, loss):
    i = lc.dispatch_id().x
    loss[0] += materials[i % len(materials)].reflect(lights[i])


def recorded(device, *lists, **options):
    lights, loss = device.from_numpy([1.0, 10.0, 100.0]), device.create_buffer(lc.f64, 1)
    with lc.Tape(**options) as tape:
        for materials in lists:
            device.run(shade(materials, lights, loss).dispatch(3))
    return tape, loss, lights


@pytest.mark.parametrize("checkpoints", [False, True])
def test_every_sort_of_number(compiled_device, checkpoints):
    matte = Matte(0.5)
    materials = [matte, Coated(matte, lc.float3(1, 2, 3))]
    tape, loss, lights = recorded(compiled_device, materials, checkpoints=checkpoints)
    (first, second), by_lights = tape.gradient(loss, [materials, lights])
    assert first == Matte(101 + 2 * 10, None) and second.base is first
    assert [*second.tint] == [0, 2.5, 0] and second.where == Point(3, 2)
    assert (second.pair, second.weights, second.count) == ((5, (4, None)), [4, 8], None)
    assert by_lights.numpy().tolist() == [0.25, 0.5, 0.25]
    assert tape.gradient(loss, lights).numpy().tolist() == [0.25, 0.5, 0.25]
    assert tape.gradient(loss, matte).albedo == 121


def test_equal_objects_are_told_apart_and_tables_add_up(compiled_device):
    a, b, c = (Matte(0.5) for _ in range(3))
    tape, loss, _ = recorded(compiled_device, [a, b], [b, c], [a, b])
    assert [x.albedo for x in tape.gradient(loss, [a, b, c])] == [202, 121, 10]


def test_a_global_list_with_textures(compiled_device):
    @dataclass
    class Textured:
        gain: Any
        texture: Any

    materials = [
        Textured(np.float32(k + 2), lc.Texture2D(compiled_device, np.full((1, 1), k + 7.0))) for k in range(2)
    ]

    @lc.kernel
    def add_up(loss):
        material = materials[lc.dispatch_id().x]
        loss[0] += material.gain * material.texture.sample((0.5, 0.5))

    loss = compiled_device.create_buffer(lc.f32, 1)
    with lc.Tape() as tape:
        compiled_device.run(add_up(loss).dispatch(2))
    found = tape.gradient(loss, materials)
    assert [(x.gain, x.texture.numpy().item()) for x in found] == [(7, 2), (8, 3)]


@pytest.mark.parametrize("is_captured", [False, True])
def test_a_number_that_is_also_a_constant_is_an_error(compiled_device, is_captured):
    materials = [Matte(0.5), Matte(0.25)]

    @lc.kernel
    def penalise(given, loss):
        loss[0] += (materials[1] if given is None else given).albedo

    lights, loss = compiled_device.from_numpy([1.0, 1.0]), compiled_device.create_buffer(lc.f64, 1)
    with lc.Tape() as tape:
        compiled_device.run(shade(materials, lights, loss).dispatch(2))
        compiled_device.run(penalise(None if is_captured else materials[1], loss).dispatch(1))
    with pytest.raises(ValueError, match=r"read source\[1\].albedo as a constant"):
        tape.gradient(loss, materials)
    assert tape.gradient(loss, materials[0]).albedo == 1


def test_an_object_that_no_kernel_has_used(compiled_device):
    tape, loss, _ = recorded(compiled_device, [Matte(0.5)])
    with pytest.raises(ValueError, match=r"has used source\.albedo"):
        tape.gradient(loss, Matte(0.5))
    assert tape.gradient(loss, Matte(0.5), allow_unused=True).albedo == 0
