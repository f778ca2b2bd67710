"""Guesses the stride of a value that is linear except at edges, as a clamped or wrapped index is."""

import functools

from lowering.analysis.liveness import phi_inputs
from lowering.analysis.uniformity import Stride, Uniformity
from lowering.ir import ops
from lowering.ir.nodes import Const, Instr, Value

_MAX_DEPTH = 24
_LIKE_THE_FIRST = (ops.VALID, ops.CONVERT, ops.REM, ops.ABS)


class LikelyStrides:
    def __init__(self, lanes: Uniformity) -> None:
        self._lanes, self._sources = lanes, phi_inputs(lanes.function.body)
        self.stride = functools.cache(self._guess)

    def _guess(self, value: Value, depth: int = _MAX_DEPTH) -> Stride:
        if (known := self._lanes.stride(value)) is not None or not (depth and value.type.is_integer):
            return known
        if not isinstance(value, Instr):
            return self._of_a_choice(self._sources.get(value, []), depth)
        op, args = value.op, list(value.args)
        if op in (ops.MIN, ops.MAX, ops.SELECT):
            return self._of_a_choice(args[-2:], depth)
        if not (op.domain or op is ops.CONVERT) or (first := self.stride(args[0], depth - 1)) is None:
            return None
        if op in _LIKE_THE_FIRST or (second := self.stride(args[-1], depth - 1)) is None:
            return first if op in _LIKE_THE_FIRST else None
        if op in (ops.ADD, ops.SUB):
            return first + second if op is ops.ADD else first - second
        if op is ops.MUL and (factors := [arg.value for arg in args if isinstance(arg, Const)]):
            return int((first + second) * factors[0])
        if op is ops.AND and isinstance(args[1], Const):
            return first
        return 0 if not second and (not first or op in (ops.QUOT, ops.SHR)) else None

    def _of_a_choice(self, options: list[Value], depth: int) -> Stride:
        strides = [stride for option in options if (stride := self.stride(option, depth - 1)) is not None]
        return max(strides) if strides and len(strides) == len(options) else None
