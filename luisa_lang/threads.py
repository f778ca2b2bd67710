"""Where a thread stands in its dispatch."""

from contextvars import ContextVar
from typing import Any, NamedTuple

from bytecode_frontend.values.context import active
from bytecode_frontend.values.markers import runs_natively
from bytecode_frontend.values.numbers import Number, i32
from lowering.ir.nodes import SIZE, THREAD, Options
from luisa_lang.types.named import int3

runs_natively(__name__)

DEFAULT_BLOCK = (256, 1, 1)


class Thread(NamedTuple):
    position: tuple[Any, ...]
    size: tuple[Any, ...]
    options: Options


running: ContextVar[Thread | None] = ContextVar("thread", default=None)
"""The thread that the "python" device is running."""


def _thread() -> Thread:
    if context := active():
        position, size = (tuple(Number(axis, i32) for axis in axes) for axes in (THREAD, SIZE))
        return Thread(position, size, context.options)
    if thread := running.get():
        return thread
    raise RuntimeError(
        "thread ids exist only while a kernel runs: not on the host, nor inside lc.comptime(...)"
    )


def dispatch_id() -> int3:
    """This thread's position in the dispatch. `x` varies fastest."""
    return int3(*_thread().position)


def dispatch_size() -> int3:
    """The size of the dispatch."""
    return int3(*_thread().size)


def thread_id() -> int3:
    """This thread's position in its block."""
    return dispatch_id() % (_thread().options.block_size or DEFAULT_BLOCK)


def block_id() -> int3:
    """The position of this thread's block."""
    return dispatch_id() // (_thread().options.block_size or DEFAULT_BLOCK)
