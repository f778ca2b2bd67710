"""Reading and assigning attributes. What is read from the host's objects is guarded."""

import functools
import math
from collections.abc import Sequence
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import advice, containers, natives, objects, strings
from bytecode_frontend.evaluation.evaluator import by_cases, by_inner_cases, evaluator
from bytecode_frontend.evaluation.rows import Stored
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.markers import DeviceFunction, is_library
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.kinds import Operators
from bytecode_frontend.values.numbers import Number, kind_of
from bytecode_frontend.values.references import Reference
from bytecode_frontend.values.text import noun

_VALUES = (Symbolic, Reference, tuple, list, dict, set, str, bytes, range, slice, super, MethodType)


def find(classes: Sequence[type], name: str) -> Any:
    """An attribute as a class holds it, before any descriptor runs. None if there is none."""
    return next((vars(cls)[name] for cls in classes if name in vars(cls)), None)


def special(value: object, name: str) -> Any:
    """The operator method of `value`'s class, if the evaluator must step through it."""
    cls = type(value)
    return _guarded(cls, name) if natives.is_evaluated(find(cls.__mro__, name)) else None


def _guarded(cls: type, name: str) -> Any:
    if _is_fixed(cls):
        return find(cls.__mro__, name)
    return evaluator().inputs.capture(
        cls, (name,), partial(find, cls.__mro__, name), f"{cls.__name__}.{name}"
    )


def _is_fixed(owner: object) -> bool:
    if isinstance(owner, ModuleType):
        return owner in (math, np) or is_library(owner.__name__)
    return isinstance(owner, type) and (owner.__module__ == "builtins" or is_library(owner.__module__))


def belongs_to_host(value: object) -> bool:
    is_ours = isinstance(value, _VALUES) or id(value) in evaluator().owned or _is_fixed(value)
    return not (is_ours or (kind_of(value) and _is_fixed(type(value))))


def _is_ours(value: object) -> bool:
    is_function = isinstance(value, FunctionType) and is_library(value.__module__)
    return is_function or isinstance(value, Symbolic | Reference)


def _has(value: object, name: str) -> bool:
    """What the compiler itself keeps on a run-time value is hidden."""
    if isinstance(value, Number):
        return hasattr(Operators, name)
    return hasattr(value, name)


@by_cases
def load(value: object, name: str) -> Any:
    if (found := evaluator().dialect.load_attribute(value, name)) is not NotImplemented:
        return found
    value = natives.pinned(strings.materialize(value) if hasattr(str, name) else value)
    state, receiver, classes = evaluator(), value, type(value).__mro__
    if isinstance(value, super) and not isinstance(receiver := value.__self__, type):  # type: ignore[attr-defined]
        classes = type(receiver).__mro__
        classes = classes[classes.index(value.__thisclass__) + 1 :]  # type: ignore[attr-defined]
        if not all(map(_is_fixed, classes)):
            state.inputs.capture(
                type(receiver), (name, classes), partial(find, classes, name), f"super().{name}"
            )
    found = find(classes, name)
    if found is not None and receiver is value and (hasattr(found, "__set__") or special(found, "__get__")):
        _guarded(type(value), name)
    getter = found.fget if isinstance(found, property) else None
    if isinstance(found, functools.cached_property) and name not in getattr(value, "__dict__", ()):
        getter = found.func
    if natives.is_evaluated(getter) and not state.is_comptime:
        result = state.call(getter, receiver)
        owned = state.owned.get(id(receiver))
        if isinstance(found, functools.cached_property) and owned and not owned.frozen:
            store_plainly(receiver, name, result)
        return result
    is_shadowed = name in getattr(value, "__dict__", ()) and not hasattr(found, "__set__")
    if not (is_shadowed or isinstance(found, FunctionType | DeviceFunction)) and (
        get := special(found, "__get__")
    ):
        return state.call(get, found, receiver, type(receiver))
    if fallback := special(value, "__getattr__"):
        try:
            value.__getattribute__(name)
        except AttributeError:
            return state.call(fallback, value, name)
    if isinstance(value, Number) and value.kind is int and name == "to_bytes":  # typed integers lack it
        return MethodType(int.to_bytes, value)
    if isinstance(value, Symbolic) and name == "__init__":
        raise CompileError(
            f"a kernel cannot change {noun(value)} by calling its `__init__`", "Make a new one."
        )
    if _is_ours(value) and not _has(value, name):
        raise advice.no_attribute(value, name)
    if belongs_to_host(value):
        label = f"{getattr(value, '__name__', type(value).__name__)}.{name}"
        return state.inputs.capture(
            value, name, partial(getattr, value, name), label, is_raw=state.is_comptime
        )
    if found is not None and receiver is value and name not in getattr(value, "__dict__", ()):
        shared = _guarded(type(value), name)
        if not hasattr(found, "__get__"):
            return shared
    if name == "__dict__" and id(value) in state.owned:
        return pytrees.frozen(vars(value), "holds an object's attributes")
    found = natives.run(getattr, value, name)
    return found.load() if type(found) is Stored else found


def store(target: object, name: str, value: object) -> None:
    if type(target) is Choice:
        evaluator().split(target, lambda option: store(option, name, value))
    elif method := special(target, "__setattr__"):
        evaluator().call(method, target, name, value)
    else:
        store_plainly(target, name, value)


def store_plainly(target: object, name: str, value: object) -> None:
    """As `object.__setattr__`."""
    found = find(type(target).__mro__, name)
    if isinstance(found, property) and natives.is_evaluated(found.fset):
        evaluator().call(found.fset, target, value)
    elif setter := special(found, "__set__"):
        evaluator().call(setter, found, target, value)
    elif isinstance(target, Reference | Symbolic):
        if not hasattr(found, "__set__"):
            raise advice.no_attribute(target, name)
        by_inner_cases(natives.run)(found.__set__, target, value)
    elif not objects.store(target, name, value):
        containers.change(target)
        natives.run(object.__setattr__, target, name, value)
