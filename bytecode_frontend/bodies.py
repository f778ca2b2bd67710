"""The ways in which a function is entered from outside: by a launch, by other code, or as a query."""

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import calls
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.frame import Frame, inline
from bytecode_frontend.evaluation.functions import closure_of
from bytecode_frontend.instantiate import Body
from bytecode_frontend.markers import DeviceFunction, plain_function
from bytecode_frontend.signature.inputs import Inputs
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.deferred import Deferred
from bytecode_frontend.values.references import by_value
from lowering.ir.module import Resource
from lowering.ir.nodes import Value

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
"""Positional and keyword arguments."""
Declare = Callable[[Inputs], Arguments]
"""Declares what the caller passes, and gives the arguments as the function sees them."""


def argument_names(function: FunctionType, count: int) -> list[str]:
    code = function.__code__
    return [*code.co_varnames[: code.co_argcount], *(f"args[{index}]" for index in range(count))]


def as_launched(function: FunctionType, args: tuple[object, ...], kwargs: dict[str, object]) -> Declare:
    """Declares these arguments as a launch passes them."""

    def declare(inputs: Inputs) -> Arguments:
        declared = tuple(map(inputs.argument, args, argument_names(function, len(args))))
        return declared, {name: inputs.argument(value, name) for name, value in kwargs.items()}

    return declare


def kernel_body(function: FunctionType, declare: Declare, has_resources: bool = True) -> Body:
    """A kernel's entry. A launch supplies resources, such as a heap, which an exported kernel lacks."""

    def returns_nothing(frame: Frame, value: object) -> None:
        if value is not None:
            raise CompileError("a kernel cannot return a value", "Write it to a buffer.")

    def body(inputs: Inputs) -> Sequence[Value]:
        arguments, resources = declare(inputs), dict[type, Resource]()
        evaluator().resources = resources if has_resources else None
        _enter(function, arguments, returns_nothing, "a kernel cannot be a generator")
        for resource in list(resources.values()):
            resource.finish()
        return ()

    return body


def function_body(
    callee: FunctionType | DeviceFunction[..., object],
    declare: Declare,
    send: Callable[[object], Sequence[Value]],
) -> Body:
    """The entry for a caller in another language or compiler. `send` turns the result into IR values."""

    def body(inputs: Inputs) -> Sequence[Value]:
        args, kwargs = arguments = declare(inputs)
        if isinstance(callee, DeviceFunction) and callee.is_traced:
            return send(calls.call(callee, *args, **kwargs))
        function = plain_function(callee, "func")
        cause = "a generator cannot be exported, or called by Numba"
        return send(_enter(function, arguments, lambda frame, value: by_value(value), cause))

    return body


def query_body(function: FunctionType, args: tuple[object, ...]) -> Body:
    """What the function returns becomes the instance's `answer`, with an input for each deferred number."""

    def body(inputs: Inputs) -> Sequence[Value]:
        result = inline(closure_of(function), *as_launched(function, args, {})(inputs))
        evaluator().answer = pytrees.map_leaves(
            lambda x: inputs.tape.input_for(x) if type(x) is Deferred else x, result
        )
        return ()

    return body


def _enter(
    function: FunctionType, arguments: Arguments, on_return: Callable[[Frame, Any], Any], if_yielding: str
) -> Any:
    def refuse(item: object) -> None:
        raise CompileError(if_yielding, "Write its items to a buffer.")

    closure = closure_of(function)
    result = inline(closure, *arguments, on_return)
    return result.run(refuse, False) if closure.is_generator else result
