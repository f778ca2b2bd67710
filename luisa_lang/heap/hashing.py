"""What both kinds of map do with keys. Hashes are the same on the host and on every device."""

from typing import Any

from luisa_lang.heap.items import MISSING
from luisa_lang.language import u64

_GOLDEN, _MIX = u64(0x9E3779B97F4A7C15), u64(0xD6E8FEB86659FD93)


def default_for(key: Any, default: Any) -> Any:
    """The result of looking for a key that is absent."""
    if default is MISSING:
        raise KeyError(key)
    return default


def code_of(key: Any, position: Any) -> Any:
    return ord(key[position]) if isinstance(key, str) else key[position]


def hash_of(key: Any) -> Any:
    """An int that is not negative."""
    if isinstance(key, (str, bytes)):
        state = u64(len(key))
        for position in range(len(key)):
            state = (state ^ u64(code_of(key, position))) * _GOLDEN
    else:
        state = u64(key) * _GOLDEN
    state = (state ^ (state >> 32)) * _MIX
    return int((state ^ (state >> 32)) >> 1)
