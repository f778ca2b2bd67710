"""Variables, what they are bound to, and the values that only a join of paths can produce."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bytecode_frontend.errors import CompileError
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import select
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.kinds import AnyNumber, Numeric, i32
from bytecode_frontend.values.numbers import Number
from bytecode_frontend.values.text import hide_placeholders, noun, placeholder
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
    outlives_call: bool = False  # as a cell or a field may


@dataclass(eq=False)
class Field(Variable):
    """An attribute or item of one of the kernel's own objects. The object shows the current path's value."""

    owner: Any = None
    key: Any = None

    def show(self, value: object) -> None:
        if isinstance(self.owner, list | dict):
            self.owner[self.key] = value
        else:
            object.__setattr__(self.owner, self.key, value)


class HasCells:
    """What a join knows of a `Closure`."""

    cells: tuple[object, ...]

    def is_made_after(self, tick: int) -> bool:
        return any(isinstance(cell, Variable) and cell.born > tick for cell in self.cells)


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
    """A union: one of some options, as a run-time tag says. An operation on it is compiled for each."""

    def __init__(self, tag: AnyNumber, options: list[object], labels: Sequence[int] = ()) -> None:
        self.tag, self.options = tag, options
        self.labels = labels or range(len(options))
        """The tag's value for each option."""

    @property
    def index(self) -> AnyNumber:
        """The position of the option that it is."""
        if self.labels == range(len(self.options)):
            return self.tag
        position: Numeric = i32(0)
        for at, label in enumerate(self.labels[1:], start=1):
            position = select(self.tag == label, i32(at), position)
        return position

    def describe(self) -> str:
        nouns = dict.fromkeys(map(noun, self.options))
        return f"{' or '.join(nouns)} that is chosen at run time"

    def _text(self, show: Callable[[Any], str]) -> str:
        texts, index = tuple(map(show, self.options)), self.index
        if any(hide_placeholders(text) is not text for text in texts):
            raise CompileError(f"this cannot format {self.describe()}", "Format that value on its own first.")
        return placeholder(MessageField(index.ir.type, "", texts), lambda: index.ir)

    def __format__(self, spec: str) -> str:  # type: ignore[override]
        return self._text(lambda option: format(option, spec))

    def __str__(self) -> str:
        return self._text(str)

    def __repr__(self) -> str:
        return self._text(repr)
