"""The lengths of arrays, as far as the call knows them."""

from __future__ import annotations

from typing import Any

from bytecode_frontend.evaluation.iteration import make_range
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import fault_if, run_time
from bytecode_frontend.values.deferred import specialize
from luisa_lang.dropin.formulas import at_call

runs_natively(__name__)

MAX_EXACT = 16
"""Code is compiled for a length up to this. Longer ones share the code for the next power of two."""
_MAX_UNROLLED = 4


def exact(length: Any, most: int = MAX_EXACT) -> int | None:
    known = at_call(length)
    return int(specialize(known)) if known is not None and known <= most else None


def capacity(bound: Any) -> int:
    size = exact(bound)
    if size is None:
        size = 2 * MAX_EXACT
        while bound > size:
            size *= 2
    return max(size, 1)


def indices(length: Any) -> Any:
    """What a loop over an axis goes through. A short one is unrolled."""
    count = exact(length, _MAX_UNROLLED)
    return make_range(length) if count is None else tuple(range(count))


def is_one(length: Any) -> bool:
    known = at_call(length)
    return known is not None and bool(known == 1)


def require_equal(a: Any, b: Any) -> None:
    """A fault, as the loop may never get here."""
    fault_if(
        run_time(a) != b, lambda: ValueError(f"arrays with lengths {a} and {b} along an axis do not match")
    )
