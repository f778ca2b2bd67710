"""The forms of all that a program which follows CPython may be given. See `arguments`.

An object's attributes are read at the entry. No code of the user's runs in CPython until the program has
ended, and compiled code cannot assign them, so they stay as they are.
"""

from __future__ import annotations

import inspect
from collections.abc import Hashable
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.functions import ArgumentCell, Closure
from bytecode_frontend.evaluation.leaf_shapes import BoundShape
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.signature.keys import ById
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import cast, ir_of
from bytecode_frontend.values.context import Allocated
from bytecode_frontend.values.join_shape import Copies, Shape
from bytecode_frontend.values.kinds import AnyNumber, i32, u64
from bytecode_frontend.values.numbers import Number
from bytecode_frontend.values.ownership import Owned
from bytecode_frontend.values.references import Reference
from lowering.ir.nodes import Value
from lowering.ir.types import I64, Type
from luisa_lang.jit import arguments, staging
from luisa_lang.jit.arguments import Constant, Equal, Form, Reader
from luisa_lang.jit.arrays.values import Array
from luisa_lang.jit.containers.lists import HeapList, ItemType
from luisa_lang.jit.native import machine
from luisa_lang.jit.native.layouts import PyObject, call_api
from luisa_lang.jit.native.machine import Words
from luisa_lang.jit.unit import called, has_learned, host_object, learn, unit, unsupported

runs_natively(__name__)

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
class Unreadable(Form):
    cls: type
    reason: str = ""

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        reader.of_class(address, self.cls)
        # Others of its class have better forms, which this program must not take.
        reader.is_general |= self.cls in (int, list, tuple, dict) or issubclass(self.cls, np.ndarray)
        return Opaque(address, self.cls, self.reason)


@dataclass(frozen=True)
class WideInt(Form):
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
class OneOf(Form):
    """Numbers of several classes, as the items of one list may be."""

    forms: tuple[Any, ...]

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        tests = [cast(PyObject(address).type == host_object(form.cls), i32) for form in self.forms[1:]]
        tag = sum((test * position for position, test in enumerate(tests, start=1)), i32(0))
        return evaluator().split(Choice(tag, [*self.forms]), lambda form: form.read(reader, address, name))


@dataclass(frozen=True)
class List(Form):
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
class Parts(Form):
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
class Function(Form):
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
class Method(Form):
    function: Form
    receiver: Form

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        reader.of_class(address, MethodType)
        function = self.function.read(reader, _attribute(reader, address, "__func__"), name)
        receiver = self.receiver.read(reader, _attribute(reader, address, "__self__"), f"{name}.__self__")
        return _standing_for(address, MethodType(function, receiver))


@dataclass(frozen=True)
class Passed(Form):
    """One of the language's own values. Python takes it apart at each call, as for a kernel."""

    key: Hashable
    position: int

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        value = evaluator().inputs.argument(reader.passed[self.position], name)
        unit().has_effects |= not isinstance(value, Number | Reference | Array)
        return value if isinstance(value, Number) else _standing_for(address, value)


@dataclass(frozen=True)
class Staged(Form):
    """An array that a GPU must be able to reach. See `staging`."""

    cls: type
    form: Form
    is_huge: bool  # a statement over it may be too long for a launch

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        program = unit()
        program.staged.add(name)
        program.needs_copies |= self.is_huge

        def staged(array: object) -> object:
            stage = staging.active.get()
            assert stage is not None
            return stage.staged(array, name, not program.needs_copies, program.may_write(name))

        reader.of_class(address, self.cls)
        call_api("Py_IncRef", None, address)
        call_api("Py_DecRef", None, copy := called(staged, address))  # the stage keeps it alive
        return self.form.read(reader, copy, name)


class _AnyDict(Form):
    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        return Opaque(address, dict)


ANY_DICT = _AnyDict()


@dataclass(frozen=True)
class Mixed(Form):
    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        raise unsupported(f"a way to read the items of `{name}`, which are of different sorts")


def note_changed_lists(reader: Reader) -> None:
    """If one may have changed when an exception leaves the program, it must then be written back."""
    if any(items.root.is_changed for items in reader.inner_lists):
        raise unsupported("a way to change a list within a list of the caller's")
    changed = [(CHANGES_LISTS, name) for name, (_, copy) in reader.lists.items() if copy._items_.is_changed]
    if new := [fact for fact in changed if not has_learned(fact)]:
        evaluator().restart_state.learned |= dict.fromkeys([CHANGES_LISTS, *new[1:]])
        learn(new[0])
