"""`lc.custom_backward`: a series of launches with a derivative of the user's own."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from bytecode_frontend.values.text import noun
from luisa_lang.autodiff.adjoints import Array, has_floats, is_untyped, memory_of
from luisa_lang.autodiff.arrays import DifferentiableArray
from luisa_lang.autodiff.leaks import users_line
from luisa_lang.autodiff.recording import Recording
from luisa_lang.autodiff.saving import Arena, Pools, Saved, restore
from luisa_lang.autodiff.steps import HostStep, Pullback
from luisa_lang.intrinsics.threads import require_host
from luisa_lang.runtime import observers
from luisa_lang.runtime.arrays import as_array
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.memory import Memory
from luisa_lang.runtime.spans import Spans
from luisa_lang.runtime.stream import Stream


@contextmanager
def custom_backward(
    rule: Callable[..., Any] | None,
    inputs: Sequence[object],
    outputs: Sequence[object],
    again: Callable[[], object] | None = None,
) -> Iterator[None]:
    """Makes the `with` block one step of a tape, which computes the outputs from the inputs.

    `rule` takes the gradient by each output, and returns that by each input. It finds those arrays as the
    block has left them. Without a rule, the outputs are constants. `again` repeats the block's work exactly.
    """
    require_host()
    read, written = _arrays(inputs, "inputs"), _arrays(outputs, "outputs")
    if not (read or written):
        raise ValueError("lc.custom_backward needs the arrays that its block reads and writes, but got none")
    with ExitStack() as steps:
        if observers.is_recording():
            step = HostStep(read, written, rule and _checked(rule, len(read)), is_rule=True, again=again)
            for observer in observers.listening():
                steps.enter_context(observer.enclosing(step))
        yield


def _arrays(given: Any, name: str) -> list[Array]:
    if not isinstance(given, list | tuple):
        raise TypeError(f"the {name} must be a list of arrays, not {noun(given)}")
    found = [x if isinstance(x, DifferentiableArray) else as_array(x) for x in given]
    for array, item in zip(found, given, strict=True):
        if array is None:
            raise TypeError(f"the {name} must be buffers, arrays or fields, not {noun(item)}")
    return [array for array in found if array is not None]


def _checked(rule: Callable[..., Any], count: int) -> Pullback:
    def pullback(*gradients: Any) -> Sequence[Any]:
        given = rule(*gradients)
        results = given if isinstance(given, list | tuple) else [given]
        if len(results) != count:
            raise ValueError(
                f"this rule must return {count} gradient(s), one for each input, not {len(results)}"
            )
        return results

    return pullback


class _Unlisted(NamedTuple):
    view: Callable[[Memory], Buffer[Any]]
    block: HostStep
    line: str


def _view_like(array: Buffer[Any]) -> Callable[[Memory], Buffer[Any]]:
    element, form = array.element, (array.shape, array.strides, array.words[0] - array.memory.address)
    return lambda memory: Buffer(element, memory, *form)


class Enclosures:
    """The arrays that such blocks write without listing them, on one tape.

    Those count as scratch space. Each gets a step of its own, which fails if a gradient arrives there.
    """

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.step: HostStep | None = None  # of the open block
        self._listed, self._line = Spans(), ""
        self._unlisted: dict[range, tuple[Buffer[Any], observers.Afterwards]] = {}
        self._unused: weakref.WeakKeyDictionary[Memory, dict[range, _Unlisted]] = weakref.WeakKeyDictionary()

    @contextmanager
    def open(self, step: HostStep) -> Iterator[None]:
        self.before_using(array for array in map(memory_of, step.inputs))
        afterwards = self._recording.add_host_step(step)
        self.step, self._line, self._listed = step, users_line(), Spans()
        for span in step.writes:
            self._listed.add(span)
        try:
            yield
        finally:
            self.step, unlisted, self._unlisted = None, self._unlisted, {}
            afterwards()
            for array, refresh in unlisted.values():
                array.memory.wait()
                if refresh:
                    refresh()
                self._add_scratch(array, step, self._line)

    def is_listed(self, array: Buffer[Any]) -> bool:
        return self._listed.covers(array.span)

    def writing(self, array: Buffer[Any]) -> None:
        assert self.step is not None
        if not array.span or self.is_listed(array) or array.span in self._unlisted:
            return
        is_pool = array.memory.usage and array.memory.space is self._recording.device.space
        if is_pool or self._recording.has_used(array.span):
            self._unlisted[array.span] = array, self._recording.also_writing(array)
            if is_pool:  # another run would take other blocks
                self.step.again, self.step.unrepeatable = None, [*self.step.writes, *self._unlisted]
        else:  # the tape does not keep it alive, and most likely never meets it
            unlisted = _Unlisted(_view_like(array), self.step, self._line)
            self._unused.setdefault(array.memory, {})[array.span] = unlisted

    def before_using(self, arrays: Iterable[Buffer[Any]]) -> None:
        for array in arrays if self._unused else ():
            for view, block, line in self._unused.pop(array.memory, {}).values():
                self._add_scratch(view(array.memory), block, line)

    def _add_scratch(self, array: Buffer[Any], block: HostStep, line: str) -> None:
        def refuse(gradient: Buffer[Any]) -> list[None]:
            if any(gradient.numpy().tobytes()):
                raise RuntimeError(
                    f"the loss depends on {what} that the lc.custom_backward block at {line} has written; "
                    "list it among the block's outputs, or give scratch space memory of its own"
                )
            return [None] * len(inputs)

        inputs = [array, *(block.inputs if block.pullback else ())]
        is_tree = is_untyped(array) and not array.memory.usage
        what = "a tree of fields" if is_tree else f"an array of shape {array.shape}"
        if has_floats(array.element) or is_tree:
            step = HostStep(inputs, [array], refuse)
        else:  # the free blocks of a sparse tree have adjoints too, so it cannot be checked
            step = HostStep([], [array], keeps_adjoints=True)
        self._recording.add_host_step(step)()


class _Undo(observers.Observer):
    """Saves each array of a tape before a rule changes it. Others are left to their own observers."""

    def __init__(self, recording: Recording, spared: Sequence[range]) -> None:
        self._recording, self._others = recording, observers.listening(even_if_muted=True)
        self._arena, self._seen = Arena(recording.device), Spans()
        self.saves: list[Saved] = []
        self.pools = Pools()
        for span in spared:
            self._seen.add(span)

    def launching(self, stream: Stream, command: Command) -> None:
        for array in command.bound.written_arrays():
            self.overwriting(array, None)

    def overwriting(self, array: Buffer[Any], source: object) -> None:
        if not self._recording.has_used(array.span):
            for observer in self._others:
                observer.lending(array)
        elif array.span and not self._seen.covers(array.span):
            array.memory.wait()
            self.pools.add(array)
            self.saves += self._arena.save(self._recording.device.stream, self.pools.used([array.span]))
            self._recording.device.stream.synchronize()
            self._seen.add(array.span)

    def lending(self, array: Buffer[Any]) -> None:
        self.overwriting(array, None)


@contextmanager
def undone(recording: Recording, spared: Sequence[range] = ()) -> Iterator[None]:
    """For a user's code on the way back. The tape's arrays are put back afterwards, but for the spared."""
    undo = _Undo(recording, spared)
    try:
        with observers.in_place_of_all(undo):
            yield
    finally:
        restore(recording.device.stream, [*undo.saves, *undo.pools.growth(undo.pools.spans)])
        recording.device.stream.synchronize()
