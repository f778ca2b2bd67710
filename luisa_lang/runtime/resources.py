"""Launches that need more than their arguments: a heap, a barrier over the dispatch, or a host.

Such a launch has ended by the time that `submit` returns.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, Self

import numpy as np

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import ir_of
from bytecode_frontend.values.context import current
from bytecode_frontend.values.kinds import u8
from bytecode_frontend.values.places import KernelPlace, Place, Storage
from lowering.backends.cpu.signals import Signals
from lowering.ir.module import Resource
from lowering.ir.nodes import Space
from luisa_lang.intrinsics.threads import thread_count, thread_index
from luisa_lang.runtime import disk_cache
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.live_spans import LiveSpan, channels
from luisa_lang.runtime.memory import AddressSpace, Memory
from luisa_lang.runtime.staging import Staging
from luisa_lang.types.strided import Strided, words_of

runs_natively(__name__)

_MOST_KEPT_BYTES = 1 << 25
_spare: dict[AddressSpace, tuple[memoryview, int]] = {}  # pinning memory takes longer than a launch

HasEnded = Callable[[], bool]


class Relayed(Exception):
    """The fault of a thread that the host has stopped. The stream raises the host's own error instead."""

    _is_catchable_ = False


class Unanswered(Exception):
    """Carries an error of the host's that no thread has dealt with."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class LaunchResource(Resource):
    region_names: ClassVar[tuple[str, ...]]  # of the separate pieces of memory that it has

    def __init__(self) -> None:
        self.heap_size = current().options.heap_size
        self._memory = tuple(Storage(Space.GLOBAL, name, is_owned=True) for name in self.region_names)
        self.regions = self._memory

    @classmethod
    def current(cls, inlined: bool = False) -> Self:
        """The one of the kernel being compiled. With `inlined`, the code at hand cannot be a function."""
        found = current().resource(cls)
        if inlined:
            current().require_inlining()
        return found

    @classmethod
    def holds(cls, place: Place) -> bool:
        found = (current().resources or {}).get(cls)
        return found is not None and place.home in found.regions

    def place(self, offset: Any, region: int = 0) -> Place:
        return KernelPlace(self._memory[region], ir_of(offset))

    def words(self, region: int = 0) -> Strided:
        """A region as an array of i64, whose indices are not checked."""
        return words_of(self._memory[region])

    thread_index, thread_count = staticmethod(thread_index), staticmethod(thread_count)

    def open(self, launch: LaunchContext) -> list[int]:
        """An address for each of its regions."""
        raise NotImplementedError

    def offsets(self, threads: int) -> range | None:
        """Of its one region, if that is only the threads' own memory. Such a kernel can be on a tape."""
        return None


class LaunchContext(ExitStack):
    """What one launch holds for its resources, until it has ended."""

    def __init__(self, command: Command, space: AddressSpace, staging: Staging | None) -> None:
        super().__init__()
        self.command, self.space, self.owner = command, space, staging
        self.words = list(staging.words if staging else command.bound.words)
        self.threads = math.prod(command.size)
        self.attend: Callable[[HasEnded], object] = lambda has_ended: None
        """What the host does while the kernel runs. If it raises, it has told the threads to stop waiting."""
        self.has_faulted: Callable[[], bool] = lambda: False
        self.error: BaseException | None = None  # see `Relayed`
        self._kept: list[Memory] = []
        bound = command.bound
        self._arrays = {bound.compiled.program.inputs[at]: (array, at) for at, array in bound.arrays}

    def open(self) -> None:
        for resource in self.command.bound.compiled.program.resources:
            assert isinstance(resource, LaunchResource)
            self.words += resource.open(self)

    def allocate(self, size: int, start: bytes = b"", cleared: int = 0) -> int:
        """Memory on the device that begins with `start`, and then so many zeros."""
        # On the host, fresh zeros cost nothing until they are touched.
        memory = self.space.allocate(size, is_cleared=self.space.is_host)
        self.space.clear(memory.address + len(start), cleared)
        source = np.frombuffer(start, np.uint8)
        memory.transfer(memory.address, source.ctypes.data, len(start))
        self._kept.append(memory)
        return memory.address

    def allocate_shared(self, size: int) -> tuple[memoryview, int]:
        """Zeros that the host and the running kernel can both reach, and their address for the kernel."""
        return (
            self.space.allocate_mapped(size) if self.space.is_host else self.enter_context(self._pinned(size))
        )

    @contextmanager
    def _pinned(self, size: int) -> Iterator[tuple[memoryview, int]]:
        found = _spare.pop(self.space, None)
        memory, address = found if found and len(found[0]) >= size else self.space.allocate_mapped(size)
        np.asarray(memory)[:size] = 0
        yield memory[:size], address
        if size <= _MOST_KEPT_BYTES:
            _spare[self.space] = memory, address

    @staticmethod
    @functools.cache
    def signals() -> Signals:
        """Acquire and release for the host's accesses to that memory."""
        return Signals(disk_cache.fetch)

    @staticmethod
    def token(owner: object) -> Buffer[Any]:
        """An empty array to pass to a kernel, by which each launch finds `owner`: see `owner_of`."""
        return Buffer(u8, Memory(owner, 0), (0,), (1,))

    def owner_of(self, token: Place) -> Any:
        assert token.home
        return self._arrays[token.home][0].memory.owner

    def prepare_spans(self) -> None:
        """Call this before the kernel starts, if `span` may be needed while it runs."""
        if not self.space.is_host:
            channels(self.space)

    def span(self, place: Place, offset: int, size: int) -> LiveSpan:
        """Some bytes of the argument in which `place` lies. On a GPU they may be those of a copy."""
        assert place.home
        array, at = self._arrays[place.home]
        first = array.words[0] + offset
        if size and not array.span.start <= first < first + size <= array.span.stop:
            raise IndexError(f"{size} bytes at {offset} lie outside `{place.home.name}`")
        return LiveSpan(self.words[at] + offset, size, self.space, (array, self.owner))
