"""Errors and warnings, in the user's terms and at the user's line."""

import functools
import linecache
import sys
import warnings
from pathlib import PurePath
from types import FunctionType
from typing import TypeVar

from bytecode_frontend.markers import is_library, runs_natively
from lowering.ir.nodes import Position, Site

runs_natively(__name__)

E = TypeVar("E", bound=BaseException)

_MAX_CALLERS_SHOWN = 8


class KernelWarning(UserWarning):
    """Something that works, but probably not as its author meant."""

    __module__ = "luisa_lang"


def warn(text: str) -> None:
    """At the line of the user's that has called into the library."""
    frame, level = sys._getframe(), 1
    while frame.f_back and is_library(frame.f_globals.get("__name__")):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, KernelWarning, stacklevel=level)


class CompileError(Exception):
    """A kernel that cannot be given CPython's meaning.

    Where CPython would have raised too, the error is also an instance of that exception's type.
    """

    __module__ = "luisa_lang"

    def __init__(self, cause: str, fix: str = "", site: Site | None = None, detail: str = "") -> None:
        super().__init__(cause)
        self.cause, self.fix, self.site, self.detail = cause, fix, site, detail

    @property
    def filename(self) -> str | None:
        return self.site.position.file if self.site else None

    @property
    def lineno(self) -> int | None:
        return self.site.position.line if self.site else None

    def __str__(self) -> str:
        return "\n".join(
            [self.cause, *traceback_lines(self.site, self.detail), *([f"  {self.fix}"] if self.fix else [])]
        )

    def __reduce__(self) -> tuple[object, ...]:
        return CompileError, (self.cause, self.fix, self.site, self.detail)


@functools.cache
def compile_error_like(base: type) -> type[CompileError]:
    """A `CompileError` that `except base` catches too."""
    return type("CompileError", (CompileError, base), {"__module__": CompileError.__module__})


def catchable(error: E, is_catchable: bool = True) -> E:
    """Say whether CPython raises this error too. One that only compiled code has must pass every handler."""
    error._is_catchable_ = is_catchable  # type: ignore[attr-defined]
    return error


def can_be_caught(error: BaseException, by_default: bool = True) -> bool:
    """A fault for the limits of memory or of a number's size is not, unless it says so."""
    is_limit = isinstance(error, OverflowError | MemoryError | RecursionError | CompileError)
    return bool(getattr(error, "_is_catchable_", by_default and not is_limit))


def site_of(function: FunctionType) -> Site:
    code = function.__code__
    return Site(Position(code.co_filename, code.co_name, code.co_firstlineno))


def traceback_lines(site: Site | None, detail: str = "") -> list[str]:
    """Lines that show a position, and the calls that led to it."""
    if site is None:
        return []
    position = site.position
    lines = [f'  File "{position.file}", line {position.line}, in {position.function}']
    before, marked, after = _split_line(position)
    if quoted := (before + marked + after).strip():
        lines.append("        " + quoted)
        if marked:
            lines.append("        " + " " * len(before.lstrip()) + "^" * len(marked))
    elif position.column is not None and position.end_column is not None:
        lines[0] += f", columns {position.column + 1}-{position.end_column}"
    callers = []
    while (site := site.caller) is not None:
        callers.append(f"Called from {file_and_line(site)}, in {site.position.function}.")
    if len(callers) > _MAX_CALLERS_SHOWN:
        callers[_MAX_CALLERS_SHOWN - 2 : -1] = [f"({len(callers) - _MAX_CALLERS_SHOWN + 1} more calls)"]
    return lines + [f"  {line}" for line in (detail, *callers) if line]


def file_and_line(site: Site) -> str:
    return f"{PurePath(site.position.file).name}:{site.position.line}"


def quote(site: Site | None) -> str:
    """The expression at a position, if the source is at hand."""
    return (site and _split_line(site.position)[1]) or "..."


def _split_line(position: Position) -> tuple[str, str, str]:
    line = linecache.getline(position.file, position.line).rstrip().encode()  # columns count UTF-8 bytes
    start, end = (0, 0) if position.column is None else (position.column, position.end_column or len(line))
    before, marked, after = (
        part.decode(errors="replace") for part in (line[:start], line[start:end], line[end:])
    )
    return before, marked, after
