"""Copies of code in which a hook sees each value that is loaded or returned by a call, and may replace it."""

from __future__ import annotations

import weakref
from types import CodeType
from typing import Any, Protocol

from bytecode import BinaryOp, Bytecode, Instr

from bytecode_frontend.decoding.decoder import translate

_HOOKED = {"load_local", "load_cell", "load_global", "load_attribute", "load_item", "call", "call_spread"}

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


def unhooked(code: CodeType) -> CodeType:
    return _originals.get(id(code), code)


def _with_hook(instr: object, hook: Hook) -> list[Any]:
    if not isinstance(instr, Instr):
        return [instr]
    at = instr.location
    if isinstance(instr.arg, CodeType):
        return [Instr(instr.name, hooked(instr.arg, hook), location=at)]

    def apply() -> list[Instr]:
        return [Instr("LOAD_CONST", hook, location=at), swap(), Instr("BINARY_OP", BinaryOp.OR, location=at)]

    def swap() -> Instr:
        return Instr("SWAP", 2, location=at)

    names = [name for name, _ in translate(instr)]
    if names == ["load_local", "load_local"]:
        return [instr, *apply(), swap(), *apply(), swap()]
    return [instr, *apply()] if names and names[-1] in _HOOKED else [instr]
