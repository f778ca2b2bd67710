"""Guards the host's state that CPython may read while compiling, where the evaluator cannot see the reads."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.variables import UNBOUND
from bytecode_frontend.markers import DeviceFunction, is_library
from bytecode_frontend.values import pytrees

_WRAPPERS = {
    MethodType: ("__func__", "__self__"),
    FunctionType: ("__defaults__", "__kwdefaults__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    partial: ("func", "args", "keywords"),
    type: ("__bases__",),
}
_NUMPYS_FUNCTIONS = (np.ufunc, type(np.sum))  # their attributes only describe them


def watch(root: object, with_large_arrays: bool) -> None:
    """Instantiate the kernel again when something that `root` leads to has changed."""
    for label, read in _sources(root):
        evaluator().inputs.watch(read, label, with_large_arrays)


def _sources(root: object) -> Iterator[tuple[str, Callable[[], Any]]]:
    """The attributes of objects, and the globals and cells that the user's own code reaches by name."""
    pending, seen, names = [root], evaluator().watched, set[str]()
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


def _behind(value: object) -> list[Any]:
    """What using `value` may run, or pass on."""
    if isinstance(value, DeviceFunction):
        return [value.function]
    if isinstance(value, np.ufunc):  # as from `np.frompyfunc`
        return [part for part in gc.get_referents(value) if callable(part)]
    for cls, parts in _WRAPPERS.items():
        if isinstance(value, cls):
            return [getattr(value, part) for part in parts]
    return [type(value)]


def _named_by(value: object, names: set[str]) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Of a module, only the `names` that the code mentions."""
    if not isinstance(value, FunctionType | type | ModuleType):
        is_fixed = _is_fixed(type(value).__module__) or isinstance(value, _NUMPYS_FUNCTIONS)
        if isinstance(value, SimpleNamespace) or not is_fixed:
            yield from _attributes(value)
        return
    if not _is_users(value):
        return
    if not isinstance(value, FunctionType):
        for name in names & vars(value).keys() if isinstance(value, ModuleType) else list(vars(value)):
            yield name, partial(_own_attribute, value, name)
        return
    for name in _names(value.__code__) & value.__globals__.keys():
        yield name, partial(value.__globals__.get, name)
    for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is empty
            _ = cell.cell_contents
            yield name, partial(getattr, cell, "cell_contents")


def _attributes(instance: object) -> Iterator[tuple[str, Callable[[], Any]]]:
    attributes = getattr(instance, "__dict__", None)  # a proxy's `__getattr__` may answer with anything
    for name in list(attributes) if isinstance(attributes, dict) else ():
        yield name, partial(_own_attribute, instance, name)
    for cls in (base for base in type(instance).__mro__ if "__slots__" in vars(base)):
        for name, member in vars(cls).items():
            if isinstance(member, MemberDescriptorType):
                yield name, partial(getattr, instance, name, UNBOUND)


def _own_attribute(value: object, name: str) -> Any:
    return vars(value).get(name, UNBOUND)


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(
        *(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    )


def _is_users(definition: object) -> bool:
    """Not part of Python, nor of an installed package."""
    module = definition.__name__ if isinstance(definition, ModuleType) else definition.__module__ or ""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    # In a worker, the user's `__main__` has arrived by value, and the process's own is a library's.
    return module == "__main__" or not (_is_fixed(module) or "site-packages" in file)


def _is_fixed(module: str) -> bool:
    """Ours, Numba's or Python's. Their objects hold caches, locks and streams, not a kernel's inputs."""
    package = module.partition(".")[0]
    return is_library(module) or package == "numba" or package in sys.stdlib_module_names
