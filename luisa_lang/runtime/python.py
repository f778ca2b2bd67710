"""The "python" device: CPython runs the kernel's own function, one thread after another."""

from __future__ import annotations

import itertools
import traceback
from typing import Any

import numpy as np

from bytecode_frontend.values import pytrees
from bytecode_frontend.values.markers import is_library
from bytecode_frontend.values.numbers import boolean, from_numpy
from lowering.ir.nodes import Position, Site
from luisa_lang import threads
from luisa_lang.runtime import reports
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.interop import as_array
from luisa_lang.runtime.stream import Stream, require_host_arrays


class PythonStream(Stream):
    def __init__(self) -> None:
        super().__init__()
        self._fault: tuple[Command, Exception] | None = None

    def _launch(self, command: Command) -> None:
        require_host_arrays(command)
        if self._fault:
            return
        compiled, (width, height, depth) = command.bound.compiled, command.size
        args, kwargs = pytrees.map_leaves(_as_in_kernel, command.bound.arguments)
        for z, y, x in (
            (z, y, x) for z, y in itertools.product(range(depth), range(height)) for x in range(width)
        ):
            token = threads.running.set(threads.Thread((x, y, z), command.size, compiled.program.options))
            try:
                with np.errstate(all="ignore"):
                    compiled.function(*args, **kwargs)
            except Exception as error:
                error.args = (reports.describe(str(error), _last_site(error), (x, y, z)),)
                self._fault = command, error
                self._hold(command)
                return
            finally:
                threads.running.reset(token)

    def _finish(self) -> None:
        if self._fault:
            (command, error), self._fault = self._fault, None
            self._release(command)
            raise error


def _as_in_kernel(value: Any) -> Any:
    if (array := as_array(value)) is not None:
        return array
    return value.raw if isinstance(value, boolean) else from_numpy(value)


def _last_site(error: Exception) -> Site | None:
    """The innermost line of the user's own code."""
    site = None
    for frame, line in traceback.walk_tb(error.__traceback__):
        if not is_library(frame.f_globals.get("__name__")):
            site = Site(Position(frame.f_code.co_filename, frame.f_code.co_name, line))
    return site
