"""What every back end offers. One overrides only the methods for the things that it can do."""

import functools
import importlib
import json
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from types import MappingProxyType
from typing import Generic, NamedTuple, Protocol, TypeVar

from lowering.analysis.facts import Facts
from lowering.backends.exports import Export
from lowering.ir import ops
from lowering.ir.module import Refusals, Triple
from lowering.ir.nodes import Region, Site
from lowering.ir.traversal import instructions
from lowering.program import Program

Fetch = Callable[[str, Callable[[], bytes]], bytes]
"""A cache of machine code: given all that the code depends on, and how to make it."""


def uncached(source: str, make: Callable[[], bytes]) -> bytes:
    return make()


class Unsupported(Exception):
    """A program does something that this back end cannot express."""

    def __init__(self, cause: str, fix: str, site: Site | None) -> None:
        super().__init__(cause)
        self.cause, self.fix, self.site = cause, fix, site


class DeviceUnavailable(RuntimeError):
    """The hardware or its software is missing. The message says what to install."""


class KernelCode(Protocol):
    """A kernel that has been compiled for a launch."""

    @property
    def width(self) -> int:
        """How many threads run in lockstep."""

    def describe(self) -> str:
        """How its threads run, for the heading of `explain()`."""

    def assembly(self) -> str: ...


class LinkedCode(NamedTuple):
    """The LLVM text of a function, to be linked into its caller's module."""

    name: str
    text: str


Code = TypeVar("Code", bound=KernelCode, covariant=True)


class Backend(Generic[Code]):
    can_launch = False
    """Whether it has `specialize` and `compile`."""
    format = ""
    """Its name in `lc.Compiler`, if it has `export`."""
    export_refusals: Refusals = MappingProxyType({})
    header: Callable[[Sequence[Export]], str] | None = None
    """Writes the declarations alone."""

    def specialize(self, program: Program, facts: Facts, size: Triple, spans: Mapping[Region, int]) -> Facts:
        """The facts that matter to it, so that other launches share the code.

        `spans` has the size in bytes of each array that starts at its lowest address.
        """
        return facts

    def compile(self, program: Program, facts: Facts, simd_width: int | None, fetch: Fetch) -> Code:
        raise NotImplementedError

    def check(self, export: Export) -> None:
        """Raise `Unsupported` if `export` cannot be written."""
        for node in instructions(export.entry):
            if node.op in (ops.EXTERN, ops.INVOKE):
                cause = "this makes an array, a container or a call that only exported C++ can have"
                raise Unsupported(cause, 'Use lc.Compiler("cpp").', node.site)

    def export(self, exports: Sequence[Export]) -> str:
        """One file with all these functions."""
        raise NotImplementedError

    def link(self, program: Program) -> LinkedCode:
        """Code for a caller that Numba compiles, in the form that `wrappers.linked_function` describes."""
        raise NotImplementedError


@functools.cache
def backends() -> dict[str, Backend[KernelCode]]:
    """All back ends, by name. Each is the `BACKEND` in the `backend.py` of a folder of that name."""
    folders = (info.name for info in pkgutil.iter_modules(sys.modules[__package__].__path__) if info.ispkg)
    modules = {name: f"{__package__}.{name}.backend" for name in folders}
    return {name: importlib.import_module(path).BACKEND for name, path in modules.items() if find_spec(path)}


def launching_backend(name: str) -> Backend[KernelCode]:
    known = {key: backend for key, backend in backends().items() if backend.can_launch}
    if name not in known:
        raise ValueError(f"the target must be {' or '.join(map(json.dumps, known))}, not {name!r}")
    return known[name]
