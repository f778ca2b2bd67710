"""Goes back through a recording, putting the arrays back as each step found them."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from bytecode_frontend.values.kinds import u8
from lowering.autodiff.activity import ActiveMemory, NotDifferentiable
from lowering.ir.nodes import Region
from lowering.ir.traversal import reachable
from luisa_lang.autodiff.adjoints import Adjoints, Array, has_floats, is_untyped, memory_of
from luisa_lang.autodiff.arrays import DifferentiableArray
from luisa_lang.autodiff.history import Stretch
from luisa_lang.autodiff.launches import Adjoint, Extra, RecordedLaunch
from luisa_lang.autodiff.recording import Recording
from luisa_lang.autodiff.rules import undone
from luisa_lang.autodiff.saving import Arena, restore
from luisa_lang.autodiff.steps import Entry, HostStep, Pullback
from luisa_lang.autodiff.value_logs import filled_log
from luisa_lang.runtime import observers
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.spans import intersect, united

Key = tuple[int, bool]
"""The number of a group of arrays, and True for its floats or False for its other contents."""


def _has_adjoint(array: Array) -> bool:
    return has_floats(array.element) or is_untyped(array)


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
        self._commands: dict[RecordedLaunch, Command] = {}
        self._contents: dict[RecordedLaunch, frozenset[ActiveMemory]] = {}
        self._pools = recording.history.pools
        self._uses = Counter(entry.step for entry in recording.entries())
        self._copies: dict[tuple[Region, range], Buffer[Any]] = {}
        self.nbytes = 0
        """The most that its copies have taken."""
        self._sources, self._losses = sources, losses
        self._seeds: dict[range, Buffer[Any]] = {}

    def _seed(self, loss: Array, weights: Buffer[Any]) -> None:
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
            for read, written in itertools.product(step.reads if step.pullback else (), step.writes):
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

    def run(self, seeds: Iterable[tuple[Array, Buffer[Any]]], sources: Sequence[Array]) -> list[Buffer[Any]]:
        """The gradients. They are gathered while what the kernels needed is as the tape found it."""
        history, stream, arena = self._recording.history, self._stream, Arena(self._device)
        history.catch_up()
        for memory in history.pools.spans:  # while its count is the true one, or it might shrink too far
            if memory.growing:
                memory.growing.look()
        saves = [*history.later, *(saved for stretch in history.stretches for saved in stretch.saves)]
        final = arena.save(stream, united(span for span, _ in saves))
        try:
            restore(stream, history.later)
            for loss, weights in seeds:
                self._seed(loss, weights)
            longest = max(map(self._go_back, history.stretches[::-1]), default=0)
            self.nbytes = arena.nbytes + longest
            return [*map(self.adjoints.result, sources)]
        finally:
            restore(stream, final)
            stream.synchronize()

    def _go_back(self, stretch: Stretch) -> int:
        """Gives the size of the copies that it has made."""
        arena, entries = Arena(self._device), stretch.entries
        if not stretch.own:
            restore(self._stream, stretch.checkpoint)
            entries = [self._again(entry, arena) for entry in entries]
        for entry in reversed(entries):
            if isinstance(entry.step, HostStep):
                self._reverse_on_host(entry.step, entry)
            else:
                self._reverse(entry.step, entry)
        if not stretch.own:
            restore(self._stream, stretch.checkpoint)
            self._stream.synchronize()
        return arena.nbytes

    def _again(self, entry: Entry, arena: Arena) -> Entry:
        stream, step = self._stream, entry.step
        saves = [x if x.copy is None else arena.save(stream, [x.span])[0] for x in entry.saves]
        restore(stream, entry.results)
        if isinstance(step, RecordedLaunch) and entry.is_rerun:
            stream.submit(step.again())
        elif isinstance(step, HostStep) and step.again:
            with undone(self._recording, spared=step.writes):
                step.again()
        return Entry(step, entry.log, saves)

    def _is_active(self, array: Array) -> bool:
        span = memory_of(array).span
        return bool(span) and (self.adjoints.group(span), True) in self._active

    def _reverse_on_host(self, step: HostStep, entry: Entry) -> None:
        outputs = [] if step.keeps_adjoints else [*filter(self._is_active, step.outputs)]
        is_needed = outputs and any(map(self._is_active, step.inputs))
        if step.pullback and is_needed:
            amounts = self._pulled_back(step, step.pullback)
        else:
            amounts = []
            for array in outputs:
                self.adjoints.clear(array, self._pools.used([memory_of(array).span]))
        restore(self._stream, entry.saves)
        for array in outputs:  # a sparse field may have had other cells before
            if isinstance(array, DifferentiableArray):
                self.adjoints.take(array)
        for array, amount in amounts:
            self.adjoints.add(array, amount)

    def _pulled_back(self, step: HostStep, pullback: Pullback) -> list[tuple[Array, Buffer[Any]]]:
        weights = [self.adjoints.take(x) if _has_adjoint(x) else None for x in step.outputs]
        self._stream.synchronize()
        with undone(self._recording) if step.is_rule else nullcontext():
            amounts = pullback(*weights)
            with observers.muted():  # this copies those that are about to be put back
                return [
                    (array, self.adjoints.weights(array, amount))
                    for array, amount in zip(step.inputs, amounts, strict=True)
                    if amount is not None and _has_adjoint(array) and self._is_active(array)
                ]

    def _reverse(self, launch: RecordedLaunch, entry: Entry) -> None:
        if launch not in self._contents:
            every = (ActiveMemory(region, floats) for region in launch.arrays for floats in (True, False))
            contents = frozenset(each for each in every if self._key(launch, each) in self._active)
            is_idle = launch.kernel.written_contents.isdisjoint(contents)
            self._contents[launch] = frozenset() if is_idle else contents
        if not (contents := self._contents[launch]):
            restore(self._stream, entry.saves)
            return
        finals = self._finals(launch)
        restore(self._stream, entry.saves)
        if (command := self._commands.get(launch)) is None:
            adjoints = {x: self._adjoint(launch, x) for x in launch.arrays if ActiveMemory(x) in contents}
            log = self._log(launch, entry, finals)
            scratch = launch.scratch_adjoints(self._device)
            command = launch.backward(contents, adjoints | scratch, [*finals, *log])
            if not (log or scratch):
                self._commands[launch] = command
        self._stream.submit(command)

    def _finals(self, launch: RecordedLaunch) -> Extra:
        """Copies of those arrays, which are as the launch has left them until its saves are restored."""
        found = []
        for region, final in launch.kernel.finals.items():
            array = launch.arrays.get(region)
            if array is None:  # it is empty
                found.append((final, self._device.create_unfilled(u8, (1,))))
                continue
            span, parts = array.span, self._pools.used([array.span])
            if (copy := self._copies.get((final, span))) is None:
                copy = self._device.create_unfilled(u8, (parts[-1].stop - span.start,))
                self._copies[final, span] = copy
            for part in parts:
                self._stream.copy_memory(copy.span.start + part.start - span.start, part.start, len(part))
            found.append((final, copy[array.words[0] - span.start :]))
        return found

    def _adjoint(self, launch: RecordedLaunch, region: Region) -> Adjoint:
        array = launch.arrays[region]
        if array.span in self._seeds:
            return Adjoint(self._seeds[array.span], is_seed=True)
        if self._uses[launch] == 1 and self.adjoints.is_new(array) and launch.covers(region):
            return Adjoint(self.adjoints.of(array, is_cleared=False), is_unfilled=True)
        return Adjoint(self.adjoints.of(array))

    def _log(self, launch: RecordedLaunch, entry: Entry, finals: Extra) -> Extra:
        if (log := launch.kernel.log) is None:
            return []
        if entry.log is not None:
            return [(log.region, entry.log)]
        undo = functools.partial(restore, self._stream, entry.saves)
        words = filled_log(self._device, self._stream, launch, finals, undo, prints=False)
        undo()
        return [(log.region, words)]
