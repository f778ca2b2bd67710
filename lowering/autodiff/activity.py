"""Finds what a derivative passes through, and refuses what it cannot."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from typing import NamedTuple

from lowering.analysis.effects import effects
from lowering.analysis.liveness import phi_inputs
from lowering.autodiff.rules import STEPS
from lowering.ir import ops
from lowering.ir.folding import made_by
from lowering.ir.nodes import Call, Function, Instr, Region, Site, Space, Value
from lowering.ir.traversal import accessed_value, functions, is_access, reachable, walk
from lowering.passes.dead_code import EliminateDeadCode
from lowering.passes.inline import Inline
from lowering.passes.scalar_replacement import PromoteLocals


class NotDifferentiable(Exception):
    def __init__(self, what: str, fix: str, site: Site | None) -> None:
        self.cause, self.fix, self.site = f"{what} cannot be differentiated", fix, site


class ActiveMemory(NamedTuple):
    """The floats of a region, or all else in it."""

    region: Region
    are_floats: bool = True


def prepared(entry: Function) -> Function:
    """In SSA form, and with no calls but those that bring their own derivative."""
    done: dict[Function, Function] = {}
    for function in functions(entry):
        inline = Inline(function, lambda old, new: old.pullback is None)
        inline.callees = done
        done[function] = EliminateDeadCode(PromoteLocals(inline.run()).run()).run()
    return done[entry]


def contents_of(access: Instr) -> ActiveMemory:
    value, atomic = accessed_value(access), access.attr.atomic
    swaps_floats = atomic and atomic.kind == "compare_exchange" and made_by(value, ops.BITCAST)
    return ActiveMemory(access.attr.region, bool(value.type.is_float or swaps_floats))


def carriers(node: Instr) -> list[Value]:
    """The operands that pass a change on. An integer has one only as a float's bits, which is refused."""
    op, args = node.op, list(node.args)
    is_cut = op is ops.CONVERT and args[0].type.is_float and not node.type.is_float
    if is_cut or op in STEPS or op is ops.BALLOT or node.type.is_bool:
        return []
    if op is ops.SHUFFLE:
        return args[:1]
    return args[1:] if op in (ops.SELECT, ops.STAND_IN) else args[:1] if op is ops.COPYSIGN else args


class Flows:
    """From each value and memory to those that change with it."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self._forward: dict[Hashable, list[Hashable]] = defaultdict(list)
        self._backward: dict[Hashable, list[Hashable]] = defaultdict(list)
        for param, args in phi_inputs(function.body).items():
            self._add(args, [param])
        for node in walk(function.body):
            if isinstance(node, Call):
                self._add([*node.args, *_read_by(node)], node.results)
            elif is_access(node):
                self._add(node.args[1:], [contents_of(node)])
                self._add([contents_of(node)], [] if node.op is ops.STORE else [node])
            elif isinstance(node, Instr):
                self._add(carriers(node), [node])

    def _add(self, origins: Iterable[Hashable], targets: Collection[Hashable]) -> None:
        for origin in origins:
            self._forward[origin] += targets
            for target in targets:
                self._backward[target].append(origin)

    def varied(self, inputs: Iterable[Hashable]) -> set[Hashable]:
        return reachable(inputs, self._forward.get)

    def between(self, inputs: Iterable[Hashable], outputs: Iterable[Hashable]) -> set[Hashable]:
        return self.varied(inputs) & reachable(outputs, self._backward.get)

    def active(self, inputs: Iterable[Hashable], outputs: Iterable[Hashable]) -> set[Hashable]:
        """What lies on a path between them. Refuses a path that has no derivative."""
        active = self.between(inputs, outputs)
        for node in walk(self.function.body):
            if isinstance(node, Instr) and node.op is ops.BITCAST and node in active:
                what = "a float that is taken as bits, or stored in a quantized field,"
                raise NotDifferentiable(what, "To treat it as a constant, use lc.detach(...).", node.site)
            if isinstance(node, Call) and not active.isdisjoint(node.results) and active & _read_by(node):
                what = "an array that an @lc.custom_vjp function reads"
                raise NotDifferentiable(what, "Pass the function the array's elements.", node.site)
        return active


def _read_by(call: Call) -> set[Hashable]:
    return set(map(ActiveMemory, effects(call.function)[call.function].at(call).reads))


def is_own(region: Region, function: Function) -> bool:
    return region.space is Space.LOCAL and region not in function.regions
