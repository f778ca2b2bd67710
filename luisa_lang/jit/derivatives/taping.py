"""Calls an `@lc.jit` function as one step of the tapes that are recording."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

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
from luisa_lang.runtime.device import device_of
from luisa_lang.runtime.recorded import note_reading, returned

runs_natively(__name__)


class _Argument(NamedTuple):
    """One array among them."""

    given: Any
    buffer: Buffer[Any]
    copy: Any


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """It runs on copies, which the tape keeps for the way back."""
    values, name = (*args, *kwargs.values()), function.__name__
    with observers.muted():
        arguments = {id(x): _Argument(x, copies.buffer_of(x), _copy_of(x)) for x in _arrays_in(values)}
    given = copies.mapped(
        lambda x: arguments[id(x)].copy if id(x) in arguments else x, (args, kwargs), rebuilds=False
    )
    run = Run(function, given[0], given[1], range(len(values)), is_forward=False)
    written = _written(run, values, arguments, name)
    _require_only_arguments(run, [x.copy for x in arguments.values()], name)
    run.forward()
    replaced = {id(x.copy): x.given for x in arguments.values()}
    results = {id(x): x for x in copies.leaves(run.result) if type(x) in (np.ndarray, Returned)}
    new = [result for key, result in results.items() if key not in replaced]
    with observers.muted():
        delivered = [_delivered(result, arguments.values(), name) for result in new]
    _store(run, [*arguments.values()], written, [*zip(new, delivered, strict=True)])
    replaced |= zip(map(id, new), map(returned, delivered), strict=True)
    return copies.mapped(lambda x: replaced.get(id(x), x), run.result, rebuilds=False)


def _copy_of(array: Any) -> Any:
    """A number that an earlier call has returned is a number again. See `_delivered`."""
    buffer = copies.buffer_of(array)
    is_number = not (buffer.shape or buffer.memory.is_writable) and buffer.dtype.kind in "fc"
    return copies.as_source(buffer.numpy()[()]) if is_number else copies.host_copy(array)


def _arrays_in(value: object) -> list[Any]:
    return [*filter(copies.is_array, copies.leaves(value))]


def _written(
    run: Run, values: Sequence[Any], arguments: Mapping[int, _Argument], name: str
) -> list[_Argument]:
    """Those that may be. Stores to a buffer of compounds are not traced to an argument."""
    uses = [
        (arguments[id(x)], run.may_write(at)) for at, value in enumerate(values) for x in _arrays_in(value)
    ]
    may_change = [
        (is_written or keeps_elements(x.given)) and x.buffer.memory.is_writable for x, is_written in uses
    ]
    for a, b in itertools.product(itertools.compress(itertools.count(), may_change), range(len(uses))):
        if a != b and copies.overlap(uses[a][0].buffer, uses[b][0].buffer):
            raise TypeError(
                f"on a tape, {name} cannot write to an argument that overlaps another; pass a copy"
            )
    if run.changes_lists:
        raise TypeError(f"on a tape, {name} cannot change a list of the caller's; return a new one")
    return [x for x, _ in itertools.compress(uses, may_change)]


def _store(
    run: Run, arguments: Sequence[_Argument], written: Sequence[_Argument], results: Sequence[tuple[Any, Any]]
) -> None:
    """Tell the tapes, and change the arguments. Each result comes with the array that the caller gets."""
    sources = [x for x in arguments if has_floats(x.copy) or isinstance(x.copy, Buffer)]
    targets = [*(x.copy for x in written), *(result for result, _ in results)]
    outputs = [*(x.buffer for x in written), *(copies.buffer_of(array) for _, array in results)]

    def pullback(weights: Sequence[Any]) -> list[Any]:
        run.backward(pair for pair in zip(targets, weights, strict=True) if pair[1] is not None)
        return [run.derivative(x.copy) for x in sources]

    step = HostStep([x.buffer for x in sources], outputs, pullback)
    actions = [observer.finishing_program(step) for observer in observers.listening()]
    with observers.muted():
        for argument in written:
            argument.buffer.copy_from(copies.contents(argument.copy))
    for action in filter(None, actions):
        action()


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
    run.track()
    run.recording.refusal = f"a tape cannot follow an array that {name} reaches through a function; {fix}"
    for array in others:
        note_reading(array)


def _delivered(result: Any, arguments: Collection[_Argument], name: str) -> Any:
    """A number becomes a read-only array without dimensions."""
    array = result.array if type(result) is Returned else result
    if any(isinstance(x.copy, np.ndarray) and np.may_share_memory(array, x.copy) for x in arguments):
        raise TypeError(f"on a tape, {name} cannot return a view of an argument; return its copy")
    example = copies.on_a_gpu([x.given for x in arguments])
    if type(result) is not Returned:
        return copies.like_example(example, array)
    if example is None:
        array.flags.writeable = False
        return array
    number = device_of(copies.buffer_of(example)).from_numpy(array)
    number.memory.is_writable = False
    return number
