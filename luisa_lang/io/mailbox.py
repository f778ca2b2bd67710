"""The host's side of the mailbox: see `wire`."""

import struct

import numpy as np

from luisa_lang.extend import LaunchContext
from luisa_lang.heap.memory import WORD
from luisa_lang.io import wire

_ALL_INBOXES = 1 << 21  # words. Each thread has a share of these, within the next two bounds
_LEAST_DATA, _MOST_DATA = wire.BURST, 1 << 13
_ROUNDS = 64  # of one wait for a message
_HEAD = struct.Struct(f"{wire.DATA - wire.STATUS}q")


def inbox_words(threads: int, heap_size: int) -> int:
    data = min(_ALL_INBOXES // threads, _MOST_DATA, heap_size // WORD)
    return wire.DATA + max(data - data % wire.BURST, _LEAST_DATA)


class Mailbox:
    def __init__(self, memory: memoryview, address: int, slots: int, inbox: int) -> None:
        self._bytes, self._words, self._address = memory, memory.cast("q"), address
        self._slots, self._inbox, self._inboxes = slots, inbox, wire.RING + slots * wire.SLOT_WORDS
        self._signals = LaunchContext.signals()
        self.room = (inbox - wire.DATA) * WORD
        self.ticket = 0  # of the next message

    @staticmethod
    def size(slots: int, inbox: int, threads: int) -> int:
        return WORD * (wire.RING + slots * wire.SLOT_WORDS + inbox * threads)

    def take(self, is_patient: bool) -> memoryview | None:
        """A copy of the next message's words, if it has come."""
        signals, ticket = self._signals, self.ticket
        slot = wire.RING + ticket % self._slots * wire.SLOT_WORDS
        flag = self._address + slot * WORD
        has_come = signals.look(flag, ticket + 1, 0)
        if not (has_come or (is_patient and signals.wait(flag, ticket + 1, _ROUNDS))):
            return None
        message = memoryview(self._words[slot : slot + wire.SLOT_WORDS].tobytes()).cast("q")
        self.ticket = ticket + 1
        signals.release(self._address + wire.TAKEN * WORD, ticket + 1)
        return message

    def answer(self, thread: int, ticket: int, status: int, numbers: tuple[int, ...], data: bytes) -> None:
        """Write a reply to a thread's inbox, with as much of `data` as there is room for."""
        at = (self._inboxes + thread * self._inbox) * WORD
        head = status, len(data), *(*numbers, 0, 0, 0, 0, 0)[:5]
        _HEAD.pack_into(self._bytes, at + wire.STATUS * WORD, *head)
        if piece := data[: self.room]:
            self._bytes[at + wire.DATA * WORD : at + wire.DATA * WORD + len(piece)] = piece
        self._signals.release(self._address + at, ticket + 1)

    def stop(self) -> None:
        """Every thread that waits for the host, now or later, gives up."""
        self._signals.release(self._address + wire.TAKEN * WORD, wire.STOP)
        np.asarray(self._words)[self._inboxes :: self._inbox] = wire.STOP
