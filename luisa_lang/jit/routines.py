"""Calls of other jitted functions. A small one is inlined, and any other becomes a routine."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from bytecode_frontend.decoding.structure import loops_in, structure
from bytecode_frontend.evaluation import natives
from bytecode_frontend.evaluation.evaluator import Restart, by_inner_cases, evaluator
from bytecode_frontend.evaluation.frame import inline
from bytecode_frontend.evaluation.functions import Closure
from bytecode_frontend.evaluation.leaf_shapes import Clash
from bytecode_frontend.evaluation.paths import PathEnded, Paths
from bytecode_frontend.evaluation.shapes import Same
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.signature.keys import static_key
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.join_shape import Copies, Shape
from bytecode_frontend.values.python_rules import weakness
from lowering.host.routines import PASSED_ON, Routine
from lowering.ir import ops
from lowering.ir.builder import Builder
from lowering.ir.module import Options
from lowering.ir.nodes import Const, Function, Value
from lowering.ir.types import BOOL
from luisa_lang.jit import numbers
from luisa_lang.jit.arrays.values import ArrayValue, form_of
from luisa_lang.jit.complexes import parts
from luisa_lang.jit.containers.lists import HeapList
from luisa_lang.jit.containers.tables import Table
from luisa_lang.jit.native import machine
from luisa_lang.jit.subjects import Subject
from luisa_lang.jit.unit import arena, fail, raise_if, unit, unsupported

runs_natively(__name__)

_MAX_INLINED_BYTES, _MAX_INLINED_IN_A_LOOP = 160, 1000  # of bytecode
_MAX_INLINED_HELPERS = 32
_MAX_SIGNATURES_IN_A_CYCLE = 8
MAX_STACK_BYTES = 1 << 21


@dataclass(eq=False)
class Callee:
    """A call that is being evaluated, or a routine that has been."""

    function: FunctionType
    key: Hashable
    routine: Routine | None = None
    parameters: list[Shape] = field(default_factory=list)
    result: Shape | None = None
    is_recursive: bool = False


def _is_passed(value: object) -> bool:
    return isinstance(value, ArrayValue | HeapList | Table) or numbers.is_number(value)


def _key(value: Any) -> Hashable:
    if isinstance(value, tuple):
        return type(value), *map(_key, value)
    if isinstance(value, HeapList):
        return list, value._items_.shape and _key(value._example_())
    if isinstance(value, Table):
        return type(value), *map(_key, value._flatten_()[1])
    if isinstance(value, ArrayValue):
        return form_of(value)
    if not _is_passed(value):
        return static_key(value)
    is_weak = weakness(parts(value)[0]) if evaluator().dialect.follows_python else None
    return numbers.dtype_of(value), is_weak if type(is_weak) is bool else None


def call(subject: Subject, closure: Closure, values: Sequence[Any], must_inline: bool) -> Any:
    """`values` has one for each parameter."""
    state, active, function, options = evaluator(), unit().active, subject.function, subject.options
    is_small = _is_worth_inlining(closure, values)
    is_opaque = any(
        natives.is_symbolic_in(x) or isinstance(x, Closure | slice | list | dict) or id(x) in state.owned
        for x in _parts(values)
        if not _is_passed(x)
    )
    cannot_leave = is_opaque or closure.is_generator or state.handler is not None or not unit().has_host
    is_recursive = any(callee.function is function for callee in active)
    if is_recursive and cannot_leave:
        state.move_to_memory(x for x in _parts(values) if type(x) is list)
        raise unsupported("this kind of recursion")
    if is_recursive or not (
        cannot_leave
        or must_inline
        or unit().parallel_loop
        or unit().offload
        or (is_small and options == state.options)
    ):
        return by_inner_cases(lambda *given: _invoke(function, closure, given, options))(*values)
    active.append(Callee(function, active[-1].key if active else None))
    try:
        return evaluate(closure, values)
    finally:
        active.pop()


def _is_worth_inlining(closure: Closure, values: Sequence[Any]) -> bool:
    """So that its arrays fuse, or a loop around it is parallel. Only so many are, as each may call others."""
    program, size = unit(), len(closure.code.co_code)
    is_straight = not any(loops_in(structure(closure.code, True).body))
    if is_straight and size <= _MAX_INLINED_BYTES:
        return True
    may_fuse = (
        is_straight
        and program.deferred is not None
        and any(isinstance(x, ArrayValue) for x in _parts(values))
    )
    is_wanted = may_fuse or (program.speculative_loops > 0 and size <= _MAX_INLINED_IN_A_LOOP)
    program.inlined_helpers += is_wanted
    return (
        is_wanted and evaluator().dialect.follows_python and program.inlined_helpers <= _MAX_INLINED_HELPERS
    )


def _parts(values: Sequence[Any]) -> list[Any]:
    """Only tuples and unions are taken apart, since the callee may change any other container."""
    inner = (
        value.options if type(value) is Choice else value if isinstance(value, tuple) else None
        for value in values
    )
    return [
        x
        for value, items in zip(values, inner, strict=True)
        for x in ([value] if items is None else _parts(items))
    ]


def evaluate(closure: Closure, values: Sequence[Any]) -> Any:
    if closure.is_generator:
        return inline(closure, tuple(values), {})
    return closure.dialect.frame_class(closure).evaluate(values)  # type: ignore[union-attr]


def _invoke(function: FunctionType, closure: Closure, values: Sequence[Any], options: Options) -> Any:
    key: Any = (function, type(closure.dialect), _key(tuple(values)))
    state = evaluator()
    callee = unit().routines.get(key) or _compile(Callee(function, key), closure, values, options)
    passed = [x for x in pytrees.leaves(tuple(values)) if _is_passed(x)]
    words = [
        word
        for shape, x in zip(callee.parameters, passed, strict=True)
        for word in shape.widen(x).send(x, Copies())
    ]
    if callee in unit().active:
        callee.is_recursive = True
        here = machine.address_of(machine.on_stack(0))
        raise_if(
            machine.address_of(arena().place) - here > MAX_STACK_BYTES,
            RecursionError,
            "maximum recursion depth exceeded",
        )
    builder = state.builder
    invocation = builder.emit(ops.INVOKE, *words, type=BOOL, attr=callee.routine)
    with builder.when(builder.emit(ops.NOT, invocation)):
        builder.fail(PASSED_ON, [])
    if callee.result is None:
        fail(RuntimeError("this call never returns"))
    types = callee.result.types
    return callee.result.renewed("").receive(
        iter([builder.emit(ops.RESULT, invocation, type=x, attr=n) for n, x in enumerate(types)])
    )


def _compile(callee: Callee, closure: Closure, values: Sequence[Any], options: Options) -> Callee:
    state, active = evaluator(), unit().active
    if sum(each.function is callee.function for each in active) > _MAX_SIGNATURES_IN_A_CYCLE:
        raise unsupported("a recursion whose types keep changing")
    learned = state.restart_state.learned
    callee.parameters = [Same(x).loosened() for x in pytrees.leaves(tuple(values)) if _is_passed(x)]
    function = Function(
        closure.code.co_name, params=[Value(x) for shape in callee.parameters for x in shape.types]
    )
    callee.routine, callee.result = Routine(function, options), learned.get(callee.key)
    unit().routines[callee.key] = callee
    outer = state.builder, state.paths, state.options
    state.builder, state.paths, state.options = Builder(), Paths(lambda: True), options
    state.builder.site, function.body = outer[0].site, state.builder.body
    active.append(callee)
    try:
        params, shapes = iter(function.params), iter(callee.parameters)
        result = evaluate(
            closure,
            pytrees.map_leaves(lambda x: next(shapes).receive(params) if _is_passed(x) else x, tuple(values)),
        )
        state.parted, state.is_repeat = 0, False
        result = closure.dialect.in_memory(result)  # type: ignore[union-attr]
        shape = callee.result.widen(result) if callee.result else Same(result).loosened()
        if isinstance(shape, Clash):
            raise shape.conflict.error("this result")
        if callee.is_recursive and shape is not callee.result:
            learned[callee.key] = shape
            raise Restart
        callee.result, function.results = shape, shape.send(result, Copies())
    except PathEnded:
        function.results = [Const(type, 0) for type in (callee.result.types if callee.result else ())]
    finally:
        active.pop()
        state.builder, state.paths, state.options = outer
    return callee
