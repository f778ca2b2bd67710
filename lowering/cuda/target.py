"""What the shared emitter needs to know of a GPU."""

from lowering.ir import ops
from lowering.ir.nodes import Atomic, Call, Instr, Loop, walk
from lowering.ir.types import F32, UNSIGNED, Type
from lowering.llvm.target import Target
from lowering.llvm.text import Operand, Writer, type_name

_LIBDEVICE_NAMES = {ops.ABS: "fabs", ops.MIN: "fmin", ops.MAX: "fmax", ops.ROUND: "rint"}
_HAS_FAST_VERSION = {ops.EXP, ops.LOG, ops.LOG2, ops.LOG10, ops.SIN, ops.COS, ops.TAN}
_SCOPES = {"block": "cta", "device": "gpu", "system": "sys"}


class CudaTarget(Target):
    lanes = 1
    global_space = " addrspace(1)"

    def float_function(self, out: Writer, op: ops.Op, *args: Operand) -> Operand:
        if op is ops.MULADD:
            return out.intrinsic("fma", *args)
        if op is ops.RSQRT and not self.options.fast_math:
            return out.binary("fdiv", args[0].like(1), self.float_function(out, ops.SQRT, *args))
        name = _LIBDEVICE_NAMES.get(op, op.name)
        if args[0].type is F32:
            name = f"fast_{name}f" if self.options.fast_math and op in _HAS_FAST_VERSION else name + "f"
        return out.map("__nv_" + name, *args)

    def atomic(self, out: Writer, atomic: Atomic, type: Type, pointer: str, *args: Operand) -> Operand | None:
        if type.is_float and atomic.kind in ("min", "max"):
            return self._float_extremum(out, atomic, pointer, *args)
        order = atomic.order
        if order == "seq_cst":  # as PTX's memory model maps it
            self.fence(out, atomic)
            order = {"load": "acquire", "store": "release"}.get(atomic.kind, "acq_rel")
        qualifiers = f"{order}.{_SCOPES[atomic.scope]}.global"
        register = {32: "rf", 64: "ld"}[type.bits][type.is_float]
        passed = ", ".join([pointer, *map(str, args)])
        if atomic.kind == "store":
            code = f"st.{qualifiers}.b{type.bits} [$0], $1;"
            out.do(f'call void asm sideeffect "{code}", "l,{register},~{{memory}}"({passed})')
            return None
        sources = "".join(f", ${index + 2}" for index in range(len(args)))
        code = f"{_instruction(atomic.kind, qualifiers, type)} $0, [$1]{sources};"
        constraints = ",".join([f"={register}", "l", *register * len(args), "~{memory}"])
        return out.value(f'call {type_name(type)} asm sideeffect "{code}", "{constraints}"({passed})', type)

    def _float_extremum(self, out: Writer, atomic: Atomic, pointer: str, value: Operand) -> Operand:
        """PTX has no atomic minimum or maximum of floats, so compare and exchange until it holds."""
        bits, top, done = UNSIGNED[value.type.bits], out.fresh("retry"), out.fresh("done")
        out.goto(top)
        out.start(top)
        seen = self.atomic(out, Atomic("load", "relaxed", atomic.scope), bits, pointer)
        assert seen is not None
        old = out.cast("bitcast", seen, value.type)
        new = self.float_function(out, ops.MIN if atomic.kind == "min" else ops.MAX, old, value)
        exchange = atomic._replace(kind="compare_exchange")
        found = self.atomic(out, exchange, bits, pointer, seen, out.cast("bitcast", new, bits))
        assert found is not None
        out.do(f"br {out.compare('eq', found, seen)}, label {done}, label {top}")
        out.start(done)
        return old

    def fence(self, out: Writer, atomic: Atomic) -> None:
        code = f"fence.{'sc' if atomic.order == 'seq_cst' else 'acq_rel'}.{_SCOPES[atomic.scope]};"
        out.do(f'call void asm sideeffect "{code}", "~{{memory}}"()')

    def polls(self, loop: Loop) -> bool:
        """Only a loop with an atomic can be waiting for a thread that has failed."""
        return any(
            isinstance(node, Call) or (isinstance(node, Instr) and node.op is ops.ATOMIC)
            for node in walk(loop.body)
        )


def _instruction(kind: str, qualifiers: str, type: Type) -> str:
    if kind == "load":
        return f"ld.{qualifiers}.b{type.bits}"
    if kind == "add":
        letter = "f" if type.is_float else "u"
    else:
        letter = "b" if kind not in ("min", "max") else "s" if type.is_signed else "u"
    name = {"exchange": "exch", "compare_exchange": "cas"}.get(kind, kind)
    return f"atom.{qualifiers}.{name}.{letter}{type.bits}"
