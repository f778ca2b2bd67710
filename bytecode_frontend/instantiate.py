"""From a Python function and its arguments to a module of IR, and the guards under which it holds."""

import gc
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import FrameType, FunctionType
from typing import Any

from bytecode_frontend.errors import CompileError, KernelWarning, site_of, traceback_lines
from bytecode_frontend.evaluation import alias_analysis, calls, rows
from bytecode_frontend.evaluation.alias_analysis import Separation
from bytecode_frontend.evaluation.evaluator import Evaluator, Restart, RestartState
from bytecode_frontend.evaluation.finishing import finish
from bytecode_frontend.evaluation.paths import PathEnded
from bytecode_frontend.evaluation.spin_loops import spin_loops
from bytecode_frontend.markers import is_library
from bytecode_frontend.settings import settings
from bytecode_frontend.signature.arguments import AsArray, FlatArguments, Role
from bytecode_frontend.signature.guards import UNREADABLE, Guard
from bytecode_frontend.signature.inputs import Inputs, NumberHistory
from bytecode_frontend.signature.keys import raw_key
from bytecode_frontend.signature.tables import Schema
from bytecode_frontend.values.context import activate
from bytecode_frontend.values.deferred import Formulas
from bytecode_frontend.values.text import without_placeholders
from lowering.analysis.cooperation import Cooperation
from lowering.ir.module import Module, Options, Refusals
from lowering.ir.nodes import Function, Position, Site, Value
from lowering.numba_support import numba_lock
from lowering.program import Program

Body = Callable[[Inputs], Sequence[Value]]
"""Declares the arguments, evaluates the call, and gives the results."""

_PACKAGES = ("bytecode_frontend", "luisa_lang", "lowering")
_FRAMES_PER_CALL = 100


@dataclass
class Instance:
    module: Module
    guards: list[Guard]
    tape: Formulas
    separations: list[Separation]
    answer: Any  # see `query_body`
    evaluated: Collection[FunctionType] = ()  # see `Evaluator`, also for the next
    comptime_calls: Collection[Position] = ()
    schemas: Mapping[object, Schema | None] = field(default_factory=dict)  # see `NumberHistory`

    @cached_property
    def program(self) -> Program:
        return Program(self.module)

    def reads_the_same(self) -> bool:
        """Whether all that it reads from the host is surely as it was when it was made."""
        with suppress(*UNREADABLE):
            return all(guard.slot is None and guard.read() is guard.fixed for guard in self.guards)
        return False

    def complete(self, flat: FlatArguments) -> str | None:
        """Add what the kernel reads from the host to its arguments, or say what has changed too much."""
        for read, key, label, fixed, numbers, is_raw, slot, _ in self.guards:
            try:
                value = read() if slot is None else read(flat.functions[slot])
            except UNREADABLE:
                return label
            if value is fixed:
                if numbers:
                    flat.numbers += numbers
                continue
            flat.key = [raw_key(value)] if is_raw else []
            if not is_raw:
                flat.extend([value], Role.CAPTURED if slot is None else Role.CLOSED_OVER)
            if flat.key != key:
                return label
        return self.tape.replay(flat.numbers, flat.words) if self.tape.labels else None


@contextmanager
def compiling() -> Iterator[None]:
    """One thread compiles at a time, here or in Numba, with room for the evaluator's recursion.

    The cycle collector rests meanwhile, as it would spend a third of the time on IR that is still alive.
    """
    with numba_lock:
        limit, was_collecting = sys.getrecursionlimit(), gc.isenabled()
        gc.disable()
        sys.setrecursionlimit(limit + _FRAMES_PER_CALL * settings.max_call_depth)
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)
            if was_collecting:
                gc.enable()


def instantiate(
    function: FunctionType,
    body: Body,
    options: Options,
    as_array: AsArray,
    history: NumberHistory,
    finish: Callable[..., Function] = finish,
) -> Instance:
    """Kernels, `jit`, export and calls from Numba all come here. They differ in `body` and `as_array`."""
    options = replace(options, fuse_multiply_add=options.fuse_multiply_add and settings.fuse_multiply_add)
    restart_state = RestartState()
    with compiling():
        while True:
            state = Evaluator(options, Inputs(as_array, history, rows.root_of), restart_state, calls.call)
            try:
                with activate(state):
                    instance = _attempt(state, function.__code__.co_name, body, finish)
            except Restart:
                continue
            except Exception as error:
                if isinstance(error, CompileError) and state.inputs.give_up_passing():
                    restart_state = RestartState(restart_state.comptime_results)
                    continue
                _report(state)
                definition = None if is_library(function.__module__) else site_of(function)
                _locate(error, state.builder.site or definition)
                raise
            _report(state)
            return replace(instance, schemas=dict(history.schemas))


def _attempt(state: Evaluator, name: str, body: Body, finish: Callable[..., Function]) -> Instance:
    entry, inputs = Function(name, body=state.builder.body), state.inputs
    with suppress(PathEnded):
        entry.results = list(body(inputs))
    separations = state.separations + alias_analysis.check(entry)
    if state.loop_without_columns and (cooperation := Cooperation.of(entry)) and cooperation.has_warps:
        cause = "without source columns, the lanes that are active around this `while` loop are unknown"
        fix = "Run Python without -X no_debug_ranges, and delete the .pyc files that were made with it."
        raise CompileError(cause, fix, state.loop_without_columns)
    for site in spin_loops(entry):
        text = "this loop only spins on an atomic. Threads may run in lockstep, so it can wait for ever. "
        state.warn(text + "Take and release a lock within one pass of its loop", site)
    entry = finish(entry, state.unrounded, state.options.checked)
    resources = [*(state.resources or {}).values()]
    supplied = [region for resource in resources for region in resource.regions]
    module = Module(
        entry, [*inputs.declared, *inputs.tape.inputs.values(), *supplied], state.options, resources
    )
    seen = state.evaluated, state.comptime_calls
    return Instance(module, inputs.finish(), inputs.tape, separations, state.answer, *seen)


def refuse_effects(program: Program, refusals: Refusals, function: FunctionType) -> None:
    """Raise if the program has an effect that its caller cannot give a meaning to."""
    for effect, (cause, fix) in refusals.items():
        if effect in program.effects:
            raise CompileError(cause, fix, program.effects[effect] or site_of(function))


def _report(state: Evaluator) -> None:
    for show in state.printed:
        show()
    for text, site in dict.fromkeys(state.warnings):
        position = site.position if site else Position("<kernel>", "", 0)
        warnings.warn_explicit(text, KernelWarning, position.file, position.line)


def _locate(error: Exception, site: Site | None) -> None:
    if isinstance(error, CompileError):
        error.site = error.site or site
        error.cause = without_placeholders(error.cause)
    else:
        error.args = tuple(without_placeholders(arg) if isinstance(arg, str) else arg for arg in error.args)
        if site:
            error.add_note("\n".join(["Raised while the kernel was compiled:", *traceback_lines(site)]))


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def is_internal(frame: FrameType) -> bool:
    return package_of(frame) in _PACKAGES


def hide_internals(error: Exception) -> None:
    """Keep only the frames of the user's own compile-time code."""
    if settings.show_internals:
        return
    kept = trace = error.__traceback__
    while trace is not None:
        is_ours = is_internal(trace.tb_frame)
        trace = trace.tb_next
        kept = trace if is_ours else kept
    error.__suppress_context__ |= isinstance(error, CompileError)
    error.__cause__ = None if isinstance(error, CompileError) else error.__cause__
    error.__traceback__ = kept
