"""Which lists, dicts, iterators and objects a kernel may change, and where.

They exist only at compile time. So a change must happen on every path that can still see it.
"""

from collections.abc import Callable, Iterator
from typing import TypeVar

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.values import pytrees

T = TypeVar("T")


def adopt_result(value: T, operands: object) -> T:
    """The result of native code is new, unless it was among its operands."""
    if isinstance(value, list | dict | set | Iterator) and id(value) not in evaluator().owned:
        parts = list(pytrees.reachable(operands))
        if not any(value is part for part in parts):
            owned = evaluator().owned[id(pytrees.adopt(value))]
            if isinstance(value, Iterator):
                owned.sources = tuple(part for part in parts if isinstance(part, Iterator))
    return value


def change(value: object, instead: Callable[[], Exception] | None = None) -> None:
    """Raise, now or at a later join, if `value` cannot be changed here. `instead` gives another error."""
    state, name = evaluator(), "iterator" if isinstance(value, Iterator) else type(value).__name__
    owned, site = state.owned.get(id(value)), state.builder.site
    if owned is None or owned.frozen:
        reason = owned.frozen if owned else "was made outside it"
        cause = f"a kernel cannot change {'an' if name[0] in 'aeiou' else 'a'} {name} that {reason}"
        raise CompileError(cause, "Change a copy that the kernel makes, or keep the data in a buffer.")

    def error() -> Exception:
        cause = f"this {name} is changed under a run-time branch or loop that it was made outside of"
        fix = "Its shape must be known at compile time. Use variables, an @lc.struct or an lc.Array."
        if not isinstance(value, list | dict | set | Iterator):
            fix = f"Its attributes exist only at compile time. Make {name} an @lc.struct."
        return instead() if instead else CompileError(cause, fix, site)

    if state.paths.arms and owned.born < state.paths.arms[-1]:
        raise error()
    for exit in state.paths.exits:
        if exit.arrivals and owned.born < exit.arrivals[-1].tick:
            exit.changed.append((value, error))
    for source in owned.sources:
        change(source)
