"""Exports a particle step to C++, for `main.cpp` to call without Python.

python examples/export/export_particles.py build
g++ -std=c++17 -O2 -I build build/particles.cpp examples/export/main.cpp -o build/particles
build/particles
"""

import argparse
from pathlib import Path

import numpy as np

import luisa_lang as lc

RESTITUTION = 0.8


@lc.struct
class Particle:
    position: lc.float3
    velocity: lc.float3
    bounces: lc.i32


@lc.func
def energy(particle: Particle, gravity: lc.float3) -> lc.f32:
    """For a unit of mass."""
    return 0.5 * lc.length_squared(particle.velocity) - lc.dot(gravity, particle.position)


@lc.kernel
def advance(particles: lc.Buffer[Particle], gravity: lc.float3, dt: lc.f32) -> None:
    particle = particles[lc.dispatch_id().x]
    particle.velocity += gravity * dt
    particle.position += particle.velocity * dt
    if particle.position.y < 0:
        particle.position.y = -particle.position.y
        particle.velocity.y *= -RESTITUTION
        particle.bounces += 1


def main() -> None:
    parser = argparse.ArgumentParser(description="Write particles.cpp and particles.h.")
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    # Only the types of the example inputs matter.
    particles = lc.view(np.zeros(1, np.dtype(Particle)), Particle)
    compiler = lc.Compiler(backend="cpp")
    compiler.compile(advance, example_inputs=(particles, lc.float3(), lc.f32()))
    compiler.compile(energy, example_inputs=(Particle(lc.float3(), lc.float3(), lc.i32()), lc.float3()))
    compiler.output(folder / "particles.cpp")
    compiler.header(folder / "particles.h")
    print(f"wrote {folder / 'particles.cpp'} and {folder / 'particles.h'}")


if __name__ == "__main__":
    main()
