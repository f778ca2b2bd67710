"""Finds out how a driver computes, by running one small shader. The standards leave most of that open."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from lowering.backends.interface import DeviceUnavailable
from lowering.backends.wgsl.capabilities import Capabilities
from lowering.ir.module import WARP_SIZE

_THREADS, _SAMPLES, _PASSES = 64, 4096, 70_000
_WITH_FIXED_SUBGROUPS = (0x10DE, 0x106B)  # NVIDIA and Apple. Others choose a size for each shader

_ARITHMETIC = """
  for (var i = own; i < {samples}u; i += {threads}u) {{
    let x = {array}[i];
    {array}[i] = vec4(x.x / x.y, sqrt(x.x), fma(x.z, x.z, x.w), x.x * x.y);
  }}
"""


def capabilities(gpu: Any, info: Mapping[str, Any], features: Collection[str]) -> Capabilities:
    dtypes = [np.dtype(name) for name in (("f4", "f8") if "shader-f64" in features else ("f4",))]
    given = [np.full((_THREADS, 4), _PASSES, np.uint32), *map(_samples, dtypes)]
    has_subgroups = "subgroup" in features
    buffers = [gpu.create_buffer(array.nbytes) for array in given]
    for buffer, array in zip(buffers, given, strict=True):
        gpu.queue.write(buffer, 0, array.tobytes())
    pipeline, layout = gpu.compile(_shader(dtypes, has_subgroups), ["storage"] * len(given))
    gpu.queue.launch(pipeline, gpu.bind(layout, buffers), (1, 1, 1))
    counts, *results = (
        np.frombuffer(gpu.read(buffer, 0, array.nbytes), array.dtype).reshape(array.shape)
        for buffer, array in zip(buffers, given, strict=True)
    )
    if (counts[:, 0] != pow(3, _PASSES, 1 << 32)).any():
        cause = f"the driver of {gpu.name} ends long loops early, and would give wrong results"
        raise DeviceUnavailable(f"{cause}; install a newer one, such as Mesa 26")
    pairs, own = [*zip(given[1:], results, strict=True)], np.arange(_THREADS)
    is_warp = (counts[:, 1] == own | WARP_SIZE - 1).all() and (counts[:, 2] == 1 << WARP_SIZE - 1).all()
    return Capabilities(
        has_f64="shader-f64" in features,
        has_wide_atomics="shader-int64-atomic-all-ops" in features,
        has_float_atomics="shader-float32-atomic" in features,
        has_warps=bool(
            is_warp and (info["vendor_id"] in _WITH_FIXED_SUBGROUPS or info["backend_type"] == "Metal")
        ),
        fuses=all((found[:, 2] == (x[:, 2] - 1) ** 2).all() for x, found in pairs),
        rounds_exactly=all(
            np.array_equal([x[1:, 0] / x[1:, 1], np.sqrt(x[1:, 0])], found[1:, :2].T) for x, found in pairs
        ),
        keeps_subnormal_f32=_keeps_subnormals(*pairs[0]),
        keeps_subnormal_f64=_keeps_subnormals(*pairs[-1]),
        stores_components=info["backend_type"] == "Vulkan",
        keeps_nan=gpu.is_software and info["backend_type"] == "Vulkan",  # NVIDIA's makes a `min` of a choice
        # Mesa spells out a choice among all the elements wherever one is indexed.
        private_bytes=32 if gpu.is_software else Capabilities().private_bytes,
    )


def _keeps_subnormals(x: np.ndarray[Any, Any], found: np.ndarray[Any, Any]) -> bool:
    return bool(found[0, 0] == x[0, 0] / 2 and found[0, 1] > 0 and found[0, 3] == x[0, 0] * 2)


def _samples(dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """Two random numbers, and z and w for which z * z + w is 0 unless it is rounded only once.

    The very first number is subnormal.
    """
    rows, small = np.random.default_rng(0).uniform(1, 4, (_SAMPLES, 4)), np.finfo(dtype).eps
    rows[:, 2:] = 1 + small, -1 - 2 * small
    rows[0, :2] = np.finfo(dtype).tiny / 4, 2
    return rows.astype(dtype)


def _shader(dtypes: list[np.dtype[Any]], has_subgroups: bool) -> str:
    kinds = ["u32", *(f"f{8 * dtype.itemsize}" for dtype in dtypes)]
    arrays = (
        f"@group(0) @binding({n}) var<storage, read_write> of_{kind}: array<vec4<{kind}>>;\n"
        for n, kind in enumerate(kinds)
    )
    arithmetic = (_ARITHMETIC.format(array=f"of_{x}", samples=_SAMPLES, threads=_THREADS) for x in kinds[1:])
    last = WARP_SIZE - 1
    warp = (
        f"subgroupShuffle(own, {last}u), subgroupBallot((own & {last}u) == {last}u).x"
        if has_subgroups
        else "0u, 0u"
    )
    return f"""{"".join(arrays)}
@compute @workgroup_size({_THREADS})
fn main(@builtin(local_invocation_index) own: u32) {{
  var power = 1u;
  for (var left = of_u32[own].x; left > 0u; left--) {{ power *= 3u; }}
  of_u32[own] = vec4(power, {warp}, 0u);
  {"".join(arithmetic)}
}}
"""
