"""Lets Ctrl-C stop a long serial loop. Once a second it takes the GIL, so that Python's handlers can run."""

from collections.abc import Callable
from typing import Any

from bytecode_frontend.decoding.structure import SourceLoop, loops_in
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import ir_of
from lowering.host.routines import PASSED_ON, Extern
from lowering.ir import ops
from lowering.ir.nodes import Const, Value
from lowering.ir.terms import LocalCell
from lowering.ir.types import I64
from luisa_lang.jit.native.entry import handle_signals
from luisa_lang.jit.native.machine import address_of
from luisa_lang.jit.unit import arena

runs_natively(__name__)

_PASSES = 4096  # of an inner loop, between two looks at the clock
_OUTERMOST_PASSES = 8


def poller(loop: SourceLoop, is_outermost: bool) -> Callable[[], None]:
    """Call this before the loop, and its result at the start of each pass."""
    has_inner, names = any(loops_in(loop.body)), {op.name for op in loop.operations}
    is_long = is_outermost and (has_inner or "build_slice" in names)
    if is_long or has_inner:
        return lambda: _count_in_arena(_PASSES // _OUTERMOST_PASSES if is_long else 1)
    if loop.exhausted is None:
        return _own_counter()
    if is_outermost and names.isdisjoint(("load_item", "store_item")):
        return lambda: _count_in_arena(1)
    return lambda: None  # an array is likely to bound it, and it is left to be vectorised


def _count_in_arena(weight: int) -> None:
    passes: Any = arena().passes + weight
    arena().passes = passes & _PASSES - 1
    _poll_unless(ir_of(passes < _PASSES))


def _own_counter() -> Callable[[], None]:
    """It stays in a register, which costs a short `while` loop next to nothing."""
    passes = LocalCell.holding(evaluator().builder, Const(I64, 0))

    def count() -> None:
        passes.set((passes.get() + 1).apply(ops.AND, _PASSES - 1).value)
        _poll_unless((passes.get() > 0).value)

    return count


def _poll_unless(is_early: Value) -> None:
    builder = evaluator().builder
    with builder.unless(is_early):
        extern = Extern(handle_signals.symbol, is_aside=True)
        outcome = builder.emit(ops.EXTERN, ir_of(address_of(arena().place)), type=I64, attr=extern)
        with builder.when(builder.emit(ops.NE, outcome, Const(I64, 0))):
            builder.fail(PASSED_ON, [])
