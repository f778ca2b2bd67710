"""Raises a fault in the body of a `prange` from the function that has the loop.

Numba drops the exceptions of its worker threads, and has no hook for them. So the step that emits a parallel
loop is wrapped here. Only a loop that can reach a fault of ours is changed: its workers leave their first
exception in a slot of the caller, whose address is the `data` argument that Numba passes them unused.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import callconv, cgutils
from numba.np.ufunc.wrappers import _GufuncWrapper
from numba.parfors import parfor_lowering

from luisa_lang.interop.numba_calls.caching import Stamp

_CODE, _EXCEPTION = range(2)
_SLOT = ir.LiteralStructType([callconv.errcode_t, callconv.excinfo_ptr_t])


def install(marker: str) -> None:
    """`marker` is in the LLVM text of all code that can fault."""
    plain = parfor_lowering.call_parallel_gufunc

    def emit_loop(lowerer: Any, body: Any, *rest: Any) -> None:
        # Numba does not cache the environment of a loop's body.
        lowerer.env.consts.extend(item for item in body.environment.consts if isinstance(item, Stamp))
        if marker in body.library.get_llvm_str():
            _emit_raising(lowerer, body, lambda: plain(lowerer, body, *rest))
        else:
            plain(lowerer, body, *rest)

    parfor_lowering.call_parallel_gufunc = emit_loop


def _emit_raising(lowerer: Any, body: Any, emit_plain: Callable[[], None]) -> None:
    builder, convention = lowerer.builder, lowerer.context.call_conv
    slot = cgutils.alloca_once_value(builder, _SLOT(None))
    data = builder.bitcast(slot, cgutils.voidptr_t)
    original, _GufuncWrapper.gen_loop_body = _GufuncWrapper.gen_loop_body, _call_body
    try:  # Numba's compiler lock is held, so nothing else is compiled meanwhile
        emit_plain()
    finally:
        _GufuncWrapper.gen_loop_body = original
    emitted = (instruction for block in builder.function.blocks for instruction in block.instructions)
    *_, start = (x for x in emitted if isinstance(x, ir.CallInstr) and x.callee.name.startswith(".kernel."))
    start.replace_usage(start.args[-1], data)
    code, exception = (builder.load(_field(builder, slot, index)) for index in (_CODE, _EXCEPTION))
    status = convention._get_return_status(builder, code, exception)
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)


def _call_body(wrapper: Any, builder: Any, python: Any, function: Any, args: Any) -> tuple[Any, Any]:
    signature = wrapper.signature
    status, _ = wrapper.call_conv.call_function(
        builder, function, signature.return_type, signature.args, args
    )
    with cgutils.if_unlikely(builder, status.is_error):
        slot = builder.bitcast(builder.function.args[-1], _SLOT.as_pointer())
        claim = builder.cmpxchg(_field(builder, slot, _CODE), callconv.RETCODE_OK, status.code, "monotonic")
        with builder.if_then(builder.extract_value(claim, 1)):
            builder.store(status.excinfoptr, _field(builder, slot, _EXCEPTION))
    return status.code, status.is_error


def _field(builder: Any, slot: Any, index: int) -> Any:
    return cgutils.gep_inbounds(builder, slot, 0, index)
