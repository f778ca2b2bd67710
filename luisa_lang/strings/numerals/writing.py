"""Chooses how a number is written."""

from typing import Any

from luisa_lang.extend import KINDS, cast, convert, is_compiling, number_kind
from luisa_lang.language import CompileError, f64, i64, u8
from luisa_lang.strings.numerals import specs
from luisa_lang.strings.numerals.floats import write_float
from luisa_lang.strings.numerals.integers import write_bool, write_character, write_integer

_TYPED: dict[type, type] = {bool: u8, int: i64, float: f64}
_CODE_POINTS = 0x110000


def write(out: Any, value: Any, spec: str = "") -> Any:
    """Store `format(value, spec)` in `out`, and give its length. `longest` says how much room it needs."""
    kind = number_kind(value)
    form = specs.read(kind, spec)
    number = convert(value, _TYPED.get(kind, kind))
    if form.style == specs.CHARACTER or form.fill > 0xFF:
        _check_range(number_kind(out[0]), number, form)
    if not is_compiling():  # CPython is much quicker, and keeps the "python" device an independent check
        text = format(cast(number, kind), spec)
        for index, letter in enumerate(text):
            out[index] = ord(letter)
        return len(text)
    if form.style == specs.WORD:
        return int(write_bool(out, value))
    if form.style == specs.CHARACTER:
        return int(write_character(out, number, form))
    if form.style == specs.INTEGER:
        return int(write_integer(out, number, form))
    if form.is_percentage:
        number = f64(number) * 100
    return int(write_float(out, number if KINDS[kind].is_float else f64(number), form))


def _check_range(element: Any, number: Any, form: specs.Spec) -> None:
    """A store would wrap a code point that the text's elements cannot hold."""
    limit = min(KINDS[element].max + 1, _CODE_POINTS)
    if form.fill >= limit:
        cause = f"the fill {chr(form.fill)!r} does not fit a text of {element.__name__}"
        raise CompileError(cause, "Use u32.")
    if form.style == specs.CHARACTER and not 0 <= number < limit:
        raise OverflowError(f"%c arg not in range({limit:#x})")
