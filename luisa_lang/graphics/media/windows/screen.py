"""What a window needs from the place where it is shown."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

# One of ("key", name, is_down), ("button", name, is_down), ("move", x, y) with fractions of the picture,
# ("wheel", notches), ("blur",) when releases of keys will no longer arrive, and ("close",).
Event = tuple[Any, ...]


class Screen(Protocol):
    def present(self, rgb: NDArray[np.uint8], title: str) -> None: ...

    def events(self) -> list[Event]:
        """What has happened since the last call."""

    def close(self) -> None: ...
