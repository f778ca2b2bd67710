"""`lc.profile`: where the time went, kernel by kernel."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import CodeType, FunctionType

_MAX_UNREAD = 4096  # GPU timers

Timer = Callable[[], float]
"""Gives the seconds that a launch took, after waiting for it."""


@dataclass
class KernelTimes:
    """One kernel's totals. Times are in seconds."""

    name: str
    launches: int = 0
    run_time: float = 0.0
    compile_time: float = 0.0


class Profile:
    """What all threads launch and compile while `lc.profile()` is open. `str` gives a table."""

    def __init__(self) -> None:
        self._kernels: dict[CodeType, KernelTimes] = {}
        self._unread: deque[tuple[KernelTimes, Timer]] = deque()
        self._lock = threading.RLock()

    @property
    def kernels(self) -> list[KernelTimes]:
        """The one that ran longest comes first."""
        self._read(keep=0)
        return sorted(self._kernels.values(), key=lambda times: -times.run_time)

    def __iter__(self) -> Iterator[str]:
        """The names, as for a dict."""
        return iter(dict.fromkeys(times.name for times in self.kernels))

    def __getitem__(self, name: str) -> KernelTimes:
        """All kernels of this name together."""
        if not (named := [times for times in self.kernels if times.name == name]):
            raise KeyError(f"no kernel named {name!r} was launched or compiled")
        run_time, compile_time = sum(t.run_time for t in named), sum(t.compile_time for t in named)
        return KernelTimes(name, sum(t.launches for t in named), run_time, compile_time)

    def __repr__(self) -> str:
        kernels = self.kernels
        width = max(len(name) for name in ["kernel", *(times.name for times in kernels)])
        lines = [f"{'kernel':{width}}  launches    total ms     mean ms  compile ms"]
        for times in kernels:
            seconds = times.run_time, times.run_time / max(times.launches, 1), times.compile_time
            lines.append(
                f"{times.name:{width}}{times.launches:10}" + "".join(f"{s * 1e3:12.3f}" for s in seconds)
            )
        return "\n".join(lines)

    def _of(self, function: FunctionType) -> KernelTimes:
        return self._kernels.setdefault(function.__code__, KernelTimes(function.__name__))

    def add_launch(self, function: FunctionType, timer: Timer) -> None:
        with self._lock:
            self._of(function).launches += 1
            self._unread.append((self._of(function), timer))
            self._read(keep=_MAX_UNREAD)

    def add_compilation(self, function: FunctionType, seconds: float) -> None:
        with self._lock:
            self._of(function).compile_time += seconds

    def _read(self, keep: int) -> None:
        with self._lock:
            while len(self._unread) > keep:
                times, timer = self._unread.popleft()
                times.run_time += timer()


open_profiles: list[Profile] = []
_compiling = threading.local()


@contextmanager
def profile() -> Iterator[Profile]:
    """`with lc.profile() as p:` times each kernel's launches, and its compilation."""
    open_profiles.append(opened := Profile())
    try:
        yield opened
    finally:
        open_profiles.remove(opened)


def launched(function: FunctionType, timer: Timer) -> None:
    for opened in list(open_profiles):
        opened.add_launch(function, timer)


def clock() -> float:
    """Seconds, not counting those that this thread has spent compiling."""
    return time.perf_counter() - getattr(_compiling, "seconds", 0.0)


@contextmanager
def compilation(function: FunctionType) -> Iterator[None]:
    start = clock()
    try:
        yield
    finally:
        seconds = clock() - start
        _compiling.seconds = getattr(_compiling, "seconds", 0.0) + seconds
        for opened in list(open_profiles):
            opened.add_compilation(function, seconds)
