"""Turns the marks that evaluation has left on numbers into checks and conversions."""

from lowering.host.scratch import with_fixed_sizes_on_stack
from lowering.ir import ops
from lowering.ir.nodes import Function, Instr
from lowering.ir.rewriter import rewrite
from lowering.ir.traversal import functions, instructions
from lowering.ir.types import F32, F64
from lowering.passes import overflow, precision
from lowering.passes.scalar_replacement import PromoteLocals


def finish(entry: Function, unrounded: precision.Unrounded, checked: bool) -> Function:
    """Also for the derivatives that the user has written, which a tape may call later."""
    pending, seen = [entry], {entry}
    for function in (function for start in pending for function in functions(start)):
        if function.pullback and function not in seen:
            seen.add(function)
            pending.append(function.pullback)
    for function in sorted(seen - {entry}, key=lambda function: function.name):
        assert function.pullback
        finished = _finish(function.pullback, unrounded, checked)
        function.pullback.body, function.pullback.results = finished.body, finished.results
    return _finish(entry, unrounded, checked)


def _finish(entry: Function, unrounded: precision.Unrounded, checked: bool) -> Function:
    # While a store to a vector is still a store, which is allowed to wrap.
    if any(map(overflow.has_marks, instructions(entry))):
        entry = overflow.check_overflow(entry)
    if any(map(precision.has_marks, instructions(entry))):
        entry = rewrite(entry, PromoteLocals) if any(map(_can_show, instructions(entry))) else entry
        entry = precision.restore_precision(entry, unrounded, checked)
    return with_fixed_sizes_on_stack(entry)


def _can_show(node: Instr) -> bool:
    """Whether it may matter here that an f32 is only provisional."""
    if node.op is not ops.CONVERT or not node.args[0].type.is_float:
        return False
    return node.attr is ops.PROVISIONAL or (node.args[0].type, node.type) == (F32, F64)
