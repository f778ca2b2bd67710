"""The shape of a program.

A body is a list of nodes. Control is structured as in WebAssembly, and nothing falls through:

- a `Jump` to a `Block` goes on after that block, and supplies its results;
- a `Jump` to a `Loop` starts its next pass, and can only be the last node of that loop's body;
- the body of an `If` always leaves, so the code after it is the other arm.

A value is visible in the rest of the body that defines it. The frontend may also use a value
wherever its definition dominates; `passes.promote` ends that liberty.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lowering.ir import ops
from lowering.ir.types import I32, I64, Scalar, Type

serials = itertools.count()

Triple = tuple[int, int, int]


class Position(NamedTuple):
    file: str
    function: str
    line: int
    column: int | None = None
    end_column: int | None = None


class Site(NamedTuple):
    """A position in the user's source, and the call that led there."""

    position: Position
    caller: Site | None = None


class Value:
    """Used directly, a parameter of a function or loop, or a result of a block or call."""

    __slots__ = ("serial", "type")

    def __init__(self, type: Type) -> None:
        self.type = type
        self.serial = next(serials)


class Const(Value):
    __slots__ = ("value",)

    def __init__(self, type: Type, value: Scalar) -> None:
        self.type, self.serial = type, -1
        self.value = type.convert(value)


class Input(Value):
    """A number given at launch, visible in every function. An integer lies within `bounds`."""

    __slots__ = ("bounds", "name")

    def __init__(self, type: Type, name: str, bounds: tuple[int, int] | None = None) -> None:
        self.type, self.serial = type, -1
        self.name = name
        self.bounds = bounds or (type.min, type.max)


class Instr(Value):
    """One operation. Those without a result have the type `bool`, and no uses."""

    __slots__ = ("args", "attr", "op", "site")

    def __init__(
        self, op: ops.Op, type: Type, args: Sequence[Value], attr: object, site: Site | None
    ) -> None:
        self.type, self.serial = type, next(serials)
        self.op, self.args, self.site = op, args, site
        self.attr: Any = attr  # its type depends on the operation, as `ops` says


class Space(enum.Enum):
    GLOBAL = "global"  # an array given at launch
    LOCAL = "local"  # private to a thread, and fully written before it is read
    SHARED = "shared"  # by the threads of a block
    CONSTANT = "constant"


@dataclass(eq=False)
class Region:
    """Memory, addressed by byte offset. Only global regions can overlap one another."""

    space: Space
    name: str = ""
    size: int = 0  # of any but a global region
    cells: Sequence[tuple[int, Type]] = ()  # the offset and type of each scalar in a local region
    data: bytes = b""  # of a constant region
    serial: int = field(default_factory=serials.__next__)
    is_lent: bool = False  # the host may write it while the kernel runs
    is_maintained: bool = False  # commands of the host must follow a launch that writes it
    is_owned: bool = False  # no thread uses what another writes, unless atomics or barriers order them
    strides: Sequence[Value] = ()  # of an array, those that are passed at launch


Cell = tuple[Region, int | None]
"""One scalar of a region, or of each of its elements, by its displacement. None stands for any of them."""


class Atomic(NamedTuple):
    kind: str  # add, min, max, and, or, xor, exchange, compare_exchange, load, store or fence
    order: str = "relaxed"  # or acquire, release, acq_rel, seq_cst
    scope: str = "device"  # or block, system


class Access(NamedTuple):
    """The address is the region's, plus the operation's first operand, plus `displacement`."""

    region: Region
    displacement: int = 0
    atomic: Atomic | None = None
    remark: Hashable = None  # for the frontend's analyses


class MessageField(NamedTuple):
    """Where a run-time number appears in a message."""

    type: Type
    spec: str = ""  # Python's format specification
    choices: tuple[str, ...] = ()  # if given, the number selects one of these texts


@dataclass(frozen=True, eq=False)
class Message:
    parts: tuple[str | MessageField, ...]
    site: Site | None
    error: type[BaseException] | None = None  # what a fault raises


class Inexact(NamedTuple):
    """Why a number may not be the true one. On integer arithmetic, it says that wrapping is such a case."""

    cause: str
    fix: str


@dataclass(eq=False)
class Block:
    body: list[Node] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)


@dataclass(eq=False)
class Loop:
    params: list[Value]
    args: list[Value]  # the parameters of the first pass
    body: list[Node] = field(default_factory=list)


@dataclass(eq=False)
class If:
    condition: Value
    body: list[Node] = field(default_factory=list)
    site: Site | None = None


@dataclass(eq=False)
class Jump:
    target: Block | Loop
    args: list[Value]


@dataclass(eq=False)
class Call:
    function: Function
    regions: list[Region]
    args: list[Value]
    results: list[Value]
    site: Site | None = None


Node = Instr | Block | Loop | If | Jump | Call


@dataclass(eq=False)
class Function:
    """Unlike other bodies, a function's may run to its end, and then gives `results`."""

    name: str
    regions: list[Region] = field(default_factory=list)
    params: list[Value] = field(default_factory=list)
    body: list[Node] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    pullback: Function | None = None
    """The user's derivative: from its parameters, and its floats' cotangents, to its floats' adjoints."""


@dataclass(frozen=True)
class Options:
    checked: bool = True
    fast_math: bool = False
    fuse_multiply_add: bool = True
    block_size: Triple | None = None
    is_coarse: bool = False  # a dispatch of few threads may be long, so they take a core each, not a lane
    is_parallel_loop: bool = False  # the threads stand for a loop's iterations, and must give its result
    has_long_loops: bool = False  # each innermost one makes enough passes to be vectorised by itself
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
