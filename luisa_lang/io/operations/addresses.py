"""The network addresses that a host has been granted."""

import socket
from collections.abc import Iterable
from typing import Any, NamedTuple

Address = tuple[str, int]


class Endpoint(NamedTuple):
    """A resolved address, which a socket takes without another lookup."""

    family: socket.AddressFamily
    address: Any


class Addresses:
    """A granted name is resolved once, so a later answer of its name server cannot lead elsewhere."""

    def __init__(self, granted: Iterable[Address]) -> None:
        self._granted = {address: _resolve_or_nothing(address) for address in granted}

    def allowed(self, address: Address) -> list[Endpoint]:
        """Those of its endpoints that are granted."""
        if address in self._granted:
            if not self._granted[address]:  # the lookup has failed so far
                self._granted[address] = _resolve(address)
            return self._granted[address]
        granted = {end for (_, port), ends in self._granted.items() if port == address[1] for end in ends}
        if not granted:  # a lookup would send the name out for nothing
            return []
        return [end for end in _resolve_or_nothing(address) if end in granted]


def _resolve(address: Address) -> list[Endpoint]:
    found = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)
    return [Endpoint(family, resolved) for family, _, _, _, resolved in found]


def _resolve_or_nothing(address: Address) -> list[Endpoint]:
    try:
        return _resolve(address)
    except (OSError, UnicodeError):  # the second is for a malformed name
        return []
