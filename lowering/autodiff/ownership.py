"""Finds the arrays of which each thread uses only its own part, as in `x[i]` or `image[y, x, channel]`."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from lowering.analysis.loops import strip_widening
from lowering.ir import ops
from lowering.ir.folding import made_by
from lowering.ir.module import THREAD
from lowering.ir.nodes import Const, Function, Region, Value
from lowering.ir.traversal import is_access, walk


def owned_axes(function: Function) -> dict[Region, set[int]]:
    """The axes of the dispatch along which threads use different elements, unless a stride is 0."""
    patterns = defaultdict(set)
    for node in walk(function.body):
        if is_access(node):
            patterns[node.attr.region].add(_pattern(node.args[0]))
    return {
        region: {axis for axis, _ in found.pop()} if len(found) == 1 else set()
        for region, found in patterns.items()
    }


def _pattern(offset: Value) -> frozenset[tuple[int, Hashable]]:
    """Each axis that is an index, with that index's stride. No other term may have that stride."""
    owned, others = set(), list[Hashable]()
    for term in _terms(offset):
        if not made_by(term, ops.MUL):
            if isinstance(term, Const):
                continue
            return frozenset()
        index, stride = map(strip_widening, term.args)
        index = strip_widening(index.args[0]) if made_by(index, ops.VALID) else index
        key = stride.value if isinstance(stride, Const) else stride
        if index in THREAD and made_by(strip_widening(term.args[0]), ops.VALID):
            owned.add((THREAD.index(index), key))
        others.append(key)
    return frozenset((axis, key) for axis, key in owned if others.count(key) == 1)


def _terms(offset: Value) -> Iterator[Value]:
    if made_by(offset := strip_widening(offset), ops.ADD):
        for arg in offset.args:
            yield from _terms(arg)
    else:
        yield offset
