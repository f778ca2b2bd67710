"""Binds a launch's arrays to a kernel, and compiles the shader that suits how they lie."""

from __future__ import annotations

import functools
import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any, NamedTuple

from bytecode_frontend.errors import CompileError, site_of
from bytecode_frontend.instantiate import compiling
from lowering.analysis.facts import Facts
from lowering.backends.interface import Unsupported
from lowering.backends.llvm.target import WORD
from lowering.backends.wgsl.kernel import TRAILER, Grid, Layout, WgslKernel
from lowering.backends.wgsl.memory import CONTROL
from lowering.ir.module import LOG, Triple
from luisa_lang.runtime import profiling
from luisa_lang.runtime.compiled import Compiled
from luisa_lang.runtime.devices.webgpu.adapters import Gpu
from luisa_lang.runtime.devices.webgpu.memory import ALIGNMENT, FIRST_ADDRESS, WebGpuSpace
from luisa_lang.runtime.memory import Memory
from luisa_lang.runtime.reports import FAULT_BYTES

_MAX_BOUND = 64
_MAX_SCRATCH_BYTES = 1 << 28  # a dispatch that needs more takes several launches
_OFFSET = struct.Struct("=q")
_TRAILER = struct.Struct(f"={len(TRAILER)}q")


class _Window(NamedTuple):
    """Whole parts of one allocation."""

    address: int
    parts: list[Any]

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)


class _Pipeline(NamedTuple):
    handle: Any
    layout: Any


class _Copy(NamedTuple):
    """Of a window, in an array that several share."""

    original: int
    copy: int
    size: int
    is_written: bool


class _Bound(NamedTuple):
    pipeline: Any
    bindings: Any
    origins: list[int]  # for each region, the address at which its array of words begins
    copies: list[_Copy]
    kept: Memory | None


class Control:
    """Where kernels leave their first fault."""

    def __init__(self, space: WebGpuSpace) -> None:
        self._space, self.memory = space, space.allocate(CONTROL.size)

    def fault(self) -> bytes | None:
        """Its record. This waits for the queue."""
        words = bytes(self._space.read(self.memory.address, WORD + FAULT_BYTES))
        return words[WORD:] if words[0] else None

    def take_fault(self) -> bytes | None:
        if record := self.fault():
            self._space.clear(self.memory.address, CONTROL.size)
        return record


def load(space: WebGpuSpace, compiled: Compiled, facts: Facts) -> LoadedKernel:
    def build() -> LoadedKernel:
        with _refusing(compiled.function):
            return LoadedKernel(space, compiled, compiled.code(space.gpu.backend, facts))

    return compiled.build((space, facts), build)


@contextmanager
def _refusing(function: FunctionType) -> Iterator[None]:
    try:
        yield
    except Unsupported as refusal:
        raise CompileError(refusal.cause, refusal.fix, refusal.site or site_of(function)) from None


def _grids(gpu: Gpu, kernel: WgslKernel, size: Triple) -> list[Grid]:
    each = kernel.scratch_bytes
    in_all = max(min(_MAX_SCRATCH_BYTES, gpu.part_bytes) // each, 1) if each else 1 << 62
    return kernel.grids(size, gpu.most_groups, in_all)


class LoadedKernel:
    def __init__(self, space: WebGpuSpace, compiled: Compiled, kernel: WgslKernel) -> None:
        self._space, self._gpu, self.kernel = space, space.gpu, kernel
        self._function, self.written = compiled.function, {*compiled.program.written, LOG}
        self.word_bytes = compiled.codec.size
        self._pipelines: dict[Layout, _Pipeline] = {}
        self._bound: dict[tuple[object, ...], _Bound] = {}
        self._tables = space.allocate(len(kernel.tables)) if kernel.tables else space.nothing
        space.write(self._tables.address, kernel.tables)
        if self.word_bytes + _TRAILER.size > self._gpu.most_word_bytes:
            count = len(compiled.program.inputs)
            raise ValueError(
                f"{self._gpu.name} cannot give a kernel as many as {count} numbers; use a buffer"
            )
        self._words = self._gpu.create_buffer(
            -(-(self.word_bytes + _TRAILER.size) // ALIGNMENT) * ALIGNMENT, "UNIFORM"
        )
        self._written_words = b""
        self._grids = functools.lru_cache(_MAX_BOUND)(functools.partial(_grids, self._gpu, kernel))
        if compiled.program.cooperation:
            threads = math.prod(compiled.program.options.block)
            self._require_within(threads, self._gpu.most_threads, "threads", "Lower block_size=.")

    def _require_within(self, count: int, most: int, what: str, fix: str) -> None:
        if count > most:
            cause = f"on {self._gpu.name} a block can have at most {most:,} {what}, not {count:,}"
            raise CompileError(cause, fix, site_of(self._function))

    def launch(self, control: Control, packed: bytes, spans: dict[int, range], size: Triple) -> None:
        """`spans` has the addresses of the arrays, by the positions of their words."""
        words = bytearray(packed + _TRAILER.pack(self._tables.address, *[0] * (len(TRAILER) - 1)))
        positions = self.kernel.regions.values()
        addresses = [_OFFSET.unpack_from(words, WORD * at)[0] for at in positions]
        grids = self._grids(size)
        scratch = self._space.scratch(self.kernel.scratch_bytes * math.prod(grids[0].groups))
        key = (
            control.memory.address,
            scratch.address,
            *(spans.get(at, address) for at, address in zip(positions, addresses, strict=True)),
        )
        if (bound := self._bound.get(key)) is None:
            bound = self._bind([control.memory, scratch], key[2:])
            if len(self._bound) >= _MAX_BOUND:
                self._bound.clear()
            if bound.kept is None:
                self._bound[key] = bound
        for at, address, origin in zip(positions, addresses, bound.origins, strict=True):
            _OFFSET.pack_into(words, WORD * at, address - origin)
        with self._gpu.lock:
            for original, copy, count, _ in bound.copies:
                self._space.transfer(copy, original, count)
            for groups, trailer in grids:
                struct.pack_into(f"={len(trailer)}q", words, len(words) - WORD * len(trailer), *trailer)
                if words != self._written_words:  # in a time loop they seldom change
                    self._gpu.queue.write(self._words, 0, words)
                    self._written_words = bytes(words)
                self._gpu.queue.launch(bound.pipeline, bound.bindings, groups)
            for original, copy, count, _ in filter(lambda each: each.is_written, bound.copies):
                self._space.transfer(original, copy, count)

    def _bind(self, fixed: Sequence[Memory], reached: Sequence[Any]) -> _Bound:
        """Each region reaches a range of addresses, or all of the allocation that holds one."""
        own = self._windows(reached)
        windows = {window.address: window for window in own}
        shared = self._to_share([*windows.values()])
        kept = self._space.allocate(sum(window.size for window in shared)) if shared else None
        written = {
            x.address for x, region in zip(own, self.kernel.regions, strict=True) if region in self.written
        }
        copies, origins = [], {address: address for address in windows}
        for window, offset in zip(
            shared, itertools.accumulate((x.size for x in shared), initial=0), strict=False
        ):
            assert kept
            copies.append(
                _Copy(window.address, kept.address + offset, window.size, window.address in written)
            )
            windows[window.address] = _Window(kept.address, self._space.holding(kept.address).parts)
            origins[window.address] -= offset
        arrays = {window.address: window.parts for window in windows.values()}
        numbers = tuple([*arrays].index(windows[window.address].address) for window in own)
        pipeline = self._pipeline(Layout(numbers, tuple(map(len, arrays.values())), self._gpu.part_bytes))
        parts = itertools.chain(*(self._space.holding(x.address).parts for x in fixed), *arrays.values())
        bindings = self._gpu.bind(pipeline.layout, [self._words, *parts])
        return _Bound(pipeline.handle, bindings, [origins[window.address] for window in own], copies, kept)

    def _windows(self, reached: Sequence[Any]) -> list[_Window]:
        """Regions in one allocation get the same window, as they may overlap."""
        allocations, hulls = [], dict[int, range]()
        for each in reached:
            last = (each[-1] if each else 0) if isinstance(each, range) else each
            allocation = self._space.holding(last if last >= FIRST_ADDRESS else self._space.nothing.address)
            start, whole = allocation.address, range(allocation.address, allocation.address + allocation.size)
            span = each if isinstance(each, range) and each else whole
            hull = hulls.get(start, span)
            hulls[start] = range(max(min(hull.start, span.start), start), max(hull.stop, span.stop))
            allocations.append(allocation)
        windows, size = [], self._gpu.part_bytes
        for allocation in allocations:
            first, last = ((hulls[allocation.address][end] - allocation.address) // size for end in (0, -1))
            windows.append(_Window(allocation.address + first * size, allocation.parts[first : last + 1]))
        return windows

    def _to_share(self, windows: list[_Window]) -> list[_Window]:
        """If there are more than a shader can have, the smallest are copied into one for the launch."""
        windows, gpu = sorted(windows, key=lambda window: window.size), self._gpu
        own, shared_bytes = sum(len(window.parts) for window in windows), 0
        for count, window in enumerate([*windows, None]):
            if own + -(-shared_bytes // gpu.part_bytes) <= gpu.most_arrays:
                return windows[:count]
            if window:
                own, shared_bytes = own - len(window.parts), shared_bytes + window.size
        most = gpu.most_arrays * gpu.part_bytes
        raise MemoryError(
            f"on {gpu.name} one launch can reach at most {most:,} bytes; give it slices of the arrays"
        )

    def _pipeline(self, layout: Layout) -> _Pipeline:
        if layout not in self._pipelines:
            with compiling(), profiling.compilation(self._function), _refusing(self._function):
                text, arrays, shared_bytes = self.kernel.shader(layout)
                self._require_within(
                    shared_bytes, self._gpu.shared_bytes, "bytes of shared memory", "Use smaller tiles."
                )
                kinds = [
                    "storage" if x.is_written else "read-only-storage" for x in arrays for _ in range(x.parts)
                ]
                handle, bindings = self._gpu.compile(
                    text, ["uniform", "storage", "storage", *kinds], self.kernel.has_uncounted_loops
                )
                self._pipelines[layout] = _Pipeline(handle, bindings)
        return self._pipelines[layout]
