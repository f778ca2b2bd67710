"""Exceptions that leave a recursive call. No jump can do that, so the call returns one as a status value."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from bytecode_frontend.evaluation import natives
from bytecode_frontend.evaluation.exceptions import ActiveHandler
from bytecode_frontend.evaluation.paths import PathEnded, Paths
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.values import pytrees, text
from bytecode_frontend.values.context import current
from bytecode_frontend.values.kinds import TYPED
from bytecode_frontend.values.numbers import Number
from lowering.ir.nodes import MessageField, Site


class _Escape(tuple[Any, ...]):
    """The run-time values in one exception. Each `raise` has a subclass, and so a case of the result."""

    _fields = ()  # so that it is a pytree
    error: type[BaseException]
    site: Site | None
    layout: Any  # the exception's arguments and attributes, with a `_Part` or `_Message` for what is returned


class _Part(int):
    """A position in an `_Escape`."""


class _Message(tuple[str | _Part | tuple[MessageField, _Part], ...]):
    """The pieces of a text."""


class Escapes:
    def __init__(self) -> None:
        self._classes: dict[object, type[_Escape]] = {}

    def returned(self, paths: Paths, evaluate: Callable[[], object]) -> object:
        """What `evaluate` gives, or else what it raises."""
        context, exit = current(), paths.open()
        context.handler = ActiveHandler(exit, lambda error: [self._packed(error)], context.builder)
        with suppress(PathEnded):
            paths.leave(exit, [evaluate()])
        context.handler = None
        return paths.land(exit)[0]

    def raised(self, paths: Paths, result: object) -> object:
        """The call's own result. An exception is raised again here."""
        return paths.split(result, _raise_again) if isinstance(result, Choice) else _raise_again(result)

    def _packed(self, error: BaseException) -> _Escape:
        parts: list[object] = []

        def part(value: object) -> _Part:
            parts.append(value)
            return _Part(len(parts) - 1)

        def piece(given: Any) -> Any:
            if isinstance(given, tuple):
                return given[0], part(Number(given[1], TYPED.get(given[1].type, bool)))
            return given if isinstance(given, str) else part(given)

        def leaf(value: object) -> object:
            if isinstance(value, text.Text):
                return _Message(map(piece, value.pieces()))
            return part(value) if natives.is_symbolic(value) else value

        layout, site = pytrees.map_leaves(leaf, (error.args, vars(error))), current().raised_at[id(error)][1]
        members = {"error": type(error), "site": site, "layout": layout}
        key = (type(error), site, repr(layout))
        return self._classes.setdefault(key, type(type(error).__name__, (_Escape,), members))(parts)


def _raise_again(result: object) -> object:
    if not isinstance(result, _Escape):
        return result

    def piece(given: Any) -> str:
        if isinstance(given, tuple):
            return text.placeholder(given[0], lambda: result[given[1]].ir)
        return given if isinstance(given, str) else str(result[given])

    def leaf(value: object) -> object:
        if isinstance(value, _Message):
            return text.Text("".join(map(piece, value)))
        return result[value] if isinstance(value, _Part) else value

    error, builder = result.error.__new__(result.error), current().builder
    error.args, attributes = pytrees.map_leaves(leaf, result.layout)
    vars(error).update(attributes)
    site, builder.site = builder.site, result.site
    text.emit_fault(error)
    builder.site = site
    raise PathEnded
