"""How quantized numbers become bits and back. Codes are unsigned, and fill only their low `bits`."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from luisa_lang import language as lc
from luisa_lang.extend import Element, Number, cast, kind_of, not_differentiable, require_range, runs_natively
from luisa_lang.language import bitcast, f32, f64, i32, i64, u32, u64, where

runs_natively(__name__)

_IEEE = {f32: (i32, 23, 127), f64: (i64, 52, 1023)}
"""The integer of its size, the bits of its fraction, and its bias."""


def unsigned_for(bits: int) -> Element:
    return u32 if bits <= 32 else u64


def integer_for(magnitude_bits: int) -> Element:
    return i32 if magnitude_bits < 32 else i64 if magnitude_bits < 64 else u64


def low_bits(code: Any, count: int) -> Any:
    return code & (1 << count) - 1


@dataclass(frozen=True)
class Quantized(ABC):
    bits: int
    signed: bool
    compute: Element
    """The type that is read and stored."""

    @abstractmethod
    def encode(self, value: Any) -> Any: ...

    @abstractmethod
    def decode(self, code: Any) -> Any: ...


@dataclass(frozen=True)
class Int(Quantized):
    def require_room(self, value: Any) -> None:
        """A Python `int` must fit, as in a buffer."""
        if kind_of(value) is int:
            top = 1 << self.bits - self.signed
            room = f"is out of range for {self.bits} bits"
            require_range(value, -top * self.signed, top - 1, lambda: OverflowError(f"{value} {room}"))

    def encode(self, value: Any) -> Any:
        return low_bits(cast(value, unsigned_for(self.bits)), self.bits)

    def decode(self, code: Any) -> Any:
        spare = -self.bits % 32
        extended = cast(code, integer_for(self.bits - 1)) << spare >> spare if self.signed else code
        return cast(extended, self.compute)


@dataclass(frozen=True)
class Fixed(Quantized):
    max_value: float

    @property
    def _count(self) -> Int:
        return Int(self.bits, self.signed, integer_for(self.bits - self.signed))

    @property
    def _steps(self) -> int:
        return (1 << self.bits - self.signed) - 1

    def encode(self, value: Any) -> Any:
        # In f64, as an f32's own rounding would be a large part of a step.
        nearest = lc.round(cast(value, f64) * (self._steps / self.max_value))
        count = lc.clamp(cast(nearest, self._count.compute), -self._steps * self.signed, self._steps)
        if isinstance(count, Number):  # so that a derivative is refused, as of a float's bits, and not just 0
            bits = cast(bitcast(i64, cast(value, f64)), count.kind)
            count = not_differentiable(count, bits)
        return self._count.encode(count)

    def decode(self, code: Any) -> Any:
        count = cast(self._count.decode(code), f64)
        if self.compute is f64:  # so that `max_value` comes back exactly
            return count / float(self._steps) * self.max_value
        return cast(count * (self.max_value / self._steps), self.compute)


@dataclass(frozen=True)
class Float(Quantized):
    """IEEE's format with subnormal numbers, but its infinities and NaNs are never stored."""

    exp: int

    @property
    def digits(self) -> int:
        return self.bits - self.exp - self.signed

    @property
    def bias(self) -> int:
        return (1 << self.exp - 1) - 1

    def size(self, value: Any, significant: int) -> Any:
        """The value's magnitude, limited to the largest that has so many significant bits."""
        size = abs(value) if self.signed else value
        largest = math.ldexp(2 - 2.0 ** (1 - significant), self.bias)
        return where(size > 0, lc.min(size, largest), 0)  # also of NaN

    def exponent(self, size: Any) -> Any:
        """A magnitude's exponent with this type's bias. It may be below this type's range."""
        integer, digits, bias = _IEEE[self.compute]
        return cast(bitcast(integer, size) >> digits, i32) + (self.bias - bias)

    def with_sign(self, code: Any, value: Any, at: int) -> Any:
        return where(value < 0, code | 1 << at, code) if self.signed else code

    def signed_by(self, size: Any, code: Any, at: int) -> Any:
        return where(code >> at & 1 != 0, -size, size) if self.signed else size

    def scaled(self, size: Any, power: Any) -> Any:
        """Multiply by a power of two, in two steps, since the power itself may be out of range."""
        integer, digits, bias = _IEEE[self.compute]
        for part in (power >> 1, power - (power >> 1)):
            size = size * bitcast(self.compute, cast(part + bias, integer) << digits)
        return size

    def encode(self, value: Any) -> Any:
        size, kind = self.size(value, self.digits + 1), unsigned_for(self.bits)
        exponent = lc.max(self.exponent(size), 1)
        count = lc.round(self.scaled(size, self.digits + self.bias - exponent))
        # The count's leading bit, and a carry from rounding, each add one to the exponent.
        code = (cast(exponent - 1, kind) << self.digits) + cast(count, kind)
        return self.with_sign(code, value, self.bits - 1)

    def decode(self, code: Any) -> Any:
        exponent, fraction = cast(low_bits(code >> self.digits, self.exp), i32), low_bits(code, self.digits)
        count = cast(where(exponent > 0, fraction | 1 << self.digits, fraction), self.compute)
        size = self.scaled(count, lc.max(exponent, 1) - (self.bias + self.digits))
        return self.signed_by(size, code, self.bits - 1)


@dataclass(frozen=True)
class SingleNumber:
    type: Quantized

    @property
    def types(self) -> Sequence[Quantized]:
        return (self.type,)

    @property
    def bits(self) -> int:
        return self.type.bits

    def encode(self, values: Sequence[Any]) -> Any:
        return self.type.encode(*values)

    def decode(self, code: Any) -> list[Any]:
        return [self.type.decode(code)]


@dataclass(frozen=True)
class SharedExponent:
    """Floats, stored as the largest one's exponent and each one's digits and sign, with no implied bit."""

    types: tuple[Float, ...]

    @property
    def bits(self) -> int:
        return self.types[0].exp + sum(member.bits - member.exp for member in self.types)

    def encode(self, values: Sequence[Any]) -> Any:
        sizes = [(m, m.size(x, m.digits)) for m, x in zip(self.types, values, strict=True)]

        def counts(exponent: Any) -> list[Any]:
            return [lc.round(m.scaled(size, m.digits - 1 + m.bias - exponent)) for m, size in sizes]

        exponent = functools.reduce(lc.max, (member.exponent(size) for member, size in sizes), 0)
        carries = [n >= 2.0**m.digits for m, n in zip(self.types, counts(exponent), strict=True)]
        exponent = exponent + lc.any(carries)
        kind = unsigned_for(self.bits)
        code, at = cast(exponent, kind), self.types[0].exp
        for member, value, count in zip(self.types, values, counts(exponent), strict=True):
            code |= member.with_sign(cast(count, kind), value, member.digits) << at
            at += member.bits - member.exp
        return code

    def decode(self, code: Any) -> list[Any]:
        at, values = self.types[0].exp, []
        exponent = cast(low_bits(code, at), i32)
        for member in self.types:
            count = cast(low_bits(code >> at, member.digits), member.compute)
            size = member.scaled(count, exponent - (member.bias + member.digits - 1))
            values.append(member.signed_by(size, code, at + member.digits))
            at += member.bits - member.exp
        return values


Codec = SingleNumber | SharedExponent
"""The encoding of one or more numbers that are stored together."""
