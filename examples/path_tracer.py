"""Renders a Cornell box with diffuse, mirror and glass objects, and writes a PNG."""

import argparse
import math
from enum import IntEnum
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tqdm import tqdm

import luisa_lang as lc
from luisa_lang import float3

MAX_BOUNCES = 12
SAMPLES_PER_PASS = 16
GLASS_INDEX = 1.5
EPSILON = 1e-3
FAR = 1e9


class Finish(IntEnum):
    DIFFUSE = 0
    MIRROR = 1
    GLASS = 2
    LIGHT = 3


@lc.struct
class Material:
    color: float3
    finish: int = Finish.DIFFUSE


@lc.struct
class Ray:
    origin: float3
    direction: float3

    def at(self, distance: float) -> float3:
        return self.origin + self.direction * distance


@lc.struct
class Hit:
    distance: float
    normal: float3
    material: Material


@lc.struct
class Sphere:
    center: float3
    radius: float
    material: Material

    def intersect(self, ray: Ray, hit: Hit) -> None:
        offset = self.center - ray.origin
        middle = lc.dot(offset, ray.direction)
        half_chord_squared = self.radius**2 - lc.length_squared(offset) + middle**2
        if half_chord_squared > 0:
            half_chord = lc.sqrt(half_chord_squared)
            distance = middle - half_chord if middle - half_chord > EPSILON else middle + half_chord
            if EPSILON < distance < hit.distance:
                hit.distance = distance
                hit.normal = (ray.at(distance) - self.center) / self.radius
                hit.material = self.material


@lc.struct
class Rectangle:
    corner: float3
    side_u: float3
    side_v: float3
    normal: float3
    material: Material

    def __init__(self, corner: float3, side_u: float3, side_v: float3, material: Material) -> None:
        self.corner, self.side_u, self.side_v, self.material = corner, side_u, side_v, material
        self.normal = lc.normalize(lc.cross(side_u, side_v))

    def intersect(self, ray: Ray, hit: Hit) -> None:
        distance = lc.dot(self.corner - ray.origin, self.normal) / lc.dot(ray.direction, self.normal)
        if EPSILON < distance < hit.distance:
            point = ray.at(distance) - self.corner
            sides = (self.side_u, self.side_v)
            if all(0 <= lc.dot(point, side) <= lc.length_squared(side) for side in sides):
                hit.distance, hit.normal, hit.material = distance, self.normal, self.material


@lc.pytree
class Scene:
    spheres: lc.Buffer[Sphere]
    rectangles: lc.Buffer[Rectangle]
    light: Rectangle

    @lc.func
    def intersect(self, ray: Ray) -> Hit:
        hit = Hit(FAR, float3(), Material(float3()))
        for sphere in self.spheres:
            sphere.intersect(ray, hit)
        for rectangle in self.rectangles:
            rectangle.intersect(ray, hit)
        return hit

    def direct_light(self, point: float3, normal: float3, rng: lc.Random) -> float3:
        """What a white diffuse surface reflects from one random point of the light."""
        light = self.light
        offset = light.corner + light.side_u * rng.uniform() + light.side_v * rng.uniform() - point
        direction = lc.normalize(offset)
        leaving, arriving = lc.dot(normal, direction), -lc.dot(light.normal, direction)
        if leaving <= 0 or arriving <= 0:
            return float3(0)
        if self.intersect(Ray(point, direction)).material.finish != Finish.LIGHT:
            return float3(0)
        area = lc.length(light.side_u) * lc.length(light.side_v)
        return light.material.color * (leaving * arriving * area / (math.pi * lc.length_squared(offset)))


def diffuse_bounce(normal: float3, rng: lc.Random) -> float3:
    """A point on the unit sphere that touches the surface gives a cosine-weighted direction."""
    z, angle = 1 - 2 * rng.uniform(), 2 * math.pi * rng.uniform()
    radius = lc.sqrt(1 - z * z)
    return lc.normalize(normal * 1.0001 + float3(radius * lc.cos(angle), radius * lc.sin(angle), z))


def glass_bounce(direction: float3, normal: float3, is_entering: bool, rng: lc.Random) -> float3:
    refracted = lc.refract(direction, normal, 1 / GLASS_INDEX if is_entering else GLASS_INDEX)
    cosine_in_air = -lc.dot(direction if is_entering else refracted, normal)
    head_on = ((GLASS_INDEX - 1) / (GLASS_INDEX + 1)) ** 2
    reflectance = head_on + (1 - head_on) * (1 - cosine_in_air) ** 5  # Schlick's approximation
    return lc.reflect(direction, normal) if rng.uniform() < reflectance else refracted


def radiance(scene: Scene, ray: Ray, rng: lc.Random) -> float3:
    total, weight = float3(0), float3(1)
    sees_light = True  # after a diffuse bounce, `direct_light` has already counted it
    for bounce in range(MAX_BOUNCES):
        hit = scene.intersect(ray)
        if hit.distance == FAR:
            break
        weight *= hit.material.color
        point, is_front = ray.at(hit.distance), lc.dot(ray.direction, hit.normal) < 0
        normal = hit.normal if is_front else -hit.normal
        match hit.material.finish:
            case Finish.LIGHT:
                if sees_light and is_front:
                    total += weight
                break
            case Finish.MIRROR:
                direction = lc.reflect(ray.direction, normal)
            case Finish.GLASS:
                direction = glass_bounce(ray.direction, normal, is_front, rng)
            case _:
                total += weight * scene.direct_light(point, normal, rng)
                direction = diffuse_bounce(normal, rng)
        sees_light = hit.material.finish != Finish.DIFFUSE
        ray = Ray(point, lc.normalize(direction))
        if bounce >= 3:  # Russian roulette
            survival = min(max(weight), 0.95)
            if rng.uniform() >= survival:
                break
            weight /= survival
    return total


@lc.kernel
def add_samples(image: lc.Buffer[float3], scene: Scene, first: int, count: int) -> None:
    pixel, size = lc.dispatch_id().xy, lc.dispatch_size().xy
    for sample in range(first, first + count):
        rng = lc.Random(sample, pixel.y * size.x + pixel.x)
        film = (pixel + lc.float2(rng.uniform(), rng.uniform())) / size - 0.5
        ray = Ray(float3(0, 1, 3.8), lc.normalize(float3(film.x, -film.y, -1.4)))
        image[pixel.yx] += radiance(scene, ray, rng)


def block(center: float3, width: float, height: float, turn: float, material: Material) -> list[Rectangle]:
    """The sides and top of a box that stands on the floor."""
    u = float3(math.cos(turn), 0, -math.sin(turn)) * width
    v, up = lc.cross(u, float3(0, 1, 0)), float3(0, height, 0)
    near, far = center - (u + v) / 2, center + (u + v) / 2
    faces = [(near, u, up), (near, v, up), (far, -u, up), (far, -v, up), (near + up, u, v)]
    return [Rectangle(*face, material) for face in faces]


def cornell_box(device: lc.Device) -> Scene:
    white, red, green = (Material(float3(c)) for c in (0.73, (0.63, 0.06, 0.05), (0.14, 0.45, 0.09)))
    x, y, z = float3(2, 0, 0), float3(0, 2, 0), float3(0, 0, 2)
    origin = float3(-1, 0, -1)
    light = Rectangle(
        float3(-0.3, 1.995, -0.3), x * 0.3, z * 0.3, Material(float3(15, 12.5, 9), Finish.LIGHT)
    )
    rectangles = [
        light,
        Rectangle(origin, x, z, white),
        Rectangle(origin + y, x, z, white),
        Rectangle(origin, x, y, white),
        Rectangle(origin, y, z, red),
        Rectangle(origin + x, y, z, green),
        *block(float3(0.38, 0, -0.42), 0.58, 1.15, -0.35, white),
    ]
    spheres = [
        Sphere(float3(-0.48, 0.38, -0.2), 0.38, Material(float3(0.95), Finish.MIRROR)),
        Sphere(float3(0.35, 0.32, 0.48), 0.32, Material(float3(0.99), Finish.GLASS)),
    ]
    scene = Scene(
        device.create_buffer(Sphere, len(spheres)), device.create_buffer(Rectangle, len(rectangles)), light
    )
    for index, sphere in enumerate(spheres):
        scene.spheres[index] = sphere
    for index, rectangle in enumerate(rectangles):
        scene.rectangles[index] = rectangle
    return scene


def render(device: lc.Device, size: int, samples: int) -> NDArray[np.float32]:
    """Linear radiance, as an array of rows of red, green and blue."""
    scene, image = cornell_box(device), device.create_buffer(float3, (size, size))
    with tqdm(total=samples, unit=" samples", desc=device.name) as progress:
        for first in range(0, samples, SAMPLES_PER_PASS):
            count = min(SAMPLES_PER_PASS, samples - first)
            device.run(add_samples(image, scene, lc.i32(first), lc.i32(count)).dispatch(size, size))
            progress.update(count)
    return np.asarray(image.numpy() / samples, np.float32)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="such as cpu, cuda or gpu (default: cuda if it is usable)")
    parser.add_argument("--size", type=positive, default=512, help="pixels along each side (default: 512)")
    parser.add_argument("--samples", type=positive, default=256, help="for each pixel (default: 256)")
    parser.add_argument("--output", type=Path, default="cornell_box.png", help="(default: cornell_box.png)")
    options = parser.parse_args()
    try:
        device = lc.Device(options.device)
        options.output.open("ab").close()  # fail before rendering, and keep an old picture until then
    except (ValueError, OSError, lc.DeviceUnavailable) as error:
        parser.error(str(error))
    linear = render(device, options.size, options.samples)
    pixels = np.round(255 * np.clip(linear, 0, 1) ** (1 / 2.2)).astype(np.uint8)
    Image.fromarray(pixels).save(options.output, "PNG")
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    main()
