"""Bounds the 64-bit variables that only count: no thread lives long enough to overflow `count += 1`."""

from collections.abc import Sequence
from functools import cached_property

from lowering.analysis.intervals import Interval
from lowering.analysis.liveness import phi_inputs
from lowering.analysis.loops import strip_widening
from lowering.ir import ops
from lowering.ir.nodes import Const, Instr, Node, Value
from lowering.ir.types import I64

_MOST_ADDITIONS = 1 << 53  # a hundred days, at one in each nanosecond
_LARGEST_STEP = 1 << 8
_LARGEST_START = 1 << 61


class Counters:
    def __init__(self, body: Sequence[Node]) -> None:
        self._body = body

    @cached_property
    def _sources(self) -> dict[Value, list[Value]]:
        return phi_inputs(self._body)

    def limits(self, param: Value) -> Interval:
        """Those of its type, unless it starts small and only takes small steps."""
        start, step, pending, seen = 0, 0, [param], {param}
        while pending and param.type is I64:
            value = pending.pop()
            if stepped := _stepped(value):
                earlier, step = [stepped[0]], max(step, stepped[1])
            else:
                earlier = self._sources.get(value, [])
                start = start if earlier else max(start, _magnitude(value))
            pending += set(earlier) - seen
            seen.update(earlier)
        if param.type is not I64 or start > _LARGEST_START:
            return param.type.min, param.type.max
        return -start - step * _MOST_ADDITIONS, start + step * _MOST_ADDITIONS


def _stepped(value: Value) -> tuple[Value, int] | None:
    """What it adds a small number to, and how large that may be."""
    if isinstance(value, Instr) and value.op in (ops.ADD, ops.SUB):
        for earlier, step in (value.args, value.args[::-1]):
            if _magnitude(step) <= _LARGEST_STEP:
                return earlier, _magnitude(step)
    return None


def _magnitude(value: Value) -> int:
    value = strip_widening(value)
    return abs(int(value.value)) if isinstance(value, Const) else max(-value.type.min, value.type.max)
