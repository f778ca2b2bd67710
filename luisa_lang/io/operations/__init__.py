"""What the host does for a kernel's requests. Every argument comes from a kernel, and so is checked."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

from . import clock, files, libraries, memory, processes, sockets, streams
from .files import Stat
from .grants import Grants
from .libraries import Block
from .processes import Completed
from .resources import Resources
from .values import TooLong

__all__ = ["OPERATIONS", "Block", "Completed", "Grants", "Mode", "Order", "Resources", "Stat", "TooLong"]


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


class HostOperation(NamedTuple):
    function: Callable[..., Any]  # takes the Resources, and then the request's arguments
    mode: Mode
    order: Order


OPERATIONS: dict[str, HostOperation] = {
    "read": HostOperation(files.read, Mode.BLOCKING, Order.IN_TURN),
    "read_text": HostOperation(files.read_text, Mode.BLOCKING, Order.IN_TURN),
    "read_into": HostOperation(files.read_into, Mode.BLOCKING, Order.IN_TURN),
    "write": HostOperation(files.write, Mode.BLOCKING, Order.IN_TURN),
    "append": HostOperation(files.append, Mode.BLOCKING, Order.IN_TURN),
    "list": HostOperation(files.list_folder, Mode.BLOCKING, Order.IN_TURN),
    "stat": HostOperation(files.stat, Mode.BLOCKING, Order.IN_TURN),
    "remove": HostOperation(files.remove, Mode.BLOCKING, Order.IN_TURN),
    "make_folder": HostOperation(files.make_folder, Mode.BLOCKING, Order.IN_TURN),
    "write_output": HostOperation(streams.write_output, Mode.BLOCKING, Order.IN_TURN),
    "write_error": HostOperation(streams.write_error, Mode.BLOCKING, Order.IN_TURN),
    "input": HostOperation(streams.read_line, Mode.ASYNC, Order.LINGERS),
    "read_input": HostOperation(streams.read_input, Mode.ASYNC, Order.LINGERS),
    "run": HostOperation(processes.run, Mode.ASYNC, Order.LINGERS),
    "listen": HostOperation(sockets.listen, Mode.BLOCKING, Order.IN_TURN),
    "port": HostOperation(sockets.port_of, Mode.QUICK, Order.IN_TURN),
    "accept": HostOperation(sockets.accept, Mode.ASYNC, Order.LINGERS),
    "connect": HostOperation(sockets.connect, Mode.ASYNC, Order.LINGERS),
    "send": HostOperation(sockets.send, Mode.ASYNC, Order.IN_TURN),
    "receive": HostOperation(sockets.receive, Mode.ASYNC, Order.LINGERS),
    "close": HostOperation(sockets.close, Mode.ASYNC, Order.IN_TURN),
    "time": HostOperation(clock.now, Mode.QUICK, Order.AT_ONCE),
    "sleep": HostOperation(clock.sleep, Mode.ASYNC, Order.LINGERS),
    "allocate": HostOperation(memory.allocate, Mode.QUICK, Order.IN_TURN),
    "write_memory": HostOperation(memory.write, Mode.BLOCKING, Order.IN_TURN),
    "read_memory": HostOperation(memory.read, Mode.BLOCKING, Order.IN_TURN),
    "read_memory_into": HostOperation(memory.read_into, Mode.BLOCKING, Order.IN_TURN),
    "free": HostOperation(memory.free, Mode.QUICK, Order.IN_TURN),
    "load": HostOperation(libraries.load, Mode.BLOCKING, Order.IN_TURN),
    "call": HostOperation(libraries.call, Mode.BLOCKING, Order.IN_TURN),
}
