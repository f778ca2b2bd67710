"""Finds the hazards between streams: two commands use the same addresses, and one of them writes there.

Addresses are compared, so views and other libraries' arrays count too. While only one stream has work,
nothing is compared.
"""

from __future__ import annotations

import itertools
import os
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol, TypeVar

from luisa_lang.intrinsics import threads
from luisa_lang.runtime.spans import Spans


class Footprint(NamedTuple):
    reads: Iterable[range]
    writes: Iterable[range]
    code: object = None  # it must stay loaded until the work has ended


def combined(footprints: list[Footprint]) -> Footprint:
    reads, writes, code = zip(*footprints, strict=True)
    return Footprint(set(itertools.chain(*reads)), set(itertools.chain(*writes)), code)


class _Accesses:
    def __init__(self) -> None:
        self._reads, self._writes = Spans(), Spans()

    def add(self, footprint: Footprint) -> None:
        for span in footprint.reads:
            self._reads.add(span)
        for span in footprint.writes:
            self._writes.add(span)

    def conflict_with(self, footprint: Footprint) -> bool:
        touches_a_write = any(map(self._writes.touches, (*footprint.reads, *footprint.writes)))
        return touches_a_write or any(map(self._reads.touches, footprint.writes))


class Queue(Protocol):
    """A device's own stream, whose work goes on after `submit` has returned."""

    handle: int

    def has_ended(self) -> bool: ...


class Backlog:
    """What a stream has been given since it was last synchronised. It keeps no array alive."""

    def __init__(self, stream: Any, queue: Queue | None = None) -> None:
        self.stream, self.queue = weakref.ref(stream), queue
        self.thread = 0  # the Python thread that gave it the latest command
        self.footprints: list[Footprint] = []
        # For each other stream: how many footprints it has seen, and those that it has not waited for.
        self._unawaited: weakref.WeakKeyDictionary[Any, tuple[int, _Accesses]] = weakref.WeakKeyDictionary()

    def must_precede(self, later: object, footprint: Footprint) -> bool:
        """Whether `footprint` conflicts. If it does, `later` is taken to wait for all that is here now."""
        seen, accesses = self._unawaited.get(later) or (0, _Accesses())
        for earlier in self.footprints[seen:]:
            accesses.add(earlier)
        has_conflict = accesses.conflict_with(footprint)
        self._unawaited[later] = len(self.footprints), _Accesses() if has_conflict else accesses
        return has_conflict

    def clear(self) -> None:
        self.footprints = []
        if self._unawaited:
            self._unawaited.clear()

    def is_abandoned(self) -> bool:
        return self.stream() is None and (self.queue is None or self.queue.has_ended())


class Scoreboard:
    """The backlogs of one address space. Hold its lock from finding hazards until the launch."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.busy: set[Backlog] = set()

    def hazards(self, later: object, footprint: Footprint) -> list[Backlog]:
        """The backlogs that `later`, which is a backlog or stands for a stream, must now wait for."""
        self.busy -= {other for other in self.busy if other.is_abandoned()}
        return [other for other in self.busy if other is not later and other.must_precede(later, footprint)]

    def add(self, backlog: Backlog, footprint: Footprint) -> None:
        backlog.footprints.append(footprint)
        backlog.thread = threading.get_ident()
        self.busy.add(backlog)

    def remove(self, backlog: Backlog) -> None:
        """Forget a backlog whose work has ended."""
        with self.lock:
            self.busy.discard(backlog)
            backlog.clear()


class Launchable(Protocol):
    def footprint(self) -> Footprint: ...


L = TypeVar("L", bound=Launchable)


class Turns:
    """Launches that run on their Python thread, and wait there for earlier ones that conflict."""

    def __init__(self) -> None:
        self._running: dict[object, Launchable] = {}  # by their streams, in the order of their arrival
        self._changed = threading.Condition()

    def run(self, stream: object, launch: Callable[[L], None], command: L) -> None:
        running = self._running
        try:
            running[stream] = command
            if len(running) > 1 and not threads.running.get():  # a debugger in a kernel cannot wait for it
                self._wait(stream, command.footprint())
            launch(command)
        finally:
            running.pop(stream, None)
            if running:
                with self._changed:
                    self._changed.notify_all()

    def _wait(self, stream: object, footprint: Footprint) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._before(stream).conflict_with(footprint))

    def _before(self, stream: object) -> _Accesses:
        accesses = _Accesses()
        for other, command in self._running.copy().items():
            if other is stream:
                break
            accesses.add(command.footprint())
        return accesses


host_turns, host_scoreboard = Turns(), Scoreboard()


def _forget_other_threads() -> None:
    Turns.__init__(host_turns)
    host_scoreboard.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
