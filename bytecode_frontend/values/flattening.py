"""The one way to take a value apart and to put it together again.

Arguments, guards, joins and calls of `@lc.func` all go through `flatten`. Each of them only has to decide
what becomes of the leaves: numbers, compounds, places, the host's arrays, and compile-time objects.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from bytecode_frontend.values import pytrees


class Composite:
    """A value that consists of a compile-time description and of parts, such as arrays and numbers."""

    __slots__ = ()
    _needs_launch_: ClassVar[bool] = False
    """Whether only an `@lc.kernel` can take it. Its parts must then all be buffers."""

    def _flatten_(self) -> tuple[object, Sequence[object]]:
        """A hashable description, for which code is compiled, and the parts, which are passed."""
        raise NotImplementedError

    def _rebuild_(self, parts: list[Any]) -> object:
        """A value with this one's description and the given parts."""
        raise NotImplementedError


class Flattened(NamedTuple):
    structure: object
    """It is equal for two values if the same compiled code serves both, whatever their parts are."""
    parts: Sequence[Any]
    rebuild: Callable[[list[Any]], Any]

    def labels(self, whole: str) -> list[str]:
        """What messages call the parts. Those of a composite are not the user's, so they go by its name."""
        if isinstance(self.structure, pytrees.TreeDef):
            return self.structure.labels(whole)
        return [whole] * len(self.parts)


def flatten(value: object) -> Flattened | None:
    """One level of a container or a composite. None for a leaf."""
    if isinstance(value, Composite):
        description, parts = value._flatten_()
        return Flattened((type(value), description, len(parts)), parts, value._rebuild_)
    split = pytrees.split(value)
    return split and Flattened(split[0], split[1], split[0].build)
