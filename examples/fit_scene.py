"""Fits a scene of blended spheres to an image, by the gradient of a sphere tracer.

The normals are a gradient too, so this takes second derivatives. Run it with `python examples/fit_scene.py`;
it needs matplotlib.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import trange

import luisa_lang as lc

BLEND, NEAR, FAR, MAX_STEPS = 12.0, 1e-3, 6.0, 48
HALO = 0.04  # a ray that passes this near is partly covered, so that outlines have a gradient


@lc.struct
class Ball:
    centre: lc.float3
    radius: lc.f32
    color: lc.float3


TRUTH = [
    (-0.45, -0.2, 0, 0.4, 0.9, 0.2, 0.1),
    (0.4, -0.3, 0.1, 0.3, 0.1, 0.8, 0.3),
    (0.1, 0.4, -0.1, 0.35, 0.2, 0.3, 1),
]
GUESS = [
    (-0.6, 0, 0, 0.25, 0.5, 0.5, 0.5),
    (0.6, -0.5, 0, 0.25, 0.5, 0.5, 0.5),
    (0.3, 0.6, 0, 0.25, 0.5, 0.5, 0.5),
]


def nearness(point: lc.float3, ball: Ball) -> lc.f32:
    return lc.exp(BLEND * (ball.radius - lc.distance(point, ball.centre)))


@lc.func
def distance(point: lc.float3, balls: Any) -> lc.f32:
    return -lc.log(sum(nearness(point, ball) for ball in balls) + 1e-30) / BLEND


@lc.kernel
def render(balls: Any, image: Any) -> None:
    pixel = lc.dispatch_id().xy
    film = (lc.float2(pixel) + 0.5) / len(image) * 2 - 1
    eye, direction = lc.float3(0, 0, 3), lc.normalize(lc.float3(film.x, -film.y, -3))
    depth, closest, least = 1.5, 1.5, FAR
    for _ in range(MAX_STEPS):
        gap = distance(eye + depth * direction, balls)
        if gap < least:
            closest, least = depth, gap
        if gap < NEAR or depth > FAR:
            break
        depth += gap
    point, color, total = eye + closest * direction, lc.float3(), 0.0
    for ball in balls:
        color += nearness(point, ball) * ball.color
        total += nearness(point, ball)
    normal = lc.normalize(lc.grad(distance)(point, balls))
    light = 0.55 + 0.45 * lc.dot(normal, lc.float3(0.4, 0.6, 0.69))
    image[pixel.y, pixel.x] = color / total * light * lc.exp(-max(least, 0) / HALO)


@lc.kernel
def add_errors(image: Any, wanted: Any, loss: Any) -> None:
    pixel = lc.dispatch_id().yx
    lc.atomic_add(loss, 0, lc.length_squared(image[pixel] - wanted[pixel]) / image.size)


def picture(device: lc.Device, numbers: Any, size: int) -> Any:
    image = device.create_buffer(lc.float3, (size, size))
    device.run(render(lc.view(numbers, Ball), image).dispatch(size, size))
    return image


def fit(device: lc.Device, size: int, iterations: int) -> tuple[list[float], list[Any]]:
    """By Adam. Gives the losses, and pictures of the guess, the result and the truth."""
    wanted, numbers = (
        picture(device, device.from_numpy(TRUTH, lc.f32), size),
        device.from_numpy(GUESS, lc.f32),
    )
    losses, first, mean, square = [], picture(device, numbers, size), 0, 0
    for n in trange(1, iterations + 1):
        loss = device.create_buffer(lc.f32, 1)
        with lc.Tape() as tape:
            device.run(add_errors(picture(device, numbers, size), wanted, loss).dispatch(size, size))
        gradient = tape.gradient(loss, numbers).numpy()
        mean, square = 0.8 * mean + 0.2 * gradient, 0.99 * square + 0.01 * gradient**2
        step = mean / (1 - 0.8**n) / (np.sqrt(square / (1 - 0.99**n)) + 1e-9)
        numbers.copy_from(numbers.numpy() - 0.03 * (1 - n / iterations) * step)
        losses.append(float(loss[0]))
    return losses, [image.numpy() for image in (first, picture(device, numbers, size), wanted)]


def plot(losses: list[float], images: list[Any], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((12, 3), layout="constrained")
    curve, *panels = figure.subplots(1, 4)
    curve.semilogy(losses)
    curve.set(xlabel="iteration", ylabel="mean squared error")
    for panel, image, title in zip(panels, images, ("guess", "fit", "target"), strict=True):
        panel.imshow(np.clip(image, 0, 1))
        panel.set(title=title, xticks=[], yticks=[])
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--device", type=lc.Device, default=lc.Device(), help="such as cpu, cuda or gpu")
    parser.add_argument("--size", type=int, default=128, help="pixels along each side")
    parser.add_argument("--iterations", type=int, default=150, help="of gradient descent")
    parser.add_argument("--output", type=Path, default="fit_scene.png", help="the plot")
    options = parser.parse_args()
    if min(options.size, options.iterations) < 1:
        parser.error("--size and --iterations must be positive")
    losses, images = fit(options.device, options.size, options.iterations)
    plot(losses, images, options.output)
    print(f"Wrote {options.output}. The loss went from {losses[0]:.3g} to {losses[-1]:.3g}.")


if __name__ == "__main__":
    main()
