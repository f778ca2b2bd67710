"""Goes back through a recording, putting the arrays back as each step found them."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bytecode_frontend.values.kinds import i64
from lowering.autodiff.activity import ActiveMemory, NotDifferentiable
from lowering.ir.nodes import Region
from lowering.ir.traversal import reachable
from luisa_lang.autodiff.adjoints import Adjoints, Array
from luisa_lang.autodiff.launches import Adjoint, Extra, RecordedLaunch
from luisa_lang.autodiff.recording import HostStep, Recording, Step, Stretch
from luisa_lang.autodiff.saving import Arena, Journal, Saved, restore
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.spans import intersect, united

Key = tuple[int, bool]
"""The number of a group of arrays, and True for its floats or False for its other contents."""


class Rewind:
    def __init__(
        self, recording: Recording, sources: Sequence[Buffer[Any]], losses: Sequence[Buffer[Any]]
    ) -> None:
        self._recording, self._device, self._stream = recording, recording.device, recording.device.stream
        launches = recording.launches.values()
        arrays = [*recording.arrays(), *sources, *losses]
        self.adjoints = Adjoints(self._device, arrays)
        self._varying, useful = self._reached(launches, sources, losses)
        self._active = self._varying & useful
        self._require_floats_as_floats(arrays)
        self._commands: dict[RecordedLaunch, Command | None] = {}
        self._final, self._scratch = Arena(self._device), Arena(self._device)
        self._uses = Counter(step for steps, _ in recording.stretches for step in steps)
        self._sources, self._losses = sources, losses
        self._seeds: dict[range, Buffer[Any]] = {}

    def seed(self, loss: Array, seed: object) -> None:
        weights = self.adjoints.weights(loss, seed)
        if isinstance(loss, Buffer) and weights.strides == loss.strides and self._filled_once(loss):
            self._seeds[loss.span] = weights
        else:
            self.adjoints.add(loss, weights)

    def _filled_once(self, loss: Buffer[Any]) -> bool:
        """Whether one launch stores to it, and that is all. Its seed then serves as its adjoint."""
        if sum(intersect(loss.span, x.span) for x in (*self._sources, *self._losses)) != 1:
            return False
        steps = self._uses
        users = [step for step in steps if any(intersect(loss.span, x) for x in (*step.writes, *step.reads))]
        if len(users) != 1 or steps[users[0]] != 1 or not isinstance(launch := users[0], RecordedLaunch):
            return False
        regions = [region for region, array in launch.arrays.items() if intersect(loss.span, array.span)]
        if len(regions) != 1:
            return False
        array = launch.arrays[regions[0]]
        is_same = array.words == loss.words and array.key == loss.key
        return is_same and launch.is_private(regions[0]) and regions[0] in launch.kernel.only_filled

    @property
    def nbytes(self) -> int:
        return self._final.nbytes + self._scratch.nbytes

    def _key(self, launch: RecordedLaunch, contents: ActiveMemory) -> Key:
        return self.adjoints.group(launch.arrays[contents.region].span), contents.are_floats

    def _reached(
        self,
        launches: Iterable[RecordedLaunch],
        sources: Sequence[Buffer[Any]],
        losses: Sequence[Buffer[Any]],
    ) -> tuple[set[Key], set[Key]]:
        """Activity analysis: what depends on a source, and what a loss depends on. It ignores order."""
        onward, back = defaultdict(set), defaultdict(set)
        for launch in launches:
            for start, end in launch.kernel.flows:
                if start.region in launch.arrays and end.region in launch.arrays:
                    onward[self._key(launch, start)].add(self._key(launch, end))
                    back[self._key(launch, end)].add(self._key(launch, start))
        for step in self._recording.host_steps:
            for read, written in itertools.product(step.reads, step.writes):
                start_key, end_key = ((self.adjoints.group(span), True) for span in (read, written))
                onward[start_key].add(end_key)
                back[end_key].add(start_key)
        first = [(self.adjoints.group(source.span), True) for source in sources if source.span]
        last = [(self.adjoints.group(loss.span), True) for loss in losses if loss.span]
        return reachable(first, onward.get), reachable(last, back.get)

    def _require_floats_as_floats(self, arrays: Iterable[Buffer[Any]]) -> None:
        """Another library can view floats as integers, through which no derivative would pass."""
        integers, floats = [], []
        for array in {(x.key, x.words): x for x in arrays if x.span}.values():
            if array.dtype.base.kind == "f":
                floats.append(array)
            elif array.dtype.base.kind in "iu" and array.memory.device is None:
                integers += [array] if self.depends_on_a_source(array.span) else []
        for a, b in itertools.product(integers, floats):
            if intersect(a.span, b.span) and np.shares_memory(a.at_its_address(), b.at_its_address()):
                raise NotDifferentiable(
                    "an array of floats that is viewed as integers", "Pass the floats.", None
                )

    def depends_on_a_source(self, span: range) -> bool:
        group = self.adjoints.group(range(span.stop - 1, span.stop))
        return (group, True) in self._varying and intersect(span, self.adjoints.spans[group])

    def run(self) -> None:
        recording, stream = self._recording, self._stream
        saves = [*recording.later, *(saved for _, saves in recording.stretches for saved in saves)]
        final = [self._final.save(stream, span) for span in united(span for span, _ in saves)]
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
            if isinstance(step, HostStep):
                restore(stream, step.written)
            elif atomic := step.kernel.unrepeatable:
                what = "with checkpoints, a tape on which a kernel uses the result of an atomic"
                raise NotDifferentiable(what, "Record without checkpoints.", atomic.site)
            else:
                stream.submit(step.again())
        return steps

    def _reverse(self, step: Step, saves: list[Saved]) -> None:
        if isinstance(step, HostStep):
            self._reverse_on_host(step)
            return
        if step.kernel.log or step not in self._commands:
            self._commands[step] = self._backward(step, saves)
        if command := self._commands[step]:
            self._stream.submit(command)

    def _reverse_on_host(self, step: HostStep) -> None:
        def is_active(array: Buffer[Any]) -> bool:
            return bool(array.span) and (self.adjoints.group(array.span), True) in self._active

        weights: list[Any] = [None] * len(step.outputs)
        for position, array in enumerate(step.outputs):
            if is_active(array):
                self._stream.synchronize()
                adjoint = self.adjoints.of(array)
                weights[position] = adjoint.numpy() if step.pullback else None
                adjoint.copy_from(np.zeros(adjoint.shape, adjoint.dtype))
        if step.pullback and any(x is not None for x in weights):
            for array, amount in zip(step.inputs, step.pullback(weights), strict=True):
                if is_active(array):
                    self.adjoints.add(array, self._device.from_numpy(amount, array.element))

    def _backward(self, launch: RecordedLaunch, saves: list[Saved]) -> Command | None:
        every = (ActiveMemory(region, are_floats) for region in launch.arrays for are_floats in (True, False))
        contents = frozenset(each for each in every if self._key(launch, each) in self._active)
        if launch.kernel.writes.isdisjoint(region for region, _ in contents):
            return None
        adjoints = {
            region: self._adjoint(launch, region)
            for region in launch.arrays
            if ActiveMemory(region) in contents
        }
        launch.kernel.require_differentiable()
        return launch.backward(contents, adjoints, self._log(launch, saves))

    def _adjoint(self, launch: RecordedLaunch, region: Region) -> Adjoint:
        array = launch.arrays[region]
        if array.span in self._seeds:
            return Adjoint(self._seeds[array.span], is_seed=True)
        if self._uses[launch] == 1 and self.adjoints.is_new(array) and launch.covers(region):
            return Adjoint(self.adjoints.of(array, is_cleared=False), is_unfilled=True)
        return Adjoint(self.adjoints.of(array))

    def _log(self, launch: RecordedLaunch, saves: list[Saved]) -> Extra:
        """Runs the kernel twice: to count the entries, and to write them."""
        if (log := launch.kernel.log) is None:
            return []
        device, stream = self._device, self._stream
        starts = device.create_buffer(i64, math.prod(launch.size) + 1)
        no_entries = device.create_buffer(i64, 1)
        stream.submit(launch.recording([(log.starts, starts), (log.entries, no_entries)], 0))
        restore(stream, saves[::-1])
        count = max(int(starts[0]), 1)
        arrays = [(log.starts, starts), (log.entries, device.create_buffer(i64, count))]
        stream.submit(launch.recording(arrays, count))
        restore(stream, saves[::-1])
        return arrays
