"""What a tape has recorded: its steps, and enough of the memory to go back to each."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from luisa_lang.autodiff.launches import RecordedLaunch
from luisa_lang.autodiff.saving import Arena, Journal, Saved
from luisa_lang.autodiff.watching import Watch, foreign_among
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.device import Device
from luisa_lang.runtime.observers import Afterwards
from luisa_lang.runtime.spans import Spans, united
from luisa_lang.runtime.stream import Stream


class HostStep:
    """The host writes some arrays. Without a pullback, their new contents are constants.

    That takes a NumPy array with the adjoints of each output, and gives one for each input.
    """

    needs: tuple[range, ...] = ()

    def __init__(
        self,
        inputs: Sequence[Buffer[Any]],
        outputs: Sequence[Buffer[Any]],
        pullback: Callable[[Sequence[Any]], Sequence[Any]] | None = None,
    ) -> None:
        self.inputs, self.outputs, self.pullback = inputs, outputs, pullback
        self.reads, self.writes = ([x.span for x in arrays if x.span] for arrays in (inputs, outputs))
        self.written: list[Saved] = []  # with checkpoints


Step = RecordedLaunch | HostStep


class Stretch(NamedTuple):
    """The steps from one checkpoint to the next. Restoring `saves` gives the state before the first."""

    steps: list[Step]
    saves: list[Saved]


class Recording:
    def __init__(self, device: Device, has_checkpoints: bool) -> None:
        self.device, self.has_checkpoints = device, has_checkpoints
        self.launches: dict[Hashable, RecordedLaunch] = {}
        self.stretches: list[Stretch] = []
        self.later: list[Saved] = []  # from before writes that are not part of it
        self.streams: dict[Stream, int] = {}  # each with how many faults it had raised
        self.watch, self._journal = Watch(device), Journal(Arena(device))
        self._saved = Spans()  # in the last stretch
        self._used = Spans()
        self.host_steps: list[HostStep] = []
        self._moves: list[Callable[[], bool]] = []

    @property
    def nbytes(self) -> int:
        return self._journal.arena.nbytes + self.watch.nbytes

    def _require_own(self, arrays: Sequence[Buffer[Any]]) -> None:
        if any(array.memory.space is not self.device.space for array in arrays):
            raise TypeError(f"all arrays on a tape must be on one device, here {self.device.name}")

    def add_launch(self, stream: Stream, command: Command) -> Afterwards:
        bound = command.bound
        if (launch := self.launches.get(key := (bound.compiled, command.size, *bound.words))) is None:
            if bound.compiled.program.resources:
                uses = bound.compiled.program.resources[0].purpose
                raise TypeError(f"a kernel that uses {uses} cannot be on a tape; run it before or after")
            self._require_own([array for _, array in bound.arrays])
            launch = self.launches[key] = RecordedLaunch(command)
            for array in launch.arrays.values():
                self._used.add(array.span)
        if stream not in self.streams:
            self.streams[stream] = stream.fault_count
        if foreign := foreign_among(launch.arrays.values()):
            self.watch.look(stream, foreign)
        self._add(stream, launch, launch.reads if self.has_checkpoints else launch.needs)
        return self.watch.before_writing(stream, launch.writes) if self.watch.nbytes else None

    def add_host_step(self, step: HostStep) -> Afterwards:
        stream, arrays = self.device.stream, [x for x in (*step.inputs, *step.outputs) if x.span]
        self._require_own(arrays)
        self.host_steps.append(step)
        for array in arrays if step.pullback else ():
            self._used.add(array.span)
        if step.pullback and (foreign := foreign_among(arrays)):
            self.watch.look(stream, foreign)
        self._add(stream, step, [])
        refresh = self.watch.before_writing(stream, step.writes)
        stream.synchronize()

        def afterwards() -> None:
            step.written += [self._journal.arena.save(stream, x) for x in step.writes if self.has_checkpoints]
            if refresh:
                refresh()
            stream.synchronize()

        return afterwards

    def _add(self, stream: Stream, step: Step, reads: list[range]) -> None:
        if not self.has_checkpoints:
            self.stretches.append(Stretch([step], self._journal.step(stream, reads, step.writes)))
            return
        # Each stretch is a step longer than the last, so there are about as many as the longest has steps.
        if not self.stretches or len(self.stretches[-1].steps) >= len(self.stretches):
            self.stretches.append(Stretch([], []))
            self._saved = Spans()
        self._journal.step(stream, [*reads, *step.writes], [])
        self.stretches[-1].steps.append(step)
        for span in step.writes:
            if span and not self._saved.covers(span):
                self.stretches[-1].saves.append(self._journal.arena.save(stream, span))
                self._saved.add(span)

    def arrays(self) -> list[Buffer[Any]]:
        """The arrays of all steps."""
        launched = (array for launch in self.launches.values() for _, array in launch.command.bound.arrays)
        return [*launched, *(x for step in self.host_steps for x in (*step.inputs, *step.outputs))]

    def has_used(self, span: range) -> bool:
        """Whether a recorded kernel has been given any of this memory."""
        return self._used.touches(span)

    def finish(self) -> list[range]:
        """Gives the spans that must be released before anything changes them."""
        arrays = self.arrays()
        self._moves = [array.memory.has_moved for array in arrays if array.memory.has_moved]
        return united(array.span for array in arrays if array.span)

    def release(self, stream: Stream, span: range) -> None:
        """Copy this memory if a derivative needs it. From then on, anything may change it."""
        if any(has_moved() for has_moved in self._moves):
            return  # it may have been freed, and there will be no gradient
        self.watch.stop(stream, span)
        self.later += self._journal.step(stream, [], [span])
        self.streams.setdefault(stream, stream.fault_count)
