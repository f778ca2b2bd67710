"""The requests of one launch, or of plain Python: their order, and what becomes of them at the end."""

import threading
from collections import deque
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from luisa_lang.extend import CallSite, Unanswered
from luisa_lang.io.operations import Order
from luisa_lang.io.service import Job, Service, Thread

_USELESS_WITHOUT_A_WAITER = ("accept", "connect", "input", "read_input", "receive", "sleep")


class Session(AbstractContextManager["Session"]):
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._turns: dict[Thread | None, deque[Job]] = {}  # the queue of each thread with a request running
        self._pending: set[Job] = set()
        self._failed: list[Job] = []
        self._is_idle = threading.Condition(self._lock)

    def post(self, service: Service, name: str, args: Any, thread: Thread | None, site: CallSite) -> Job:
        job = Job(service, name, args, thread, site)
        if job.operation.order is Order.AT_ONCE:
            service.start(job, _nothing)
            return job
        with self._lock:
            self._pending.add(job)
            is_first = thread not in self._turns
            self._turns.setdefault(thread, deque()).append(job)
        job.then(self._ended)
        if is_first:
            self._go_on(thread)
        return job

    def _go_on(self, thread: Thread | None) -> None:
        """Start a thread's queued requests, up to one that the next must wait for."""
        while True:
            with self._lock:
                if not self._turns[thread]:
                    del self._turns[thread]
                    return
                job = self._turns[thread].popleft()
            is_in_turn = job.operation.order is Order.IN_TURN
            afterwards = partial(self._go_on, thread) if is_in_turn else _nothing
            if not job.is_done and not job.service.start(job, afterwards) and is_in_turn:
                return

    def _ended(self, job: Job) -> None:
        with self._lock:
            self._pending.discard(job)
            if job.error:
                self._failed = self._failed if len(self._failed) % 64 else self._unseen()
                self._failed.append(job)
            if job.uses_array or not self._pending:
                self._is_idle.notify_all()

    def _unseen(self) -> list[Job]:
        return [job for job in self._failed if not job.is_seen]

    def _jobs(self) -> list[Job]:
        with self._lock:
            return list(self._pending)

    def abandon(self) -> None:
        """Cancel all requests. Queued ones go first, since cancelling a running one would start the next."""
        for job in sorted(self._jobs(), key=lambda job: job.has_started):
            job.cancel()
        with self._lock:
            self._is_idle.wait_for(lambda: not any(job.uses_array for job in self._pending))
            self._failed = []

    def __exit__(self, cls: type[BaseException] | None, *exception: object) -> None:
        """Requests that nobody has waited for are carried out, and the first one to fail is an error."""
        try:
            if cls is None:
                self._drain()
            failed = self._unseen()
        finally:
            self.abandon()
        for job in failed[:1] if cls is None else ():
            assert job.error
            if job.thread:
                job.site.blame(job.error, job.thread)
            else:
                job.error.add_note(f"Nobody waited for this `{job.name}` request.")
            raise Unanswered(job.error)

    def _drain(self) -> None:
        for job in self._jobs():
            if job.name in _USELESS_WITHOUT_A_WAITER or job.has_waiter:  # a waiter learns of it
                job.cancel()
        while jobs := self._jobs():
            timeouts = [job.service.timeout for job in jobs if job.service.timeout is not None]
            with self._lock:
                if self._is_idle.wait_for(lambda: not self._pending, min(timeouts, default=None)):
                    return
            if len(self._pending) == len(jobs):
                for job in jobs:
                    job.time_out(min(timeouts))


def _nothing() -> None:
    pass
