"""The WGSL back end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

from lowering.analysis.facts import Facts
from lowering.backends.exports import Export
from lowering.backends.interface import Backend, Fetch
from lowering.backends.simt import mapping
from lowering.backends.wgsl.capabilities import Capabilities
from lowering.backends.wgsl.export import module
from lowering.backends.wgsl.kernel import WgslKernel
from lowering.ir.module import SideEffect, Triple
from lowering.ir.nodes import Region
from lowering.program import Program

_SHARED_SUM_BYTES = 1 << 14  # every GPU has so many


@dataclass(frozen=True)
class WgslBackend(Backend[WgslKernel]):
    capabilities: Capabilities

    can_launch, format = True, "wgsl"
    export_refusals = MappingProxyType(
        {
            SideEffect.PRINTS: (
                "exported WGSL cannot print, as it is Python that formats the text",
                'Remove the print, or export with backend="cpp".',
            )
        }
    )

    def specialize(self, program: Program, facts: Facts, size: Triple, spans: Mapping[Region, int]) -> Facts:
        return mapping.specialize(
            program, facts._replace(unchanging=frozenset()), size, spans, _SHARED_SUM_BYTES
        )

    def compile(self, program: Program, facts: Facts, simd_width: int | None, fetch: Fetch) -> WgslKernel:
        return WgslKernel(program, facts, self.capabilities)

    def check(self, export: Export) -> None:
        super().check(export)
        module([export])

    def export(self, exports: Sequence[Export]) -> str:
        return module(exports)


BACKEND = WgslBackend(Capabilities(has_f64=True, has_wide_atomics=True, has_warps=True, fuses=True))
