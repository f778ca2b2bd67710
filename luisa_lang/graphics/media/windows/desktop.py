"""A window on the desktop, through pygame-ce, whose SDL needs no graphics driver."""

import os
import sys
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from luisa_lang.graphics.media.extra import require
from luisa_lang.graphics.media.windows.screen import Event

_BUTTONS = {1: "left", 2: "middle", 3: "right"}
_KEYS = {"return": "enter", "page up": "pageup", "page down": "pagedown", "caps lock": "capslock"}


def _pygame() -> Any:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")  # or else SIGTERM no longer ends the process
    return require("pygame")


def has_display() -> bool:
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return False  # SDL would print errors, or take over the console
    pygame = _pygame()
    try:
        pygame.display.init()
    except pygame.error:
        return False
    if pygame.display.get_driver() in ("offscreen", "dummy"):  # what SDL settles for
        pygame.display.quit()
        return False
    return True


class Desktop:
    # SDL has one queue for all windows, so whichever reads it sorts the events into these lists.
    _queues: ClassVar[dict[int, list[Any]]] = {}

    def __init__(self, size: tuple[int, int] | None) -> None:
        self._pygame = _pygame()
        self._size = size
        self._window: Any = None
        self._area: Any = None  # the part of the window that the picture covers

    def present(self, rgb: NDArray[np.uint8], title: str) -> None:
        pygame = self._pygame
        picture = pygame.image.frombuffer(rgb, rgb.shape[1::-1], "RGB")
        if self._window is None:
            self._window = pygame.Window(title, self._size or picture.get_size(), resizable=True)
            self._queues[self._window.id] = []
        if self._window.title != title:
            self._window.title = title
        surface = self._window.get_surface()
        self._area = picture.get_rect().fit(surface.get_rect())
        if self._area.size != picture.get_size():
            is_smaller = self._area.width < picture.get_width()
            scale = pygame.transform.smoothscale if is_smaller else pygame.transform.scale
            picture = scale(picture, self._area.size)
        surface.fill("black")
        surface.blit(picture, self._area)
        self._window.flip()

    def events(self) -> list[Event]:
        if self._window is None:
            return []
        for event in self._pygame.event.get():
            window = getattr(event, "window", None)
            for number, queue in self._queues.items():
                if event.type == self._pygame.QUIT or (window and window.id == number):
                    queue.append(event)
        events, self._queues[self._window.id] = self._queues[self._window.id], []
        return [translated for event in events if (translated := self._translate(event))]

    def close(self) -> None:
        if self._window is not None:
            del self._queues[self._window.id]
            self._window.destroy()

    def _translate(self, event: Any) -> Event | None:
        pygame, area = self._pygame, self._area
        match event.type:
            case pygame.KEYDOWN | pygame.KEYUP:
                name = pygame.key.name(event.key).removeprefix("left ").removeprefix("right ")
                name = name[1:-1] if len(name) == 3 and name[0] == "[" else name  # the keypad's "[1]"
                return "key", _KEYS.get(name, name), event.type == pygame.KEYDOWN
            case pygame.MOUSEBUTTONDOWN | pygame.MOUSEBUTTONUP if event.button in _BUTTONS:
                return "button", _BUTTONS[event.button], event.type == pygame.MOUSEBUTTONDOWN
            case pygame.MOUSEMOTION if area.width and area.height:
                return "move", (event.pos[0] - area.x) / area.width, (event.pos[1] - area.y) / area.height
            case pygame.MOUSEWHEEL:
                return "wheel", event.precise_y
            case pygame.WINDOWCLOSE | pygame.QUIT:
                return ("close",)
        return None
