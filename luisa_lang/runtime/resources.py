"""Launches that need more than their arguments: a heap, a barrier over the dispatch, or a host.

Such a launch has ended by the time that `submit` returns.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import ExitStack

import numpy as np

from lowering.ir.nodes import Resource
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.memory import AddressSpace, Memory
from luisa_lang.runtime.staging import Staging

HasEnded = Callable[[], bool]


class Relayed(Exception):
    """The fault of a thread that the host has stopped. The stream raises the host's own error instead."""


class Unanswered(Exception):
    """Carries an error of the host's that no thread has dealt with."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class LaunchResource(Resource):
    def open(self, launch: LaunchContext) -> list[int]:
        """An address for each of its regions."""
        raise NotImplementedError


class LaunchContext(ExitStack):
    """Of one launch."""

    def __init__(self, command: Command, space: AddressSpace, staging: Staging | None) -> None:
        super().__init__()
        self.command, self.space, self.owner = command, space, staging
        self.words = list(staging.words if staging else command.bound.words)
        self.threads = math.prod(command.size)
        self.attend: Callable[[HasEnded], object] = lambda has_ended: None
        """What the host does while the kernel runs. If it raises, it has told the threads to stop waiting."""
        self.has_faulted: Callable[[], bool] = lambda: False
        self.error: BaseException | None = None  # see `Relayed`
        self._kept: list[Memory] = []

    def open(self) -> None:
        for resource in self.command.bound.compiled.program.resources:
            assert isinstance(resource, LaunchResource)
            self.words += resource.open(self)

    def allocate(self, size: int, start: bytes = b"", cleared: int = 0) -> int:
        """Memory on the device that begins with `start`, and then so many zeros."""
        # On the host, fresh zeros cost nothing until they are touched.
        memory = self.space.allocate(size, is_cleared=self.space.is_host)
        self.space.clear(memory.address + len(start), cleared)
        source = np.frombuffer(start, np.uint8)
        memory.transfer(memory.address, source.ctypes.data, len(start))
        self._kept.append(memory)
        return memory.address
