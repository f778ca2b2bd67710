"""Runs a host's operations: at once, in a pool of threads, or on an event loop."""

from __future__ import annotations

import asyncio
import contextvars
import errno
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from luisa_lang.extend import CallSite
from luisa_lang.io import loans
from luisa_lang.io.operations import OPERATIONS, Mode, Resources

COLLECTED = "the result of this request has already been collected; keep what the first wait() gave"

Thread = tuple[int, int, int]
"""The position of a kernel's thread."""

_POOL_THREADS = 16

_lock = threading.Lock()  # for the state of all jobs


def seconds(timeout: Any) -> float | None:
    if timeout is not None and not float(timeout) >= 0:
        raise ValueError(f"a timeout must be None, or seconds from 0 on, not {timeout}")
    return None if timeout is None or timeout > threading.TIMEOUT_MAX else float(timeout)


class Job:
    """A request, as the host has it."""

    value: Any = None
    error: BaseException | None = None
    is_done = has_started = has_waiter = is_seen = False
    uses_array = False  # in a way that cannot be stopped, so it must end before the array is used again
    task: asyncio.Task[Any] | None = None
    _reason: BaseException | None = None

    def __init__(self, service: Service, name: str, args: Any, thread: Thread | None, site: CallSite) -> None:
        self.service, self.name, self._args, self.thread, self.site = service, name, args, thread, site
        self.operation = OPERATIONS[name]
        self._listeners: list[Callable[[Job], object]] = []

    def then(self, listener: Callable[[Job], object]) -> None:
        with _lock:
            if not self.is_done:
                self._listeners.append(listener)
                return
        listener(self)

    def begin(self) -> Any:
        """Mark it as running, and give its arguments, or None if it has been cancelled."""
        with _lock:
            self.uses_array = self.operation.mode is Mode.BLOCKING and loans.any_in(self._args)
            return self._args

    def finish(
        self, value: Any = None, error: BaseException | None = None, is_cancelled: bool = False
    ) -> None:
        with _lock:
            if self.is_done or (is_cancelled and self.uses_array):
                return
            self.is_seen |= is_cancelled and self._reason is None
            self.value, self.error, self.is_done = value, error and error.with_traceback(None), True
            self._args = None
        while self._listeners:
            self._listeners.pop(0)(self)

    def cancel(self, reason: BaseException | None = None) -> None:
        """A job on the event loop is cancelled there, so a client or data that has just come is not lost."""
        self._reason = reason
        if self.has_started and self.operation.mode is Mode.ASYNC:
            self.service.on_loop(lambda: self.task.cancel() if self.task else self.fail_as_cancelled())
        else:
            self.fail_as_cancelled()

    def fail_as_cancelled(self) -> None:
        error = self._reason or OSError(errno.ECANCELED, "the request was cancelled")
        self.finish(None, error, is_cancelled=True)

    def time_out(self, timeout: float) -> None:
        self.cancel(TimeoutError(errno.ETIMEDOUT, f"no reply to `{self.name}` within {timeout:g} s"))

    def code(self) -> int:
        """What `Request.error` gives."""
        self.is_seen = True
        return 0 if self.error is None else getattr(self.error, "errno", None) or -1


class Service:
    def __init__(self, resources: Resources, timeout: float | None, slots: int) -> None:
        self.resources, self.timeout, self.slots = resources, timeout, slots
        self._pool = ThreadPoolExecutor(_POOL_THREADS, "luisa-io")
        self._loop: asyncio.AbstractEventLoop | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._is_shut = False
        self._shutting = threading.RLock()

    def start(self, job: Job, afterwards: Callable[[], object]) -> bool:
        """Start a job, and tell whether it has ended already. If not, `afterwards` is called when it has."""
        job.has_started = True
        with self._shutting:
            mode = None if self._is_shut else job.operation.mode
            if mode is Mode.BLOCKING and self._start_in_pool(job, afterwards):
                return False
            if mode is Mode.ASYNC:
                self.on_loop(partial(self._spawn, job, afterwards))
                return False
        if mode is None:
            job.finish(error=OSError(errno.EBADF, "this io.Host has been shut down"))
        self._run(job)
        return True

    def _run(self, job: Job) -> None:
        if (given := job.begin()) is None:
            return
        try:
            with loans.opened(given, is_for_c=job.name == "call") as args:
                value = job.operation.function(self.resources, *args)
        except Exception as error:
            job.finish(error=error)
        else:
            job.finish(value)

    def _start_in_pool(self, job: Job, afterwards: Callable[[], object]) -> bool:
        """False if the caller must run it, as Python is exiting."""
        claim = threading.Lock()

        def run() -> None:
            if claim.acquire(blocking=False):
                self._run(job)
                afterwards()

        try:
            self._pool.submit(run)
        except RuntimeError:  # it may have been queued all the same
            return not claim.acquire(blocking=False)
        return True

    def _running_loop(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            self._loop = asyncio.SelectorEventLoop()  # Windows' default loop cannot watch a socket
            threading.Thread(target=self._serve, args=[self._loop], name="luisa-io", daemon=True).start()
        return self._loop

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        loop.run_forever()
        if tasks := list(self._tasks):  # the set empties as they end
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks))
        self.resources.close()
        loop.run_until_complete(asyncio.sleep(0))  # sockets close on the loop
        loop.close()

    def on_loop(self, action: Callable[[], object]) -> None:
        """Run an action on the event loop, in an empty context: a kernel's would keep the host alive."""
        with self._shutting:
            if not self._is_shut:
                contextvars.Context().run(lambda: self._running_loop().call_soon_threadsafe(action))

    def _spawn(self, job: Job, afterwards: Callable[[], object]) -> None:
        async def run() -> Any:
            if (given := job.begin()) is None:
                return None
            with loans.opened(given) as args:
                return await job.operation.function(self.resources, *args)

        def ended(task: asyncio.Task[Any]) -> None:
            self._tasks.discard(task)
            if task.cancelled():
                job.fail_as_cancelled()
            elif error := task.exception():
                job.finish(error=error)
            else:
                job.finish(task.result())
            afterwards()

        self._tasks.add(task := asyncio.create_task(run()))
        task.add_done_callback(ended)
        job.task = task

    def shut_down(self) -> None:
        with self._shutting:
            if self._loop:
                self.on_loop(self._loop.stop)
            self._is_shut = True
        self._pool.shutdown(wait=False)
        self.resources.close()
