"""The scene that `render.py` shows without a file: a golden knot and two glass balls in a spiral of beads."""

import colorsys
import math
from typing import Any

import numpy as np

import luisa_lang as lc

EYE, TARGET = (0.0, 3.3, 10.0), (0.0, 1.25, 0.0)


def unit(vectors: Any) -> Any:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def patch(shape: Any, rows: int, columns: int, material: lc.Material) -> lc.SceneMesh:
    """`shape` gives the points and normals for two coordinates from 0 to 1."""
    v, u = np.meshgrid(np.linspace(0, 1, rows + 1), np.linspace(0, 1, columns + 1), indexing="ij")
    at = np.arange(u.size).reshape(u.shape)
    quads = np.stack([at[:-1, :-1], at[:-1, 1:], at[1:, 1:], at[1:, :-1]], -1).reshape(-1, 4)
    points, normals = (np.float32(x).reshape(-1, 3) for x in shape(u, v))
    uvs = np.stack([u, v], -1).reshape(-1, 2)
    return lc.SceneMesh(points, quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3), normals, uvs, None, material)


def ball(u: Any, v: Any) -> tuple[Any, Any]:
    around, polar = u * math.tau, v * math.pi
    points = np.stack([np.sin(polar) * np.cos(around), np.cos(polar), np.sin(polar) * np.sin(around)], -1)
    return points, points


def knot(u: Any, v: Any) -> tuple[Any, Any]:
    def centre(s: Any) -> Any:
        return np.stack([np.sin(s) + 2 * np.sin(2 * s), np.cos(s) - 2 * np.cos(2 * s), -np.sin(3 * s)], -1)

    along, around = v * math.tau, u[..., None] * math.tau
    forward = unit(centre(along + 1e-4) - centre(along - 1e-4))
    side = unit(np.cross(forward, (0, 0, 1)))
    normals = side * np.cos(around) + np.cross(forward, side) * np.sin(around)
    return centre(along) + 0.62 * normals, normals


@lc.kernel
def paint_marble(texels: Any) -> None:
    """Four tiles, light and dark, with veins."""
    at = lc.dispatch_id().xy
    uv, tile = (at + 0.5) / lc.dispatch_size().xy, 2 * at // lc.dispatch_size().xy
    point = lc.float3(5 * uv, 7.3 * (tile.x + 2 * tile.y))
    swirl = sum(lc.noise(point * 2**octave) / 1.9**octave for octave in lc.comptime(range(5)))
    vein = lc.exp(-5 * abs(lc.sin(4 * (uv.x + 2 * uv.y) + 4 * swirl)))
    light, dark = (
        lc.lerp(lc.float3(0.62, 0.6, 0.56), 0.3, vein),
        lc.lerp(lc.float3(0.015, 0.03, 0.04), 0.12, vein),
    )
    texels[at.y, at.x] = lc.float4(light if tile.x == tile.y else dark, 1)


def floor(texels: Any, tiles: int = 30) -> lc.SceneMesh:
    corners = np.float32([[-1, 0, -1], [-1, 0, 1], [1, 0, 1], [1, 0, -1]])
    material = lc.Material(base_color=np.ones(3), roughness=0.2, base_color_texture=texels)
    return lc.SceneMesh(
        corners * 60, np.int32([[0, 1, 2], [0, 2, 3]]), None, corners[:, ::2] * tiles / 2, None, material
    )


def evening_sky(height: int = 256) -> Any:
    v, u = (np.mgrid[:height, : 2 * height] + 0.5) / height * math.pi
    directions = np.stack([-np.sin(v) * np.sin(u), np.cos(v), np.sin(v) * np.cos(u)], -1)
    up, angle = (
        directions[..., 1:2].clip(0),
        np.arccos(directions @ unit(np.array([-0.75, 0.5, 0.25])))[..., None],
    )
    dusk = np.exp(-5 * up)
    clouds = (
        np.exp(-((6 * up - 2.5 + np.sin(3 * u[..., None])) ** 2))
        * (1 + np.sin(5 * u[..., None] + 9 * up))
        / 2
    )
    air = dusk * (0.95, 0.6, 0.4) + (1 - dusk) * (0.13, 0.24, 0.5) + clouds * (0.9, 0.75, 0.65)
    return 0.7 * air + (np.exp(-4 * angle) + 75 * (angle < 0.11)) * (1, 0.8, 0.58)


def still_life(device: lc.Device) -> lc.Scene:
    def placed(position: Any, size: float, turn: float = 0) -> Any:
        return np.asarray(lc.translation(position) @ lc.rotation((0, 1, 0), turn) @ lc.scaling(size))

    marble = device.create_buffer(lc.float4, (512, 512))
    device.run(paint_marble(marble).dispatch(512, 512))
    gold = lc.Material(base_color=np.array([1, 0.71, 0.29]), metallic=1, roughness=0.22)
    glass = lc.Material(base_color=np.array([0.97, 0.99, 1]), transmission=1)
    meshes = [
        floor(np.uint8(255 * marble.numpy() ** (1 / 2.2))),
        patch(knot, 600, 48, gold),
        patch(ball, 48, 96, glass),
    ]
    balls = [((-2.9, 0.95, 1.0), 0.95), ((2.7, 0.7, 2.1), 0.7)]
    instances = [
        (0, placed((0, 0, 0), 1, 0.6)),
        (1, placed((0, 1.68, 0), 0.5, 0.35)),
        *((2, placed(*x)) for x in balls),
    ]
    for k in range(13):
        color = np.array(colorsys.hsv_to_rgb(k / 13, 0.93, 0.75))
        meshes.append(patch(ball, 16, 32, lc.Material(base_color=color, roughness=0.15, metallic=k % 3 == 2)))
    for k in range(14, 900):  # at the golden angle, every 13th lies on one spiral
        radius, angle = 0.47 * math.sqrt(k), k * math.pi * (3 - math.sqrt(5))
        size = 0.1 + 0.018 * radius
        centre = radius * math.sin(angle), size, radius * math.cos(angle)
        if all(math.dist(centre, other) > size + room for other, room in balls):
            instances.append((3 + 8 * k % 13, placed(centre, size)))
    return lc.Scene(meshes, instances)
