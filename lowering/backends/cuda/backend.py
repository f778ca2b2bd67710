"""The CUDA back end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lowering.analysis.facts import NO_FACTS, Facts
from lowering.backends.cuda import numba_adapter
from lowering.backends.cuda.errata import corrected_in_advance
from lowering.backends.cuda.kernel import MAX_ARGUMENT_WORDS, CudaKernel, index_in_grid
from lowering.backends.cuda.target import CudaTarget
from lowering.backends.exports import Export
from lowering.backends.interface import Backend, Fetch, LinkedCode
from lowering.backends.llvm.text import Operand
from lowering.backends.llvm.wrappers import (
    CANNOT_PRINT,
    ExportModule,
    ExportWrapper,
    Unshared,
    legend,
    linked_function,
    reports_faults,
)
from lowering.backends.simt import mapping
from lowering.ir.module import SIZE, THREAD, Triple
from lowering.ir.nodes import Loop, Region
from lowering.ir.types import I32
from lowering.program import Program

_SHARED_SUM_BYTES = 1 << 15


class _ExportedOnGpu(CudaTarget):
    def __init__(self, export: Export) -> None:
        super().__init__(export.program.options, NO_FACTS, numba_adapter.DEFAULT_CAPABILITY)
        self._has_status = reports_faults(export)
        if not export.is_kernel:
            self.spaces = {}  # its caller may pass the address of a local

    def polls(self, loop: Loop) -> bool:
        return self._has_status and super().polls(loop)


class _LinkedOnGpu(Unshared, CudaTarget):
    pass


@dataclass(frozen=True)
class CudaBackend(Backend[CudaKernel]):
    capability: tuple[int, int] = numba_adapter.DEFAULT_CAPABILITY
    is_bounded: bool = True
    """Whether the assembler knows the block's size, and so takes all the registers that this allows."""

    can_launch, format, export_refusals = True, "ptx", CANNOT_PRINT

    def specialize(self, program: Program, facts: Facts, size: Triple, spans: Mapping[Region, int]) -> Facts:
        return mapping.specialize(program, facts, size, spans, _SHARED_SUM_BYTES)

    def compile(self, program: Program, facts: Facts, simd_width: int | None, fetch: Fetch) -> CudaKernel:
        if (count := len(program.inputs)) > MAX_ARGUMENT_WORDS:
            cause = f"a CUDA kernel takes at most {MAX_ARGUMENT_WORDS} numbers, not {count}"
            raise ValueError(f"{cause}; use a buffer")
        return CudaKernel(program, facts, self.capability, self.is_bounded)

    def export(self, exports: Sequence[Export]) -> str:
        module, annotations = ExportModule(), {}
        for number, export in enumerate(exports, start=100):
            wrapper = ExportWrapper(export, _ExportedOnGpu(export), module)
            if export.is_kernel:
                annotations[f"!{number}"] = f'!{{{_kernel(wrapper)}, !"kernel", i32 1}}'
            else:
                wrapper.function()
        module.add(f"!nvvm.annotations = !{{{', '.join(annotations)}}}")
        for name, annotation in annotations.items():
            module.add(f"{name} = {annotation}")
        fast_math = all(export.program.options.fast_math for export in exports)
        return legend(exports, "//") + numba_adapter.ptx(str(module), fast_math)

    def link(self, program: Program) -> LinkedCode:
        target = _LinkedOnGpu(program.options, NO_FACTS, self.capability)
        target.spaces = {}  # the record is a local of the caller
        name, text = linked_function(program, program.lower(NO_FACTS), target)
        return LinkedCode(name, corrected_in_advance(text))


BACKEND = CudaBackend()


def _kernel(wrapper: ExportWrapper) -> str:
    """Emit an exported kernel, and give it as an annotation refers to it."""
    out = wrapper.out
    for axis, thread, size in zip("xyz", THREAD, SIZE, strict=True):
        position = index_in_grid(out, axis)[0]
        limit = Operand(wrapper.ambient[size], I32)
        out.proceed_if(out.compare("sgt", limit, limit.like(0)), "%done")
        out.proceed_if(out.compare("ult", position, limit), "%done")
        wrapper.ambient[thread] = position.name
    wrapper.call()
    out.goto("%done")
    out.start("%done")
    out.do("ret void")
    wrapper.finish("void")
    return f"void ({', '.join(map(wrapper.emitter.type_of, wrapper.passed))})* @{wrapper.export.name}"
