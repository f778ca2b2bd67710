"""The functions that host code calls: its own, and those of C."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from lowering.ir import ops
from lowering.ir.module import Options
from lowering.ir.nodes import Function, Instr, Message
from lowering.ir.traversal import instructions

PASSED_ON = Message((), None, RuntimeError)
"""For the fault that ends a caller after its callee or kernel has recorded the real one."""


class Extern(NamedTuple):
    """A C function. If it has no name, the first operand is its address."""

    name: str | None
    has_result: bool = True
    may_collect: bool = False  # it may free the blocks that no root refers to
    is_aside: bool = False  # it is seldom called, and touches nothing that the caller uses


@dataclass(eq=False)
class Routine:
    """A function that is optimised on its own, and so may call itself."""

    function: Function
    options: Options


def routines(entry: Routine) -> list[Routine]:
    """`entry`, and all that it invokes."""
    found = [entry]
    for routine in found:
        invoked = (node.attr for node in instructions(routine.function) if node.op is ops.INVOKE)
        found += [callee for callee in dict.fromkeys(invoked) if callee not in found]
    return found


def routine_of(result: Instr) -> Routine:
    """Of a `RESULT`."""
    invocation: Any = result.args[0]
    routine: Routine = invocation.attr
    return routine
