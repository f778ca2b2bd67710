"""One reading of a scene's file: the files that it names, and what had to be left out."""

import tempfile
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from luisa_lang.graphics.media.images import stored_pixels
from luisa_lang.graphics.media.pixels import as_rgba, decoded


class Source:
    def __init__(self, path: Path, raw_textures: bool) -> None:
        self.path = path
        self.losses: list[str] = []  # they become warnings at the caller's line
        self._raw_textures = raw_textures
        self._textures: dict[tuple[Path | bytes, bool], NDArray[Any]] = {}

    def warn(self, loss: str) -> None:
        if loss not in self.losses:
            self.losses.append(loss)

    def texture(self, image: Path | bytes, label: str, srgb: bool) -> NDArray[Any] | None:
        """An RGBA image, which all materials that use it share. One that cannot be read is a warning."""
        if (image, srgb) not in self._textures:
            try:
                pixels = _stored(image)
            except FileNotFoundError:
                self.warn(f"the texture {label} is missing, and is left out (looked for {image!s})")
                return None
            except (OSError, ValueError) as error:
                self.warn(f"the texture {label} is left out: {error}")
                return None
            self._textures[image, srgb] = as_rgba(pixels if self._raw_textures else decoded(pixels, srgb))
        return self._textures[image, srgb]


def beside(file: Path, name: str) -> Path:
    """The file that another one names. Windows' programs write backslashes."""
    return file.parent / name.replace("\\", "/")


def _stored(image: Path | bytes) -> NDArray[Any]:
    if isinstance(image, Path):
        return stored_pixels(image)[0][..., :4]
    with tempfile.TemporaryDirectory() as folder:  # OpenImageIO's Python module reads only files
        path = Path(folder, "embedded")
        path.write_bytes(image)
        return _stored(path)
