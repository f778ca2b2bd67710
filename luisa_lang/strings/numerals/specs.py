"""Format specifications, which are read at compile time."""

import re
from typing import Any, NamedTuple

import numpy as np

from luisa_lang import language as lc
from luisa_lang.extend import KINDS, Element, array_at, cast, runs_natively
from luisa_lang.language import Array, CompileError, i32

runs_natively(__name__)

_SPEC = re.compile(
    r"(?:(.)?([<>=^]))?([-+ ])?(z)?(#)?(0)?(\d*)([,_])?(?:\.(\d+))?([bcdeEfFgGoxX%])?", re.DOTALL
)
_BASES = {"b": 2, "o": 8, "x": 16}


INTEGER, CHARACTER, WORD, SCIENTIFIC, FIXED, GENERAL, SHORTEST = range(7)
_STYLES = {"c": CHARACTER, "e": SCIENTIFIC, "f": FIXED, "%": FIXED, "g": GENERAL}


class Spec(NamedTuple):
    """Characters are code points, and 0 is no sign or separator."""

    prefix: str
    style: int
    base: int
    precision: int
    fill: int
    align: int
    width: int
    plus: int  # what stands in place of a minus sign
    separator: int
    group: int
    groups_padding: bool
    is_percentage: bool
    is_upper: bool
    is_alternate: bool
    has_no_type: bool  # so a whole float ends in ".0"
    drops_sign_of_zero: bool


def at_run_time(spec: Spec) -> Spec:
    """The same format with typed numbers, which are passed to a function and do not select a copy of it."""
    fields: list[Any] = [lc.bool(field) if isinstance(field, bool) else i32(field) for field in spec[1:]]
    return Spec(spec.prefix, *fields)


def read(kind: Element, text: str) -> Spec:
    type = KINDS[kind]
    format(cast(0, kind), text)  # raises what Python would
    if not (found := _SPEC.fullmatch(text)):
        raise CompileError(
            f"the format {text!r} is not available for a string that is made at run time",
            "Use one of the types b c d e E f F g G o x X %, and group digits only before the point.",
        )
    fill, align, sign, z, alternate, zero, width, separator, precision, letter = found.groups("")
    fill, align = fill or zero or " ", align or ("=" if zero else ">")
    base, style = _BASES.get(letter.lower(), 10), _STYLES.get(letter.lower(), INTEGER)
    if type.is_float and not letter:
        style = GENERAL if precision else SHORTEST
    elif kind is bool and not text:
        style = WORD
    return Spec(
        prefix=f"0{letter}" if alternate and base != 10 else "",
        style=style,
        base=base,
        precision=max(int(precision or 6), int(style == GENERAL)),
        fill=ord(fill),
        align=ord(align),
        width=int(width or 0),
        plus=ord(sign.strip("-") or "\0"),
        separator=ord(separator or "\0"),
        group=3 if base == 10 else 4,
        groups_padding=bool(separator) and (fill, align) == ("0", "="),
        is_percentage=letter == "%",
        is_upper=letter.isupper(),
        is_alternate=bool(alternate),
        has_no_type=not letter,
        drops_sign_of_zero=bool(z),
    )


def longest(kind: Element, spec: str = "") -> int:
    """No number of this kind has a longer text in this format."""
    form, type = read(kind, spec), KINDS[kind]
    if form.style == WORD:
        return len("False")
    if form.style == CHARACTER:
        return max(form.width, 1)
    largest = int(np.finfo(np.dtype(kind)).max) if type.is_float else max(type.max, -type.min)
    if form.style == INTEGER:
        whole, rest = len(np.base_repr(largest, form.base)), 0
    elif form.style == FIXED:
        whole, rest = len(str(largest)) + 2 * form.is_percentage, 1 + form.precision + form.is_percentage
    elif form.style == SCIENTIFIC:
        whole, rest = 1, form.precision + len(".e-308")
    elif form.style == GENERAL:
        whole, rest = form.precision, len(".e-308")
    else:
        whole, rest = (17, len(".e-308")) if type.bits == 64 else (16, len(".0"))
    separators = (whole - 1) // form.group if form.separator else 0
    return max(form.width + form.groups_padding, len("-") + len(form.prefix) + whole + separators + rest)


def of_any_length(array: Any) -> Any:
    """The same elements, with a length that is not part of the type, so that one function serves all."""
    return array_at(array._element_, array._place_, (len(array),)) if isinstance(array, Array) else array
