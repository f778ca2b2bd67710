"""The kinds of number, and the table that promotes them.

A *kind* is a class: Python's own `bool`, `int` or `float`, which are weak, or one of the typed
numbers below. `number_operators` gives the operators to all of them.
"""

import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lowering.ir import types

Kind = type[Any]


class Numeric(Protocol):
    """A number of any kind, known at compile time or at run time: Python's, NumPy's, `Scalar` or `Number`."""

    def __add__(self, other: Any, /) -> Any: ...
    def __sub__(self, other: Any, /) -> Any: ...
    def __mul__(self, other: Any, /) -> Any: ...
    def __truediv__(self, other: Any, /) -> Any: ...
    def __lt__(self, other: Any, /) -> Any: ...
    def __le__(self, other: Any, /) -> Any: ...
    def __gt__(self, other: Any, /) -> Any: ...
    def __ge__(self, other: Any, /) -> Any: ...
    def __neg__(self) -> Any: ...
    def __abs__(self) -> Any: ...


AnyNumber: TypeAlias = Any
"""A `Numeric` whose kind the caller knows and a type checker cannot, such as the result of a cast."""


class Operators:
    """The base of all numbers that follow the language's rules."""

    __slots__ = ()

    if TYPE_CHECKING:

        def _binary(self, other: Any, /) -> Any: ...
        def _unary(self) -> Any: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = _binary
        __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _binary
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = _binary
        __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = __divmod__ = __rdivmod__ = _binary
        __lt__ = __le__ = __gt__ = __ge__ = _binary
        __neg__ = __pos__ = __abs__ = __invert__ = _unary


Condition = Operators | bool
"""A bool, known at compile time or at run time."""


class Scalar(Operators):
    """A typed number on the host, or at compile time."""

    __slots__ = ("raw",)
    raw: types.Scalar
    ir_type: ClassVar[types.Type]
    dtype: ClassVar[np.dtype[Any]]
    construct: ClassVar[Callable[[Any, Kind], Any]]

    def __init_subclass__(cls) -> None:
        cls.__module__ = "luisa_lang"  # where pickles find it
        cls.dtype = np.dtype(np.dtype(cls.ir_type.code).name)  # np.int64, not its twin np.longlong

    def __new__(cls, value: object = 0) -> Any:
        return Scalar.construct(value, cls)

    def item(self) -> types.Scalar:
        """The same value as a Python number."""
        return self.raw

    def __bool__(self) -> bool:
        return bool(self.raw)

    def __int__(self) -> int:
        return int(self.raw)

    def __float__(self) -> float:
        return float(self.raw)

    def __hash__(self) -> int:
        return hash(self.raw)

    def __format__(self, spec: str) -> str:
        return format_number(self.ir_type, self.raw, spec)

    def __repr__(self) -> str:
        return format_number(self.ir_type, self.raw, "")

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.raw,)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[np.generic]:
        """It converts as a cast in a kernel does, since `np.uint8(x)` comes here."""
        kind = None if dtype is None else kind_for_dtype(np.dtype(dtype))
        return np.array(IR_TYPES[kind].convert(self.raw) if kind else self.raw, dtype or self.dtype)


class Integer(Scalar):
    __slots__ = ()
    ir_type = types.I64

    def __index__(self) -> int:
        return int(self.raw)


def format_number(type: types.Type, raw: Any, spec: str) -> str:
    if type in (types.F16, types.F32) and math.isfinite(raw) and not re.search(r"(\.\d+|[a-zA-Z%])$", spec):
        raw = float(str(np.dtype(type.code).type(raw)))  # the shortest digits that identify it
    return format(raw, spec)


class i8(Integer):
    __slots__ = ()
    ir_type = types.I8


class i16(Integer):
    __slots__ = ()
    ir_type = types.I16


class i32(Integer):
    __slots__ = ()
    ir_type = types.I32


class i64(Integer):
    __slots__ = ()
    ir_type = types.I64


class u8(Integer):
    __slots__ = ()
    ir_type = types.U8


class u16(Integer):
    __slots__ = ()
    ir_type = types.U16


class u32(Integer):
    __slots__ = ()
    ir_type = types.U32


class u64(Integer):
    __slots__ = ()
    ir_type = types.U64


class f16(Scalar):
    __slots__ = ()
    ir_type = types.F16


class f32(Scalar):
    __slots__ = ()
    ir_type = types.F32


class f64(Scalar):
    __slots__ = ()
    ir_type = types.F64


class boolean(Scalar):
    """A bool that, as a kernel's argument, is a run-time value. It computes as Python's does."""

    __slots__ = ()
    ir_type = types.BOOL


class numpy_bool(Scalar):
    """Only code that follows NumPy's rules has these. There two of them add up to True."""

    __slots__ = ()
    ir_type = types.BOOL


boolean.__name__ = boolean.__qualname__ = numpy_bool.__name__ = "bool"


TYPED = {kind.ir_type: kind for kind in (i8, i16, i32, i64, u8, u16, u32, u64, f16, f32, f64)}
WEAK = (bool, int, float)
IR_TYPES: dict[Kind, types.Type] = {bool: types.BOOL, int: types.I64, float: types.F64}
IR_TYPES |= {kind: type for type, kind in TYPED.items()} | {numpy_bool: types.BOOL}

_BY_DTYPE: dict[tuple[str, int], Kind] = {(k.dtype.kind, k.dtype.itemsize): k for k in TYPED.values()}
_BY_DTYPE["b", 1] = bool


def kind_for_dtype(dtype: np.dtype[np.generic]) -> Kind | None:
    return _BY_DTYPE.get((dtype.kind, dtype.itemsize))


def float_for(kind: Kind) -> Kind:
    """What `/` and the math functions make of a kind."""
    type = IR_TYPES[kind]
    return kind if type.is_float else float if kind in WEAK else f32 if type.bits <= 32 else f64


def promote(a: Kind, b: Kind) -> Kind:
    """The kind of a sum. Two bools stay a bool here; arithmetic makes an int of that."""
    if a is b:
        return a
    a, b = (bool if kind is numpy_bool else kind for kind in (a, b))
    if a in WEAK and b in WEAK:
        return max(a, b, key=WEAK.index)
    if a in WEAK or b in WEAK:
        weak, typed = (a, b) if a in WEAK else (b, a)
        return float_for(typed) if weak is float else typed
    x, y = IR_TYPES[a], IR_TYPES[b]
    if x.is_float != y.is_float:
        return a if x.is_float else b
    if x.is_signed == y.is_signed:
        return a if x.bits >= y.bits else b
    signed, unsigned = (x, y) if x.is_signed else (y, x)
    if unsigned.bits == 64:
        raise TypeError(
            f"no integer type holds both u64 and {signed}; cast one, with lc.i64(...) or lc.u64(...)"
        )
    return TYPED[types.SIGNED[max(signed.bits, 2 * unsigned.bits)]]
