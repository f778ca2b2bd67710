"""Text with run-time numbers in it, for printing and for the messages of faults.

Formatting a run-time number gives a placeholder, so f-strings, `str.format` and every `repr` work
as they are. The evaluator wraps a string that holds placeholders in `Text`, which hides them.
Where a kernel needs the characters themselves, the text is *spelled* out as a run-time string.
"""

from __future__ import annotations

import math
import re
import secrets
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

from bytecode_frontend.errors import CompileError
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.context import Symbolic, active, current
from bytecode_frontend.values.deferred import Deferred
from bytecode_frontend.values.handles import Handle
from bytecode_frontend.values.kinds import IR_TYPES, format_number
from bytecode_frontend.values.numbers import Number, kind_of
from lowering.ir import ops
from lowering.ir.module import MAX_FAULT_FIELDS
from lowering.ir.nodes import Message, MessageField, Value
from lowering.ir.types import BOOL, F64

_MARK = f"<{secrets.token_hex(8)}:"  # random, so that no text of the user's can pass for a placeholder
_PLACEHOLDER = re.compile(re.escape(_MARK) + r"(\d+)>")
_STRING = re.compile(re.escape(_MARK) + r"s(\d+)>")

PACKED, PACKED_BITS = "packed", 21
"""The format of a number that holds a few characters, each as one more than its code."""


class String(Handle):
    """A `str` or `bytes` whose contents are known only at run time. The layer above implements both."""

    classes: ClassVar[dict[type, type[String]]] = {}

    def _placeholder(self) -> str:
        current().strings.append(self)
        return f"{_MARK}s{len(current().strings) - 1}>"

    def _print_(self) -> None:
        raise NotImplementedError

    def _abridged_(self) -> str:
        """Its start, as the placeholders of a few numbers."""
        raise NotImplementedError


class Text(Symbolic):
    type_name = "str"
    advice = 'To put it in other text, or in a path, use an f-string: f"{folder}/{name}".'
    is_named = False  # a variable of the user's has held it

    def __init__(self, template: str) -> None:
        self.template = template
        self.strings = [current().strings[int(index)] for index in _STRING.findall(template)]

    def pieces(self) -> Iterator[str | String | tuple[MessageField, Value]]:
        for between, string in zip(_STRING.split(self.template)[::2], [*self.strings, ""], strict=True):
            for position, piece in enumerate(_PLACEHOLDER.split(between)):
                field, value, _ = current().fields[int(piece)] if position % 2 else (None, None, None)
                yield (field, value()) if field and value else piece
            yield string

    def describe(self) -> str:
        return "a string that holds run-time values"

    def is_specializable(self) -> bool:
        """Whether the numbers in it are only deferred."""
        numbers = (current().fields[int(index)] for index in _PLACEHOLDER.findall(self.template))
        return not self.strings and all(specialized for _, _, specialized in numbers)

    def specialized(self) -> str | Text:
        """The plain string, if it can be known."""
        fields: list[Any] = current().fields
        if not self.is_specializable():
            return self
        return _PLACEHOLDER.sub(lambda at: fields[int(at[1])][2](), self.template)

    def __format__(self, spec: str) -> str:  # type: ignore[override]
        single, padding = _PLACEHOLDER.fullmatch(self.template), re.fullmatch(r"(.?[<>^])?([1-9]\d*)", spec)
        if not spec:
            return self.template
        field, value, specialized = current().fields[int(single[1])] if single else (None, None, None)
        if not (field and value and padding) or field.spec:
            return format(String.classes[str]._from_(self), spec)
        if field.choices or field.type is BOOL:
            field = field._replace(choices=tuple(format(x, spec) for x in field.choices or ("False", "True")))
        else:
            field = field._replace(spec=(padding[1] or "<") + padding[2])
        return placeholder(field, value, specialized and (lambda: format(specialized(), spec)))

    def __str__(self) -> str:
        return self.template

    def __repr__(self) -> str:
        return repr(String.classes[str]._from_(self) if self.strings else self.template)

    def __add__(self, other: object) -> object:
        return self.template + str(other) if isinstance(other, str | Text) else NotImplemented

    def __radd__(self, other: object) -> object:
        return other + self.template if isinstance(other, str) else NotImplemented


def hide_placeholders(value: object) -> Any:
    return Text(value) if type(value) is str and _MARK in value else value


def without_placeholders(text: str) -> str:
    return _STRING.sub("<run-time string>", _PLACEHOLDER.sub("<run-time value>", text))


def placeholder(
    field: MessageField, value: Callable[[], Value], specialized: Callable[[], str] | None = None
) -> str:
    fields = current().fields
    fields.append((field, value, specialized))
    return f"{_MARK}{len(fields) - 1}>"


def _format(number: Number, spec: str = "") -> str:
    type = F64 if number.host_kind is float else IR_TYPES[number.kind]
    format_number(type, type.convert(0), spec)  # a bad specification is an error now, not later
    specialized = (lambda: format(number.specialize(), spec)) if isinstance(number, Deferred) else None
    return placeholder(
        MessageField(type, spec), lambda: current().builder.convert(number.ir, type), specialized
    )


Number.__format__ = Number.__repr__ = _format  # type: ignore[assignment]


def percent(template: str, operands: object) -> str:
    """`template % operands`."""
    items = operands if isinstance(operands, tuple) else (operands,)
    if not any(isinstance(item, Number | String | Text) for item in items):
        return str(template % operands)
    remaining = iter(items)

    def convert(found: re.Match[str]) -> str:
        flags, size, letter = found.groups()
        item = "" if letter == "%" else next(remaining)
        if isinstance(item, String | Text):
            shown = hide_placeholders({"r": repr, "a": ascii}.get(letter, str)(item))
            return format(shown, size and ("<" if "-" in flags else ">") + size)
        if not isinstance(item, Number):
            return found[0] % (() if letter == "%" else (item,))
        if letter in "diu":
            item, letter = math.trunc(item), "d"  # type: ignore[arg-type]
        alignment = "<" if "-" in flags else ""
        flags = "".join(flag for flag in "+ #0" if flag in flags and not (alignment and flag == "0"))
        return format(item, alignment + flags + size + letter.strip("sr"))

    examples = (0 if isinstance(x, Number) else "" if isinstance(x, String | Text) else x for x in items)
    template % tuple(examples)  # raises as Python would
    return re.sub(r"%([-+ #0]*)(\d*(?:\.\d+)?)([a-zA-Z%])", convert, template)


def noun(value: object) -> str:
    """What a message calls this value."""
    if kind := kind_of(value):
        return f"a number ({kind.__name__})"
    if parts := pytrees.split(value):
        return parts[0].noun
    if isinstance(value, Symbolic):
        return value.describe()
    name = "function" if callable(value) and not isinstance(value, type) else type(value).__name__
    return "None" if value is None else f"{'an' if name[0] in 'aeioAEIO' else 'a'} {name}"


def _message(template: str, error: type[BaseException] | None) -> tuple[Message, list[Value]]:
    context, pieces = current(), _PLACEHOLDER.split(template)
    fields = [context.fields[int(index)] for index in pieces[1::2]]
    parts: list[str | MessageField] = list(pieces)
    parts[1::2] = [field for field, _, _ in fields]
    return Message(tuple(filter(None, parts)), context.builder.site, error), [
        value() for _, value, _ in fields
    ]


def write(text: str | Text) -> None:
    """Print in each thread, or at once on the host."""
    if active():
        emit_print(str(text))
    else:
        sys.stdout.write(str(text))


def emit_print(template: str) -> None:
    for position, piece in enumerate(_STRING.split(template)):
        if position % 2:
            current().strings[int(piece)]._print_()
        elif piece:
            message, values = _message(piece, None)
            current().builder.emit(ops.PRINT, *values, type=BOOL, attr=message)


def emit_fault(error: BaseException) -> None:
    """Go to the active handler, or else end the thread and have the host raise an exception like `error`."""
    if current().catch(error):
        return
    template = _STRING.sub(lambda at: current().strings[int(at[1])]._abridged_(), error_text(error))
    message, values = _message(template, type(error))
    if len(values) > MAX_FAULT_FIELDS:
        raise CompileError(f"an exception's message can hold at most {MAX_FAULT_FIELDS} run-time numbers")
    current().builder.fail(message, values)


def error_text(error: BaseException) -> str:
    return str(error.args[0]) if isinstance(error, KeyError) and len(error.args) == 1 else str(error)


def render(message: Message, words: Sequence[bytes]) -> str:
    """A message's text, given one 8-byte word for each of its fields."""
    remaining, pieces = iter(words), []
    for part in message.parts:
        if isinstance(part, MessageField):
            (raw,) = part.type.codec.unpack_from(next(remaining))
            part = format_field(part, raw)
        pieces.append(part)
    return "".join(pieces)


def format_field(field: MessageField, raw: Any) -> str:
    if field.spec == PACKED:
        codes = (raw >> shift & (1 << PACKED_BITS) - 1 for shift in range(0, raw.bit_length(), PACKED_BITS))
        return "".join(chr(code - 1) for code in codes)
    return field.choices[raw] if field.choices else format_number(field.type, raw, field.spec)
