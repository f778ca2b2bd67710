"""Which compile-time objects the rest of a kernel can still get at."""

import gc
from collections.abc import Iterator
from types import ModuleType, TracebackType
from typing import Any

from bytecode_frontend.evaluation.variables import Field, State, Unjoinable, Variable, binding_in
from bytecode_frontend.values.context import Context
from bytecode_frontend.values.numbers import Number
from bytecode_frontend.values.places import KernelPlace

_DEAD_ENDS = (type, ModuleType, TracebackType, Context, Number, KernelPlace, Unjoinable)


def reached(roots: object, state: State) -> Iterator[Any]:
    """All that `roots` hold, also through closures, generators and views."""
    pending, seen = [roots], set()
    while pending:
        if id(item := pending.pop()) not in seen:
            seen.add(id(item))
            yield item
            if isinstance(item, Variable):
                pending.append(binding_in(state, item).value)
            elif not (isinstance(item, _DEAD_ENDS) or _is_globals(item)):
                pending += gc.get_referents(item)


def alive(roots: object, state: State) -> set[int]:
    """The ids of all that `roots` and the variables hold."""
    variables = (variable for variable in state if not isinstance(variable, Field))
    return set(map(id, reached([roots, *variables], state)))


def _is_globals(value: object) -> bool:
    return type(value) is dict and "__builtins__" in value
