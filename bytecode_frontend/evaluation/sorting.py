"""`sorted` and `list.sort`. A short list of fixed length is sorted in registers, and keeps its length."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from bytecode_frontend.evaluation import attributes, containers, natives, operators, orderings
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.shapes import share_a_kind
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.deferred import is_run_time
from bytecode_frontend.values.scalar_math import python_extremum

# The code for a fixed length grows with its square, so a longer list is sorted by a loop, in memory.
_MAX_IN_A_NETWORK = 32
_MAX_RANKED = 12


def _sort(items: list[Any], /, *, key: Any = None, reverse: Any = False) -> None:
    state = evaluator()
    origin = containers.require_changeable(items).origin
    keys = items if key is None else state.call(orderings.keys_of, tuple(items), key)
    reverse = operators.truth(reverse)
    if len(items) < 2:
        return
    if not natives.has_run_time([keys, reverse]):
        result = _sorted_now(items, keys, bool(reverse))
    else:
        are_numbers = key is None and not is_run_time(reverse) and share_a_kind(*items)
        is_long = len(items) > (_MAX_IN_A_NETWORK if are_numbers else _MAX_RANKED)
        if is_long and (restart := containers.move_to_memory(origin)):
            raise restart
        state.call(orderings.refuse_nan, tuple(keys))
        if not are_numbers:
            result = state.call(orderings.by_rank, tuple(items), tuple(keys), reverse)
        else:
            result = _by_network(items[::-1])[::-1] if reverse else _by_network(items)
    containers.change(items)
    items[:] = result


def _sorted_now(items: Sequence[Any], keys: Sequence[Any], reverse: bool) -> list[Any]:
    """CPython compares keys that are known at compile time."""
    natives.watch_objects(filter(attributes.belongs_to_host, pytrees.reachable(list(keys))))
    order = natives.run(sorted, range(len(items)), key=keys.__getitem__, reverse=reverse)
    return [items[position] for position in order]


def _by_network(numbers: Sequence[Any]) -> list[Any]:
    """Odd-even transposition sort. It exchanges only neighbours, so 0.0 and -0.0 keep their order."""
    result = list(numbers)
    for step in range(len(result)):
        for at in range(step % 2, len(result) - 1, 2):
            a, b = result[at : at + 2]
            result[at : at + 2] = python_extremum(a, b, is_max=False), python_extremum(b, a, is_max=True)
    return result


def _getter(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda first, /, *others: pytrees.adopt(functools.partial(function, (first, *others)))


HANDLERS: dict[object, Callable[..., Any]] = {
    sorted: lambda *args, **kwargs: evaluator().call(orderings.sorted_copy, *args, **kwargs),
    list.sort: _sort,
    operator.itemgetter: _getter(orderings.items_at),
    operator.attrgetter: _getter(orderings.attributes_at),
}
