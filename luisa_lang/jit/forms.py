"""Finds the form of each value that is passed to a program which follows CPython."""

from __future__ import annotations

import enum
import inspect
import math
import random
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.variables import UNBOUND
from bytecode_frontend.markers import is_library, runs_natively
from bytecode_frontend.signature.arguments import FlatArguments, Role
from bytecode_frontend.signature.keys import ById
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.flattening import Composite
from bytecode_frontend.values.kinds import Scalar
from bytecode_frontend.values.references import Reference
from lowering.ir.types import I32, I64, U64
from luisa_lang.jit import arguments, objects, staging
from luisa_lang.jit.arguments import Constant, Equal, Form
from luisa_lang.runtime.arrays import as_array

runs_natively(__name__)

_MAX_DEPTH, _MAX_PARTS = 4, 64
_MAX_STRINGS = 4  # that one variable has had, before they stop being compiled in
_NUMBERS = (bool, int, float, complex, np.number, np.bool)
_GLOBAL_GENERATORS = [module.random.__self__ for module in (random, np.random)]


class Forms:
    """Finds the forms of one call's values."""

    def __init__(self, strings: dict[str, set[str]], is_staged: bool) -> None:
        """`strings` has those that have been seen, by where."""
        self._stage = staging.active.get() if is_staged else None
        self._strings, self._entered = strings, list[int]()
        self.passed: list[Any] = []
        self._flat = FlatArguments(arguments.as_captured)  # one for all, as they may share arrays

    def of(self, value: Any, name: str, in_list: bool = False) -> Form:
        cls = type(value)
        if cls is int and not I64.holds(value, value):
            return (
                objects.WideInt()
                if U64.holds(value, value)
                else objects.Unreadable(int, "an int has outgrown 64 bits")
            )
        if cls is str and not in_list:
            (seen := self._strings.setdefault(name, set())).update([value] * (len(seen) <= _MAX_STRINGS))
            return Equal(str, value) if len(seen) <= _MAX_STRINGS else objects.Unreadable(str)
        if self._stage and (isinstance(value, np.ndarray) or is_foreign_array(value)):
            if (
                not staging.keeps_elements(value)
                and type(form := self._of_layout(value)) is not objects.Unreadable
            ):
                self._stage.expect(value)
                return objects.Staged(
                    cls, arguments.of_any_shape(form) if in_list else form, math.prod(value.shape) > I32.max
                )
        if isinstance(value, (*_NUMBERS, np.ndarray)) and not isinstance(value, enum.Enum):
            form = self._of_numpy(value)
            return arguments.of_any_shape(form) if in_list else form
        if value is None or value is UNBOUND or isinstance(value, np.dtype) or _is_constant(value):
            return Equal(cls, value) if isinstance(value, np.dtype) else Constant(ById(value))
        if id(value) in self._entered or len(self._entered) >= _MAX_DEPTH:
            return objects.Unreadable(cls)
        self._entered.append(id(value))
        form = self._of_object(value, name, in_list)
        self._entered.pop()
        return form

    def _of_layout(self, array: Any) -> Form:
        """Its memory may be a GPU's, and is not read."""
        form = self._of_numpy(array) if isinstance(array, np.ndarray) else None
        assert self._stage is not None
        return form or self._of_numpy(staging.relocated(self._stage.view_of(array), array, 0))

    @staticmethod
    def _of_numpy(value: Any) -> Form:
        try:
            if isinstance(value, np.ndarray) and type(value) is not np.ndarray:
                as_array(value)  # it raises if the subclass has a meaning of its own
            return arguments.form_of(value, as_in_numba=False)
        except (CompileError, TypeError) as error:
            return objects.Unreadable(type(value), getattr(error, "cause", str(error)))

    def _of_object(self, value: Any, name: str, in_list: bool) -> Form:
        cls = type(value)
        if cls is list:
            return self._of_list(value, name, in_list)
        if isinstance(value, tuple) and pytrees.split(value) and len(value) <= _MAX_PARTS:
            return arguments.Tuple(
                cls, tuple(self.of(x, f"{name}[{n}]", in_list) for n, x in enumerate(value))
            )
        if in_list:
            return objects.Unreadable(cls)
        if isinstance(value, Composite) and value._needs_launch_ and not _is_resident(value):
            return objects.Unreadable(
                cls, f"only an @lc.kernel and CPython can use `{name}`, a {cls.__name__}"
            )
        if isinstance(value, Composite | Reference | Scalar) or is_foreign_array(value):
            self._flat.key = []
            self._flat.extend([value], Role.ARGUMENT)
            self.passed.append(value)
            return objects.Passed(tuple(self._flat.key), len(self.passed) - 1)
        if cls is FunctionType and not value.__kwdefaults__:
            contents = [getattr(cell, "cell_contents", UNBOUND) for cell in _filled(value.__closure__)]
            if len(contents) == len(value.__code__.co_freevars):
                cells = tuple(self.of(x, f"{name}.{n}") for n, x in enumerate(contents))
                defaults = self.of(value.__defaults__, f"{name}.__defaults__")
                return objects.Function(ById(value.__code__), ById(value.__globals__), cells, defaults)
        if cls is MethodType:
            return objects.Method(self.of(value.__func__, name), self.of(value.__self__, f"{name}.__self__"))
        is_plain = (
            not any("__getattribute__" in vars(base) for base in cls.__mro__[:-1])
            or cls.__module__ == "types"
        )
        is_plain &= not hasattr(cls, "__del__")  # which would run on the compiler's stand-in
        parts = pytrees.split(value) if cls is dict else pytrees.split_object(value) if is_plain else None
        keys: Any = parts[0].keys if parts else ()
        are_plain = all(
            type(key) is str and not isinstance(getattr(cls, key, None), property) for key in keys
        )
        if parts and len(keys) <= _MAX_PARTS and are_plain:
            labelled = zip(parts[1], parts[0].labels(name), strict=True)
            return objects.Parts(parts[0], tuple(self.of(*part) for part in labelled))
        return objects.Unreadable(cls)

    def _of_list(self, items: list[Any], name: str, is_nested: bool) -> Form:
        examples = dict(zip(map(type, items), items, strict=True))
        if list in examples:
            examples[list] = max((x for x in items if type(x) is list), key=len)
        forms = [
            self.of(x, name, in_list=True) for _, x in sorted(examples.items(), key=lambda x: repr(x[0]))
        ]
        if len(forms) > 1 and not all(isinstance(form, arguments.OneNumber) for form in forms):
            return objects.List(objects.Mixed(), is_nested)
        return objects.List(
            objects.OneOf(tuple(forms)) if len(forms) > 1 else forms[0] if forms else None, is_nested
        )


def _is_resident(value: Any) -> bool:
    try:
        return all(part.memory.is_resident for part in value._flatten_()[1])
    except (TypeError, RuntimeError):  # as for the root of a tree, or a field that has no memory yet
        return False


def _filled(cells: Any) -> list[Any]:
    return [cell for cell in cells or () if cell != type(cell)()]


def _is_constant(value: object) -> bool:
    """Whether the same object is likely to come again, and its attributes are guarded as a global's are."""
    if isinstance(value, FunctionType):
        return not value.__code__.co_flags & inspect.CO_NESTED and value.__name__ != "<lambda>"
    if inspect.isroutine(value) and any(getattr(value, "__self__", None) is x for x in _GLOBAL_GENERATORS):
        return True
    if isinstance(value, BuiltinFunctionType):
        return isinstance(value.__self__, ModuleType)
    module = type(value).__module__
    is_ours = callable(value) and (is_library(module) or module.startswith(("numpy", "numba")))
    return is_ours or isinstance(value, type | enum.Enum | ModuleType)


def is_foreign_array(value: object) -> bool:
    try:
        return as_array(value) is not None
    except TypeError:
        return False
