"""The "python" device: CPython runs the kernel's own function, one thread after another."""

from __future__ import annotations

import itertools
import traceback
from typing import Any

import numpy as np

from bytecode_frontend.errors import warn
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.markers import is_library
from bytecode_frontend.values.numbers import boolean, from_numpy
from lowering.ir.nodes import Position, Site
from luisa_lang import threads
from luisa_lang.runtime import reports
from luisa_lang.runtime.command import BoundKernel, Command
from luisa_lang.runtime.interop import as_array
from luisa_lang.runtime.kernel import flatten
from luisa_lang.runtime.stream import Stream, require_host_arrays


class PythonStream(Stream):
    def __init__(self) -> None:
        super().__init__()
        self._fault: Exception | None = None
        self._unfinished: list[Command] = []

    def _launch(self, command: Command) -> None:
        require_host_arrays(command)
        if not self._fault:
            self._run(command)
        if self._fault:
            self._unfinished.append(command)
            self._hold(command)

    def _run(self, command: Command) -> None:
        if changed := _changed_since_the_call(command.bound):
            text = f"`{changed}` has changed since this kernel was called. Only the python device sees that"
            warn(text)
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
                self._fault = error
                return
            finally:
                threads.running.reset(token)

    def _finish(self) -> None:
        if self._fault:
            error, self._fault = self._fault, None
            while self._unfinished:
                self._release(self._unfinished.pop())
            raise error


def _changed_since_the_call(bound: BoundKernel) -> str | None:
    """Compiled code has the globals of the call, but CPython reads them as it goes."""
    flat = flatten(*bound.arguments)
    inputs, changed = bound.compiled.program.inputs, bound.compiled.instance.complete(flat)
    pairs = zip(inputs, flat.words, bound.words, strict=False)
    return changed or next((input.name for input, now, then in pairs if repr(now) != repr(then)), None)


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
