"""How a function looks from C. Every exported form, not only C++, follows this description."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

from lowering.ir import ops
from lowering.ir.nodes import (
    Access,
    Call,
    Function,
    Input,
    Instr,
    Region,
    Site,
    Space,
    Value,
    functions,
    instructions,
    operands,
    walk,
)
from lowering.ir.types import I64, Type
from lowering.passes import overflow_tests
from lowering.passes.expand import Expand
from lowering.program import Program, run


class Unsupported(Exception):
    """What a kernel may do, but this form of export cannot."""

    def __init__(self, cause: str, fix: str, site: Site | None) -> None:
        super().__init__(cause)
        self.cause, self.fix, self.site = cause, fix, site


class Member(NamedTuple):
    name: str
    offset: int
    type: Type | CStruct
    counts: tuple[int, ...] = ()  # the dimensions, if it is an array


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
    def entry(self) -> Function:
        return run(self.program.module.entry, partial(Expand, table=overflow_tests.FORMULAS))

    @property
    def result(self) -> Type | None:
        return self.entry.results[0].type if self.entry.results else None


def can_fault(function: Function) -> bool:
    return any(node.op is ops.FAIL for node in instructions(function))


def ambient(entry: Function) -> dict[Function, list[Input | Region]]:
    """The inputs and arrays that each function, or one that it calls, uses without being passed them."""
    found: dict[Function, list[Input | Region]] = {}
    for function in functions(entry):
        mentioned: list[Value | Region] = []
        for node in walk(function.body):
            mentioned += operands(node)
            if isinstance(node, Call):
                mentioned += [*node.regions, *found[node.function]]
            elif isinstance(node, Instr) and isinstance(node.attr, Access):
                mentioned.append(node.attr.region)
        found[function] = [
            item
            for item in dict.fromkeys([*mentioned, *function.results])
            if isinstance(item, Input)
            or (isinstance(item, Region) and item.space is Space.GLOBAL and item not in function.regions)
        ]
    return found
