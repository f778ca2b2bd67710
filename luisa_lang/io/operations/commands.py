"""The programs that a host has been granted, and the arguments that each may take."""

import errno
import os
import re
import shutil
from collections.abc import Sequence
from typing import Any

from .values import c_string


class AllowedCommand:
    """From a program alone, which allows any arguments, or from a list of a program and its arguments.

    There an argument is a text or a compiled regular expression, and a last `...` allows any more.
    """

    def __init__(self, entry: Any) -> None:
        parts = list(entry) if isinstance(entry, list | tuple) else [entry, ...]
        self._allows_more = bool(parts) and parts[-1] is ...
        if self._allows_more:
            parts.pop()
        if any(part is ... for part in parts):
            raise ValueError("in an entry of run, `...` can stand only last")
        self._name = c_string("a program in run", parts[0]) if parts else ""
        if not self._name:
            raise ValueError("run has an empty entry")
        self._patterns = [_pattern(part) for part in parts[1:]]
        self.path = _find_program(self._name)

    def is_named(self, program: str) -> bool:
        return program in (self._name, self.path)

    def allows(self, arguments: Sequence[str]) -> bool:
        spare = len(arguments) - len(self._patterns)
        if spare < 0 or (spare and not self._allows_more):
            return False
        return all(pattern.fullmatch(text) for pattern, text in zip(self._patterns, arguments, strict=False))


def _pattern(part: Any) -> re.Pattern[str]:
    if isinstance(part, re.Pattern) and isinstance(part.pattern, str):
        return part
    return re.compile(re.escape(c_string("an argument in run, unless it is a pattern of str,", part)))


def _find_program(name: str) -> str:
    found = shutil.which(name)
    if found is None:
        raise FileNotFoundError(errno.ENOENT, "run names no executable program", name)
    # Links stay, since programs such as busybox and a virtual environment's Python go by their own name.
    return os.path.join(os.getcwd(), found)
