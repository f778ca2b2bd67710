"""`lc.comptime`, and the calls inside its parentheses, which CPython itself runs."""

import itertools
from collections.abc import Iterator
from typing import Any

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import containers, host_state, iteration, natives
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.variables import UNBOUND, Choice
from bytecode_frontend.signature.keys import static_key
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.context import COMPTIME_FIX, activate, active
from bytecode_frontend.values.deferred import Deferred
from bytecode_frontend.values.indexing import Indexable
from bytecode_frontend.values.numbers import Number, from_numpy, kind_of
from bytecode_frontend.values.references import Reference
from bytecode_frontend.values.text import Text, noun


def known(value: object) -> Any:
    """`lc.comptime(value)`. A loop over the result is unrolled."""
    state = evaluator()
    if isinstance(value, iteration.Generator | iteration.Counted):
        return iteration.collect(value)
    if isinstance(value, Deferred | Text | tuple):
        value = natives.on_host(value)
    is_single = isinstance(value, Number | Text | Choice | Reference) and not isinstance(value, Indexable)
    if is_single and natives.is_symbolic(value):
        what = noun(value) if isinstance(value, Text | Choice) else f"a run-time {natives.type_name(value)}"
        raise CompileError(f"`lc.comptime` was given {what}", COMPTIME_FIX)
    if id(value) not in state.owned and not natives.has_run_time(value):
        value = state.inputs.constant(value)
    state.to_unroll[id(value)] = value
    return value


def run_once(function: object, /, *args: object, **kwargs: object) -> Any:
    """When a loop or the whole kernel is evaluated again, the result is replayed."""
    state = evaluator()
    function, args, kwargs = on_host = natives.on_host((function, args, kwargs))
    host_state.watch(on_host, with_large_arrays=False)
    if natives.has_run_time(on_host):
        with activate(None):
            result = function(*args, **kwargs)
        return containers.adopt_result(result, on_host)
    # A loop's next evaluation may have wider types, and so give the same call other arguments.
    plain = [static_key(x) for x in pytrees.leaves(on_host) if kind_of(x) or isinstance(x, str | type)]
    key, results = (state.occurrence("comptime"), *plain), state.restart_state.comptime_results
    if key not in results:
        with activate(None):
            results[key] = from_numpy(function(*args, **kwargs))
    if isinstance(results[key], Iterator):
        results[key], replayed = itertools.tee(results[key])
        return pytrees.adopt(_outside_the_kernel(replayed))
    return results[key]


def _outside_the_kernel(items: Iterator[object]) -> Iterator[Any]:
    while True:
        with activate(None):
            item = next(items, UNBOUND)
        if item is UNBOUND:
            return
        yield evaluator().inputs.constant(item) if active() else item
