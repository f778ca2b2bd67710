"""Guards: what a function read from the host when it was compiled, which each call reads again."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Guard(NamedTuple):
    """Something that was read at compile time."""

    read: Callable[..., Any]
    key: list[object]
    label: str
    fixed: Any  # while `read` gives this very object, nothing in it can have changed
    numbers: list[Any]  # those in `fixed`
    is_raw: bool
    slot: int | None = None  # of the function argument that `read` takes
    source: tuple[object, object] | None = None  # the object that `read` looks into, and the name


NEVER = object()

UNREADABLE = (AttributeError, LookupError, NameError, ValueError)
"""What `read` raises once its name or item is gone."""
