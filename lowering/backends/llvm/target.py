"""What the emitter asks of a machine."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence

from lowering.analysis.facts import Facts
from lowering.analysis.uniformity import Stride
from lowering.backends.llvm.text import Operand, Writer
from lowering.ir import ops
from lowering.ir.module import LOG, LOG_CAPACITY, SIZE, TOKEN, Options
from lowering.ir.nodes import Atomic, Block, Input, Instr, Loop, Region, Space, Value
from lowering.ir.types import Type

WORD = 8
"""The bytes that each number takes in a launch's arguments, and in a record."""

STATUS = Region(Space.GLOBAL, "status")
"""A 32-bit word: 0 while all is well. Whoever changes it to `FAULTED` fills in `FAULT`."""
FAULTED, INTERRUPTED = 1, 2

FAULT = Region(Space.GLOBAL, "fault")
"""One record, laid out as those of `passes.expand.ExpandPrints`."""

HEADER: tuple[Input | Region, ...] = (STATUS, FAULT, LOG, LOG_CAPACITY, TOKEN, *SIZE)
"""The first words of every launch. The program's inputs follow."""


def launch_words(inputs: Sequence[Input | Region], facts: Facts) -> list[Input | Region]:
    """What each word of a launch is to the lowered kernel."""
    return [*HEADER[: -len(SIZE)], *facts.interchanged(SIZE), *inputs]


def launch_codec(inputs: Sequence[Input | Region]) -> struct.Struct:
    """Packs a launch's arguments, each in an 8-byte word."""
    words = (
        "Q" if isinstance(x, Region) else x.type.code + "x" * (8 - x.type.size) for x in (*HEADER, *inputs)
    )
    return struct.Struct("=" + "".join(words))


class Target(ABC):
    lanes: int
    strides: Mapping[Value, Stride]  # of the inputs that differ between lanes
    spaces: Mapping[Space, str]  # what a pointer's type says of where it points
    register_bytes = 16
    has_typed_pointers = False
    has_mask_registers = True  # without them, masked stores and gathers are slow too
    has_vectors = False  # one thread can use a vector unit by itself
    warp_sums: Collection[Instr] = ()  # atomic additions that probably go to one address in all of a warp
    is_serial = False  # one thread has a core to itself, and LLVM may vectorise its loops

    def __init__(self, options: Options, facts: Facts) -> None:
        self.options, self.facts = options, facts

    @abstractmethod
    def float_function(self, out: Writer, op: ops.Op, *args: Operand) -> Operand:
        """A function of floats that is not an instruction of LLVM."""

    @abstractmethod
    def atomic(self, out: Writer, atomic: Atomic, type: Type, pointer: str, *args: Operand) -> Operand | None:
        """One thread's atomic operation, giving the old value. `pointer` is written with its type."""

    def hint(self, out: Writer, target: Block | Loop) -> str:
        """Metadata for a jump."""
        return ""

    def adds_at_once(self, type: Type, count: int, alignment: int) -> bool:
        """Whether one relaxed atomic can add to so many neighbouring numbers."""
        return False

    def add_at_once(self, out: Writer, pointer: str, addend: Operand) -> None:
        raise NotImplementedError

    def add_across_warp(self, out: Writer, pointer: str, values: Sequence[Operand]) -> None:
        raise NotImplementedError

    def pause(self, out: Writer, count: Operand) -> None:
        raise NotImplementedError

    @abstractmethod
    def fence(self, out: Writer, atomic: Atomic) -> None: ...

    @abstractmethod
    def convergent(self, out: Writer, op: ops.Op, *args: Operand) -> Operand | None:
        """One of the four that `passes.converge` leaves."""

    @abstractmethod
    def polls(self, loop: Loop) -> bool:
        """Whether each pass of `loop` must look at `STATUS`."""
