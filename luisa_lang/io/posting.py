"""A thread's side of the mailbox: see `wire`."""

from typing import Any, ClassVar, NoReturn

from luisa_lang.extend import Handle, Relayed, pause
from luisa_lang.heap import memory
from luisa_lang.heap.memory import WORD
from luisa_lang.io import results, wire
from luisa_lang.io.mail import mail
from luisa_lang.io.sites import RequestQuery
from luisa_lang.language import CompileError, atomic_add, atomic_load, atomic_store


def _claim(site: int) -> tuple[Any, Any]:
    """A ticket, and where its slot begins."""
    box, own = mail().box, mail().own
    ticket, pauses = int(atomic_add(own, wire.TICKETS, 1)), 0
    while True:
        taken = atomic_load(box, wire.TAKEN, order="acquire", scope="system")
        if taken == wire.STOP:
            raise Relayed
        if (ahead := int(ticket - taken - own[wire.SLOTS])) < 0:
            break
        pauses = pause(min(pauses, ahead + 1))  # all later ones wait for it, so it must not oversleep
    slot = wire.RING + ticket % own[wire.SLOTS] * wire.SLOT_WORDS
    box[slot + wire.SITE], box[slot + wire.THREAD] = site, memory.thread_index()
    return ticket, slot


def _publish(ticket: Any, slot: Any) -> Any:
    atomic_store(mail().box, slot, ticket + 1, order="release", scope="system")
    return ticket


def post(site: int, words: tuple[Any, ...]) -> Any:
    ticket, slot = _claim(site)
    for position, word in enumerate(words):
        mail().box[slot + wire.PAYLOAD + position] = word
    return _publish(ticket, slot)


def post_bytes(at: Any, size: Any) -> None:
    """Send bytes of the heap to the host, in whole words."""
    box, beyond, is_first = mail().box, at + size, True
    while is_first or at < beyond:
        (ticket, slot), origin = _claim(wire.PIECE), at & -WORD
        end, head = min(beyond, origin + wire.PIECE_WORDS * WORD), slot + wire.PAYLOAD
        box[head], box[head + 1], box[head + 2] = is_first, at - origin, end - origin
        for position in range(memory.aligned(end - origin) // WORD):
            box[head + wire.PIECE_HEAD + position] = memory.load(origin + position * WORD)
        _publish(ticket, slot)
        at, is_first = end, False


def post_strings(strings: Any) -> None:
    for text in strings:
        post_bytes(text._address_, len(text) * text._width_)


def _reply_to(ticket: Any) -> Any:
    """Wait for the reply to a message, and give the position of the inbox."""
    box, own, pauses = mail().box, mail().own, 0
    inbox = wire.RING + own[wire.SLOTS] * wire.SLOT_WORDS + memory.thread_index() * own[wire.INBOX_WORDS]
    while (answered := atomic_load(box, inbox, order="acquire", scope="system")) != ticket + 1:
        if answered == wire.STOP:
            raise Relayed
        pauses = pause(pauses)
    return inbox


def _received(inbox: Any) -> tuple[Any, Any]:
    """The address and size of a reply's bytes, which may take several inboxes' worth."""
    box, room = mail().box, int(mail().own[wire.INBOX_WORDS]) - wire.DATA
    at = memory.allocate(size := int(box[inbox + wire.SIZE]))
    count, position = memory.aligned(size) // WORD, 0
    for first in range(0, count, wire.BURST):
        if position == room:
            _reply_to(post(wire.MORE, ()))
            position = 0
        words = tuple(box[inbox + wire.DATA + position + offset] for offset in range(wire.BURST))
        for offset, word in enumerate(words):
            if first + offset < count:
                memory.store(at + (first + offset) * WORD, word)
        position += wire.BURST
    return at, size


class KernelRequest(Handle):
    """What an `io.Request` is in a kernel: the ticket of its message."""

    _result: ClassVar[Any]
    advice = "Call `.wait()` for its result."

    def describe(self) -> str:
        return f"an io.{self.type_name}"

    def __bool__(self) -> NoReturn:  # type: ignore[override]
        raise CompileError(f"{self.describe()} is neither true nor false", self.advice)

    def __repr__(self) -> str:
        return f"<io.{self.type_name}>"

    def _ask(self, question: RequestQuery, timeout: Any) -> Any:
        return _reply_to(post(*mail().question(question, self._result, self._words_[0], timeout)))

    def wait(self, timeout: Any = None) -> Any:
        box, inbox = mail().box, self._ask(RequestQuery.RESULT, timeout)
        numbers = tuple(box[inbox + position] for position in range(wire.NUMBERS, wire.DATA))
        return results.rebuilt(self._result, numbers, lambda: _received(inbox))

    def error(self, timeout: Any = None) -> Any:
        return int(mail().box[self._ask(RequestQuery.ERROR, timeout) + wire.STATUS])

    def done(self) -> Any:
        return mail().box[self._ask(RequestQuery.DONE, None) + wire.STATUS] != 0
