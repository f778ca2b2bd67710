"""The cache of a function's instantiations."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from types import FunctionType
from typing import Any, Generic, TypeVar

from bytecode_frontend.bodies import argument_names
from bytecode_frontend.errors import CompileError, warn
from bytecode_frontend.instantiate import Body, Instance, compiling, hide_internals, instantiate
from bytecode_frontend.markers import is_library
from bytecode_frontend.signature.arguments import AsArray, FlatArguments, Role, TooDeep
from bytecode_frontend.signature.inputs import NumberHistory, new_schema
from bytecode_frontend.signature.tables import Schema
from bytecode_frontend.values import pytrees
from lowering.ir.module import Options
from luisa_lang.runtime import profiling
from luisa_lang.runtime.arrays import as_array
from luisa_lang.runtime.compiled import Compiled
from luisa_lang.runtime.copied_classes import tolerate_copies

T = TypeVar("T")
Args = tuple[Any, ...]
Schemas = Mapping[object, Schema | None]

_ARGUMENT = Role.ARGUMENT  # looking it up takes as long as flattening a number
_MAX_SIGNATURES = 512
_MAX_INSTANCES = 64  # of one signature
_RECOMPILES_BEFORE_WARNING = 16


def flatten_call(args: Args, kwargs: dict[str, Any], as_array: AsArray = as_array) -> FlatArguments:
    flat = FlatArguments(as_array)
    flat.extend((*args, *kwargs.values()) if kwargs else args, _ARGUMENT)
    return flat


def with_tables(
    function: FunctionType, schemas: Schemas, args: Args, kwargs: dict[str, Any]
) -> tuple[Args, Any]:
    """The arguments, with a table in place of each whose objects are data."""

    def passed(name: str, value: object) -> object:
        return schema.table_of(value) if (schema := schemas.get(name)) else value

    positional = tuple(map(passed, argument_names(function, len(args)), args))
    return positional, {name: passed(name, value) for name, value in kwargs.items()}


def _is_python_object(flat: FlatArguments) -> bool:
    return not flat.shared and (len(flat.key) > 1 or not flat.words)


@dataclass
class _Specializations(Generic[T]):
    history: NumberHistory
    instances: tuple[tuple[Instance, T], ...] = ()


class Instances(ABC, Generic[T]):
    """T is what is made of each instance."""

    def __init__(self, function: FunctionType, options: Options) -> None:
        self.function, self.options = function, options
        self._signatures: dict[Hashable, _Specializations[T]] = {}
        self._last_arguments: dict[str, list[object]] = {}
        self._schemas: dict[object, Schema | None] = {}  # all signatures share them
        self._causes: Counter[str] = Counter()

    @abstractmethod
    def _body(self, args: Args, kwargs: dict[str, Any]) -> Body: ...

    @abstractmethod
    def _product(self, instance: Instance) -> T: ...

    def _find(
        self, args: Args, kwargs: dict[str, Any], as_array: AsArray = as_array
    ) -> tuple[T, FlatArguments]:
        """What serves these arguments, and all that must be passed to it."""
        key, flat = self._flatten(args, kwargs, as_array)
        signature, cause = self._signatures.get(key), None
        for instance, product in signature.instances if signature else ():
            if (changed := instance.complete(flat)) is None:
                return product, flat
            flat, cause = self._flatten(args, kwargs, as_array)[1], cause or changed
        try:
            for _ in range(2):  # the first reading may itself change something, as in a `defaultdict`
                instance, product = self._add(args, kwargs, as_array)
                flat = self._flatten(args, kwargs, as_array)[1]
                self._count([cause] if cause else self._changed_arguments(args, kwargs, as_array))
                if (cause := instance.complete(flat)) is None:
                    return product, flat
            cause = f"`{cause}` changes each time that it is read"
            raise CompileError(cause, "Read it inside lc.comptime(...).")
        except Exception as error:
            hide_internals(error)
            raise

    def _flatten(
        self, args: Args, kwargs: dict[str, Any], as_array: AsArray
    ) -> tuple[Hashable, FlatArguments]:
        given, named = (
            with_tables(self.function, self._schemas, args, kwargs) if self._schemas else (args, kwargs)
        )
        flat = FlatArguments(as_array)
        try:
            flat.extend((*given, *named.values()) if named else given, _ARGUMENT)  # `flatten_call`, inlined
        except TooDeep:
            if not self._tabulate_trees(args, kwargs, as_array):
                raise
            return self._flatten(args, kwargs, as_array)
        return (*flat.key, *named) if named else tuple(flat.key), flat

    def _tabulate_trees(self, args: Args, kwargs: dict[str, Any], as_array: AsArray) -> bool:
        """Make data of the objects that are nested too deeply to be taken apart."""
        count = len(self._schemas)
        for name, value in self._by_name(args, kwargs).items():
            try:
                flatten_call((value,), {}, as_array)
            except TooDeep:
                if any(pytrees.is_record(item) for item, _ in pytrees.walk(value)):
                    self._schemas.setdefault(name, new_schema(as_array))
        return len(self._schemas) > count

    def _by_name(self, args: Args, kwargs: dict[str, Any]) -> dict[str, object]:
        return dict(zip(argument_names(self.function, len(args)), args, strict=False)) | kwargs

    def _add(self, args: Args, kwargs: dict[str, Any], as_array: AsArray) -> tuple[Instance, T]:
        with compiling(), profiling.compilation(self.function):
            history = self._signature(args, kwargs, as_array).history
            instance = instantiate(self.function, self._body(args, kwargs), self.options, as_array, history)
            entry = instance, self._product(instance)
            signature = self._signature(args, kwargs, as_array)  # an argument may have become a table
            signature.instances = (entry, *signature.instances[: _MAX_INSTANCES - 1])
        return entry

    def _signature(self, args: Args, kwargs: dict[str, Any], as_array: AsArray) -> _Specializations[T]:
        key = self._flatten(args, kwargs, as_array)[0]
        if key not in self._signatures and len(self._signatures) >= _MAX_SIGNATURES:
            del self._signatures[next(iter(self._signatures))]
        history = NumberHistory(
            schemas=self._schemas, guesses_counters=not is_library(self.function.__module__)
        )
        return self._signatures.setdefault(key, _Specializations(history))

    def _count(self, causes: list[str]) -> None:
        for name in () if is_library(self.function.__module__) else causes:
            self._causes[name] += 1
            if self._causes[name] == _RECOMPILES_BEFORE_WARNING:
                kernel = self.function.__name__
                warn(f"{kernel} keeps being recompiled: `{name}` changes, and is read at compile time")

    def _changed_arguments(self, args: Args, kwargs: dict[str, Any], as_array: AsArray) -> list[str]:
        """The names of the arguments that are Python objects, and differ from the last instantiation's."""
        named = self._by_name(*with_tables(self.function, self._schemas, args, kwargs))
        flats = {name: flatten_call((value,), {}, as_array) for name, value in named.items()}
        keys = {name: flat.key for name, flat in flats.items() if _is_python_object(flat)}
        last, self._last_arguments = self._last_arguments, keys
        return [name for name, key in keys.items() if last.get(name, key) != key]


class CompiledInstances(Instances[Compiled]):
    def _product(self, instance: Instance) -> Compiled:
        instance.guards = tolerate_copies(instance.guards)
        return Compiled(self.function, instance, may_race=not is_library(self.function.__module__))
