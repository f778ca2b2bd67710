"""A scene on a device: its instances, their materials, and the light from all around."""

import math
from typing import Any, NamedTuple

import numpy as np

import luisa_lang as lc
from rendering.scattering import Glass, Glossy

WHITE = np.full((1, 1, 4), 255, np.uint8)


class Sky:
    """An image of all directions, with y up and -z in the middle. Its bright texels are sampled most."""

    def __init__(self, device: lc.Device, image: Any) -> None:
        image = np.nan_to_num(np.atleast_3d(image)[..., :3] * np.ones(3), posinf=0).clip(0)
        self.texture = lc.Texture2D(device, image, filter="nearest", address=("repeat", "clamp"))
        shrinking = np.sin((np.arange(len(image)) + 0.5) * math.pi / len(image))[:, None]
        self.brightness = lc.Distribution(device, (image.mean(2) + 1e-9) * shrinking)

    def toward(self, direction: Any) -> tuple[Any, Any]:
        """The light, and the density with which `sample` gives this direction."""
        sine = lc.length(direction.xz)
        uv = lc.float2(
            lc.atan2(direction.x, -direction.z) / math.tau + 0.5, lc.atan2(sine, direction.y) / math.pi
        )
        return self.texture.sample(uv), self.brightness.density(uv.yx) / (2 * math.pi**2 * lc.max(sine, 1e-6))

    def sample(self, u: Any) -> Any:
        polar, around = (self.brightness.sample_point(u) - (0, 0.5)) * (math.pi, math.tau)
        return lc.float3(lc.sin(polar) * lc.sin(around), lc.cos(polar), -lc.sin(polar) * lc.cos(around))


class Finish:
    """A material with its textures on the device. A kernel chooses among any number of them."""

    def __init__(self, device: lc.Device, material: lc.Material, textures: dict[Any, Any]) -> None:
        def texture(texels: Any, srgb: bool) -> Any:
            texels = WHITE if texels is None else texels
            if (key := (id(texels), srgb, material.wrap)) not in textures:
                textures[key] = lc.Texture2D(
                    device, texels, address=material.wrap, srgb=srgb and texels.dtype.kind == "u"
                )
            return textures[key]

        self.color, self.color_map = (
            lc.float3(material.base_color),
            texture(material.base_color_texture, True),
        )
        self.glow, self.glow_map = lc.float3(material.emission), texture(material.emission_texture, True)
        self.metal_map = texture(material.metallic_roughness_texture, False)
        self.metallic, self.roughness = lc.f32(material.metallic), lc.f32(material.roughness)
        self.ior, self.is_glass = lc.f32(max(material.ior, 1)), material.transmission > 0.5
        self.alpha, self.is_solid = lc.f32(material.alpha), material.alpha_mode == "opaque"
        self.cutoff = lc.f32(material.alpha_cutoff if material.alpha_mode == "mask" else -1)

    def opacity(self, uv: Any) -> Any:
        if self.is_solid:
            return lc.f32(1)
        alpha = self.alpha * self.color_map.sample(uv).w
        return alpha if self.cutoff < 0 else lc.f32(alpha >= self.cutoff)

    def emission(self, uv: Any) -> Any:
        return self.glow * self.glow_map.sample(uv).rgb if lc.any(self.glow > 0) else lc.float3(0)

    def at(self, uv: Any, tint: Any, is_front: Any) -> Glass | Glossy:
        color = self.color * tint * self.color_map.sample(uv).rgb
        if self.is_glass:
            return Glass(color, 1 / self.ior if is_front else self.ior)
        is_even = self.metal_map.width == 1 and self.metal_map.height == 1
        _, roughness, metallic, _ = self.metal_map.read((0, 0)) if is_even else self.metal_map.sample(uv)
        return Glossy(
            color,
            self.metallic * metallic,
            self.roughness * roughness,
            ((self.ior - 1) / (self.ior + 1)) ** 2,
        )


class Point(NamedTuple):
    position: Any
    normal: Any  # a smooth one, or zero if the mesh has none
    uv: Any
    tint: Any
    finish: Any


class World:
    def __init__(self, device: lc.Device, scene: lc.Scene, sky: Any) -> None:
        parts, textures = scene.meshes, {}
        meshes = [lc.Mesh(device, part.vertices, part.triangles) for part in parts]
        self.accel = lc.Accel(device, [(meshes[k], transform) for k, transform in scene.instances])
        self.sky = Sky(device, sky)
        numbers = {material: n for n, material in enumerate(dict.fromkeys(part.material for part in parts))}
        self.finishes = [Finish(device, material, textures) for material in numbers]
        self.has_holes = any(material.alpha_mode != "opaque" for material in numbers)
        # All meshes share one array of triangles and one of vertices.
        first_vertex = np.cumsum([0, *(len(part.vertices) for part in parts)])
        first_triangle = np.cumsum([0, *(len(part.triangles) for part in parts)])
        triangles = np.concatenate([part.triangles + first_vertex[k] for k, part in enumerate(parts)])
        rows = [(first_triangle[k], numbers[parts[k].material]) for k, _ in scene.instances]
        self.instances, self.triangles = (
            device.from_numpy(rows, lc.int2),
            device.from_numpy(triangles, lc.int3),
        )
        self.vertices = device.from_numpy(np.concatenate([*map(_attributes, parts)]), lc.Vector[lc.f32, 11])

    def point_at(self, hit: lc.Hit) -> Point:
        first, finish = self.instances[hit.instance]
        a, b, c = [self.vertices[corner] for corner in self.triangles[first + hit.primitive]]
        mixed, transform = (
            a + hit.barycentrics.x * (b - a) + hit.barycentrics.y * (c - a),
            self.accel.transforms[hit.instance],
        )
        position, normal = lc.transform_point(transform, mixed[:3]), lc.float3(mixed[3:6])
        normal = lc.transform_normal(transform, normal) if lc.any(normal != 0) else lc.float3(0)
        return Point(position, normal, lc.float2(mixed[6:8]), lc.float3(mixed[8:]), self.finishes[finish])

    def visibility(self, origin: Any, direction: Any) -> Any:
        if not self.has_holes:
            return lc.f32(not self.accel.trace_any(origin, direction))
        share = lc.f32(1)
        for hit in self.accel.hits(origin, direction):
            point = self.point_at(hit)
            if (share := share * (1 - point.finish.opacity(point.uv))) == 0:
                break
        return share


def _attributes(mesh: lc.SceneMesh) -> Any:
    given = zip((mesh.normals, mesh.uvs, mesh.colors), ((0, 0, 0), (0, 0), (1, 1, 1)), strict=True)
    return np.hstack(
        [mesh.vertices, *(np.tile(usual, (len(mesh.vertices), 1)) if x is None else x for x, usual in given)]
    )
