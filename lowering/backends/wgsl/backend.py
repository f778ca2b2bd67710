"""The WGSL back end."""

from collections.abc import Mapping
from dataclasses import dataclass

from lowering.analysis.facts import Facts
from lowering.backends.interface import Backend, Fetch
from lowering.backends.wgsl.capabilities import Capabilities
from lowering.backends.wgsl.kernel import WgslKernel
from lowering.ir.module import Triple
from lowering.ir.nodes import Region
from lowering.program import Program


@dataclass(frozen=True)
class WgslBackend(Backend[WgslKernel]):
    capabilities: Capabilities = Capabilities()

    can_launch = True

    def specialize(self, program: Program, facts: Facts, size: Triple, spans: Mapping[Region, int]) -> Facts:
        return facts._replace(lane_axis=program.lane_axis(size), aligned=frozenset(), unchanging=frozenset())

    def compile(self, program: Program, facts: Facts, simd_width: int | None, fetch: Fetch) -> WgslKernel:
        return WgslKernel(program, facts, self.capabilities)


BACKEND = WgslBackend()
