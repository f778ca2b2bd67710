"""Instantiates a function or a kernel for callers in other languages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from bytecode_frontend.bodies import Arguments, argument_names, function_body, kernel_body
from bytecode_frontend.instantiate import Instance, instantiate, refuse_effects
from bytecode_frontend.markers import DeviceFunction
from bytecode_frontend.signature.inputs import Inputs, NumberHistory
from lowering.analysis.cooperation import uses_any
from lowering.backends.exports import Export
from lowering.ir.module import GROUP, MEMBER, Module, Options, Refusals, SideEffect
from lowering.passes.blocks import ExpandBlocks
from lowering.passes.pipeline import run, step
from lowering.program import Program
from luisa_lang.interop.export.parameters import Captured, Parameters
from luisa_lang.interop.export.prologue import Prologue
from luisa_lang.runtime.arrays import as_array
from luisa_lang.runtime.conflicts import made_atomic
from luisa_lang.runtime.kernel import Kernel

_COOPERATION = {
    SideEffect.COOPERATES: (
        "a function whose threads cooperate, through shared memory, barriers or warps, cannot be exported",
        "Run it on a device.",
    )
}
_POSITION_FIX = "Pass the position as an argument, or export a kernel that calls it."


@dataclass(frozen=True)
class Subject:
    """What is exported, with the arguments that a `functools.partial` or a bound method has fixed."""

    marked: Kernel | DeviceFunction[..., Any] | FunctionType
    function: FunctionType  # without its decorator
    args: tuple[Any, ...]
    keywords: dict[str, Any]


def subject_of(given: Any) -> Subject:
    if isinstance(given, MethodType):
        given = partial(given.__func__, given.__self__)
    if isinstance(given, partial):
        inner = subject_of(given.func)
        return replace(inner, args=(*inner.args, *given.args), keywords=inner.keywords | given.keywords)
    function = given.function if isinstance(given, Kernel | DeviceFunction) else given
    if not isinstance(function, FunctionType):
        raise TypeError(f"only a kernel or a Python function can be exported, not a {type(given).__name__}")
    return Subject(given, function, (), {})


def export(subject: Subject, examples: Sequence[Any], name: str, refusals: Refusals) -> Export:
    """Instantiate the subject for these example arguments. `refusals` are effects that the back end lacks."""
    marked, function, attempts = subject.marked, subject.function, list[Parameters]()

    def declare(inputs: Inputs) -> Arguments:
        attempts.append(parameters := Parameters(inputs, is_kernel))
        names = argument_names(function, len(subject.args) + len(examples))
        declared = list(map(parameters.argument, examples, names[len(subject.args) :]))

        def fixed(label: str, value: Any) -> Any:
            return inputs.capture(subject, label, lambda: value, label)

        keywords = {key: fixed(key, value) for key, value in subject.keywords.items()}
        return (*map(fixed, names, subject.args), *declared), keywords

    def captured(value: Any) -> Captured | None:
        return None if (array := as_array(value)) is None else Captured(array, attempts[-1])

    is_kernel, refusals = isinstance(marked, Kernel), {**_COOPERATION, **refusals}
    if isinstance(marked, Kernel):
        options, body = marked.options, kernel_body(function, declare, has_resources=False)
    else:
        options, body = Options(), function_body(marked, declare, lambda value: attempts[-1].result(value))
        cause = f"`{function.__name__}` asks where its thread stands in a dispatch, but it is not a kernel"
        refusals[SideEffect.READS_POSITION] = cause, _POSITION_FIX
    instance = instantiate(function, body, options, captured, NumberHistory())
    refuse_effects(instance.program, refusals, function)
    program = _without_launch(instance, attempts[-1], name, is_kernel)
    return Export(name, attempts[-1].declared, program, is_kernel)


def _without_launch(instance: Instance, parameters: Parameters, name: str, is_kernel: bool) -> Program:
    """The program, doing for itself what a launch would do for it."""
    program, options = instance.program, instance.module.options
    entry = program.source.entry
    if is_kernel and (numbers := program.sharing.atomic_in_any_launch()):
        entry = made_atomic(program.sharing.entry, [program.sharing.updates[number] for number in numbers])
    entry = run(entry, step(ExpandBlocks, when=uses_any(entry, {*GROUP, *MEMBER}), block=options.block))
    entry = run(entry, step(Prologue, kernel=entry, parameters=parameters, separations=instance.separations))
    inputs = [parameter.source for parameter in parameters.declared]
    return Program(Module(replace(entry, name=name), inputs, options))
