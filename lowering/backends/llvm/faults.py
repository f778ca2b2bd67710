"""Reports a fault. All the checks whose fields have the same types share one function."""

from collections.abc import Sequence

from lowering.backends.llvm.arithmetic import convert
from lowering.backends.llvm.gang import pointer_type
from lowering.backends.llvm.target import FAULT, FAULTED, STATUS, WORD, Target
from lowering.backends.llvm.text import ModuleText, Operand, Writer, constant
from lowering.ir.nodes import Atomic
from lowering.ir.types import BOOL, I32, U8, Type


def report(out: Writer, target: Target, status: str, record: str, words: Sequence[Operand]) -> None:
    """The two addresses are written with their types."""
    words = [convert(out, word, U8) if word.type is BOOL else word for word in words]
    types = tuple(word.type for word in words)
    key = pointer_type(target, FAULT), types  # an export's kernels and functions differ in the first
    is_new = not out.module.has_name_for(key)
    name = out.module.name_for(key, "fault")
    if is_new:
        _define(out.module, name, target, types)
    out.do(f"call void {name}({', '.join([status, record, *map(str, words)])})")


def _define(module: ModuleText, name: str, target: Target, types: Sequence[Type]) -> None:
    """The first thread to fail fills in the record."""
    out, zero = Writer(module), constant(I32, 0)
    status, record = f"{pointer_type(target, STATUS)} %status", f"{pointer_type(target, FAULT)} %record"
    words = [Operand(f"%word{n}", type) for n, type in enumerate(types)]

    def typed(pointer: str, like: Operand) -> str:
        kind = pointer_type(target, FAULT, like.type_name)
        return f"{kind} {out.name(f'bitcast {pointer} to {kind}')}"

    old = target.atomic(out, Atomic("compare_exchange"), I32, typed(status, zero), zero, zero.like(FAULTED))
    assert old is not None
    out.proceed_if(out.compare("eq", old, zero), "%done")
    for index, word in enumerate(words):
        address = out.name(f"getelementptr i8, {record}, i64 {WORD * index}")
        out.do(f"store {word}, {typed(f'{pointer_type(target, FAULT)} {address}', word)}")
    out.goto("%done")
    out.start("%done")
    out.do("ret void")
    # Host code has hundreds of checks. On a GPU, a call would cost every thread a stack.
    inlining = "cold noinline" if target.is_serial else "alwaysinline"
    out.finish(f"internal void {name}({', '.join([status, record, *map(str, words)])}) {inlining} nounwind")
