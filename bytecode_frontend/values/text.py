"""Text with run-time numbers in it, for printing and for the messages of faults.

Formatting a run-time number gives a placeholder, so f-strings, `str.format` and every `repr` work
as they are. The evaluator wraps a string that holds placeholders in `Text`, which hides them.
"""

from __future__ import annotations

import re
import secrets
import sys
from collections.abc import Callable, Sequence
from typing import Any

from bytecode_frontend.errors import CompileError
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.context import Symbolic, active, current
from bytecode_frontend.values.deferred import Deferred
from bytecode_frontend.values.numbers import IR_TYPES, Number, format_number, kind_of
from lowering.ir import ops
from lowering.ir.nodes import MAX_FAULT_FIELDS, Field, Message, Value
from lowering.ir.types import BOOL, I64

_MARK = f"<{secrets.token_hex(8)}:"  # random, so that no text of the user's can pass for a placeholder
_PLACEHOLDER = re.compile(re.escape(_MARK) + r"(\d+)>")


class Text(Symbolic):
    type_name = "str"
    advice = "A string that holds run-time values can only be printed, or joined to others."

    def __init__(self, template: str) -> None:
        self.template = template

    def describe(self) -> str:
        return "a string that holds run-time values"

    def is_settled(self) -> bool:
        """Whether the numbers in it are only deferred."""
        return all(current().fields[int(index)][2] for index in _PLACEHOLDER.findall(self.template))

    def settled(self) -> str | Text:
        """The plain string, if it can be known."""
        fields: list[Any] = current().fields
        return (
            _PLACEHOLDER.sub(lambda at: fields[int(at[1])][2](), self.template) if self.is_settled() else self
        )

    def __format__(self, spec: str) -> str:  # type: ignore[override]
        single, padding = _PLACEHOLDER.fullmatch(self.template), re.fullmatch(r"(.?[<>^])?([1-9]\d*)", spec)
        if not spec:
            return self.template
        field, value, settled = current().fields[int(single[1])] if single else (None, None, None)
        if not (field and value and padding) or field.spec:
            raise CompileError(
                "this format cannot be applied to text with run-time values", "Give it to the number."
            )
        if field.choices or field.type is BOOL:
            field = field._replace(choices=tuple(format(x, spec) for x in field.choices or ("False", "True")))
        else:
            field = field._replace(spec=(padding[1] or "<") + padding[2])
        return placeholder(field, value, settled and (lambda: format(settled(), spec)))

    def __str__(self) -> str:
        return self.template

    def __repr__(self) -> str:
        return repr(self.template)

    def __add__(self, other: object) -> Any:
        return self.template + str(other) if isinstance(other, str | Text) else NotImplemented

    def __radd__(self, other: object) -> Any:
        return other + self.template if isinstance(other, str) else NotImplemented


def hide_placeholders(value: Any) -> Any:
    return Text(value) if type(value) is str and _MARK in value else value


def without_placeholders(text: str) -> str:
    return _PLACEHOLDER.sub("<run-time value>", text)


def placeholder(field: Field, value: Callable[[], Value], settled: Callable[[], str] | None = None) -> str:
    fields = current().fields
    fields.append((field, value, settled))
    return f"{_MARK}{len(fields) - 1}>"


def _format(number: Number, spec: str = "") -> str:
    type = IR_TYPES[number.kind]
    format_number(type, type.convert(0), spec)  # a bad specification is an error now, not later
    settled = (lambda: format(number.settle(), spec)) if isinstance(number, Deferred) else None
    return placeholder(Field(type, spec), lambda: number.ir, settled)


Number.__format__ = Number.__repr__ = _format  # type: ignore[assignment]


def percent(template: str, operands: Any) -> str:
    """`template % operands`."""
    items = operands if isinstance(operands, tuple) else (operands,)
    if not any(isinstance(item, Number) for item in items):
        return str(template % operands)
    remaining = iter(items)

    def convert(found: re.Match[str]) -> str:
        flags, size, letter = found.groups()
        item = "" if letter == "%" else next(remaining)
        if not isinstance(item, Number):
            return found[0] % (() if letter == "%" else (item,))
        if letter in "diu":
            item, letter = Number(current().builder.convert(item.ir, I64), int), "d"
        alignment = "<" if "-" in flags else ""
        flags = "".join(flag for flag in "+ #0" if flag in flags and not (alignment and flag == "0"))
        return format(item, alignment + flags + size + letter.strip("sr"))

    template % tuple(0 if isinstance(item, Number) else item for item in items)  # raises as Python would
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
    parts: list[str | Field] = list(pieces)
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
    message, values = _message(template, None)
    current().builder.emit(ops.PRINT, *values, type=BOOL, attr=message)


def emit_fault(error: BaseException) -> None:
    """End the thread, and have the host raise an exception like `error`."""
    message, values = _message(error_text(error), type(error))
    if len(values) > MAX_FAULT_FIELDS:
        raise CompileError(f"an exception's message can hold at most {MAX_FAULT_FIELDS} run-time numbers")
    current().builder.fail(message, values)


def error_text(error: BaseException) -> str:
    return str(error.args[0]) if isinstance(error, KeyError) and len(error.args) == 1 else str(error)


def render(message: Message, words: Sequence[bytes]) -> str:
    """A message's text, given one 8-byte word for each of its fields."""
    remaining, pieces = iter(words), []
    for part in message.parts:
        if isinstance(part, Field):
            (raw,) = part.type.codec.unpack_from(next(remaining))
            part = part.choices[raw] if part.choices else format_number(part.type, raw, part.spec)
        pieces.append(part)
    return "".join(pieces)
