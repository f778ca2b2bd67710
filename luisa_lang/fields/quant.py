"""Number types of any width up to 64 bits, for fields."""

import builtins
import math
import operator

from luisa_lang.extend import Element
from luisa_lang.fields.codecs import Fixed, Float, Int, Quantized, integer_for
from luisa_lang.language import f32, f64, u32

__all__ = ["Quantized", "fixed", "float", "int"]

_F32_DIGITS, _F32_EXP = 23, 8
_F64_DIGITS, _F64_EXP = 52, 11


def _within(name: str, given: builtins.int, low: builtins.int, high: builtins.int) -> builtins.int:
    if not low <= operator.index(given) <= high:
        raise ValueError(f"{name} must be from {low} to {high}, not {given}")
    return operator.index(given)


def int(bits: builtins.int, signed: bool = True) -> Quantized:
    """An integer that wraps. It is read as the first of i32, u32, i64 and u64 that holds it."""
    bits, signed = _within("the bits of a quantized integer", bits, 1, 64), bool(signed)
    return Int(bits, signed, u32 if (bits, signed) == (32, False) else integer_for(bits - signed))


def fixed(
    bits: builtins.int, max_value: builtins.float, signed: bool = True, compute: Element | None = None
) -> Quantized:
    """Equal steps up to `max_value`, from its negative or from 0. It is an f32 if that has the digits."""
    bits, signed = _within("the bits of a fixed-point number", bits, 1 + bool(signed), 64), bool(signed)
    if not 0 < max_value < math.inf:
        raise ValueError(f"max_value must be positive and finite, not {max_value}")
    if compute not in (None, f32, f64):
        raise TypeError(f"a fixed-point number is read as lc.f32 or lc.f64, not {compute!r}")
    fits = bits - signed <= _F32_DIGITS and 2.0**-100 < max_value < 2.0**127
    return Fixed(bits, signed, compute or (f32 if fits else f64), builtins.float(max_value))


def float(exp: builtins.int, frac: builtins.int, signed: bool = True) -> Quantized:
    """It takes `exp + frac` bits: the sign counts in `frac`. It is read as an f32 if that holds it."""
    signed = bool(signed)
    exp = _within("the exponent bits of a quantized float", exp, 2, _F64_EXP)
    frac = _within("the fraction bits of a quantized float", frac, 1 + signed, _F64_DIGITS + signed)
    return Float(exp + frac, signed, f32 if exp <= _F32_EXP and frac - signed <= _F32_DIGITS else f64, exp)
