"""Replaces calls with the bodies of their functions."""

from collections.abc import Callable
from dataclasses import replace

from lowering.ir.nodes import Access, Call, Function, Instr, Region, Space, Value
from lowering.ir.rewriter import Rewriter


class Inline(Rewriter):
    def __init__(self, function: Function, wanted: Callable[[Function, Function], bool]) -> None:
        """`wanted` is given each callee as it was, and as the passes so far have left it."""
        super().__init__(function)
        self._wanted = wanted

    def call(self, node: Call) -> None:
        callee = self.callees.get(node.function, node.function)
        if not self._wanted(node.function, callee):
            super().call(node)
            return
        copy = CopyFunction(callee, dict(zip(callee.regions, node.regions, strict=True)))
        copy.builder = self.builder
        copy.values.update(zip(callee.params, self.all(node.args), strict=True))
        copy.body(callee.body)
        self.values.update(zip(node.results, copy.all(callee.results), strict=True))


class CopyFunction(Rewriter):
    """One inlined copy, with the caller's regions and local regions of its own."""

    def __init__(self, function: Function, regions: dict[Region, Region]) -> None:
        super().__init__(function)
        self._regions = regions

    def region(self, region: Region) -> Region:
        if region not in self._regions:
            self._regions[region] = replace(region) if region.space is Space.LOCAL else region
        return self._regions[region]

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if isinstance(node.attr, Access):
            access = node.attr._replace(region=self.region(node.attr.region))
            return self.builder.emit(node.op, *args, type=node.type, attr=access)
        return super().instr(node, args)

    def call(self, node: Call) -> None:
        super().call(replace(node, regions=[self.region(region) for region in node.regions]))
