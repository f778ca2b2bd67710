"""Keeps `cache=True` from loading a caller that was compiled with another version of our function.

A stamp is pickled with the caller. Unpickling it compiles the function as it is now, and compares.
"""

from __future__ import annotations

import hashlib
import pkgutil
from dataclasses import dataclass
from typing import Any

from bytecode_frontend.instantiate import compiling
from bytecode_frontend.markers import DeviceFunction
from lowering.backends.interface import backends
from luisa_lang.interop.numba_calls.instantiation import ArgumentKinds, Callee, instantiate_callee


@dataclass(frozen=True)
class Stamp:
    name: str  # the function's module and qualified name
    arguments: ArgumentKinds
    digest: str

    @classmethod
    def of(cls, callee: Callee) -> Stamp:
        function = callee.marked.function
        return cls(f"{function.__module__}:{function.__qualname__}", callee.arguments, _digest(callee))

    def __reduce__(self) -> tuple[Any, ...]:
        return _revalidated, (self.name, self.arguments, self.digest)


class StampedText(str):
    """Text that carries a stamp, since numba-cuda pickles nothing else of a linked library."""

    stamp: Stamp


def _digest(callee: Callee) -> str:
    program = callee.instance.program
    with compiling():
        code = backends()["cpu"].link(program)
    return hashlib.sha256(f"{code.text}{[*program.messages]}".encode()).hexdigest()


def _revalidated(name: str, arguments: ArgumentKinds, digest: str) -> Stamp:
    """Numba takes an `OSError` for a missing entry, and compiles again."""
    try:
        marked = pkgutil.resolve_name(name)
        with compiling():
            callee = instantiate_callee(marked, arguments) if isinstance(marked, DeviceFunction) else None
    except Exception as error:  # compiling the caller reports it, if it still matters
        raise OSError(f"{name} cannot be compiled") from error
    if callee is None or _digest(callee) != digest:
        raise OSError(f"{name} has changed")
    return Stamp(name, arguments, digest)
