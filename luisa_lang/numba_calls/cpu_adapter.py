"""Linking and raising in `@njit` code, through semi-private entry points of Numba's CPU target."""

import functools
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils

from bytecode_frontend.errors import locate
from bytecode_frontend.values.text import render
from lowering.ir.nodes import Message
from lowering.program import Program
from luisa_lang.numba_calls import machine_code
from luisa_lang.runtime.reports import WORD, exception


def link(context: Any, program: Program) -> str:
    """Add the function to the library that is being built, and give its name."""
    code = machine_code.for_cpu(program)
    context.add_linking_libs([_library(context.codegen(), code)])
    return code.name


@functools.cache
def _library(codegen: Any, code: machine_code.Code) -> Any:
    library = codegen.create_library(code.name)
    library.add_llvm_module(llvm.parse_assembly(str(library.create_ir_module(code.name)) + code.text))
    library.finalize()
    return library


def fail(context: Any, builder: Any, message: Message, fields: Sequence[Any]) -> None:
    """Raise, as a call of another `@njit` function would."""
    _report_on_workers(context, builder, message, fields)
    convention = context.call_conv
    if fields:
        kinds = [None, *[types.uint64] * len(fields)]
        convention.set_dynamic_user_exc(builder, _Fault, (message, *fields), kinds)
    else:
        convention.set_static_user_exc(builder, _Fault, (message,))
    with builder.if_then(builder.not_(convention.check_try_status(builder).in_try)):
        builder.ret(callconv.RETCODE_USEREXC)


def _report_on_workers(context: Any, builder: Any, message: Message, fields: Sequence[Any]) -> None:
    """Numba drops an exception in the threads of a `prange`, so there it goes to `sys.unraisablehook` too."""
    python = context.get_python_api(builder)
    prototype = ir.FunctionType(cgutils.voidptr_t, [])
    state = cgutils.get_or_insert_function(builder.module, prototype, "PyGILState_GetThisThreadState")
    is_caught = context.call_conv.check_try_status(builder).in_try
    with builder.if_then(
        builder.and_(cgutils.is_null(builder, builder.call(state, [])), builder.not_(is_caught))
    ):
        lock = python.gil_ensure()
        raiser = python.unserialize(python.serialize_object(functools.partial(_raise, message)))
        words = [python.long_from_ulonglong(field) for field in fields]
        python.call_function_objargs(raiser, words)
        python.err_write_unraisable(python.get_null_object())
        for made in (raiser, *words):
            python.decref(made)
        python.gil_release(lock)


class _Fault(Exception):
    """Numba raises by calling a class. This one gives the fault's own exception, with its text filled in."""

    def __new__(cls, message: Message, *words: int) -> Any:
        text = render(message, [word.to_bytes(WORD, sys.byteorder) for word in words])
        return exception(message, "\n".join([text, *locate(message.site)]))


def _raise(message: Message, *words: int) -> NoReturn:
    raise _Fault(message, *words)
