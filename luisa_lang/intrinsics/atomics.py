"""Atomic operations. Each takes a target and a key, which is an index or a field's name."""

import functools
import operator
from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.natives import is_evaluated
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import convert, ir_of, select
from bytecode_frontend.values.context import active
from bytecode_frontend.values.kinds import IR_TYPES, Kind
from bytecode_frontend.values.numbers import Number
from bytecode_frontend.values.places import KernelPlace, Parts, Place
from bytecode_frontend.values.text import noun
from lowering.ir import ops, types
from lowering.ir.nodes import Atomic, Space
from luisa_lang.intrinsics import elementwise
from luisa_lang.intrinsics.threads import running
from luisa_lang.types import layout
from luisa_lang.types.layout import Compound
from luisa_lang.types.structs import Struct

__all__ = [
    "atomic_add", "atomic_and", "atomic_compare_exchange", "atomic_exchange", "atomic_load",
    "atomic_max", "atomic_min", "atomic_or", "atomic_store", "atomic_sub", "atomic_xor", "fence",
]  # fmt: skip

runs_natively(__name__)

_ORDERS = ("relaxed", "acquire", "release", "acq_rel", "seq_cst")
_SEEN_BY_OTHERS = (Space.GLOBAL, Space.SHARED)
_SCOPES = ("block", "device", "system")
_MEANINGLESS = {"load": ("release", "acq_rel"), "store": ("acquire", "acq_rel"), "fence": ("relaxed",)}


def _bits(value: Any, kind: Kind) -> Any:
    return elementwise.bitcast(f"u{IR_TYPES[kind].size}", convert(value, kind))


UPDATES: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "min": elementwise.min,
    "max": elementwise.max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "exchange": lambda old, new: new,
    "store": lambda old, new: new,
    "compare_exchange": lambda old, expected, new: select(old == expected, new, old),
}


class AtomicOperation(NamedTuple):
    """One of `UPDATES`, or "load"."""

    kind: str
    order: str = "relaxed"
    scope: str = "device"

    def apply(self, place: Place, kind: Kind, *operands: Any) -> Any:
        """Carry it out on a number of 32 or 64 bits, and give what was there."""
        type = IR_TYPES[kind]
        if type.bits < 32 or (type.is_float and self.kind in ("and", "or", "xor")):
            wanted = "an integer type" if type.is_float else "a type"
            raise TypeError(f"there is no atomic {self.kind} of {type}; use {wanted} of 32 or 64 bits")
        if type.is_float and self.kind == "compare_exchange":  # it compares bits, so that NaN matches itself
            bits = [_bits(operand, kind) for operand in operands]
            return elementwise.bitcast(kind, self.apply(place, layout.element_type(f"u{type.size}"), *bits))
        context = active()
        if context is None or not isinstance(place, KernelPlace) or place.region.space not in _SEEN_BY_OTHERS:
            with self.uninterrupted():
                old = place.load(kind)
                if self.kind != "load":
                    place.store(kind, self.result(old, *operands))
            return old
        if self.kind != "load":
            place.require_writable()
        access, given = place.access()._replace(atomic=Atomic(*self)), map(ir_of, operands)
        return Number(context.builder.emit(ops.ATOMIC, place.offset, *given, type=type, attr=access), kind)

    def result(self, old: Any, *operands: Any) -> Any:
        """What it stores, given what was there."""
        return UPDATES[self.kind](old, *operands)

    def uninterrupted(self) -> AbstractContextManager[None]:
        """Where CPython runs the kernel, the accesses inside the `with` block count as this operation."""
        return thread.atomically(self.order) if (thread := running.get()) else nullcontext()


class PlaceWithAtomics(Place):
    """A place whose scalars are not simply at their displacements."""

    @abstractmethod
    def atomically(self, atomic: AtomicOperation, parts: Parts, operands: list[list[Any]]) -> list[Any]:
        """Apply the operation to each part, with its own operands. Gives what was there."""


def _described(name: str, order: str, scope: str) -> AtomicOperation:
    orders = [each for each in _ORDERS if each not in _MEANINGLESS.get(name, ())]
    for option, given, known in (("order", order, orders), ("scope", scope, _SCOPES)):
        if given not in known:
            raise ValueError(f"the {option} of an atomic {name} is one of {', '.join(known)}, not {given!r}")
    return AtomicOperation(name, order, scope)


@functools.singledispatch
def as_target(target: Any) -> Any:
    """The object whose elements an atomic acts on. The runtime adds NumPy's arrays, which CPython sees."""
    return target


def locate(array: Any, key: Any) -> tuple[layout.Element, Place]:
    """The type and place of an element. A user's `_locate_` is compiled as the rest of their code is."""
    find = array._locate_
    is_users = active() and is_evaluated(type(array)._locate_)
    found: tuple[layout.Element, Place] = evaluator().call(find, key) if is_users else find(key)
    return found


def _atomic(name: str, target: Any, key: Any, operands: tuple[Any, ...], order: str, scope: str) -> Any:
    array = as_target(target)
    if not hasattr(array, "_locate_"):
        example = f"lc.atomic_{name}(a, i, ...)"
        raise TypeError(
            f"an atomic takes an array or struct, then a key, as in {example}, not {noun(target)}"
        )
    element, place = locate(array, key)
    if issubclass(element, Struct):
        example = f"lc.atomic_{name}(a[i], 'count', ...)"
        raise TypeError(f"an atomic cannot act on a whole {element.__name__}; name a field, as in {example}")
    atomic = _described("add" if name == "sub" else name, order, scope)
    columns = [layout.scalars_for(element, operand) for operand in operands]
    parts = layout.cells_of(element)
    rows = [[convert(column[index], kind) for column in columns] for index, (_, kind) in enumerate(parts)]
    rows = [[-row[0]] for row in rows] if name == "sub" else rows
    if isinstance(place, PlaceWithAtomics):
        olds = place.atomically(atomic, parts, rows)
    else:
        olds = [atomic.apply(place.at(at), kind, *row) for (at, kind), row in zip(parts, rows, strict=True)]
    return element._load_(element._new_(olds)._place_) if issubclass(element, Compound) else olds[0]


class _AtomicUpdate(Protocol):
    def __call__(self, target: Any, key: Any, value: Any, *, order: str = ..., scope: str = ...) -> Any: ...


def _update(name: str, doc: str) -> _AtomicUpdate:
    def update(
        target: Any, key: Any, value: Any = None, *, order: str = "relaxed", scope: str = "device"
    ) -> Any:
        if value is None:
            raise TypeError(f"lc.atomic_{name} takes an array or struct, a key and a value, as in (a, i, 1)")
        return _atomic(name, target, key, (value,), order, scope)

    update.__name__ = update.__qualname__ = f"atomic_{name}"
    update.__doc__ = f"{doc}, and returns what was there."
    return update


atomic_add = _update("add", "Adds `value`")
atomic_sub = _update("sub", "Subtracts `value`")
atomic_min = _update("min", "Keeps the lesser")
atomic_max = _update("max", "Keeps the greater")
atomic_and = _update("and", "Applies `&`")
atomic_or = _update("or", "Applies `|`")
atomic_xor = _update("xor", "Applies `^`")
atomic_exchange = _update("exchange", "Stores `value`")


def atomic_compare_exchange(
    target: Any, key: Any, expected: Any, desired: Any, *, order: str = "relaxed", scope: str = "device"
) -> Any:
    """Stores `desired` if `expected` is there, and returns what was there."""
    return _atomic("compare_exchange", target, key, (expected, desired), order, scope)


def atomic_load(target: Any, key: Any, *, order: str = "relaxed", scope: str = "device") -> Any:
    """Reads a value that other threads may be changing."""
    return _atomic("load", target, key, (), order, scope)


def atomic_store(target: Any, key: Any, value: Any, *, order: str = "relaxed", scope: str = "device") -> None:
    """Writes a value that other threads may be reading."""
    _atomic("store", target, key, (value,), order, scope)


def fence(order: str = "seq_cst", scope: str = "device") -> None:
    """Orders this thread's accesses before it against those after it."""
    atomic = _described("fence", order, scope)
    if context := active():
        context.builder.emit(ops.FENCE, type=types.BOOL, attr=Atomic(*atomic))
    else:
        with atomic.uninterrupted():
            pass
