"""Makes CPython's objects from a program's values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numba
import numpy as np

from bytecode_frontend.evaluation.evaluator import by_cases, evaluator
from bytecode_frontend.evaluation.functions import Closure
from bytecode_frontend.evaluation.leaf_shapes import options_of, weak_kinds
from bytecode_frontend.evaluation.natives import is_symbolic_in
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import cast, exact, ir_of, run_time
from bytecode_frontend.values.kinds import TYPED, AnyNumber, Kind, i32, u64
from bytecode_frontend.values.numbers import Number, raw_of
from bytecode_frontend.values.python_rules import weakness
from bytecode_frontend.values.references import Reference
from bytecode_frontend.values.text import Text, format_field, noun
from lowering.ir.nodes import Space, Value
from lowering.ir.types import I64
from luisa_lang.autodiff.custom import detach
from luisa_lang.jit import numbers, staging
from luisa_lang.jit.arrays.values import ArrayValue
from luisa_lang.jit.complexes import Complex, is_complex, parts
from luisa_lang.jit.containers.list_methods import new_list
from luisa_lang.jit.containers.lists import HeapList
from luisa_lang.jit.containers.table_methods import Dict, members
from luisa_lang.jit.containers.tables import Table
from luisa_lang.jit.native import collector, entry, layouts, machine
from luisa_lang.jit.native.layouts import call_api
from luisa_lang.jit.numba_types import numba_type_of
from luisa_lang.jit.objects import Opaque
from luisa_lang.jit.unit import called, checked, host_address, host_object, rules, unit, unsupported

runs_natively(__name__)

_MAKERS = {"b": "PyBool_FromLong", "i": "PyLong_FromLongLong", "u": "PyLong_FromUnsignedLongLong"}


@by_cases
def boxed(value: Any) -> AnyNumber:
    """The address of an object, with a new reference to it."""
    if id(value) in unit().originals or isinstance(value, Opaque):
        return _shared(value.address if isinstance(value, Opaque) else unit().originals[id(value)][1])
    if numbers.is_number(value):
        return checked(_number(value) if not rules().follows_python else _number_as_in_python(value))
    if isinstance(value, ArrayValue):
        value = value.stored()
        unit().returned.update(value.origins if value.dtype.kind in "fcV" else ())
        made = checked(_array(value))
        return called(_handed_back, made) if unit().offload else made
    if isinstance(value, tuple):
        made = checked(call_api("PyTuple_New", int, len(value)))
        for position, item in enumerate(each_boxed(value)):
            call_api("PyTuple_SetItem", i32, made, position, item)
        return made if type(value) is tuple else called(type(value)._make, made)  # type: ignore[attr-defined]
    if isinstance(value, HeapList):
        if value._items_.is_typed:
            return called(_typed_list(value), plain_list(value))
        return _once(value, lambda: plain_list(value))
    if isinstance(value, Table):
        return _once(value._flatten_()[1][-1], lambda: _table(value))
    if isinstance(value, Text):
        return _text(value)
    if isinstance(value, Reference) and value._place_.home and value._place_.home.space is Space.LOCAL:
        return called(type(value)._new_, boxed(tuple(value._scalars_())))
    if owned := evaluator().owned.get(id(value)):
        is_new = (
            not owned.frozen and (type(value) is list or not owned.is_stand_in) and rules().follows_python
        )
        if is_new and (parts := pytrees.split(value) or pytrees.split_object(value)):
            return called(parts[0].build, boxed(tuple(parts[1])))
    if owned or is_symbolic_in(value) or isinstance(value, Closure):
        raise unsupported(f"a way to hand {noun(value)} to CPython")
    return _shared(host_object(value))


def each_boxed(values: Iterable[Any]) -> Iterator[AnyNumber]:
    """An array that comes twice becomes one object. The caller must keep each before it takes the next."""
    arrays: dict[int, AnyNumber] = {}
    for value in [*values]:
        made = _shared(arrays[id(value)]) if id(value) in arrays else boxed(value)
        if isinstance(value, ArrayValue):
            arrays[id(value)] = made
        yield made


def lent(values: Sequence[Any]) -> AnyNumber:
    """A tuple, for a function that only reads. Its arrays lie where the program has them."""
    made = checked(call_api("PyTuple_New", int, len(values)))
    for position, value in enumerate(values):
        item = checked(_array(value)) if isinstance(value, ArrayValue) else boxed(value)
        call_api("PyTuple_SetItem", i32, made, position, item)
    return made


def require_boxable(values: object) -> None:
    """An object that exists only while compiling would become two, if it were reached twice."""
    state = evaluator()
    options = (x for leaf in pytrees.leaves(values) if type(leaf) is Choice for x in leaf.options)
    parts = [part for part, _ in pytrees.walk([values, *options]) if id(part) not in unit().originals]
    held = [
        x
        for part in parts
        if not pytrees.split(part) and id(part) in state.owned
        for x in getattr(part, "__dict__", {}).values()
    ]
    mutable = [x for x in (*parts, *held) if id(x) in state.owned or isinstance(x, Reference)]
    if twice := [
        x for x in mutable if not isinstance(x, tuple | Complex) and sum(x is y for y in mutable) > 1
    ]:
        state.move_to_memory(twice)
        raise unsupported(f"a way to hand {noun(twice[0])} to CPython under two names")


def _handed_back(array: object) -> object:
    stage = staging.active.get()
    assert stage is not None
    return stage.handed_back(array)


def _shared(address: AnyNumber) -> AnyNumber:
    call_api("Py_IncRef", None, address)
    return address


def _once(items: HeapList, make: Callable[[], AnyNumber]) -> AnyNumber:
    """So that two names for one container still are such."""

    def new() -> list[Value]:
        items._header_.boxed = made = make()
        return [ir_of(made)]

    earlier = items._header_.boxed
    return Number(machine.either(earlier != 0, lambda: [ir_of(_shared(earlier))], new)[0], int)


def _table(value: Any) -> AnyNumber:
    entries = evaluator().call(
        new_list, evaluator().call(members if value.host_type is set else Dict.items, value)
    )
    is_plain = value.host_type is set or rules().follows_python
    return called(value.host_type if is_plain else _typed_dict(value), plain_list(entries))


def _text(text: Text) -> AnyNumber:
    pieces: list[Any] = [*text.pieces()]
    fields = [piece[0] if type(piece) is tuple else piece for piece in pieces]
    given = [Number(piece[1], TYPED.get(piece[1].type, bool)) for piece in pieces if type(piece) is tuple]
    given = detach(given) if unit().is_differentiated else given

    def render(numbers: Sequence[Any]) -> str:
        left = iter(numbers)
        return "".join(x if type(x) is str else format_field(x, raw_of(next(left))) for x in fields)

    return called(render, boxed(tuple(given)))


def _number(value: Any) -> AnyNumber:
    sort = numbers.dtype_of(value).kind
    if sort in _MAKERS:
        return call_api(_MAKERS[sort], int, ir_of(cast(value, u64 if sort == "u" else int)))
    real, imag = (cast(part, float) for part in parts(value))
    return (
        call_api("PyFloat_FromDouble", int, real)
        if sort == "f"
        else call_api("PyComplex_FromDoubles", int, real, imag)
    )


def _number_as_in_python(value: Any) -> AnyNumber:
    if type(value) in (bool, int, float, complex):
        return _shared(host_object(value))
    dtype, is_weak = numbers.dtype_of(value), weakness(parts(value)[0])

    def of_numpy() -> list[Value]:
        numbers.store(place := machine.on_stack(words=2), value if is_complex(value) else exact(value), dtype)
        return [ir_of(call_api("PyArray_Scalar", int, machine.address_of(place), host_object(dtype), 0))]

    def of_python() -> list[Value]:
        was_int = dtype.kind == "f" and not is_complex(value) and weak_kinds(value) == {int}
        return [ir_of(_number(cast(value, int) if was_int else value if is_complex(value) else exact(value)))]

    return Number(machine.either(run_time(is_weak), of_python, of_numpy)[0], int)


def _array(value: ArrayValue) -> AnyNumber:
    array = value.stored()
    assert collector.free_capsule.symbol
    destructor = host_address(collector.free_capsule.address)
    objects = machine.on_stack(
        host_object(np.ndarray), host_object(array.dtype), destructor, int(array.is_view)
    )
    axes, flags = machine.on_stack(*array.shape, *array.strides), layouts.WRITEABLE * array.is_writable
    owner = machine.as_int(array.owner)
    return entry.make_array(
        owner, array.address, array.ndim, machine.address_of(axes), flags, machine.address_of(objects)
    )


def _list(length: Any, fill: Callable[[Callable[[Any, Any], None]], object]) -> AnyNumber:
    made = checked(call_api("PyList_New", int, length))

    def put(position: Any, item: object) -> None:
        call_api("PyList_SetItem", i32, made, position, boxed(item))

    fill(put)
    return made


def plain_list(items: HeapList) -> AnyNumber:
    if items._items_.use() is None:
        return _list(0, lambda _: None)
    length = items._header_.length
    return _list(length, lambda put: machine.loop(length, lambda n: put(n, items._get_(n))))


def write_back(lists: Sequence[tuple[AnyNumber, HeapList]]) -> None:
    """All items are taken first, since emptying one of Python's lists may free what another now holds."""
    changed = [(address, items, plain_list(items)) for address, items in lists if items._items_.is_changed]
    for address, items, made in changed:
        call_api("PyList_SetSlice", i32, address, I64.max if items._items_.unread else 0, I64.max, made)
        call_api("Py_DecRef", None, made)


def number_from(address: AnyNumber, kind: Kind) -> AnyNumber:
    """It takes over the reference."""
    reader = "PyFloat_AsDouble" if kind is float else "PyLong_AsLongLong"
    number = call_api(reader, kind, checked(address))
    call_api("Py_DecRef", None, address)
    return number


def call_python(function: Callable[[Any], object], argument: Any, kind: Kind | None = None) -> Any:
    """For a function that cannot change what the program has read. It gives a number of this kind, if any."""
    parts = (x for part in pytrees.reachable(argument) for x in options_of(part))
    if held := [x for x in parts if isinstance(x, ArrayValue | HeapList | Table)]:
        raise unsupported(f"a way to lend {noun(held[0])} to CPython")
    unit().has_effects, gil = True, call_api("PyGILState_Ensure", i32)
    result = call_api("PyObject_CallOneArg", int, host_object(function), given := boxed(argument))
    call_api("Py_DecRef", None, given)
    number = number_from(result, kind) if kind else call_api("Py_DecRef", None, result)
    call_api("PyGILState_Release", None, gil)
    checked(result)
    return number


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
