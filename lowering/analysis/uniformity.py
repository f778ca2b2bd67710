"""How values and control differ between the lanes of a gang."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

from lowering.ir import ops
from lowering.ir.folding import made_by
from lowering.ir.module import LANE, WARP_SIZE
from lowering.ir.nodes import Block, Call, Const, Function, If, Input, Instr, Jump, Loop, Node, Space, Value
from lowering.ir.traversal import phis
from lowering.ir.types import I32, Scalar

Stride = int | None
"""By how much a value grows from one active lane to the next: 0 if it is uniform, None if it varies."""

UniformityAnalysis = Callable[[Function, tuple[Stride, ...]], "Uniformity"]

MAX_EXACT_STRIDE = 1 << 16


def uniformity_analysis(inputs: Mapping[Value, Stride]) -> UniformityAnalysis:
    """Given the inputs that differ between lanes. With none, there is only one lane."""

    @functools.cache
    def analyse(function: Function, params: tuple[Stride, ...]) -> Uniformity:
        return Uniformity(function, params, analyse, inputs)

    return analyse


def in_each_lane(value: Value, depth: int = 8) -> list[Scalar] | None:
    """The value in each lane of a warp, if it is a short formula of the lane alone."""
    if value is LANE or isinstance(value, Const):
        return [value.value] * WARP_SIZE if isinstance(value, Const) else list(range(WARP_SIZE))
    if not (depth and isinstance(value, Instr) and (value.op.compute or value.op is ops.CONVERT)):
        return None
    columns = [column for arg in value.args if (column := in_each_lane(arg, depth - 1))]
    if len(columns) < len(value.args):
        return None
    compute = (
        value.type.convert
        if value.op is ops.CONVERT
        else functools.partial(value.op.evaluate, value.args[0].type)
    )
    return list(map(compute, *columns))


class Uniformity:
    def __init__(
        self,
        function: Function,
        params: Sequence[Stride],
        analyse: UniformityAnalysis,
        inputs: Mapping[Value, Stride],
    ) -> None:
        self.divergent: set[Block] = set()
        """Blocks whose end different lanes may reach at different times, and wait at."""
        self.thinned: set[Node] = set()
        """Nodes that some lanes may leave for an outer block while others go on."""
        self.function = function
        self._analyse = analyse
        self._strides: dict[Value, Stride] = {**inputs, **dict(zip(function.params, params, strict=True))}
        self._arrivals: dict[Block, Jump] = {}
        self._changed = bool(inputs)
        while self._changed:
            self._changed = False
            self._body(function.body, [])

    def stride(self, value: Value) -> Stride:
        return self._strides.get(value, 0)

    def callee(self, call: Call) -> Uniformity:
        """Each function has a version for each pattern of uniform arguments."""
        return self._analyse(call.function, tuple(0 if self.stride(arg) == 0 else None for arg in call.args))

    def _set(self, value: Value, stride: Stride) -> None:
        if value not in self._strides:
            self._strides[value] = stride
        elif self._strides[value] not in (stride, None):
            self._strides[value] = None
            self._changed = True

    def _body(self, body: Sequence[Node], enclosing: list[Block | Loop | If]) -> None:
        for node in body:
            if isinstance(node, Instr):
                self._set(node, self._instr(node))
            elif isinstance(node, Jump):
                self._jump(node, enclosing)
            elif isinstance(node, Call):
                callee = self.callee(node)
                for result, returned in zip(node.results, node.function.results, strict=True):
                    self._set(result, callee.stride(returned))
            else:
                if isinstance(node, Loop):
                    self._pass(node, node.args, together=True)
                self._body(node.body, [*enclosing, node])

    def _jump(self, jump: Jump, enclosing: list[Block | Loop | If]) -> None:
        target, splits, in_loop = jump.target, False, False
        for node in reversed(enclosing):
            if node is target:
                break
            splits |= self.stride(node.condition) != 0 if isinstance(node, If) else node in self.divergent
            in_loop |= isinstance(node, Loop)
            if splits:
                self.thinned.add(node)
        together = True
        if isinstance(target, Block):
            if splits and target not in self.divergent:
                self.divergent.add(target)
                self._changed = True
            is_first = self._arrivals.setdefault(target, jump) is jump
            together = target not in self.divergent or (is_first and not in_loop)
        self._pass(target, jump.args, together)

    def _pass(self, target: Block | Loop, args: Sequence[Value], together: bool) -> None:
        for param, arg in zip(phis(target), args, strict=True):
            self._set(param, self.stride(arg) if together else None)

    def _instr(self, node: Instr) -> Stride:
        if node.op is ops.ATOMIC or (node.op is ops.LOAD and node.attr.region.space is Space.LOCAL):
            return None
        if node.op is ops.ANY:
            return 0
        if node.op is ops.VALID:
            return self.stride(node.args[0])
        if node.op.effect is ops.Effect.CONVERGENT:  # a warp agrees on a ballot, but a block need not
            is_shared = node.op is ops.BALLOT or (node.op is ops.SHUFFLE and self.stride(node.args[1]) == 0)
            return 0 if node.op is ops.HEAD_COUNT or (is_shared and self.stride(LANE) == 1) else None
        strides = [stride for arg in node.args if (stride := self.stride(arg)) is not None]
        if len(strides) < len(node.args):
            return None
        if not any(strides):
            return 0
        return self._linear(node, strides) if node.type.is_integer else None

    @staticmethod
    def _linear(node: Instr, strides: list[int]) -> Stride:
        """Strides hold modulo the type's width, so only widening needs care."""
        op, source = node.op, node.args[0]
        if op in (ops.ADD, ops.SUB):
            return strides[0] + strides[1] if op is ops.ADD else strides[0] - strides[1]
        if op is ops.MUL:
            factors = [arg.value for arg in node.args if isinstance(arg, Const)]
            return node.type.convert(sum(strides) * factors[0]) if factors else None
        if op is ops.CONVERT and node.type.bits <= source.type.bits:
            return strides[0]
        # Counting back from an active lane's value to lane 0 cannot wrap, unless that is very negative.
        cannot_wrap = isinstance(source, Input) or made_by(source, ops.VALID) or node.attr is ops.FAR_FROM_MIN
        if op is ops.CONVERT and source.type is I32 and cannot_wrap and 0 < strides[0] < MAX_EXACT_STRIDE:
            return strides[0]
        return None
