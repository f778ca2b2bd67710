"""Tests on the keys of a sort or a search."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import natives, operators
from bytecode_frontend.evaluation.evaluator import by_cases, evaluator
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import cast, number_kind
from bytecode_frontend.values.kinds import IR_TYPES, kind_for_dtype
from bytecode_frontend.values.numbers import kind_of
from bytecode_frontend.values.scalar_math import is_float, is_nan

runs_natively(__name__)


def is_less(a: object, b: object) -> Any:
    """`a < b`. A tuple such as `(cost, serial, task)` may end in items that cannot be compared.

    As in one case of a union, comparing those is a fault if a tie reaches them, and not an error at once.
    """
    if not (isinstance(a, tuple) and natives.has_run_time([a, b])):
        return operators.truth(operators.compare("lt", a, b))
    open_cases = evaluator().case_errors
    open_cases.append([])
    try:
        return operators.truth(operators.compare("lt", a, b))
    finally:
        open_cases.pop()


@by_cases
def holds_nan(key: object) -> Any:
    """Whether `key` is a NaN, or has one among its items or attributes."""
    found: Any = False
    parts: Iterator[Any] = pytrees.reachable(key)
    for part in parts:
        if isinstance(part, Choice):
            found = found | holds_nan(part)
        elif kind_of(part) and is_float(part):
            found = found | is_nan(part)
    return found


@by_cases
def precedes_in_numpy(a: Any, b: Any) -> Any:
    """As NumPy orders the elements of two arrays: Python's numbers have 64 bits, and NaN comes last."""
    if not (kind_of(a) and kind_of(b)):
        cause = "in a kernel, `np.searchsorted` looks for one number in a sequence of numbers"
        raise CompileError(cause, "Call it for each number, or use `bisect` for other items.")
    kind = kind_for_dtype(np.promote_types(*(IR_TYPES[number_kind(x)].code for x in (a, b))))
    assert kind is not None
    a, b = cast(a, kind), cast(b, kind)
    return (a < b) | (is_nan(b) & (a == a))
