"""The shape of a program.

A body is a list of nodes. Control is structured as in WebAssembly, and nothing falls through:

- a `Jump` to a `Block` goes on after that block, and supplies its results;
- a `Jump` to a `Loop` starts its next pass, and can only be the last node of that loop's body;
- the body of an `If` always leaves, so the code after it is the other arm.

A value is visible in the rest of the body that defines it. The frontend may also use a value
wherever its definition dominates; `passes.scalar_replacement` ends that liberty.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lowering.ir import ops
from lowering.ir.types import Scalar, Type

serials = itertools.count()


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
    stays_in_memory: bool = False  # if it is indexed at run time, however few cells it has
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


class Role(enum.Enum):
    """What a library may promise of an integer that it loads, so that differentiation need not log it."""

    GUARD = enum.auto()  # it only spares a write that would change nothing, so it may be taken as 0
    LINK = enum.auto()  # once positive it stays so, and leads to a block that begins as zeros
    MADE_LINK = enum.auto()  # the same, and unless it is `> 0` this thread goes on to make it so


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
