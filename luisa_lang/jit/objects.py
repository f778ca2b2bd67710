"""The forms of all that a program which follows CPython may be given. See `arguments`.

An object's attributes are read at the entry. No code of the user's runs in CPython until the program has
ended, and compiled code cannot assign them, so they stay as they are.
"""

from __future__ import annotations

import enum
import inspect
import random
from collections.abc import Hashable
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.functions import ArgumentCell, Closure
from bytecode_frontend.evaluation.leaf_shapes import BoundShape
from bytecode_frontend.evaluation.variables import UNBOUND, Choice
from bytecode_frontend.markers import is_library, runs_natively
from bytecode_frontend.signature.arguments import FlatArguments, Role
from bytecode_frontend.signature.keys import ById
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import cast, ir_of
from bytecode_frontend.values.context import Allocated
from bytecode_frontend.values.flattening import Composite
from bytecode_frontend.values.join_shape import Copies, Shape
from bytecode_frontend.values.kinds import AnyNumber, Scalar, i32, u64
from bytecode_frontend.values.numbers import Number
from bytecode_frontend.values.ownership import Owned
from bytecode_frontend.values.references import Reference
from lowering.ir.nodes import Value
from lowering.ir.types import I64, U64, Type
from luisa_lang.jit import arguments, staging
from luisa_lang.jit.arguments import Constant, Equal, Form, Reader
from luisa_lang.jit.arrays.values import Array
from luisa_lang.jit.containers.lists import HeapList, ItemType
from luisa_lang.jit.native import machine
from luisa_lang.jit.native.layouts import PyObject, call_api
from luisa_lang.jit.native.machine import Words
from luisa_lang.jit.unit import called, has_learned, host_object, learn, unit, unsupported
from luisa_lang.runtime.arrays import as_array

runs_natively(__name__)

_MAX_DEPTH, _MAX_PARTS = 4, 64
_MAX_STRINGS = 4  # that one variable has had, before they stop being compiled in
_NUMBERS = (bool, int, float, complex, np.number, np.bool)
_GLOBAL_GENERATORS = [module.random.__self__ for module in (random, np.random)]
CHANGES_LISTS = "changes a list of the caller's"


class Opaque(Allocated):
    """One of the caller's objects, which compiled code can only hand on."""

    def __init__(self, address: AnyNumber, cls: type, reason: str = "") -> None:
        self.address, self.host_type, self.reason = address, cls, reason
        self.advice = reason

    @property
    def type_name(self) -> str:
        return self.host_type.__name__

    def describe(self) -> str:
        return f"a {self.type_name}"

    def attribute(self, name: str) -> Any:
        if issubclass(self.host_type, np.random.Generator | np.random.RandomState):
            return MethodType(getattr(self.host_type, name), self)
        return self._refuse()

    def _refuse(self, *args: object) -> Any:
        raise CompileError(self.reason or f"only CPython can use a {self.type_name}")

    __bool__ = __index__ = __int__ = __float__ = __hash__ = __eq__ = __ne__ = __format__ = _refuse
    __getitem__ = __setitem__ = __iter__ = __len__ = __call__ = __repr__ = __contains__ = _refuse
    __add__ = __radd__ = __mul__ = __rmul__ = __sub__ = __rsub__ = __lt__ = __gt__ = _refuse

    def _shape_(self) -> Shape:
        return _Addresses(self.host_type)


@dataclass(eq=False)
class _Addresses(BoundShape):
    cls: type
    noun = "an object"

    @property
    def types(self) -> list[Type]:
        return [I64]

    def admit(self, value: object) -> Shape | None:
        return self if isinstance(value, Opaque) and value.host_type is self.cls else None

    def send(self, value: Any, copies: Copies) -> list[Value]:
        return [ir_of(value.address)]

    def receive(self, values: Any) -> Any:
        return Opaque(Number(next(values), int), self.cls)


@dataclass(frozen=True)
class _Opaque(Form):
    cls: type
    reason: str = ""

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        reader.of_class(address, self.cls)
        # Others of its class have better forms, which this program must not take.
        reader.is_general |= self.cls in (int, list, tuple, dict) or issubclass(self.cls, np.ndarray)
        return Opaque(address, self.cls, self.reason)


@dataclass(frozen=True)
class _Wide(Form):
    """An `int` from 2**63 up to 2**64."""

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        reader.of_class(address, int)
        for bound, comparison in ((1 << 63, _AT_LEAST), (1 << 64, _BELOW)):
            reader.require(
                call_api("PyObject_RichCompareBool", i32, address, host_object(bound), comparison) == 1
            )
        return Number(call_api("PyLong_AsUnsignedLongLongMask", u64, address).ir, u64, is_weak=True)


_BELOW, _AT_LEAST = 0, 5


@dataclass(frozen=True)
class _OneOf(Form):
    """Numbers of several classes, as the items of one list may be."""

    forms: tuple[Any, ...]

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        tests = [cast(PyObject(address).type == host_object(form.cls), i32) for form in self.forms[1:]]
        tag = sum((test * position for position, test in enumerate(tests, start=1)), i32(0))
        return evaluator().split(Choice(tag, [*self.forms]), lambda form: form.read(reader, address, name))


@dataclass(frozen=True)
class _List(Form):
    """The items are copied only if the program needs them. What it changes is written back at its end."""

    item: Form | None  # None if it is empty
    is_nested: bool = False

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        given, needs_items = reader.of_class(address, list), ("needs the items of", name)
        copy = HeapList.of((), ItemType.here(name))
        copy._header_.boxed = address
        if self.is_nested:
            reader.inner_lists.append(copy._items_)
        else:
            reader.add_list(address, copy, name)
        if not (self.is_nested or has_learned(needs_items)):
            copy._items_.unread = needs_items
        elif self.item is None:
            copy._items_.unread = None
            reader.require(given.length == 0)
        else:
            copy._items_.unread, item = None, self.item
            machine.loop(
                given.length, lambda n: copy._append_(item.read(reader, Words(given.items)[n], name))
            )
        copy._items_.is_changed = has_learned((CHANGES_LISTS, name))  # an exit may come before the change
        return copy


@dataclass(frozen=True)
class _Parts(Form):
    """A dict, or an object with attributes."""

    tree: pytrees.TreeDef
    parts: tuple[Form, ...]

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        (cls, keys), values = self.tree, []
        assert not isinstance(keys, int)
        reader.of_class(address, cls)
        if cls is dict or (hasattr(cls, "__dictoffset__") and cls.__dictoffset__):
            names = address if cls is dict else _attribute(reader, address, "__dict__")
            slots = sum(inspect.ismemberdescriptor(getattr(cls, str(key), None)) for key in keys)
            reader.require(call_api("PyDict_Size", int, names) == len(keys) - slots * (cls is not dict))
        cursor = machine.on_stack(0, 0, 0)
        for key, label, form in zip(keys, self.tree.labels(name), self.parts, strict=True):
            if cls is dict:
                call_api("PyDict_Next", i32, address, *(machine.address_of(cursor.at(n)) for n in (0, 8, 16)))
                Equal(type(key), key).read(reader, Words(cursor)[1], "")
            part = Words(cursor)[2] if cls is dict else _attribute(reader, address, str(key))
            values.append(form.read(reader, part, label))
        made = self.tree.build(values)
        evaluator().owned[id(made)] = Owned(made, 0, "was made outside it", is_stand_in=True)
        return _standing_for(address, made)


def _attribute(reader: Reader, address: AnyNumber, name: str) -> AnyNumber:
    """It must be one that the object itself keeps alive."""
    found = call_api("PyObject_GenericGetAttr", int, address, host_object(name))
    machine.either(found == 0, lambda: call_api("PyErr_Clear", None))
    reader.require(found != 0)
    call_api("Py_DecRef", None, found)
    return found


def _standing_for(address: AnyNumber, value: Any) -> Any:
    unit().originals[id(value)] = value, address
    return value


class _GivenCell(ArgumentCell):
    """`argument` is what the cell holds."""

    def read(self, is_raw: bool) -> Any:
        if str(self.position) in unit().assigned_cells:
            raise unsupported(f"a way to show `{self.position}` to an inner function while a loop assigns it")
        return self.argument


@dataclass(frozen=True)
class _Function(Form):
    """A lambda or an inner function, which may be a new object at each call."""

    code: ById
    namespace: ById
    cells: tuple[Form, ...]
    defaults: Form

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        reader.of_class(address, FunctionType)
        code, namespace, defaults, _ = (
            form.read(reader, _attribute(reader, address, f"__{part}__"), name)
            for part, form in zip(
                ("code", "globals", "defaults", "kwdefaults"),
                (Constant(self.code), Constant(self.namespace), self.defaults, Constant(ById(None))),
                strict=True,
            )
        )
        held, cells = PyObject(_attribute(reader, address, "__closure__")), []
        for position, (form, label) in enumerate(zip(self.cells, code.co_freevars, strict=True)):
            contents = _attribute(reader, held[arguments.FIRST_ITEM + position], "cell_contents")
            cells.append(_GivenCell(form.read(reader, contents, f"{name}.{label}"), label))
        return _standing_for(address, Closure(code, namespace, tuple(cells), defaults))


@dataclass(frozen=True)
class _Method(Form):
    function: Form
    receiver: Form

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        reader.of_class(address, MethodType)
        function = self.function.read(reader, _attribute(reader, address, "__func__"), name)
        receiver = self.receiver.read(reader, _attribute(reader, address, "__self__"), f"{name}.__self__")
        return _standing_for(address, MethodType(function, receiver))


@dataclass(frozen=True)
class _Passed(Form):
    """One of the language's own values. Python takes it apart at each call, as for a kernel."""

    key: Hashable
    position: int

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        value = evaluator().inputs.argument(reader.passed[self.position], name)
        unit().has_effects |= not isinstance(value, Number | Reference | Array)
        return value if isinstance(value, Number) else _standing_for(address, value)


@dataclass(frozen=True)
class _Staged(Form):
    """An array that a GPU must be able to reach. See `staging`."""

    cls: type
    form: Form

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        def staged(array: object) -> object:
            stage = staging.active.get()
            assert stage is not None
            return stage.staged(array, name)

        reader.of_class(address, self.cls)
        call_api("Py_IncRef", None, address)
        call_api("Py_DecRef", None, copy := called(staged, address))  # the stage keeps it alive
        return self.form.read(reader, copy, name)


class _AnyDict(Form):
    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        return Opaque(address, dict)


ANY_DICT = _AnyDict()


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
            return _Wide() if U64.holds(value, value) else _Opaque(int, "an int has outgrown 64 bits")
        if cls is str and not in_list:
            (seen := self._strings.setdefault(name, set())).update([value] * (len(seen) <= _MAX_STRINGS))
            return Equal(str, value) if len(seen) <= _MAX_STRINGS else _Opaque(str)
        if self._stage and (isinstance(value, np.ndarray) or is_foreign_array(value)):
            if not staging.keeps_elements(value) and type(form := self._of_layout(value)) is not _Opaque:
                self._stage.expect(value)
                return _Staged(cls, form)
        if isinstance(value, (*_NUMBERS, np.ndarray)) and not isinstance(value, enum.Enum):
            return self._of_numpy(value)
        if value is None or value is UNBOUND or isinstance(value, np.dtype) or _is_constant(value):
            return Equal(cls, value) if isinstance(value, np.dtype) else Constant(ById(value))
        if id(value) in self._entered or len(self._entered) >= _MAX_DEPTH:
            return _Opaque(cls)
        self._entered.append(id(value))
        form = self._of_object(value, name, in_list)
        self._entered.pop()
        return form

    def _of_layout(self, array: Any) -> Form:
        """Its memory may be a GPU's, and is not read."""
        form = self._of_numpy(array) if isinstance(array, np.ndarray) else None
        return form if type(form) is _Opaque else self._of_numpy(staging.relocated(array, array, 0))

    @staticmethod
    def _of_numpy(value: Any) -> Form:
        try:
            if isinstance(value, np.ndarray) and type(value) is not np.ndarray:
                as_array(value)  # it raises if the subclass has a meaning of its own
            return arguments.form_of(value, as_in_numba=False)
        except (CompileError, TypeError) as error:
            return _Opaque(type(value), getattr(error, "cause", str(error)))

    def _of_object(self, value: Any, name: str, in_list: bool) -> Form:
        cls = type(value)
        if cls is list:
            return self._of_list(value, name, in_list)
        if isinstance(value, tuple) and pytrees.split(value) and len(value) <= _MAX_PARTS:
            return arguments.Tuple(
                cls, tuple(self.of(x, f"{name}[{n}]", in_list) for n, x in enumerate(value))
            )
        if in_list:
            return _Opaque(cls)
        if isinstance(value, Composite) and value._needs_launch_ and not _is_resident(value):
            return _Opaque(cls, f"only an @lc.kernel and CPython can use `{name}`, a {cls.__name__}")
        if isinstance(value, Composite | Reference | Scalar) or is_foreign_array(value):
            self._flat.key = []
            self._flat.extend([value], Role.ARGUMENT)
            self.passed.append(value)
            return _Passed(tuple(self._flat.key), len(self.passed) - 1)
        if cls is FunctionType and not value.__kwdefaults__:
            contents = [getattr(cell, "cell_contents", UNBOUND) for cell in _filled(value.__closure__)]
            if len(contents) == len(value.__code__.co_freevars):
                cells = tuple(self.of(x, f"{name}.{n}") for n, x in enumerate(contents))
                defaults = self.of(value.__defaults__, f"{name}.__defaults__")
                return _Function(ById(value.__code__), ById(value.__globals__), cells, defaults)
        if cls is MethodType:
            return _Method(self.of(value.__func__, name), self.of(value.__self__, f"{name}.__self__"))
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
            return _Parts(parts[0], tuple(self.of(*part) for part in labelled))
        return _Opaque(cls)

    def _of_list(self, items: list[Any], name: str, is_nested: bool) -> Form:
        examples = dict(zip(map(type, items), items, strict=True))
        if list in examples:
            examples[list] = max((x for x in items if type(x) is list), key=len)
        forms = [
            self.of(x, name, in_list=True) for _, x in sorted(examples.items(), key=lambda x: repr(x[0]))
        ]
        if len(forms) > 1 and not all(isinstance(form, arguments.OneNumber) for form in forms):
            return _List(_Mixed(), is_nested)
        return _List(_OneOf(tuple(forms)) if len(forms) > 1 else forms[0] if forms else None, is_nested)


@dataclass(frozen=True)
class _Mixed(Form):
    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        raise unsupported(f"a way to read the items of `{name}`, which are of different sorts")


def _is_resident(value: Composite) -> bool:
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


def note_changed_lists(reader: Reader) -> None:
    """If one may have changed when an exception leaves the program, it must then be written back."""
    if any(items.root.is_changed for items in reader.inner_lists):
        raise unsupported("a way to change a list within a list of the caller's")
    changed = [(CHANGES_LISTS, name) for name, (_, copy) in reader.lists.items() if copy._items_.is_changed]
    if new := [fact for fact in changed if not has_learned(fact)]:
        evaluator().restart_state.learned |= dict.fromkeys([CHANGES_LISTS, *new[1:]])
        learn(new[0])
