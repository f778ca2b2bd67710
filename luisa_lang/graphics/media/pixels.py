"""Conversions between linear light and the integers that files and screens hold."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from luisa_lang.language import Buffer


def pixels_of(image: Any) -> NDArray[Any]:
    """A buffer or an array as a host array of shape (height, width, channels)."""
    array = image.numpy() if isinstance(image, Buffer) else np.asarray(image)
    if isinstance(image, Buffer) and image.ndim == 1:
        # Its vectors would pass for the rows of a grey image.
        raise ValueError(
            "an image needs a buffer of shape (height, width), but this one has one axis; "
            "pass buffer.numpy().reshape(height, width, -1)"
        )
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.ndim != 3 or pixels.shape[2] > 4 or pixels.size == 0:
        raise ValueError(
            "an image has the shape (height, width) or (height, width, channels), with 1 to 4 channels "
            f"and at least one pixel, but this one has the shape {array.shape}"
        )
    if pixels.dtype.kind not in "fb" and pixels.dtype not in (np.uint8, np.uint16):
        raise TypeError(f"an image holds linear floats, or encoded u8 or u16, but not {pixels.dtype}")
    return pixels


def color_channels(pixels: NDArray[Any]) -> int:
    """How many channels come before alpha, which is the last of two or of four."""
    return 1 if pixels.shape[2] <= 2 else 3


def decoded_colors(srgb: NDArray[Any]) -> NDArray[Any]:
    """Linear values for sRGB ones from 0 to 1."""
    return np.where(srgb <= 0.04045, srgb / 12.92, ((np.abs(srgb) + 0.055) / 1.055) ** 2.4)


def decoded(pixels: NDArray[Any], srgb: bool = True) -> NDArray[np.float32]:
    """Linear f32. Floats are linear already, and alpha always is."""
    if pixels.dtype.kind != "u":
        return pixels.astype(np.float32)
    levels = np.linspace(0, 1, np.iinfo(pixels.dtype).max + 1)
    result: NDArray[np.float32] = (decoded_colors(levels) if srgb else levels).astype(np.float32)[pixels]
    colors = color_channels(pixels)
    result[..., colors:] = levels[pixels[..., colors:]]
    return result


def encoded(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """sRGB bytes, with linear alpha. Integers are encoded already. NaN becomes 0."""
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype == np.uint16:
        return np.asarray(np.rint(pixels / 257), np.uint8)
    values = np.fmin(np.fmax(pixels, 0), 1).astype(np.float32, copy=False)
    curved = np.where(values <= 0.0031308, 12.92 * values, 1.055 * values ** (1 / 2.4) - 0.055)
    colors = color_channels(pixels)
    curved[..., colors:] = values[..., colors:]
    return np.asarray(curved * 255 + 0.5, np.uint8)


def as_rgb(pixels: NDArray[Any]) -> NDArray[Any]:
    """Three channels: grey is repeated, and alpha is left out."""
    return pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1].repeat(3, axis=2)


def as_rgba(pixels: NDArray[Any]) -> NDArray[Any]:
    """Four channels: grey is repeated, and a missing alpha is opaque."""
    opaque = np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else 1
    alpha = pixels[..., -1:] if pixels.shape[2] in (2, 4) else np.full_like(pixels[..., :1], opaque)
    return np.concatenate([as_rgb(pixels), alpha], axis=2)
