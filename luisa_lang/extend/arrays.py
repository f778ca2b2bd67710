"""Arrays whose elements lie where a library says."""

import weakref
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, cast

from bytecode_frontend.evaluation.evaluator import by_cases
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.context import Symbolic, active
from bytecode_frontend.values.flattening import Composite
from bytecode_frontend.values.indexing import Indexable
from bytecode_frontend.values.kinds import TYPED, AnyNumber, i32, u8
from bytecode_frontend.values.places import KernelPlace, Place
from bytecode_frontend.values.text import noun
from lowering.ir.nodes import Role, Space
from luisa_lang.extend.calls import call
from luisa_lang.extend.numbers import convert
from luisa_lang.intrinsics.atomics import locate
from luisa_lang.runtime import observers
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.device import Device
from luisa_lang.runtime.growing import GrowingPool
from luisa_lang.runtime.memory import Memory, Usage
from luisa_lang.types import layout
from luisa_lang.types.layout import Element, size_of
from luisa_lang.types.strided import ArrayType, KernelView, Strided

runs_natively(__name__)


class ArrayBase(Indexable):
    """An array that has `__len__`, and either `_locate_` or its own `__getitem__` and `__setitem__`."""

    __slots__ = ()

    def _length_(self) -> Any:
        return call(len, self) if active() else len(self)  # type: ignore[arg-type]

    def _locate_(self, key: Any) -> tuple[Element, Place]:
        """The type and place of an element. Indexing and the atomics follow from this."""
        raise TypeError(f"the elements of {noun(self)} have no place, as it does not define `_locate_`")

    def __getitem__(self, key: Any) -> Any:
        return _access(self, lambda array: layout.load(*locate(array, key)))

    def __setitem__(self, key: Any, value: Any) -> None:
        _access(self, lambda array: layout.store(*locate(array, key), value))


def _access(array: Any, action: Callable[[Any], Any]) -> Any:
    """Apply `action` to the array. If a run-time branch has chosen among arrays, emit it once for each."""
    is_plain = active() and isinstance(array, Composite) and not isinstance(array, Symbolic)
    if not (is_plain and any(type(part) is Choice for part in array._flatten_()[1])):
        return action(array)
    in_each_case: Callable[..., Any] = by_cases(
        lambda *parts: action(pytrees.adopt(array._rebuild_(list(parts))))
    )
    return in_each_case(*array._flatten_()[1])


def array_at(element: Element, place: Place, shape: tuple[AnyNumber, ...]) -> Strided:
    """In compiled code, a dense array that starts at `place`. Its lengths may be run-time numbers."""
    assert isinstance(place, KernelPlace)
    strides, size = list[Any](), size_of(element)
    for length in reversed(shape):
        strides.insert(0, size)
        size = size * length
    form = ArrayType(element, (*[None] * (len(shape) - 1), strides[-1]), True, TYPED[place.offset.type], i32)
    is_exact = place.is_exact and place.region.space is not Space.LOCAL  # each local scalar is a cell
    return KernelView(form, replace(place, is_exact=is_exact), shape, tuple(strides))


def resident_buffer(device: Device, type: object, shape: Any) -> Buffer[Any]:
    """A buffer for a `Composite` that needs a launch. With only such parts, `@lc.jit` can use it too."""
    buffer: Buffer[Any] = device.create_buffer(type, shape)
    buffer.memory.is_resident = True
    return buffer


def growing_pool(device: Device, units: range, counters: Buffer[Any], margin: int) -> Buffer[Any]:
    """Resident bytes up to the end of `units`, which on a GPU get their memory between launches.

    Kernels add the units that they take to `counters[0]`, and leave the last `counters[1]` alone.
    """
    if (reservation := device.space.reserve(units.stop)) is None:
        return resident_buffer(device, u8, units.stop)
    memory = Memory(reservation, reservation.address, space=device.space)
    memory.device, memory.is_resident = device, True
    GrowingPool(reservation, units, counters.memory, margin)
    return Buffer(u8, memory, (units.stop,), (1,))


def derive_on_tapes(buffer: Buffer[Any], commands: Callable[[Buffer[Any]], Iterable[Command]]) -> None:
    """`commands(buffer)` compute it from other arrays. A tape runs them before it first uses the buffer."""
    reference = weakref.ref(buffer)  # or the memory would be in a cycle, and be freed late
    buffer.memory.derivation = lambda: [] if (alive := reference()) is None else [*commands(alive)]


def track_usage(pool: Buffer[Any], spans: Callable[[Buffer[Any]], Iterable[range]]) -> None:
    """`spans(pool)` gives the bytes in use, which are all that a tape copies."""
    form, reference = (pool.shape, pool.strides), weakref.ref(pool.memory)  # as in `derive_on_tapes`
    element = pool.element
    pool.memory.usage = Usage(pool.nbytes, lambda: spans(Buffer(element, cast(Memory, reference()), *form)))


def load_as(role: Role, place: Place, kind: Element) -> Any:
    """Load an integer, with a promise that spares differentiation a log of it."""
    return place.load_all([(0, kind)], role=role)[0]


def note_read(array: Buffer[Any]) -> None:
    """Tell the tapes that the host reads it, in some way that they cannot see."""
    observers.reading(array.span, array.memory)


def read_result(array: Buffer[Any]) -> Any:
    """A copy of its only element. A tape that is recording takes that very number as a loss."""
    number = convert(array[(0,) * array.ndim], array.element)
    for observer in observers.listening():
        observer.giving(number, array)
    return number
