"""Calls an `@lc.jit` function as one step of the tapes that are recording."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from bytecode_frontend.markers import runs_natively
from luisa_lang.autodiff.recording import HostStep
from luisa_lang.jit.arrays.values import MADE
from luisa_lang.jit.derivatives import copies
from luisa_lang.jit.derivatives.compiling import Returned
from luisa_lang.jit.derivatives.runs import Run, has_floats
from luisa_lang.jit.staging import keeps_elements
from luisa_lang.runtime import observers
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.recorded import note_reading, returned
from luisa_lang.runtime.spans import intersect

runs_natively(__name__)


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    values, name = (*args, *kwargs.values()), function.__name__
    originals = {id(x): x for x in copies.leaves(values) if copies.is_array(x)}
    with observers.muted():
        made = {key: copies.host_copy(x) for key, x in originals.items()}
    given, named = copies.mapped(lambda x: made.get(id(x), x), (args, kwargs), rebuilds=False)
    run, buffers = (
        Run(function, given, named, range(len(values)), False),
        {k: copies.buffer_of(x) for k, x in originals.items()},
    )
    changing = {id(x) for at, value in enumerate(values) if run.may_write(at) for x in copies.leaves(value)}
    written = [
        k
        for k, x in originals.items()
        if (k in changing or keeps_elements(x)) and buffers[k].memory.is_writable
    ]
    for a, b in itertools.product(written, buffers):
        if a != b and intersect(buffers[a].span, buffers[b].span):
            if np.shares_memory(buffers[a].at_its_address(), buffers[b].at_its_address()):
                raise TypeError(
                    f"on a tape, {name} cannot write to an argument that overlaps another; pass a copy"
                )
    _require_only_arguments(run, [*made.values()], name)
    run.forward()
    same, example = {id(copy): originals[key] for key, copy in made.items()}, copies.on_a_gpu(values)
    results = {
        id(x): x for x in copies.leaves(run.result) if type(x) in (np.ndarray, Returned) and id(x) not in same
    }
    with observers.muted():
        delivered = {key: _delivered(x, example, made.values(), name) for key, x in results.items()}
    sources = [key for key, copy in made.items() if has_floats(copy) or isinstance(copy, Buffer)]
    targets = [*(made[key] for key in written), *results.values()]

    def pullback(weights: Sequence[Any]) -> list[Any]:
        run.backward(pair for pair in zip(targets, weights, strict=True) if pair[1] is not None)
        return [run.derivative(made[key]) for key in sources]

    outputs = [*(buffers[key] for key in written), *map(copies.buffer_of, delivered.values())]
    step = HostStep([buffers[key] for key in sources], outputs, pullback)
    actions = [observer.finishing_program(step) for observer in observers.listening()]
    with observers.muted():
        for key in written:
            buffers[key].copy_from(copies.contents(made[key]))
    for action in filter(None, actions):
        action()
    same |= {key: returned(array) for key, array in delivered.items()}
    return copies.mapped(lambda x: same.get(id(x), x), run.result, rebuilds=False)


def _require_only_arguments(run: Run, arrays: Sequence[Any], name: str) -> None:
    """A tape follows no other array through the call. To read one is a read by the host."""
    fix = "pass each array as an argument, alone or in a tuple, a list, a dict or an object"
    others = [x for x in run.captured if not any(x is array for array in arrays)]
    arguments = {origin for array in run.unit.given for origin in array.origins}
    is_written = any(x not in arguments and not x.startswith(MADE) for x in run.unit.written)
    if is_written or not all(isinstance(x, np.ndarray) for x in others):
        raise TypeError(
            f"on a tape, {name} can only read global arrays of numbers, and cannot use fields; {fix}"
        )
    run.track(arrays)
    run.recording.refusal = f"a tape cannot follow an array that {name} reaches through a function; {fix}"
    for array in others:
        note_reading(array)


def _delivered(result: Any, example: Any, arguments: Any, name: str) -> Any:
    array = result.array if type(result) is Returned else result
    if any(isinstance(x, np.ndarray) and np.may_share_memory(array, x) for x in arguments):
        raise TypeError(f"on a tape, {name} cannot return a view of an argument; return its copy")
    return copies.like_example(example, array)
