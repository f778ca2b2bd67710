"""What kernels may reach. Names are resolved when they are granted, so a later chdir or PATH is harmless."""

import errno
import os
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from .addresses import Address, Addresses, Endpoint
from .commands import AllowedCommand
from .values import Name, c_string, integer

Access = Literal["read", "write"]


class Grants:
    def __init__(
        self,
        read: Name | Iterable[Name] = (),
        write: Name | Iterable[Name] = (),
        run: Name | Iterable[Name | Sequence[object]] = (),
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
            "listen": Addresses(_addresses("listen", listen, least_port=0)),
            "connect": Addresses(_addresses("connect", connect, least_port=1)),
        }
        self._commands = [AllowedCommand(entry) for entry in _entries("run", run)]
        self._libraries = {n: os.path.realpath(n) if "/" in n else n for n in _names("load", load)}
        if not hasattr(os, "O_DIRECTORY") and (stdin or self._commands or any(self._paths.values())):
            raise NotImplementedError("the grants read, write, run and stdin need a POSIX system")

    def covers(self, kind: Access, resolved: str) -> bool:
        return any(f"{resolved}/".startswith(root.rstrip("/") + "/") for root in self._paths[kind])

    def check_path(self, kind: Access, resolved: str) -> None:
        if not self.covers(kind, resolved):
            # A grant of a link would stand for its target.
            needed = os.path.dirname(resolved) if os.path.islink(resolved) else resolved
            raise _refusal(f"access to {resolved!r}", kind, [needed])

    def endpoints(self, kind: Literal["listen", "connect"], host: str | bytes, port: int) -> list[Endpoint]:
        """What the address resolves to, as far as that is granted. It may block for a lookup."""
        address = c_string("the host", host), integer("the port", port, most=65535)
        if not (allowed := self._addresses[kind].allowed(address)):
            raise _refusal(f"the address {address!r}", kind, [address])
        return allowed

    def program(self, name: str, arguments: Sequence[str]) -> str:
        """The program's path, given its name in the grant or that path itself."""
        named = [command for command in self._commands if command.is_named(name)]
        for command in named:
            if command.allows(arguments):
                return command.path
        if named:
            raise _refusal(f"to run {name!r} with these arguments, a kernel", "run", [[name, *arguments]])
        raise _refusal(f"to run {name!r}, a kernel", "run", [name])

    def library(self, name: Name) -> str:
        """The library's path, given its name in the grant or that path itself."""
        name = c_string("the name to load", name)
        if name not in self._libraries and name not in self._libraries.values():
            raise _refusal(f"to load {name!r}, a kernel", "load", [name])
        return self._libraries.get(name, name)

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
