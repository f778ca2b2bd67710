"""What the streams of all devices share."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Self

from luisa_lang.runtime.command import BoundKernel, Command
from luisa_lang.runtime.kernel import Kernel

_ADVICE = {Kernel: "call it with its arguments, then `.dispatch(size)`", BoundKernel: "add `.dispatch(size)`"}


class Stream(ABC):
    """Runs commands in the order in which they are submitted."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def submit(self, commands: Command | Iterable[Command]) -> Self:
        """Start a command, or several. Their faults and printed text come with `synchronize`."""
        batch = (
            [commands]
            if isinstance(commands, Command) or not isinstance(commands, Iterable)
            else list(commands)
        )
        for command in batch:
            if isinstance(command, Command):
                command.is_submitted = True
        for command in batch:
            if not isinstance(command, Command):
                advice = _ADVICE.get(type(command), "make one with `kernel(arguments).dispatch(size)`")
                raise TypeError(f"a stream takes commands, not a {type(command).__name__}; {advice}")
        with self._lock:
            for command in batch:
                if 0 not in command.size:
                    self._launch(command)
        return self

    def synchronize(self) -> Self:
        """Wait for all that was submitted, print its output, and raise its first fault."""
        with self._lock:
            self._finish()
        return self

    @abstractmethod
    def _launch(self, command: Command) -> None: ...

    @abstractmethod
    def _finish(self) -> None: ...

    def _hold(self, command: Command) -> None:
        """Have the host's next access to the command's arrays synchronise this stream."""
        for _, array in command.bound.arrays:
            array.memory.users.add(self)

    def _release(self, command: Command) -> None:
        for _, array in command.bound.arrays:
            array.memory.users.discard(self)


def require_host_arrays(command: Command) -> None:
    for position, array in command.bound.arrays:
        if array.memory.gpu is not None:
            name = command.bound.compiled.program.inputs[position].name
            raise TypeError(
                f"`{name}` is on a GPU, but this stream runs on the CPU; copy it, or use a CUDA stream"
            )
