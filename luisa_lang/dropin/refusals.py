"""Work on whole arrays that a compiled loop cannot do."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from bytecode_frontend.errors import CompileError

_BULK = 1024
"""With this many elements, NumPy's work outweighs the interpreter's."""


class NeedsHost(CompileError):
    """The host may then run the loop if it lies around others, or in any case if it `may_interpret`."""

    __module__ = CompileError.__module__
    may_interpret = is_bulky = False


NeedsHost.__name__ = NeedsHost.__qualname__ = CompileError.__name__


def needs_host(cause: str, shapes: Iterable[Iterable[Any]] = (), may_interpret: bool = False) -> NeedsHost:
    """The shapes are of what each pass works on, with None for a length that the call does not know."""
    error = NeedsHost(cause, "Write it as a loop over elements, or move it out of this loop.")
    sizes = ([getattr(length, "value", length) or 1 for length in shape] for shape in shapes)
    error.is_bulky = any(math.prod(lengths) >= _BULK for lengths in sizes)
    error.may_interpret = may_interpret or error.is_bulky
    return error
