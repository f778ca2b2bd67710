"""A progressive path tracer for OBJ, PLY and glTF files. Without a file, it renders a still life.

In the window, drag to turn the scene and use the wheel to come closer. Normal maps are not applied, glass is
always smooth, and only the sky is sampled as a light, so small glowing surfaces are noisy.
"""

import argparse
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rendering import still_life
from rendering.scattering import on_disc
from rendering.world import World
from tqdm import tqdm

import luisa_lang as lc

BOUNCES = 12


class Camera(NamedTuple):
    to_world: Any
    half_height: Any  # of the image, at a distance of 1
    focus: Any
    aperture: Any

    @staticmethod
    def looking(eye: Any, target: Any, degrees: float, aperture: float = 0) -> "Camera":
        numbers = math.tan(math.radians(degrees) / 2), math.dist(eye, target), aperture
        return Camera(lc.float4x4(lc.inverse(lc.look_at(eye, target))), *map(lc.f32, numbers))

    def ray(self, point: Any, u: Any) -> tuple[Any, Any]:
        on_lens = lc.float3(self.aperture * on_disc(u), 0)
        toward = lc.float3(point * self.half_height, -1) * self.focus - on_lens
        return lc.transform_point(self.to_world, on_lens), lc.normalize(
            lc.transform_vector(self.to_world, toward)
        )


def balance(own: Any, other: Any) -> Any:
    """Multiple importance sampling: the weight of a direction that was sampled with the first density."""
    return 1 / (1 + (other / own) ** 2)


def radiance(world: World, origin: Any, direction: Any, stratified: Any, random: Any, brightest: Any) -> Any:
    """The five `stratified` numbers serve the first bounce, which matters most."""
    total, throughput, density = lc.float3(0), lc.float3(1), lc.f32(math.inf)
    for bounce in range(BOUNCES + 1):
        hit, limit = world.accel.trace_closest(origin, direction), brightest if bounce > 1 else math.inf
        if hit is None:
            light, light_density = world.sky.toward(direction)
            return total + lc.min(throughput * light * balance(density, light_density), limit)
        point, is_front = world.point_at(hit), lc.dot(hit.normal, direction) < 0
        flat = hit.normal * (1 if is_front else -1)
        if world.has_holes and random.uniform() >= point.finish.opacity(point.uv):
            origin = lc.offset_ray_origin(point.position, -flat)
            continue
        total += lc.min(throughput * point.finish.emission(point.uv), limit)
        smooth = lc.faceforward(point.normal, -flat)
        frame = lc.Frame(lc.where(lc.dot(smooth, direction) < -1e-3, smooth, flat))
        surface, view = point.finish.at(point.uv, point.tint, is_front), frame.to_local(-direction)
        view.z = lc.max(view.z, 1e-6)

        u = [lc.where(bounce == 0, number, random.uniform()) for number in stratified]
        to_sky = world.sky.sample(lc.float2(u[:2]))
        value, surface_density = surface.evaluate(view, frame.to_local(to_sky))
        if surface_density > 0 and lc.dot(to_sky, flat) > 0:
            light, light_density = world.sky.toward(to_sky)
            seen = world.visibility(lc.offset_ray_origin(point.position, flat), to_sky)
            weight = seen * balance(light_density, surface_density) / light_density
            total += lc.clamp(throughput * value * light * weight, 0, brightest if bounce else math.inf)

        turned, weight, density = surface.sample(view, lc.float3(u[2:]))
        direction, throughput = frame.to_world(turned), throughput * weight
        survival = lc.min(max(throughput) * 3, 1) if bounce > 1 else lc.f32(max(throughput) > 0)
        if not random.uniform() < survival or turned.z * lc.dot(direction, flat) <= 0:
            break
        throughput /= survival
        origin = lc.offset_ray_origin(point.position, flat * lc.sign(turned.z))
    return total


@lc.kernel
def add_sample(image: Any, world: World, camera: Camera, sample: Any, brightest: Any) -> None:
    at, size = lc.dispatch_id().xy, lc.dispatch_size().xy
    pixel = at.y * size.x + at.x
    u = [lc.sobol(sample, dimension, pixel) for dimension in range(9)]
    origin, direction = camera.ray((2 * (at + lc.float2(u[2:4])) - size) / size.y * (1, -1), lc.float2(u[7:]))
    found = radiance(world, origin, direction, u[:2] + u[4:7], lc.Random(sample, pixel), brightest)
    image[at.y, at.x] = lc.lerp(image[at.y, at.x], found, 1 / lc.f32(sample + 1))


def render(world: World, camera: Camera, image: Any, samples: Any, brightest: float = math.inf) -> None:
    """Add the samples with these numbers to the mean in `image`."""
    for sample in samples:
        world.accel.device.run(
            add_sample(image, world, camera, lc.i32(sample), lc.f32(brightest)).dispatch(image.shape[::-1])
        )


def toned(image: Any) -> Any:
    """Rolls highlights off, as film does."""
    return 1 - np.exp(-((1.5 * image.numpy()) ** 1.15))


def explore(world: World, eye: Any, target: Any, image: Any, options: argparse.Namespace) -> None:
    sample, offset = 0, np.subtract(eye, target)
    with lc.Window("render") as window:
        while window.is_open and "escape" not in window.pressed:
            if window.wheel or ("left" in window.buttons and any(window.mouse_delta)):
                across, down = np.multiply(window.mouse_delta, 0.005 * ("left" in window.buttons))
                distance = np.linalg.norm(offset) * 0.9**window.wheel
                height = np.clip(np.arcsin(still_life.unit(offset)[1]) + down, -1.5, 1.5)
                turn = math.atan2(offset[0], offset[2]) - across
                sample, offset = (
                    0,
                    distance
                    * np.array(
                        [
                            math.cos(height) * math.sin(turn),
                            math.sin(height),
                            math.cos(height) * math.cos(turn),
                        ]
                    ),
                )
            render(
                world,
                Camera.looking(target + offset, target, options.fov, options.aperture),
                image,
                [sample],
                options.clamp,
            )
            window.show(toned(image))
            sample += 1


def framed(scene: lc.Scene, degrees: float, turn: float = 25) -> tuple[Any, Any]:
    """An eye and a target from which all of it can be seen."""
    lower, upper = map(np.float64, scene.bounds())
    distance = (math.dist(lower, upper) or 1) / 2 / math.sin(math.radians(degrees) / 2)
    toward_eye = still_life.unit(np.array([math.sin(math.radians(turn)), 0.35, math.cos(math.radians(turn))]))
    return (lower + upper) / 2 + distance * toward_eye, (lower + upper) / 2


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("scene", nargs="?", type=Path, help="an OBJ, PLY, glTF or GLB file")
    parser.add_argument("--sky", type=Path, help="an HDR or EXR image of all directions")
    parser.add_argument("--device", help="such as cpu, cuda or gpu; by default cuda if it is usable")
    parser.add_argument("--size", type=positive, nargs=2, default=(640, 360), help="width and height")
    parser.add_argument("--samples", type=positive, default=32, help="for each pixel")
    parser.add_argument("--fov", type=positive, default=27, help="the vertical angle of view, in degrees")
    parser.add_argument("--turn", type=float, default=25, help="degrees around a file's y axis, from +z")
    parser.add_argument("--aperture", type=float, help="the lens's radius; by default a file has a pinhole")
    parser.add_argument("--clamp", type=float, default=6, help="the most that an indirect path adds, or inf")
    parser.add_argument("--window", action="store_true", help="show it, and go on until the window is closed")
    parser.add_argument("--output", type=Path, default="render.png", help="PNG or JPEG; linear HDR or EXR")
    options = parser.parse_args()
    is_linear = options.output.suffix.lower() in (".exr", ".hdr")
    try:
        if not (is_linear or options.output.suffix.lower() in (".png", ".jpg", ".jpeg")):
            raise ValueError(f"{options.output} must end in .png, .jpg, .hdr or .exr")
        device = lc.Device(options.device)
        scene = (
            lc.read_scene(options.scene, raw_textures=True)
            if options.scene
            else still_life.still_life(device)
        )
        world = World(device, scene, lc.read_image(options.sky) if options.sky else still_life.evening_sky())
        options.output.open("ab").close()  # fail before rendering, and keep an old picture until then
    except (ValueError, OSError, ImportError, lc.DeviceUnavailable) as error:
        parser.error(str(error))
    eye, target = (
        framed(scene, options.fov, options.turn) if options.scene else (still_life.EYE, still_life.TARGET)
    )
    options.aperture = 0.07 * (not options.scene) if options.aperture is None else options.aperture
    image = device.create_buffer(lc.float3, options.size[::-1])
    if options.window:
        explore(world, eye, target, image, options)
    else:
        camera = Camera.looking(eye, target, options.fov, options.aperture)
        render(world, camera, image, tqdm(range(options.samples), unit="sample"), options.clamp)
    lc.write_image(options.output, image if is_linear else toned(image))
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    main()
