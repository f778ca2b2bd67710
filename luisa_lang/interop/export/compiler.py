"""Collects exported functions, and writes them as one file."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Never

from bytecode_frontend.errors import CompileError
from bytecode_frontend.instantiate import compiling, hide_internals
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.context import COMPTIME_FIX
from lowering.backends.c_names import symbol_problem
from lowering.backends.exports import Export
from lowering.backends.interface import Backend, Unsupported, backends
from lowering.ir.printer import show
from luisa_lang.interop.export.instantiation import export, subject_of

_PARTIAL_FIX = (
    "Numbers among the example inputs are run-time values. Fix one with functools.partial(fn, n=4)."
)


class _Listing(Backend[Never]):
    format = "ir"

    def check(self, export: Export) -> None:
        """It can show anything."""

    def export(self, exports: Sequence[Export]) -> str:
        return "\n".join(show(one.program.module) for one in exports)


class Compiler:
    """Compiles functions and kernels ahead of time, to "cpp", "ir", "llvm", "ptx" or "wgsl"."""

    def __init__(self, backend: str = "cpp") -> None:
        formats = {each.format: each for each in (_Listing(), *backends().values()) if each.format}
        if backend not in formats:
            raise ValueError(
                f"the backend must be one of {', '.join(map(repr, sorted(formats)))}, not {backend!r}"
            )
        self.backend, self._writer = backend, formats[backend]
        self._exports: dict[str, Export] = {}

    def compile(
        self, fn: Callable[..., Any], example_inputs: Sequence[object] = (), name: str | None = None
    ) -> Export:
        """Add `fn`, for arguments of the types of `example_inputs`. Gives its name and its parameters."""
        subject = subject_of(fn)
        if not isinstance(example_inputs, tuple | list):
            raise TypeError("example_inputs must be a tuple with one value for each argument, as in (x,)")
        name = subject.function.__name__ if name is None else name
        if not isinstance(name, str):
            raise TypeError(f"the name must be a string, not {type(name).__name__}")
        if problem := "is already taken" if name in self._exports else symbol_problem(name):
            raise ValueError(f"the name {name!r} {problem}; choose another with compile(..., name=...)")
        try:
            with compiling():
                exported = export(subject, example_inputs, name, self._writer.export_refusals)
                self._writer.check(exported)
        except Unsupported as refusal:
            raise CompileError(refusal.cause, refusal.fix, refusal.site) from None
        except Exception as error:
            has_numbers = any(type(leaf) in (int, float) for leaf in pytrees.leaves(example_inputs))
            if has_numbers and isinstance(error, CompileError) and error.fix == COMPTIME_FIX:
                error.fix = _PARTIAL_FIX
            hide_internals(error)
            raise
        self._exports[name] = exported
        return exported

    def output(self, path: str | os.PathLike[str] | None = None) -> str:
        """All that has been compiled, as text, which is also written to `path` if there is one."""
        return self._write(self._writer.export, path)

    def header(self, path: str | os.PathLike[str] | None = None) -> str:
        """The declarations alone, which both C and C++ can include. They are written as by `output`."""
        if self._writer.header is None:
            raise ValueError(f'only the "cpp" backend has a header, not {self.backend!r}')
        return self._write(self._writer.header, path)

    def _write(self, write: Callable[[Sequence[Export]], str], path: str | os.PathLike[str] | None) -> str:
        if not self._exports:
            raise ValueError("nothing has been compiled yet; call compile(...) first")
        with compiling():
            text = write(list(self._exports.values()))
        if path is not None:
            Path(path).write_text(text, encoding="utf-8")
        return text
