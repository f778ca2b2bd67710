"""Instantiates a function for a caller that passes numbers and takes numbers back."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from bytecode_frontend.bodies import Arguments, function_body
from bytecode_frontend.errors import CompileError
from bytecode_frontend.instantiate import Instance, instantiate, refuse_effects
from bytecode_frontend.markers import DeviceFunction, plain_function
from bytecode_frontend.signature.arguments import FlatArguments
from bytecode_frontend.signature.inputs import Inputs, NumberHistory
from bytecode_frontend.values.arithmetic import ir_of
from bytecode_frontend.values.indexing import KernelArray
from bytecode_frontend.values.kinds import IR_TYPES, Kind
from bytecode_frontend.values.numbers import Number, kind_of
from bytecode_frontend.values.text import noun
from lowering.ir.module import Options, SideEffect
from lowering.ir.nodes import Input, Region, Value
from lowering.ir.types import Type
from luisa_lang.runtime.arrays import as_array
from luisa_lang.runtime.buffer import Buffer

ResultShape = Type | tuple["ResultShape", ...] | None
"""What is returned. The program's results are its numbers, in order."""


_IN_NO_DISPATCH = (
    "a function that Numba calls is in no dispatch, so it has no thread ids, block or warp",
    "Pass the position as an argument.",
)
_REFUSALS = {
    SideEffect.COOPERATES: _IN_NO_DISPATCH,
    SideEffect.READS_POSITION: _IN_NO_DISPATCH,
    SideEffect.PRINTS: (
        "a function that Numba calls cannot print",
        "Return the value, and print it in the caller.",
    ),
}


class ArgumentKinds(NamedTuple):
    kinds: tuple[Kind, ...]
    keywords: tuple[str, ...]  # of the last ones


@dataclass(eq=False)
class Callee:
    marked: DeviceFunction[..., Any]
    arguments: ArgumentKinds
    instance: Instance
    result: ResultShape

    def is_current(self) -> bool:
        """Whether the globals and attributes that it read are as they were."""
        return self.instance.complete(FlatArguments(_table)) is None


def instantiate_callee(marked: DeviceFunction[..., Any], arguments: ArgumentKinds) -> Callee:
    function = plain_function(marked, "func")
    inputs = [Input(IR_TYPES[kind], "argument") for kind in arguments.kinds]
    result: ResultShape = None

    def declare(host: Inputs) -> Arguments:
        host.declared += inputs
        numbers, count = list(map(Number, inputs, arguments.kinds)), len(inputs) - len(arguments.keywords)
        return tuple(numbers[:count]), dict(zip(arguments.keywords, numbers[count:], strict=True))

    def send(value: Any) -> list[Value]:
        nonlocal result
        result = _shape(value, values := list[Value]())
        return values

    instance = instantiate(function, function_body(marked, declare, send), Options(), _table, NumberHistory())
    refuse_effects(instance.program, _REFUSALS, function)
    return Callee(marked, arguments, instance, result)


def _shape(value: Any, values: list[Value]) -> ResultShape:
    if value is None:
        return None
    if kind := kind_of(value):
        values.append(ir_of(value))
        return IR_TYPES[kind]
    if type(value) is tuple:
        return tuple(_shape(item, values) for item in value)
    cause = f"a function that Numba calls cannot return {noun(value)}"
    raise CompileError(cause, "Return a number, or a plain tuple of numbers.")


@dataclass
class _Table:
    """A captured array. Nothing is passed for it, so it must be a constant."""

    array: Buffer[Any]
    words: tuple[int, ...] = ()

    @property
    def key(self) -> object:
        return self.array.key, self.array.shape, self.array.key.is_writable or self.array.numpy().tobytes()

    def declare(self, name: str) -> tuple[KernelArray, list[Input | Region]]:
        if self.array.key.is_writable:
            cause = f"a function that Numba calls cannot use the writable array `{name}`"
            raise CompileError(cause, "Pass its elements, or make it a constant: flags.writeable = False.")
        return self.embed(), []

    def embed(self) -> KernelArray:
        return self.array.embed()


def _table(value: Any) -> _Table | None:
    return None if (array := as_array(value)) is None else _Table(array)
