"""A result travels as a few integers and some bytes."""

import struct
from collections.abc import Callable
from typing import Any

from luisa_lang.extend import KINDS, cast
from luisa_lang.io.operations import Completed, Stat
from luisa_lang.language import bitcast, f64, i64
from luisa_lang.strings.methods import Bytes, Str


def _bits(number: float) -> int:
    return int(struct.unpack("q", struct.pack("d", number))[0])


def flattened(result: Any, value: Any) -> tuple[tuple[int, ...], bytes]:
    """On the host, take a result apart into integers and bytes."""
    if result in KINDS:
        return (_bits(value) if KINDS[result].is_float else int(i64(value)),), b""
    if result is Stat:
        return (value.size, value.is_folder, value.is_file, _bits(value.modified)), b""
    if result is Completed:
        return (value.status, len(value.output)), value.output + value.errors
    if result in (str, list):
        text = value if result is str else "".join(name + "\0" for name in value)
        return (), text.encode("utf-32-le", "surrogatepass")
    return (), value if result is bytes else b""


def rebuilt(result: Any, numbers: tuple[Any, ...], receive: Callable[[], tuple[Any, Any]]) -> Any:
    """In the kernel, put a result together again."""
    if result is None:
        return None
    if result in KINDS:
        return cast(bitcast(f64, numbers[0]) if KINDS[result].is_float else numbers[0], result)
    if result is Stat:
        return Stat(int(numbers[0]), numbers[1] != 0, numbers[2] != 0, float(bitcast(f64, numbers[3])))
    at, size = receive()
    if result is Completed:
        both = Bytes(at, size)
        return Completed(int(numbers[0]), both[: numbers[1]], both[numbers[1] :])
    if result is list:
        names = Str(at, size // Str._width_).split("\0")
        names.pop()
        return names
    return Bytes(at, size) if result is bytes else Str(at, size // Str._width_)
