"""What one attempt at compiling a program keeps, besides the evaluator's own state."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NoReturn, cast

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.paths import PathEnded
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import text
from bytecode_frontend.values.arithmetic import ir_of, run_time
from bytecode_frontend.values.kinds import AnyNumber, Condition, Numeric
from bytecode_frontend.values.places import KernelPlace
from lowering.backends.cpu.host import TABLE
from lowering.host.outlining import ParallelLoop
from lowering.host.roots import ARENA
from lowering.host.routines import Extern
from lowering.ir import ops
from lowering.ir.nodes import Const, Site, Value
from lowering.ir.types import I64, REF
from luisa_lang.jit.native import collector
from luisa_lang.jit.native.entry import FIXED_WORDS
from luisa_lang.jit.native.layouts import Arena
from luisa_lang.jit.native.machine import Words, address_of

runs_natively(__name__)


@dataclass
class Unit:
    words: list[int] = field(default_factory=lambda: [0] * FIXED_WORDS)
    """The table. Addresses are read from it, so that the machine code can be cached."""
    kept: list[object] = field(default_factory=list)  # what those addresses belong to
    routines: dict[Hashable, Any] = field(default_factory=dict)
    active: list[Any] = field(default_factory=list)  # the callees that are being evaluated
    planners: dict[Site | None, Any] = field(default_factory=dict)
    parallel_loop: ParallelLoop | None = None  # the one that is being evaluated
    parallel_since: int = 0  # the tick at which it began
    notes: dict[Site | None, str] = field(default_factory=dict)  # for `explain`


def rules() -> Any:
    """The dialect of the function that is being evaluated. It needs most of this package."""
    return evaluator().dialect


def unit() -> Unit:
    return cast(Unit, rules().unit)


def _words_of(region: Any) -> KernelPlace:
    return KernelPlace(region, Const(I64, 0))


def table() -> Words:
    return Words(_words_of(TABLE))


def arena() -> Arena:
    return Arena(_words_of(ARENA))


def host_address(address: int, keeper: object = None) -> AnyNumber:
    words = unit().words
    unit().kept.append(keeper)
    words += [address] * (address not in words[FIXED_WORDS:])
    return table()[words.index(address, FIXED_WORDS)]


def host_object(value: object) -> AnyNumber:
    return host_address(id(value), value)


def raise_if(condition: Condition, error: type[Exception], message: str) -> None:
    """Unlike an index check, it is also made in unchecked code. `message` may hold run-time numbers."""
    builder = evaluator().builder
    if condition is not False and builder.decided(test := ir_of(run_time(condition))) is not False:
        with builder.when(test):
            text.emit_fault(error(str(message)))


def fail(error: Exception) -> NoReturn:
    text.emit_fault(error)
    raise PathEnded


def allocate(size: Numeric, stride: int = 0, mask: int = 0) -> tuple[Value, AnyNumber]:
    """The owner and the address of new memory. See `Block` for the last two."""
    builder, operands = evaluator().builder, map(ir_of, (address_of(arena().place), size, stride, mask))
    extern = Extern(collector.allocate.symbol, may_collect=True)
    owner = builder.emit(ops.EXTERN, *operands, type=REF, attr=extern)
    with builder.when(builder.emit(ops.EQ, owner, Const(REF, 0))):
        text.emit_fault(MemoryError(f"cannot allocate {size} bytes"))
    return owner, arena().last


def unsupported(what: str) -> CompileError:
    return CompileError(f"compiled code does not have {what}")
