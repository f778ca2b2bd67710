"""Gets a pullback from the mode that suits the function."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.autodiff.activity import is_own
from lowering.autodiff.checkpoints import HISTORY
from lowering.autodiff.forward import with_tangents
from lowering.autodiff.reverse import with_pullback
from lowering.autodiff.rules import times
from lowering.ir import ops
from lowering.ir.builder import Builder
from lowering.ir.nodes import Access, Call, Const, Function, Instr, Value
from lowering.ir.terms import Term
from lowering.ir.traversal import walk
from lowering.ir.types import I32

_MAX_COLUMNS = 32


def with_gradient(function: Function, inputs: Sequence[Value]) -> Function:
    """As `with_pullback`.

    Forward mode keeps no history. So it is better for one input, and for a function that is itself a gradient
    through loops, whose whole history would be part of each state that reverse mode keeps.
    """
    nodes = list(walk(function.body))
    instrs = [node for node in nodes if isinstance(node, Instr)]
    regions = {node.attr.region for node in instrs if node.op is ops.STORE and isinstance(node.attr, Access)}
    if len(inputs) == 1 and not any(
        isinstance(node, Call) for node in nodes
    ):  # a custom rule need not be linear
        return _by_columns(function, inputs)
    can_repeat = all(is_own(x, function) for x in regions) and not any(x.op is ops.PRINT for x in instrs)
    is_gradient = any(region.name == HISTORY for region in regions)
    return (_by_columns if can_repeat and is_gradient and 0 < len(inputs) <= _MAX_COLUMNS else with_pullback)(
        function, inputs
    )


def _by_columns(function: Function, inputs: Sequence[Value]) -> Function:
    builder, forward, count = Builder(), with_tangents(function, inputs), len(function.results)
    cotangents = [Value(result.type) for result in function.results if result.type.is_float]

    def one(column: Term, adjoints: Sequence[Value]) -> list[Value]:
        tangents = [column.equals(n).to(value.type).value for n, value in enumerate(inputs)]
        results, updated = builder.call(forward, function.regions, [*function.params, *tangents]), []
        pairs = zip(cotangents, results[count:], strict=True)
        terms = [times(Term(builder, weight), Term(builder, slope)) for weight, slope in pairs]
        for n, adjoint in enumerate(Term(builder, value) for value in adjoints):
            total = sum((term.to(adjoint.type) for term in terms), adjoint.like(0))
            updated.append(adjoint.unless(column.equals(n), total).value)
        return [*results[:count], *updated]

    zeros = [Const(value.type, 0) for value in inputs]
    if len(inputs) == 1:
        results = one(Term(builder, Const(I32, 0)), zeros)
    else:
        done = builder.label()
        with builder.loop([Const(I32, 0), *zeros]) as loop:
            column = Term(builder, loop.params[0])
            results = one(column, loop.params[1:])
            with builder.when(column.equals(len(inputs) - 1).value):
                builder.jump(done, results)
            builder.repeat(loop, [(column + 1).value, *results[count:]])
        results = builder.land(done)
    return Function(function.name, function.regions, [*function.params, *cotangents], builder.body, results)
