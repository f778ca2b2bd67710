"""Files and folders."""

import errno
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import NamedTuple

from .grants import Access, Grants
from .resources import Resources
from .values import Data, Name, Sink, TooLong, as_bytes, c_string, check_fits, fill, integer, size_or_all

_LONGEST_PATH = 4096  # The system's own limit. Resolving a path takes quadratic time.
_LAST_OFFSET = 2**62  # so that an offset and a length add up without overflow
_PIECE = 2**30  # macOS refuses to move 2 GiB in one call.


class Stat(NamedTuple):
    size: int
    is_folder: bool
    is_file: bool
    modified: float


def read(resources: Resources, path: Name, offset: int, size: int, limit: int) -> bytes:
    offset, size = integer("the offset", offset, most=_LAST_OFFSET), size_or_all(size)
    with _opened(resources, "read", path, os.O_RDONLY) as file:
        # Only a hint: files grow, and those of /proc and /sys report sizes that they do not have.
        expected = min(size, os.fstat(file).st_size - offset)
        if expected > limit and os.pread(file, 1, offset + limit):
            raise TooLong(expected)
        pieces, total, wanted = [], 0, min(size, limit + 1)
        step = min(max(expected, 2**16), _PIECE)
        while total < wanted and (piece := os.pread(file, min(step, wanted - total), offset + total)):
            pieces.append(piece)
            total += len(piece)
    check_fits(total, limit)
    return b"".join(pieces)


def read_text(resources: Resources, path: Name, limit: int) -> str:
    return read(resources, path, 0, -1, limit).decode("utf-8")


def read_into(resources: Resources, path: Name, target: Sink, offset: int) -> int:
    offset = integer("the offset", offset, most=_LAST_OFFSET)
    with _opened(resources, "read", path, os.O_RDONLY) as file:

        def read_piece(view: memoryview, position: int) -> int:
            done, start = 0, offset + position
            while done < len(view) and (count := os.preadv(file, [view[done:][:_PIECE]], start + done)):
                done += count
            return done

        return fill(target, read_piece)


def write(resources: Resources, path: Name, data: Data, offset: int | None) -> int:
    """Replaces the whole file if there is no offset."""
    if offset is None:
        return _write(resources, path, as_bytes(data), os.O_TRUNC)
    return _write(resources, path, as_bytes(data), 0, integer("the offset", offset, most=_LAST_OFFSET))


def append(resources: Resources, path: Name, data: Data) -> int:
    return _write(resources, path, as_bytes(data), os.O_APPEND)


def list_folder(resources: Resources, path: Name, limit: int) -> list[str]:
    names, total = [], 0
    with _opened(resources, "read", path, os.O_RDONLY | os.O_DIRECTORY) as folder, os.scandir(folder) as scan:
        for entry in scan:
            total += len(os.fsencode(entry.name))
            check_fits(total, limit)
            names.append(entry.name)
    return sorted(names)


def stat(resources: Resources, path: Name) -> Stat:
    with _located(resources, "read", path) as (folder, name):
        found = os.stat(name, dir_fd=folder, follow_symlinks=False)
        if S_ISLNK(found.st_mode):
            raise _error(errno.ELOOP)
    return Stat(found.st_size, S_ISDIR(found.st_mode), S_ISREG(found.st_mode), found.st_mtime)


def remove(resources: Resources, path: Name) -> None:
    with _located(resources, "write", path, follow_last=False) as (folder, name):
        mode = os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode
        if _names_a_folder(path) and not (S_ISDIR(mode) or S_ISLNK(mode)):
            raise _error(errno.ENOTDIR)
        (os.rmdir if S_ISDIR(mode) else os.unlink)(name, dir_fd=folder)


def make_folder(resources: Resources, path: Name) -> None:
    with _located(resources, "write", path, follow_last=False) as (folder, name):
        os.mkdir(name, dir_fd=folder)


def _write(resources: Resources, path: Name, data: memoryview, flags: int, offset: int = 0) -> int:
    if _names_a_folder(path):
        raise _error(errno.EISDIR, os.fspath(path))
    with _opened(resources, "write", path, os.O_WRONLY | os.O_CREAT | flags) as file:
        if offset:
            os.lseek(file, offset, os.SEEK_SET)
        done = 0
        while done < len(data):
            done += os.write(file, data[done : done + _PIECE])
    return done


@contextmanager
def _opened(resources: Resources, kind: Access, path: Name, flags: int) -> Iterator[int]:
    with _located(resources, kind, path) as (folder, name):
        file = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, 0o666, dir_fd=folder)
        try:
            mode = os.fstat(file).st_mode
            if S_ISDIR(mode):
                if not flags & os.O_DIRECTORY:
                    raise _error(errno.EISDIR)
            elif not S_ISREG(mode):  # A pipe or a device could hold a thread of the pool for ever.
                raise OSError(errno.EINVAL, "Not a regular file")
            yield file
        finally:
            os.close(file)


@contextmanager
def _located(
    resources: Resources, kind: Access, path: Name, follow_last: bool = True
) -> Iterator[tuple[int, str]]:
    """Checks a path, and gives its open folder and its last name, which must not be followed as a link.

    The checked path has no links, so one that is met on the way has been swapped in, and is an error.
    """
    resolved = _resolve(path, follow_last)
    resources.grants.check_path(kind, resolved)
    *steps, name = resolved.split("/")
    # With O_PATH, passing through a folder needs no right to list it.
    passing = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    folder = os.open("/", passing)
    try:
        _require_folders(resources.grants, kind, os.fsdecode(path).rstrip("" if follow_last else "/"))
        for step in filter(None, steps):
            parent, folder = folder, os.open(step, passing, dir_fd=folder)
            os.close(parent)
        yield folder, name or "."
    except OSError as error:
        error.filename = os.fspath(path)
        raise
    finally:
        os.close(folder)


def _require_folders(grants: Grants, kind: Access, path: str) -> None:
    """Resolving drops `/`, `/.` and `/..`, but the system allows them only after a folder that exists."""
    walked = "/" if path.startswith("/") else ""
    for step, following in itertools.pairwise(path.split("/")):
        walked = os.path.join(walked, step)
        if following in ("", ".", ".."):
            walked = os.path.realpath(walked)
            if grants.covers(kind, walked) and not S_ISDIR(os.stat(walked).st_mode):
                raise _error(errno.ENOTDIR)


def _names_a_folder(path: Name) -> bool:
    return c_string("a path", path).endswith("/")


def _resolve(path: Name, follow_last: bool) -> str:
    text = c_string("a path", path)
    if not text or len(text) > _LONGEST_PATH:
        raise _error(errno.ENAMETOOLONG if text else errno.ENOENT, os.fspath(path))
    if follow_last:
        return os.path.realpath(text)
    parent, name = os.path.split(text.rstrip("/"))
    if name in ("", ".", ".."):
        raise _error(errno.EINVAL, os.fspath(path))
    return os.path.join(os.path.realpath(parent), name)


def _error(number: int, *filename: str | bytes) -> OSError:
    return OSError(number, os.strerror(number), *filename)
