"""Which lists, dicts, iterators and objects a kernel may change, and where.

They exist only at compile time. So a change must happen on every path that can still see it.
"""

from collections.abc import Callable, Hashable, Iterator
from typing import TypeVar

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import twins
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.liveness import alive
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.ownership import Owned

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


def _noun(value: object) -> str:
    return "iterator" if isinstance(value, Iterator) else type(value).__name__


def require_changeable(value: object) -> Owned:
    state, name = evaluator(), _noun(value)
    owned = state.owned.get(id(value))
    if owned is None or owned.frozen:
        reason = owned.frozen if owned else "was made outside it"
        cause = f"a kernel cannot change {'an' if name[0] in 'aeiou' else 'a'} {name} that {reason}"
        raise CompileError(cause, "Change a copy that the kernel makes, or keep the data in a buffer.")
    twins.require_alone(owned, lambda: alive(state.paths.stacks, state.paths.state))
    return owned


def move_to_memory(origin: Hashable) -> Exception | None:
    return evaluator().restart_state.move_to_memory([origin])


def change(value: object, instead: Callable[[], Exception | None] | None = None) -> None:
    """Raise, now or at a later join, if `value` cannot change its shape here. `instead` may say why."""
    state, name, owned = evaluator(), _noun(value), require_changeable(value)
    site = state.builder.site

    def error() -> Exception:
        cause = f"this {name} is changed under a run-time branch or loop that it was made outside of"
        fix = "Its shape must be known at compile time. Give it all its keys first, or use an lc.Dict."
        if not isinstance(value, list | dict | set | Iterator):
            fix = "Give it all its attributes before the branch or loop."
        return (instead and instead()) or move_to_memory(owned.origin) or CompileError(cause, fix, site)

    if state.paths.arms and owned.born < state.paths.arms[-1]:
        raise error()
    for exit in state.paths.exits:
        if exit.arrivals and owned.born < exit.arrivals[-1].tick:
            exit.changed.append((value, state.tick(), error))
    while owned.fields:  # its items may move
        state.paths.forget(owned.fields.popitem()[1])
    for source in owned.sources:
        change(source)
