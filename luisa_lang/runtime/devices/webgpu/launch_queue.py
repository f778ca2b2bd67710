"""Serves the compiled host code of `@lc.jit`.

WebGPU has no memory that both sides can use. So a shared block has a copy on each side. It goes to the GPU
when a kernel first uses it, and comes back when the host takes the arrays over.
"""

from __future__ import annotations

import bisect
import ctypes
import functools
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from bytecode_frontend.errors import CompileError
from lowering.analysis.facts import Facts
from lowering.backends.llvm.target import HEADER, WORD
from lowering.ir.module import SIZE, Triple
from luisa_lang.runtime import reports
from luisa_lang.runtime.compiled import Compiled
from luisa_lang.runtime.devices.webgpu.bindings import Control, LoadedKernel, load
from luisa_lang.runtime.devices.webgpu.memory import ALIGNMENT, FIRST_ADDRESS, WebGpuSpace
from luisa_lang.runtime.launch_queue import LaunchQueue, OnlyForHost, QueueWords
from luisa_lang.runtime.memory import Memory

_WORD, _INT = ctypes.c_size_t, ctypes.c_int
_SIZE_AT = HEADER.index(SIZE[0])
_ONE_GRID = (1 << 31,) * 3 + (1,) * 3  # a loaded kernel divides its dispatch itself


class _Block:
    def __init__(self, size: int) -> None:
        self.storage = np.empty(size + ALIGNMENT, np.uint8)
        self.address, self.size = -(-self.storage.ctypes.data // ALIGNMENT) * ALIGNMENT, size
        self.copy: Memory | None = None


class WebGpuQueue(LaunchQueue):
    def __init__(self, space: WebGpuSpace) -> None:
        self._space, self._control = space, Control(space)
        self._kernels = weakref.WeakValueDictionary[int, LoadedKernel]()
        self._blocks = weakref.WeakValueDictionary[int, _Block]()
        self._starts: list[int] = []
        self._on_gpu = weakref.WeakKeyDictionary[_Block, bool]()  # each with whether it has changed there
        self._results, self._result_bytes = _Block(0), 0
        self._error: BaseException | None = None  # raised under a C function, and kept for `finish`
        self._fault, self._hand_over = ctypes.create_string_buffer(reports.FAULT_BYTES), _WORD()
        self._functions = [
            ctypes.CFUNCTYPE(_INT, *types)(functools.partial(self._called, method))
            for method, types in (
                (self._launch, (_WORD, *[_INT] * 7, _WORD, _WORD, _WORD)),
                (self._synchronize, (_WORD,)),
                (self._ask, (_WORD, _INT, _WORD)),
                (lambda *args: self.copy(*args[:3]), (_WORD,) * 4),
                (self._to_host, ()),
            )
        ]
        *functions, self._to_host_at = (ctypes.cast(x, ctypes.c_void_p).value or 0 for x in self._functions)
        fault, hand_over = map(ctypes.addressof, (self._fault, self._hand_over))
        self.words = QueueWords._make([*functions, 0, 0, 0, fault, hand_over])

    def _called(self, method: Callable[..., None], *args: int) -> int:
        """An error counts as a fault, so that the program's next wait calls `finish`."""
        try:
            method(*args)
        except BaseException as error:
            self._error, self._fault[0] = self._error or error, b"\1"
        return 0

    def current(self) -> AbstractContextManager[object]:
        return nullcontext()

    def load(self, compiled: Compiled, facts: Facts, size: Triple) -> tuple[Sequence[int], str]:
        try:
            facts = self._space.gpu.backend.specialize(compiled.program, facts, size, {})
            loaded = load(self._space, compiled, facts)
        except CompileError as error:
            raise OnlyForHost(error.cause) from None
        self._kernels[id(loaded)] = loaded
        return (id(loaded), *_ONE_GRID), loaded.kernel.describe()

    def _launch(self, handle: int, *rest: int) -> None:
        loaded = self._kernels[handle]
        given = ctypes.string_at(_WORD.from_address(rest[-2] + WORD).value, loaded.word_bytes)
        words = np.frombuffer(given, np.int64).copy()
        x, y, z = words[_SIZE_AT : _SIZE_AT + 3].tolist()
        for region, at in loaded.kernel.regions.items():
            if at < len(words) and (block := self._block_at(int(words[at]))):
                words[at] += self._to_gpu(block, region in loaded.written)
                if block is self._results:
                    self._result_bytes = min(
                        x * y * z * WORD * loaded.kernel.count_accesses(region), block.size
                    )
        loaded.launch(self._control, words.tobytes(), {}, (x, y, z))

    def _synchronize(self, _: int = 0) -> None:
        if fault := self._control.take_fault():
            self._fault.raw = fault
        if size := self._result_bytes:
            self._space.transfer(
                self._results.address, self._results.address + self._shift(self._results), size
            )
            self._result_bytes = 0

    def _ask(self, answer: int, _: int, address: int) -> None:
        _INT.from_address(answer).value = self.is_shared(address)

    def finish(self) -> None:
        self._synchronize()
        self._to_host()
        error, fault = self._error, self._fault.raw
        self._error, self._fault.raw = None, bytes(len(fault))
        if error or any(fault[:WORD]):
            raise error or reports.program_fault(reports.read(fault))

    # Blocks

    def allocate(self, size: int) -> tuple[object, int]:
        return (block := self._new_block(size)), block.address

    def _new_block(self, size: int) -> _Block:
        block = _Block(size)
        if len(self._starts) > 2 * len(self._blocks):
            self._starts = sorted(self._blocks)
        bisect.insort(self._starts, block.address)
        self._blocks[block.address] = block
        if self._hand_over:  # the host will not write it before it takes over
            self._on_gpu[block] = False
        return block

    def allocate_results(self, size: int) -> tuple[object, int]:
        self._results = self._new_block(size)
        return self._results, self._results.address

    def _block_at(self, address: int) -> _Block | None:
        """A block that has been freed may have begun inside one that is alive."""
        for before in reversed(range(bisect.bisect(self._starts, address))):
            if block := self._blocks.get(self._starts[before]):
                return block if address <= block.address + block.size else None
            del self._starts[before]
        return None

    def _shift(self, block: _Block) -> int:
        """From the block to its copy."""
        block.copy = block.copy or self._space.allocate(block.size)
        return block.copy.address - block.address

    def _to_gpu(self, block: _Block, will_change: bool) -> int:
        """Gives its shift."""
        if block is not self._results:
            if block not in self._on_gpu:
                self._space.transfer(block.address + self._shift(block), block.address, block.size)
            self._on_gpu[block] = will_change or self._on_gpu.get(block, False)
            self._hand_over.value = self._to_host_at
        return self._shift(block)

    def _to_host(self) -> None:
        for block, has_changed in [*self._on_gpu.items()]:
            if has_changed:
                self._space.transfer(block.address, block.address + self._shift(block), block.size)
        self._on_gpu.clear()
        self._hand_over.value = 0

    note_host_use = _to_host

    def is_shared(self, address: int) -> bool:
        return self._block_at(address) is not None

    def can_reach(self, address: int) -> bool:
        return address >= FIRST_ADDRESS or self.is_shared(address)

    def for_kernels(self, address: int) -> int:
        if (block := self._block_at(address)) is None:
            return address
        if block not in self._on_gpu:
            self._space.transfer(block.address + self._shift(block), block.address, block.size)
        return address + self._shift(block)

    def copy(self, destination: int, source: int, size: int) -> None:
        if size and (block := self._block_at(source)) and self._on_gpu.get(block):
            source += self._shift(block)
        if size and (block := self._block_at(destination)) and block in self._on_gpu:
            destination += self._to_gpu(block, will_change=True)
        if max(destination, source) < FIRST_ADDRESS:
            ctypes.memmove(destination, source, size)
        else:
            self._space.transfer(destination, source, size)


queue_for = functools.cache(WebGpuQueue)
