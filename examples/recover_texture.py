"""Recovers the texture of a ball from pictures of it, by gradient descent through a small renderer.

The ball stands before a mirror, so each picture shows two sides. Gradients pass through the texture's
mipmaps, and through the reflection.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np
from rendering import still_life
from tqdm import tqdm

import luisa_lang as lc

SIDE, VIEWS = 128, 6
BALL, MIRROR = range(2)


def stage(device: lc.Device) -> tuple[lc.Accel, Any]:
    """Also the texture coordinates of the corners of the ball's triangles."""
    ball = still_life.patch(still_life.ball, 32, 64, lc.Material())
    mirror = lc.Mesh(device, [[-9, -1.1, -9], [-9, -1.1, 18], [18, -1.1, -9]], [[0, 1, 2]])
    meshes = lc.Mesh(device, ball.vertices, ball.triangles), mirror
    return lc.Accel(device, [(mesh, np.eye(4)) for mesh in meshes]), device.from_numpy(
        ball.uvs[ball.triangles], lc.float2
    )


def seen(accel: lc.Accel, corners: Any, texture: lc.Texture2D, origin: Any, direction: Any) -> Any:
    strength = lc.f32(1)
    for _ in range(2):
        if (hit := accel.trace_closest(origin, direction)) is None:
            break
        if hit.instance == BALL:
            (a, b, c), (u, v) = [corners[hit.primitive, k] for k in range(3)], hit.barycentrics
            light = 0.5 + 0.5 * lc.max(lc.dot(hit.normal, lc.normalize(lc.float3(1, 2, 1))), 0)
            return strength * light * texture.sample(a + u * (b - a) + v * (c - a), level=0.3)
        origin = lc.offset_ray_origin(origin + hit.t * direction, hit.normal)
        direction, strength = lc.reflect(direction, hit.normal), 0.8 * strength
    return lc.float3(0.02)


def pixel(accel: lc.Accel, corners: Any, texture: lc.Texture2D) -> Any:
    """Of this thread. The third axis of the dispatch goes around the ball."""
    at, size = lc.dispatch_id(), lc.dispatch_size()
    angle, point = math.tau * lc.f32(at.z) / size.z, (at.xy + 0.5) / size.xy - 0.5
    eye = lc.float3(5 * lc.sin(angle), 3, 5 * lc.cos(angle))
    to_world = lc.inverse(lc.look_at(eye, (0, -0.9, 0)))
    return seen(
        accel, corners, texture, eye, lc.transform_vector(to_world, lc.float3(point * (0.6, -0.6), -1))
    )


@lc.kernel
def photograph(pictures: Any, accel: lc.Accel, corners: Any, texture: lc.Texture2D) -> None:
    pictures[lc.dispatch_id().zyx] = pixel(accel, corners, texture)


@lc.kernel
def compare(loss: Any, pictures: Any, accel: lc.Accel, corners: Any, texture: lc.Texture2D) -> None:
    loss[0] += lc.length_squared(pixel(accel, corners, texture) - pictures[lc.dispatch_id().zyx])


def planet(height: int) -> Any:
    points = still_life.ball(*(np.mgrid[:height, : 2 * height][::-1] + 0.5) / [[[2 * height]], [[height]]])[0]
    waves = np.random.default_rng(3).normal(size=(24, 3)) * np.linspace(1, 9, 24)[:, None]
    land = (np.sin(points @ waves.T + np.arange(24)) / np.linspace(1, 6, 24)).sum(-1, keepdims=True)
    ground = np.where(land > 1.3, (0.6, 0.45, 0.2), (0.1, 0.4, 0.08))
    return np.where(
        abs(points[..., 1:2]) + land / 20 > 0.92, 0.9, np.where(land > 0.2, ground, (0.02, 0.1, 0.5))
    )


def recover(device: lc.Device, truth: Any, steps: Any, side: int = SIDE) -> tuple[Any, Any]:
    """Gives the pictures and the texture that it has found, with Adam's steps."""
    scene, pictures = stage(device), device.create_buffer(lc.float3, (VIEWS, side, side))
    device.run(
        photograph(pictures, *scene, lc.Texture2D(device, truth, mipmaps=True)).dispatch(side, side, VIEWS)
    )
    texels = np.full(truth.shape, 0.3)
    guess, mean, square = lc.Texture2D(device, texels, mipmaps=True), 0, 0
    for step in steps:
        loss = device.create_buffer(lc.f32, 1)
        with lc.Tape() as tape:
            device.run(compare(loss, pictures, *scene, guess).dispatch(side, side, VIEWS))
        gradient = tape.gradient(loss, guess).numpy()
        mean, square = 0.8 * mean + 0.2 * gradient, 0.99 * square + 0.01 * gradient**2
        scale = np.sqrt(square / (1 - 0.99 ** (step + 1))) * (1 - 0.8 ** (step + 1))
        guess.copy_from(texels := (texels - 0.04 * mean / (scale + 1e-3)).clip(0, 1))
    return pictures.numpy(), texels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="such as cpu, cuda or gpu (default: cuda if it is usable)")
    parser.add_argument("--steps", type=int, default=60, help="(default: 60)")
    parser.add_argument("--output", type=Path, default="recovered.png", help="(default: recovered.png)")
    options = parser.parse_args()
    truth = planet(48)
    pictures, found = recover(lc.Device(options.device), truth, tqdm(range(options.steps), unit="step"))
    textures = np.hstack([truth, found]).repeat(2, 0).repeat(2, 1)
    lc.write_image(options.output, np.vstack([np.hstack(pictures[::2]), textures]))
    print(f"The mean error is {np.abs(found - truth).mean():.4f}.")
    print(f"Wrote {options.output}: three of the pictures, above the true and the recovered texture.")


if __name__ == "__main__":
    main()
