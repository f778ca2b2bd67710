"""Marks the loop of a `prange`, which is evaluated as any other. `lowering.host.outlining` does the rest."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.evaluator import Restart, by_cases, evaluator
from bytecode_frontend.evaluation.iteration import Counted
from bytecode_frontend.evaluation.leaf_shapes import options_of
from bytecode_frontend.evaluation.paths import PathEnded
from bytecode_frontend.evaluation.variables import UNBOUND, Choice, PartlyBound, Variable, binding_in
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import python_rules, pytrees
from bytecode_frontend.values.arithmetic import cast, ir_of, run_time
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.numbers import Number, kind_of
from lowering.backends.llvm.target import FAULT, HEADER, STATUS
from lowering.host.outlining import ParallelLoop
from lowering.ir import ops
from lowering.ir.nodes import Region, Site, Value, serials
from lowering.ir.types import I64
from luisa_lang.jit import heaps, numpy_numbers, ranges
from luisa_lang.jit.arrays.overlaps import extent
from luisa_lang.jit.arrays.values import Array
from luisa_lang.jit.complexes import parts
from luisa_lang.jit.native import machine
from luisa_lang.jit.planning import ENDED, Planner
from luisa_lang.jit.processors import Cpu, OnDevice
from luisa_lang.jit.scalars import is_scalar
from luisa_lang.jit.unit import ARRAY_STATEMENTS, LAUNCHES, host_address, learn, rules, unit, unsupported

runs_natively(__name__)


_LEAST_ELEMENTS = 256


@dataclass(eq=False, repr=False)
class Span(Counted):
    """A range whose loop may be parallel."""


@dataclass(eq=False, repr=False)
class Grid(Counted):
    """Likewise, for index tuples."""

    extents: tuple[tuple[Any, ...], ...] = ()


@dataclass(eq=False, repr=False)
class Walk(Symbolic):
    """What a generator gives, whose outermost loop may be parallel. Its last argument is `prange`."""

    generator: Callable[..., Iterator[Any]]
    args: tuple[Any, ...]

    advice = "Go through them with a `for` loop."

    def describe(self) -> str:
        return "the active cells of a field"


class Uses(NamedTuple):
    """Of the variables, by a loop's own code."""

    assigned: Mapping[Variable, Site]  # each with one such place
    loaded: Sequence[object]  # the values
    read_later: Collection[Variable]


def prange(*bounds: Any) -> Span:
    span = ranges.span_for(*bounds)
    return Span(span.start, span.stop, span.step, span.item)


def pndindex(*shape: Any) -> Grid:
    return ndrange(*(shape[0] if shape and isinstance(shape[0], tuple) else shape))


def ndrange(*extents: Any) -> Grid:
    grid = ranges.grid(*extents)
    bounds = tuple(extent if isinstance(extent, tuple) else (extent,) for extent in extents)
    return Grid(grid.start, grid.stop, grid.step, grid.item, extents=bounds)


@contextmanager
def marked(span: Span, uses: Uses) -> Iterator[Counted]:
    """Gives the iterable to go through. A variable with no value around the loop is an iteration's own."""
    assigned, loaded, read_later = uses
    state, subject, program = evaluator(), rules().subject, unit()
    site, learned = state.builder.site, state.restart_state.learned
    if not program.may_launch_loops:
        yield span
        return
    if state.handler and program.changes_callers_list:
        state.warn("this parallel loop runs serially, because it changes a list from outside it")
        yield span
        return
    if state.handler and subject.follows_python:
        raise unsupported("a way to catch the exceptions of a parallel loop")
    arrays = _arrays_in_reach()
    regions, strides, bounds = _layouts(arrays)
    for outer in program.open_loops if program.offload else ():
        learn((LAUNCHES, outer))
    loop, record = _new_loop(
        site,
        arrays=regions,
        extents=program.extents,
        is_strict=subject.follows_python,
    )
    views = [
        x.place.region for x in {id(x): x for x in pytrees.leaves(loaded) if isinstance(x, Array)}.values()
    ]
    count, planner = run_time(span._length_()), program.planners[-1]
    planner.viewed = {region for region in views if views.count(region) > 1}
    planner.assignments = {variable.name: at for variable, at in assigned.items()}
    private = [
        x for x in assigned if binding_in(state.paths.state, x).value is UNBOUND and x not in read_later
    ]
    carried = [variable for variable in assigned if variable not in private]
    heap = heaps.prepared(site, count)
    loop.most_levels = 1 if heap else loop.most_levels
    streams = learned["seeds", site]() if ("seeds", site) in learned else None
    for variable in carried:
        if (dtype := learned.get((site, variable.name))) is not None:
            state.paths.bind(variable, _converted(binding_in(state.paths.state, variable).value, dtype))

    def item(position: Any) -> Any:
        for variable in private:
            state.paths.bind(variable, UNBOUND)
        words = {variable.name: word for variable in carried if (word := _settled(variable, site))}
        loop.names, program.accesses, program.reshaped = [*words], [], set()
        operands = map(ir_of, (position, count, record, *bounds))
        iteration = Number(
            state.builder.emit(ops.PARALLEL, *operands, *words.values(), type=I64, attr=loop), int
        )
        program.stream = streams and streams(iteration)
        if heap:
            heap.iteration = iteration
        return span.at(iteration)

    program.parallel_loop, program.parallel_since, first_serial = loop, state.tick(), next(serials)
    try:
        with heaps.entered(heap, site):
            yield Counted(0, count, 1, item)
    except (Restart, PathEnded):
        raise
    except Exception:
        program.failed_loop = loop
        raise
    finally:
        program.parallel_loop = program.stream = None
        loop.strided = [None if region in program.reshaped else region for region in strides]
        if subject.follows_python and _hides_sharing(program.accesses, first_serial):
            loop.obstacle = "it chooses among arrays that it writes, and they may be one and the same"


def _layouts(arrays: Sequence[Array]) -> tuple[list[Region], list[Region], list[Any]]:
    """Their regions, one for each stride that may tell indices apart, and the operands for a mark."""
    regions: list[Region] = [array.place.region for array in arrays]
    alone = (array for array in arrays if array.is_dense and regions.count(array.place.region) == 1)
    strides = [(x.place.region, stride) for x in alone for stride in x.strides if isinstance(stride, Number)]
    bounds = (bound for array in arrays for bound in extent(array))
    return regions, [region for region, _ in strides], [*bounds, *(stride for _, stride in strides)]


@contextmanager
def speculative(source: Counted) -> Iterator[Counted]:
    """Marks a plain loop, without changing how it is evaluated. Nearly all such marks are dropped later."""
    state, program = evaluator(), unit()
    if not (program.may_launch_statements and rules().follows_python and kind_of(source.start) is int):
        yield source
        return
    with python_rules.suspended():
        (regions, strides, bounds), count = _layouts(_arrays_in_reach()), cast(source._length_(), int)
    details = {"step": source.step, "fresh": None if program.offload else program.new_regions}
    loop, record = _new_loop(
        state.builder.site,
        arrays=regions,
        extents=program.extents,
        is_strict=True,
        is_speculative=True,
        **details,
    )
    operands, linear_reads = [*map(ir_of, (count, record, *bounds, source.start))], program.linear_reads

    def item(position: Any) -> Any:
        state.builder.emit(ops.PARALLEL, ir_of(position), *operands, type=I64, attr=loop)
        return source.item(position)

    program.speculative_loops += 1
    try:
        yield replace(source, item=item)
    finally:
        program.speculative_loops -= 1
        is_by_axes = program.linear_reads == linear_reads
        loop.strided = [
            region if is_by_axes and region not in program.reshaped else None for region in strides
        ]


@contextmanager
def independent(
    shape: Sequence[Any], work: Any = None, is_coarse: bool = False
) -> Iterator[Callable[[Any], Any] | None]:
    """Gives the mark for the outermost loop of an array statement, if that may be parallel.

    `work` is about how many operations the loops do, if they have more loops inside them.
    """
    state, program = evaluator(), unit()
    sizes = shape if work is None else [work]
    least = _LEAST_ELEMENTS if not program.offload else machine.MAX_UNROLLED + 1
    is_small = all(type(size) is int for size in sizes) and math.prod(sizes) < least
    if not (shape and program.may_launch_statements) or is_small:
        yield None
        return
    if program.offload and len(program.open_loops) == 1:
        if program.open_loops[0] in program.single_stores:
            learn((ARRAY_STATEMENTS, program.open_loops[0]))
        state.restart_state.learned[ARRAY_STATEMENTS, program.open_loops[0]] = True
    levels = 1 + sum(not machine.is_unrolled(length) for length in shape[1:])
    details = {"most_levels": levels, "is_coarse": is_coarse, "has_estimate": work is not None}
    loop, record = _new_loop(state.builder.site, is_trusted=True, **details)
    operands = [*map(ir_of, (cast(shape[0], int), record, *([] if work is None else [cast(work, int)])))]

    def mark(position: Any) -> Any:
        return Number(state.builder.emit(ops.PARALLEL, ir_of(position), *operands, attr=loop), int)

    program.parallel_loop, program.parallel_since = loop, state.tick()
    try:
        yield mark
    finally:
        program.parallel_loop = None


def _new_loop(site: Site | None, **details: Any) -> tuple[ParallelLoop, Any]:
    """Also the address of its record."""
    program = unit()
    processor = OnDevice(program.offload) if program.offload else Cpu()
    loop = ParallelLoop(
        site, processor.launcher.symbol, (STATUS, FAULT), len(HEADER), resident=program.resident, **details
    )
    planner = Planner(rules().subject, loop, evaluator().options, processor)
    program.planners.append(planner)
    evaluator().journal.append(program.planners.pop)
    return loop, host_address(planner.record.ctypes.data, planner)


def ended() -> CompileError:
    return CompileError(*ENDED)


def _arrays_in_reach() -> list[Array]:
    state = evaluator()
    held = pytrees.reachable([binding.value for binding in state.paths.state.values()])
    given = unit().given if not any(callee.routine for callee in unit().active) else ()
    options = (option for value in (*held, *given) for option in options_of(value))
    return [*{id(x): x for x in options if isinstance(x, Array)}.values()]


def _settled(variable: Variable, site: Site | None) -> Value | None:
    """Each thread accumulates numbers of one type, whatever they start from. Gives one of its words."""
    state = evaluator()
    value = binding_in(state.paths.state, variable).value
    if isinstance(value, PartlyBound):
        return getattr(value.value, "ir", None)
    is_mixed = type(value) is Choice or isinstance(getattr(value, "is_weak", None), Number)
    if is_mixed and all(map(is_scalar, options_of(value))) and rules().follows_python:
        state.restart_state.learned[site, variable.name] = numpy_numbers.promoted(value)
        learn((site, variable.name, str(numpy_numbers.promoted(value))))
    number = value.tag if type(value) is Choice else parts(value)[0] if is_scalar(value) else None
    return number.ir if type(number) is Number else value.owner if isinstance(value, Array) else None


@by_cases
def _converted(number: Any, dtype: Any) -> Any:
    return numpy_numbers.as_class(number, dtype if isinstance(dtype, type) else dtype.type)


def _hides_sharing(accesses: Sequence[tuple[Array, bool]], first_serial: int) -> bool:
    """The dependence analysis takes an array that an iteration has chosen, as from a list, to be its own."""
    written = {origin for array, is_write in accesses if is_write for origin in array.origins}
    chosen = (x for x, _ in accesses if x.place.region.serial > first_serial and not x.place.region.is_owned)
    return any(x.origins & written and x.place.region not in unit().extents for x in chosen)
