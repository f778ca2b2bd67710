"""Runs an `@lc.jit` function: the host interprets what lies around its loops, and launches those."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Sized
from types import CellType, FunctionType
from typing import Any

import numba
import numpy as np

from bytecode_frontend.decoding.decoder import Operation
from bytecode_frontend.decoding.structure import Loop, Target, loops_in, structure
from bytecode_frontend.errors import CompileError, KernelWarning
from bytecode_frontend.interpreter import Interpreter
from lowering.ir.nodes import Options
from luisa_lang.dropin.launching import ParallelLoop
from luisa_lang.dropin.placement import Placement
from luisa_lang.dropin.ranges import PRANGES, ndrange
from luisa_lang.dropin.refusals import NeedsHost
from luisa_lang.dropin.serial import SerialLoop, source_for

_MARKERS = (*PRANGES, ndrange, numba.pndindex)
_MAX_INTERPRETED_ITEMS = 64
_PASSES_BEFORE_WARNING = 10_000


class Subject:
    """A decorated function, and what has been found out about its loops."""

    def __init__(self, function: FunctionType, options: Options, is_parallel: bool) -> None:
        self.function, self.options, self.is_parallel = function, options, is_parallel
        self.loops: dict[Loop, _Plan] = {}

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


class _Grid(ndrange):
    """What the host makes of a call to a marker, or to another maker of index tuples."""

    def __init__(self, ranges: list[range], is_parallel: bool, is_flat: bool = False) -> None:
        self.ranges, self.is_parallel, self.is_flat = ranges, is_parallel, is_flat

    def __iter__(self) -> Any:
        return iter(self.ranges[0]) if self.is_flat else super().__iter__()


class _Plan:
    def __init__(self, host: Host, node: Loop) -> None:
        subject, inner = host.subject, [*loops_in(node.body)]
        arguments = subject.function, node, len(host.stack), subject.options
        self.serial, self.parallel = SerialLoop(*arguments), ParallelLoop(*arguments)
        nested = {id(op) for loop in inner for op in loop.operations}
        own = [op for op in node.operations if id(op) not in nested]
        self.has_inner = bool(inner)
        self.is_around = subject.mentions_parallel(node.operations, host.locals)
        """It is a time loop, or the like, whose passes each do much."""
        self.is_interpreted = bool(inner) and any(op[:2] == ("load_attribute", "append") for op in own)
        self.passes = 0


class Host(Interpreter):
    def __init__(self, subject: Subject, placement: Placement) -> None:
        super().__init__(subject.function)
        self.subject, self._placement = subject, placement
        if placement.compute:
            self.compute = placement.compute  # type: ignore[method-assign]

    def invoke(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        if isinstance(function, Hosted):
            return function.run(self._placement, tuple(args), keywords)
        is_parallel = self.subject.is_parallel
        if function is PRANGES[0] or function is PRANGES[1]:
            return _Grid([range(*args)], is_parallel, is_flat=True)
        if function is ndrange:
            return _Grid(ndrange(*args).ranges, is_parallel)
        if function is np.ndindex or function is numba.pndindex:
            shape = args[0] if args and isinstance(args[0], tuple) else args
            return _Grid([*map(range, shape)], is_parallel and function is not np.ndindex)
        if function is itertools.product and not keywords and all(type(arg) is range for arg in args):
            return _Grid(args, is_parallel=False)
        return super().invoke(function, args, keywords)

    def loop(self, node: Loop) -> Target | None:
        if (plan := self.subject.loops.get(node)) is None:
            plan = self.subject.loops[node] = _Plan(self, node)
        if node.exhausted is None:
            return self._serial(plan, node, None)
        iterable, below = self.stack[-node.iterable_depth], self.stack[: -node.iterable_depth]
        if any(type(value) in (list, set, dict) for value in below) and _is_comprehension(node):
            return super().loop(node)
        if isinstance(iterable, range | _Grid) and not len(iterable):
            return self.run(node.exhausted)
        if type(iterable) is _Grid:
            if (
                iterable.is_parallel
                and iterable.ranges
                and plan.parallel.run(self, iterable.ranges, iterable.is_flat, self._placement)
            ):
                return self.run(node.exhausted)
            iterable = iterable.ranges[0] if iterable.is_flat else iterable
        is_shared = hasattr(iterable, "__next__") and any(value is iterable for value in self.locals.values())
        if not is_shared and (source := source_for(iterable)):
            return self._serial(plan, node, source)
        is_short = isinstance(iterable, Sized) and len(iterable) <= _MAX_INTERPRETED_ITEMS
        if plan.has_inner or plan.is_around or is_short or _holds_few(iterable):
            return super().loop(node)
        cause = f"a loop over this {type(iterable).__name__} cannot be compiled"
        raise CompileError(
            cause, "Loop over a range or an array, directly or through enumerate, zip or reversed."
        )

    def _serial(self, plan: _Plan, node: Loop, source: Any) -> Target | None:
        if not (plan.is_around or plan.is_interpreted):
            try:
                run = plan.serial.prepare(self, source, self._placement)
            except NeedsHost as error:
                is_in_callee = error.site is not None and error.site.caller is not None
                if not (error.is_bulky or plan.has_inner or is_in_callee):
                    raise
                plan.is_around, plan.is_interpreted = error.is_bulky, True
            else:
                return run()
        plan.passes = 0
        return super().loop(node)

    def one_pass(self, node: Loop) -> Target | None:
        plan = self.subject.loops[node]
        plan.passes += 1
        if plan.passes == _PASSES_BEFORE_WARNING and plan.is_interpreted and not plan.is_around:
            text = "this loop works on lists or whole arrays, so it is interpreted around its inner loops"
            warnings.warn_explicit(text, KernelWarning, node.position.file, node.position.line)
        return super().one_pass(node)


def _is_comprehension(node: Loop) -> bool:
    """Some versions of Python make it a loop of the function itself."""
    return any(op.name == "grow" and op.arg[2] > 1 for op in node.operations)


def _holds_few(iterator: Any) -> bool:
    """Whether it is an `enumerate`, `zip` or the like of a short sequence."""
    if type(iterator) in (enumerate, zip):
        return any(map(_holds_few, iterator.__reduce__()[1]))
    return hasattr(iterator, "__length_hint__") and iterator.__length_hint__() <= _MAX_INTERPRETED_ITEMS
