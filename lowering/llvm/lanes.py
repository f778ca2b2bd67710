"""How values and control differ between the lanes of a gang."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lowering.ir import ops
from lowering.ir.folding import made_by
from lowering.ir.nodes import THREAD, Block, Call, Const, Function, If, Instr, Jump, Loop, Node, Space, Value
from lowering.ir.rewriter import received
from lowering.ir.types import I32

Stride = int | None
"""By how much a value grows from one active lane to the next: 0 if it is uniform, None if it varies."""

_MAX_EXACT_STRIDE = 1 << 16


class Lanes:
    def __init__(
        self,
        function: Function,
        params: Sequence[Stride],
        analyse: Callable[[Function, tuple[Stride, ...]], Lanes],
        is_scalar: bool,
    ) -> None:
        self.divergent: set[Block] = set()
        """Blocks whose end different lanes may reach at different times, and wait at."""
        self.thinned: set[Node] = set()
        """Nodes that some lanes may leave for an outer block while others go on."""
        self.function = function
        self._analyse = analyse
        self._is_scalar = is_scalar
        self._strides: dict[Value, Stride] = dict(zip(function.params, params, strict=True))
        self._arrivals: dict[Block, Jump] = {}
        self._changed = not is_scalar
        while self._changed:
            self._changed = False
            self._body(function.body, [])

    def stride(self, value: Value) -> Stride:
        if self._is_scalar:
            return 0
        return 1 if value is THREAD[0] else self._strides.get(value, 0)

    def callee(self, call: Call) -> Lanes:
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
        for param, arg in zip(received(target), args, strict=True):
            self._set(param, self.stride(arg) if together else None)

    def _instr(self, node: Instr) -> Stride:
        if node.op is ops.ATOMIC or (node.op is ops.LOAD and node.attr.region.space is Space.LOCAL):
            return None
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
        if op is ops.VALID or (op is ops.CONVERT and node.type.bits <= source.type.bits):
            return strides[0]
        # Counting back from an active lane's non-negative value to lane 0 cannot wrap.
        is_non_negative = source is THREAD[0] or made_by(source, ops.VALID)
        if (
            op is ops.CONVERT
            and source.type is I32
            and is_non_negative
            and 0 < strides[0] < _MAX_EXACT_STRIDE
        ):
            return strides[0]
        return None
