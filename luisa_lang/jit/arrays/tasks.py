"""The parallel loops of the library's own code, whose iterations are known to be independent."""

from collections.abc import Callable
from typing import Any

from bytecode_frontend.markers import runs_natively
from luisa_lang.jit.arrays.statements import Index, each_index, least, most, pieces, plus, quotient, times
from luisa_lang.jit.unit import unit

runs_natively(__name__)

_RUN, _MAX_RUNS, _RUN_ON_A_GPU = 1 << 14, 64, 32


def may_launch() -> bool:
    return unit().may_launch_statements


def is_offloaded() -> bool:
    """Whether an array statement here may run on a GPU."""
    return bool(unit().offload) and may_launch()


def run_count(length: Any) -> Any:
    """Into how many runs to cut a vector, so that each can be a task."""
    if not may_launch():
        return 1
    return most(
        quotient(length, _RUN_ON_A_GPU) if unit().offload else least(quotient(length, _RUN), _MAX_RUNS), 1
    )


def each_run(length: Any, runs: Any, body: Callable[[Any, Any, Any], None]) -> None:
    """`body` takes a run's number, its first position and its end."""
    size = pieces(length, runs)

    def visit(index: Index) -> None:
        first = least(times(*index, size), length)
        body(index[0], first, least(plus(first, size), length))

    each_index([runs], visit, is_free=True, work=times(length, 10), is_coarse=not unit().offload)


def for_each(count: Any, body: Callable[[Any], None]) -> None:
    each_index([count], lambda index: body(*index), is_free=True)
