"""Wraps saved bytes with a version, a length and a checksum.

The header is the same in every version, so that any release can tell a later format from damage.
"""

import pickle
import struct
import zlib
from typing import Any

VERSION = 1

_MAGIC = b"\x89LUISA\r\n"
_CHECKSUM = struct.Struct("<I")  # of all that follows it
_HEADER = struct.Struct("<IQ")  # the version, and the length of the contents


def sealed(*parts: Any) -> list[Any]:
    """The pieces to write or to join. The parts are bytes, or arrays of them."""
    header = _HEADER.pack(VERSION, sum(map(len, parts)))
    checksum = zlib.crc32(header)
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return [_MAGIC, _CHECKSUM.pack(checksum), header, *parts]


def unsealed(data: bytes, name: str) -> memoryview:
    """The contents. `name` is what an error calls the data."""
    view, checked = memoryview(data), len(_MAGIC) + _CHECKSUM.size
    if not _MAGIC.startswith(view[: len(_MAGIC)]):
        raise pickle.UnpicklingError(f"{name} is damaged at its start, or was not written by F.save")
    if len(view) < checked + _HEADER.size:
        raise pickle.UnpicklingError(f"{name} is cut short: it has only {len(view)} bytes")
    (version, length), contents = _HEADER.unpack_from(view, checked), view[checked + _HEADER.size :]
    if len(contents) < length:
        raise pickle.UnpicklingError(
            f"{name} is cut short or damaged: it holds {len(contents):,} of {length:,} bytes"
        )
    if _CHECKSUM.unpack_from(view, len(_MAGIC)) != (zlib.crc32(view[checked:]),):
        raise pickle.UnpicklingError(f"{name} is damaged: its checksum does not match")
    if version > VERSION:
        raise pickle.UnpicklingError(
            f"{name} has format {version}, but this release reads only up to {VERSION}; upgrade luisa-lang"
        )
    return contents
