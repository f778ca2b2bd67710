"""What the host does for a kernel's requests. Every argument comes from a kernel, and so is checked."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

from . import clock, files, libraries, memory, processes, sockets, streams
from .files import Stat
from .grants import Grants
from .libraries import Block
from .processes import Completed
from .resources import Resources
from .values import Target, TooLong

__all__ = [
    "OPERATIONS",
    "Block",
    "Completed",
    "Grants",
    "Mode",
    "Operation",
    "Order",
    "Resources",
    "Stat",
    "Target",
    "TooLong",
]


class Mode(Enum):
    """Where an operation may run."""

    QUICK = auto()  # anywhere, since it never blocks
    BLOCKING = auto()  # in a pool of threads
    ASYNC = auto()  # on one event loop, since it may wait until it is cancelled


class Order(Enum):
    """When an operation starts, among the requests of one thread of a kernel."""

    IN_TURN = auto()  # after earlier IN_TURN ones have finished, and later ones wait for it
    LINGERS = auto()  # after earlier IN_TURN ones have finished, but nothing waits for it
    AT_ONCE = auto()


class Operation(NamedTuple):
    function: Callable[..., Any]  # takes the Resources, and then the request's arguments
    mode: Mode
    order: Order


OPERATIONS: dict[str, Operation] = {
    "read": Operation(files.read, Mode.BLOCKING, Order.IN_TURN),
    "read_text": Operation(files.read_text, Mode.BLOCKING, Order.IN_TURN),
    "read_into": Operation(files.read_into, Mode.BLOCKING, Order.IN_TURN),
    "write": Operation(files.write, Mode.BLOCKING, Order.IN_TURN),
    "append": Operation(files.append, Mode.BLOCKING, Order.IN_TURN),
    "list": Operation(files.list_folder, Mode.BLOCKING, Order.IN_TURN),
    "stat": Operation(files.stat, Mode.BLOCKING, Order.IN_TURN),
    "remove": Operation(files.remove, Mode.BLOCKING, Order.IN_TURN),
    "make_folder": Operation(files.make_folder, Mode.BLOCKING, Order.IN_TURN),
    "write_output": Operation(streams.write_output, Mode.BLOCKING, Order.IN_TURN),
    "write_error": Operation(streams.write_error, Mode.BLOCKING, Order.IN_TURN),
    "input": Operation(streams.read_line, Mode.ASYNC, Order.LINGERS),
    "read_input": Operation(streams.read_input, Mode.ASYNC, Order.LINGERS),
    "run": Operation(processes.run, Mode.ASYNC, Order.LINGERS),
    "listen": Operation(sockets.listen, Mode.BLOCKING, Order.IN_TURN),
    "port": Operation(sockets.port_of, Mode.QUICK, Order.IN_TURN),
    "accept": Operation(sockets.accept, Mode.ASYNC, Order.LINGERS),
    "connect": Operation(sockets.connect, Mode.ASYNC, Order.LINGERS),
    "send": Operation(sockets.send, Mode.ASYNC, Order.IN_TURN),
    "receive": Operation(sockets.receive, Mode.ASYNC, Order.LINGERS),
    "close": Operation(sockets.close, Mode.ASYNC, Order.IN_TURN),
    "time": Operation(clock.now, Mode.QUICK, Order.AT_ONCE),
    "sleep": Operation(clock.sleep, Mode.ASYNC, Order.LINGERS),
    "allocate": Operation(memory.allocate, Mode.QUICK, Order.IN_TURN),
    "write_memory": Operation(memory.write, Mode.BLOCKING, Order.IN_TURN),
    "read_memory": Operation(memory.read, Mode.BLOCKING, Order.IN_TURN),
    "read_memory_into": Operation(memory.read_into, Mode.BLOCKING, Order.IN_TURN),
    "free": Operation(memory.free, Mode.QUICK, Order.IN_TURN),
    "load": Operation(libraries.load, Mode.BLOCKING, Order.IN_TURN),
    "call": Operation(libraries.call, Mode.BLOCKING, Order.IN_TURN),
}
