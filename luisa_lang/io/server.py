"""Serves one launch of a compiled kernel. The thread that has submitted it reads the mailbox."""

import math
import struct
import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from luisa_lang.extend import CallSite, LaunchContext, Unanswered
from luisa_lang.heap.memory import WORD
from luisa_lang.io import results, wire
from luisa_lang.io.mailbox import Mailbox, inbox_words
from luisa_lang.io.service import COLLECTED, Job, Thread, seconds
from luisa_lang.io.sessions import Session
from luisa_lang.io.sites import QuerySite, ReceivedMessage, RequestQuery, RequestSite

MAX_THREADS = 1 << 20

_SPARE_REQUESTS = 1024
"""How many uncollected requests of a thread the host keeps, beyond those that its heap could hold."""
_FORGOTTEN = (
    "the host has forgotten this request, as the thread has since left more than {:,} others uncollected; "
    "wait for it sooner, or raise heap_size"
)
_EAGER_SECONDS, _LONGEST_NAP = 0.0003, 0.001


class Server:
    def __init__(
        self, launch: LaunchContext, sites: Mapping[int, RequestSite | QuerySite], heap_size: int
    ) -> None:
        self._launch, self._sites = launch, sites
        if (threads := launch.threads) > MAX_THREADS:
            raise ValueError(f"a kernel with I/O can have at most {MAX_THREADS:,} threads, not {threads:,}")
        hosts = (site.host for site in sites.values() if isinstance(site, RequestSite))
        slots = min((launch.owner_of(host).slots for host in hosts), default=1)
        inbox = inbox_words(threads, heap_size)
        memory, address = launch.allocate_shared(Mailbox.size(slots, inbox, threads))
        self._box, self._session = Mailbox(memory, address, slots, inbox), Session()
        self.addresses = [address, launch.allocate(3 * WORD, struct.pack("3q", 0, slots, inbox))]
        # By thread and ticket, until there is nothing more to tell.
        self._jobs: dict[int, OrderedDict[int, Job]] = defaultdict(OrderedDict)
        self._most_jobs = heap_size // WORD + _SPARE_REQUESTS
        self._forgotten: dict[int, int] = {}  # each thread's last such ticket
        self._strings: dict[int, list[bytearray]] = defaultdict(list)  # by thread, as are the next two
        self._rests: dict[int, memoryview] = {}
        self._deadlines: dict[int, tuple[float, float, Job]] = {}
        self._soonest = math.inf
        self._last_event, self._news = time.monotonic(), threading.Event()
        self._answering, self._is_over = threading.Lock(), False
        launch.attend = self._attend

    def _attend(self, has_ended: Callable[[], bool]) -> None:
        try:
            with self._session:
                self._serve(has_ended)
                if self._launch.error:
                    raise Unanswered(self._launch.error)
                if self._launch.has_faulted():
                    self._session.abandon()
        except Unanswered as stopped:
            self._launch.error = stopped.error
        finally:
            with self._answering:  # the next launch may have this memory
                self._is_over = True
                self._box.stop()

    def _serve(self, has_ended: Callable[[], bool]) -> None:
        """Handle messages until the kernel ends. It sleeps when idle, since polling takes the GIL."""
        box, is_over, is_eager = self._box, False, True
        while not self._launch.error:
            message, now = box.take(is_patient=is_eager and not is_over), time.monotonic()
            if now >= self._soonest:
                self._expire(now)
            if message is not None:
                self._last_event, is_eager = now, True
                self._handle(box.ticket - 1, message)
            elif is_over:
                return
            elif not (is_over := has_ended()):
                is_eager = (quiet := now - self._last_event) < _EAGER_SECONDS
                if not is_eager and self._news.wait(min(quiet / 8, _LONGEST_NAP)):
                    self._news.clear()

    def _handle(self, ticket: int, words: memoryview) -> None:
        number, thread = words[wire.SITE], words[wire.THREAD]
        _require(0 <= thread < self._launch.threads, "a thread")
        if number == wire.PIECE:
            self._add_piece(self._strings[thread], words[wire.PAYLOAD :])
        elif number == wire.MORE:
            _require(thread in self._rests, "a reply")
            self._reply(thread, ticket, 0, (), self._rests.pop(thread))
        else:
            _require(number in self._sites, "a request")
            site, strings = self._sites[number], iter(self._strings.pop(thread, ()))
            try:
                args = site.read(ReceivedMessage(iter(words[wire.PAYLOAD :]), strings, self._launch))
                if isinstance(site, RequestSite):
                    self._call(site, thread, ticket, args)
                else:
                    self._ask(site, thread, ticket, *args)
            except Exception as error:
                self._fail(error, site.site, thread)

    @staticmethod
    def _add_piece(strings: list[bytearray], words: memoryview) -> None:
        is_first, start, end = words[: wire.PIECE_HEAD]
        _require(0 <= start <= end <= wire.PIECE_WORDS * WORD and bool(is_first or strings), "a string")
        if is_first:
            strings.append(bytearray())
        strings[-1] += words[wire.PIECE_HEAD :].cast("B")[start:end]

    def _position(self, thread: int) -> Thread:
        width, height, _ = self._launch.command.size
        return thread % width, thread // width % height, thread // (width * height)

    def _call(self, call: RequestSite, thread: int, ticket: int, args: Any) -> None:
        service = self._launch.owner_of(call.host)
        job = self._session.post(service, call.name, args, self._position(thread), call.site)
        jobs = self._jobs[thread]
        jobs[ticket] = job
        if call.result is None:  # nobody need ever ask, and a server runs for long
            job.then(lambda job: job.error or jobs.pop(ticket, None))
        if len(jobs) > self._most_jobs:
            self._forget_oldest(thread)

    def _forget_oldest(self, thread: int) -> None:
        """A thread does not say when it drops a request. An error that it can no longer see is raised."""
        with suppress(KeyError):  # they have all just ended
            self._forgotten[thread], job = self._jobs[thread].popitem(last=False)
            job.then(partial(self._fail_if_unseen, thread))

    def _fail_if_unseen(self, thread: int, job: Job) -> None:
        if job.error and not job.is_seen:
            self._fail(job.error, job.site, thread)

    def _ask(self, asking: QuerySite, thread: int, ticket: int, request: int, timeout: Any) -> None:
        job, timeout_given = self._jobs[thread].get(request), seconds(timeout)
        if job is None and request <= self._forgotten.get(thread, -1):
            raise RuntimeError(_FORGOTTEN.format(self._most_jobs))
        if asking.question is RequestQuery.DONE:
            self._reply(thread, ticket, job is None or job.is_done)
        elif job is None:
            if asking.question is RequestQuery.RESULT and asking.result is not None:
                raise RuntimeError(COLLECTED)
            self._reply(thread, ticket, 0)
        else:
            limit = job.service.timeout if timeout is None else timeout_given
            if limit is not None and not job.is_done:
                self._deadlines[thread] = (deadline := time.monotonic() + limit), limit, job
                self._soonest = min(self._soonest, deadline)
            job.then(partial(self._tell, asking, thread, ticket, request))

    def _tell(self, asking: QuerySite, thread: int, ticket: int, request: int, job: Job) -> None:
        """Reply to a thread that waits for a job. This runs in whichever thread has ended the job."""
        self._deadlines.pop(thread, None)
        if asking.question is RequestQuery.ERROR:
            self._reply(thread, ticket, job.code())
        elif job.error:
            self._fail(job.error, asking.site, thread)
        else:
            self._jobs[thread].pop(request, None)
            self._reply(thread, ticket, 0, *results.flattened(asking.result, job.value))
        self._last_event = time.monotonic()
        if not self._news.is_set():
            self._news.set()

    def _reply(
        self, thread: int, ticket: int, status: int, numbers: tuple[int, ...] = (), data: Any = b""
    ) -> None:
        if len(data) > self._box.room:
            self._rests[thread] = memoryview(data)[self._box.room :]
        with self._answering:
            if not self._is_over:
                self._box.answer(thread, ticket, status, numbers, data)

    def _expire(self, now: float) -> None:
        waits = list(self._deadlines.copy().values())
        self._soonest = max(min((at for at, _, _ in waits if at > now), default=math.inf), now + _LONGEST_NAP)
        for deadline, limit, job in waits:
            if deadline <= now:
                job.time_out(limit)

    def _fail(self, error: BaseException, site: CallSite, thread: int) -> None:
        with self._answering:
            if not (self._launch.error or self._is_over):
                site.blame(error, self._position(thread))
                self._launch.error = error


def _require(is_sound: bool, what: str) -> None:
    if not is_sound:
        raise RuntimeError(
            f"a kernel has sent the host {what} that makes no sense; has it written out of bounds?"
        )
