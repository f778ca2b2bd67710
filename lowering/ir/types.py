"""The scalar types. Vectors, matrices and structs are gone before the IR."""

import ctypes
import math
import struct
import sys
from typing import Any

Scalar = Any
"""A Python `bool`, `int` or `float`; the accompanying `Type` says which."""


class Type:
    def __init__(self, name: str, code: str) -> None:
        self.name = name
        self.code = code  # in the notation of `struct` and NumPy
        self.codec = struct.Struct("=" + code)
        self.size = self.codec.size
        self.is_bool = code == "?"
        self.is_float = code in "efd"
        self.is_signed = code in "bhiq"
        self.is_integer = not (self.is_bool or self.is_float)
        self.bits = 1 if self.is_bool else 8 * self.size
        self.min = -(1 << self.bits - 1) if self.is_signed else 0
        self.max = self.min + (1 << self.bits) - 1

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name.upper()

    def holds(self, low: int, high: int) -> bool:
        """Whether this integer type represents everything from `low` to `high`."""
        return self.min <= low and high <= self.max

    def pattern(self, value: Scalar) -> int:
        """Its bits."""
        return int.from_bytes(self.codec.pack(value), sys.byteorder)

    def convert(self, value: Scalar) -> Scalar:
        """Integers wrap. Floats round to floats; to integers they truncate and saturate, NaN giving 0."""
        if self.is_float:
            return _ROUNDINGS[self.bits](value)
        if self.is_bool:
            return bool(value)
        if isinstance(value, float):
            return 0 if math.isnan(value) else int(min(max(value, self.min), self.max))
        return (value - self.min) % (1 << self.bits) + self.min


def _round_to_f64(value: Scalar) -> float:
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def _round_to_f32(value: Scalar) -> float:
    if isinstance(value, int) and (excess := value.bit_length() - 53) > 0:
        # Keep a sticky bit, or going through f64 would round twice.
        value = (value >> excess | bool(value % (1 << excess))) << excess
    return ctypes.c_float(_round_to_f64(value)).value


def _round_to_f16(value: Scalar) -> float:
    wide = _round_to_f64(value)
    if abs(wide) >= 65520:
        return math.copysign(math.inf, wide)
    return float(F16.codec.unpack(F16.codec.pack(wide))[0])


_ROUNDINGS = {16: _round_to_f16, 32: _round_to_f32, 64: _round_to_f64}

BOOL = Type("bool", "?")
I8, I16, I32, I64 = Type("i8", "b"), Type("i16", "h"), Type("i32", "i"), Type("i64", "q")
U8, U16, U32, U64 = Type("u8", "B"), Type("u16", "H"), Type("u32", "I"), Type("u64", "Q")
F16, F32, F64 = Type("f16", "e"), Type("f32", "f"), Type("f64", "d")
REF = Type("ref", "Q")  # what keeps memory alive in host code: see `host.roots`

SIGNED = {8: I8, 16: I16, 32: I32, 64: I64}
UNSIGNED = {8: U8, 16: U16, 32: U32, 64: U64}
