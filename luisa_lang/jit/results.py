"""Makes CPython's objects from a program's values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np

from bytecode_frontend.evaluation.evaluator import by_cases, evaluator
from bytecode_frontend.evaluation.functions import Closure
from bytecode_frontend.evaluation.natives import is_symbolic_in
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast
from bytecode_frontend.values.kinds import AnyNumber, i32
from bytecode_frontend.values.text import noun
from lowering.ir.types import I64
from luisa_lang.jit import numbers
from luisa_lang.jit.arrays.values import ArrayValue
from luisa_lang.jit.complexes import parts
from luisa_lang.jit.containers.lists import HeapList
from luisa_lang.jit.containers.tables import Table
from luisa_lang.jit.native import collector, entry, layouts, machine
from luisa_lang.jit.native.layouts import call_api
from luisa_lang.jit.numba_types import numba_type_of
from luisa_lang.jit.unit import host_address, host_object, raise_if, unsupported

runs_natively(__name__)

_MAKERS = {"b": "PyBool_FromLong", "i": "PyLong_FromLongLong", "u": "PyLong_FromUnsignedLongLong"}


def _checked(address: AnyNumber) -> AnyNumber:
    """CPython has set an exception if it is 0, and `finish` prefers that one."""
    raise_if(address == 0, MemoryError, "cannot make the result")
    return address


@by_cases
def boxed(value: Any) -> AnyNumber:
    """The address of an object, with a new reference to it."""
    if numbers.is_number(value):
        return _checked(_number(value))
    if isinstance(value, ArrayValue):
        return _checked(_array(value))
    if isinstance(value, tuple):
        made = _sequence("Tuple", len(value), lambda put: [*map(put, range(len(value)), value)])
        return made if type(value) is tuple else _call(type(value)._make, made)  # type: ignore[attr-defined]
    if isinstance(value, HeapList):
        return _call(_typed_list(value), plain_list(value)) if value._items_.is_typed else plain_list(value)
    if isinstance(value, Table):
        entries = evaluator().call(list, value if value.host_type is set else evaluator().call(value.items))  # type: ignore[attr-defined]
        return _call(set if value.host_type is set else _typed_dict(value), plain_list(entries))
    if (
        is_symbolic_in(value)
        or isinstance(value, list | dict | set)
        or id(value) in evaluator().owned
        or isinstance(value, Closure)
    ):
        raise unsupported(f"{noun(value)} as a result")
    call_api("Py_IncRef", None, address := host_object(value))
    return address


def _number(value: Any) -> AnyNumber:
    sort = numbers.dtype_of(value).kind
    if sort in _MAKERS:
        return call_api(_MAKERS[sort], int, numbers.converted(value, numbers.INT))
    real, imag = (cast(part, float) for part in parts(value))
    return (
        call_api("PyFloat_FromDouble", int, real)
        if sort == "f"
        else call_api("PyComplex_FromDoubles", int, real, imag)
    )


def _array(value: ArrayValue) -> AnyNumber:
    array = value.stored()
    assert collector.free_capsule.symbol
    destructor = host_address(collector.free_capsule.address)
    objects = machine.on_stack(host_object(np.ndarray), host_object(array.dtype), destructor)
    axes, flags = machine.on_stack(*array.shape, *array.strides), layouts.WRITEABLE * array.is_writable
    owner = machine.as_int(array.owner)
    return entry.make_array(
        owner, array.address, array.ndim, machine.address_of(axes), flags, machine.address_of(objects)
    )


def _sequence(cls: str, length: Any, fill: Callable[[Callable[[Any, Any], None]], object]) -> AnyNumber:
    made = _checked(call_api(f"Py{cls}_New", int, length))

    def put(position: Any, item: object) -> None:
        call_api(f"Py{cls}_SetItem", i32, made, position, boxed(item))

    fill(put)
    return made


def plain_list(items: HeapList) -> AnyNumber:
    if items._items_.use() is None:
        return _sequence("List", 0, lambda _: None)
    length = items._length_()
    return _sequence("List", length, lambda put: machine.loop(length, lambda n: put(n, items._get_(n))))


def write_back(lists: Sequence[tuple[AnyNumber, HeapList]]) -> None:
    """All items are taken first, since emptying one of Python's lists may free what another now holds."""
    for address, made in [
        (address, plain_list(items)) for address, items in lists if items._items_.is_changed
    ]:
        call_api("PyList_SetSlice", i32, address, 0, I64.max, made)
        call_api("Py_DecRef", None, made)


def _call(function: Callable[[Any], object], argument: AnyNumber) -> AnyNumber:
    result = call_api("PyObject_CallOneArg", int, host_object(function), argument)
    call_api("Py_DecRef", None, argument)
    return _checked(result)


def _item_type(items: HeapList) -> Any:
    return items._items_.declared or numba_type_of(items._example_())


def _typed_list(value: HeapList) -> Callable[[Sequence[object]], object]:
    item_type = _item_type(value)

    def make(items: Sequence[object]) -> object:
        result = numba.typed.List.empty_list(item_type, len(items))
        for item in items:
            result.append(_as_typed(item, item_type))
        return result

    return make


def _typed_dict(value: Table) -> Callable[[Sequence[Any]], object]:
    key_type, value_type = map(_item_type, value._flatten_()[1][:2])

    def make(items: Sequence[Any]) -> object:
        result = numba.typed.Dict.empty(key_type, value_type)
        for key, item in items:
            result[_as_typed(key, key_type)] = _as_typed(item, value_type)
        return result

    return make


def _as_typed(item: Any, declared: Any) -> Any:
    """Or else Numba would warn of an unsafe cast."""
    if isinstance(declared, numba.types.BaseTuple) and type(item) is tuple:
        return tuple(map(_as_typed, item, declared))
    return np.dtype(str(declared)).type(item) if isinstance(declared, numba.types.Number) else item
