"""Printed text and the messages of faults, formatted as Python formats them."""

import re
from collections.abc import Sequence

from lowering.backends.c_names import string
from lowering.backends.cpp.expressions import type_name
from lowering.backends.interface import Unsupported
from lowering.ir.nodes import Message, MessageField, Site
from lowering.ir.types import F16, I32

MAX_PRECISION = 100
"""What the buffers of `support.hpp` have room for."""

_SPEC = re.compile(
    r"(?:(?P<fill>.)?(?P<align>[<>=^]))?(?P<sign>[-+ ])?(?P<z>z)?(?P<alternate>#)?(?P<zero>0)?(?P<width>\d+)?"
    r"(?P<separator>[,_])?(?:\.(?P<precision>\d+))?(?P<type>[bdoxXeEfFgG%])?",
    re.DOTALL,
)


def statement(message: Message, args: Sequence[str]) -> str:
    """Prints the message, or records it as a fault."""
    remaining, site = iter(args), message.site
    pieces = [string(p) if isinstance(p, str) else _field(p, next(remaining), site) for p in message.parts]
    sink = "lc::Text()"
    if message.error:
        file, line = (site.position.file, site.position.line) if site else ("", 0)
        sink = f"lc::fail({string(message.error.__name__)}, {string(file)}, {line})"
    return " << ".join([sink, *pieces]) + ";"


def _field(field: MessageField, value: str, site: Site | None) -> str:
    type = field.type
    if type is F16:
        raise Unsupported("exported C++ cannot format an f16", "Convert it with lc.f32(...).", site)
    if field.choices or (type.is_bool and not field.spec):
        return f"lc::choose({value}, {', '.join(map(string, field.choices or ('False', 'True')))})"
    if not field.spec:
        return f"lc::{'real' if type.is_float else 'integer'}<{type_name(type)}>({value})"
    spec = _SPEC.fullmatch(field.spec)
    is_real = type.is_float or field.spec[-1] in "eEfFgG%"
    if spec is None or (members := _members(spec, is_real)) is None:
        cause = f"exported C++ cannot format a number with {field.spec!r}"
        fix = (
            f"It lacks `c`, `n`, `#` on floats, separators among padding zeros or after the point, "
            f"and more than {MAX_PRECISION} digits of precision."
        )
        raise Unsupported(cause, fix, site)
    # With neither a letter nor a precision, an f32 shows the shortest digits that identify it.
    shown = "double" if is_real and (spec["type"] or spec["precision"]) else type_name(type)
    function = f"{'real' if is_real else 'integer'}<{shown}>"
    return f"lc::{function}({value}, {{{', '.join(members)}}})"


def _members(spec: re.Match[str], is_real: bool) -> list[str] | None:
    """Those of an `lc::Spec`."""
    letter, width = spec["type"] or "", int(spec["width"] or 0)
    fill = spec["fill"] or ("0" if spec["zero"] else " ")
    align = spec["align"] or ("=" if spec["zero"] else ">")
    precision = int(spec["precision"] or (6 if letter and is_real else -1))
    if precision == 0 and letter in ("", "g", "G"):
        precision = 1
    has_grouped_padding = spec["separator"] and (fill, align) == ("0", "=")
    if has_grouped_padding or (spec["alternate"] and is_real) or precision > MAX_PRECISION or width > I32.max:
        return None
    prefix = "0" + letter if spec["alternate"] and letter not in ("", "d") else ""
    return [
        *(_character(letter), str(precision), str(width), string(fill), _character(align)),
        *(_character(spec["sign"] or "-"), _character(spec["separator"]), string(prefix)),
        "true" if spec["z"] else "false",
    ]


def _character(text: str | None) -> str:
    return f"'{text}'" if text else "0"
