"""An interval index of addresses, whose entries last as long as their owners do."""

from __future__ import annotations

import bisect
import operator
import threading
import weakref
from collections import defaultdict
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_start = operator.attrgetter("span.start")


class SpanEntry(Generic[T]):
    def __init__(self, index: SpanIndex[T], span: range, owner: object, value: T) -> None:
        self.span, self.value = span, value
        self._life = weakref.finalize(owner, id, index)  # which keeps the index alive meanwhile
        self._life.atexit = False

    @property
    def owner(self) -> Any:
        """None once it has gone, or the entry has been removed."""
        found = self._life.peek()
        return found[0] if found else None

    def remove(self) -> Any:
        """Gives the owner, to only one of the threads that try."""
        found = self._life.detach()
        return found[0] if found else None


class SpanIndex(Generic[T]):
    """Spans of about one size are sorted by their starts, so those that meet an address lie together."""

    def __init__(self) -> None:
        self._by_size: dict[int, list[SpanEntry[T]]] = defaultdict(list)
        self._lock, self._until_sweep = threading.Lock(), 0

    def add(self, span: range, owner: object, value: T) -> None:
        """The value must not refer to the owner, which would then never go."""
        if not span:
            return
        with self._lock:
            if self._until_sweep == 0:
                for entries in self._by_size.values():
                    entries[:] = [entry for entry in entries if entry.owner is not None]
                self._until_sweep = 1 + sum(map(len, self._by_size.values()))
            self._until_sweep -= 1
            entry = SpanEntry(self, span, owner, value)
            bisect.insort(self._by_size[len(span).bit_length()], entry, key=_start)

    def find(self, span: range) -> list[SpanEntry[T]]:
        """The entries that intersect it."""
        found: list[SpanEntry[T]] = []
        with self._lock:
            for bits, entries in self._by_size.items() if span else ():
                first = bisect.bisect_left(entries, span.start - (1 << bits), key=_start)
                last = bisect.bisect_left(entries, span.stop, key=_start)
                entries[first:last] = near = [x for x in entries[first:last] if x.owner is not None]
                found += (entry for entry in near if entry.span.stop > span.start)
        return found

    def entries(self) -> list[SpanEntry[T]]:
        return self.find(range(1 << 64))
