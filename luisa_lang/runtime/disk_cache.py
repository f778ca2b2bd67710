"""Machine code on disk, under a hash of all that it was made from, so that no entry can be stale.

An entry is a checksum and the code. It appears by renaming, so a reader sees all of it or none.
"""

import hashlib
import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from bytecode_frontend.settings import settings

_SUFFIX = ".luisa-kernel"
_SHARDS = 16  # folders, each with its share of the limit, so that a store lists only a few entries
_CHECKSUM_BYTES = 32
_UNUSABLE = OSError, ValueError  # the second is for a path that no file can have


def fetch(source: str, make: Callable[[], bytes]) -> bytes:
    """The code for `source`, which must name the target and the compiler's version too."""
    if settings.cache_dir is None:
        return make()
    key = hashlib.sha256(source.encode()).digest()
    path = Path(os.path.expanduser(settings.cache_dir), f"{key[0] % _SHARDS:x}", key.hex() + _SUFFIX)
    code = _read(path, key)
    if code is None:
        code = make()
        with suppress(*_UNUSABLE):
            _write(path, _checksum(key, code) + code)
    return code


def _checksum(key: bytes, code: bytes) -> bytes:
    return hashlib.sha256(key + code).digest()


def _read(path: Path, key: bytes) -> bytes | None:
    try:
        with path.open("rb") as file:
            entry = file.read() if _is_trusted(os.fstat(file.fileno())) else b""
    except _UNUSABLE:
        return None
    with suppress(OSError):
        os.utime(path)  # it is the last to be evicted
    code = entry[_CHECKSUM_BYTES:]
    return code if entry[:_CHECKSUM_BYTES] == _checksum(key, code) else None


def _is_trusted(entry: os.stat_result) -> bool:
    """Whoever can write an entry can run code as this user. Windows has no such owners and modes."""
    if not hasattr(os, "geteuid"):
        return True
    return entry.st_uid in (os.geteuid(), 0) and not entry.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _write(path: Path, entry: bytes) -> None:
    room = settings.cache_bytes // _SHARDS
    if len(entry) > room:
        return
    for folder in (path.parent.parent, path.parent):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    # If this process dies, the suffix has its unfinished file evicted in time.
    handle, unfinished = tempfile.mkstemp(_SUFFIX, dir=path.parent)
    try:
        with open(handle, "wb") as file:
            file.write(entry)
        os.replace(unfinished, path)
    except OSError:
        os.unlink(unfinished)
    _evict(path.parent, room)  # last, or processes that store at once would each count on the same room


def _evict(folder: Path, room: int) -> None:
    """Keep the most recently used entries that fit."""
    entries = []
    for entry in os.scandir(folder):
        with suppress(OSError):  # another process has evicted it
            if entry.name.endswith(_SUFFIX):
                entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    for _, size, name in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            with suppress(OSError):
                os.unlink(name)
