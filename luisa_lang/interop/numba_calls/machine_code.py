"""The LLVM text of a function, to be linked into its caller's module.

It takes the arguments and room for a fault's record, and returns whether it finished, and the results.
"""

import hashlib
from typing import NamedTuple

from lowering.analysis.facts import NO_FACTS
from lowering.backends.cpu.math import expansions
from lowering.backends.cpu.target import CpuTarget
from lowering.backends.cuda.errata import corrected_in_advance
from lowering.backends.cuda.numba_adapter import DEFAULT_CAPABILITY
from lowering.backends.cuda.target import CudaTarget
from lowering.backends.llvm.emitter import Ambient, Emitter
from lowering.backends.llvm.target import FAULT, STATUS, Target
from lowering.backends.llvm.text import Operand, Writer
from lowering.ir.nodes import THREAD, TOKEN, Atomic, Function, Loop
from lowering.ir.types import Type
from lowering.program import MAX_INLINED_NODES, Program, size

NUMBER_WORD, FIRST_FIELD_WORD = 1, 5
"""Where a fault's record has the number of its message, and the numbers in that message."""


class Code(NamedTuple):
    name: str
    text: str


class _Alone(Target):
    """The function shares no memory, so there is no status word, which would keep loops from vectorising."""

    def atomic(self, out: Writer, atomic: Atomic, type: Type, pointer: str, *args: Operand) -> Operand:
        assert atomic.kind == "compare_exchange"
        return args[0]  # a fault asks whether it is the first, which it is

    def polls(self, loop: Loop) -> bool:
        return False


class _Cpu(_Alone, CpuTarget):
    pass


class _Gpu(_Alone, CudaTarget):
    pass


def for_cpu(program: Program) -> Code:
    return _code(program, program.lower(NO_FACTS, expansions(False)), _Cpu(program.options, NO_FACTS, 1))


def for_cuda(program: Program) -> Code:
    target = _Gpu(program.options, NO_FACTS, DEFAULT_CAPABILITY)
    target.spaces = {}  # the record is a local of the caller
    name, text = _code(program, program.lower(NO_FACTS), target)
    return Code(name, corrected_in_advance(text))


def _code(program: Program, entry: Function, target: Target) -> Code:
    emitter = Emitter(entry, program.numbers, target)
    out = Writer(emitter.module)
    passed: dict[Ambient, str] = {item: f"%arg{index}" for index, item in enumerate([*program.inputs, FAULT])}
    fixed: dict[Ambient, str] = {STATUS: "null", TOKEN: "1", **dict.fromkeys(THREAD, "0")}
    results = emitter.call(out, emitter.analyse(entry, ()), None, [], passed | fixed)
    kind, returned = "{" + ", ".join(result.type_name for result in results) + "}", "undef"
    for index, result in enumerate(results):
        returned = out.name(f"insertvalue {kind} {returned}, {result}, {index}")
    out.do(f"ret {kind} {returned}")
    parameters = ", ".join(f"{emitter.type_of(item)} {name}" for item, name in passed.items())
    inlining = "alwaysinline " * (size(entry) <= MAX_INLINED_NODES)
    out.finish(f"{kind} @entry({parameters}) {inlining}nounwind")
    text = str(emitter.module)
    name = "luisa_lang_func_" + hashlib.sha256(text.encode()).hexdigest()[:32]
    return Code(name, text.replace("@entry(", f"@{name}("))
