"""Linking and failing in `@cuda.jit` code, through semi-private entry points of Numba's CUDA target."""

import functools
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from lowering.backends.interface import LinkedCode, backends
from lowering.ir.nodes import Message, Position
from lowering.program import Program
from luisa_lang.interop.numba_calls.caching import Stamp, StampedText


def link(context: Any, program: Program, stamp: Stamp) -> str:
    """Add the function to the library that is being built, and give its name."""
    code = backends()["cuda"].link(program)
    context.add_linking_libs([_library(context, code, stamp)])
    return code.name


@functools.cache
def _library(context: Any, code: LinkedCode, stamp: Stamp) -> Any:
    library = context.codegen().create_library(code.name)
    library.add_ir_module(_LinkedModule(str(context.create_module(code.name)), code, stamp))
    library.finalize()
    return library


class _LinkedModule:
    """Stands in for llvmlite's module, and for its one function, whose linkage Numba chooses."""

    is_declaration = False
    linkage = "linkonce_odr"

    def __init__(self, header: str, code: LinkedCode, stamp: Stamp) -> None:
        self._header, self._text, self._stamp, self.functions = header, code.text, stamp, [self]

    def __str__(self) -> str:
        text = StampedText(f"{self._header}\n" + self._text.replace("define {", f"define {self.linkage} {{"))
        text.stamp = self._stamp
        return text


def fail(context: Any, builder: Any, message: Message, fields: Sequence[Any]) -> None:
    """Fail as `assert` does in CUDA C, since Numba drops a kernel's exceptions unless it is debugged."""
    text = "".join(part if isinstance(part, str) else "<run-time value>" for part in message.parts)
    cause = (message.error or RuntimeError).__name__ + f": {text}" * bool(text)
    where = message.site.position if message.site else Position("", "", 0)

    def string(text: str) -> Any:
        return context.insert_string_const_addrspace(builder, text)

    character_size = ir.IntType(64)(1)
    args = [
        string(cause),
        string(where.file),
        ir.IntType(32)(where.line),
        string(where.function),
        character_size,
    ]
    prototype = ir.FunctionType(ir.VoidType(), [arg.type for arg in args])
    builder.call(cgutils.get_or_insert_function(builder.module, prototype, "__assertfail"), args)
