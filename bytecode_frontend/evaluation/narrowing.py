"""Which options of a run-time choice are still possible on a path, as after `if hit is not None`.

No test is special. Each case of an operation rules out the other options, and a join keeps what all its paths
have ruled out. A bool or a tag that comes out of a join remembers what was ruled out on the paths that give
each of its values, so a later branch on it rules that out again.
"""

from collections.abc import Iterable, Sequence

from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.values.numbers import Number
from lowering.ir import ops
from lowering.ir.folding import made_by
from lowering.ir.nodes import Value

RuledOut = frozenset[tuple[Value, int]]
"""Tags, each with a value that it does not have."""


def narrowed(value: object, ruled_out: RuledOut) -> object:
    """`value`, without the options that are ruled out. If just one is left, it is that one."""
    if type(value) is not Choice or not ruled_out:
        return value
    tag = value.tag.raw_ir
    left = [at for at, label in enumerate(value.labels) if (tag, label) not in ruled_out]
    if len(left) == len(value.options):
        return value
    if len(left) <= 1:
        return value.options[left[0] if left else 0]  # with none left, no thread gets here
    return Choice(value.tag, [value.options[at] for at in left], [value.labels[at] for at in left])


def common(sets: Iterable[RuledOut]) -> RuledOut:
    first, *others = [*sets] or [frozenset()]
    return first.intersection(*others)


class Implications:
    """What is ruled out wherever a bool or a tag has a certain value."""

    def __init__(self) -> None:
        self._known: dict[tuple[Value, int], RuledOut] = {}

    def record(self, result: Value, paths: Sequence[tuple[int | None, RuledOut]]) -> None:
        """Each path gives `result` a constant, or None for any value."""
        for label in {label for label, _ in paths if label is not None} | {0, 1}:
            if implied := common(ruled_out for given, ruled_out in paths if given in (label, None)):
                self._known[result, label] = implied

    def of_condition(self, condition: Number, truth: bool) -> RuledOut:
        value = condition.raw_ir
        while made_by(value, ops.NOT):
            value, truth = value.args[0], not truth
        return self._known.get((value, truth), frozenset())

    def of_option(self, choice: Choice, position: int) -> RuledOut:
        tag, label = choice.tag.raw_ir, choice.labels[position]
        others = frozenset((tag, other) for other in choice.labels if other != label)
        return others | self._known.get((tag, label), frozenset())
