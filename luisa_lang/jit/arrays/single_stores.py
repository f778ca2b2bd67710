"""On a GPU, a statement such as `u[0, 0] = u[0, 1] + u[1, 0]` is a kernel of one thread."""

from typing import Any

from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.markers import runs_natively
from lowering.ir import ops
from lowering.ir.nodes import Instr, Value, serials
from luisa_lang.jit import numbers
from luisa_lang.jit.arrays.statements import each_index
from luisa_lang.jit.arrays.values import Array, Lengths
from luisa_lang.jit.native.machine import MAX_UNROLLED
from luisa_lang.jit.unit import ARRAY_STATEMENTS, has_learned, unit

runs_natively(__name__)

_MAX_DEPTH = 32  # of a formula that is computed again on the device


def put(array: Array, index: Lengths, number: Any) -> None:
    if array.dtype.fields or not _is_between_launches():
        array.put(index, number)
        return
    words, program, builder = numbers.words_of(number, array.dtype), unit(), evaluator().builder
    written = (x.serial if isinstance(x, Instr) else next(serials) for x in builder.writes[-1:])
    since = max([*builder.open_loops, *written], default=-1)
    program.notes.pop(builder.site, None)

    def store(_: Lengths) -> None:
        copies: dict[Value, Value] = {}
        array.put(index, numbers.from_words([_recomputed(x, since, copies, 0) for x in words], array.dtype))

    each_index([1], store, is_free=True, work=MAX_UNROLLED + 1)


def _is_between_launches() -> bool:
    """In a time loop, that is. Serial loops are better off on the host."""
    program = unit()
    if not (program.offload and program.may_launch_statements and len(program.open_loops) == 1):
        return False
    program.single_stores.add(program.open_loops[0])
    return not program.reading and has_learned((ARRAY_STATEMENTS, program.open_loops[0]))


def _recomputed(value: Value, since: int, copies: dict[Value, Value], depth: int) -> Value:
    """Emit the loads that `value` depends on once more, so that they happen in the kernel.

    The originals are then unused, and are removed. A load from before `since` is kept, as memory may have
    changed after it.
    """
    if not isinstance(value, Instr) or value.serial < since or depth > _MAX_DEPTH:
        return value
    if value not in copies:
        args = [*value.args]
        if value.op.effect is ops.Effect.PURE:
            args = [_recomputed(x, since, copies, depth + 1) for x in args]
        is_new = args != [*value.args] or (value.op is ops.LOAD and value.attr.region in unit().shared)
        builder = evaluator().builder
        copies[value] = builder.emit(value.op, *args, type=value.type, attr=value.attr) if is_new else value
    return copies[value]
