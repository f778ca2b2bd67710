"""What the streams of all devices share."""

from __future__ import annotations

import ctypes
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Self

from luisa_lang.runtime import growing, observers, profiling
from luisa_lang.runtime.command import BoundKernel, Command, CommandSequence, unwatched
from luisa_lang.runtime.compiled import Compiled
from luisa_lang.runtime.kernel import Kernel
from luisa_lang.runtime.memory import HOST, AddressSpace, Memory
from luisa_lang.runtime.ordering import Backlog, Footprint, host_scoreboard, host_turns
from luisa_lang.runtime.resources import LaunchContext, Relayed

_ADVICE = {Kernel: "call it with its arguments, then `.dispatch(size)`", BoundKernel: "add `.dispatch(size)`"}


class Stream(ABC):
    """Runs commands in the order in which they are submitted, and after other streams' that conflict."""

    def __init__(self) -> None:
        self.space: AddressSpace = HOST
        self.fault_count = 0
        self._lock = threading.RLock()
        self._pending: list[Compiled | None] = []  # of the launches that `synchronize` has yet to answer for
        self._held: set[Memory] = set()
        self._upkeeps: dict[int, Sequence[Command]] = {}  # of each `MaintainedBuffer` that was written
        self._oversized: set[growing.GrowingPool] = set()
        self._host_error: BaseException | None = None  # see `Relayed`
        self._scoreboard, self._backlog = host_scoreboard, Backlog(self)
        self.upstream: set[Stream] = set()  # those that it has waited for, whose faults it raises too
        self.takes_turns = True  # with the launches of other Python threads

    def submit(self, commands: Command | Iterable[Command]) -> Self:
        """Start a command, or several. Their faults and printed text come with `synchronize`."""
        is_watched = profiling.open_profiles or (observers.registered and observers.listening())
        if type(commands) is Command and not (is_watched or (growing.alive and growing.pools_of(commands))):
            commands.accept()
            if 0 not in commands.size:
                with self._lock:
                    self._launch_in_order(commands)
            return self
        batch = list(commands) if isinstance(commands, Iterable) else [commands]
        with ExitStack() as held:
            if growing.alive:  # before the lock, as it may wait for other streams
                held.enter_context(growing.room_for(batch, self._oversized))
            held.enter_context(self._lock)
            if CommandSequence in map(type, batch):
                domains = (item.bound.domain for item in batch if type(item) is CommandSequence)
                for lock in sorted({domain.lock for domain in domains if domain and domain.lock}, key=id):
                    held.enter_context(lock)
                batch = [step for item in batch for step in self._steps(item)]
            _accept(batch)
            try:
                self._run(batch)
            except BaseException:  # a signal handler may raise anything
                self._make_up_for_a_fault()
                raise
        return self

    def _steps(self, item: Any) -> list[Any]:
        if type(item) is not CommandSequence:
            return [item]
        self._upkeeps.update((id(upkeep), upkeep) for upkeep in item.upkeeps)
        return unwatched(item).steps

    def _run(self, batch: list[Any]) -> None:
        listeners = observers.listening()
        if not (profiling.open_profiles or listeners):
            self._launch_all(batch)
            return
        for command in runnable(batch):
            for listener in listeners:
                command = listener.replacement(self, command)
            actions = [listener.launching(self, command) for listener in listeners]
            command.launch_on(
                self, self._launch_profiled if profiling.open_profiles else self._launch_in_order
            )
            for action in filter(None, actions):
                action()

    def _launch_profiled(self, command: Command) -> None:
        profiling.launched(command.bound.compiled.function, self._launch_timed(command))

    def _make_up_for_a_fault(self) -> None:
        self.fault_count += 1
        while self._upkeeps:
            self._launch_all(list(self._upkeeps.popitem()[1]))

    def synchronize(self) -> Self:
        """Wait for all that was submitted, print its output, and raise its first fault."""
        with self._lock:
            try:
                if self._pending:
                    self._finish() if self._host_error is None else self._finish_with_host_error()
            except BaseException:
                self._make_up_for_a_fault()
                raise
            self._upkeeps.clear()
        if self._oversized:
            self._oversized -= {pool for pool in [*self._oversized] if pool.look()}
        while self.upstream:
            if (other := self.upstream.pop()).may_have_faulted():
                other.synchronize()
        return self

    def may_have_faulted(self) -> bool:
        return bool(self._pending)

    def _finish_with_host_error(self) -> None:
        error, self._host_error = self._host_error, None
        with suppress(Relayed):
            self._finish()
        assert error is not None
        raise error

    @contextmanager
    def _supplying(self, launch: LaunchContext) -> Iterator[LaunchContext]:
        """Open the launch's resources. The `with` block must run the launch to its end, whatever happens."""
        try:
            with launch:
                launch.open()
                yield launch
        except BaseException:
            with suppress(Exception):  # the faults of the threads that it has stopped
                self._finish()
            raise
        if launch.error and not self._host_error:
            self._host_error = launch.error
            self._hold(launch.command)

    def _launch_in_order(self, command: Command) -> None:
        """On the host a command ends before `submit` does, so only another thread's can be under way."""
        if host_scoreboard.busy:
            with host_scoreboard.lock:
                self._follow(command.footprint())
        if self.upstream:
            self._hold(command)  # so that reading its arrays raises the fault
        if self.takes_turns:
            host_turns.run(self, self._launch, command)
        else:
            self._launch(command)

    def _follow(self, footprint: Footprint) -> list[Backlog]:
        """The work that it must wait for. It takes on those faults, except other Python threads'."""
        hazards = self._scoreboard.hazards(self._backlog, footprint)
        for earlier in hazards:
            if earlier.thread == threading.get_ident() and (other := earlier.stream()):
                self.upstream |= {other, *other.upstream} - {self}
        return hazards

    @abstractmethod
    def _launch(self, command: Command) -> None: ...

    @abstractmethod
    def _finish(self) -> None: ...

    def copy_memory(self, destination: int, source: int, size: int) -> None:
        """Copy between addresses on the stream's device, in order with its commands."""
        ctypes.memmove(destination, source, size)

    def _launch_all(self, commands: list[Any]) -> None:
        for command in runnable(commands):
            self._launch_in_order(command)

    def _launch_timed(self, command: Command) -> profiling.Timer:
        start = profiling.clock()
        self._launch_in_order(command)
        seconds = profiling.clock() - start
        return lambda: seconds

    def _hold(self, command: Command) -> None:
        """Keep a command pending that has run on the host, and left a fault or text to report."""
        with self._scoreboard.lock:
            self._scoreboard.add(self._backlog, command.footprint())
        self._hold_arrays(command)

    def _hold_arrays(self, command: Command) -> None:
        """Keep its arrays alive, and have the host's next access to them synchronise this stream."""
        bound = command.bound
        self._pending.append(bound.compiled)
        for _, array in bound.arrays:
            if self not in (memory := array.memory).users:
                memory.users.add(self)
                self._held.add(memory)

    @contextmanager
    def _releasing(self) -> Iterator[None]:
        """Let go of the pending kernels, once their reports have been read."""
        self._scoreboard.remove(self._backlog)
        while self._held:
            self._held.pop().users.discard(self)
        kernels, self._pending = self._pending, []
        yield
        kernels.clear()


def _accept(batch: list[Any]) -> None:
    try:
        for command in batch:
            if type(command) is Command:
                command.accept()
    except RuntimeError:
        runnable(batch)  # so that the rest do not warn that they were never submitted
        raise


def runnable(batch: list[Any]) -> list[Command]:
    """The commands that have threads to run. Anything but a command is an error."""
    others = [item for item in batch if type(item) is not Command]
    for command in batch:
        if type(command) is Command:
            command.is_submitted = True
    for other in others:
        advice = _ADVICE.get(type(other), "make one with `kernel(arguments).dispatch(size)`")
        raise TypeError(f"a stream takes commands, not a {type(other).__name__}; {advice}")
    return [command for command in batch if 0 not in command.size]


def require_host_arrays(command: Command) -> None:
    for position, array in command.bound.arrays:
        if not array.memory.space.is_host:
            name = command.bound.compiled.program.inputs[position].name
            raise TypeError(
                f"`{name}` is on a GPU, but this stream runs on the CPU; copy it, or use a CUDA stream"
            )


def require_at_most(command: Command, most: int, where: str) -> None:
    if (threads := math.prod(command.size)) > most:
        raise ValueError(
            f"threads that wait for one another or for the host must all run at once, so the largest "
            f"dispatch {where} has {most:,}, not {threads:,}. Give each thread a loop over several items"
        )
