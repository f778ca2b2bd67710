"""Verdicts, and what both ways of reaching one share."""

import contextlib
import functools
import linecache
import re
from typing import NamedTuple

import numpy as np

import luisa_lang as lc
from tests.support.gpus import stand_in_for_metal

CPU_WIDTHS = {"cpu-1": 1, "cpu-8": 8, "cpu-native": None, "cpu-64": 64}
GPUS = ("cuda", "vulkan", "metal")
TARGETS = (*CPU_WIDTHS, "cpp", *GPUS)
_FILE = "fuzzed.py"


class Verdict(NamedTuple):
    status: str  # "agreed", "fault" (which CPython's run justifies), "refused", "mismatch" or "skipped"
    cause: str = ""  # the same for programs that fail in the same way
    detail: str = ""


def load(source):
    """The globals of a program."""
    namespace = {"__name__": "fuzzed"}
    linecache.cache[_FILE] = (0, None, source.splitlines(keepends=True), _FILE)  # errors quote it
    exec(compile(source, _FILE, "exec"), namespace)
    return namespace


def general(message):
    """The first line, without the names and numbers of one program."""
    return re.sub(r"`[^`]*`|\b[a-z]?\d+\b", "_", message.partition("\n")[0])[:120]


@contextlib.contextmanager
def settings(**values):
    before = {name: getattr(lc.settings, name) for name in values}
    try:
        for name, value in values.items():
            setattr(lc.settings, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(lc.settings, name, value)


def array_difference(name, expected, found):
    """Bit for bit, except that all NaNs are equal."""
    if fields := expected.dtype.names:
        texts = (array_difference(f"{name}.{field}", expected[field], found[field]) for field in fields)
        return next(filter(None, texts), None)
    bits = f"u{expected.itemsize}"
    wrong = (expected.view(bits) != found.view(bits)) & ~((expected != expected) & (found != found))
    if not wrong.any():
        return None
    at = tuple(np.argwhere(wrong)[0].tolist())
    return f"{name}{list(at)} is {found[at]}, but {expected[at]} in CPython ({wrong.sum()} elements differ)"


def device_for(target):
    if target == "metal":
        _stand_in_for_metal()
    return lc.Device(target if target in GPUS else "cpu")


_stand_in_for_metal = functools.cache(stand_in_for_metal)
