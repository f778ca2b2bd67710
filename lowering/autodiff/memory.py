"""Whole local arrays, and variables for `PromoteLocals` to turn into values."""

from collections.abc import Callable

from lowering.ir.builder import Builder
from lowering.ir.nodes import Access, Const, Region, Space, Value
from lowering.ir.terms import Term
from lowering.ir.types import I32, Type

ZERO = Const(I32, 0)

_MAX_UNROLLED = 16


def like(region: Region) -> Region:
    return Region(Space.LOCAL, size=region.size, cells=region.cells, stays_in_memory=region.stays_in_memory)


def zeros_like(builder: Builder, region: Region) -> Region:
    made = like(region)
    _each_cell(
        builder, made, lambda offset, at, type: builder.store(offset, Const(type, 0), Access(made, at))
    )
    return made


def _each_cell(builder: Builder, region: Region, action: Callable[[Value, int, Type], object]) -> None:
    """`action` takes an offset, a displacement and a type."""
    types = {type for _, type in region.cells}
    if len(types) > 1 or len(region.cells) <= _MAX_UNROLLED:
        for at, type in region.cells:
            action(ZERO, at, type)
        return
    (type,), done = types, builder.label()
    with builder.loop([ZERO]) as loop:
        index = Term(builder, loop.params[0])
        with builder.when((index >= region.size // type.size).value):
            builder.jump(done)
        action((index * type.size).value, 0, type)
        builder.repeat(loop, [(index + 1).value])
    builder.land(done)


def copy(builder: Builder, shape: Region, source: tuple[Access, Value], target: tuple[Access, Value]) -> None:
    """The cells of `shape`, between two addresses."""

    def at(address: tuple[Access, Value], offset: Value, displacement: int) -> tuple[Value, Access]:
        access, start = address
        return (Term(builder, start) + Term(builder, offset)).value, Access(
            access.region, access.displacement + displacement
        )

    def one(offset: Value, displacement: int, type: Type) -> None:
        where, access = at(target, offset, displacement)
        builder.store(where, builder.load(type, *at(source, offset, displacement)), access)

    _each_cell(builder, shape, one)
