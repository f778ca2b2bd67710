"""The adjoint of a memory's contents collects in its *shadow*, which has the same layout."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from lowering.ir import ops
from lowering.ir.builder import Builder
from lowering.ir.module import THREAD
from lowering.ir.nodes import Access, Atomic, Const, Region, Value
from lowering.ir.terms import Term
from lowering.ir.types import I64, Type


class Shadow(NamedTuple):
    """Each method takes several scalars at one offset, and goes through them in rising order."""

    region: Region
    is_private: bool  # no two threads use one element
    is_seed: bool = False  # nothing is added to it, and nothing is read twice, so it need not be cleared
    unfilled: tuple[Type, ...] = ()  # the scalars of an element, if each thread must first clear its own

    def begin(self, builder: Builder) -> None:
        sizes = [type.size for type in self.unfilled]
        for at, type in zip(itertools.accumulate([0, *sizes]), self.unfilled, strict=False):
            offset = Term(builder, THREAD[0]).to(I64) * sum(sizes)
            builder.store(offset.value, Const(type, 0), Access(self.region, at))

    def add(self, builder: Builder, offset: Value, amounts: Mapping[int, Term]) -> None:
        """For loads."""
        if not self.is_private:
            for at in sorted(amounts):
                builder.emit(
                    ops.ATOMIC, offset, amounts[at].value, attr=Access(self.region, at, Atomic("add"))
                )
            return
        held = self.read(builder, offset, {at: amount.type for at, amount in amounts.items()})
        for at, total in [(at, held[at] + amounts[at]) for at in held]:
            builder.store(offset, total.value, Access(self.region, at))

    def read(self, builder: Builder, offset: Value, types: Mapping[int, Type]) -> dict[int, Term]:
        """For atomic additions."""
        return {
            at: Term(builder, builder.load(types[at], offset, Access(self.region, at)))
            for at in sorted(types)
        }

    def clear(self, builder: Builder, offset: Value, types: Mapping[int, Type]) -> None:
        """For stores of constants."""
        for at in () if self.is_seed else sorted(types):
            builder.store(offset, Const(types[at], 0), Access(self.region, at))

    def take(self, builder: Builder, offset: Value, types: Mapping[int, Type]) -> dict[int, Term]:
        """For stores: what was there before has no part in what follows."""
        if not self.is_private:  # of several threads that store the same, just one must count
            swaps = {at: Access(self.region, at, Atomic("exchange")) for at in types}
            return {
                at: Term(builder, builder.emit(ops.ATOMIC, offset, Const(types[at], 0), attr=swaps[at]))
                for at in types
            }
        held = self.read(builder, offset, types)
        self.clear(builder, offset, types)
        return held
