"""The example in the Python that Numba and cuda.jit compile: tuples for vectors, rows of f32 for structs."""

import math

import numba
from numba import float32, int32, uint32, uint64

from bench.peers import cuda, cuda_helper
from examples.path_tracer import EPSILON, FAR, GLASS_INDEX, MAX_BOUNCES, Finish

CENTER, RADIUS, SPHERE_MATERIAL = 0, 3, 4
CORNER, SIDE_U, SIDE_V, NORMAL, RECTANGLE_MATERIAL = 0, 3, 6, 9, 12
DIFFUSE, MIRROR, GLASS, LIGHT = map(float32, Finish)
ZERO, ONE, TWO = float32(0), float32(1), float32(2)
BLACK = ZERO, ZERO, ZERO
HEAD_ON = ((GLASS_INDEX - 1) / (GLASS_INDEX + 1)) ** 2


def sampler(jit, rsqrt):
    """The function that traces one sample of a pixel. Each compiler needs its own copy of every helper."""

    @jit
    def add(a, b):
        return a[0] + b[0], a[1] + b[1], a[2] + b[2]

    @jit
    def subtract(a, b):
        return a[0] - b[0], a[1] - b[1], a[2] - b[2]

    @jit
    def multiply(a, b):
        return a[0] * b[0], a[1] * b[1], a[2] * b[2]

    @jit
    def scale(a, s):
        return a[0] * s, a[1] * s, a[2] * s

    @jit
    def dot(a, b):
        return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]

    @jit
    def normalize(a):
        return scale(a, rsqrt(dot(a, a)))

    @jit
    def reflect(direction, normal):
        return subtract(direction, scale(normal, TWO * dot(direction, normal)))

    @jit
    def field(table, row, start):
        return table[row, start], table[row, start + 1], table[row, start + 2]

    @jit
    def mix(x):
        x += uint64(0x9E3779B97F4A7C15)
        x = (x ^ (x >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
        x = (x ^ (x >> uint64(27))) * uint64(0x94D049BB133111EB)
        return x ^ (x >> uint64(31))

    @jit
    def seeded(seed, stream):
        mixed = mix(uint64(seed))
        high = mix(mixed + uint64(stream))
        low = mix(mixed + high)
        return uint32(low), uint32(low >> uint64(32)), uint32(high), uint32(high >> uint64(32))

    @jit
    def rotate(x, count):
        return uint32((x << uint32(count)) | (x >> uint32(32 - count)))

    @jit
    def uniform(rng):
        """A number, and the generator's next state."""
        a, b, c, d = rng
        bits = uint32(rotate(uint32(a + d), 7) + a)
        c, d = uint32(c ^ a), uint32(d ^ b)
        rng = uint32(a ^ d), uint32(b ^ c), uint32(c ^ (b << uint32(9))), rotate(d, 11)
        return float32(int32(bits >> uint32(8))) * float32(2.0**-24), rng

    @jit
    def intersect(spheres, rectangles, origin, direction):
        nearest, normal, color, finish = float32(FAR), BLACK, BLACK, DIFFUSE
        i = uint32(0)
        while i < uint32(len(spheres)):
            offset, radius = subtract(field(spheres, i, CENTER), origin), spheres[i, RADIUS]
            middle = dot(offset, direction)
            squared = radius * radius - dot(offset, offset) + middle * middle
            if squared > ZERO:
                half_chord = math.sqrt(squared)
                distance = (
                    middle - half_chord if middle - half_chord > float32(EPSILON) else middle + half_chord
                )
                if float32(EPSILON) < distance < nearest:
                    nearest, normal = (
                        distance,
                        scale(subtract(scale(direction, distance), offset), ONE / radius),
                    )
                    color, finish = field(spheres, i, SPHERE_MATERIAL), spheres[i, SPHERE_MATERIAL + 3]
            i = uint32(i + 1)
        i = uint32(0)
        while i < uint32(len(rectangles)):
            offset, facing = subtract(field(rectangles, i, CORNER), origin), field(rectangles, i, NORMAL)
            distance = dot(offset, facing) / dot(direction, facing)
            if float32(EPSILON) < distance < nearest:
                point = subtract(scale(direction, distance), offset)
                u, v = field(rectangles, i, SIDE_U), field(rectangles, i, SIDE_V)
                if ZERO <= dot(point, u) <= dot(u, u) and ZERO <= dot(point, v) <= dot(v, v):
                    nearest, normal = distance, facing
                    color = field(rectangles, i, RECTANGLE_MATERIAL)
                    finish = rectangles[i, RECTANGLE_MATERIAL + 3]
            i = uint32(i + 1)
        return nearest, normal, color, finish

    @jit
    def direct_light(spheres, rectangles, point, normal, u, v):
        side_u, side_v = field(rectangles, 0, SIDE_U), field(rectangles, 0, SIDE_V)
        offset = subtract(add(field(rectangles, 0, CORNER), add(scale(side_u, u), scale(side_v, v))), point)
        direction = normalize(offset)
        leaving, arriving = dot(normal, direction), -dot(field(rectangles, 0, NORMAL), direction)
        if (
            leaving <= ZERO
            or arriving <= ZERO
            or intersect(spheres, rectangles, point, direction)[3] != LIGHT
        ):
            return BLACK
        area = math.sqrt(dot(side_u, side_u) * dot(side_v, side_v))
        share = leaving * arriving * area / (float32(math.pi) * dot(offset, offset))
        return scale(field(rectangles, 0, RECTANGLE_MATERIAL), share)

    @jit
    def diffuse_bounce(normal, u, v):
        z, angle = ONE - TWO * u, float32(2 * math.pi) * v
        radius = math.sqrt(ONE - z * z)
        return add(scale(normal, float32(1.0001)), (radius * math.cos(angle), radius * math.sin(angle), z))

    @jit
    def glass_bounce(direction, normal, is_entering, u):
        ratio = float32(1 / GLASS_INDEX) if is_entering else float32(GLASS_INDEX)
        incoming = -dot(direction, normal)
        outgoing = math.sqrt(max(ONE - ratio * ratio * (ONE - incoming * incoming), ZERO))
        rest = ONE - (incoming if is_entering else outgoing)
        if u < float32(HEAD_ON) + float32(1 - HEAD_ON) * rest * rest * rest * rest * rest:
            return reflect(direction, normal)
        return add(scale(direction, ratio), scale(normal, ratio * incoming - outgoing))

    @jit
    def radiance(spheres, rectangles, point, direction, rng):
        total, weight, sees_light, bounce = BLACK, (ONE, ONE, ONE), True, int32(0)
        while bounce < int32(MAX_BOUNCES):
            distance, normal, color, finish = intersect(spheres, rectangles, point, direction)
            if distance == float32(FAR):
                break
            point, weight = add(point, scale(direction, distance)), multiply(weight, color)
            is_front = dot(direction, normal) < ZERO
            normal = normal if is_front else scale(normal, -ONE)
            if finish == LIGHT:
                if sees_light and is_front:
                    total = add(total, weight)
                break
            if finish == MIRROR:
                direction = reflect(direction, normal)
            elif finish == GLASS:
                u, rng = uniform(rng)
                direction = glass_bounce(direction, normal, is_front, u)
            else:
                u, rng = uniform(rng)
                v, rng = uniform(rng)
                total = add(total, multiply(weight, direct_light(spheres, rectangles, point, normal, u, v)))
                u, rng = uniform(rng)
                v, rng = uniform(rng)
                direction = diffuse_bounce(normal, u, v)
            direction, sees_light = normalize(direction), finish != DIFFUSE
            if bounce >= int32(3):
                survival = min(max(weight[0], weight[1], weight[2]), float32(0.95))
                u, rng = uniform(rng)
                if u >= survival:
                    break
                weight = scale(weight, ONE / survival)
            bounce = int32(bounce + 1)
        return total

    @jit
    def sample(spheres, rectangles, column, row, size, index):
        u, rng = uniform(seeded(index, int32(row) * int32(size) + int32(column)))
        v, rng = uniform(rng)
        x = (float32(column) + u) / float32(size) - float32(0.5)
        y = (float32(row) + v) / float32(size) - float32(0.5)
        return radiance(
            spheres, rectangles, (ZERO, ONE, float32(3.8)), normalize((x, -y, float32(-1.4))), rng
        )

    return sample


# LLVM inlines these: Numba's own inlining of so many helpers is slow to compile.
numba_inlined = numba.njit(forceinline=True, fastmath=True, error_model="numpy")
numba_sample = sampler(numba_inlined, numba_inlined(lambda x: ONE / math.sqrt(x)))
cuda_sample = sampler(cuda_helper, cuda_helper(lambda x: cuda.libdevice.rsqrtf(x)))
