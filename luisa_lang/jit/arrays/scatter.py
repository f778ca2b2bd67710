"""Stores at indices that may repeat."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast
from bytecode_frontend.values.context import current
from lowering.ir import ops
from lowering.ir.nodes import Atomic
from luisa_lang.jit import numbers
from luisa_lang.jit.arrays.reducers import Reducer
from luisa_lang.jit.arrays.statements import Index, each_index, ravelled
from luisa_lang.jit.arrays.tasks import is_offloaded
from luisa_lang.jit.arrays.values import Array, ArrayValue, empty
from luisa_lang.jit.native import machine
from luisa_lang.jit.unit import unit

runs_natively(__name__)

Mapped = Callable[[Index], Index]


def atomically(kind: str, array: Array, index: Index, number: Any) -> None:
    unit().access(array, False)
    unit().access(array, True)
    for position, word in enumerate(numbers.words_of(number, array.dtype)):
        place = array.place_of(index).at(position * word.type.size)
        access = place.access()._replace(atomic=Atomic(kind))
        current().builder.emit(ops.ATOMIC, place.offset, word, type=word.type, attr=access)


def scatter(target: Array, mapped: Mapped, source: ArrayValue, is_uniform: bool) -> None:
    """The last value for an element stays. A GPU first finds out which that is, unless all are alike."""
    shape = source.shape

    def put(index: Index) -> None:
        target.put(mapped(index), source.at(index))

    if is_uniform or not is_offloaded():
        each_index(shape, put, is_free=is_uniform and is_offloaded())
        return
    last = empty(target.shape, numbers.INT)

    def put_if_last(index: Index) -> None:
        machine.either(cast(last.at(mapped(index)) == ravelled(index, shape), bool), lambda: put(index))

    each_index(shape, lambda index: last.put(mapped(index), 0), is_free=True)
    each_index(
        shape, lambda index: atomically("max", last, mapped(index), ravelled(index, shape)), is_free=True
    )
    each_index(shape, put_if_last, is_free=True)


def update(target: Array, mapped: Mapped, source: ArrayValue, reducer: Reducer) -> None:
    """As `ufunc.at`."""
    is_sum = reducer.ufunc.__name__ == "add" and reducer.dtype == target.dtype and target.itemsize >= 4

    def one(index: Index) -> None:
        at = mapped(index)
        target.put(at, reducer.combine(target.at(at), source.at(index)))

    if is_sum and is_offloaded() and target.is_writable:
        each_index(source.shape, lambda i: atomically("add", target, mapped(i), source.at(i)), is_free=True)
    else:
        each_index(source.shape, one)
