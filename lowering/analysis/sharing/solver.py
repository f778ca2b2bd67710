"""Shows that linear constraints have no solution in integers.

It follows the Omega test (Pugh, 1991) as far as its real shadow: equalities are solved exactly, and
variables are eliminated from inequalities by Fourier and Motzkin's method, rounding on the way. Failing
to find a contradiction shows nothing.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

_MAX_INEQUALITIES = 300
_MAX_CASES = 150


@dataclass(frozen=True)
class LinearForm:
    """A constant, plus a multiple of each variable."""

    terms: Mapping[Hashable, int]
    constant: int = 0

    @staticmethod
    def of(variable: Hashable) -> LinearForm:
        return LinearForm({variable: 1})

    def __add__(self, other: LinearForm | int) -> LinearForm:
        if isinstance(other, int):
            return LinearForm(self.terms, self.constant + other)
        terms = dict(self.terms)
        for variable, factor in other.terms.items():
            if total := terms.get(variable, 0) + factor:
                terms[variable] = total
            else:
                del terms[variable]
        return LinearForm(terms, self.constant + other.constant)

    def __mul__(self, scale: int) -> LinearForm:
        return LinearForm(
            {x: factor * scale for x, factor in self.terms.items() if scale}, self.constant * scale
        )

    def __sub__(self, other: LinearForm | int) -> LinearForm:
        return self + other * -1

    def __le__(self, other: LinearForm | int) -> Constraint:
        return Constraint(self * -1 + other)

    def __ge__(self, other: LinearForm | int) -> Constraint:
        return Constraint(self - other)

    def __lt__(self, other: LinearForm | int) -> Constraint:
        return self + 1 <= other

    def __gt__(self, other: LinearForm | int) -> Constraint:
        return self - 1 >= other

    def equals(self, other: LinearForm | int) -> Constraint:
        return Constraint(self - other, is_equality=True)

    def replacing(self, variable: Hashable, value: LinearForm) -> LinearForm:
        if not (factor := self.terms.get(variable)):
            return self
        return (
            LinearForm({x: n for x, n in self.terms.items() if x != variable}, self.constant) + value * factor
        )


class Constraint(NamedTuple):
    """The form is at least zero, or exactly zero."""

    form: LinearForm
    is_equality: bool = False


class Either(NamedTuple):
    """All formulas of at least one case hold."""

    cases: Sequence[Sequence[Formula]]


Formula = Constraint | Either


def is_impossible(formulas: Sequence[Formula]) -> bool:
    """Cases are split in the order given, and only as long as no contradiction shows."""
    pending = [formulas]
    for _ in range(_MAX_CASES):
        if not pending:
            return True
        current = pending.pop()
        constraints = [formula for formula in current if isinstance(formula, Constraint)]
        if not _contradict(constraints):
            choices = [formula for formula in current if isinstance(formula, Either)]
            if not choices:
                return False
            pending += ([*constraints, *case, *choices[1:]] for case in choices[0].cases)
    return False


def _contradict(constraints: Sequence[Constraint]) -> bool:
    equalities = [form for form, is_equality in constraints if is_equality]
    inequalities = [form for form, is_equality in constraints if not is_equality]
    while len(inequalities) <= _MAX_INEQUALITIES:
        while equalities:
            if (solved := _solve(equalities.pop())) is None:
                return True
            for variable, value in solved:
                equalities = [form.replacing(variable, value) for form in equalities]
                inequalities = [form.replacing(variable, value) for form in inequalities]
        if (tightest := _tighten(inequalities)) is None:
            return True
        inequalities, equalities = tightest
        if not inequalities:
            return False
        inequalities = inequalities if equalities else _eliminate(inequalities)
    return False


def _solve(form: LinearForm) -> list[tuple[Hashable, LinearForm]] | None:
    """Substitutions that make it zero, to be applied in turn. None if no integers do."""
    divisor, steps = math.gcd(*form.terms.values()), []
    if form.constant % divisor if divisor else form.constant:
        return None
    while form.terms:
        variable = min(form.terms, key=lambda x: abs(form.terms[x]))
        factor, rest = form.terms[variable], form.replacing(variable, LinearForm({}))
        quotient = LinearForm(
            {x: n // factor for x, n in rest.terms.items() if n // factor}, rest.constant // factor
        )
        # As in Euclid's algorithm, a new variable leaves only the remainders of the other factors.
        value = quotient * -1 if abs(factor) == divisor else LinearForm.of(object()) - quotient
        steps.append((variable, value))
        form = form.replacing(variable, value)
    return steps


def _tighten(inequalities: Iterable[LinearForm]) -> tuple[list[LinearForm], list[LinearForm]] | None:
    """The strongest in each direction, and the equalities among them. None if two contradict."""
    best: dict[frozenset[tuple[Hashable, int]], LinearForm] = {}
    for form in inequalities:
        if not form.terms:
            if form.constant < 0:
                return None
            continue
        if (divisor := math.gcd(*form.terms.values())) > 1:
            form = LinearForm({x: n // divisor for x, n in form.terms.items()}, form.constant // divisor)
        key = frozenset(form.terms.items())
        if key not in best or form.constant < best[key].constant:
            best[key] = form
    equalities = []
    for form in best.values():
        if opposite := best.get(frozenset((x, -n) for x, n in form.terms.items())):
            if form.constant + opposite.constant < 0:
                return None
            equalities += [form] if form.constant + opposite.constant == 0 else []
    return list(best.values()), equalities


def _eliminate(inequalities: Sequence[LinearForm]) -> list[LinearForm]:
    """One variable, preferably with factors of 1 on one side, as that loses nothing."""
    counts: Counter[tuple[Hashable, bool]] = Counter()
    scaled: set[tuple[Hashable, bool]] = set()
    for form in inequalities:
        for variable, factor in form.terms.items():
            counts[variable, factor > 0] += 1
            scaled.update([(variable, factor > 0)] if abs(factor) > 1 else [])

    def cost(x: Hashable) -> tuple[bool, int]:
        return (x, True) in scaled and (x, False) in scaled, counts[x, True] * counts[x, False]

    variable = min(dict.fromkeys(x for x, _ in counts), key=cost)
    lower = [form for form in inequalities if form.terms.get(variable, 0) > 0]
    upper = [form for form in inequalities if form.terms.get(variable, 0) < 0]
    combined = [a * -b.terms[variable] + b * a.terms[variable] for a in lower for b in upper]
    return [*(form for form in inequalities if variable not in form.terms), *combined]
