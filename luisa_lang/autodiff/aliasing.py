"""Refuses a call whose result would show that a differentiated argument is a copy.

That takes a write, and a second name for what is written, as in `grad(f)(v, v)`.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.alias_analysis import Origin, Separation
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.places import HostPlace, KernelPlace
from bytecode_frontend.values.references import Reference
from lowering.analysis.effects import effects, is_write
from lowering.ir.builder import Builder
from lowering.ir.nodes import Call, Const, Function, Region, Space, Value
from lowering.ir.traversal import is_access, walk

runs_natively(__name__)

_changed: ContextVar[list[Any] | None] = ContextVar("changed", default=None)


def aliased() -> CompileError:
    return CompileError(
        "a function that is differentiated works on a copy of each argument, but this one changes an "
        "argument that it also reaches under another name",
        "Pass lc.copy(...) of it, or a new list, so that the two are separate objects.",
    )


class _RequiredSeparation(Separation):
    def error(self) -> CompileError:
        return aliased()


class _ByteRange(NamedTuple):
    """Some bytes of a region. Without an offset, they may be anywhere in it."""

    region: Region
    offset: Value | None = None
    start: int = 0
    size: int = 0

    def may_meet(self, other: _ByteRange) -> bool:
        if self.region is not other.region:
            if self.region.space is other.region.space is Space.GLOBAL:  # each launch compares the arrays
                evaluator().separations.append(
                    _RequiredSeparation((self.region, other.region), Origin("", "", None), None)
                )
            return False
        if self.offset is None or other.offset is None:
            return True
        gap = other.start - self.start
        if isinstance(self.offset, Const) and isinstance(other.offset, Const):
            gap += int(other.offset.value - self.offset.value)
        elif self.offset is not other.offset:
            return True
        return -other.size < gap < self.size


def _bytes_of(compound: Reference) -> _ByteRange | None:
    if isinstance(place := compound._place_, KernelPlace):
        return _ByteRange(place.region, place.offset, place.displacement, compound._size_)
    return _ByteRange(place.home) if place.home else None


def _accesses(function: Function) -> Iterator[tuple[_ByteRange, bool]]:
    """The bytes that each access or call may touch, and whether it writes them."""
    called = effects(function)
    for node in walk(function.body):
        if isinstance(node, Call):
            reads, writes = called[node.function].at(node)
            yield from ((_ByteRange(region), region in writes) for region in reads | writes)
        elif is_access(node):
            size = (node.args[-1] if is_write(node) else node).type.size
            yield _ByteRange(node.attr.region, node.args[0], node.attr.displacement, size), is_write(node)


def objects_in(tree: object) -> list[Any]:
    """The compounds and mutable containers, as often as each appears."""
    parts = pytrees.split(tree)
    own = [tree] if isinstance(tree, Reference) or (parts and not isinstance(tree, tuple)) else []
    return own + [item for child in (parts[1] if parts else ()) for item in objects_in(child)]


def is_shared(a: object, b: object) -> bool:
    """Whether a change to one of these objects may show in the other."""
    if not (isinstance(a, Reference) and isinstance(b, Reference)):
        return a is b
    if isinstance(p := a._place_, HostPlace) and isinstance(q := b._place_, HostPlace):
        return p.memory is q.memory and -b._size_ < q.offset - p.offset < a._size_
    first, second = _bytes_of(a), _bytes_of(b)
    return first is not None and second is not None and first.may_meet(second)


@contextmanager
def guarded(primals: object, copies: object, others: object, builder: Builder) -> Iterator[None]:
    """Check the call that is made in the block. `others` are the arguments that are not copied."""
    pairs, start = [*zip(objects_in(primals), objects_in(copies), strict=True)], len(builder.body)
    before = [pytrees.children(copy) for _, copy in pairs]
    yield
    accesses = [*_accesses(Function("", body=builder.body[start:]))]
    written = {where.region for where, is_store in accesses if is_store}
    for at, (original, copy) in enumerate(pairs):
        if isinstance(copy, Reference):
            is_changed, own = copy._place_.home in written, _bytes_of(original)
            if own and any((is_changed or is_store) and own.may_meet(where) for where, is_store in accesses):
                raise aliased()
        else:
            now = itertools.zip_longest(pytrees.children(copy), before[at], fillvalue=pairs)
            is_changed = any(itertools.starmap(operator.is_not, now))
        if is_changed:
            twins = [x for n, (x, _) in enumerate(pairs) if n != at] + objects_in(others)
            if any(is_shared(original, twin) for twin in twins):
                raise aliased()
            if (changed := _changed.get()) is not None:
                changed.append(original)


@contextmanager
def noting_changes(objects: Sequence[object]) -> Iterator[list[int]]:
    """Gives the positions of the objects that are changed in the block, or whose copies are."""
    found: list[int] = []
    changed: list[Any] = []
    token, start = _changed.set(changed), evaluator().tick()
    try:
        yield found
    finally:
        _changed.reset(token)
    for at, item in enumerate(objects):
        home = item._place_.home if isinstance(item, Reference) else None
        if (home and home.written_at > start) or any(is_shared(item, other) for other in changed):
            found.append(at)
