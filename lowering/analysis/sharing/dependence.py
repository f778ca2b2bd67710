"""Proves that two accesses never reach the same bytes from different threads."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from lowering.analysis.sharing.access_graph import AccessGraph, MemoryAccess
from lowering.analysis.sharing.constraints import ConstraintModel, Unknown
from lowering.analysis.sharing.premises import Premises
from lowering.analysis.sharing.solver import Either, Formula, LinearForm, is_impossible
from lowering.ir import ops
from lowering.ir.folding import made_by
from lowering.ir.module import Triple
from lowering.ir.nodes import Const, Instr, Region, Space, Value

_MAX_PROOFS = 400
"""For one set of a launch's numbers, which keeps an unrolled kernel's analysis short."""

Subscripts = Mapping[Hashable, LinearForm]
"""An offset, as the index for each stride that is passed, or each axis of a container. None has the rest."""


class Pair(NamedTuple):
    first: MemoryAccess
    second: MemoryAccess
    distance: int | None = None
    """From the first's array to the second's, in bytes. None if they are one, whose elements lie apart."""


class Dependence:
    def __init__(self, survey: AccessGraph, premises: Premises, block: Triple) -> None:
        self._survey, self._premises, self._block = survey, premises, block
        self._models = {space: self._model(space) for space in (Space.GLOBAL, Space.SHARED)}
        strides = [stride for region in survey.uses for stride in region.strides]
        self._strided = survey.dependents(strides) - {*strides}
        self._outlines: dict[Value, Subscripts] = {}
        self._owned: dict[Region, set[int]] = {}
        self._proofs: dict[Hashable, bool] = {}
        self.wanted: set[Value] = set()
        """See `ConstraintModel.wanted`."""

    def _model(self, space: Space) -> ConstraintModel:
        return ConstraintModel(self._survey, self._premises, self._block, is_one_block=space is Space.SHARED)

    def owned_axes(self, region: Region) -> set[int]:
        if region not in self._owned:
            self._owned[region] = self._evident_axes(self._survey.uses[region])
        return self._owned[region]

    def _evident_axes(self, uses: Sequence[MemoryAccess]) -> set[int]:
        """Along these, each thread has its own part of one array: all these uses index it by the thread."""
        if not all(map(self._is_separable, uses)) or len({*map(_container, uses)}) > 1:
            return set()
        outlines, found = [self._outline(use) for use in uses], set()
        for stride, form in outlines[0].items():
            own = [x for x in form.terms if isinstance(x, Unknown) and x.thread is not None]
            forms = [outline.get(stride, LinearForm({})) for outline in outlines]
            if len(own) == 1 and own[0].role is None and all(other.terms == form.terms for other in forms):
                spans = [use.bytes if stride is None else range(1) for use in uses]
                start = min(other.constant + span.start for other, span in zip(forms, spans, strict=True))
                stop = max(other.constant + span.stop for other, span in zip(forms, spans, strict=True))
                if stop - start <= abs(form.terms[own[0]]):
                    found |= {axis for axis, agent in self._survey.agents.items() if agent is own[0].source}
        return found

    def open_axes(self, pair: Pair, axes: Collection[int]) -> set[int]:
        """Those of `axes` along which two threads may differ, and yet meet."""
        first, second, distance = pair
        left = {*axes} - self.owned_axes(first.region) if distance is None else {*axes}
        left -= self._evident_axes([first, second]) if left and distance is None else set()
        ours, theirs = _container(first), _container(second)
        if ours is not theirs:
            return set() if ours and theirs else left
        return self._unproven(pair, left)

    def is_scattered(self, use: MemoryAccess) -> bool:
        """Whether data says where it goes, with no part that moves with the thread itself."""
        survey = self._survey
        if use.offset not in survey.data:
            return False
        variables = (x for form in self._outline(use).values() for x in form.terms if isinstance(x, Unknown))
        return survey.dependencies({x.source for x in variables} - survey.data).isdisjoint(
            survey.agents.values()
        )

    def _unproven(self, pair: Pair, axes: set[int]) -> set[int]:
        first, second, distance = pair
        gap = second.bytes.start - first.bytes.start
        key = (distance, gap, *((use.offset, use.path, len(use.bytes)) for use in (first, second)))
        missing = [axis for axis in sorted(axes) if (key, axis) not in self._proofs]
        if missing and len(self._proofs) < _MAX_PROOFS:
            self._proofs.update(((key, axis), is_proven) for axis, is_proven in self._prove(pair, missing))
        return {axis for axis in axes if not self._proofs.get((key, axis))}

    def _prove(self, pair: Pair, axes: Sequence[int]) -> Iterator[tuple[int, bool]]:
        first, second, distance = pair
        model = self._model(first.region.space)
        is_separate = distance is None and self._is_separable(first) and self._is_separable(second)
        a, b = (self._subscripts(model, use, n, is_separate) for n, use in enumerate((first, second)))
        gap = b[None] - a[None] + (distance or 0) + (second.bytes.start - first.bytes.start)
        meeting: list[Formula] = [gap < len(first.bytes), gap > -len(second.bytes)]
        meeting += (a[stride].equals(b[stride]) for stride in [*{**a, **b}] if stride is not None)
        meeting += [*model.holds(first.path, 0), *model.holds(second.path, 1)]
        for axis in axes:
            x, y = (model.form(self._survey.agents[axis], thread) for thread in (0, 1))
            for thread in (0, 1) if first.region.space is Space.SHARED else ():
                model.group(axis, thread)
            differ = Either([[x < y]] if first.node is second.node else [[x < y], [x > y]])
            yield axis, is_impossible([differ, *model.orders(), *model.squares(), *model.facts, *meeting])
        self.wanted |= model.wanted

    def _outline(self, use: MemoryAccess) -> Subscripts:
        if use.offset not in self._outlines:
            model = self._models[use.region.space]
            self._outlines[use.offset] = self._subscripts(model, use, 0, self._is_separable(use))
            self.wanted |= model.wanted
        return self._outlines[use.offset]

    def _is_separable(self, use: MemoryAccess) -> bool:
        """Whether each stride shows in its offset, and none is hidden in a choice."""
        return all(self._strided.isdisjoint(factors) for _, factors in _products(use.offset))

    def _subscripts(
        self, model: ConstraintModel, use: MemoryAccess, thread: int, is_separate: bool
    ) -> Subscripts:
        found: dict[Hashable, LinearForm] = defaultdict(lambda: LinearForm({}))
        for scale, factors in _products(use.offset):
            if factors and made_by(element := factors[0], ops.ELEMENT):
                found.update((axis, model.form(index, thread)) for axis, index in enumerate(element.args[1:]))
                continue
            stride = next((x for x in factors if x in use.region.strides), None) if is_separate else None
            term, rest = LinearForm({}, scale), [factor for factor in factors if factor is not stride]
            for factor in rest:
                form = model.form(factor, thread)
                if term.terms and form.terms:
                    is_own = any(x in self._survey.varying for x in rest)
                    model.wanted.update(x for x in rest if x not in self._survey.varying)
                    term = LinearForm({Unknown(use.offset, factors, thread if is_own else None): scale})
                    break
                term = term * form.constant if term.terms else form * term.constant
            found[stride] += term
        return found


def _container(use: MemoryAccess) -> object:
    """Of a sparse element, whose offset only stands for its indices."""
    factors = (factor for _, factors in _products(use.offset) for factor in factors)
    return next((factor.attr for factor in factors if made_by(factor, ops.ELEMENT)), None)


def _products(offset: Value) -> list[tuple[int, tuple[Value, ...]]]:
    """An offset as a sum of these. It lies within an array, so none of that arithmetic wraps."""
    if isinstance(offset, Const):
        return [(offset.value, ())]
    if isinstance(offset, Instr):
        if offset.op is ops.CONVERT and offset.args[0].type.is_signed:
            return _products(offset.args[0])
        if offset.op is ops.ADD:
            return [product for arg in offset.args for product in _products(arg)]
        if offset.op is ops.MUL:
            left, right = map(_products, offset.args)
            return [(m * n, (*x, *y)) for m, x in left for n, y in right]
    return [(1, (offset,))]
