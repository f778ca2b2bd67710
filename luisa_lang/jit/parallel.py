"""Marks the loop of a `prange`, which is evaluated as any other. `lowering.host.outlining` does the rest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.iteration import Counted
from bytecode_frontend.evaluation.variables import UNBOUND, Variable, binding_in
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import ir_of, run_time
from bytecode_frontend.values.numbers import Number
from lowering.backends.llvm.target import FAULT, HEADER, STATUS
from lowering.host.outlining import ParallelLoop
from lowering.ir import ops
from luisa_lang.jit import ranges
from luisa_lang.jit.arrays.elementwise import extent
from luisa_lang.jit.arrays.values import Array
from luisa_lang.jit.native.launching import launch
from luisa_lang.jit.planning import Planner
from luisa_lang.jit.unit import host_address, rules, unit

runs_natively(__name__)


@dataclass(eq=False, repr=False)
class Span(Counted):
    """A range whose loop may be parallel."""


def prange(*bounds: Any) -> Span:
    span = ranges.span_for(*bounds)
    return Span(span.start, span.stop, span.step, span.item)


def pndindex(*shape: Any) -> Span:
    return ndrange(*(shape[0] if shape and isinstance(shape[0], tuple) else shape))


def ndrange(*extents: Any) -> Span:
    grid = ranges.grid(*extents)
    return Span(grid.start, grid.stop, grid.step, grid.item)


@contextmanager
def marked(span: Span, assigned: Sequence[Variable]) -> Iterator[Counted]:
    """Gives the iterable to go through. A variable that has no value yet belongs to each iteration alone."""
    state, subject, program = evaluator(), rules().subject, unit()
    if not subject.is_parallel or program.parallel_loop:
        yield span
        return
    held = pytrees.leaves([binding.value for binding in state.paths.state.values()])
    arrays = [*{id(x): x for x in held if isinstance(x, Array)}.values()]
    bounds = [bound for array in arrays for bound in extent(array)]
    loop = ParallelLoop(
        state.builder.site, launch.symbol, (STATUS, FAULT), len(HEADER), [x.place.region for x in arrays]
    )
    planner = program.planners[state.builder.site] = Planner(subject.function, loop, state.options)
    count, record = run_time(span._length_()), host_address(planner.record.ctypes.data, planner)
    private = [variable for variable in assigned if binding_in(state.paths.state, variable).value is UNBOUND]

    def item(position: Any) -> Any:
        for variable in private:
            state.paths.bind(variable, UNBOUND)
        iteration = state.builder.emit(
            ops.PARALLEL, *map(ir_of, (position, count, record, *bounds)), attr=loop
        )
        return span.at(Number(iteration, int))

    program.parallel_loop, program.parallel_since = loop, state.tick()
    try:
        yield Counted(0, count, 1, item)
    finally:
        program.parallel_loop = None
