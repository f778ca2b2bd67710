"""Compiles host code: a routine and all that it invokes, behind one C function."""

from collections.abc import Sequence
from dataclasses import replace

from lowering.analysis.facts import NO_FACTS
from lowering.backends.cpu import numba_adapter
from lowering.backends.cpu.target import CpuTarget
from lowering.backends.interface import Fetch
from lowering.backends.llvm.emitter import Ambient, Emitter
from lowering.backends.llvm.target import FAULT, STATUS, WORD
from lowering.backends.llvm.text import Operand, Writer, constant
from lowering.host.roots import ARENA, ARENA_BYTES, with_roots
from lowering.host.routines import Routine, routines
from lowering.ir.module import MAX_FAULT_FIELDS, THREAD, TOKEN, Module
from lowering.ir.nodes import Input, Message, Region, Space
from lowering.ir.types import I64
from lowering.program import Program

TABLE = Region(Space.GLOBAL, "table")
"""Words that the caller has prepared. The last of them, counted from the front, are the program's inputs."""

FAULT_AT = ARENA_BYTES + WORD
"""The status lies after the arena, and then comes the fault's record."""
_SCRATCH_BYTES = FAULT_AT + WORD * (5 + MAX_FAULT_FIELDS)
_DATA_AT = 16  # in a NumPy array's object


class HostCode:
    def __init__(self, entry: Routine) -> None:
        programs = {each: Program(Module(each.function, [], each.options)) for each in routines(entry)}
        self.messages: list[Message] = [*dict.fromkeys(x for p in programs.values() for x in p.messages)]
        lowered = with_roots({each: program.lower(NO_FACTS) for each, program in programs.items()})
        callees = {
            each: (lowered[each], CpuTarget(replace(each.options, is_interruptible=False), NO_FACTS, 1))
            for each in lowered
        }
        numbers = {message: number for number, message in enumerate(self.messages)}
        self._emitter = Emitter(lowered[entry], numbers, callees[entry][1], callees)
        self._out = Writer(self._emitter.module)
        self._ambient: dict[Ambient, str] = dict.fromkeys((*THREAD, TOKEN), "0")
        self._params = [Operand(f"%arg{n}", x.type) for n, x in enumerate(entry.function.params)]

    def as_c_function(self, fetch: Fetch) -> numba_adapter.MachineCode:
        """For a routine that cannot fail, has one result, and uses no arena of its own."""
        self._ambient |= dict.fromkeys((STATUS, FAULT), "null")
        return self._load(self._call()[1], fetch)

    def as_method(
        self, inputs: Sequence[Input | Region], at: int, finish: str, fetch: Fetch
    ) -> numba_adapter.MachineCode:
        """The first parameter is a NumPy array that holds `TABLE`, with `inputs` from the word `at` on.

        `finish` is a C function of the arena, the routine's result, and its parameters. It gives the result.
        """
        out, ambient = self._out, self._ambient
        holder = out.name(f"inttoptr {self._params[0]} to ptr")
        ambient[TABLE] = out.name(
            f"load ptr, ptr {out.name(f'getelementptr i8, ptr {holder}, i64 {_DATA_AT}')}"
        )
        out.do(f"%words = getelementptr i64, ptr {ambient[TABLE]}, i64 {at}")
        ambient |= self._emitter.load_words(out, inputs)
        arena = ambient[ARENA] = out.allocate(f"i8, i32 {_SCRATCH_BYTES}", WORD)
        out.call("llvm.memset.p0.i64", "void", f"ptr {arena}", "i8 0", constant(I64, FAULT_AT), "i1 0")
        for region, offset in ((STATUS, ARENA_BYTES), (FAULT, FAULT_AT)):
            ambient[region] = out.name(f"getelementptr i8, ptr {arena}, i64 {offset}")
        result = out.call(finish, "i64", f"ptr {arena}", self._call()[1], *self._params)
        return self._load(Operand(result, I64), fetch)

    def _call(self) -> list[Operand]:
        emitter = self._emitter
        callee = emitter.analyse(emitter.entry, (0,) * len(self._params))
        return emitter.call(self._out, callee, None, [*map(str, self._params)], self._ambient)

    def _load(self, result: Operand, fetch: Fetch) -> numba_adapter.MachineCode:
        self._out.do(f"ret {result}")
        self._out.finish(f"{result.type_name} @entry({', '.join(map(str, self._params))}) nounwind")
        self.llvm = str(self._emitter.module)
        return numba_adapter.load(self.llvm, fetch, is_serial=True)
