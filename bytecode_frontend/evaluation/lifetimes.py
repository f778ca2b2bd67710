"""Ends the life of values whose memory has been given back."""

from collections.abc import Callable

from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.liveness import reached
from bytecode_frontend.evaluation.variables import Unjoinable


def expire(is_gone: Callable[[object], bool], error: Callable[[str], Exception]) -> None:
    """From here on, reading a variable that holds such a value raises `error`, given its name."""
    paths = evaluator().paths
    if any(map(is_gone, reached(paths.stacks, {}))):
        raise error("this value")
    for variable, binding in list(paths.state.items()):
        if any(map(is_gone, reached(binding.value, {}))):
            paths.bind(variable, Unjoinable(error))
