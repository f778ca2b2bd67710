"""The reference: all paths advance together in f64, under masks. Only constants come from the example."""

import numpy as np

from bench.run import Array
from examples.path_tracer import EPSILON, FAR, GLASS_INDEX, MAX_BOUNCES, Finish


class Generators:
    """The sequences of `lc.Random(seed, stream)`: xoshiro128++, started by SplitMix64."""

    def __init__(self, seed: int, streams: Array) -> None:
        def mix(x: Array) -> Array:
            x = x + 0x9E3779B97F4A7C15
            for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
                x = (x ^ x >> shift) * factor
            return x ^ x >> 31

        mixed = mix(np.array([seed], np.uint64))
        high = mix(mixed + streams.astype(np.uint64))
        low = mix(mixed + high)
        self.state = np.array([low, low >> 32, high, high >> 32]).astype(np.uint32)

    def uniform(self, where: Array) -> Array:
        """A column of numbers. Only the generators `where` move on."""
        a, b, c, d = self.state
        bits = ((a + d) << 7 | (a + d) >> 25) + a
        following = [a ^ b ^ d, a ^ b ^ c, a ^ c ^ b << 9, (b ^ d) << 11 | (b ^ d) >> 21]
        self.state = np.where(where.ravel(), following, self.state)
        return (bits[:, None] >> 8) / 2**24


def dot(a: Array, b: Array) -> Array:
    return (a * b).sum(axis=-1, keepdims=True)


def unit(v: Array) -> Array:
    return v / np.sqrt(dot(v, v))


def intersect(origin: Array, direction: Array, spheres: Array, rectangles: Array) -> tuple[Array, ...]:
    """The distance, normal, colour and finish of each ray's nearest hit."""
    distances, normals = [], []
    for center, radius in spheres[["center", "radius"]]:
        middle = dot(center - origin, direction)
        half_chord = np.sqrt(radius**2 - dot(center - origin, center - origin) + middle**2)
        distance = np.where(middle - half_chord > EPSILON, middle - half_chord, middle + half_chord)
        distances.append(distance)
        normals.append((origin + direction * distance - center) / radius)
    for corner, *sides, normal, _ in rectangles:
        distance = dot(corner - origin, normal) / dot(direction, normal)
        u, v = (dot(origin + direction * distance - corner, side) / dot(side, side) for side in sides)
        distances.append(np.where((np.minimum(u, v) >= 0) & (np.maximum(u, v) <= 1), distance, FAR))
        normals.append(np.broadcast_to(normal, origin.shape))
    ahead = np.where(np.array(distances) > EPSILON, distances, FAR)
    nearest = ahead.argmin(axis=0).ravel()
    material = np.concatenate([spheres["material"], rectangles["material"]])[nearest]
    normal = np.array(normals)[nearest, np.arange(len(origin))]
    return ahead.min(axis=0), normal, material["color"], material["finish"][:, None]


def direct_light(point: Array, normal: Array, u: Array, v: Array, spheres: Array, rectangles: Array) -> Array:
    corner, side_u, side_v, facing, material = rectangles[0]
    offset = corner + side_u * u + side_v * v - point
    leaving, arriving = dot(normal, unit(offset)), -dot(facing, unit(offset))
    distance, *_, finish = intersect(point, unit(offset), spheres, rectangles)
    is_lit = (leaving > 0) & (arriving > 0) & (distance < FAR) & (finish == Finish.LIGHT)
    area = np.linalg.norm(np.cross(side_u, side_v))
    return np.where(is_lit, material["color"] * leaving * arriving * area / (np.pi * dot(offset, offset)), 0)


def refraction(direction: Array, normal: Array, is_entering: Array) -> tuple[Array, Array]:
    """The direction through the glass, and the chance of a reflection instead."""
    ratio, incoming = np.where(is_entering, 1 / GLASS_INDEX, GLASS_INDEX), -dot(direction, normal)
    outgoing = np.sqrt(np.maximum(1 - ratio**2 * (1 - incoming**2), 0))
    head_on = ((GLASS_INDEX - 1) / (GLASS_INDEX + 1)) ** 2
    chance = head_on + (1 - head_on) * (1 - np.where(is_entering, incoming, outgoing)) ** 5
    return ratio * direction + (ratio * incoming - outgoing) * normal, chance


@np.errstate(all="ignore")  # rays that miss, and paths that have ended, carry NaN
def trace(pixels: Array, size: int, sample: int, spheres: Array, rectangles: Array) -> Array:
    """The radiance of one sample of each of these pixels."""
    rng, is_alive = Generators(sample, pixels), np.ones((len(pixels), 1), bool)
    x, y = (
        (whole[:, None] + rng.uniform(is_alive)) / size - 0.5 for whole in (pixels % size, pixels // size)
    )
    direction = unit(np.hstack([x, -y, np.full_like(x, -1.4)]))
    point = np.broadcast_to([0, 1, 3.8], direction.shape)
    total, weight, sees_light = np.zeros_like(direction), np.ones_like(direction), is_alive.copy()
    for bounce in range(MAX_BOUNCES):
        distance, normal, color, finish = intersect(point, direction, spheres, rectangles)
        is_alive &= distance < FAR
        point, weight, is_front = point + direction * distance, weight * color, dot(direction, normal) < 0
        normal = np.where(is_front, normal, -normal)
        total += np.where(is_alive & (finish == Finish.LIGHT) & sees_light & is_front, weight, 0)
        is_alive &= finish != Finish.LIGHT
        is_glass, is_diffuse = (is_alive & (finish == kind) for kind in (Finish.GLASS, Finish.DIFFUSE))

        u, v, height, turn = (rng.uniform(is_diffuse) for _ in range(4))
        total += np.where(is_diffuse, weight * direct_light(point, normal, u, v, spheres, rectangles), 0)
        z = 1 - 2 * height
        around = np.sqrt(1 - z * z) * np.exp(2j * np.pi * turn)
        scattered = normal * 1.0001 + np.hstack([around.real, around.imag, z])
        refracted, chance = refraction(direction, normal, is_front)
        passes = is_glass & (rng.uniform(is_glass) >= chance)
        reflected = direction - 2 * dot(direction, normal) * normal
        direction = unit(np.where(is_diffuse, scattered, np.where(passes, refracted, reflected)))
        sees_light = ~is_diffuse

        if bounce >= 3:
            survival = np.minimum(weight.max(axis=1, keepdims=True), 0.95)
            is_alive &= rng.uniform(is_alive) < survival
            weight /= survival
    return total
