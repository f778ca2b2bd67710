"""The copies with which a tape goes back in time: before each write, or with checkpoints now and then."""

from collections.abc import Iterable, Sequence

from luisa_lang.autodiff.launches import RecordedLaunch
from luisa_lang.autodiff.saving import Arena, Pools, Saved
from luisa_lang.autodiff.steps import Entry
from luisa_lang.runtime.device import Device
from luisa_lang.runtime.spans import Spans
from luisa_lang.runtime.stream import Stream


class Stretch:
    """Consecutive steps, with their own saves or a checkpoint from which to run them and make those."""

    def __init__(self, own: Arena, spare: Arena | None = None) -> None:
        self.entries: list[Entry] = []
        self.own: Arena | None = own  # holds the entries' saves
        self.spare = spare  # holds the checkpoint, and the entries' results
        self.checkpoint: list[Saved] = []

    @property
    def saves(self) -> list[Saved]:
        """They cover all that going back through it changes."""
        return [saved for entry in self.entries for saved in entry.saves] if self.own else self.checkpoint


class History:
    """Saves memory before a write, if a derivative has needed it since it was last saved."""

    def __init__(self, device: Device) -> None:
        self.pools, self._needed = Pools(), Spans()
        self.stretches = [Stretch(Arena(device, grows=True))]
        self.later: list[Saved] = []  # from before writes that came after the recording
        self._later = Arena(device)

    @property
    def nbytes(self) -> int:
        arenas = (arena for stretch in self.stretches for arena in (stretch.own, stretch.spare) if arena)
        return sum(arena.nbytes for arena in (*arenas, self._later))

    def need(self, spans: Iterable[range]) -> None:
        for span in self.pools.used(spans):
            self._needed.add(span)

    def _endangered(self, written: Iterable[range]) -> list[range]:
        found = []
        for span in self.pools.used(written):
            if self._needed.touches(span):
                found.append(span)
                self._needed.remove(span)
        return found

    def begin(self, stream: Stream, entry: Entry) -> None:
        self.stretches[-1].entries.append(entry)
        self.need(entry.step.needs)
        self.before_writing(stream, entry.step.writes)

    def before_writing(self, stream: Stream, spans: Sequence[range]) -> None:
        """Of the latest step."""
        stretch = self.stretches[-1]
        assert stretch.own is not None
        stretch.entries[-1].saves += stretch.own.save(stream, self._endangered(spans))

    def end(self, stream: Stream, growth: list[Saved]) -> None:
        entry = self.stretches[-1].entries[-1]
        entry.saves += growth
        self.need(entry.step.leaves)

    def finish(self, stream: Stream) -> None:
        self.need(self.pools.spans.values())  # their links tell where the elements of a loss lie

    def catch_up(self) -> None:
        """The parts of pools that have been taken since the recording must go back to zeros too."""
        self.later += self.pools.growth(self.pools.spans)

    def release(self, stream: Stream, span: range) -> None:
        self.later += self._later.save(stream, self._endangered([span]))


class Checkpoints(History):
    """It makes both kinds of copy for the latest stretches, and then keeps the kind that takes less memory.

    Checkpoints have costs beyond their own size. They are kept only once they have saved more than those.
    """

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._device, self.stretches = device, []
        self._undecided: list[Stretch] = []
        self._in_checkpoint = Spans()  # of the last stretch
        self._read = Spans()  # what the undecided have read and not written since
        self._written = Spans()  # by the undecided
        self._ever_written, self._paid_for = Spans(), Spans()
        self._state_bytes = 0  # of that checkpoint, in arrays that earlier stretches have written too
        self._credit = self._longest = self._kept = 0
        self._has_races = False

    def begin(self, stream: Stream, entry: Entry) -> None:
        is_race = isinstance(entry.step, RecordedLaunch) and bool(entry.step.unrepeatable)
        is_first_race, self._has_races = is_race and not self._has_races, self._has_races or is_race
        if not self.stretches or is_first_race or self._is_long_enough(self.stretches[-1]):
            self._decide(stream)
            self.stretches.append(Stretch(Arena(self._device), Arena(self._device)))
            self._undecided.append(self.stretches[-1])
            self._in_checkpoint, self._state_bytes = Spans(), 0
        for span in self.pools.used(entry.step.reads):
            self._read.add(span)
        super().begin(stream, entry)

    def _is_long_enough(self, stretch: Stretch) -> bool:
        """Each spares the size of one checkpoint more than the last, which balances the two kinds of copy.

        Only the state that each step changes again is worth waiting for. The rest grows with the stretch.
        """
        assert stretch.own and stretch.spare
        gain = stretch.own.nbytes - (stretch.spare.nbytes - self._state_bytes)
        is_worth_it = gain >= (self._kept + len(self._undecided) + 1) * self._state_bytes
        return len(stretch.entries) >= len(self.stretches) and (gain < 0 or is_worth_it)

    def before_writing(self, stream: Stream, spans: Sequence[range]) -> None:
        super().before_writing(stream, spans)
        stretch = self.stretches[-1]
        assert stretch.spare is not None
        for span in self.pools.used(spans):
            parts, before = self._in_checkpoint.outside(span), stretch.spare.nbytes
            stretch.checkpoint += stretch.spare.save(stream, parts)
            self._state_bytes += (stretch.spare.nbytes - before) * self._ever_written.touches(span)
            self._note_write(span)

    def _note_write(self, span: range) -> None:
        self._in_checkpoint.add(span)
        self._written.add(span)
        self._ever_written.add(span)
        self._read.remove(span)

    def end(self, stream: Stream, growth: list[Saved]) -> None:
        super().end(stream, growth)
        stretch, entry = self.stretches[-1], self.stretches[-1].entries[-1]
        assert stretch.spare is not None
        step = entry.step
        # The slots and blocks that races have given are kept, and fit only a run with the very same bits.
        may_round_otherwise = self._has_races and isinstance(step, RecordedLaunch) and step.adds_floats
        kept = step.writes if may_round_otherwise else step.unrepeatable
        entry.results = stretch.spare.save(stream, self.pools.used(kept))
        entry.is_rerun = len(kept) < len(step.writes)
        stretch.checkpoint += growth
        for span, _ in growth:
            self._note_write(span)

    def finish(self, stream: Stream) -> None:
        super().finish(stream)
        self._decide(stream)
        self._settle(stream, keeps_checkpoints=False)

    def _decide(self, stream: Stream) -> None:
        sizes = [(x.own.nbytes, x.spare.nbytes) for x in self._undecided if x.own and x.spare]
        saving = sum(own - spare for own, spare in sizes)
        if saving <= 0:
            self._settle(stream, keeps_checkpoints=False)
            return
        # A rerun takes room for the longest, and a copy of what it changes. What they have only read is
        # saved once when it is written later, and once more to come back to the present.
        longest = max(self._longest, *(own for own, _ in sizes))
        read = sum(len(part) for span in self._read for part in self._needed.outside(span))
        written = sum(len(part) for span in self._written for part in self._paid_for.outside(span))
        credit = self._credit + saving - (longest - self._longest) - 2 * read - written
        if credit >= 0:
            self._credit, self._longest, self._kept = credit, longest, self._kept + len(sizes)
            self.need(self._read)
            for span in self._written:
                self._paid_for.add(span)
            self._settle(stream, keeps_checkpoints=True)

    def _settle(self, stream: Stream, keeps_checkpoints: bool) -> None:
        stream.synchronize()  # as copies may still be on their way into the memory that is freed here
        for stretch in self._undecided:
            stretch.own, stretch.spare = (None, stretch.spare) if keeps_checkpoints else (stretch.own, None)
        self._undecided, self._read, self._written = [], Spans(), Spans()
