"""Copies of code in which a hook sees each value that is loaded or returned by a call, and may replace it."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any, Protocol

from bytecode import BinaryOp, Bytecode, Instr

from bytecode_frontend.decoding.decoder import translate

_HOOKED = {"load_local", "load_cell", "load_global", "load_attribute", "load_item", "call", "call_spread"}

_OPERAND_COUNTS = {"binary": 2, "in_place": 2, "unary": 1}

_originals: dict[int, CodeType] = {}  # by the id of the copy


class Hook(Protocol):
    def __or__(self, value: object, /) -> Any:
        """An operator, since the instructions of a call differ in each version of Python."""


def hooked(code: CodeType, hook: Hook) -> CodeType:
    """It has the same lines and variables, so a debugger shows it as the original."""
    instructions = Bytecode.from_code(code)
    instructions[:] = [new for instr in instructions for new in _with_hook(instr, hook)]
    copy = instructions.to_code()
    _originals[id(copy)] = code
    weakref.finalize(copy, _originals.pop, id(copy)).atexit = False
    return copy


def with_operators(code: CodeType, hook_for: Callable[[str], Hook]) -> CodeType:
    """A copy in which a hook computes each arithmetic operator, from the tuple of its operands."""

    def replaced(instr: object) -> list[Any]:
        steps = [*translate(instr)] if isinstance(instr, Instr) else []
        if not (isinstance(instr, Instr) and len(steps) == 1 and steps[0][0] in _OPERAND_COUNTS):
            return [instr]
        (sort, name), at = steps[0], instr.location
        if name == "matmul":  # a `LoopHook` must be called from the function's own frame
            return [instr]
        hook = hook_for("i" + name if sort == "in_place" else name)
        return [Instr("BUILD_TUPLE", _OPERAND_COUNTS[sort], location=at), *_applied(hook, at)]

    instructions = Bytecode.from_code(code, conserve_exception_block_stackdepth=True)
    instructions[:] = [new for instr in instructions for new in replaced(instr)]
    return instructions.to_code(stacksize=code.co_stacksize + 1, compute_exception_stack_depths=False)


def _applied(hook: Hook, at: Any) -> list[Instr]:
    """To the top of the stack."""
    steps = ("LOAD_CONST", hook), ("SWAP", 2), ("BINARY_OP", BinaryOp.OR)
    return [Instr(name, arg, location=at) for name, arg in steps]


def unhooked(code: CodeType) -> CodeType:
    return _originals.get(id(code), code)


def _with_hook(instr: object, hook: Hook) -> list[Any]:
    if not isinstance(instr, Instr):
        return [instr]
    at = instr.location
    if isinstance(instr.arg, CodeType):
        return [Instr(instr.name, hooked(instr.arg, hook), location=at)]

    names, swap = [name for name, _ in translate(instr)], Instr("SWAP", 2, location=at)
    if names == ["load_local", "load_local"]:
        return [instr, *_applied(hook, at), swap, *_applied(hook, at), swap.copy()]
    return [instr, *_applied(hook, at)] if names and names[-1] in _HOOKED else [instr]
