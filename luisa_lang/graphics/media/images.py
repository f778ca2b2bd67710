"""Reads and writes image files through OpenImageIO."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from luisa_lang.graphics.media.extra import require
from luisa_lang.graphics.media.pixels import as_rgb, color_channels, decoded, encoded, pixels_of

_SRGB_CHROMATICITIES = (0.64, 0.33, 0.30, 0.60, 0.15, 0.06, 0.3127, 0.3290)
_LARGEST_RGBE = 1e38

# For each EXIF orientation: whether to swap the axes, and then the steps along rows and columns.
_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def read_image(path: str | os.PathLike[str], *, raw: bool = False) -> NDArray[Any]:
    """An f32 array (height, width[, channels]) in linear light, with row 0 at the top.

    With `raw`, the integers of a PNG or JPEG file are returned as they are stored.
    """
    pixels, spec = stored_pixels(Path(path))
    swap, row_step, column_step = _ORIENTATIONS.get(spec.get_int_attribute("Orientation"), (False, 1, 1))
    pixels = (pixels.swapaxes(0, 1) if swap else pixels)[::row_step, ::column_step]
    if not raw:
        if space := _other_color_space(spec):
            warnings.warn(f"{path} has {space}, but its colours are taken as sRGB's", stacklevel=2)
        pixels = decoded(pixels, srgb=not spec.get_string_attribute("oiio:ColorSpace").startswith("lin"))
    return np.ascontiguousarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def write_image(path: str | os.PathLike[str], image: Any) -> None:
    """Write linear floats from an array or a buffer: as sRGB to PNG and JPEG, and linear to HDR and EXR.

    An image of u8 or u16 counts as encoded already. JPEG and HDR have no alpha, and leave it out.
    """
    path, pixels = Path(path), pixels_of(image)
    attributes: dict[str, Any] = {"oiio:ColorSpace": "sRGB"}
    match path.suffix.lower():
        case ".png":
            pixels = pixels if pixels.dtype == np.uint16 else encoded(pixels)
            attributes["oiio:UnassociatedAlpha"] = 1  # or else the library divides the colours by alpha
        case ".jpg" | ".jpeg":
            pixels = encoded(pixels[..., : color_channels(pixels)])
            attributes |= {"compression": "jpeg:95", "jpeg:subsampling": "4:4:4"}
        case ".hdr":
            pixels, attributes = np.fmin(np.fmax(as_rgb(decoded(pixels)), 0), _LARGEST_RGBE), {}
        case ".exr":
            pixels, attributes = decoded(pixels), {"compression": "zip"}
        case _:
            raise ValueError(f"cannot write {path}: the name must end in .png, .jpg, .jpeg, .hdr or .exr")
    _write(path, np.ascontiguousarray(pixels), attributes)


def stored_pixels(path: Path) -> tuple[NDArray[Any], Any]:
    """The file's u8, u16 or f32 values as (height, width, channels), and the library's description of it."""
    oiio = require("OpenImageIO")
    path.open("rb").close()  # for Python's own errors about a path
    options = oiio.ImageSpec()
    options.attribute("oiio:UnassociatedAlpha", 1)  # or else the library multiplies the colours by alpha
    file = oiio.ImageInput.open(str(path), options)
    if file is None:
        raise ValueError(f"cannot read {path} as an image: {oiio.geterror()}")
    try:
        spec = file.spec()
        stored = str(spec.format)
        pixels = file.read_image(stored if stored in ("uint8", "uint16") else "float")
        if pixels is None or file.has_error:
            raise ValueError(f"cannot read {path}, which is damaged or cut short: {file.geterror()}")
    finally:
        file.close()
    return pixels.reshape(spec.height, spec.width, spec.nchannels), spec


def _other_color_space(spec: Any) -> str | None:
    profile = spec.get_string_attribute("ICCProfile:profile_description")
    if profile and "srgb" not in profile.lower():
        return f"the colour profile {profile!r}"
    primaries = spec.getattribute("chromaticities")
    if primaries and not np.allclose(primaries, _SRGB_CHROMATICITIES, atol=0.005):
        return f"the chromaticities {tuple(round(value, 4) for value in primaries)}"
    return None


def _write(path: Path, pixels: NDArray[Any], attributes: dict[str, Any]) -> None:
    oiio = require("OpenImageIO")
    height, width, channels = pixels.shape
    spec = oiio.ImageSpec(width, height, channels, "float" if pixels.dtype.kind == "f" else pixels.dtype.name)
    if channels <= 2:
        spec.channelnames = ("Y", "A")[:channels]
        spec.alpha_channel = 1 if channels == 2 else -1
    for name, value in attributes.items():
        spec.attribute(name, value)
    path.open("ab").close()  # for Python's own errors about a path
    file = oiio.ImageOutput.create(str(path))
    if not (file.open(str(path), spec) and file.write_image(pixels) and file.close()):
        raise OSError(f"cannot write {path}: {file.geterror()}")
