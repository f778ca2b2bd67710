"""Reads from a launch's size and arguments what the compiler can use."""

from collections.abc import Sequence
from typing import Any

from lowering.analysis.facts import ALIGNMENT, Facts
from lowering.backends.interface import Backend, KernelCode
from lowering.ir.module import Triple
from lowering.ir.nodes import Region
from lowering.program import Program
from luisa_lang.runtime.buffer import Buffer

Placed = tuple[int, Buffer[Any]]
"""An array, and the position of its first word."""


def launch_facts(program: Program, size: Triple, words: Sequence[Any], arrays: Sequence[Placed]) -> Facts:
    """The facts that every back end can use. Each adds its own in `Backend.specialize`."""
    inputs, is_disjoint = program.inputs, _is_disjoint(program, arrays)
    # An array's words are its address, its shape, and the strides that are not compiled in.
    offsets = [n for at, array in arrays for n in (at, *range(at + 1 + array.ndim, at + len(array.words)))]
    is_aligned = not any(words[n] % ALIGNMENT for n in offsets)
    return program.prove(size, words)._replace(
        is_disjoint=is_disjoint,
        unchanging=program.unwritten if is_disjoint else frozenset(),
        aligned=frozenset(inputs[n] for n in offsets if is_aligned),
    )


def facts_for(
    backend: Backend[KernelCode], program: Program, facts: Facts, size: Triple, arrays: Sequence[Placed]
) -> Facts:
    placed = ((program.inputs[at], array) for at, array in arrays if array.span.start == array.words[0])
    spans = {region: len(array.span) for region, array in placed if isinstance(region, Region)}
    return backend.specialize(program, facts, size, spans)


def _is_disjoint(program: Program, arrays: Sequence[Placed]) -> bool:
    spans = ((a.span.start, a.span.stop, program.inputs[at] in program.written) for at, a in arrays if a.span)
    end = end_of_written = 0
    for start, stop, is_written in sorted(spans):
        if start < (end if is_written else end_of_written):
            return False
        end, end_of_written = max(end, stop), max(end_of_written, stop * is_written)
    return True
