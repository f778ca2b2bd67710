"""A window's frames as an H.264 video, through PyAV."""

import itertools
import re
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from luisa_lang.graphics.media.extra import require
from luisa_lang.graphics.media.windows.screen import Event

# FFmpeg's numbers for the primaries and the matrix of BT.709, for the curve of sRGB, and for limited range.
_BT709, _SRGB, _LIMITED = 1, 13, 1


def claim(path: Path, overwrite: bool) -> Path:
    """Create the file now, so that a bad path fails before anything is rendered."""
    if path.suffix.lower() not in (".mp4", ".mkv", ".mov"):
        raise ValueError(f"cannot write the video {path}: the name must end in .mp4, .mkv or .mov")
    try:
        path.open("ab" if overwrite else "xb").close()
    except FileExistsError:
        raise FileExistsError(
            f"the video {path} exists; choose another name, or pass overwrite=True"
        ) from None
    return path


def claim_unused(title: str) -> Path:
    """Create a file in the current folder that is named after the title, with a number if need be."""
    stem = re.sub(r"\W+", "-", title.lower())[:50].strip("-") or "window"
    for number in itertools.count(1):
        try:
            return claim(Path(f"{stem}.mp4" if number == 1 else f"{stem}-{number}.mp4"), overwrite=False)
        except FileExistsError:
            continue
    raise AssertionError("unreachable")


class Video:
    def __init__(self, path: Path, fps: float) -> None:
        self._path = path.absolute()  # the program may change its folder, and FFmpeg reads "a:b" as a URL
        self._rate = Fraction(fps).limit_denominator(1001)
        self._container: Any = None
        self._stream: Any = None
        self._shape: tuple[int, ...] = ()

    def present(self, rgb: NDArray[np.uint8], title: str) -> None:
        height, width, _ = rgb.shape
        even = np.pad(rgb, [(0, height % 2), (0, width % 2), (0, 0)], mode="edge")  # as 4:2:0 needs
        if self._container is None:
            self._shape = rgb.shape
            self._open(even.shape[1], even.shape[0])
        if rgb.shape != self._shape:
            raise ValueError(
                f"a video's frames have one size, but this one is {width}x{height}, "
                f"and the first was {self._shape[1]}x{self._shape[0]}"
            )
        frame = require("av").VideoFrame.from_ndarray(even, format="rgb24")
        self._container.mux(self._stream.encode(frame.reformat(format="yuv420p", dst_colorspace="ITU709")))

    def events(self) -> list[Event]:
        return []

    def close(self) -> None:
        if self._container is not None:
            with self._container:
                self._container.mux(self._stream.encode())
        elif self._path.stat().st_size == 0:
            self._path.unlink()  # nothing was shown

    def _open(self, width: int, height: int) -> None:
        # In fragments, most of the file stays playable if the process is killed.
        options = {"flush_packets": "1"}
        if self._path.suffix.lower() != ".mkv":
            options["movflags"] = "frag_keyframe+empty_moov+delay_moov"
        self._container = require("av").open(str(self._path), "w", container_options=options)
        self._stream = self._container.add_stream("libx264", self._rate, {"crf": "18", "preset": "veryfast"})
        codec = self._stream.codec_context
        codec.width, codec.height, codec.pix_fmt, codec.gop_size = width, height, "yuv420p", 30
        codec.color_primaries = codec.colorspace = _BT709
        codec.color_trc, codec.color_range = _SRGB, _LIMITED
