"""Format specifications, which are read at compile time."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

import numpy as np

from bytecode_frontend.errors import CompileError
from bytecode_frontend.values.markers import runs_natively
from bytecode_frontend.values.numbers import IR_TYPES, Kind, format_number

runs_natively(__name__)

_SPEC = re.compile(
    r"(?:(.)?([<>=^]))?([-+ ])?(z)?(#)?(0)?(\d*)([,_])?(?:\.(\d+))?([bcdeEfFgGoxX%])?", re.DOTALL
)
_BASES = {"b": 2, "o": 8, "x": 16}


class Spec(NamedTuple):
    style: str
    """d for an integer in any base, c, e, f, g, r for a float's shortest digits, or "bool" for a word."""
    base: int
    precision: int
    fill: str
    align: str
    width: int
    plus: str  # what stands in place of a minus sign
    prefix: str
    suffix: str
    separator: str
    group: int
    is_upper: bool
    is_alternate: bool
    has_no_type: bool  # so a whole float ends in ".0"
    drops_sign_of_zero: bool

    @property
    def groups_padding(self) -> bool:
        return bool(self.separator) and (self.fill, self.align) == ("0", "=")


@functools.cache
def read(kind: Kind, text: str) -> Spec:
    type = IR_TYPES[kind]
    format_number(type, type.convert(0), text)  # raises what Python would
    if not (found := _SPEC.fullmatch(text)):
        raise CompileError(
            f"the format {text!r} is not available for a string that is made at run time",
            "Use one of the types b c d e E f F g G o x X %, and group digits only before the point.",
        )
    fill, align, sign, z, alternate, zero, width, separator, precision, letter = found.groups("")
    base, style = _BASES.get(letter.lower(), 10), letter.lower().replace("%", "f")
    if type.is_float and not letter:
        style = "g" if precision else "r"
    elif base != 10 or not letter:
        style = "bool" if type.is_bool and not text else "d"
    return Spec(
        style=style,
        base=base,
        precision=max(int(precision or 6), int(style == "g")),
        fill=fill or zero or " ",
        align=align or ("=" if zero else ">"),
        width=int(width or 0),
        plus=sign.strip("-"),
        prefix=f"0{letter}" if alternate and base != 10 else "",
        suffix="%" if letter == "%" else "",
        separator=separator,
        group=3 if base == 10 else 4,
        is_upper=letter.isupper(),
        is_alternate=bool(alternate),
        has_no_type=not letter,
        drops_sign_of_zero=bool(z),
    )


def longest(kind: Kind, spec: str = "") -> int:
    """No number of this kind has a longer text in this format."""
    form, type = read(kind, spec), IR_TYPES[kind]
    if form.style == "bool":
        return len("False")
    if form.style == "c":
        return max(form.width, 1)
    largest = (
        int(np.finfo(type.code).max) if type.is_float else 1 if type.is_bool else max(type.max, -type.min)
    )
    if form.style == "d":
        whole, rest = len(np.base_repr(largest, form.base)), 0
    elif form.style == "f":  # one digit more, as the conversion of an integer may round up
        whole, rest = len(str(largest)) + 2 * len(form.suffix) + 1, 1 + form.precision + len(form.suffix)
    elif form.style == "e":
        whole, rest = 1, form.precision + len(".e-308")
    elif form.style == "g":
        whole, rest = form.precision, len(".e-308")
    else:
        whole, rest = (17, len(".e-308")) if type.bits == 64 else (16, len(".0"))
    separators = (whole - 1) // form.group if form.separator else 0
    return max(form.width + form.groups_padding, len("-") + len(form.prefix) + whole + separators + rest)
