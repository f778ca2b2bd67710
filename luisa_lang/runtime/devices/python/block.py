"""Runs the threads of one block in turn. Where they must wait for each other, each has a Python thread."""

from __future__ import annotations

import ctypes
import math
import sys
import threading
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import FrameType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bytecode_frontend.errors import file_and_line, traceback_lines
from bytecode_frontend.markers import is_library
from lowering.ir.module import WARP_SIZE, Triple
from lowering.ir.nodes import Position, Site
from lowering.program import Program
from luisa_lang.intrinsics import threads
from luisa_lang.runtime import reports
from luisa_lang.runtime.arrays import view
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.devices.python import races
from luisa_lang.runtime.devices.python.progress import Progress, Stamp
from luisa_lang.types.layout import dtype_of

Combine = Callable[[dict[int, Any]], dict[int, Any]]
T = TypeVar("T")

_ATOMICS_A_TURN = 64


class PythonLaunch(ExitStack):
    def __init__(
        self,
        run: Callable[[], object],
        size: Triple,
        program: Program,
        watched: list[races.Watched] | None,
        atomic_lines: Collection[tuple[str, int]],
    ) -> None:
        super().__init__()
        self.run, self.size, self.program = run, size, program
        self.block, self.cooperation = program.options.block, program.cooperation
        self.watched = watched  # None if races are not looked for
        self.atomic_lines = atomic_lines
        self.harmless: dict[tuple[Site | None, Site | None], str] = {}  # races that write the same value
        self.shared: dict[object, Any] = {}  # see `of_launch`
        self.arrivals, self.has_left = 0, False  # at `lc.sync_grid`, and from the kernel


class ThreadFault(Exception):
    """Carries a thread's exception to the stream."""

    def __init__(self, error: BaseException, site: Site | None, position: Triple) -> None:
        if isinstance(error, OSError | UnicodeError):  # their text does not come from their `args`
            reports.add_place(error, site, position)
        else:
            error.args = (reports.describe(str(error), site, position),)
        self.error = error


class _Abandoned(BaseException):
    """Unwinds a waiting thread, as another has failed."""


class _Waiting(NamedTuple):
    stamp: Stamp
    site: Site | None
    value: Any
    combine: Combine | None  # None at a barrier


class PythonBlock:
    def __init__(self, launch: PythonLaunch, positions: Sequence[Triple]) -> None:
        self.launch, self.history = launch, races.AccessHistory()
        self.arrays: dict[object, Buffer[Any]] = {}
        self.watched = None if launch.watched is None else list(launch.watched)
        self.paused = threading.Semaphore(0)
        self.fault: ThreadFault | None = None
        self.is_over = False
        self._threads = [Thread(self, position) for position in positions]
        self._ready = self._threads

    def advance(self) -> bool:
        """Run until its threads have ended, or wait for others or the host. Gives whether any has moved."""
        cooperation, has_moved = self.launch.cooperation, False
        may_wait = self.launch.program.pauses or (
            cooperation and (cooperation.has_barriers or cooperation.has_warps)
        )
        while ready := self._ready or [thread for thread in self._threads if thread.until and thread.until()]:
            for thread in ready:
                thread.resume() if may_wait else thread.run()
                if self.fault:
                    raise self.fault
            self._ready = [] if self.is_paused else self._meet_in_warps() or self._meet_at_barrier()
            has_moved = True
            if self.launch.program.pauses and not self._ready:
                break
        return has_moved

    @property
    def is_paused(self) -> bool:
        return any(thread.until for thread in self._threads)

    def abandon(self) -> None:
        self.is_over = True
        for thread in self._threads:
            if thread.waiting or thread.until:
                thread.turn.release()

    def _meet_in_warps(self) -> list[Thread]:
        """In each warp, the lanes that are furthest behind go on."""
        warps: dict[int, list[tuple[Thread, _Waiting]]] = defaultdict(list)
        for thread in self._threads:
            if thread.waiting and thread.waiting.combine:
                warps[thread.index // WARP_SIZE].append((thread, thread.waiting))
        ready = []
        for members in warps.values():
            first = min((waiting for _, waiting in members), key=lambda waiting: waiting.stamp)
            lanes = {
                thread.index % WARP_SIZE: (thread, w.value) for thread, w in members if w.stamp == first.stamp
            }
            assert first.combine is not None
            results = first.combine({lane: value for lane, (_, value) in lanes.items()})
            for lane, (thread, _) in lanes.items():
                thread.result = results[lane]
                ready.append(thread)
        return ready

    def _meet_at_barrier(self) -> list[Thread]:
        waiting = [(thread, thread.waiting) for thread in self._threads if thread.waiting]
        if waiting and (
            len(waiting) < math.prod(self.launch.block) or len({w.stamp for _, w in waiting}) > 1
        ):
            raise ThreadFault(
                RuntimeError(threads.MISSED_BARRIER), waiting[0][1].site, waiting[0][0].position
            )
        self.history.now += 1
        return [thread for thread, _ in waiting]


class Thread:
    """One thread of a kernel. It implements `threads.HostThread`."""

    def __init__(self, block: PythonBlock, position: Triple) -> None:
        self._block, self._history = block, races.AccessHistory()
        self.position, self.size, self.block = position, block.launch.size, block.launch.block
        (x, y, z), (width, height, depth) = position, self.block
        self.index = x % width + width * (y % height + height * (z % depth))
        self.waiting: _Waiting | None = None
        self.until: Callable[[], bool] | None = None  # while it is paused
        self.heap_size = block.launch.program.options.heap_size
        self.result: Any = None
        self.turn = threading.Lock()
        self.turn.acquire()
        self._progress: Progress | None = None
        self._arrays_made: Counter[Stamp] = Counter()
        self._is_atomic, self._atomics = False, 0

    def run(self) -> None:
        token, self._progress = threads.running.set(self), Progress(sys._getframe())
        cooperation = self._block.launch.cooperation
        if cooperation and cooperation.has_warps:
            sys.settrace(self._progress.trace)
        try:
            with np.errstate(all="ignore"):
                self._block.launch.run()
            self._block.launch.has_left = True
        except Exception as error:
            raise ThreadFault(error, _failing_site(error), self.position) from None
        finally:
            threads.running.reset(token)

    def resume(self) -> None:
        """Let it run until it waits or ends."""
        self.waiting = self.until = None
        if self._progress is None:
            threading.Thread(target=self._run_apart, daemon=True).start()
        else:
            self.turn.release()
        self._block.paused.acquire()

    def _run_apart(self) -> None:
        try:
            self.run()
        except ThreadFault as fault:
            self._block.fault = fault
        except _Abandoned:
            pass
        finally:
            self._block.paused.release()

    def _stamp(self) -> Stamp:
        assert self._progress is not None
        return self._progress.stamp(sys._getframe())

    def in_warp(self, value: Any, combine: Combine | None) -> Any:
        self.waiting = _Waiting(self._stamp(), _site(sys._getframe()), value, combine)
        self._give_way()
        return self.result

    def _give_way(self) -> None:
        self._block.paused.release()
        self.turn.acquire()
        if self._block.is_over:
            raise _Abandoned

    def pause(self, until: Callable[[], bool]) -> None:
        self.until = until
        self._give_way()

    def site(self) -> Site | None:
        return _site(sys._getframe())

    def meet_all(self) -> None:
        launch, count = self._block.launch, math.prod(self.size)
        goal = (launch.arrivals // count + 1) * count
        with self.atomically("release"):
            launch.arrivals += 1
        self.pause(lambda: launch.arrivals >= goal or launch.has_left)
        with self.atomically("acquire"):
            if launch.arrivals < goal:
                raise RuntimeError(threads.MISSED_GRID)

    def of_launch(self, make: Callable[[], T]) -> T:
        launch = self._block.launch
        if make not in launch.shared:
            made = launch.shared[make] = make()
            if isinstance(made, AbstractContextManager):
                launch.enter_context(made)
        found: T = launch.shared[make]
        return found

    def barrier(self) -> None:
        self.in_warp(None, None)

    def shared(self, element: type, shape: tuple[int, ...]) -> Any:
        """Each thread's nth call from one place gives the same array."""
        block, stamp = self._block, self._stamp()
        self._arrays_made[stamp] += 1
        if (key := (stamp, self._arrays_made[stamp])) not in block.arrays:
            block.arrays[key] = view(np.zeros(shape, dtype_of(element)), element)
            if block.watched is not None:
                block.watched.append(races.Watched("a shared array", block.arrays[key]))
        return block.arrays[key]

    @contextmanager
    def atomically(self, order: str) -> Iterator[None]:
        self._atomics += 1
        if self._block.launch.program.pauses and self._atomics % _ATOMICS_A_TURN == 0 and not self._is_atomic:
            self.pause(lambda: True)  # it may be spinning until a paused thread goes on
        races.advance(self._history)
        self._history.note(order)
        self._block.history.note(order)
        self._is_atomic = True
        try:
            yield
        finally:
            self._is_atomic = False

    def touch(self, address: int, size: int, written: bytes | None) -> None:
        block = self._block
        watched = next((array for array in block.watched or () if address in array.span), None)
        if watched is None:
            return
        time, site = races.advance(self._history), _site(sys._getframe())
        is_update = site is not None and (site.position.file, site.position.line) in block.launch.atomic_lines
        if self._is_atomic or (is_update and not written):  # which may be the first half of the update
            verb = "atomically uses"
        else:
            verb = "updates" if is_update else "writes" if written else "reads"
        touch = races.Touch(self.position, self._history, block.history, time, block.history.now, verb, site)
        if other := watched.conflict(address, size, touch):
            cause = f"data race on {watched.name}: thread {other.position} {other.verb} an element at"
            fix = "  Use an atomic such as lc.atomic_add, or put lc.sync_block() between the two."
            if verb == other.verb and written == ctypes.string_at(address, size):
                first, second = (at and file_and_line(at) for at in (other.site, site))
                text = f"{cause} {first}, and thread {self.position} writes the same value at {second}"
                block.launch.harmless.setdefault((other.site, site), text)
                return
            raise races.DataRaceError(
                "\n".join([cause, *traceback_lines(other.site), fix, f"Another {verb} it at"])
            )


def _site(frame: FrameType | None) -> Site | None:
    """The innermost line of the user's own code."""
    while frame is not None and (is_library(name := frame.f_globals.get("__name__")) or name == "threading"):
        frame = frame.f_back
    return frame and Site(Position(frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno))


def _failing_site(error: Exception) -> Site | None:
    site = None
    for frame, line in traceback.walk_tb(error.__traceback__):
        if not is_library(frame.f_globals.get("__name__")):
            site = Site(Position(frame.f_code.co_filename, frame.f_code.co_name, line))
    return site
