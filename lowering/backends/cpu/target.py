"""What the shared emitter needs to know of a CPU."""

from collections.abc import Mapping

from lowering.analysis.facts import Facts
from lowering.analysis.loops import has_32_bit_trip_count, has_small_trip_count
from lowering.analysis.uniformity import Stride
from lowering.backends.cpu import system
from lowering.backends.llvm.arithmetic import convert
from lowering.backends.llvm.target import Target
from lowering.backends.llvm.text import Operand, Writer, constant, suffix, type_name
from lowering.ir import ops
from lowering.ir.module import THREAD, WARP_SIZE, Options
from lowering.ir.nodes import Atomic, Loop, Value
from lowering.ir.types import BOOL, F32, U8, U32, Type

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
    has_vectors = True

    def __init__(
        self, options: Options, facts: Facts, lanes: int, strides: Mapping[Value, Stride] | None = None
    ) -> None:
        super().__init__(options, facts)
        self.lanes, self.spaces, self.register_bytes = lanes, {}, 4 * system.native_lanes()
        self.has_mask_registers = system.has_mask_registers()
        self.is_serial = options.is_coarse and lanes == 1
        self.strides = strides or ({THREAD[0]: 1} if lanes > 1 else {})

    def float_function(self, out: Writer, op: ops.Op, *args: Operand) -> Operand:
        if op in ops.LIBM:
            return out.map(system.math_function(op.name + ("f" if args[0].type is F32 else "")), *args)
        if op is ops.RSQRT:
            # These flags allow the hardware's estimate and a Newton step.
            opcode = "fdiv arcp afn contract" if self.options.fast_math else "fdiv"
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

    def adds_at_once(self, type: Type, count: int, alignment: int) -> bool:
        """Adding a float takes a compare-and-swap anyway, and a wide one costs little more."""
        sizes = (8, 16) if system.swaps_16_bytes() else (8,)
        return type.is_float and count > 1 and count * type.size in sizes and alignment >= count * type.size

    def add_at_once(self, out: Writer, pointer: str, addend: Operand) -> None:
        size, top, done = addend.lanes * addend.type.size, out.fresh("retry"), out.fresh("done")
        pointer, word = "ptr " + pointer.rpartition(" ")[2], f"i{8 * size}"
        out.goto(top)
        out.start(top)
        # Should this load be torn, the swap fails.
        old = out.value(
            f"load volatile {addend.type_name}, {pointer}, align {size}", addend.type, addend.lanes
        )
        expected, new = (out.name(f"bitcast {x} to {word}") for x in (old, out.binary("fadd", old, addend)))
        pair = out.name(
            f"cmpxchg {pointer}, {word} {expected}, {word} {new} monotonic monotonic, align {size}"
        )
        out.do(f"br i1 {out.name(f'extractvalue {{{word}, i1}} {pair}, 1')}, label {done}, label {top}")
        out.start(done)

    def fence(self, out: Writer, atomic: Atomic) -> None:
        out.do(f"fence {_ordering(atomic)}")

    def convergent(self, out: Writer, op: ops.Op, *args: Operand) -> Operand | None:
        """A gang is a warp. Barriers are left to `blocks`."""
        if op is ops.BALLOT:
            return Operand(out.bits(args[0]), U32) if self.lanes > 1 else out.cast("zext", args[0], U32)
        value, sources = args
        if sources.is_constant and sources.lanes > 1:
            return out.value(
                f"shufflevector {value}, {value.type_name} poison, {sources}", value.type, WARP_SIZE
            )
        sources = out.binary("and", sources, sources.like(WARP_SIZE - 1))
        if sources.lanes == 1:
            return out.lane(value, str(sources))
        stored = convert(out, value, U8) if value.type is BOOL else value
        out.set(spilled := out.variable(stored.type, WARP_SIZE), stored)
        pointers = out.name(f"getelementptr {type_name(stored.type)}, ptr {spilled.name}, {sources}")
        gather = (
            f"<{WARP_SIZE} x ptr> {pointers}",
            f"i32 {stored.type.size}",
            constant(BOOL, True, WARP_SIZE),
            stored,
        )
        name = f"llvm.masked.gather.{suffix(stored.type, WARP_SIZE)}.v{WARP_SIZE}p0"
        return convert(out, stored._replace(name=out.call(name, stored.type_name, *gather)), value.type)

    def polls(self, loop: Loop) -> bool:
        """Loops poll for Ctrl-C. That keeps LLVM from vectorising, so a loop that ends soon does not."""
        ends_soon = has_small_trip_count(loop) or (self.is_serial and has_32_bit_trip_count(loop))
        return self.options.is_interruptible and not ends_soon


def _ordering(atomic: Atomic) -> str:
    return "monotonic" if atomic.order == "relaxed" else atomic.order
