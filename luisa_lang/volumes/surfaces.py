"""Extracts the surface on which a volume has a given value."""

import math
from typing import Any

import numpy as np

from luisa_lang import algorithms, extend
from luisa_lang import language as lc
from luisa_lang.fields import Field
from luisa_lang.graphics.rays import Mesh
from luisa_lang.volumes import cubes as kernels
from luisa_lang.volumes.cases import case_table
from luisa_lang.volumes.cubes import Cube, Cubes
from luisa_lang.volumes.operands import real_type

_FIRST_CAPACITY = 1 << 20  # of the list of cubes; for more, the volume is read a second time
_MAX_CUBES = 1 << 27  # so that an i32 can count their vertices
_SIGNS = {"below": 1, "above": -1}


def marching_cubes(volume: Any, level: float = 0.0, **options: Any) -> Mesh:
    """The surface as a mesh. The options are those of `isosurface`."""
    vertices, triangles = isosurface(volume, level, **options)
    return Mesh(extend.device_of(vertices), vertices, triangles)


def isosurface(
    volume: Any,
    level: float = 0.0,
    *,
    inside: str = "below",
    spacing: Any = 1.0,
    origin: Any = 0.0,
    skip_inactive: bool = False,
    device: lc.Device | None = None,
) -> tuple[lc.Buffer[Any], lc.Buffer[Any]]:
    """Buffers of vertices and triangles. The point `(i, j, k)` lies at `origin + spacing * ijk`.

    The triangles face away from the values `inside`, which are those "below" or "above" the level.
    With `skip_inactive`, cubes with an inactive corner are left out. Otherwise such corners read as zero.
    """
    extend.require_host()
    volume, home = _checked_volume(volume)
    device, real = device or home, real_type(volume.element)
    if inside not in _SIGNS:
        raise ValueError(f"inside must be 'below' or 'above', not {inside!r}")
    if not math.isfinite(real(level)):
        raise ValueError(f"the level must be finite in {real.__name__}, not {level}")
    origin, spacing = _triple(origin, "origin"), _triple(spacing, "spacing")
    if min(spacing) <= 0:
        raise ValueError(f"the spacing must be positive, not {spacing}")
    cubes = Cubes(
        volume, real(level), real(_SIGNS[inside]), bool(skip_inactive) and isinstance(volume, Field)
    )
    edges, triangles = _connected(device, cubes, _crossed_cubes(device, cubes))
    vertices = device.create_buffer(lc.float3, len(edges))
    placing = kernels.place_vertices(volume, lc.f64(cubes.level), origin, spacing, edges, vertices)
    device.run(placing.dispatch(len(edges)))
    return vertices, triangles


def _checked_volume(given: Any) -> tuple[Any, lc.Device]:
    """A field or a buffer, and its device."""
    array = np.asarray(given) if isinstance(given, list | tuple) else given
    volume: Any = given if isinstance(given, Field) else extend.as_array(array)
    if volume is None:
        raise TypeError(f"a volume is a field, a buffer or an array, not {extend.noun(given)}")
    if volume.element not in extend.KINDS:
        raise TypeError(f"a surface needs a volume of real numbers, not of {volume.element.__name__}")
    if volume.ndim != 3:
        raise ValueError(f"a surface needs a volume of three dimensions, not of the shape {volume.shape}")
    if math.prod(volume.shape) >= 1 << 63:
        raise ValueError(f"a surface needs a volume of fewer than 2^63 points, not {volume.shape}")
    return volume, volume.active().tree.device if isinstance(volume, Field) else extend.device_of(volume)


def _triple(given: Any, name: str) -> Any:
    numbers = np.asarray(given, np.float64)
    if numbers.shape not in ((), (3,)) or not np.isfinite(numbers).all():
        raise ValueError(f"the {name} must be a finite number, or one for each of three axes, not {given}")
    return lc.double3(*np.broadcast_to(numbers, 3).tolist())


def _compiled(device: lc.Device) -> lc.Device:
    """On the "python" device, even the shortest sort would take minutes."""
    return device if device.driver.is_compiled else lc.Device(device.space.name)


def _crossed_cubes(device: lc.Device, cubes: Cubes) -> lc.Buffer[Any]:
    """Their keys, in order."""
    volume = cubes.volume
    is_field = isinstance(volume, Field)
    find = kernels.find_in_field if is_field else kernels.find_in_array
    capacity = min(math.prod(volume.shape), _FIRST_CAPACITY)
    while True:
        keys, count = device.create_buffer(lc.i64, capacity), device.create_buffer(lc.i64, 1)
        device.run(find(cubes, keys, count).dispatch(volume.active() if is_field else volume.shape[::-1]))
        if (capacity := int(count[0])) > _MAX_CUBES:
            raise ValueError(f"the surface crosses {capacity:,} cubes, but the limit is {_MAX_CUBES:,}")
        if capacity <= len(keys):
            algorithms.sort(keys[:capacity], device=_compiled(device))
            return keys[:capacity]


def _connected(device: lc.Device, cubes: Cubes, keys: lc.Buffer[Any]) -> tuple[Any, Any]:
    """The edge on which each vertex lies, and the triangles."""
    table, count = device.from_numpy(case_table()), len(keys)
    found, counts = device.create_buffer(Cube, count), device.create_buffer(lc.int2, count)
    device.run(kernels.classify(cubes, table, keys, found, counts).dispatch(count))
    ends = algorithms.prefix_sum(counts, _compiled(device))
    vertex_count, triangle_count = ends[-1] if count else (0, 0)
    edges, triangles = (
        device.create_buffer(lc.int4, vertex_count),
        device.create_buffer(lc.int3, triangle_count),
    )
    device.run(kernels.connect(cubes, table, keys, found, ends, edges, triangles).dispatch(count))
    return edges, triangles
