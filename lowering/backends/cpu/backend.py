"""The CPU back end."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from lowering.analysis.facts import NO_FACTS, Facts, most_lanes
from lowering.backends.cpu.kernel import CpuKernel
from lowering.backends.cpu.target import CpuTarget
from lowering.backends.cpu.widths import few_threads, loops_part_ways
from lowering.backends.exports import Export
from lowering.backends.interface import Backend, Fetch, LinkedCode
from lowering.backends.llvm.target import WORD
from lowering.backends.llvm.text import Operand, Writer, constant
from lowering.backends.llvm.wrappers import (
    CANNOT_PRINT,
    ExportModule,
    ExportWrapper,
    Unshared,
    legend,
    linked_function,
)
from lowering.backends.math import expansions
from lowering.ir.module import SIMD_WIDTHS, SIZE, THREAD, Triple
from lowering.ir.nodes import Loop, Region
from lowering.ir.types import I32
from lowering.passes.pipeline import MachineNeeds
from lowering.program import Program


class _Exported(CpuTarget):
    def polls(self, loop: Loop) -> bool:
        return False  # there is one thread, and no Ctrl-C to watch for


class _Linked(Unshared, CpuTarget):
    pass


class CpuBackend(Backend[CpuKernel]):
    can_launch, format, export_refusals = True, "llvm", CANNOT_PRINT

    def specialize(self, program: Program, facts: Facts, size: Triple, spans: Mapping[Region, int]) -> Facts:
        has_few_threads = (program.options.is_coarse or program.resources) and math.prod(size) < few_threads()
        facts = facts._replace(lane_axis=program.lane_axis(size))
        return facts._replace(
            aligned=facts.aligned if program.adds_floats else frozenset(),  # nothing else gains from it
            most_lanes=1 if has_few_threads else most_lanes(facts.interchanged(size)),
        )

    def compile(self, program: Program, facts: Facts, simd_width: int | None, fetch: Fetch) -> CpuKernel:
        if simd_width is not None and simd_width not in SIMD_WIDTHS:
            raise ValueError(
                f"lc.settings.simd_width must be None or one of {SIMD_WIDTHS}, not {simd_width!r}"
            )
        # Each access to a heap is a gather. That pays for scratch arrays, but not for text and containers.
        if program.resources and loops_part_ways(program.inlined):
            facts = facts._replace(most_lanes=1)
        return CpuKernel(program, facts, simd_width, fetch)

    def export(self, exports: Sequence[Export]) -> str:
        module = ExportModule()
        for export in exports:
            wrapper = ExportWrapper(export, _Exported(export.program.options, NO_FACTS, 1), module)
            _serial_kernel(wrapper) if export.is_kernel else wrapper.function()
        return legend(exports, ";") + str(module)

    def link(self, program: Program) -> LinkedCode:
        entry = program.lower(NO_FACTS, MachineNeeds(expansions(False)))
        return linked_function(program, entry, _Linked(program.options, NO_FACTS, 1))


BACKEND = CpuBackend()


def _serial_kernel(wrapper: ExportWrapper) -> None:
    """Runs the threads one after another, and returns false at the first fault."""
    out, ambient = wrapper.out, wrapper.ambient
    for parameter in wrapper.export.parameters:
        if parameter.is_copied:
            size, original = parameter.type.size, ambient[parameter.source]
            copy = ambient[parameter.source] = out.allocate(f"i8, i32 {size}", WORD)
            out.call("llvm.memcpy.p0.p0.i64", "void", f"ptr {copy}", f"ptr {original}", f"i64 {size}", "i1 0")
    with ExitStack() as loops:
        for thread, size_input in zip(THREAD[::-1], SIZE[::-1], strict=True):
            ambient[thread] = loops.enter_context(_counting(out, ambient[size_input]))
        out.proceed_if(wrapper.call()[0], "%faulted")
    out.do("ret i1 true")
    out.start("%faulted")
    out.do("ret i1 false")
    wrapper.finish("zeroext i1")


@contextmanager
def _counting(out: Writer, limit: str) -> Iterator[str]:
    counter, top, done = out.variable(I32), out.fresh("top"), out.fresh("done")
    out.set(counter, constant(I32, 0))
    out.goto(top)
    out.start(top)
    index = out.get(counter)
    out.proceed_if(out.compare("slt", index, Operand(limit, I32)), done)
    yield index.name
    out.set(counter, out.binary("add", index, index.like(1)))
    out.goto(top)
    out.start(done)
