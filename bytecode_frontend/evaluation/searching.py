"""What `bisect`, `heapq` and `np.searchsorted` mean in a kernel."""

import bisect
import heapq
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bytecode_frontend.errors import CompileError, compile_error_like
from bytecode_frontend.evaluation import containers, matching, natives, orderings
from bytecode_frontend.evaluation.evaluator import by_cases, evaluator
from bytecode_frontend.evaluation.math_calls import Handler, evaluated, unless_known
from bytecode_frontend.evaluation.sequences import NumberList
from bytecode_frontend.values.text import noun


def _require_growing(items: object) -> None:
    """Start again with this list in memory, unless it is there."""
    if isinstance(items, NumberList):
        items.append()
    if type(items) is list:
        cause = "this list cannot be reordered at run time"
        refusal = CompileError(cause, "Copy it with list(...) first.")
        raise containers.move_to_memory(containers.require_changeable(items).origin) or refusal
    if not issubclass(matching.type_of(items), list):
        raise compile_error_like(TypeError)(f"expected a list, not {noun(items)}", "Pass list(...) of it.")


def _on_heap(function: Callable[..., Any]) -> Handler:
    def call(heap: object, /, *args: object) -> Any:
        by_cases(_require_growing)(heap)
        return evaluator().call(function, heap, *args)

    return call


def _insort(is_right: bool, /, a: object, *args: object, **kwargs: object) -> None:
    by_cases(_require_growing)(a)
    evaluator().call(orderings.insort, is_right, a, *args, **kwargs)


def _first(reverse: bool, /, n: object, iterable: object, key: object = None) -> Any:
    """The result has a fixed length if `n` and the number of items are known."""
    is_fixed = isinstance(iterable, tuple | list | dict | set | str) and not natives.has_run_time(n)
    function = orderings.first_of_sorted if is_fixed else orderings.first_in_order
    return evaluator().call(function, reverse, n, iterable, key)


def _search_sorted(*args: object, **kwargs: object) -> Any:
    if natives.is_symbolic_in([args, kwargs]):
        return evaluator().call(orderings.search_sorted, *args, **kwargs)
    return evaluator().inputs.constant(natives.run(np.searchsorted, *args, **kwargs))


HANDLERS: dict[object, Handler] = {
    bisect.bisect_left: unless_known(bisect.bisect_left, evaluated(orderings.bisect, False)),
    bisect.bisect_right: unless_known(bisect.bisect_right, evaluated(orderings.bisect, True)),
    bisect.insort_left: partial(_insort, False),
    bisect.insort_right: partial(_insort, True),
    heapq.heappush: _on_heap(orderings.push),
    heapq.heappop: _on_heap(orderings.pop),
    heapq.heapreplace: _on_heap(orderings.pop_then_push),
    heapq.heappushpop: _on_heap(orderings.push_then_pop),
    heapq.heapify: _on_heap(orderings.heapify),
    heapq.nsmallest: partial(_first, False),
    heapq.nlargest: partial(_first, True),
    np.searchsorted: _search_sorted,
}
