"""What the shared emitter needs to know of a GPU."""

from collections.abc import Collection, Sequence

from lowering.analysis.effects import may_be_waiting
from lowering.analysis.facts import Facts
from lowering.backends.llvm.arithmetic import convert
from lowering.backends.llvm.target import Target
from lowering.backends.llvm.text import Operand, Writer, constant, type_name
from lowering.ir import ops
from lowering.ir.module import WARP_SIZE, Options
from lowering.ir.nodes import Atomic, Block, Loop, Space
from lowering.ir.types import F32, I32, U8, U32, U64, UNSIGNED, Type

_LIBDEVICE_NAMES = {ops.ABS: "fabs", ops.MIN: "fmin", ops.MAX: "fmax", ops.ROUND: "rint"}
_HAS_FAST_VERSION = {ops.EXP, ops.LOG, ops.LOG2, ops.LOG10, ops.SIN, ops.COS, ops.TAN}
_SHARED = " addrspace(3)"
_EVERY_LANE = "i32 -1"
_BALLOT_MODE = 3
_UNROLLED_PASSES = 16
_LONGEST_SLEEP = 256  # pauses; they then take half a millisecond
_FIRST_LOOP_NODE = 1000  # of the module's metadata
_SCOPES = {"block": "cta", "device": "gpu", "system": "sys"}


class CudaTarget(Target):
    def __init__(
        self, options: Options, facts: Facts, capability: tuple[int, int], unrolled: Collection[Loop] = ()
    ) -> None:
        super().__init__(options, facts)
        self._capability, self._unrolled = capability, list(unrolled)
        self.lanes, self.strides = 1, {}
        self.spaces = {Space.GLOBAL: " addrspace(1)", Space.CONSTANT: " addrspace(1)", Space.SHARED: _SHARED}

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
        if type.bits < 32:
            return self._swap_in_word(out, atomic, pointer, *args)
        order = atomic.order
        if order == "seq_cst":  # as PTX's memory model maps it
            self.fence(out, atomic)
            order = {"load": "acquire", "store": "release"}.get(atomic.kind, "acq_rel")
        is_shared = _SHARED in pointer
        qualifiers = f"{order}.cta.shared" if is_shared else f"{order}.{_SCOPES[atomic.scope]}.global"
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

    def hint(self, out: Writer, target: Block | Loop) -> str:
        if not (isinstance(target, Loop) and target in self._unrolled):
            return ""
        name = f"!{_FIRST_LOOP_NODE + self._unrolled.index(target)}"
        out.module.add(
            f'{name} = distinct !{{{name}, !{{!"llvm.loop.unroll.count", i32 {_UNROLLED_PASSES}}}}}'
        )
        return f", !llvm.loop {name}"

    def adds_at_once(self, type: Type, count: int, alignment: int) -> bool:
        return self._capability >= (9, 0) and type is F32 and count in (2, 4) and alignment >= 4 * count

    def add_at_once(self, out: Writer, pointer: str, addend: Operand) -> None:
        values = [out.lane(addend, f"i32 {index}") for index in range(addend.lanes)]
        sources = ", ".join(f"${index + 1}" for index in range(len(values)))
        code = f"red.relaxed.gpu.global.add.v{len(values)}.f32 [$0], {{{sources}}};"
        passed = ", ".join([pointer, *map(str, values)])
        out.do(f'call void asm sideeffect "{code}", "l,{"f," * len(values)}~{{memory}}"({passed})')

    def add_across_warp(self, out: Writer, pointer: str, values: Sequence[Operand]) -> None:
        """If all lanes are here with one address, they add up first, each number in a share of them."""
        type, apart, done = values[0].type, out.fresh("apart"), out.fresh("done")
        code = "{ .reg .pred p; .reg .b32 m; activemask.b32 m; match.all.sync.b64 $0|p, $1, m; }"
        alike = out.value(f'call i32 asm sideeffect "{code}", "=r,l"({pointer}) convergent', I32)
        out.proceed_if(out.compare("eq", alike, alike.like(-1)), apart)
        lane, distance = Operand(out.call("llvm.nvvm.read.ptx.sreg.laneid", "i32"), I32), WARP_SIZE // 2
        columns = [*values, *[values[-1]] * ((1 << (len(values) - 1).bit_length()) - len(values))]
        share = WARP_SIZE // len(columns)
        while distance:
            is_upper = out.compare("ne", out.binary("and", lane, lane.like(distance)), lane.like(0))
            half, partner = len(columns) // 2, out.binary("xor", lane, lane.like(distance))
            pairs = [*zip(columns[:half], columns[half:], strict=True)] if half else []
            split = [(out.select(is_upper, b, a), out.select(is_upper, a, b)) for a, b in pairs] or [
                (columns[0],) * 2
            ]
            columns = [out.binary("fadd", kept, _shuffle(out, sent, partner)) for kept, sent in split]
            distance //= 2
        index = out.binary("udiv", lane, lane.like(share))
        out.proceed_if(out.compare("eq", out.binary("urem", lane, lane.like(share)), lane.like(0)), done)
        out.proceed_if(out.compare("ult", index, lane.like(len(values))), done)
        self.atomic(out, Atomic("add"), type, _element(out, pointer, type, index), columns[0])
        out.goto(done)
        out.start(apart)
        for at, value in enumerate(values):
            self.atomic(out, Atomic("add"), type, _element(out, pointer, type, constant(I32, at)), value)
        out.goto(done)
        out.start(done)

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

    def _swap_in_word(
        self, out: Writer, atomic: Atomic, pointer: str, expected: Operand, new: Operand
    ) -> Operand:
        """PTX compares and exchanges no single byte, so this does it to the word around the number."""
        past = out.binary("and", out.value(f"ptrtoint {pointer} to i32", I32), constant(I32, 3))
        byte_pointer = f"i8{_SHARED if _SHARED in pointer else self.spaces.get(Space.GLOBAL, '')}*"
        byte_at = f"{byte_pointer} {out.name(f'bitcast {pointer} to {byte_pointer}')}"
        word_at = _element(out, byte_at, U8, out.binary("sub", past.like(0), past))
        shift = out.binary("mul", past, past.like(8))._replace(type=U32)
        change = out.binary("shl", out.cast("zext", out.binary("xor", expected, new), U32), shift)
        top, done = out.fresh("retry"), out.fresh("done")
        out.goto(top)
        out.start(top)
        word = self.atomic(out, Atomic("load", "relaxed", atomic.scope), U32, word_at)
        assert word is not None
        old = out.cast("trunc", out.binary("lshr", word, shift), expected.type)
        out.proceed_if(out.compare("eq", old, expected), done)
        found = self.atomic(out, atomic, U32, word_at, word, out.binary("xor", word, change))
        assert found is not None
        out.do(f"br {out.compare('eq', found, word)}, label {done}, label {top}")
        out.start(done)
        return old

    def fence(self, out: Writer, atomic: Atomic) -> None:
        code = f"fence.{'sc' if atomic.order == 'seq_cst' else 'acq_rel'}.{_SCOPES[atomic.scope]};"
        out.do(f'call void asm sideeffect "{code}", "~{{memory}}"()')

    def pause(self, out: Writer, count: Operand) -> None:
        """Sleep for a share of the time waited so far, so that many threads do not crowd the bus."""
        steps = out.select(
            out.compare("ult", count, count.like(_LONGEST_SLEEP)), count, count.like(_LONGEST_SLEEP)
        )
        nanoseconds = out.binary("mul", out.binary("mul", steps, steps), steps.like(8))
        out.do(f'call void asm sideeffect "nanosleep.u32 $0;", "r,~{{memory}}"({nanoseconds})')

    def convergent(self, out: Writer, op: ops.Op, *args: Operand) -> Operand | None:
        if op is ops.SHUFFLE:
            return _shuffle(out, *args)
        if op is ops.BALLOT:
            pair = out.call("llvm.nvvm.vote.sync", "{i32, i1}", _EVERY_LANE, f"i32 {_BALLOT_MODE}", args[0])
            return out.value(f"extractvalue {{i32, i1}} {pair}, 0", U32)
        if op is ops.BARRIER:
            out.call("llvm.nvvm.barrier0", "void")
            return None
        # Unlike the intrinsic, this instruction may meet its like at another place in the code.
        code = "{ .reg .pred p; setp.ne.u32 p, $1, 0; barrier.red.popc.u32 $0, 0, p; }"
        flag = convert(out, args[0], I32)
        return out.value(f'call i32 asm sideeffect "{code}", "=r,r,~{{memory}}"({flag}) convergent', I32)

    def polls(self, loop: Loop) -> bool:
        return may_be_waiting(loop)


def _element(out: Writer, pointer: str, type: Type, index: Operand) -> str:
    return f"{pointer.rpartition(' ')[0]} {out.name(f'getelementptr {type_name(type)}, {pointer}, {index}')}"


def _shuffle(out: Writer, value: Operand, lane: Operand) -> Operand:
    def move(word: Operand) -> Operand:
        pair = out.call(
            "llvm.nvvm.shfl.sync.i32", "{i32, i1}", _EVERY_LANE, "i32 0", word, lane, f"i32 {WARP_SIZE - 1}"
        )
        return out.value(f"extractvalue {{i32, i1}} {pair}, 0", U32)

    if value.type.bits < 32:
        return out.cast("trunc", move(out.cast("zext", value, U32)), value.type)
    bits = out.cast("bitcast", value, UNSIGNED[value.type.bits])
    if value.type.bits == 32:
        return out.cast("bitcast", move(bits), value.type)
    halves = (bits, out.binary("lshr", bits, bits.like(32)))
    low, high = (out.cast("zext", move(out.cast("trunc", half, U32)), U64) for half in halves)
    return out.cast("bitcast", out.binary("or", low, out.binary("shl", high, high.like(32))), value.type)


def _instruction(kind: str, qualifiers: str, type: Type) -> str:
    if kind == "load":
        return f"ld.{qualifiers}.b{type.bits}"
    if kind == "add":
        letter = "f" if type.is_float else "u"
    else:
        letter = "b" if kind not in ("min", "max") else "s" if type.is_signed else "u"
    name = {"exchange": "exch", "compare_exchange": "cas"}.get(kind, kind)
    return f"atom.{qualifiers}.{name}.{letter}{type.bits}"
