"""Launches that need more than their arguments: a heap, a barrier over the dispatch, or a host.

Such a launch has ended by the time that `submit` returns.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import ExitStack

import numpy as np

from bytecode_frontend.values.context import Resource
from lowering.backends.cuda.gpu import Gpu
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.memory import Memory
from luisa_lang.runtime.staging import Staging

HasEnded = Callable[[], bool]


class Relayed(Exception):
    """The fault of a thread that the host has stopped. The stream raises the host's own error instead."""


class Unanswered(Exception):
    """Carries an error of the host's that no thread has dealt with."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class LaunchResource(Resource):
    needs_all_threads = False  # they must all run at once

    def open(self, launch: LaunchContext) -> list[int]:
        """An address for each of its regions."""
        raise NotImplementedError


class LaunchContext(ExitStack):
    """Of one launch."""

    def __init__(self, command: Command, gpu: Gpu | None, staging: Staging | None) -> None:
        super().__init__()
        self.command, self.gpu, self.owner = command, gpu, staging
        self.words = list(staging.words if staging else command.bound.words)
        self.threads = math.prod(command.size)
        self.attend: Callable[[HasEnded], object] = lambda has_ended: None
        """What the host does while the kernel runs. If it raises, it has told the threads to stop waiting."""
        self.has_faulted: Callable[[], bool] = lambda: False
        self.error: BaseException | None = None  # see `Relayed`
        self._kept: list[Memory] = []

    def open(self) -> None:
        for supply in self.command.bound.compiled.supplies:
            self.words += supply.open(self)

    def allocate(self, size: int, start: bytes = b"", cleared: int = 0) -> int:
        """Memory on the device that begins with `start`, and then so many zeros."""
        if gpu := self.gpu:
            memory = Memory(*gpu.allocate(size, is_cleared=False), gpu=gpu)
            gpu.call(gpu.driver.cuMemsetD8Async, memory.address + len(start), 0, cleared, 0)
        else:
            storage = np.zeros(size + 1, np.uint8)  # pages that are never touched cost nothing
            memory = Memory(storage, storage.ctypes.data)
        source = np.frombuffer(start, np.uint8)
        memory.transfer(memory.address, source.ctypes.data, len(start))
        self._kept.append(memory)
        return memory.address
