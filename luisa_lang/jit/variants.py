"""The kernels of one parallel loop. They differ in their levels, and in what the launch's numbers allow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import FunctionType
from typing import Any, NamedTuple

from bytecode_frontend.evaluation.finishing import finish
from bytecode_frontend.instantiate import Instance
from bytecode_frontend.values.deferred import Formulas
from lowering.analysis.loops import counted_loop, is_innermost
from lowering.analysis.proofs import Prover
from lowering.host.kernels import LoopBody
from lowering.host.scratch import MAX_FIXED_BYTES, PlaceOnStack, allocations, size_of
from lowering.ir.module import Module, Options, Triple
from lowering.ir.nodes import Input, Loop, Region
from lowering.ir.rewriter import Rewriter
from lowering.ir.traversal import walk
from lowering.ir.types import I32, I64
from luisa_lang.runtime.compiled import Compiled

NARROW = (0, I32.max)
MIN_LANES = 16
"""A loop with fewer iterations is not worth vectorising."""


class Key(NamedTuple):
    depth: int
    is_disjoint: bool
    narrow: tuple[int, ...]  # the inputs that have 32 bits
    is_swapped: bool = False  # see `LoopBody.kernel`


class Variants:
    """Those with one key."""

    def __init__(self, function: FunctionType, body: LoopBody, key: Key, options: Options) -> None:
        kernel = finish(body.kernel(key.depth, key.is_disjoint, key.is_swapped), {}, options.checked)
        rewriter, self.inputs = Rewriter(kernel), list[Input | Region](body.inputs)
        for at in key.narrow:
            old, self.inputs[at] = self.inputs[at], Input(I32, "", NARROW)
            rewriter.values[old] = rewriter.builder.convert(self.inputs[at], I64)  # type: ignore[index, arg-type]
        self._strides = [(region, self.inputs[body.inputs.index(stride)]) for region, stride in body.strides]
        self._regions = body.regions
        self._kernel, self._function, self._options = rewriter.run(), function, options
        self._compiled: dict[object, Compiled] = {}
        loops = (node for node in walk(self._kernel.body) if isinstance(node, Loop) and is_innermost(node))
        self._innermost = [*map(counted_loop, loops)]

    @cached_property
    def _prover(self) -> Prover:
        bounds = [x for loop in self._innermost if loop for x in (loop.start, loop.limit)]
        return Prover(self._kernel, self._options.block, [*map(size_of, allocations(self._kernel)), *bounds])

    @property
    def deciding_inputs(self) -> list[int]:
        """Those that bound the sizes of its arrays."""
        is_needed = bool(allocations(self._kernel))
        return [at for at, x in enumerate(self.inputs) if is_needed and x in self._prover.inputs]

    def compiled(self, size: Triple, numbers: Sequence[Any], is_exact: bool) -> Compiled:
        """Unless `is_exact`, it must be right for other numbers too."""
        for region in self._regions:  # which other loops' kernels have too
            region.strides = [stride for owner, stride in self._strides if owner is region]  # type: ignore[misc]
        given = {x: (n, n) for x, n in zip(self.inputs, numbers, strict=True) if x in self._prover.inputs}
        ranges = self._prover.intervals(size, {x: n for x, n in given.items() if x.type.is_integer})
        most = {node: ranges.of(size_of(node))[1] for node in allocations(self._kernel) if is_exact}
        bounds = {node: 1 << (int(n) - 1).bit_length() for node, n in most.items() if n <= MAX_FIXED_BYTES}
        lengths = (loop and ranges.of(loop.limit)[1] - ranges.of(loop.start)[1] for loop in self._innermost)
        return self._with(bounds, all(n is None or n >= MIN_LANES for n in lengths))

    def _with(self, bounds: Mapping[Any, int], has_long_loops: bool) -> Compiled:
        if (key := (*bounds.items(), has_long_loops)) not in self._compiled:
            kernel = PlaceOnStack(self._kernel, bounds).run() if bounds else self._kernel
            module = Module(kernel, self.inputs, replace(self._options, has_long_loops=has_long_loops))
            self._compiled[key] = Compiled(
                self._function, Instance(module, [], Formulas(), [], None), may_race=True
            )
        return self._compiled[key]
