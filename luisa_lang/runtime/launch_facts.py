"""Reads from a launch's size and arguments what the compiler can use."""

import math
from collections.abc import Sequence
from typing import Any

from lowering.analysis.facts import ALIGNMENT, Facts, is_large, most_lanes
from lowering.backends.cpu.widths import few_threads
from lowering.backends.cuda import block_sums
from lowering.ir.nodes import Triple
from lowering.program import Program
from luisa_lang.runtime.buffer import Buffer

Placed = tuple[int, Buffer[Any]]
"""An array, and the position of its first word."""


def launch_facts(program: Program, size: Triple, words: Sequence[Any], arrays: Sequence[Placed]) -> Facts:
    """`private` is as a GPU wants it. A CPU's depends on its workers."""
    inputs, is_disjoint = program.inputs, _is_disjoint(program, arrays)
    # An array's words are its address, its shape, and the strides that are not compiled in.
    offsets = [n for at, array in arrays for n in (at, *range(at + 1 + array.ndim, at + len(array.words)))]
    is_aligned = not any(words[n] % ALIGNMENT for n in offsets)
    small = {
        inputs[at] for at, a in arrays if a.span.start == words[at] and len(a.span) <= block_sums.MAX_BYTES
    }
    summed = [region for region in program.accumulators if is_disjoint and is_large(size) and region in small]
    return program.prove(size, words)._replace(
        is_disjoint=is_disjoint,
        unchanging=program.unwritten if is_disjoint else frozenset(),
        aligned=frozenset(inputs[n] for n in offsets if is_aligned),
        is_large=is_large(size),
        most_lanes=1 if program.options.is_coarse and math.prod(size) < few_threads() else most_lanes(size),
        private=frozenset(summed[: block_sums.MAX_ARRAYS]),
    )


def _is_disjoint(program: Program, arrays: Sequence[Placed]) -> bool:
    spans = ((a.span.start, a.span.stop, program.inputs[at] in program.written) for at, a in arrays if a.span)
    end = end_of_written = 0
    for start, stop, is_written in sorted(spans):
        if start < (end if is_written else end_of_written):
            return False
        end, end_of_written = max(end, stop), max(end_of_written, stop * is_written)
    return True
