"""Whose rules a function's code follows."""

from collections.abc import Callable, Mapping
from typing import Any

from bytecode_frontend.decoding.structure import SourceLoop
from bytecode_frontend.values.join_shape import Shape
from bytecode_frontend.values.kinds import Kind, promote


class Dialect:
    """The language's own. A layer above adds others, such as NumPy's, which callees inherit."""

    if_unbound = ""
    """As `Variable.if_unbound`, for any variable."""

    follows_python = True
    """See `Context.follows_python`."""

    frame_class: Any = None
    """A subclass of `Frame` that evaluates its functions."""

    list_in_memory: Any = None
    """Makes the list that takes the place of one whose length changes at run time. See `local_lists`."""

    def load_attribute(self, value: object, name: str) -> Any:
        """NotImplemented leaves it to the usual rules."""
        return NotImplemented

    def truth(self, value: object) -> Any:
        """Likewise."""
        return NotImplemented

    def cast_name(self, type_name: str) -> str:
        return f"lc.{type_name}"

    def promote(self, a: Kind, b: Kind) -> Kind:
        """The kind of a run-time choice."""
        return promote(a, b)

    def shape_for(self, value: object) -> Shape | None:
        """How `value` crosses a join, if not as usual."""
        return None

    def operate(self, name: str, *operands: object) -> Any:
        """An operator, named as in the `operator` module. NotImplemented leaves it to the usual rules."""
        return NotImplemented

    def call(self, function: object, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
        """Likewise, a call."""
        return NotImplemented

    def on_assignment(self, value: object) -> Any:
        """`value`, as a variable takes it."""
        return value

    def review(self, loop: SourceLoop, carried: Mapping[str, tuple[object, Shape]]) -> None:
        """Look at what a run-time loop has turned out to carry, and at the values that it started from."""


LANGUAGE = Dialect()

foreign_calls: list[Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]] = []
"""As `Dialect.call`, in every dialect, for the functions of other compilers."""
