"""A window in a notebook's output, through jupyter_rfb."""

import sys
import tempfile
import threading
import time
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from luisa_lang.graphics.media.extra import require
from luisa_lang.graphics.media.images import write_image
from luisa_lang.graphics.media.windows.screen import Event
from luisa_lang.graphics.media.windows.widget_messages import listen, stop_listening

_FRAME_INTERVAL = 1 / 30  # more frames would only queue up on their way to the browser
_PATIENCE = 10  # seconds
_WHEEL_NOTCH = 100  # the browser's pixels
_BUTTONS = {1: "left", 2: "right", 3: "middle"}
# A browser names the character, so a key could go down as "!" and come up as "1". These are a US keyboard's.
_UNSHIFTED = dict(zip('~!@#$%^&*()_+{}|:"<>?', "`1234567890-=[]\\;',./", strict=True))
_KEYS = {" ": "space", "control": "ctrl", **_UNSHIFTED}


class Notebook:
    def __init__(self, size: tuple[int, int] | None, is_bounded: bool) -> None:
        self._size = size
        self._is_bounded = is_bounded
        self._display = require("IPython.display")
        self._canvas = require("jupyter_rfb").RemoteFrameBuffer(
            quality=90, resizable=False, has_titlebar=True
        )
        self._button = require("ipywidgets").Button(description="Close")
        self._events: deque[Event] = deque()  # filled by another thread
        self._has_answered = False
        self._output: Any = None
        self._latest: NDArray[np.uint8] | None = None
        self._opened = self._sent = 0.0
        self._sending = threading.RLock()
        self._timer: threading.Timer | None = None
        listen(self._canvas.model_id, self._receive)
        listen(self._button.model_id, lambda _: self._events.append(("close",)))

    def present(self, rgb: NDArray[np.uint8], title: str) -> None:
        if self._output is None:
            self._size = width, height = self._size or (rgb.shape[1], rgb.shape[0])
            self._canvas.css_width, self._canvas.css_height = f"{width}px", f"{height}px"
            box = require("ipywidgets").VBox([self._canvas, self._button])
            self._output = self._display.display(box, display_id=True)
            self._opened = time.monotonic()
        self._canvas.title = title
        with self._sending:
            self._latest = rgb.copy()
            if self._timer is None:  # or else it is going to send this one
                if (wait := self._sent + _FRAME_INTERVAL - time.monotonic()) > 0:
                    self._timer = threading.Timer(wait, self._send)
                    self._timer.start()
                else:
                    self._send()

    def _send(self) -> None:
        with self._sending:
            self._sent, self._timer = time.monotonic(), None
            self._canvas.send_frame(self._latest)

    def events(self) -> list[Event]:
        if self._output and not (self._has_answered or self._is_bounded):
            if time.monotonic() - self._opened > _PATIENCE:
                print(
                    f"The window closed, because no browser answered it within {_PATIENCE} s, so nobody "
                    "could have closed it. Pass frames= to run for longer.",
                    file=sys.stderr,
                )
                return [("close",)]
        return [self._events.popleft() for _ in range(len(self._events))]

    def close(self) -> None:
        if timer := self._timer:
            timer.join()
        if self._latest is not None:
            # A saved notebook keeps a picture, but not a widget.
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "frame.png")
                write_image(path, self._latest)
                self._output.update(self._display.Image(path.read_bytes()))
        for widget in (self._canvas, self._button):
            stop_listening(widget.model_id)
            widget.close()

    def _receive(self, event: dict[str, Any]) -> None:
        self._has_answered = True
        kind = event["type"]
        if kind in ("pointer_move", "pointer_down", "pointer_up") and self._size:
            self._events.append(("move", event["x"] / self._size[0], event["y"] / self._size[1]))
        if kind in ("pointer_down", "pointer_up") and event["button"] in _BUTTONS:
            self._events.append(("button", _BUTTONS[event["button"]], kind == "pointer_down"))
        elif kind in ("key_down", "key_up"):
            name = event["key"].lower().removeprefix("arrow")
            self._events.append(("key", _KEYS.get(name, name), kind == "key_down"))
        elif kind == "wheel":
            self._events.append(("wheel", -event["dy"] / _WHEEL_NOTCH))
        elif kind == "pointer_leave":
            self._events.append(("blur",))
        elif kind == "close":
            self._events.append(("close",))
