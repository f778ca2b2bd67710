"""Work on whole arrays that a compiled loop cannot do."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from bytecode_frontend.errors import CompileError

_BULK = 1024
"""With this many elements, NumPy's work outweighs the interpreter's."""


class NeedsHost(CompileError):
    """The host may then run the loop, if it lies around others or `is_bulky`."""

    __module__ = CompileError.__module__
    is_bulky = False


NeedsHost.__name__ = NeedsHost.__qualname__ = CompileError.__name__


def needs_host(cause: str, shapes: Iterable[Iterable[Any]] = ()) -> NeedsHost:
    """The shapes are as the call knows them, with None for a length that it does not."""
    error = NeedsHost(cause, "Write it as a loop over elements, or move it out of this loop.")
    sizes = ([getattr(length, "value", length) or 1 for length in shape] for shape in shapes)
    error.is_bulky = any(math.prod(lengths) >= _BULK for lengths in sizes)
    return error
