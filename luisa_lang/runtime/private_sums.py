"""Gives each CPU worker its own copy of the arrays that a kernel only adds to, and adds the copies up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from bytecode_frontend.values.kinds import i32
from lowering.ir.nodes import Region
from lowering.ir.types import Type
from luisa_lang.intrinsics.atomics import atomic_add
from luisa_lang.intrinsics.threads import dispatch_id
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.kernel import kernel
from luisa_lang.runtime.memory import Memory
from luisa_lang.types.structs import element_for

MAX_PRIVATE_BYTES = 1 << 27  # of all copies together; a stream keeps them for its next launch
_MIN_ADDITIONS = 1 << 13  # fewer take less time than a second launch
SPACING = 128  # so that no two workers share a cache line, or a pair that is fetched together


@kernel
def add_private_sums(target: Any, copies: Any, workers: Any) -> None:
    index, total = dispatch_id().x, target.element(0)
    for worker in range(workers):
        total += copies[worker, index]
        copies[worker, index] = 0
    if total != 0:  # the rest includes the gaps of a strided array
        atomic_add(target, index, total)


class PrivateSums:
    """Where the copies lie in each worker's `stride` bytes of scratch memory."""

    def __init__(self, command: Command, is_disjoint: bool, workers: int) -> None:
        program, (x, y, z) = command.bound.compiled.program, command.size
        self.workers, self.stride = workers, 0
        self.regions: set[Region] = set()
        self._copies: list[tuple[int, range, Type, int]] = []
        self._merges: tuple[int, list[Command]] = 0, []
        is_merge = command.bound.compiled.function is add_private_sums.function
        for at, array in (
            command.bound.arrays if is_disjoint and not (program.cooperation or is_merge) else ()
        ):
            region = program.inputs[at]
            if not isinstance(region, Region) or region not in program.accumulators:
                continue
            type, additions = program.accumulators[region]
            size = -(-len(array.span) // SPACING) * SPACING
            pays = x * y * z * additions >= max(_MIN_ADDITIONS, workers * size // type.size)
            if pays and 0 < workers * (self.stride + size) <= MAX_PRIVATE_BYTES:
                self.regions.add(region)
                self._copies.append((at, array.span, type, self.stride))
                self.stride += size

    def redirect(self, words: Sequence[Any], scratch: int) -> list[Any]:
        """The words of the first worker."""
        changed = list(words)
        for at, span, _, offset in self._copies:
            changed[at] += scratch + offset - span.start
        return changed

    def merges(self, scratch: int) -> list[Command]:
        """The commands that add the copies to their arrays, and clear the copies."""
        latest = self._merges  # another thread's stream may replace it
        if latest[0] != scratch:
            latest = self._merges = scratch, self._make_merges(scratch)
        return latest[1]

    def _make_merges(self, scratch: int) -> list[Command]:
        commands = []
        for _, span, type, offset in self._copies:
            element, count = element_for(np.dtype(type.code)), len(span) // type.size
            target: Buffer[Any] = Buffer(element, Memory(None, span.start), (count,), (type.size,))
            copies: Buffer[Any] = Buffer(
                element, Memory(None, scratch + offset), (self.workers, count), (self.stride, type.size)
            )
            commands.append(add_private_sums(target, copies, i32(self.workers)).dispatch(count))
            commands[-1].is_submitted = True
        return commands
