"""Runs an `@lc.jit` function: the host interprets what lies around its loops, and launches those."""

from __future__ import annotations

import itertools
import math
import operator
import warnings
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np

from bytecode_frontend.decoding.decoder import Operation
from bytecode_frontend.decoding.structure import SourceLoop, Target, loops_in, structure
from bytecode_frontend.errors import CompileError, KernelWarning
from bytecode_frontend.interpreter import Interpreter
from lowering.ir.module import Options
from luisa_lang.dropin.launching import Launches, ParallelLoop
from luisa_lang.dropin.numba_rules import NumbaTypes, with_numba_types
from luisa_lang.dropin.numpy_rules import NumpyRules
from luisa_lang.dropin.placement import CPU, Placement, touch
from luisa_lang.dropin.refusals import HOST_LOOPS, NeedsHost
from luisa_lang.dropin.serial import SerialLoop
from luisa_lang.dropin.sources import Source, length_hint, source_for
from luisa_lang.jit.ranges import ndrange, prange

_MARKERS = (prange, ndrange, numba.pndindex)
_MAX_INTERPRETED_ITEMS = 64
_MAX_QUIET_COMPREHENSION = 1000
_MAX_REFUSALS = 64
_PASSES_ON_TRIAL = 100
_LIGHT_WORK = 1 << 22  # operations before any are optimised away: about a launch's time


class Subject:
    """A decorated function, and what has been found out about its loops."""

    def __init__(
        self,
        function: FunctionType,
        options: Options,
        is_parallel: bool,
        has_host_loops: bool,
        rules: type[NumpyRules],
    ) -> None:
        self.function, self.options, self.rules = function, options, rules
        self.is_parallel, self.has_host_loops = is_parallel, has_host_loops
        self.loops: dict[SourceLoop, _Plan] = {}

    def has_parallel_loop(self, callers: tuple[Subject, ...] = ()) -> bool:
        function = self.function
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        operations = _operations(structure(function.__code__, True).body)
        return self not in callers and self.mentions_parallel(operations, cells, (*callers, self))

    def mentions_parallel(
        self, operations: list[Operation], variables: dict[str, Any], callers: tuple[Subject, ...] = ()
    ) -> bool:
        """If this misses one, it runs as a serial loop."""
        value: Any = None
        for name, arg, _ in operations:
            if name == "load_attribute":
                value = vars(value).get(arg) if hasattr(value, "__dict__") else None
            elif name in ("load_global", "load_local", "load_cell"):
                value = self.function.__globals__.get(arg) if name == "load_global" else variables.get(arg)
                value = _contents(value) if type(value) is CellType else value
            else:
                continue
            if self.is_parallel and any(value is marker for marker in _MARKERS):
                return True
            if isinstance(value, Hosted) and value.subject.has_parallel_loop(callers):
                return True
        return False


def _contents(cell: CellType) -> Any:
    return None if cell == CellType() else cell.cell_contents


def _operations(nodes: Any) -> list[Operation]:
    found: list[Operation] = []
    for node in nodes:
        found += (
            [node]
            if isinstance(node, Operation)
            else _operations(getattr(node, "body", getattr(node, "arm", ())))
        )
    return found


class Hosted:
    """A callable that runs within its caller's placement."""

    subject: Subject

    def run(self, placement: Placement, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


class _Grid(NamedTuple):
    """What a call of a marker, or of another maker of index tuples, has given."""

    made: object
    ranges: list[range]
    is_parallel: bool
    is_flat: bool = False


def _grid_for(function: Any, args: list[Any], made: Any) -> _Grid | None:
    if function is prange:
        return _Grid(made, [made], True, is_flat=True)
    if function is np.ndindex or function is numba.pndindex:
        shape = args[0] if args and isinstance(args[0], tuple) else args
        return _Grid(made, [*map(range, shape)], function is not np.ndindex)
    if function is itertools.product and all(type(arg) is range for arg in args):
        return _Grid(made, args, False)
    return None


class _Plan:
    def __init__(self, host: Host, node: SourceLoop) -> None:
        subject, inner = host.subject, [*loops_in(node.body)]
        arguments = subject.function, node, len(host.stack), subject.options, subject.rules
        self.serial, self.parallel = SerialLoop(*arguments), ParallelLoop(*arguments)
        nested = {id(op) for loop in inner for op in loop.operations}
        own = [op for op in node.operations if id(op) not in nested]
        self.has_inner = bool(inner)
        self.has_parallel = subject.mentions_parallel(node.operations, host.locals)
        self.appends = bool(inner) and any(op[:2] == ("load_attribute", "append") for op in own)
        self.light_sizes: object = None  # the arrays' shapes and the integers with which it last did little
        self.refusals: dict[object, NeedsHost] = {}  # by the shapes of the arrays


class Host(Interpreter):
    def __init__(self, subject: Subject, placement: Placement) -> None:
        super().__init__(subject.function)
        self.subject, self._placement = subject, placement
        self._grid: _Grid | None = None  # of the latest call
        self._most_work = 0.0  # of a parallel loop, in the current loop around them
        self._launches: Launches = {}
        if placement.compute:
            self.compute = placement.compute  # type: ignore[method-assign]
        if subject.rules is NumbaTypes:  # wrapping its own method would make a cycle, which holds its arrays
            self.compute = with_numba_types(placement.compute or operator.call)  # type: ignore[method-assign]

    def invoke(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        if isinstance(function, Hosted):
            self._most_work = math.inf
            return function.run(self._placement, tuple(args), keywords)
        if type(function) is FunctionType and function.__code__.co_varnames[:1] == (".0",):
            self._comprehend(*args)
        is_marker = any(function is marker for marker in _MARKERS)  # they look at no array
        result = function(*args, **keywords) if is_marker else super().invoke(function, args, keywords)
        if function is np.zeros and self.subject.is_parallel:
            touch(result)
        self._grid = None if keywords else _grid_for(function, args, result)
        return result

    def loop(self, node: SourceLoop) -> Target | None:
        if (plan := self.subject.loops.get(node)) is None:
            plan = self.subject.loops[node] = _Plan(self, node)
        if node.exhausted is None:
            return self._serial(plan, node, None)
        iterable, below = self.stack[-node.iterable_depth], self.stack[: -node.iterable_depth]
        if any(type(value) in (list, set, dict) for value in below) and _is_comprehension(node):
            self._comprehend(iterable)
            return super().loop(node)
        shared = {*map(id, self.locals.values())} if hasattr(iterable, "__next__") else set()
        grid = _Grid(iterable, iterable.ranges, True) if isinstance(iterable, ndrange) else self._grid
        if grid and grid.made is iterable and id(iterable) not in shared:
            if not all(grid.ranges) or self._runs_in_parallel(plan, grid):
                return self.run(node.exhausted)
            iterable = (
                iterable if grid.is_flat else ndrange(*((r.start, r.stop, r.step) for r in grid.ranges))
            )
        if type(iterable) is range and not iterable:
            return self.run(node.exhausted)
        if source := source_for(iterable, shared):
            return self._serial(plan, node, source)
        count = length_hint(iterable)
        if plan.has_parallel or (count is not None and count <= _MAX_INTERPRETED_ITEMS):
            return super().loop(node)
        cause = f"a loop over this {type(iterable).__name__} cannot be compiled"
        if plan.has_inner or self.subject.has_host_loops:
            return self._interpret(node, cause)
        raise CompileError(
            cause, "Loop over a range or an array, directly or through enumerate, zip or reversed."
        )

    def _runs_in_parallel(self, plan: _Plan, grid: _Grid) -> bool:
        is_wanted = grid.is_parallel and self.subject.is_parallel and bool(grid.ranges)
        run = plan.parallel.run
        work = run(self, grid.ranges, grid.is_flat, self._placement, self._launches) if is_wanted else None
        self._most_work = max(self._most_work, math.inf if work is None else work)
        return work is not None

    def _serial(self, plan: _Plan, node: SourceLoop, source: Source | None) -> Target | None:
        if plan.has_parallel:
            return self._around_parallel(plan, node, source)
        if plan.appends:
            return self._interpret(node, "a compiled loop cannot append to a list")
        if not (refusal := plan.refusals.get(self._shapes()) if plan.refusals else None):
            try:
                run = plan.serial.prepare(self, source, self._placement)
            except NeedsHost as error:
                is_in_callee = error.site is not None and error.site.caller is not None
                if not (self.subject.has_host_loops or plan.has_inner or is_in_callee):
                    raise
                if len(plan.refusals) >= _MAX_REFUSALS:
                    plan.refusals.clear()
                refusal = plan.refusals[self._shapes()] = error.with_traceback(None)
            else:
                return run()
        return self._interpret(node, refusal.cause)

    def _around_parallel(self, plan: _Plan, node: SourceLoop, source: Source | None) -> Target | None:
        """If many passes each do less than it costs to launch them, the rest become one serial loop."""
        if source is not None and source[0] != "range":
            return super().loop(node)
        sizes = self._shapes(), *(value for value in map(self.held, self.locals) if type(value) is int)
        trial = 0 if sizes == plan.light_sizes else _PASSES_ON_TRIAL
        items, outer_work, self._most_work = range(*source[1:]) if source else None, self._most_work, 0
        first_work = 0.0
        try:
            for done in itertools.count() if items is None else range(len(items)):
                first_work = self._most_work if done <= 1 else first_work
                if (
                    done == trial
                    and self._most_work <= min(first_work, _LIGHT_WORK)
                    and self._placement.device is CPU
                ):
                    with suppress(CompileError):
                        rest = None if items is None else source_for(items[done:], set())
                        run, plan.light_sizes = plan.serial.prepare(self, rest, self._placement), sizes
                        break
                self.stack += () if items is None else [items[done]]
                if (target := self.run(node.body)) != node.latch:
                    return target
            else:
                return self.run(node.exhausted or ())
            return run()
        finally:
            self._most_work = max(outer_work, self._most_work)

    def _shapes(self) -> object:
        return tuple(value.shape for value in map(self.held, self.locals) if isinstance(value, np.ndarray))

    def _interpret(self, node: SourceLoop, cause: str) -> Target | None:
        self._warn(f"this loop is interpreted, and only those inside it are compiled: {cause}")
        return super().loop(node)

    def _comprehend(self, iterable: object) -> None:
        if (length_hint(iterable) or 0) > _MAX_QUIET_COMPREHENSION:
            self._warn("this comprehension is interpreted; a `for` loop over an array would be compiled")

    def _warn(self, text: str) -> None:
        if not self.subject.has_host_loops:
            text, (file, _, line, *_) = f"{text}. If that is meant, use {HOST_LOOPS}", self.position
            registry = self.function.__globals__.setdefault("__warningregistry__", {})
            warnings.warn_explicit(text, KernelWarning, file, line, registry=registry)


def _is_comprehension(node: SourceLoop) -> bool:
    """Some versions of Python make it a loop of the function itself."""
    return any(op.name == "grow" and op.arg[2] > 1 for op in node.operations)
