"""The entry points through which code outside a launch calls a program: exported code, and Numba's."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

from lowering.analysis.effects import can_fault
from lowering.analysis.facts import NO_FACTS
from lowering.backends.exports import Export, fault_legend
from lowering.backends.interface import LinkedCode
from lowering.backends.llvm.emitter import Ambient, Emitter
from lowering.backends.llvm.target import FAULT, STATUS, WORD, Target
from lowering.backends.llvm.text import ModuleText, Operand, Writer, type_name
from lowering.ir.module import SIZE, THREAD, TOKEN, SideEffect
from lowering.ir.nodes import Atomic, Function, Input, Loop
from lowering.ir.traversal import count_nodes
from lowering.ir.types import Type
from lowering.passes.pipeline import MAX_INLINED_NODES
from lowering.program import Program

NUMBER_WORD, FIRST_FIELD_WORD = 1, 5
"""Where a fault's record has the number of its message, and the numbers in that message."""

CANNOT_PRINT = {
    SideEffect.PRINTS: (
        "exported LLVM and PTX cannot print, as it is Python that formats the text",
        'Remove the print, or export with backend="cpp".',
    )
}


class ExportModule(ModuleText):
    def name_for(self, item: object, stem: str) -> str:
        return super().name_for(item, f"lc_{stem}")  # no export's name starts so


class Unshared(Target):
    """For a function that shares no memory. It has no status word, which would hinder vectorising."""

    def atomic(self, out: Writer, atomic: Atomic, type: Type, pointer: str, *args: Operand) -> Operand:
        assert atomic.kind == "compare_exchange"
        return args[0]  # a fault asks whether it is the first, which it is

    def polls(self, loop: Loop) -> bool:
        return False


class Wrapper:
    """A function that takes `passed`, and calls the emitter's entry with them."""

    def __init__(self, emitter: Emitter, passed: Sequence[Ambient]) -> None:
        self.emitter, self.passed, self.out = emitter, passed, Writer(emitter.module)
        self.ambient: dict[Ambient, str] = {STATUS: "null", FAULT: "null", TOKEN: "1"}
        self.ambient.update(dict.fromkeys(THREAD, "0"))
        self.ambient.update((item, f"%arg{index}") for index, item in enumerate(passed))

    def typed(self, item: Ambient) -> str:
        return f"{self.emitter.type_of(item)} {self.ambient[item]}"

    def call(self) -> list[Operand]:
        """Gives whether the entry finished without a fault, and then its results."""
        emitter = self.emitter
        return emitter.call(self.out, emitter.analyse(emitter.entry, ()), None, [], self.ambient)


def linked_function(program: Program, entry: Function, target: Target) -> LinkedCode:
    """It takes the arguments and room for a fault's record, and returns all that `Wrapper.call` gives."""
    wrapper = Wrapper(Emitter(entry, program.numbers, target), [*program.inputs, FAULT])
    out, results = wrapper.out, wrapper.call()
    kind, returned = "{" + ", ".join(result.type_name for result in results) + "}", "undef"
    for index, result in enumerate(results):
        returned = out.name(f"insertvalue {kind} {returned}, {result}, {index}")
    out.do(f"ret {kind} {returned}")
    inlining = "alwaysinline " * (count_nodes(entry) <= MAX_INLINED_NODES)
    out.finish(f"{kind} @entry({', '.join(map(wrapper.typed, wrapper.passed))}) {inlining}nounwind")
    text = str(out.module)
    name = "luisa_lang_func_" + hashlib.sha256(text.encode()).hexdigest()[:32]
    return LinkedCode(name, text.replace("@entry(", f"@{name}("))


class ExportWrapper(Wrapper):
    """It has the export's C signature."""

    def __init__(self, export: Export, target: Target, module: ExportModule) -> None:
        emitter = Emitter(export.program.lower(NO_FACTS), export.program.numbers, target)
        emitter.module, self.export = module, export
        sources = (parameter.source for parameter in export.parameters)
        super().__init__(emitter, [*sources, *[*SIZE] * export.is_kernel, *[STATUS] * reports_faults(export)])
        if reports_faults(export):
            self.ambient[FAULT] = self.out.name(f"getelementptr i8, {self.typed(STATUS)}, i64 {WORD}")

    def call(self) -> list[Operand]:
        for parameter in self.export.parameters:
            if parameter.address in self.emitter.ambient:
                address = self.out.name(f"ptrtoint {self.typed(parameter.source)} to i64")
                self.ambient[parameter.address] = address
        return super().call()

    def function(self) -> None:
        """Emit the whole wrapper of an export that is not a kernel."""
        result = self.export.result
        _, *results = self.call()  # zeros, after a fault
        self.out.do(f"ret {results[0] if results else 'void'}")
        self.finish(_extension(result) + type_name(result) if result else "void")

    def finish(self, result: str) -> None:
        parameters = []
        for index, item in enumerate(self.passed):
            extension = _extension(item.type) if isinstance(item, Input) else ""
            parameters.append(f"{self.emitter.type_of(item)} {extension}%arg{index}")
        self.out.finish(f"{result} @{self.export.name}({', '.join(parameters)}) nounwind")


def reports_faults(export: Export) -> bool:
    return export.is_kernel or can_fault(export.entry)


def legend(exports: Sequence[Export], comment: str) -> str:
    """Each export's parameters, and what the numbers of its faults mean."""
    lines = ["Generated by luisa-lang."]
    for export in exports:
        names = [parameter.name for parameter in export.parameters]
        names += [size.name for size in SIZE] * export.is_kernel + ["fault"] * reports_faults(export)
        lines.append(f"{export.name} takes {names!a}")
        lines += fault_legend(export)
    return "".join(f"{comment} {line}\n" for line in lines)


def _extension(type: Type) -> str:
    """How C passes a small integer."""
    return "" if type.bits >= 32 else "signext " if type.is_signed else "zeroext "
