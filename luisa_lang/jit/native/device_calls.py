"""Emits the calls that host code makes of a device's queue, for the passes that add them."""

import functools

from lowering.backends.cpu.host import TABLE
from lowering.host.routines import PASSED_ON, Extern
from lowering.host.waits import DeviceCalls
from lowering.ir import ops
from lowering.ir.builder import Builder
from lowering.ir.nodes import Access, Const, Region, Space, Value
from lowering.ir.terms import Term
from lowering.ir.types import I64
from luisa_lang.jit.native import entry, launching
from luisa_lang.jit.native.layouts import Queue
from luisa_lang.jit.native.machine import NO_OWNER, WORD, Native

_ZERO = Const(I64, 0)


def _queue(builder: Builder) -> Value:
    return builder.load(I64, _ZERO, Access(TABLE, WORD * entry.QUEUE))


def _call(function: Native, builder: Builder, *operands: Value) -> None:
    outcome = builder.emit(ops.EXTERN, _queue(builder), *operands, attr=Extern(function.symbol))
    with builder.when(builder.emit(ops.NE, outcome, _ZERO)):
        builder.fail(PASSED_ON, [])


def _least_work(builder: Builder) -> Term:
    region = Region(Space.GLOBAL)
    start = builder.emit(ops.BIND, _queue(builder), NO_OWNER, type=I64, attr=region)
    return Term(builder, builder.load(I64, start, Access(region, WORD * Queue.LEAST_WORK)))


transfer = functools.partial(_call, launching.transfer)


def calls() -> DeviceCalls:
    wait, take_over = (functools.partial(_call, x) for x in (launching.wait, launching.take_over))
    return DeviceCalls(wait, take_over, transfer, _least_work, launching.launch_statement.symbol)
