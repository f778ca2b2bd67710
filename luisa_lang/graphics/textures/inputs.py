"""Checks what a texture is made from."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from luisa_lang import extend
from luisa_lang import language as lc

KINDS: dict[str, type] = {"uint8": lc.u8, "uint16": lc.u16, "float16": lc.f16, "float32": lc.f32}
MAX_SIDE = 1 << 22  # an f32 can then address each texel, also in a mirror image
MAX_CHANNELS = 64


def texel_array(given: Any) -> NDArray[Any]:
    """The numbers on the host, in one of `KINDS`. Wider floats become f32."""
    if isinstance(given, str | bytes) or hasattr(given, "__fspath__"):
        raise TypeError("a texture is made from an array; load the image file first")
    if np.ma.is_masked(given):
        raise TypeError("a texture cannot hold an array's mask; use array.filled(...)")
    is_on_device = not isinstance(given, np.ndarray) and (buffer := extend.as_array(given)) is not None
    array = buffer.numpy() if is_on_device and buffer is not None else np.asarray(given)
    if array.dtype.name in KINDS:
        return array.astype(array.dtype.name, copy=False)  # in this machine's byte order
    if array.dtype.kind == "f":
        return array.astype(np.float32)
    if array.dtype.kind in "iub":
        raise TypeError(
            f"a texture holds u8, u16, f16 or f32, not {array.dtype}; use np.float32(array) to keep the "
            "values, or np.uint8(array) to read 0 to 255 as 0 to 1"
        )
    found = f"an array of {array.dtype}" if array.ndim else extend.noun(given)
    raise TypeError(f"a texture is made from an array of u8, u16, f16 or f32, not from {found}")


def split_shape(shape: tuple[int, ...], dimensions: int) -> tuple[tuple[int, ...], int]:
    """The size by x, y and z, and the number of channels."""
    if len(shape) - dimensions not in (0, 1):
        axes = ", ".join(("depth", "height", "width")[-dimensions:])
        raise ValueError(
            f"a Texture{dimensions}D needs the shape ({axes}) or ({axes}, channels), not {shape}"
        )
    size, channels = shape[:dimensions][::-1], (*shape, 1)[dimensions]
    if not all(0 < side <= MAX_SIDE for side in size):
        raise ValueError(
            f"each side of a texture must have 1 to {MAX_SIDE:,} texels, but the shape is {shape}"
        )
    if not 0 < channels <= MAX_CHANNELS:
        raise ValueError(
            f"a texture has 1 to {MAX_CHANNELS} channels, along the last axis, but the shape is {shape}; "
            "if they come first, use np.moveaxis(array, 0, -1)"
        )
    return size, channels


def choice(given: object, options: tuple[str, ...], name: str) -> int:
    if not isinstance(given, str) or given not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {given!r}")
    return options.index(given)


def for_each_axis(address: Any, dimensions: int) -> tuple[Any, ...]:
    modes = tuple(address) if isinstance(address, tuple | list) else (address,) * dimensions
    if len(modes) != dimensions:
        raise ValueError(f"address must be one mode, or one for each of {dimensions} axes, not {address!r}")
    return modes
