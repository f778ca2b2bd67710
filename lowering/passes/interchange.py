"""Exchanges x with another axis of the dispatch, as a loop interchange does."""

from lowering.ir.module import SIZE, THREAD
from lowering.ir.nodes import Function
from lowering.ir.rewriter import Rewriter


class InterchangeAxes(Rewriter):
    """The result must be launched with its size interchanged too. See `Facts.lane_axis`."""

    def __init__(self, function: Function, axis: int) -> None:
        super().__init__(function)
        for inputs in (THREAD, SIZE):
            self.values.update({inputs[0]: inputs[axis], inputs[axis]: inputs[0]})
