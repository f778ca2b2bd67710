"""Sizes and types. These run in CPython, on the host and while compiling alike."""

from __future__ import annotations

from typing import Any

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import cast, fault_if, number_kind, select
from bytecode_frontend.values.context import active
from bytecode_frontend.values.deferred import is_run_time, specialize
from bytecode_frontend.values.numbers import IR_TYPES, Number, f64, i64, kind_of
from bytecode_frontend.values.text import noun
from lowering.ir import ops
from lowering.ir.nodes import Instr
from luisa_lang.intrinsics import elementwise
from luisa_lang.types.layout import Compound, Element

runs_natively(__name__)

MAX_LENGTH = 2**31 - 2**21
"""Indices are i32, with room for a step past the end."""

_MAX_SPECIALISED = 32
_COMMUTATIVE = {ops.ADD, ops.MUL, ops.MIN, ops.MAX, ops.AND, ops.OR, ops.XOR}  # and associative


def known(size: Any) -> Any:
    """An integer as a Python one. An array's length is known at each call, before anything runs."""
    if IR_TYPES[number_kind(size)].is_float:
        raise TypeError(f"a size must be an integer, not {noun(size)}")
    context = active()
    return cast(context.known_at_call(size) if context and is_run_time(size) else size, int)


def specialised(size: Any) -> Any:
    """As `known`, and a constant if it is small, so that a loop over it can be unrolled."""
    size = known(size)
    return size if is_run_time(size) or size > _MAX_SPECIALISED else specialize(size)


def is_unrolled(size: Any) -> bool:
    return type(size) is int and size <= _MAX_SPECIALISED


def refuse_if(condition: Any, template: str, *sizes: Any) -> None:
    """Before anything runs, unless it depends on run-time values."""
    fault_if(
        condition,
        lambda: ValueError(template.format(*(sizes if is_run_time(condition) else map(specialize, sizes)))),
    )


def require_rectangular(size: Any) -> Any:
    if is_run_time(size):
        raise ValueError(
            "the length of an inner pattern depends on run-time values, so the result has no shape"
        )
    return size


def type_of(item: Any) -> Element:
    """The type of buffer that holds this without loss."""
    if isinstance(item, Compound):
        return type(item)
    if kind := kind_of(item):
        return {int: i64, float: f64}.get(kind, kind)
    raise TypeError(f"a pattern's elements must be numbers, compounds, tuples or patterns, not {noun(item)}")


def stored_as(item: Any, arrays: Any) -> Any:
    """`item`, with the types of these arrays' elements."""
    if isinstance(arrays, tuple):
        if not isinstance(item, tuple) or len(item) != len(arrays):
            raise TypeError(
                f"the result is a tuple of {len(arrays)}, so each element must be one, not {noun(item)}"
            )
        return tuple.__new__(type(arrays), map(stored_as, item, arrays))
    element = arrays.element
    return (
        element._new_(element._coerce_(item)._scalars_())
        if issubclass(element, Compound)
        else cast(item, element)
    )


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    if isinstance(if_true, tuple):
        return tuple.__new__(
            type(if_true), (where(condition, *pair) for pair in zip(if_true, if_false, strict=True))
        )
    return elementwise.where(condition, if_true, if_false)


def zero_unless(condition: Any, item: Any) -> Any:
    return (
        where(condition, item, item._new_()) if isinstance(item, Compound) else select(condition, item, False)
    )


def is_compiling() -> bool:
    return active() is not None


def is_among(function: object, functions: tuple[object, ...]) -> bool:
    return any(function is other for other in functions)


def is_commutative(result: Any, a: Any, b: Any) -> bool:
    """Whether each number of `result` is seen to be one commutative operation on those of `a` and `b`."""
    for made, x, y in zip(*map(pytrees.leaves, (result, a, b)), strict=True):
        if not (isinstance(made, Number) and isinstance(made.ir, Instr) and made.ir.op in _COMMUTATIVE):
            return False
        if set(made.ir.args) != {x.ir, y.ir}:
            return False
    return True
