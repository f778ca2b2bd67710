"""`examples/ray_tracer.py` against the same algorithm flattened by hand. Both use f64."""

import math

import numpy as np

import luisa_lang as lc
from bench.contests import Contest
from bench.run import Run, Tolerance
from examples import ray_tracer as natural

MATTE, CHECKERED, MIRROR, GLASS = range(4)
KINDS = {natural.Matte: MATTE, natural.Checkered: CHECKERED, natural.Mirror: MIRROR, natural.Glass: GLASS}


@lc.struct
class Ball:
    center: lc.double3
    radius: lc.f64


@lc.struct
class Material:
    color: lc.double3  # for glass, its index
    kind: lc.i32


@lc.struct
class Pending:
    origin: lc.double3
    direction: lc.double3
    weight: lc.double3
    depth: lc.i32


def nearest(balls, origin, direction):
    """The distance, and 0 for the floor, one more than a ball's number, or -1."""
    best, found = lc.f64(math.inf), lc.i32(-1)
    if (t := -origin.y / direction.y) > 1e-6:
        best, found = t, lc.i32(0)
    for k in range(len(balls)):
        offset = origin - balls[k].center
        b = lc.dot(offset, direction)
        discriminant = b * b - lc.dot(offset, offset) + balls[k].radius ** 2
        if discriminant >= 0:
            root = lc.sqrt(discriminant)
            t = -b - root if -b - root > 1e-6 else -b + root
            if 1e-6 < t < best:
                best, found = t, lc.i32(k + 1)
    return best, found


@lc.kernel
def flattened(image, balls, materials, lamps):
    x, y = lc.dispatch_id().xy
    height, width = image.shape
    aim = lc.double3((int(x) + 0.5 - width / 2) / height, (height / 2 - int(y) - 0.5) / height - 0.1, -1)
    origin, direction, weight, depth = lc.double3(0, 1.5, 0), lc.normalize(aim), lc.double3(1), lc.i32(0)
    stack, count, color = lc.Array[Pending, natural.MAX_DEPTH + 1](), lc.i32(0), lc.double3(0)
    while True:
        t, found = nearest(balls, origin, direction)
        goes_on = False
        if found < 0:
            color += weight * (lc.double3(0.8, 0.85, 1) - lc.double3(0.5, 0.35, 0.1) * max(0, direction.y))
        else:
            point, material = origin + direction * t, materials[found]
            normal = lc.normalize(point - balls[found - 1].center) if found else lc.double3(0, 1, 0)
            if material.kind <= CHECKERED:
                light = lc.double3(0.1, 0.1, 0.12)
                for toward, strength in lamps:
                    if nearest(balls, point, toward)[1] < 0:
                        light += strength * max(0, lc.dot(normal, toward))
                is_dark = (
                    material.kind == CHECKERED and (lc.i32(lc.floor(point.x) + lc.floor(point.z)) & 1) == 0
                )
                color += weight * material.color * light * (0.3 if is_dark else 1.0)
            elif goes_on := depth < natural.MAX_DEPTH:
                cosine, depth = -lc.dot(direction, normal), depth + 1
                if material.kind == MIRROR:
                    weight = weight * material.color
                else:
                    ratio, side = (material.color.x, -1.0) if cosine < 0 else (1 / material.color.x, 1.0)
                    inside = abs(cosine)
                    if (k := 1 - ratio**2 * (1 - inside**2)) >= 0:
                        share = 0.04 + 0.96 * (1 - inside) ** 5
                        bent = direction * ratio + normal * (side * (ratio * inside - lc.sqrt(k)))
                        stack[count] = Pending(point, bent, weight * (1 - share), depth)
                        weight, count = weight * share, count + 1
                origin, direction = point, direction + normal * (2 * cosine)
        if not goes_on:
            if count == 0:
                break
            count -= 1
            ray = lc.copy(stack[count])
            origin, direction, weight, depth = ray.origin, ray.direction, ray.weight, ray.depth
    image[y, x] = color


def _vector(v):
    return lc.double3(v.x, v.y, v.z)


def _material(given):
    (value,) = vars(given).values()
    return Material(lc.double3(value) if isinstance(value, float) else _vector(value), KINDS[type(given)])


def _buffer(device, values):
    buffer = device.create_buffer(type(values[0]), len(values))
    for k, value in enumerate(values):
        buffer[k] = value
    return buffer


def ray_tracers(device, size):
    scene = natural.make_scene()
    balls = _buffer(device, [Ball(_vector(ball.center), ball.radius) for ball in scene.shapes[1:]])
    materials = _buffer(device, [_material(shape.material) for shape in scene.shapes])
    lamps = [(_vector(lamp.direction), _vector(lamp.color)) for lamp in scene.lamps]
    ours, theirs = (device.create_buffer(lc.float3, (size, size)) for _ in range(2))
    rows = range(0, size, max(size // 8, 1))
    expected = [[natural.pixel(scene, x, y, size, size) for x in rows] for y in rows]

    def version(bind, image):
        return Run(lambda: device.run(bind().dispatch(size, size)), lambda: image.numpy()[np.ix_(rows, rows)])

    return (
        version(lambda: natural.render(ours, scene), ours),
        version(lambda: flattened(theirs, balls, materials, lamps), theirs),
        np.float32(expected),
    )


NATURAL = {
    "ray tracer": Contest("by hand", {"tiny": 9, "cpu": 512, "cuda": 2048}, ray_tracers, Tolerance(1e-5))
}
