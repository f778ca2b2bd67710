"""What the shared emitter needs to know of a CPU."""

from lowering.ir import ops
from lowering.ir.nodes import Atomic, Loop, Options
from lowering.ir.types import F32, Type
from lowering.llvm.target import Target
from lowering.llvm.text import Operand, Writer, type_name

_INTRINSICS = {
    ops.ABS: "fabs",
    ops.MIN: "minnum",
    ops.MAX: "maxnum",
    ops.SQRT: "sqrt",
    ops.MULADD: "fmuladd",
    ops.FLOOR: "floor",
    ops.CEIL: "ceil",
    ops.TRUNC: "trunc",
    ops.ROUND: "roundeven",
    ops.COPYSIGN: "copysign",
}


class CpuTarget(Target):
    global_space = ""

    def __init__(self, options: Options, lanes: int) -> None:
        super().__init__(options)
        self.lanes = lanes

    def float_function(self, out: Writer, op: ops.Op, *args: Operand) -> Operand:
        if op in ops.LIBM:
            return out.map(op.name + ("f" if args[0].type is F32 else ""), *args)
        if op is ops.RSQRT:
            # These flags allow the hardware's estimate and a Newton step.
            opcode = "fdiv arcp afn" if self.options.fast_math else "fdiv"
            return out.binary(opcode, args[0].like(1), out.intrinsic("sqrt", *args))
        return out.intrinsic(_INTRINSICS[op], *args)

    def atomic(self, out: Writer, atomic: Atomic, type: Type, pointer: str, *args: Operand) -> Operand | None:
        kind, order = atomic.kind, _ordering(atomic)
        if kind == "load":
            return out.value(f"load atomic {type_name(type)}, {pointer} {order}, align {type.size}", type)
        if kind == "store":
            out.do(f"store atomic {args[0]}, {pointer} {order}, align {type.size}")
            return None
        if kind == "compare_exchange":
            on_failure = {"release": "monotonic", "acq_rel": "acquire"}.get(order, order)
            pair = out.name(f"cmpxchg {pointer}, {args[0]}, {args[1]} {order} {on_failure}")
            return out.value(f"extractvalue {{{type_name(type)}, i1}} {pair}, 0", type)
        if kind == "exchange":
            kind = "xchg"
        elif type.is_float:
            kind = "f" + kind
        elif kind in ("min", "max") and not type.is_signed:
            kind = "u" + kind
        return out.value(f"atomicrmw {kind} {pointer}, {args[0]} {order}", type)

    def fence(self, out: Writer, atomic: Atomic) -> None:
        out.do(f"fence {_ordering(atomic)}")

    def polls(self, loop: Loop) -> bool:
        return True  # for Ctrl-C


def _ordering(atomic: Atomic) -> str:
    return "monotonic" if atomic.order == "relaxed" else atomic.order
