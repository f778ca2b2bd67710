"""Goes back through a recording, putting the arrays back as each step found them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bytecode_frontend.values.numbers import i64
from lowering.autodiff.activity import Contents, NotDifferentiable, reached
from luisa_lang.autodiff.adjoints import Adjoints
from luisa_lang.autodiff.launches import Extra, Launch
from luisa_lang.autodiff.recording import Overwrite, Recording, Step, Stretch
from luisa_lang.autodiff.saving import Arena, Journal, Saved, Spans, restore
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.command import Command

Key = tuple[int, bool]
"""A group of arrays, and whether its floats are meant."""


class Rewind:
    def __init__(
        self, recording: Recording, sources: Sequence[Buffer[Any]], losses: Sequence[Buffer[Any]]
    ) -> None:
        self._recording, self._device, self._stream = recording, recording.device, recording.device.stream
        launches = recording.launches.values()
        arrays = [array for launch in launches for _, array in launch.command.bound.arrays]
        arrays += (
            step.array for steps, _ in recording.stretches for step in steps if isinstance(step, Overwrite)
        )
        self.adjoints = Adjoints(self._device, [*arrays, *sources, *losses])
        self._active = self._on_paths(launches, sources, losses)
        self._commands: dict[Launch, Command | None] = {}
        self._final, self._scratch = Arena(self._device), Arena(self._device)

    @property
    def nbytes(self) -> int:
        return self._final.nbytes + self._scratch.nbytes

    def _key(self, launch: Launch, contents: Contents) -> Key:
        return self.adjoints.group(launch.arrays[contents.region].span), contents.are_floats

    def _on_paths(
        self, launches: Iterable[Launch], sources: Sequence[Buffer[Any]], losses: Sequence[Buffer[Any]]
    ) -> set[Key]:
        """Those from a source to a loss, in any order of the launches."""
        onward, back = defaultdict(set), defaultdict(set)
        for launch in launches:
            for start, end in launch.kernel.flows:
                if start.region in launch.arrays and end.region in launch.arrays:
                    onward[self._key(launch, start)].add(self._key(launch, end))
                    back[self._key(launch, end)].add(self._key(launch, start))
        first, last = (
            [(self.adjoints.group(x.span), True) for x in side if x.span] for side in (sources, losses)
        )
        return reached(first, onward) & reached(last, back)

    def run(self) -> None:
        recording, stream = self._recording, self._stream
        saves = [*recording.later, *(saved for _, saves in recording.stretches for saved in saves)]
        changed = Spans(span for span, _ in saves)
        final = [self._final.save(stream, span) for span in changed]
        try:
            restore(stream, recording.later[::-1])
            for stretch in reversed(recording.stretches):
                restore(stream, stretch.saves[::-1])
                if len(stretch.steps) == 1:
                    self._reverse(stretch.steps[0], stretch.saves)
                    continue
                for step, saves in reversed(self._again(stretch)):
                    restore(stream, saves[::-1])
                    self._reverse(step, saves)
                restore(stream, stretch.saves[::-1])
        finally:
            restore(stream, final)
            stream.synchronize()

    def _again(self, stretch: Stretch) -> list[tuple[Step, list[Saved]]]:
        self._scratch.reuse()
        journal, stream, steps = Journal(self._scratch), self._stream, []
        for step in stretch.steps:
            steps.append((step, journal.step(stream, step.needs, step.writes)))
            if isinstance(step, Overwrite):
                restore(stream, step.written)
            elif atomic := step.kernel.unrepeatable:
                what = "with checkpoints, a tape on which a kernel uses the result of an atomic"
                raise NotDifferentiable(what, "Record without checkpoints.", atomic.site)
            else:
                stream.submit(step.again())
        return steps

    def _reverse(self, step: Step, saves: list[Saved]) -> None:
        if isinstance(step, Overwrite):
            if (self.adjoints.group(step.array.span), True) in self._active:
                self._stream.synchronize()
                adjoint = self.adjoints.of(step.array)
                adjoint.copy_from(np.zeros(adjoint.shape, adjoint.dtype))
            return
        if step.kernel.log or step not in self._commands:
            self._commands[step] = self._backward(step, saves)
        if command := self._commands[step]:
            self._stream.submit(command)

    def _backward(self, launch: Launch, saves: list[Saved]) -> Command | None:
        every = (Contents(region, are_floats) for region in launch.arrays for are_floats in (True, False))
        contents = frozenset(each for each in every if self._key(launch, each) in self._active)
        if launch.kernel.writes.isdisjoint(region for region, _ in contents):
            return None
        adjoints = {
            x: self.adjoints.of(array) for x, array in launch.arrays.items() if Contents(x) in contents
        }
        launch.kernel.require_differentiable()
        return launch.backward(contents, adjoints, self._log(launch, saves))

    def _log(self, launch: Launch, saves: list[Saved]) -> Extra:
        """Runs the kernel twice: to count the entries, and to write them."""
        if (log := launch.kernel.log) is None:
            return []
        device, stream = self._device, self._stream
        starts = device.create_buffer(i64, math.prod(launch.size) + 1)
        stream.submit(
            launch.recording([(log.starts, starts), (log.entries, device.create_buffer(i64, 1))], 0)
        )
        restore(stream, saves[::-1])
        count = max(int(starts[0]), 1)
        arrays = [(log.starts, starts), (log.entries, device.create_buffer(i64, count))]
        stream.submit(launch.recording(arrays, count))
        restore(stream, saves[::-1])
        return arrays
