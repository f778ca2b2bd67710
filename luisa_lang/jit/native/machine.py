"""Addresses, C functions and plain loops: what the rest of the package is built from."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.frame import inline
from bytecode_frontend.evaluation.functions import closure_of
from bytecode_frontend.instantiate import instantiate
from bytecode_frontend.markers import runs_natively, skip_arithmetic_checks
from bytecode_frontend.signature.inputs import Inputs, NumberHistory
from bytecode_frontend.values.arithmetic import cast, ir_of
from bytecode_frontend.values.context import Symbolic, current
from bytecode_frontend.values.kinds import IR_TYPES, AnyNumber, Kind, Numeric
from bytecode_frontend.values.numbers import Number
from bytecode_frontend.values.places import KernelPlace, Storage
from lowering.backends.cpu.host import HostCode
from lowering.backends.cpu.numba_adapter import define_symbol
from lowering.host.routines import Extern, Routine
from lowering.ir import ops
from lowering.ir.module import Options
from lowering.ir.nodes import Access, Const, Space, Value
from lowering.ir.types import BOOL, I64, REF, Type
from luisa_lang.runtime import disk_cache

runs_natively(__name__)
skip_arithmetic_checks("luisa_lang.jit")

WORD = 8
MAX_UNROLLED = 4
NO_OWNER = Const(REF, 0)


def word(value: Any) -> Value:
    return value if isinstance(value, Value) else ir_of(value)


def bind(address: Any, owner: Value = NO_OWNER, name: str = "") -> KernelPlace:
    """The memory at an address. `owner` is kept alive while it may still be accessed."""
    region = Storage(Space.GLOBAL, name)
    return KernelPlace(region, current().builder.emit(ops.BIND, word(address), owner, type=I64, attr=region))


def address_of(place: KernelPlace) -> AnyNumber:
    access = Access(place.region, place.displacement)
    return Number(current().builder.emit(ops.ADDRESS, place.offset, type=I64, attr=access), int)


def as_int(owner: Value) -> AnyNumber:
    """Unlike the owner itself, it keeps nothing alive."""
    return Number(current().builder.convert(owner, I64), int)


def load(place: KernelPlace, type: Type) -> Value:
    return current().builder.load(type, place.offset, place.access())


def store(place: KernelPlace, value: Any) -> None:
    current().builder.store(place.offset, word(value), place.access())


def on_stack(*values: Any, words: int = 1) -> KernelPlace:
    """Room for some words, which begin with these. It lasts until this point is reached again."""
    place = KernelPlace(Storage(Space.LOCAL, size=WORD * max(len(values), words)), Const(I64, 0))
    for position, value in enumerate(values):
        store(place.at(WORD * position), value)
    return place


def call_c(function: Any, result: Kind | None, *args: Any) -> Any:
    """Call a C function, by its name or its address."""
    name, address = (function, ()) if isinstance(function, str) else (None, (function,))
    operands = [*map(word, (*address, *args))]
    extern = Extern(name, result is not None)
    value = current().builder.emit(
        ops.EXTERN, *operands, type=IR_TYPES.get(result or bool, BOOL), attr=extern
    )
    return result and Number(value, result)


class Words(Symbolic):
    """An array of numbers at an address, as C has it."""

    def __init__(self, address: Any, kind: Kind = int) -> None:
        self.place, self._kind = address if isinstance(address, KernelPlace) else bind(address), kind

    def _at(self, index: Any) -> KernelPlace:
        return self.place.indexed(index * IR_TYPES[self._kind].size, None)

    def __getitem__(self, index: Numeric) -> AnyNumber:
        return Number(load(self._at(index), IR_TYPES[self._kind]), self._kind)

    def __setitem__(self, index: Numeric, value: Numeric) -> None:
        store(self._at(index), cast(value, self._kind))


def field(position: int) -> Any:
    """A word of a C struct, for a subclass of `Words`."""
    return property(lambda self: self[position], lambda self, value: self.__setitem__(position, value))


class Native:
    """Makes a function of integers a C function, which is compiled once for the process. It cannot fail."""

    def __init__(self, function: Callable[..., Any]) -> None:
        assert isinstance(function, FunctionType)
        self._function, self._is_loaded = function, False

    @property
    def symbol(self) -> str:
        name = f"luisa_{self._function.__name__}"
        if not self._is_loaded:
            params, options = [Value(I64) for _ in range(self._function.__code__.co_argcount)], Options(False)

            def body(inputs: Inputs) -> Sequence[Value]:
                result = inline(closure_of(self._function), tuple(Number(x, int) for x in params), {})
                return [ir_of(cast(0 if result is None else result, int))]

            entry = instantiate(self._function, body, options, lambda _: None, NumberHistory()).module.entry
            entry.params = params
            code = HostCode(Routine(entry, options)).as_c_function(disk_cache.fetch)
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))  # arrays may still call it as Python exits
            define_symbol(name, code.address)
            self.address, self._is_loaded = code.address, True
        return name

    def __call__(self, *args: Any) -> Any:
        return call_c(self.symbol, int, *args)


def is_unrolled(count: object) -> bool:
    return type(count) is int and count <= MAX_UNROLLED


def loop(
    count: Any, body: Callable[..., Any], *carried: Value, mark: Callable[[Any], Any] | None = None
) -> Sequence[Value]:
    """`body` takes the counter and what the loop carries, and gives what it carries next.

    `mark` is given the counter first, and gives what stands for it.
    """
    if is_unrolled(count) and not mark:
        for known in range(count):
            carried = body(known, *carried) or ()
        return carried
    builder, paths = current().builder, evaluator().paths
    done = builder.label()
    with builder.loop([Const(I64, 0), *carried]) as node, paths.inside():
        counter: Any = Number(node.params[0], int)
        with builder.when(ir_of(counter >= count)):
            builder.jump(done, node.params[1:])
        following = body(mark(counter) if mark else counter, *node.params[1:]) or ()
        builder.repeat(node, [builder.emit(ops.ADD, counter.ir, Const(I64, 1)), *following])
    return builder.land(done)


def either(
    condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any] = tuple
) -> Sequence[Value]:
    """A branch whose arms give the same IR types, or nothing."""
    builder = current().builder
    known = builder.decided(ir_of(condition))
    if known is not None:
        return (if_true if known else if_false)() or ()
    done = builder.label()
    with builder.when(condition.ir):
        builder.jump(done, if_true() or ())
    builder.jump(done, if_false() or ())
    return builder.land(done)
