"""What kernels may reach. Names are resolved when they are granted, so a later chdir or PATH is harmless."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Iterable
from typing import Any, Literal

from .values import Name, c_string, integer

Address = tuple[str, int]
Access = Literal["read", "write"]


class Grants:
    def __init__(
        self,
        read: Name | Iterable[Name] = (),
        write: Name | Iterable[Name] = (),
        run: Name | Iterable[Name] = (),
        listen: Address | Iterable[Address] = (),
        connect: Address | Iterable[Address] = (),
        load: Name | Iterable[Name] = (),
        stdin: bool = False,
    ) -> None:
        if not isinstance(stdin, bool):
            raise TypeError(f"stdin must be True or False, not {stdin!r}")
        self._stdin = stdin
        self._paths = {
            kind: [os.path.realpath(name) for name in _names(kind, given)]
            for kind, given in (("read", read), ("write", write))
        }
        self._addresses = {
            "listen": _addresses("listen", listen, least_port=0),
            "connect": _addresses("connect", connect, least_port=1),
        }
        self._code = {
            "run": {name: _find_program(name) for name in _names("run", run)},
            "load": {name: os.path.realpath(name) if "/" in name else name for name in _names("load", load)},
        }

    def check_path(self, kind: Access, resolved: str) -> None:
        if not any(f"{resolved}/".startswith(root.rstrip("/") + "/") for root in self._paths[kind]):
            # A grant of a link would stand for its target.
            needed = os.path.dirname(resolved) if os.path.islink(resolved) else resolved
            raise _refusal(f"access to {resolved!r}", kind, [needed])

    def address(self, kind: Literal["listen", "connect"], host: str | bytes, port: int) -> Address:
        """Compared as text, since even looking a name up would send it out."""
        address = c_string("the host", host), integer("the port", port, most=65535)
        if address not in self._addresses[kind]:
            raise _refusal(f"the address {address!r}", kind, [address])
        return address

    def code(self, kind: Literal["run", "load"], name: Name) -> str:
        """Where a program or library is, given its name in the grant or the path that this led to."""
        name, granted = c_string(f"the name to {kind}", name), self._code[kind]
        if name not in granted and name not in granted.values():
            raise _refusal(f"to {kind} {name!r}, a kernel", kind, [name])
        return granted.get(name, name)

    def check_stdin(self) -> None:
        if not self._stdin:
            raise _refusal("standard input", "stdin", True)


def _refusal(subject: str, kind: str, needed: object) -> PermissionError:
    return PermissionError(errno.EACCES, f"{subject} needs io.Host({kind}={needed!r})")


def _entries(kind: str, given: Any) -> list[Any]:
    if isinstance(given, str | bytes | os.PathLike):
        return [given]
    if not isinstance(given, Iterable):
        raise TypeError(f"{kind} must be a list, not {given!r}")
    return list(given)


def _names(kind: str, given: Any) -> list[str]:
    names = [c_string(f"each entry of {kind}", entry) for entry in _entries(kind, given)]
    if "" in names:  # It would mean the working folder, or every symbol of this process.
        raise ValueError(f"{kind} has an empty entry")
    return names


def _addresses(kind: str, given: Any, least_port: int) -> set[Address]:
    entries = _entries(kind, given)
    if len(entries) == 2 and isinstance(entries[0], str | bytes) and hasattr(entries[1], "__index__"):
        entries = [entries]
    addresses = set()
    for entry in entries:
        if not isinstance(entry, tuple | list) or len(entry) != 2:
            raise TypeError(f"each entry of {kind} must be a (host, port) pair, not {entry!r}")
        host = c_string(f"a host in {kind}", entry[0])
        if not host:  # It would mean every interface.
            raise ValueError(f"{kind} has an empty host")
        addresses.add((host, integer(f"a port in {kind}", entry[1], least_port, 65535)))
    return addresses


def _find_program(name: str) -> str:
    found = shutil.which(name)
    if found is None:
        raise FileNotFoundError(errno.ENOENT, "run names no executable program", name)
    # Links stay, since programs such as busybox and a virtual environment's Python go by their own name.
    return os.path.join(os.getcwd(), found)
