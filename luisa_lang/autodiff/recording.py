"""What a tape has recorded: its steps, and enough of the memory to go back to each."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from luisa_lang.autodiff.history import Checkpoints, History
from luisa_lang.autodiff.launches import RecordedLaunch, followed, identity_of
from luisa_lang.autodiff.steps import Entry, HostStep
from luisa_lang.autodiff.watching import Watch, foreign_among
from luisa_lang.runtime import observers
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.device import Device
from luisa_lang.runtime.observers import Afterwards
from luisa_lang.runtime.spans import Spans, united
from luisa_lang.runtime.stream import Stream


class Recording:
    def __init__(self, device: Device, has_checkpoints: bool) -> None:
        self.device, self.watch = device, Watch(device)
        self.history = (Checkpoints if has_checkpoints else History)(device)
        self.launches: dict[Hashable, RecordedLaunch] = {}
        self.host_steps: list[HostStep] = []
        self.streams: dict[Stream, int] = {}  # each with how many faults it had raised
        self._used = Spans()
        self._derived: set[object] = set()
        self._moves: list[Callable[[], bool]] = []

    @property
    def nbytes(self) -> int:
        logs = sum(entry.log.nbytes for entry in self.entries() if entry.log is not None)
        return self.history.nbytes + self.watch.nbytes + logs

    def entries(self) -> list[Entry]:
        return [entry for stretch in self.history.stretches for entry in stretch.entries]

    def _meet(self, arrays: Sequence[Buffer[Any]]) -> None:
        if any(array.memory.space is not self.device.space for array in arrays):
            raise TypeError(f"all arrays on a tape must be on one device, here {self.device.name}")
        for array in arrays:  # a pool's links tell where the elements of a source lay
            self.history.need(self.history.pools.add(array))

    def launch_of(self, stream: Stream, command: Command) -> RecordedLaunch:
        if (launch := self.launches.get(key := identity_of(command))) is None:
            launch = RecordedLaunch(command)
            self._meet(followed(command))
            self._derive(stream, followed(command))
            self.launches[key] = launch
            for array in launch.arrays.values():
                self._used.add(array.span)
        return launch

    def _derive(self, stream: Stream, arrays: Sequence[Buffer[Any]]) -> None:
        """An array that a library has computed earlier is computed again, so that gradients pass through."""
        for memory in (array.memory for array in arrays):
            if memory.derivation and memory not in self._derived:
                self._derived.add(memory)
                stream.submit(memory.derivation())

    def add_launch(self, stream: Stream, command: Command) -> Afterwards:
        launch = self.launch_of(stream, command)
        if stream not in self.streams:
            self.streams[stream] = stream.fault_count
        if foreign := foreign_among(launch.arrays.values()):
            self.watch.look(stream, foreign)
        self.history.begin(stream, entry := Entry(launch))
        refresh = self.watch.before_writing(stream, launch.writes) if self.watch.nbytes else None

        def afterwards() -> None:
            entry.log = getattr(command, "log", None)
            self.history.end(stream, self.history.pools.growth(launch.pools))
            if refresh:
                refresh()

        return afterwards

    def add_host_step(self, step: HostStep) -> Callable[[], None]:
        stream, history = self.device.stream, self.history
        for array in step.arrays:
            array.memory.wait()
        self._meet(step.arrays)
        self.host_steps.append(step)
        for array in step.arrays if step.pullback or step.is_rule else ():
            self._used.add(array.span)
        if (step.pullback or step.again) and (foreign := foreign_among(step.arrays)):
            self.watch.look(stream, foreign)
        history.need(history.pools.spans.values() if step.is_rule else ())  # for a sparse field's links
        history.begin(stream, Entry(step))
        refresh = self.watch.before_writing(stream, step.writes)
        stream.synchronize()

        def afterwards() -> None:
            for array in step.arrays:
                array.memory.wait()
            history.end(stream, history.pools.growth(history.pools.spans))
            history.need(history.pools.spans.values() if step.is_rule else ())
            if refresh:
                refresh()
            stream.synchronize()

        return afterwards

    def also_writing(self, array: Buffer[Any]) -> Afterwards:
        """The latest step, a host step that has yet to end, writes an array that is not among its outputs."""
        stream = self.device.stream
        array.memory.wait()
        self._meet([array])
        self.history.before_writing(stream, [array.span])
        refresh = self.watch.before_writing(stream, [array.span])
        stream.synchronize()
        return refresh

    def arrays(self) -> list[Buffer[Any]]:
        """The arrays of all steps."""
        launched = (array for launch in self.launches.values() for array in followed(launch.command))
        return [*launched, *(array for step in self.host_steps for array in step.arrays)]

    def has_used(self, span: range) -> bool:
        """Whether a recorded kernel has been given any of this memory."""
        return self._used.touches(span)

    def finish(self) -> list[range]:
        """Gives the spans that must be released before anything changes them."""
        with observers.muted():
            self.history.finish(self.device.stream)
        arrays = self.arrays()
        self._moves = [array.memory.has_moved for array in arrays if array.memory.has_moved]
        return united(array.span for array in arrays if array.span)

    def release(self, stream: Stream, span: range) -> None:
        """Copy this memory if a derivative needs it. From then on, anything may change it."""
        if any(has_moved() for has_moved in self._moves):
            return  # it may have been freed, and there will be no gradient
        self.watch.stop(stream, span)
        self.history.release(stream, span)
        self.streams.setdefault(stream, stream.fault_count)
