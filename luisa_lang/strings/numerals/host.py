"""As ordinary Python, CPython itself converts: it is much quicker, and the python device stays an oracle."""

from typing import Any

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.context import active
from bytecode_frontend.values.numbers import IR_TYPES, Kind, format_number, raw_of

runs_natively(__name__)


def is_running() -> bool:
    """False while a kernel is being compiled."""
    return not active()


def write(out: Any, kind: Kind, number: Any, spec: str) -> int:
    type = IR_TYPES[kind]
    text = format_number(type, type.convert(raw_of(number)), spec)
    for index, letter in enumerate(text):
        out[index] = ord(letter)
    return len(text)
