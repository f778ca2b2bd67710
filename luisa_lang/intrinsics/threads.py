"""Where a thread stands in its dispatch, and what the "python" device does for it."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast, ir_of
from bytecode_frontend.values.context import active, current
from bytecode_frontend.values.kinds import i32
from bytecode_frontend.values.numbers import Number
from bytecode_frontend.values.scalar_math import python_extremum
from lowering.ir import ops
from lowering.ir.module import GROUP, MEMBER, SIZE, THREAD, Triple
from lowering.ir.nodes import Input, Site
from lowering.ir.types import BOOL
from lowering.visits import VISIT
from luisa_lang.types.named import int3

runs_natively(__name__)

MISSED_BARRIER = "only some threads of the block reach this lc.sync_block(); all must, and the same one"
MISSED_GRID = "some threads of the dispatch have ended without reaching this lc.sync_grid(); all must"

_MOST_PAUSES = 1 << 20

T = TypeVar("T")


class HostThread(Protocol):
    position: Triple
    size: Triple
    block: Triple
    heap_size: int

    def of_launch(self, make: Callable[[], T]) -> T:
        """One for all threads. If it is a context manager, it is left when the launch ends."""

    def pause(self, until: Callable[[], bool]) -> None:
        """Let other threads run."""

    def site(self) -> Site | None:
        """The user's line that it has come to."""

    def meet_all(self) -> None: ...

    def shared(self, element: type, shape: tuple[int, ...]) -> Any: ...

    def barrier(self) -> None: ...

    def in_warp(self, value: Any, combine: Callable[[dict[int, Any]], dict[int, Any]]) -> Any:
        """Wait for the other active lanes. `combine` maps what they bring to what they get, by lane."""

    def atomically(self, order: str) -> AbstractContextManager[None]: ...

    def touch(self, address: int, size: int, written: bytes | None) -> None: ...


running: ContextVar[HostThread | None] = ContextVar("thread", default=None)


def host() -> HostThread:
    if thread := running.get():
        return thread
    raise RuntimeError("threads exist only while a kernel runs: not on the host, nor inside lc.comptime(...)")


def require_host() -> None:
    if active() or running.get():
        raise RuntimeError(
            "this launches kernels, so a kernel cannot call it, nor can an @lc.jit function on a tape; call "
            "it from plain Python, or use a loop or patterns.reduce"
        )


def _vector(inputs: tuple[Input, ...]) -> int3:
    return int3(*(Number(axis, i32) for axis in inputs))


def dispatch_id() -> int3:
    """This thread's position in the dispatch. `x` varies fastest."""
    return _vector(THREAD) if active() else int3(host().position)


def dispatch_size() -> int3:
    """The size of the dispatch."""
    return _vector(SIZE) if active() else int3(host().size)


def thread_id() -> int3:
    """This thread's position in its block."""
    return _vector(MEMBER) if active() else dispatch_id() % host().block


def block_id() -> int3:
    """The position of this thread's block."""
    return _vector(GROUP) if active() else dispatch_id() // host().block


def index_in_block() -> Any:
    context = active()
    (x, y, z), (width, height, _) = thread_id(), context.options.block if context else host().block
    return x + width * (y + height * z)


def thread_index() -> Any:
    """In compiled code, this thread's number among all those of the dispatch."""
    (x, y, z), (width, height, _) = ([cast(Number(n, i32), int) for n in ids] for ids in (THREAD, SIZE))
    return x + width * (y + height * z)


def thread_count() -> Any:
    """In compiled code, the number of threads in the dispatch."""
    width, height, depth = (cast(Number(n, i32), int) for n in SIZE)
    return width * height * depth


def visit(position: Iterable[Any]) -> None:
    """In the kernel that walks a `Domain`, run the dispatched kernel at this position."""
    current().builder.call(VISIT, [], [ir_of(cast(index, i32)) for index in position])


def pause(count: Any) -> Any:
    """In a compiled loop that waits: let other threads run. Takes 0 at first, and then what it gave."""
    current().require_inlining()
    current().builder.emit(ops.PAUSE, ir_of(cast(count, i32)), type=BOOL)
    return python_extremum(count + 1, _MOST_PAUSES, False)
