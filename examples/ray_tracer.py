"""A recursive ray tracer with classes, None and lists. The same code runs in CPython and as a kernel."""

import argparse
import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

import luisa_lang as lc

MAX_DEPTH = 8


class Vec:
    def __init__(self, x, y, z):
        self.x, self.y, self.z = x, y, z

    def __add__(self, other):
        return Vec(self.x + other.x, self.y + other.y, self.z + other.z)

    def __sub__(self, other):
        return Vec(self.x - other.x, self.y - other.y, self.z - other.z)

    def __mul__(self, other):
        if isinstance(other, Vec):
            return Vec(self.x * other.x, self.y * other.y, self.z * other.z)
        return Vec(self.x * other, self.y * other, self.z * other)

    def dot(self, other):
        return self.x * other.x + self.y * other.y + self.z * other.z

    def unit(self):
        return self * (1 / math.sqrt(self.dot(self)))


@dataclass
class Ray:
    origin: Vec
    direction: Vec

    def at(self, t):
        return self.origin + self.direction * t


@dataclass
class Hit:
    t: float
    shape: object


@dataclass
class Sphere:
    center: Vec
    radius: float
    material: object

    def intersect(self, ray):
        offset = ray.origin - self.center
        b = offset.dot(ray.direction)
        discriminant = b * b - offset.dot(offset) + self.radius**2
        if discriminant < 0:
            return None
        root = math.sqrt(discriminant)
        for t in [-b - root, -b + root]:
            if t > 1e-6:
                return Hit(t, self)
        return None

    def normal(self, point):
        return (point - self.center).unit()


@dataclass
class Floor:
    height: float
    material: object

    def intersect(self, ray):
        try:
            t = (self.height - ray.origin.y) / ray.direction.y
        except ZeroDivisionError:
            return None
        return Hit(t, self) if t > 1e-6 else None

    def normal(self, point):
        return Vec(0, 1, 0)


@dataclass
class Matte:
    color: Vec

    def color_at(self, point):
        return self.color

    def shade(self, scene, ray, point, normal, depth):
        light = Vec(0.1, 0.1, 0.12)
        for lamp in scene.lamps:
            if scene.nearest(Ray(point, lamp.direction)) is None:
                light += lamp.color * max(0, normal.dot(lamp.direction))
        return self.color_at(point) * light


class Checkered(Matte):
    def color_at(self, point):
        return self.color if (math.floor(point.x) + math.floor(point.z)) % 2 else self.color * 0.3


@dataclass
class Mirror:
    tint: Vec

    def shade(self, scene, ray, point, normal, depth):
        return self.tint * scene.trace(Ray(point, reflect(ray.direction, normal)), depth + 1)


@dataclass
class Glass:
    index: float

    def shade(self, scene, ray, point, normal, depth):
        cosine, ratio = -ray.direction.dot(normal), 1 / self.index
        if cosine < 0:  # the ray is leaving
            cosine, ratio, normal = -cosine, self.index, normal * -1
        reflected = scene.trace(Ray(point, reflect(ray.direction, normal)), depth + 1)
        bent = refract(ray.direction, normal, cosine, ratio)
        if bent is None:
            return reflected
        share = 0.04 + 0.96 * (1 - cosine) ** 5
        return reflected * share + scene.trace(Ray(point, bent), depth + 1) * (1 - share)


def reflect(direction, normal):
    return direction - normal * (2 * direction.dot(normal))


def refract(direction, normal, cosine, ratio):
    k = 1 - ratio**2 * (1 - cosine**2)
    if k >= 0:
        return direction * ratio + normal * (ratio * cosine - math.sqrt(k))
    return None


@dataclass
class Lamp:
    direction: Vec
    color: Vec


class Scene:
    def __init__(self, shapes, lamps):
        self.shapes, self.lamps = shapes, lamps

    def nearest(self, ray):
        best = None
        for shape in self.shapes:
            hit = shape.intersect(ray)
            if hit is not None and (best is None or hit.t < best.t):
                best = hit
        return best

    def trace(self, ray, depth=0):
        if depth > MAX_DEPTH:
            return Vec(0, 0, 0)
        hit = self.nearest(ray)
        if hit is None:
            return Vec(0.8, 0.85, 1.0) - Vec(0.5, 0.35, 0.1) * max(0, ray.direction.y)
        point = ray.at(hit.t)
        return hit.shape.material.shade(self, ray, point, hit.shape.normal(point), depth)


def make_scene(rows=5):
    shapes = [
        Floor(0.0, Checkered(Vec(0.9, 0.9, 0.85))),
        Sphere(Vec(-1.1, 1.0, -5.0), 1.0, Glass(1.5)),
        Sphere(Vec(1.2, 1.0, -6.0), 1.0, Mirror(Vec(0.9, 0.8, 0.6))),
    ]
    for row in range(rows):
        for column in range(rows):
            color = Vec(0.2 + 0.15 * row, 0.3, 0.9 - 0.15 * column)
            material = Mirror(color) if (row + column) % 3 == 0 else Matte(color)
            shapes.append(Sphere(Vec(2.3 * column - 4.6, 0.3, -3.2 - 2.1 * row), 0.3, material))
    lamps = [Lamp(Vec(1, 2, 1).unit(), Vec(0.8, 0.75, 0.7)), Lamp(Vec(-2, 1, 1).unit(), Vec(0.2, 0.2, 0.3))]
    return Scene(shapes, lamps)


def pixel(scene, x, y, width, height):
    direction = Vec((x + 0.5 - width / 2) / height, (height / 2 - y - 0.5) / height - 0.1, -1.0)
    color = scene.trace(Ray(Vec(0.0, 1.5, 0.0), direction.unit()))
    return color.x, color.y, color.z


@lc.kernel
def render(image, scene):
    x, y = lc.dispatch_id().xy
    height, width = image.shape
    image[y, x] = pixel(scene, int(x), int(y), width, height)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=768, help="the picture's height")
    parser.add_argument("--device", help="such as cpu, cuda or gpu")
    parser.add_argument("--output", default="ray_tracer.png")
    options = parser.parse_args()
    device, height, width = lc.Device(options.device), options.size, options.size * 3 // 2
    image = device.create_buffer(lc.float3, (height, width))
    device.run(render(image, make_scene()).dispatch(width, height))
    Image.fromarray((np.clip(image.numpy(), 0, 1) ** (1 / 2.2) * 255).astype(np.uint8)).save(options.output)
    print(f"wrote {options.output}")


if __name__ == "__main__":
    main()
