"""How a function looks from C. Every exported form follows this description."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from lowering.host.roots import with_roots
from lowering.host.routines import Routine, routines
from lowering.ir.module import Module
from lowering.ir.nodes import Function, Input, Region
from lowering.ir.types import I64, Type
from lowering.passes.expand import FORMULAS, Expand
from lowering.passes.pipeline import run, step
from lowering.program import Program


class Member(NamedTuple):
    name: str
    offset: int
    type: Type | CStruct
    counts: tuple[int, ...] = ()  # the dimensions, if it is an array
    is_pointer: bool = False


class CStruct(NamedTuple):
    name: str
    size: int
    members: tuple[Member, ...]
    is_built_in: bool = False  # its name says all there is to know of its layout


@dataclass(eq=False)
class Parameter:
    """A number if `source` is an input, and a pointer to `type` if it is a region."""

    name: str
    type: Type | CStruct
    source: Input | Region
    example: Any = None  # what it was for the example inputs; None for a result
    is_copied: bool = False  # a kernel sees the compound as it was at the call
    is_written: bool = False  # perhaps through a view, whose region is another
    address: Input = field(init=False)  # a pointer as a number, for the checks of overlap

    def __post_init__(self) -> None:
        self.address = Input(I64, f"{self.name} address")


@dataclass(eq=False)
class Export:
    name: str
    parameters: list[Parameter]
    program: Program
    is_kernel: bool

    @cached_property
    def routines(self) -> dict[Routine, Function]:
        """The entry, and then all that it invokes."""
        first, *others = routines(Routine(self.program.module.entry, self.program.options))
        found = {first: first.function}
        found |= {x: Program(Module(x.function, [], x.options)).module.entry for x in others}
        return with_roots({x: run(function, step(Expand, table=FORMULAS)) for x, function in found.items()})

    @property
    def entry(self) -> Function:
        return next(iter(self.routines.values()))

    @property
    def result(self) -> Type | None:
        return self.entry.results[0].type if self.entry.results else None


def fault_legend(export: Export) -> list[str]:
    """What the numbers of its faults mean, as lines of a comment."""
    lines = []
    for number, message in enumerate(export.program.messages):
        text = "".join(part if isinstance(part, str) else f"{{{part.type}}}" for part in message.parts)
        place = f" at {message.site.position.file!a}:{message.site.position.line}" if message.site else ""
        lines.append(f"  fault {number}: {(message.error or Exception).__name__!a} {text!a}{place}")
    return lines
