"""Emits a kernel's functions. A back end adds the entry point that calls the first."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from lowering.analysis.loops import increments, running_sums
from lowering.analysis.uniformity import Uniformity, in_each_lane, uniformity_analysis
from lowering.backends.llvm import arithmetic, atomics, faults, memory, outside
from lowering.backends.llvm.access_groups import ACCESSES, AccessGroup, access_groups
from lowering.backends.llvm.control import Control
from lowering.backends.llvm.conversions import convert_lanes
from lowering.backends.llvm.gang import Gang, pointer_type
from lowering.backends.llvm.masks import WideMaskWriter
from lowering.backends.llvm.packing import Packer
from lowering.backends.llvm.target import FAULT, STATUS, Target
from lowering.backends.llvm.text import ModuleText, Operand, Writer, constant, type_name, vector
from lowering.host.routines import Routine
from lowering.ir import ops, traversal
from lowering.ir.module import SIZE, TOKEN, WARP_SIZE
from lowering.ir.nodes import Call, Const, Function, Input, Instr, Message, Region, Value
from lowering.ir.traversal import functions, is_terminator
from lowering.ir.types import BOOL, I32, I64

Ambient = Input | Region
"""An implicit argument: a launch's number or memory, which every function receives."""

Routines = Mapping[Routine, tuple[Function, Target]]
"""Those that host code invokes, lowered, each with its own options."""


class Emitter:
    """Every function takes the mask, its own arguments and all of `ambient`.

    It returns whether it ran to its end, and its results.
    """

    def __init__(
        self,
        entry: Function,
        numbers: Mapping[Message, int],
        target: Target,
        routines: Routines | None = None,
    ) -> None:
        self.entry, self.numbers, self.target, self.routines = entry, numbers, target, routines or {}
        self.targets = dict(self.routines.values())
        self.module = ModuleText()
        self.ambient = _ambient([*functions(entry), *(f for each in self.targets for f in functions(each))])
        self.analyse = uniformity_analysis(target.strides)

    def width_of(self, item: Input) -> int:
        return self.target.lanes if self.target.strides.get(item, 0) is None else 1

    def type_of(self, item: Ambient) -> str:
        if isinstance(item, Region):
            return pointer_type(self.target, item)
        return type_name(item.type, self.width_of(item))

    def load_words(self, out: Writer, words: Sequence[Ambient]) -> dict[Ambient, str]:
        """The size, and what the kernel uses, from an array `%words`."""
        ambient: dict[Ambient, str] = {}
        for index, item in enumerate(words):
            if item in self.ambient or item in SIZE:
                address = out.name(f"getelementptr i64, ptr %words, i64 {index}")
                ambient[item] = out.name(f"load {self.type_of(item)}, ptr {address}")
        return ambient

    def call_entry(self, out: Writer, mask: Operand | None, ambient: Mapping[Ambient, str]) -> Operand:
        """Run one gang, all of it if there is no mask. Gives whether it ran to its end."""
        return self.call(out, self.analyse(self.entry, ()), mask, [], ambient)[0]

    def call(
        self,
        out: Writer,
        callee: Uniformity,
        mask: Operand | None,
        args: Sequence[str],
        ambient: Mapping[Ambient, str],
    ) -> list[Operand]:
        is_new = not self.module.has_name_for((callee, mask is None))
        name = self.module.name_for((callee, mask is None), "function")
        if is_new:
            FunctionEmitter(self, callee).emit(name, is_masked=mask is not None)
        passed = [
            *([str(mask)] if mask else []),
            *args,
            *(f"{self.type_of(x)} {ambient[x]}" for x in self.ambient),
        ]
        results = self.results(callee)
        kind = _struct(results)
        returned = out.name(f"call {kind} {name}({', '.join(passed)})")
        return [
            x._replace(name=out.name(f"extractvalue {kind} {returned}, {i}")) for i, x in enumerate(results)
        ]

    def results(self, lanes: Uniformity) -> list[Operand]:
        """Zeros of the types that a function returns."""
        widths = (self.target.lanes if lanes.stride(x) is None else 1 for x in lanes.function.results)
        zeros = (constant(x.type, 0, width) for x, width in zip(lanes.function.results, widths, strict=True))
        return [constant(BOOL, False), *zeros]


def _struct(fields: Sequence[Operand]) -> str:
    return "{" + ", ".join(field.type_name for field in fields) + "}"


def _ambient(emitted: Sequence[Function]) -> list[Ambient]:
    return list(
        dict.fromkeys([STATUS, FAULT, TOKEN, *(x for each in emitted for x in traversal.ambient(each))])
    )


class FunctionEmitter:
    def __init__(self, emitter: Emitter, lanes: Uniformity) -> None:
        self.emitter, self.function = emitter, lanes.function
        target = emitter.targets.get(self.function, emitter.target)
        has_wide_masks = target.lanes > 1 and not target.has_mask_registers
        self.out = (
            WideMaskWriter(emitter.module, target.register_bytes)
            if has_wide_masks
            else Writer(emitter.module)
        )
        self.gang = Gang(self.out, target, lanes)
        self._results: dict[Value, list[Operand]] = {}  # of invocations
        self.give_up = self.out.fresh("give_up")
        self.ambient = {item: self.out.fresh("input") for item in emitter.ambient}
        self._increments = increments(self.function)
        self._runs = access_groups(self.function.body)
        self._packer = Packer(self.gang, self._compute) if target.has_vectors and target.lanes == 1 else None
        may_regroup = target.is_serial and target.options.fast_math
        self._regrouped = running_sums(self.function) if may_regroup else set()

    def emit(self, name: str, is_masked: bool) -> None:
        out, gang = self.out, self.gang
        params = self.parameters(is_masked)
        Control(gang, self.operation, self.give_up).body(self.function.body)
        kind, returned = _struct(self.emitter.results(gang.lanes)), "undef"
        if not any(map(is_terminator, self.function.body[-1:])):
            for index, value in enumerate([constant(BOOL, True), *map(gang.held, self.function.results)]):
                returned = out.name(f"insertvalue {kind} {returned}, {value}, {index}")
            out.do(f"ret {kind} {returned}")
        out.start(self.give_up)
        out.do(f"ret {kind} zeroinitializer")
        inlining = "" if self.function in self.emitter.targets else "noinline"  # LLVM decides for routines
        inlining = "alwaysinline" if self.function is self.emitter.entry else inlining
        out.finish(f"internal {kind} {name}({', '.join(params)}) {inlining} nounwind")

    def parameters(self, is_masked: bool) -> list[str]:
        out, gang, params = self.out, self.gang, []
        if is_masked:
            gang.mask = gang.entered = gang.full._replace(name="%mask")
            params.append(str(gang.mask))
        for region in self.function.regions:
            gang.regions[region] = out.fresh("region")
            params.append(memory.base(gang, region))
        for param in self.function.params:
            gang.values[param] = Operand(out.fresh("param"), param.type, gang.width_of(param))
            params.append(str(gang.values[param]))
        for item, name in self.ambient.items():
            if isinstance(item, Region):
                gang.regions[item] = name
            else:
                gang.values[item] = Operand(name, item.type, self.emitter.width_of(item))
            params.append(f"{self.emitter.type_of(item)} {name}")
        return params

    def operation(self, node: Instr | Call) -> None:
        gang = self.gang
        if isinstance(node, Call):
            self._call(node)
        elif node.op in ACCESSES:
            if node in self._runs:
                self._access(self._runs[node])
        elif node.op in outside.RULES:
            gang.values[node] = outside.RULES[node.op](gang, node)
        elif node.op is ops.INVOKE:
            callee = self.emitter.analyse(self.emitter.routines[node.attr][0], (0,) * len(node.args))
            args = [str(gang.held(arg)) for arg in node.args]
            gang.values[node], *self._results[node] = self.emitter.call(
                self.out, callee, None, args, self.ambient
            )
        elif node.op is ops.RESULT:
            gang.values[node] = self._results[node.args[0]][node.attr]
        elif node.op is ops.FENCE:
            gang.target.fence(self.out, node.attr)
        elif node.op is ops.PAUSE:
            gang.target.pause(self.out, gang.held(node.args[0]))
        elif node.op is ops.FAIL:
            self._fail(node)
        elif node.op is ops.VALID:
            gang.values[node] = gang.held(node.args[0])
        elif node.op is ops.ANY:
            (condition,) = node.args
            is_uniform = gang.lanes.stride(condition) == 0
            gang.values[node] = (
                gang.held(condition) if is_uniform else self.out.any(gang.restrict(gang.vector(condition)))
            )
        elif node.op.effect is ops.Effect.CONVERGENT:
            self._convergent(node)
        elif self._packer and (mask := self._packer.mask(node)):
            gang.values[node] = mask
        else:
            gang.values[node] = self._compute(
                node, [gang.operand(arg, gang.width_of(node)) for arg in node.args]
            )

    def _access(self, run: AccessGroup) -> None:
        if run[0].op is ops.STORE:
            if not (self._packer and self._packer.store(run)):
                memory.store(self.gang, run)
        else:
            results = (memory.load if run[0].op is ops.LOAD else atomics.atomic)(self.gang, run)
            self.gang.values.update(zip(run, results, strict=True))

    def _convergent(self, node: Instr) -> None:
        gang = self.gang
        args = [gang.vector(arg) for arg in node.args[:1]]
        for lane in node.args[1:]:
            pattern = in_each_lane(lane) if gang.width_of(node) > 1 else None
            args.append(
                vector(I32, (n % WARP_SIZE for n in pattern))
                if pattern
                else gang.operand(lane, gang.width_of(node))
            )
        if (result := gang.target.convergent(self.out, node.op, *args)) is not None:
            gang.values[node] = result

    def _compute(self, node: Instr, args: list[Operand]) -> Operand:
        out, gang, op = self.out, self.gang, node.op
        if op is ops.CONVERT:
            return convert_lanes(gang, args[0], node.type)
        if op is ops.BITCAST:
            return out.cast("bitcast", args[0], node.type)
        if op in (ops.QUOT, ops.REM) and args[1].lanes > 1 and not isinstance(node.args[1], Const):
            args[1] = out.select(gang.mask, args[1], args[1].like(1))  # an inactive lane may hold 0
        if node in self._increments and args[0].lanes == 1:
            return out.binary("add nsw", *args)  # so that addresses can advance with it
        is_unordered = node.attr is ops.UNORDERED and gang.target.is_serial
        if is_unordered and op is not ops.ADD:
            return arithmetic.unordered_extremum(out, op, *args)
        if is_unordered or node in self._regrouped:
            terms = [out.binary("fmul contract", *args[:2]), args[2]] if op is ops.MULADD else args
            return out.binary(f"{'fsub' if op is ops.SUB else 'fadd'} reassoc contract", *terms)
        if op in arithmetic.RULES:
            return arithmetic.RULES[op](out, *args)
        if node.type.is_integer:
            return arithmetic.INTEGER_RULES[op](out, *args)
        function = partial(gang.target.float_function, out, op)
        return gang.lane_by_lane(node.type, function, *args) if op in ops.LIBM else function(*args)

    def _call(self, node: Call) -> None:
        gang, callee = self.gang, self.gang.lanes.callee(node)
        args = [memory.base(gang, region) for region in node.regions]
        args += [
            str(gang.held(arg) if gang.lanes.stride(arg) == 0 else gang.vector(arg)) for arg in node.args
        ]
        mask = gang.mask if gang.width > 1 else None
        finished, *results = self.emitter.call(self.out, callee, mask, args, self.ambient)
        self.out.proceed_if(finished, self.give_up)
        gang.values.update(zip(node.results, results, strict=True))

    def _fail(self, node: Instr) -> None:
        """The whole gang stops, and its first active lane is reported."""
        out, gang = self.out, self.gang
        lane = out.first_lane(out.bits(gang.mask), gang.width) if gang.width > 1 else ""
        words = [
            gang.held(word) if gang.lanes.stride(word) == 0 else out.lane(gang.vector(word), lane)
            for word in (TOKEN, Const(I64, self.emitter.numbers[node.attr]), *node.args)
        ]
        faults.report(out, gang.target, memory.base(gang, STATUS), memory.base(gang, FAULT), words)
        out.goto(self.give_up)
