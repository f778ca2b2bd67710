"""Remembers the CUDA graphs of lists of commands, without keeping those or their arrays alive."""

import weakref
from collections import deque
from typing import NamedTuple

from lowering.backends.cuda.launching import Graph
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.ordering import Footprint

_MAX_GRAPHS = 32


class Recorded(NamedTuple):
    graph: Graph
    footprint: Footprint


class Graphs:
    def __init__(self) -> None:
        self._by_ids: dict[tuple[int, ...], tuple[Recorded, list[weakref.ref[Command]]]] = {}
        self._seen: deque[list[weakref.ref[Command]]] = deque(maxlen=_MAX_GRAPHS)

    def find(self, commands: list[Command]) -> Recorded | None:
        found = self._by_ids.get(tuple(map(id, commands)))
        return found[0] if found else None

    def is_repeat(self, commands: list[Command]) -> bool:
        """Whether this was asked of the same commands a short while ago."""
        references = [*map(weakref.ref, commands)]
        if references in self._seen:
            self._seen.remove(references)
            return True
        self._seen.append(references)
        return False

    def add(self, commands: list[Command], graph: Recorded) -> Recorded:
        """Keep the graph until one of the commands is dropped, so that no other object can have its id."""
        key, by_ids = tuple(map(id, commands)), self._by_ids
        for oldest in list(by_ids)[: 1 - _MAX_GRAPHS]:
            by_ids.pop(oldest, None)
        by_ids[key] = graph, [weakref.ref(command, lambda _: by_ids.pop(key, None)) for command in commands]
        return graph
