"""What a call already knows of the integers in a loop."""

from __future__ import annotations

from typing import Any

from bytecode_frontend.values.arithmetic import cast
from bytecode_frontend.values.context import current
from bytecode_frontend.values.deferred import is_run_time
from bytecode_frontend.values.kinds import TYPED
from bytecode_frontend.values.numbers import Number
from lowering.analysis.linear import linear
from lowering.analysis.loops import counted_loop
from lowering.ir.nodes import Loop, Value

_MANY_PASSES = 64


def at_call(number: Any) -> Any:
    """An integer as the call knows it, or None if only a thread does."""
    known = current().known_at_call(number) if is_run_time(number) else number
    return None if known is None or is_run_time(known) else cast(known, int)


def value_at_call(value: Value) -> Any:
    return at_call(Number(value, TYPED[value.type])) if value.type.is_integer else None


def distance(start: Any, stop: Any) -> Any:
    """`stop - start` as the call knows it, also where it knows neither. Otherwise None."""
    terms, total = linear((stop.ir, 1), (start.ir, -1))
    for value, factor in terms.items():
        if (known := value_at_call(value)) is None:
            return None
        total += factor * known
    return total


def is_long(loop: Loop) -> bool:
    """Whether the call knows that it makes enough passes to fill a few vectors."""
    counted = counted_loop(loop)
    bounds: list[Any] = (
        [value_at_call(value) for value in (counted.start, counted.limit)] if counted else [None]
    )
    return all(bound is not None for bound in bounds) and bool(bounds[1] - bounds[0] >= _MANY_PASSES)
