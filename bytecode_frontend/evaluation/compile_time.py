"""`lc.comptime`, and the calls inside its parentheses, which CPython itself runs."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import containers, iteration, natives
from bytecode_frontend.evaluation.machine import machine
from bytecode_frontend.evaluation.variables import UNBOUND, Choice
from bytecode_frontend.inputs import static_key
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.context import COMPTIME_FIX, activate, active
from bytecode_frontend.values.deferred import Deferred
from bytecode_frontend.values.markers import DeviceFunction, is_library
from bytecode_frontend.values.numbers import Number, from_numpy, kind_of
from bytecode_frontend.values.places import Indexable, Reference
from bytecode_frontend.values.text import Text, noun

_WRAPPERS = {
    MethodType: ("__func__", "__self__"),
    FunctionType: ("__defaults__", "__kwdefaults__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    partial: ("func", "args", "keywords"),
    type: ("__bases__",),
}


def known(value: Any) -> Any:
    """`lc.comptime(value)`. A loop over the result is unrolled."""
    state = machine()
    if isinstance(value, iteration.Generator | iteration.Counted):
        return iteration.collect(value)
    if isinstance(value, Deferred | Text | tuple):
        value = natives.on_host(value)
    is_single = isinstance(value, Number | Text | Choice | Reference) and not isinstance(value, Indexable)
    if is_single and natives.is_symbolic(value):
        what = noun(value) if isinstance(value, Text | Choice) else f"a run-time {natives.type_name(value)}"
        raise CompileError(f"`lc.comptime` was given {what}", COMPTIME_FIX)
    if id(value) not in state.owned and not natives.has_run_time(value):
        value = state.inputs.constant(value)
    state.to_unroll[id(value)] = value
    return value


def run_once(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """When a loop or the whole kernel is evaluated again, the result is replayed."""
    state = machine()
    function, args, kwargs = on_host = natives.on_host((function, args, kwargs))
    for label, read in _sources(on_host):
        state.inputs.watch(read, label)
    if natives.has_run_time(on_host):
        with activate(None):
            result = function(*args, **kwargs)
        return containers.adopt_result(result, on_host)
    # A loop's next evaluation may have wider types, and so give the same call other arguments.
    plain = [static_key(x) for x in pytrees.leaves(on_host) if kind_of(x) or isinstance(x, str | type)]
    key, results = (state.occurrence("comptime"), *plain), state.lessons.comptime_results
    if key not in results:
        with activate(None):
            results[key] = from_numpy(function(*args, **kwargs))
    if isinstance(results[key], Iterator):
        results[key], replayed = itertools.tee(results[key])
        return pytrees.adopt(_outside_the_kernel(replayed))
    return results[key]


def _outside_the_kernel(items: Iterator[Any]) -> Iterator[Any]:
    while True:
        with activate(None):
            item = next(items, UNBOUND)
        if item is UNBOUND:
            return
        yield machine().inputs.constant(item) if active() else item


def _sources(root: Any) -> Iterator[tuple[str, Callable[[], Any]]]:
    """The globals, cells and attributes that the user's own code can reach from `root` by name."""
    pending, seen, names = [root], machine().watched, set[str]()
    while pending:
        for value, _ in pytrees.walk(pending.pop()):
            if isinstance(value, FunctionType):
                names |= _names(value.__code__)
            if id(value) not in seen:
                seen[id(value)] = value
                pending += _behind(value)
            for name, read in _named_by(value, names):
                if (id(value), name) not in seen:
                    seen[id(value), name] = value
                    pending.append(read())
                    yield name, read


def _behind(value: Any) -> list[Any]:
    """What using `value` may run, or pass on."""
    if isinstance(value, DeviceFunction):
        return [value.function]
    for cls, parts in _WRAPPERS.items():
        if isinstance(value, cls):
            return [getattr(value, part) for part in parts]
    return [type(value)]


def _named_by(value: Any, names: set[str]) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Of a module, only the `names` that the code mentions."""
    is_definition = isinstance(value, FunctionType | type | ModuleType)
    if not (isinstance(value, SimpleNamespace) or _is_users(value if is_definition else type(value))):
        return
    if not isinstance(value, FunctionType):
        held = getattr(value, "__dict__", {})
        for name in names & held.keys() if isinstance(value, ModuleType) else list(held):
            yield name, partial(_own_attribute, value, name)
        return
    for name in _names(value.__code__) & value.__globals__.keys():
        yield name, partial(value.__globals__.get, name)
    for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is empty
            _ = cell.cell_contents
            yield name, partial(getattr, cell, "cell_contents")


def _own_attribute(value: object, name: str) -> Any:
    return vars(value).get(name, UNBOUND)


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(
        *(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    )


def _is_users(definition: Any) -> bool:
    """Not part of Python, nor of an installed package."""
    module = definition.__name__ if isinstance(definition, ModuleType) else definition.__module__ or ""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return not (
        is_library(module) or module.partition(".")[0] in sys.stdlib_module_names or "site-packages" in file
    )
