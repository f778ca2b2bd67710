"""Checks that no change can tell a joined object from those that it is a copy of.

Where paths join, a name that holds different objects of one shape gets a copy. An object and its twins may be
one object in CPython, so it can be changed only while the kernel can reach none of the others.
"""

from collections import Counter
from collections.abc import Callable, Sequence

from bytecode_frontend.errors import CompileError
from bytecode_frontend.values.context import current
from bytecode_frontend.values.ownership import Owned, Twins
from lowering.ir.nodes import Site


def link(copied: Sequence[tuple[object, Twins]], is_repeat: bool) -> None:
    """`is_repeat` says that the copies go to a loop's next pass, whose changes have already been seen."""
    context = current()
    sources = [context.owned.get(id(source)) for source, _ in copied]
    times = Counter(_group(owned) for owned in sources if owned)
    is_shared = [not x or x.born < context.parted or times[_group(x)] > 1 for x in sources]
    for (source, group), owned, may_be_seen in zip(copied, sources, is_shared, strict=True):
        reason = owned.frozen if owned else "may have been made outside it"
        if is_repeat and (may_be_seen or reason) and (change := _last_change(group))[0] > context.parted:
            raise _error(source, change[1])
        group.add(owned or Owned(source, 0, reason))


def require_alone(owned: Owned, find_alive: Callable[[], set[int]]) -> None:
    """Raise unless this object can be changed now."""
    if owned.twins is None:
        return
    others, site = [x for x in owned.twins.members if x is not owned], current().builder.site
    if reason := next((x.frozen for x in others if x.frozen), ""):
        cause = f"a kernel cannot change this {type(owned.value).__name__}, which {reason}"
        raise CompileError(
            cause, "Change a copy, made with copy.copy(...), and store it back if it came from a list."
        )
    if not find_alive().isdisjoint(id(x.value) for x in others):
        raise _error(owned.value, site)
    owned.change = current().tick(), site


def _group(owned: Owned) -> int:
    return id(owned.twins.root if owned.twins else owned)


def _last_change(group: Twins) -> tuple[int, Site | None]:
    return max((x.change for x in group.members), key=lambda change: change[0], default=(0, None))


def _error(value: object, site: Site | None) -> CompileError:
    name = type(value).__name__
    cause = f"this {name} has passed a run-time choice, and another name may still refer to the same {name}"
    fix = (
        "To change the original, do that in each arm of an `if`. Otherwise make a new one instead of "
        "changing it, or choose copies made with copy.copy(...)."
    )
    return CompileError(cause, fix, site)
