"""Instantiates a function or a kernel for callers in other languages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from bytecode_frontend.bodies import Arguments, Declare, argument_names, function_body, kernel_body
from bytecode_frontend.evaluation.finishing import finish
from bytecode_frontend.instantiate import Instance, instantiate, refuse_effects
from bytecode_frontend.markers import DeviceFunction
from bytecode_frontend.signature.inputs import Inputs, NumberHistory
from lowering.analysis.cooperation import uses_any
from lowering.backends.exports import Export
from lowering.host.routines import Routine, routines
from lowering.ir.module import GROUP, MEMBER, Module, Options, Refusals, SideEffect
from lowering.ir.nodes import Function, Value
from lowering.passes.blocks import ExpandBlocks
from lowering.passes.pipeline import run, step
from lowering.program import Program
from luisa_lang.interop.export.parameters import Captured, Parameters
from luisa_lang.interop.export.prologue import Prologue
from luisa_lang.runtime.arrays import as_array
from luisa_lang.runtime.conflicts import made_atomic
from luisa_lang.runtime.kernel import Kernel
from luisa_lang.types.strided import KernelView

_COOPERATION = {
    SideEffect.COOPERATES: (
        "a function whose threads cooperate, through shared memory, barriers or warps, cannot be exported",
        "Run it on a device.",
    )
}
_POSITION_FIX = "Pass the position as an argument, or export a kernel that calls it."


class Exporter:
    """How a function is evaluated. A decorator of a layer above gives a subclass, as `_exporter_()`."""

    is_kernel = False
    parameters: Parameters  # of the latest attempt

    def __init__(self, marked: Any, options: Options) -> None:
        self.marked, self.options = marked, options

    def seen(self, view: KernelView, is_dense: bool, name: str) -> Any:
        """An array among the parameters, as the function sees it."""
        return view

    def evaluate(self, inputs: Inputs, declare: Declare) -> Sequence[Value]:
        return function_body(self.marked, declare, lambda value: self.parameters.result(value))(inputs)

    def finish(self, entry: Function, unrounded: Any, checked: bool) -> Function:
        return finish(entry, unrounded, checked)


class _KernelExporter(Exporter):
    is_kernel = True

    def evaluate(self, inputs: Inputs, declare: Declare) -> Sequence[Value]:
        return kernel_body(self.marked.function, declare, has_resources=False)(inputs)


@dataclass(frozen=True)
class Subject:
    """What is exported, with the arguments that a `functools.partial` or a bound method has fixed."""

    exporter: Exporter
    function: FunctionType  # without its decorator
    args: tuple[Any, ...]
    keywords: dict[str, Any]


def subject_of(given: Any) -> Subject:
    if isinstance(given, MethodType):
        given = partial(given.__func__, given.__self__)
    if isinstance(given, partial):
        inner = subject_of(given.func)
        return replace(inner, args=(*inner.args, *given.args), keywords=inner.keywords | given.keywords)
    if isinstance(given, Kernel):
        return Subject(_KernelExporter(given, given.options), given.function, (), {})
    if hasattr(type(given), "_exporter_"):
        return Subject(exporter := given._exporter_(), exporter.marked, (), {})
    function = given.function if isinstance(given, DeviceFunction) else given
    if not isinstance(function, FunctionType):
        raise TypeError(f"only a kernel or a Python function can be exported, not a {type(given).__name__}")
    return Subject(Exporter(given, Options()), function, (), {})


def export(subject: Subject, examples: Sequence[Any], name: str, refusals: Refusals) -> Export:
    """Instantiate the subject for these example arguments. `refusals` are effects that the back end lacks."""
    exporter, function = subject.exporter, subject.function

    def declare(inputs: Inputs) -> Arguments:
        exporter.parameters = parameters = Parameters(inputs, exporter.is_kernel, exporter.seen)
        names = argument_names(function, len(subject.args) + len(examples))
        declared = list(map(parameters.argument, examples, names[len(subject.args) :]))

        def fixed(label: str, value: Any) -> Any:
            return inputs.capture(subject, label, lambda: value, label)

        keywords = {key: fixed(key, value) for key, value in subject.keywords.items()}
        return (*map(fixed, names, subject.args), *declared), keywords

    def captured(value: Any) -> Captured | None:
        return None if (array := as_array(value)) is None else Captured(array, exporter.parameters)

    refusals = {**_COOPERATION, **refusals}
    if not exporter.is_kernel:
        cause = f"`{function.__name__}` asks where its thread stands in a dispatch, but it is not a kernel"
        refusals[SideEffect.READS_POSITION] = cause, _POSITION_FIX
    body = partial(exporter.evaluate, declare=declare)
    instance = instantiate(function, body, exporter.options, captured, NumberHistory(), exporter.finish)
    refuse_effects(instance.program, refusals, function)
    program = _without_launch(instance, exporter.parameters, name, exporter.is_kernel)
    return Export(name, exporter.parameters.declared, program, exporter.is_kernel)


def _without_launch(instance: Instance, parameters: Parameters, name: str, is_kernel: bool) -> Program:
    """The program, doing for itself what a launch would do for it."""
    program, options = instance.program, instance.module.options
    entry = program.source.entry
    if is_kernel and (numbers := program.sharing.atomic_in_any_launch()):
        entry = made_atomic(program.sharing.entry, [program.sharing.updates[number] for number in numbers])
    entry = run(entry, step(ExpandBlocks, when=uses_any(entry, {*GROUP, *MEMBER}), block=options.block))
    entry = run(entry, step(Prologue, kernel=entry, parameters=parameters, separations=instance.separations))
    for callee in routines(Routine(entry, options))[1:]:
        callee.function = run(
            callee.function, step(Prologue, kernel=entry, parameters=parameters, separations=())
        )
    inputs = [parameter.source for parameter in parameters.declared]
    return Program(Module(replace(entry, name=name), inputs, options))
