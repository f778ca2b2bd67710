"""Calls an `@lc.jit` function as one step of the tapes that are recording."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from bytecode_frontend.markers import runs_natively
from luisa_lang.autodiff.steps import HostStep
from luisa_lang.jit.arrays.values import MADE
from luisa_lang.jit.derivatives import copies
from luisa_lang.jit.derivatives.compiling import Returned
from luisa_lang.jit.derivatives.runs import Run, has_floats
from luisa_lang.jit.staging import keeps_elements
from luisa_lang.runtime import observers
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.device import device_of
from luisa_lang.runtime.recorded import returned

runs_natively(__name__)


class _Argument(NamedTuple):
    """One array among them. One that the function uses where it lies, such as a global, is its own copy."""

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
    with observers.muted():
        run = Run(function, given[0], given[1], range(len(values)), is_forward=False, by_globals=True)
    written = _written(run, values, arguments, name)
    others, changed = _in_place(run, arguments.values(), written, name)
    with _step(HostStep([], [x.buffer for x in changed], keeps_adjoints=True)):  # so that the tapes save them
        run.forward()
    replaced = {id(x.copy): x.given for x in arguments.values()}
    results = {id(x): x for x in copies.leaves(run.result) if type(x) in (np.ndarray, Returned)}
    new = [result for key, result in results.items() if key not in replaced]
    with observers.muted():
        delivered = [_delivered(result, arguments.values(), name) for result in new]
    with _step(_derivative(run, [*arguments.values(), *others], [*written, *changed], new, delivered)):
        for argument in written:
            argument.buffer.copy_from(copies.contents(argument.copy))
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


@contextmanager
def _step(step: HostStep) -> Iterator[None]:
    actions = [observer.finishing_program(step) for observer in observers.listening()]
    try:
        with observers.muted():
            yield
    finally:
        for action in filter(None, actions):
            action()


def _derivative(
    run: Run,
    read: Sequence[_Argument],
    written: Sequence[_Argument],
    results: list[Any],
    delivered: list[Any],
) -> HostStep:
    """The caller gets the `delivered` arrays for the results."""
    sources = [x for x in read if has_floats(x.copy) or isinstance(x.copy, Buffer)]
    targets = [*(x.copy for x in written), *results]

    def pullback(*weights: Any) -> list[Any]:
        run.backward(
            (x, weight.numpy()) for x, weight in zip(targets, weights, strict=True) if weight is not None
        )
        return [device_of(x.buffer).from_numpy(run.derivative(x.copy), x.buffer.element) for x in sources]

    outputs = [*(x.buffer for x in written), *map(copies.buffer_of, delivered)]
    return HostStep([x.buffer for x in sources], outputs, pullback)


def _in_place(
    run: Run, arguments: Collection[_Argument], written: Sequence[_Argument], name: str
) -> tuple[list[_Argument], list[_Argument]]:
    """The globals and the arrays of fields and the like, and those of them that it may write."""
    captured = {(x.span, x.key): given for given in run.captured if (x := copies.buffer_of(given)).span}
    are_others = (x for x in captured.values() if not any(x is argument.copy for argument in arguments))
    others = [_Argument(x, copies.buffer_of(x), x) for x in are_others]
    for memory in (x.buffer.memory for x in others if isinstance(x.given, Buffer)):
        if memory.usage or memory.derivation or memory.device is None:
            raise TypeError(
                f"on a tape, {name} cannot use sparse fields, textures, accels, or objects that are chosen "
                "at run time; use those in an @lc.kernel"
            )
    origins = {origin for array in run.unit.given for origin in array.origins}
    writes_globals = any(x not in origins and not x.startswith(MADE) for x in run.unit.written)
    changed = [
        x for x in others if (writes_globals or isinstance(x.given, Buffer)) and x.buffer.memory.is_writable
    ]
    pairs = *itertools.product(changed, (*arguments, *others)), *itertools.product(written, others)
    if any(a is not b and copies.overlap(a.buffer, b.buffer) for a, b in pairs):
        raise TypeError(
            f"on a tape, {name} cannot write to a global that overlaps another array; use one name"
        )
    run.track()
    run.recording.refusal = (
        f"a tape cannot follow an array that {name} reaches through a function; pass each array as an "
        "argument, alone or in a tuple, a list, a dict or an object"
    )
    return others, changed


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
