"""A whole kernel: its entry, its options, and what a launch must supply."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lowering.ir.nodes import Function, Input, Region, Space
from lowering.ir.types import I32, I64

Triple = tuple[int, int, int]

SIMD_WIDTHS = (1, 2, 4, 8, 16, 32, 64)


@dataclass(frozen=True)
class Options:
    checked: bool = True
    fast_math: bool = False
    fuse_multiply_add: bool = True
    block_size: Triple | None = None
    simd_width: int | None = None  # the threads that a core of the CPU runs in lockstep, if the user says
    is_coarse: bool = False  # a dispatch of few threads may be long, so they take a core each, not a lane
    is_parallel_loop: bool = False  # the threads stand for a loop's iterations, and must give its result
    is_speculative: bool = False  # it is a plain loop, so they must give its very bits
    has_long_loops: bool = False  # each innermost one makes enough passes to be vectorised by itself
    is_interruptible: bool = True  # its long loops look whether they should stop
    heap_size: int = 4096  # for each thread, if the kernel uses a heap

    @property
    def block(self) -> Triple:
        """As the kernel sees it. If its threads do not cooperate, a GPU may be given another."""
        return self.block_size or (256, 1, 1)


class Resource:
    """Memory or a service, such as a heap, that a launch must supply besides the arguments."""

    purpose: str  # what needs it, in the user's terms
    regions: tuple[Region, ...]
    needs_all_threads = False  # all threads of the dispatch must run at once

    def finish(self) -> None:
        """Emit what each thread does last."""


class SideEffect(enum.Enum):
    """What not every caller can give a meaning to."""

    PRINTS = enum.auto()
    COOPERATES = enum.auto()  # through shared memory, barriers or warps
    READS_POSITION = enum.auto()  # of its thread, in a dispatch


Refusals = Mapping[SideEffect, tuple[str, str]]
"""The effects that a caller cannot take, each with the cause and the advice of its error."""


@dataclass(eq=False)
class Module:
    entry: Function
    inputs: list[Input | Region]  # in the order of the launch's arguments
    options: Options = Options()
    resources: Sequence[Resource] = ()  # their regions are the last inputs


# What every launch supplies.
THREAD = tuple(Input(I32, f"thread_{axis}", (0, I32.max - 1)) for axis in "xyz")
SIZE = tuple(Input(I32, f"size_{axis}", (1, I32.max)) for axis in "xyz")
GROUP = tuple(Input(I32, f"block_{axis}", (0, I32.max - 1)) for axis in "xyz")
MEMBER = tuple(Input(I32, f"member_{axis}", (0, 1023)) for axis in "xyz")  # of its block
WARP_SIZE = 32
LANE = Input(I32, "lane", (0, WARP_SIZE - 1))
LOG = Region(Space.GLOBAL, "log")  # what the kernel prints: see `passes.expand`
LOG_CAPACITY = Input(I64, "log_capacity", (0, I32.max))
TOKEN = Input(I64, "token")  # tells the host which kernel a fault or a printed line came from

MAX_FAULT_FIELDS = 56
