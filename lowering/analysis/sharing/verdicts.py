"""For each launch of a kernel: which updates must be atomic, and whether threads conflict.

A question goes through these stages until one answers it, each with more knowledge and at more cost:

1. a proof for all launches;
2. a proof for all that have this one's factors, and the same pattern in their other integers;
3. a proof for its very size and integers;
4. for a conflict, the inspector.
"""

import enum
import itertools
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from lowering.analysis.cooperation import uses_any
from lowering.analysis.effects import effects
from lowering.analysis.proofs import Prover
from lowering.analysis.ranges import Ranges
from lowering.analysis.sharing.access_graph import AccessGraph, MemoryAccess
from lowering.analysis.sharing.dependence import Dependence, Pair
from lowering.analysis.sharing.hazards import Hazards
from lowering.analysis.sharing.inspector import Collision, Inspector, inspected
from lowering.analysis.sharing.premises import Premises, pattern_of
from lowering.analysis.sharing.updates import Update, updates
from lowering.ir import ops
from lowering.ir.module import GROUP, MEMBER, SIZE, THREAD, Options, Triple
from lowering.ir.nodes import Call, Function, Input, Instr, Region, Space, Value
from lowering.ir.traversal import functions, walk
from lowering.ir.types import Scalar

_MAX_REMEMBERED = 4096
_MAX_SAMPLES = 64  # of a kernel, whose launches would be slow if each brought other numbers
_INSPECTED = {False: 1 << 16, True: 1 << 22}
"""Accesses: a sample where only a conflict counts, and more where their absence keeps a loop parallel."""

Overlaps = frozenset[tuple[Region, Region, int]]
"""Arrays that may share memory, with the distance between them. One may be paired with itself."""


class Habit(enum.Enum):
    """Of serial code, which is a race if two threads have one index."""

    COUNTER = enum.auto()  # see `Hazards.slot_taken`
    BEST = enum.auto()  # see `Hazards.best_kept`
    BRANCHES = enum.auto()  # see `Hazards.sum_by_branches`


class Conflict(NamedTuple):
    """Two threads may use one element, and the first writes it."""

    pair: Pair
    meeting: Collision | None  # None if it could not be found out
    is_certain: bool  # data has no say in it
    habit: Habit | None = None  # that shows it, although the index comes from data


class Verdict(NamedTuple):
    atomic: frozenset[int] = frozenset()  # positions in `Sharing.updates`
    conflict: Conflict | None = None


class _Question(NamedTuple):
    pair: Pair
    axes: frozenset[int]  # along which it is still open
    update: int | None  # that must be atomic unless it is settled. None asks about a conflict


class _Case(NamedTuple):
    """What stage 1 leaves, for the launches with the same axes and overlaps."""

    questions: list[_Question]
    prover: Prover | None  # it finds the intervals that they need
    inputs: list[Input]
    instrs: list[Instr]


class Sharing:
    """`entry` is in SSA form, with its small functions inlined."""

    def __init__(self, entry: Function, options: Options) -> None:
        self.entry, self._options, summary = entry, options, effects(entry)
        self._survey = survey = AccessGraph(entry, summary[entry].writes)
        self.updates: list[Update] = [update for function in functions(entry) for update in updates(function)]
        self._hazards = Hazards(survey, self.updates, options.is_parallel_loop)
        calls = (node for node in walk(entry.body) if isinstance(node, Call))
        hidden = {region for call in calls for region in summary[call.function].at(call).writes}
        visible = {
            use.node: use for region, uses in survey.uses.items() if region not in hidden for use in uses
        }
        self._general = Dependence(survey, Premises(Ranges(entry.body)), options.block)
        self._always = frozenset(
            number
            for number, update in enumerate(self.updates)
            if update.store not in visible or self._general.is_scattered(visible[update.store])
        )
        self._regions = [
            region
            for region in survey.uses
            if region.space in (Space.GLOBAL, Space.SHARED) and not region.is_owned
        ]
        self._habits = (
            (self._hazards.best_kept(self._general.is_scattered), Habit.BEST),
            (self._hazards.sum_by_branches(self._general.is_scattered), Habit.BRANCHES),
        )
        self._cases: dict[Hashable, _Case] = {}
        self._inspections = 0  # that have found nothing
        self._proven: dict[Hashable, list[_Question]] = {}  # what stage 2 has left
        self._doubts: dict[Prover | None, Conflict] = {}  # such a loop stays serial from then on
        self._verdicts: dict[Hashable, Verdict] = {}

    def atomic_in_any_launch(self) -> frozenset[int]:
        """If its arrays do not overlap, and it extends only along x and the axes that it asks about."""
        asked = (axis for axis in (1, 2) if uses_any(self.entry, {THREAD[axis], GROUP[axis], MEMBER[axis]}))
        questions = self._open(frozenset([0, *asked]), frozenset()).questions
        left = _unsettled(questions, self._general, gives_up=False)
        return self._made_atomic(left)

    def inputs(self, size: Triple, overlaps: Overlaps) -> list[Input]:
        """The numbers of a launch that its verdict may depend on."""
        return self._open(self._axes(size), overlaps).inputs

    def sees_all(self, private: Collection[Region]) -> bool:
        """Whether a verdict covers all that threads share. Data may have a say only in updates."""
        survey, updated = self._survey, {node for x in self.updates for node in (x.load, x.store)}
        for region, uses in survey.uses.items():
            if region.space is Space.GLOBAL and any(use.node.op is not ops.LOAD for use in uses):
                is_promised = region.is_owned and region not in private
                hidden = (use.offset in survey.data and use.node not in updated for use in uses)
                if is_promised or any(hidden) or any(use.node.op is ops.ATOMIC for use in uses):
                    return False
        return True

    def is_settled(self, size: Triple, overlaps: Overlaps) -> bool:
        """Whether no launch along the same axes has a conflict, if it has `atomic_in_any_launch`."""
        questions = self._open(self._axes(size), overlaps).questions
        return not overlaps and all(question.update is not None for question in questions)

    def judge(self, size: Triple, overlaps: Overlaps, numbers: Mapping[Input, Scalar]) -> Verdict:
        """`numbers` has the `inputs`."""
        key = size, overlaps, tuple(numbers.values())
        if key not in self._verdicts:
            if len(self._verdicts) >= _MAX_REMEMBERED:
                self._verdicts.clear()
                self._proven.clear()
            self._verdicts[key] = self._judge(size, overlaps, numbers)
        return self._verdicts[key]

    def _axes(self, size: Triple) -> frozenset[int]:
        """A parallel loop whose threads take many iterations has them along all its levels."""
        agents = self._survey.agents.items()
        return frozenset(axis for axis, agent in agents if not isinstance(agent, Input) or size[axis] > 1)

    def _open(self, axes: frozenset[int], overlaps: Overlaps) -> _Case:
        if (axes, overlaps) not in self._cases:
            if len(self._cases) >= _MAX_REMEMBERED:
                self._cases.clear()
            sound = [
                (region, region, None) for region in self._regions if (region, region, 0) not in overlaps
            ]
            shared = sorted(overlaps, key=lambda overlap: (overlap[0].serial, overlap[1].serial))
            asked = (question for arrays in (*sound, *shared) for question in self._ask(*arrays, axes))
            self._cases[axes, overlaps] = self._case(list(_unsettled(asked, self._general, gives_up=True)))
        return self._cases[axes, overlaps]

    def _ask(self, a: Region, b: Region, distance: int | None, axes: frozenset[int]) -> Iterator[_Question]:
        if a not in self._regions or b not in self._regions:
            return
        firsts, seconds = self._survey.uses[a], self._survey.uses[b]
        if all(use.node.op is ops.LOAD for use in (*firsts, *seconds)):
            return
        axes = frozenset(axis for axis in axes if a.space is Space.GLOBAL or self._options.block[axis] > 1)
        if distance is None and axes <= self._general.owned_axes(a):
            return
        pairs = (
            itertools.combinations_with_replacement(firsts, 2)
            if a is b
            else itertools.product(firsts, seconds)
        )
        for first, second in sorted(pairs, key=lambda pair: pair[0] is not pair[1]):
            forward, backward = Pair(first, second, distance), Pair(second, first, distance and -distance)
            for pair in (forward, backward)[: 1 + (first is not second)]:
                update = self._hazards.contended_update(pair)
                if update is not None and update not in self._always:
                    yield _Question(pair, axes, update)
            if self._hazards.may_conflict(pair := backward if first.node.op is not ops.STORE else forward):
                yield _Question(pair, axes, None)

    def _case(self, questions: list[_Question]) -> _Case:
        survey, uses = self._survey, _uses(question.pair for question in questions)
        if not uses:
            return _Case([], None, [], [])
        conditions = (condition for use in uses for condition, _ in use.path if condition not in survey.data)
        needed = survey.dependencies([*(use.offset for use in uses), *conditions, *survey.agents.values()])
        integers = [x for x in needed if isinstance(x, Value) and not x.type.is_float]
        prover = Prover(self.entry, self._options.block, integers)
        inputs = {x for x in prover.inputs if not x.type.is_float}
        compared = _uses(question.pair for question in questions if question.update is None)
        inputs |= {x for x in inspected(survey, compared) - survey.varying - {*SIZE} if isinstance(x, Input)}
        return _Case(questions, prover, list(inputs), [x for x in needed if isinstance(x, Instr)])

    def _judge(self, size: Triple, overlaps: Overlaps, numbers: Mapping[Input, Scalar]) -> Verdict:
        axes = self._axes(size)
        if not axes:
            return Verdict()
        case = self._open(axes, overlaps)
        questions = self._prove(case, size, numbers)
        atomic = self._made_atomic(questions)
        aliases = {pair for a, b, _ in overlaps if a is not b for pair in ((a, b), (b, a))}
        # A write between the load and the store may be to that very element, and then it is no update.
        atomic -= {n for n in atomic if not aliases.isdisjoint(self._crossings(self.updates[n]))}
        habits = [(self._hazards.slot_taken(self.updates[number]), Habit.COUNTER) for number in atomic]
        for pair, habit in (*habits, *self._habits):
            if pair:
                return Verdict(atomic, Conflict(pair, None, not self._options.is_parallel_loop, habit))
        pairs = [question.pair for question in questions if question.update is None]
        conflict = self._doubts.get(case.prover) or self._find_conflict(pairs, size, numbers)
        if conflict and conflict.meeting and not conflict.is_certain:
            self._doubts[case.prover] = conflict
        return Verdict(atomic, conflict)

    def _prove(self, case: _Case, size: Triple, numbers: Mapping[Input, Scalar]) -> list[_Question]:
        """Stages 2 and 3. Gives what is still open."""
        questions, prover = case.questions, case.prover
        if prover is None or prover in self._doubts:
            return questions
        integers = {
            item: int(n) for item, n in numbers.items() if item in prover.inputs and item.type.is_integer
        }
        exact = prover.intervals(size, {item: (n, n) for item, n in integers.items()})
        integers |= dict(zip(SIZE, size, strict=True))
        wanted = self._survey.dependencies(self._general.wanted)
        factors = {item: (n, n) for item, n in integers.items() if item in wanted}
        pattern = pattern_of({**integers}, exact, case.instrs)  # type: ignore[dict-item]
        if (key := (prover, tuple(factors.items()), pattern)) not in self._proven:
            self._proven[key] = self._left(questions, Premises(prover.intervals(None, factors), pattern))
        return self._left(self._proven[key], Premises(exact))

    def _left(self, questions: list[_Question], premises: Premises) -> list[_Question]:
        if not questions:
            return []
        return list(
            _unsettled(questions, Dependence(self._survey, premises, self._options.block), gives_up=False)
        )

    def _made_atomic(self, left: Iterable[_Question]) -> frozenset[int]:
        return self._always | {question.update for question in left if question.update is not None}

    @staticmethod
    def _crossings(update: Update) -> Iterator[tuple[Region, Region]]:
        return ((update.store.attr.region, region) for region in update.crossed)

    def _find_conflict(
        self, pairs: Sequence[Pair], size: Triple, numbers: Mapping[Input, Scalar]
    ) -> Conflict | None:
        is_loop, hazards = self._options.is_parallel_loop, self._hazards
        pairs = sorted(pairs, key=lambda pair: not hazards.is_certain(pair))
        if not pairs or (self._inspections >= _MAX_SAMPLES and not is_loop):
            return None
        if self._survey.coordinates or self._options.is_speculative:
            return Conflict(pairs[0], None, False)
        uses = _uses(pairs)
        for budget in dict.fromkeys([_INSPECTED[False], _INSPECTED[is_loop]]):
            inspector = Inspector(self._survey, uses, (size, self._options.block, numbers), budget)
            for pair in pairs:
                if meeting := inspector.meeting(pair):
                    return Conflict(pair, meeting, hazards.is_certain(pair))
            self._inspections += 1
            if inspector.is_complete:
                return None
        return Conflict(pairs[0], None, False) if is_loop else None


def _uses(pairs: Iterable[Pair]) -> list[MemoryAccess]:
    return list({use.node: use for pair in pairs for use in (pair.first, pair.second)}.values())


def _unsettled(questions: Iterable[_Question], dependence: Dependence, gives_up: bool) -> Iterator[_Question]:
    """After one failure an array's other conflicts are left to the next stage, and if it `gives_up`, all."""
    failed: set[Region] = set()
    for pair, axes, update in questions:
        if pair.first.region in failed and (gives_up or update is None):
            yield _Question(pair, axes, update)
        elif left := dependence.open_axes(pair, axes):
            failed.update([pair.first.region] if gives_up or update is None else [])
            yield _Question(pair, frozenset(left), update)
