"""Runs machine code on other threads, while the launching thread serves it or handles signals."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import SimpleQueue

from lowering.backends.llvm.target import INTERRUPTED

Attend = Callable[[Callable[[], bool]], object]
"""What the launching thread does meanwhile. It is given a test of whether the launch has ended."""

_WAIT_SECONDS = 0.05  # a signal does not end a wait on Windows, or if another thread receives it


class Task:
    """Unlike a `Future`, it stays consistent wherever a signal handler raises in the thread that waits."""

    def __init__(self, work: Callable[[], object]) -> None:
        self._work, self.is_done = work, False
        self._claimed, self._unfinished = threading.Lock(), threading.Lock()
        self._unfinished.acquire()

    def run(self) -> None:
        if self._claimed.acquire(blocking=False):
            try:
                self._work()
            finally:
                self.is_done = True
                self._unfinished.release()

    def cancel(self) -> None:
        """This has no effect on a task that has started."""
        if self._claimed.acquire(blocking=False):
            self.is_done = True

    def wait(self) -> None:
        while not self.is_done:
            self._unfinished.acquire(timeout=_WAIT_SECONDS)


def on_new_thread(task: Task) -> None:
    threading.Thread(target=task.run, name="luisa-worker", daemon=True).start()


class Launcher:
    """One thread that runs tasks in turn. It is kept, as starting one takes longer than many launches."""

    def __init__(self) -> None:
        self._tasks: SimpleQueue[Task] = SimpleQueue()
        threading.Thread(target=self._serve, name="luisa-launcher", daemon=True).start()

    def _serve(self) -> None:
        while True:
            self._tasks.get().run()

    def start(self, task: Task) -> None:
        self._tasks.put(task)


def supervise(
    tasks: Sequence[Task], start: Callable[[Task], None], words: bytes, attend: Attend | None = None
) -> None:
    """Run the tasks of the launch with these words. If this thread raises meanwhile, stop them first."""
    try:
        for task in tasks:
            start(task)
        if attend:
            attend(lambda: all(task.is_done for task in tasks))
        for task in tasks:
            task.wait()
    except BaseException:
        status = ctypes.c_int32.from_address(ctypes.c_size_t.from_buffer_copy(words).value)
        while not all(task.is_done for task in tasks):
            with suppress(BaseException):  # a second Ctrl-C must not free the code and arrays that they use
                status.value = INTERRUPTED
                for task in tasks:
                    task.cancel()
                    task.wait()
        status.value = 0
        raise
