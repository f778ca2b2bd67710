"""The cache of a function's instantiations."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, Generic, TypeVar

from bytecode_frontend.bodies import argument_names
from bytecode_frontend.errors import CompileError, warn
from bytecode_frontend.instantiate import Body, Instance, compiling, hide_internals, instantiate
from bytecode_frontend.markers import is_library
from bytecode_frontend.signature.arguments import AsArray, FlatArguments, Role
from bytecode_frontend.signature.inputs import NumberHistory
from lowering.ir.module import Options
from luisa_lang.runtime import profiling
from luisa_lang.runtime.arrays import as_array
from luisa_lang.runtime.compiled import Compiled
from luisa_lang.runtime.copied_classes import tolerate_copies

T = TypeVar("T")
Args = tuple[Any, ...]

_ARGUMENT = Role.ARGUMENT  # looking it up takes as long as flattening a number
_MAX_SIGNATURES = 512
_MAX_INSTANCES = 64  # of one signature
_RECOMPILES_BEFORE_WARNING = 16


def flatten_call(args: Args, kwargs: dict[str, Any], as_array: AsArray = as_array) -> FlatArguments:
    flat = FlatArguments(as_array)
    flat.extend((*args, *kwargs.values()) if kwargs else args, _ARGUMENT)
    return flat


def _is_python_object(flat: FlatArguments) -> bool:
    return not flat.shared and (len(flat.key) > 1 or not flat.words)


@dataclass
class _Specializations(Generic[T]):
    history: NumberHistory = field(default_factory=NumberHistory)
    instances: tuple[tuple[Instance, T], ...] = ()


class Instances(ABC, Generic[T]):
    """T is what is made of each instance."""

    def __init__(self, function: FunctionType, options: Options) -> None:
        self.function, self.options = function, options
        self._signatures: dict[Hashable, _Specializations[T]] = {}
        self._last_arguments: dict[str, list[object]] = {}
        self._causes: Counter[str] = Counter()

    @abstractmethod
    def _body(self, args: Args, kwargs: dict[str, Any]) -> Body: ...

    @abstractmethod
    def _product(self, instance: Instance) -> T: ...

    def _find(
        self, args: Args, kwargs: dict[str, Any], as_array: AsArray = as_array
    ) -> tuple[T, FlatArguments]:
        """What serves these arguments, and all that must be passed to it."""
        flat, cause = FlatArguments(as_array), None
        flat.extend((*args, *kwargs.values()) if kwargs else args, _ARGUMENT)  # `flatten_call`, inlined
        key = (*flat.key, *kwargs) if kwargs else tuple(flat.key)
        signature = self._signatures.get(key)
        for instance, product in signature.instances if signature else ():
            if (changed := instance.complete(flat)) is None:
                return product, flat
            flat, cause = flatten_call(args, kwargs, as_array), cause or changed
        try:
            for _ in range(2):  # the first reading may itself change something, as in a `defaultdict`
                instance, product = self._add(key, args, kwargs, as_array)
                flat = flatten_call(args, kwargs, as_array)
                self._count([cause] if cause else self._changed_arguments(args, kwargs, as_array))
                if (cause := instance.complete(flat)) is None:
                    return product, flat
            cause = f"`{cause}` changes each time that it is read"
            raise CompileError(cause, "Read it inside lc.comptime(...).")
        except Exception as error:
            hide_internals(error)
            raise

    def _add(
        self, key: Hashable, args: Args, kwargs: dict[str, Any], as_array: AsArray
    ) -> tuple[Instance, T]:
        with compiling(), profiling.compilation(self.function):
            if len(self._signatures) >= _MAX_SIGNATURES:
                del self._signatures[next(iter(self._signatures))]
            signature = self._signatures.setdefault(key, _Specializations())
            instance = instantiate(
                self.function, self._body(args, kwargs), self.options, as_array, signature.history
            )
            entry = instance, self._product(instance)
            signature.instances = (entry, *signature.instances[: _MAX_INSTANCES - 1])
        return entry

    def _count(self, causes: list[str]) -> None:
        for name in () if is_library(self.function.__module__) else causes:
            self._causes[name] += 1
            if self._causes[name] == _RECOMPILES_BEFORE_WARNING:
                kernel = self.function.__name__
                warn(f"{kernel} keeps being recompiled: `{name}` changes, and is read at compile time")

    def _changed_arguments(self, args: Args, kwargs: dict[str, Any], as_array: AsArray) -> list[str]:
        """The names of the arguments that are Python objects, and differ from the last instantiation's."""
        named = dict(zip(argument_names(self.function, len(args)), args, strict=False)) | kwargs
        flats = {name: flatten_call((value,), {}, as_array) for name, value in named.items()}
        keys = {name: flat.key for name, flat in flats.items() if _is_python_object(flat)}
        last, self._last_arguments = self._last_arguments, keys
        return [name for name, key in keys.items() if last.get(name, key) != key]


class CompiledInstances(Instances[Compiled]):
    def _product(self, instance: Instance) -> Compiled:
        instance.guards = tolerate_copies(instance.guards)
        return Compiled(self.function, instance, may_race=not is_library(self.function.__module__))
