"""A window for a render loop, with the state of its keys and mouse."""

import os
import sys
import weakref
from pathlib import Path
from typing import Any, Self

import numpy as np

from luisa_lang.graphics.media.extra import require
from luisa_lang.graphics.media.pixels import as_rgb, encoded, pixels_of
from luisa_lang.graphics.media.windows.desktop import Desktop, has_display
from luisa_lang.graphics.media.windows.notebook import Notebook
from luisa_lang.graphics.media.windows.screen import Event, Screen
from luisa_lang.graphics.media.windows.video import Video, claim, claim_unused
from luisa_lang.graphics.media.windows.widget_messages import kernel

_VIDEO_FRAMES = 120


class Window:
    """Shows images on the desktop or in a notebook. With no display, or given `video`, it writes a video.

    It closes after `frames` images, by default 120 for a video. `size` is (width, height) on a screen.
    The attributes that describe input change only in `show`.
    """

    def __init__(
        self,
        title: str = "luisa-lang",
        *,
        size: tuple[int, int] | None = None,
        frames: int | None = None,
        video: str | os.PathLike[str] | None = None,
        fps: float = 30,
        overwrite: bool = False,
    ) -> None:
        if (frames is not None and frames < 1) or not fps > 0 or (size is not None and min(size) < 1):
            raise ValueError(
                f"frames, fps and size must be positive, but they are {frames}, {fps} and {size}"
            )
        self.title = title
        self.frame = 0  # how many images have been shown
        self.video: Path | None = None
        self.keys: frozenset[str] = frozenset()  # held down
        self.pressed: tuple[str, ...] = ()  # since the image before
        self.buttons: frozenset[str] = frozenset()
        self.clicked: tuple[str, ...] = ()
        self.mouse = (0.0, 0.0)  # in the image's pixels, from its top left corner
        self.mouse_delta = (0.0, 0.0)
        self.wheel = 0.0  # notches away from the user
        self._has_mouse = False
        self._events: list[Event] = []
        self._frames = frames
        self._screen: Screen
        if video is None and kernel() is not None:
            self._screen = Notebook(size, is_bounded=frames is not None)
        elif video is None and has_display():
            self._screen = Desktop(size)
        else:
            require("av")  # before a file is created
            self.video = claim_unused(title) if video is None else claim(Path(video), overwrite)
            self._frames = frames or _VIDEO_FRAMES
            self._screen = Video(self.video, fps)
            if video is None:
                print(f"There is no display, so {self._frames} frames go to {self.video}.", file=sys.stderr)
        # This completes a video even if the program never closes the window.
        self._finalizer = weakref.finalize(self, self._screen.close)

    @property
    def is_open(self) -> bool:
        self._poll()
        return self._finalizer.alive

    def show(self, image: Any) -> None:
        """Show a buffer or an array as `write_image` would write it, without alpha, and take in the input."""
        if not self._finalizer.alive:
            if self.video:
                raise RuntimeError(
                    f"the video {self.video} was closed after {self.frame} frames; "
                    "loop while window.is_open, or pass frames="
                )
            return  # a user may close the window at any moment
        rgb = np.ascontiguousarray(encoded(as_rgb(pixels_of(image))))
        self._screen.present(rgb, self.title)
        self.frame += 1
        self._poll()
        self._take_input(width=rgb.shape[1], height=rgb.shape[0])
        if self.frame == self._frames:
            self.close()

    def close(self) -> None:
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _poll(self) -> None:
        if self._finalizer.alive:
            self._events += self._screen.events()
            if ("close",) in self._events:
                self.close()

    def _take_input(self, width: int, height: int) -> None:
        events, self._events = self._events, []
        self.pressed, self.clicked, self.wheel, start = (), (), 0.0, self.mouse
        for event in events:
            match event:
                case "key", name, True:
                    self.keys, self.pressed = self.keys | {name}, (*self.pressed, name)
                case "key", name, False:
                    self.keys -= {name}
                case "button", name, True:
                    self.buttons, self.clicked = self.buttons | {name}, (*self.clicked, name)
                case "button", name, False:
                    self.buttons -= {name}
                case "move", x, y:
                    self.mouse = (x * width, y * height)
                    if not self._has_mouse:  # its first position is not a movement
                        start, self._has_mouse = self.mouse, True
                case "wheel", notches:
                    self.wheel += notches
                case ("blur",):
                    self.keys = frozenset()
        self.mouse_delta = (self.mouse[0] - start[0], self.mouse[1] - start[1])
