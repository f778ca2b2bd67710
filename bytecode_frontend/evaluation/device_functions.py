"""`@lc.func`, which is compiled once for each signature, and `@lc.trace`, which is inlined.

A call that an IR function cannot express, such as one that passes a closure, is inlined instead.
Its meaning is the same either way.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import FunctionType, MethodType
from typing import Any

from bytecode_frontend.dialects.language import LANGUAGE
from bytecode_frontend.errors import CompileError, file_and_line
from bytecode_frontend.evaluation import alias_analysis, natives
from bytecode_frontend.evaluation.evaluator import LimitError, NeedsInlining, evaluator
from bytecode_frontend.evaluation.frame import Frame, inline
from bytecode_frontend.evaluation.functions import Closure, closure_of
from bytecode_frontend.evaluation.paths import PathEnded, Paths
from bytecode_frontend.markers import DeviceFunction
from bytecode_frontend.signature.arguments import FunctionArgument
from bytecode_frontend.signature.keys import static_key
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import ir_of, run_time
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.deferred import Deferred
from bytecode_frontend.values.flattening import Composite, Flattened, flatten
from bytecode_frontend.values.kinds import Scalar
from bytecode_frontend.values.numbers import Number
from bytecode_frontend.values.places import KernelPlace, Storage
from bytecode_frontend.values.references import Reference, by_value
from lowering.ir import ops
from lowering.ir.builder import Builder
from lowering.ir.nodes import Const, Function, Region, Site, Value
from lowering.ir.traversal import ambient

_IN_PROGRESS, _INLINED = object(), object()
_PASSED = "was passed to an @lc.func"


def call(marked: DeviceFunction[..., Any], args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
    assert isinstance(marked.function, FunctionType)
    closure = closure_of(marked.function)
    closure.dialect = LANGUAGE
    if marked.is_traced:
        return inline(closure, args, kwargs, functools.partial(_trace_return, []))
    try:
        if evaluator().handler:  # its faults must jump to the caller's handler
            raise NeedsInlining
        return _call_function(closure, CallSignature(closure.bind(args, kwargs)), marked)
    except NeedsInlining:
        return inline(closure, args, kwargs, _return_by_value)


def _return_by_value(frame: Frame, value: object) -> Any:
    return by_value(value)


def _trace_return(seen: list[Site | None], frame: Frame, value: object) -> Any:
    site, name = frame.builder.site, frame.closure.code.co_name
    fix = "Assign the result and return it once, or use @lc.func."
    if frame.paths.loop_depth > frame.loops_outside:
        cause = f"`{name}` is an @lc.trace function, so it cannot return from inside a run-time loop"
        raise CompileError(cause, fix)
    if other := next((earlier for earlier in seen if earlier != site), None):
        cause = f"`{name}` is an @lc.trace function, so run-time conditions cannot choose between its returns"
        raise CompileError(cause, fix, detail=f"The other is at {file_and_line(other)}.")
    seen.append(site)
    frame.evaluator.journal.append(seen.pop)
    return value


class CallSignature:
    """A call's arguments, taken apart into what selects the function and what is passed to it."""

    def __init__(self, arguments: list[object]) -> None:
        self.key: list[object] = []
        self.regions: dict[Region, Storage] = {}  # the caller's, and the parameter for each
        self.args: list[Value] = []
        self.params: list[Value] = []
        self._seen: dict[int, tuple[int, Any, object]] = {}  # `f(v, v)` sees one object
        self.arguments = [self._parameter(value) for value in arguments]

    def _parameter(self, value: object) -> Any:
        """`value` as the function sees it."""
        if isinstance(value, Number | Scalar) and type(value) is not Deferred:
            number = run_time(value)
            self.key.append((number.kind, len(number.words), number.is_weak is True))
            return number.rebuilt(map(self._pass, number.words))
        if isinstance(value, KernelPlace):
            return self._place(value)
        if id(value) in self._seen:
            self.key.append(self._seen[id(value)][0])
            return self._seen[id(value)][1]
        if isinstance(value, Reference) and isinstance(value._place_, KernelPlace):
            self.key.append(type(value))
            seen: Any = value._at_(self._place(value._place_))
        elif (not pytrees.is_record(value) or _is_ours(value)) and (flat := flatten(value)):
            self.key.append(flat.structure)
            seen = pytrees.frozen(flat.rebuild([*map(self._parameter, flat.parts)]), _PASSED)
            if isinstance(value, tuple):
                return seen
        elif isinstance(value, FunctionArgument):
            self.key.append(id(value))
            return value
        else:
            self.key.append(value.slot if type(value) is Deferred else static_key(_shareable(value)))
            self.key.append(type(value))
            return value
        self._seen[id(value)] = len(self.key), seen, value
        return seen

    def _pass(self, value: Value) -> Value:
        self.args.append(value)
        self.params.append(Value(value.type))
        return self.params[-1]

    def _place(self, place: KernelPlace) -> KernelPlace:
        region = place.region
        if region not in self.regions:
            self.regions[region] = replace(region, replaced={}, is_parameter=True)
        offset = evaluator().builder.emit(ops.ADD, place.offset, Const(place.offset.type, place.displacement))
        position = list(self.regions).index(region)
        self.key.append((position, region.space, bool(region.read_only), region.is_join_copy, offset.type))
        return KernelPlace(self.regions[region], self._pass(offset), is_exact=False)


def _is_ours(value: object) -> bool:
    return id(value) in evaluator().owned


def _shareable(value: object) -> Any:
    """`value`, if it means the same inside and outside the function."""
    parts = pytrees.reachable(value) if isinstance(value, MethodType | functools.partial | slice) else [value]
    if any(natives.is_symbolic(part) or isinstance(part, Closure) or _is_ours(part) for part in parts):
        raise NeedsInlining
    return value


@dataclass
class _CompiledFunction:
    function: Function
    returned: Any  # as the function saw it


def _call_function(closure: Closure, signature: CallSignature, marked: object) -> Any:
    state = evaluator()
    key: object = (marked, *signature.key)
    if (key, None) in state.functions:  # it has a `print` or `raise` whose meaning depends on the caller
        key = (key, state.paths.is_controlled())
    if key not in state.functions:
        key = _compile(closure, signature, key)
    compiled = state.functions[key]
    if compiled is _INLINED or compiled is _IN_PROGRESS:
        raise NeedsInlining
    results = state.builder.call(compiled.function, list(signature.regions), signature.args)
    return _receive(compiled.returned, iter(results))


def _compile(closure: Closure, signature: CallSignature, key: object) -> object:
    """Gives the key under which the outcome is stored."""
    state, asked = evaluator(), []
    builder, paths, depth, journal = state.builder, state.paths, state.depth, len(state.journal)
    is_controlled = bool(paths.arms) or any(exit.arrivals for exit in paths.exits)

    def is_call_controlled() -> bool:
        asked.append(is_controlled or paths.is_controlled())
        return asked[-1]

    state.builder, state.paths, state.functions[key] = Builder(), Paths(is_call_controlled), _IN_PROGRESS
    state.builder.site = builder.site
    try:
        outcome: object = _evaluate(closure, signature)
    except LimitError:
        raise
    except (NeedsInlining, PathEnded, CompileError):  # inlining reports an error that is real
        state.undo(journal)
        outcome = _INLINED
    state.builder, state.paths, state.depth, state.handler = builder, paths, depth, None
    del state.functions[key]
    if asked and not isinstance(key[-1], bool):  # type: ignore[index]
        state.functions[key, None] = None
        key = (key, asked[0])
    state.functions[key] = outcome
    if outcome is not _INLINED:
        state.journal.append(functools.partial(state.functions.pop, key))
    return key


def _evaluate(closure: Closure, signature: CallSignature) -> _CompiledFunction:
    if closure.is_generator:
        raise NeedsInlining
    returned = Frame(closure, _return_by_value).evaluate(signature.arguments)
    changeable = [id(item) for item, node in pytrees.walk(returned) if node and not isinstance(item, tuple)]
    if len(set(changeable)) < len(changeable):
        raise NeedsInlining  # the caller must get one object, not a copy for each mention
    results = list(_send(returned))
    function = Function(closure.code.co_name, [*signature.regions.values()], signature.params)
    function.body, function.results = evaluator().builder.body, results
    if evaluator().has_inner_kernels and ambient(function):
        raise NeedsInlining
    separations = alias_analysis.check(function)
    if any(side in function.regions for separation in separations for side in separation.regions):
        raise NeedsInlining
    evaluator().separations += separations
    return _CompiledFunction(function, returned)


def _returned_parts(value: object) -> Flattened | None:
    """None for the host's own containers, which are returned as they are."""
    return flatten(value) if isinstance(value, tuple | Composite) or _is_ours(value) else None


def _send(value: object) -> Iterator[Value]:
    """The IR values that return `value` to the caller."""
    owned = evaluator().owned.get(id(value))
    if owned and owned.frozen == _PASSED:
        raise NeedsInlining  # the caller must get its own object back
    if isinstance(value, Reference):
        yield from map(ir_of, value._scalars_())
    elif isinstance(value, Number):
        yield from () if type(value) is Deferred else value.words
    elif flat := _returned_parts(value):
        for part in flat.parts:
            yield from _send(part)
    elif isinstance(value, Symbolic | KernelPlace) or _shareable(value) is not value:
        raise NeedsInlining


def _receive(value: object, results: Iterator[Value]) -> Any:
    """The caller's value, given the one that the function sent."""
    if isinstance(value, Reference):
        return value._new_([Number(next(results), kind) for _, kind in value._cells_])
    if type(value) is Number:
        return value.rebuilt(results)
    if flat := _returned_parts(value):
        rebuilt = flat.rebuild([_receive(part, results) for part in flat.parts])
        return rebuilt if isinstance(value, Symbolic) else pytrees.adopt(rebuilt)
    return value
