"""Instantiates a function or a kernel for callers in other languages."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import calls
from bytecode_frontend.evaluation.frame import Frame, inline
from bytecode_frontend.evaluation.functions import closure_of
from bytecode_frontend.instantiate import argument_names, instantiate
from bytecode_frontend.markers import DeviceFunction
from bytecode_frontend.settings import settings
from bytecode_frontend.signature.inputs import Inputs, NumberHistory
from bytecode_frontend.values.places import by_value
from lowering.analysis.cooperation import Cooperation, uses_any
from lowering.analysis.sharing.verdicts import Sharing
from lowering.backends.cpp.interface import Export, ambient
from lowering.ir.nodes import GROUP, MEMBER, SIZE, THREAD, Function, Module, Options, Position, Site, Value
from lowering.passes.blocks import ExpandBlocks
from lowering.passes.dead_code import Prune
from lowering.passes.scalar_replacement import Promote
from lowering.program import Program, inlined, run
from luisa_lang.functions import plain_function
from luisa_lang.interop.export.parameters import Captured, Parameters
from luisa_lang.interop.export.prologue import Prologue
from luisa_lang.runtime.arrays import as_array
from luisa_lang.runtime.conflicts import made_atomic
from luisa_lang.runtime.kernel import Kernel


@dataclass(frozen=True)
class Subject:
    """What is exported, with the arguments that a `functools.partial` or a bound method has fixed."""

    marked: Kernel | DeviceFunction[..., Any] | FunctionType
    args: tuple[Any, ...]
    keywords: dict[str, Any]

    def function(self) -> FunctionType:
        return plain_function(
            self.marked.function if isinstance(self.marked, Kernel) else self.marked, "func"
        )


def subject_of(given: Any) -> Subject:
    if isinstance(given, MethodType):
        given = partial(given.__func__, given.__self__)
    if isinstance(given, partial):
        inner = subject_of(given.func)
        return replace(inner, args=(*inner.args, *given.args), keywords=inner.keywords | given.keywords)
    function = given.function if isinstance(given, Kernel | DeviceFunction) else given
    if not isinstance(function, FunctionType):
        raise TypeError(f"only a kernel or a Python function can be exported, not a {type(given).__name__}")
    return Subject(given, (), {})


def export(subject: Subject, examples: Sequence[Any], name: str) -> Export:
    marked, function, attempts = subject.marked, subject.function(), []
    is_kernel = isinstance(marked, Kernel)

    def body(inputs: Inputs) -> Sequence[Value]:
        attempts.append(parameters := Parameters(inputs, is_kernel))
        names = argument_names(function, len(subject.args) + len(examples))
        declared = list(map(parameters.argument, examples, names[len(subject.args) :]))

        def fixed(label: str, value: Any) -> Any:
            return inputs.capture(subject, label, lambda: value, label)

        keywords = {key: fixed(key, value) for key, value in subject.keywords.items()}
        return parameters.result(evaluate(subject, (*map(fixed, names, subject.args), *declared), keywords))

    def captured(value: Any) -> Captured | None:
        return None if (array := as_array(value)) is None else Captured(array, attempts[-1])

    options = marked.options if isinstance(marked, Kernel) else Options()
    options = replace(options, fuse_multiply_add=settings.fuse_multiply_add)
    instance = instantiate(function, body, options, captured, NumberHistory())
    parameters = attempts[-1]

    def prologue(each: Function) -> Prologue:
        return Prologue(each, parameters, instance.separations if each is entry else ())

    entry = run(instance.module.entry, Promote)
    entry = _with_shared_updates(entry, options) if is_kernel else entry
    inputs = [parameter.source for parameter in parameters.declared]
    if Cooperation.of(entry):
        cause = (
            "a function whose threads cooperate, through shared memory, barriers or warps, cannot be exported"
        )
        raise CompileError(cause, "Run it on a device.")
    entry = (
        run(entry, partial(ExpandBlocks, block=options.block))
        if uses_any(entry, {*GROUP, *MEMBER})
        else entry
    )
    program = Program(Module(replace(run(entry, prologue), name=name), inputs, options))
    if not is_kernel:
        _refuse_thread_ids(program.module.entry, function)
    return Export(name, parameters.declared, program, is_kernel)


def _with_shared_updates(entry: Function, options: Options) -> Function:
    """Calls stay calls, unless an update must become atomic."""
    sharing = Sharing(inlined(run(entry, Prune)), options)
    updates = [sharing.updates[number] for number in sharing.atomic_in_any_launch()]
    return made_atomic(sharing.entry, updates) if updates else entry


def evaluate(subject: Subject, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    marked = subject.marked
    if isinstance(marked, DeviceFunction) and marked.is_traced:
        return calls.call(marked, *args, **keywords)

    def on_return(frame: Frame, value: Any) -> Any:
        if isinstance(marked, Kernel) and value is not None:
            raise CompileError("a kernel cannot return a value", "Write it to a buffer.")
        return by_value(value)

    closure = closure_of(subject.function())
    if closure.is_generator:
        raise CompileError("a generator cannot be exported", "Write its items to a buffer.")
    return inline(closure, args, keywords, on_return)


def _refuse_thread_ids(entry: Function, function: FunctionType) -> None:
    if not {*THREAD, *SIZE}.isdisjoint(ambient(entry)[entry]):
        code = function.__code__
        raise CompileError(
            f"`{code.co_name}` asks where its thread stands in a dispatch, but it is not a kernel",
            "Pass the position as an argument, or export a kernel that calls it.",
            Site(Position(code.co_filename, code.co_name, code.co_firstlineno)),
        )
