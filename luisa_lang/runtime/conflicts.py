"""Which arrays of a launch may share memory, and the words for a conflict between its threads."""

import itertools
from collections.abc import Sequence

from bytecode_frontend.errors import CompileError, file_and_line
from lowering.analysis.sharing.updates import Obstacle, Update
from lowering.analysis.sharing.verdicts import Conflict, Habit, Overlaps
from lowering.ir import ops
from lowering.ir.nodes import Function, Input, Region, Space
from lowering.passes.atomics import with_atomics
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.launch_facts import Placed
from luisa_lang.runtime.spans import overlaps
from luisa_lang.types.layout import size_of

_OBSTACLES = {
    Obstacle.WAITS: (
        "other threads may update this element while this one waits for them, within its update",
        "Compute the operand first, on a line of its own.",
    ),
    Obstacle.MIXES: (
        "others may update this element too, and a product that mixes its components cannot be atomic",
        "If no two use one element, index lc.owned(array). Otherwise use a serial loop.",
    ),
}


def overlaps_among(inputs: Sequence[Input | Region], arrays: Sequence[Placed]) -> Overlaps:
    placed = [
        (region, array) for at, array in arrays if isinstance(region := inputs[at], Region) and array.span
    ]
    found = {(region, region, 0) for region, array in placed if not is_spread(array)}
    for _, members in overlaps(placed, lambda item: item[1].span):
        found.update((a, b, y.words[0] - x.words[0]) for (a, x), (b, y) in itertools.combinations(members, 2))
    return frozenset(found)


def is_spread(array: Buffer[object]) -> bool:
    """Whether different indices surely give different elements."""
    reach = size_of(array.element)
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < reach:
            return False
        reach += stride * (length - 1)
    return True


def _subject(conflict: Conflict) -> str:
    written, other = (use.region.name for use in conflict.pair[:2])
    overlap = f" (which overlaps `{other}`)" if written != other else ""
    return f"`{written}`{overlap}" if written else "a shared array"


def _other_line(conflict: Conflict) -> str:
    write, other = (use.node for use in conflict.pair[:2])
    verb = "read" if other.op is ops.LOAD else "also written"
    return f"It is {verb} at {file_and_line(other.site)}." if other.site and other is not write else ""


def refusal(conflict: Conflict, is_loop: bool) -> CompileError:
    subject, is_read = _subject(conflict), conflict.pair.second.node.op is ops.LOAD
    if conflict.habit is Habit.BEST:
        cause = f"threads may share this element of {subject}, and one could then overwrite a better number"
        fix = "Write a[k] = max(a[k], x) or min, which is atomic, or if none is shared use lc.owned(array)."
    elif conflict.habit is Habit.BRANCHES:
        cause = f"threads may share this element of {subject}, and a sum through a branch is not atomic"
        fix = "Choose the addend, as in a[k] += x if c else y, or if none is shared use lc.owned(array)."
    elif conflict.habit:
        cause = f"threads may share this counter in {subject}, and would then read the same number from it"
        fix = "Take it with slot = lc.atomic_add(array, index, 1), or if none is shared use lc.owned(array)."
    elif is_loop:
        cause = f"several iterations of this parallel loop write one element of {subject}"
        fix = "Use `range`, or give each iteration its own element, or make the array inside the loop."
        if is_read:
            cause = f"an iteration of this parallel loop reads an element of {subject} that another writes"
            fix = "Use `range`, or write to a second array, or make the array inside the loop."
    else:
        assert conflict.meeting is not None
        writer, other = conflict.meeting.threads
        cause = f"threads {writer} and {other} both write one element of {subject}"
        fix = "Give each thread its own element, or let one thread store, or combine with += or an atomic."
        if is_read:
            cause = f"thread {other} reads an element of {subject} that thread {writer} writes"
            fix = "Write to a second array, or in a second kernel, or use an atomic such as lc.atomic_max."
        if is_read and conflict.pair.first.region.space is Space.SHARED:
            fix = "Put lc.sync_block() between the two, or give each thread its own element."
    return CompileError(cause, fix, conflict.pair.first.node.site, _other_line(conflict))


def made_atomic(entry: Function, updates: Sequence[Update]) -> Function:
    for update in updates:
        if update.obstacle:
            raise CompileError(*_OBSTACLES[update.obstacle], update.store.site)
    return with_atomics(entry, updates)


def doubt(conflict: Conflict) -> str:
    """Why a parallel loop runs serially."""
    subject = _subject(conflict)
    reason = f"depending on the data, an iteration may write an element of {subject} that another uses"
    if conflict.meeting is None and not conflict.habit:
        reason = f"the compiler cannot tell whether its iterations keep to their own elements of {subject}"
    name = conflict.pair.first.region.name
    return (
        f"this parallel loop runs serially: {reason}. If they do not meet, index lc.owned({name}) in the loop"
    )
