"""The tests that a `match` statement is made of."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from bytecode_frontend.evaluation import attributes
from bytecode_frontend.evaluation.evaluator import by_cases
from bytecode_frontend.evaluation.functions import Closure
from bytecode_frontend.evaluation.local_lists import RunTimeList
from bytecode_frontend.evaluation.rows import StoredList
from bytecode_frontend.evaluation.sequences import NumberList
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.signature.arguments import FunctionArgument
from bytecode_frontend.values.arithmetic import cast
from bytecode_frontend.values.complex_numbers import ComplexParts
from bytecode_frontend.values.context import Allocated
from bytecode_frontend.values.handles import Handle
from bytecode_frontend.values.indexing import KernelArray
from bytecode_frontend.values.kinds import IR_TYPES, i32
from bytecode_frontend.values.numbers import Number
from bytecode_frontend.values.text import Text

_MATCH_THEMSELVES = (bool, bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)


@by_cases
def type_of(value: object) -> type:
    """The class that the value has when CPython runs the kernel."""
    if isinstance(value, Number):
        return value.host_kind
    if isinstance(value, KernelArray | Handle | Allocated | RunTimeList | StoredList | ComplexParts):
        return value.host_type
    return {Text: str, Closure: FunctionType, FunctionArgument: FunctionType, NumberList: list}.get(
        type(value), type(value)
    )


def _by_host_type(value: object) -> object:
    """An integer that is Python's own on some paths, as a choice between the two."""
    if isinstance(value, Number) and isinstance(value.is_weak, Number) and IR_TYPES[value.kind].is_integer:
        return Choice(cast(value.is_weak, i32), [Number(value.ir, value.kind), cast(value, int)])
    return value


@by_cases
def is_instance(value: Any, classes: Any) -> Any:
    if (split := _by_host_type(value)) is not value:
        return is_instance(split, classes)
    cls = type_of(value)
    return isinstance(value, classes) if cls is type(value) else issubclass(cls, classes)


@by_cases
def is_sequence(value: object) -> bool:
    match value:
        case [*_] | NumberList() | RunTimeList() | StoredList() | Handle(type_name="list"):
            return True
    return False


@by_cases
def is_mapping(value: object) -> bool:
    match value:
        case {} | Handle(type_name="dict"):
            return True
    return False


@by_cases
def values_for(mapping: Any, keys: tuple[Any, ...]) -> tuple[Any, ...] | None:
    return tuple(mapping[key] for key in keys) if all(key in mapping for key in keys) else None


@by_cases
def fields_for(
    subject: object,
    cls: type,
    positional: int,
    names: tuple[str, ...],
    load: Callable[[Any, str], Any] = attributes.load,
) -> tuple[Any, ...] | None:
    if (split := _by_host_type(subject)) is not subject:
        return fields_for(split, cls, positional, names, load)
    if not is_instance(subject, cls):
        return None
    order = getattr(cls, "__match_args__", None)
    if order is None and positional == 1 and issubclass(cls, _MATCH_THEMSELVES):
        return subject, *(load(subject, name) for name in names)
    if positional > len(order or ()):
        raise TypeError(
            f"{cls.__name__}() accepts {len(order or ())} positional sub-patterns ({positional} given)"
        )
    names = (*(order or ())[:positional], *names)
    if not all(hasattr(type(subject), name) or hasattr(subject, name) for name in names):
        return None
    return tuple(load(subject, name) for name in names)
