"""Linking and raising in `@njit` code, through semi-private entry points of Numba's CPU target."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm
from numba import types
from numba.core import callconv

from bytecode_frontend.errors import traceback_lines
from bytecode_frontend.values.text import render
from lowering.backends.interface import LinkedCode, backends
from lowering.backends.llvm.target import WORD
from lowering.ir.nodes import Message
from lowering.program import Program
from luisa_lang.interop.numba_calls import parallel_loops
from luisa_lang.interop.numba_calls.caching import Stamp
from luisa_lang.runtime.reports import exception


def link(context: Any, program: Program, stamp: Stamp) -> str:
    """Add the function to the library that is being built, and give its name."""
    code = backends()["cpu"].link(program)
    context.add_linking_libs([_library(context.codegen(), code)])
    context.environment.consts.append(stamp)  # it is pickled with the caller, and with its callers
    return code.name


@functools.cache
def _library(codegen: Any, code: LinkedCode) -> Any:
    library = codegen.create_library(code.name)
    library.add_llvm_module(llvm.parse_assembly(str(library.create_ir_module(code.name)) + code.text))
    library.finalize()
    return library


def fail(context: Any, builder: Any, message: Message, fields: Sequence[Any]) -> None:
    """Raise, as a call of another `@njit` function would."""
    convention = context.call_conv
    if fields:
        kinds = [None, *[types.uint64] * len(fields)]
        convention.set_dynamic_user_exc(builder, _RaisedFault, (message, *fields), kinds)
    else:
        convention.set_static_user_exc(builder, _RaisedFault, (message,))
    with builder.if_then(builder.not_(convention.check_try_status(builder).in_try)):
        builder.ret(callconv.RETCODE_USEREXC)


class _RaisedFault(Exception):
    """Numba raises by calling a class. This one gives the fault's own exception, with its text filled in."""

    def __new__(cls, message: Message, *words: int) -> Any:
        text = render(message, [word.to_bytes(WORD, sys.byteorder) for word in words])
        return exception(message, "\n".join([text, *traceback_lines(message.site)]))


parallel_loops.install(marker=_RaisedFault.__module__)  # the code has a pickle of that class
