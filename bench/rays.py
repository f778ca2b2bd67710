"""Closest hits on a rough knot in an open box, beside Embree's and Warp's. Each returns the triangles."""

import functools
import math

import numpy as np

import luisa_lang as lc
from bench.run import Array, Run

TRIANGLES = 100_000, 1_000_000
SIDES = {"cpu": 512, "cuda": 2048}  # of the camera's image
KINDS = "camera", "bounce"

_ROOM = [(x, y, z) for x in (-4, 4) for y in (-3.6, 4) for z in (-2, 9)]
_WALLS = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (0, 2, 6, 4)]  # left, right, floor and back


@functools.cache
def knot(count: int) -> tuple[Array, Array]:
    around = round(math.sqrt(count / 32))
    along = count // (2 * around)
    s, t = np.meshgrid(*(np.arange(n) * math.tau / n for n in (along, around)), indexing="ij")
    centre = np.stack([np.sin(s) + 2 * np.sin(2 * s), np.cos(s) - 2 * np.cos(2 * s), -np.sin(3 * s)], -1)
    side = _unit(np.cross(forward := _unit(np.gradient(centre, axis=0)), (0, 0, 1)))
    radius = 0.55 + 0.05 * np.sin(90 * s) * np.sin(8 * t) + 0.01 * np.sin(411 * s + 23 * t)
    ring = side * np.cos(t)[..., None] + np.cross(forward, side) * np.sin(t)[..., None]
    numbers = np.arange(s.size).reshape(s.shape) + len(_ROOM)
    quads = np.stack([np.roll(numbers, shift, (0, 1)) for shift in ((0, 0), (1, 0), (1, 1), (0, 1))], -1)
    quads = np.concatenate([_WALLS, quads.reshape(-1, 4)])
    vertices = np.concatenate([_ROOM, (centre + ring * radius[..., None]).reshape(-1, 3)])
    return vertices.astype("f4"), quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3).astype("i4")


def _unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@lc.kernel
def bounce(mesh, origins, directions):
    """Each ray goes on diffusely from where it has hit."""
    i = lc.dispatch_id().x
    if (hit := mesh.trace_closest(origins[i], directions[i])) is not None:
        random, normal = lc.Random(0, i), lc.faceforward(hit.normal, directions[i])
        origins[i] += hit.t * directions[i] + 1e-3 * normal
        aside = lc.normalize(lc.float3(random.normal(), random.normal(), random.normal()))
        directions[i] = lc.normalize(normal + 0.999 * aside)


def rays_for(mesh: lc.Mesh, kind: str, side: int) -> tuple[Array, Array]:
    y, x = (np.mgrid[:side, :side].reshape(2, -1) + 0.5) / side - 0.5
    directions = _unit(np.stack([0.75 * x, -0.75 * y, -np.ones_like(x)], 1))
    rays = [mesh.device.from_numpy(x, lc.float3) for x in np.broadcast_arrays([0, -0.3, 8.0], directions)]
    if kind == "bounce":
        mesh.device.run(bounce(mesh, *rays).dispatch(side * side))
    return rays[0].numpy(), rays[1].numpy()


@lc.kernel
def trace(mesh, origins, directions, found):
    i = lc.dispatch_id().x
    hit = mesh.trace_closest(origins[i], directions[i])
    found[i] = -1 if hit is None else hit.primitive


def with_luisa(mesh: lc.Mesh, origins: Array, directions: Array) -> Run:
    device, found = mesh.device, mesh.device.create_buffer(lc.i32, len(origins))
    rays = [device.from_numpy(x, lc.float3) for x in (origins, directions)]
    command = trace(mesh, *rays, found).dispatch(len(found))
    return Run(lambda: device.stream.submit(command), found.numpy, device.synchronize)


def embree_scene(vertices: Array, triangles: Array) -> object:
    """The first ray has it built."""
    from embreex import mesh_construction, rtcore_scene

    scene = rtcore_scene.EmbreeScene()
    mesh_construction.TriangleMesh(scene, vertices, triangles)
    scene.run(vertices[:1], np.ones((1, 3), "f4"))
    return scene


def with_embree(vertices: Array, triangles: Array, origins: Array, directions: Array) -> Run:
    launch = functools.partial(embree_scene(vertices, triangles).run, origins, directions)
    return Run(launch, launch)


def with_warp(vertices: Array, triangles: Array, origins: Array, directions: Array) -> Run:
    from bench.rivals import warp_rays

    return warp_rays.closest_hits(vertices, triangles, origins, directions)


RIVALS = {"Embree": ("embreex", with_embree), "Warp": ("warp", with_warp)}
