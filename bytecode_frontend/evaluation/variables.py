"""Variables, what they are bound to, and the values that only a join of paths can produce."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.kinds import AnyNumber
from bytecode_frontend.values.numbers import Number
from bytecode_frontend.values.text import placeholder
from lowering.ir.nodes import MessageField, Site

runs_natively(__name__)

UNBOUND = type("Unbound", (), {})()


class Binding(NamedTuple):
    value: Any
    site: Site | None = None  # of the expression that gave the value
    tick: int = 0
    previous: Binding | None = None

    def follows(self, other: Binding) -> bool:
        """Whether this path had `other` before."""
        earlier = self.previous
        while earlier is not None and earlier.tick > other.tick:
            earlier = earlier.previous
        return earlier is other


_NOTHING = Binding(UNBOUND)


@dataclass(eq=False)
class Variable:
    """A local or a closure cell, in one call."""

    name: str
    born: int
    is_read: bool = True
    if_unbound: str = ""  # the fault's text, if it may be read where only some paths have assigned it
    resting: Binding = _NOTHING  # what it holds when the state does not say


State = dict[Variable, Binding]


def binding_in(state: State, variable: Variable) -> Binding:
    return state.get(variable, variable.resting)


@dataclass(eq=False)
class PartlyBound:
    is_bound: Number
    value: Any
    is_bound_by_any_pass: bool = False  # of the loop that is carrying it


@dataclass(eq=False)
class Unjoinable:
    """Values that cannot be joined. That is an error only if the name is read."""

    error: Callable[[str], Exception]  # given the name, as a message would show it


class Choice(Symbolic):
    """One of some compile-time objects. An operation on it is compiled for each."""

    def __init__(self, index: AnyNumber, options: list[object]) -> None:
        self.index, self.options = index, options

    def describe(self) -> str:
        return f"a {type(self.options[0]).__name__} that is chosen at run time"

    def _text(self, show: Callable[[Any], str]) -> str:
        return placeholder(
            MessageField(self.index.ir.type, "", tuple(map(show, self.options))), lambda: self.index.ir
        )

    def __format__(self, spec: str) -> str:  # type: ignore[override]
        return self._text(lambda option: format(option, spec))

    def __str__(self) -> str:
        return self._text(str)

    def __repr__(self) -> str:
        return self._text(repr)
