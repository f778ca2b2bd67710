"""Reverse mode: the original code, and then its mirror image, which takes the same path backward.

The derivative of the outputs with respect to a value, its *adjoint*, collects in a variable. On the way back
only shadows are read from memory, except by a loop that runs again.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

from lowering.analysis.effects import is_cooperative, is_write
from lowering.autodiff import memory, warps
from lowering.autodiff.activity import ActiveMemory, Flows, is_own, prepared
from lowering.autodiff.checkpoints import BYTES_IF_COOPERATING, BYTES_IN_ALL, Checkpoints
from lowering.autodiff.memory import ZERO
from lowering.autodiff.needed_values import always_fails, is_active
from lowering.autodiff.rules import RULES, times
from lowering.autodiff.shadows import Shadow
from lowering.autodiff.sweeps import Again, Sweep, Trace
from lowering.ir import ops
from lowering.ir.builder import Label
from lowering.ir.module import LANE
from lowering.ir.nodes import (
    Access,
    Block,
    Call,
    Const,
    Function,
    If,
    Instr,
    Jump,
    Loop,
    Node,
    Region,
    Space,
    Value,
)
from lowering.ir.terms import LocalCell, Term
from lowering.ir.traversal import instructions_in, used_values, walk
from lowering.ir.types import I64, Type
from lowering.passes.dead_code import EliminateDeadCode
from lowering.passes.scalar_replacement import PromoteLocals

_MAX_FORMULA_DEPTH = 12


def with_pullback(function: Function, inputs: Sequence[Value]) -> Function:
    """Also takes a cotangent for each result that is a float, and also gives the adjoint of each input."""
    outputs = [result for result in function.results if result.type.is_float]
    reverse = Reverse(function, Flows(function).active(inputs, outputs), {})
    cotangents = [Value(x.type) for x in outputs]
    Sweep(reverse.trace, has_effects=True).body(function.body)
    results = [*map(reverse.primal, function.results)]
    if reverse.builder.reachable:
        for output, cotangent in zip(outputs, cotangents, strict=True):
            reverse.add(output, Term(reverse.builder, cotangent))
        reverse.run()
        results += [(reverse.adjoint(value) + 0.0).value for value in inputs]
    else:
        results += [Const(value.type, 0) for value in inputs]
    params = [*function.params, *cotangents]
    return finished(Function(function.name, function.regions, params, reverse.builder.body, results))


class _PromoteAdjoints(PromoteLocals):
    def unset(self, type: Type) -> Value:
        """Adding to -0.0 changes nothing, so the first addition to each adjoint folds away."""
        return Const(type, -0.0)


def finished(function: Function) -> Function:
    return EliminateDeadCode(_PromoteAdjoints(function).run()).run()


class Reverse:
    def __init__(
        self, function: Function, active: Collection[Hashable], shadows: Mapping[Region, Shadow]
    ) -> None:
        """`shadows` are those of the regions that are not a thread's own."""
        self._active, self._shadows = active, dict(shadows)
        self._adjoints: dict[Hashable, LocalCell] = {}
        self._busy: set[Node] = set()
        self._not_taken: set[Node] = set()
        self._find_busy(function.body)
        nodes, changing, histories = list(walk(function.body)), set(), {}
        last_stores = {
            n.attr.region: at for at, n in enumerate(nodes) if isinstance(n, Instr) and n.op is ops.STORE
        }
        loops = sum(isinstance(node, Loop) for node in self._busy)
        is_shared = any(x.region.space is Space.SHARED for x in shadows.values())
        cooperates = is_shared or LANE in used_values(function) or any(map(is_cooperative, self._busy))
        room = BYTES_IF_COOPERATING if cooperates else BYTES_IN_ALL
        for at, node in enumerate(nodes):
            if isinstance(node, Loop) and node in self._busy:
                changing = {
                    region for region, last in last_stores.items() if last > at and is_own(region, function)
                }
                histories[node] = Checkpoints(node, active, changing, room // loops)
        self._locals = [
            region for region in last_stores if is_own(region, function) and ActiveMemory(region) in active
        ]
        self.trace = Trace(function, histories)
        self.builder = self.trace.builder

    def _find_busy(self, body: Sequence[Node]) -> bool:
        for node in body:
            is_inner_busy = isinstance(node, Block | Loop | If) and self._find_busy(node.body)
            if is_inner_busy or is_active(node, self._active):
                self._busy.add(node)
        return not self._busy.isdisjoint(body)

    def run(self) -> None:
        for region in self._locals:
            self._shadows[region] = Shadow(memory.zeros_like(self.builder, region), is_private=True)
        self._body(self.trace.function.body)

    # Values

    def primal(self, value: Value) -> Value:
        is_visible = value in self.trace.values or not isinstance(value, Instr)
        return self.trace.values.get(value, value) if is_visible else Const(value.type, 0)

    def _formula(self, value: Value) -> Term:
        """An index or a condition is computed again, so that it is seen how it differs between lanes."""
        known: dict[Value, Value] = {}

        def again(value: Value, depth: int) -> Value:
            is_formula = isinstance(value, Instr) and value.op.effect in (ops.Effect.PURE, ops.Effect.PINNED)
            if not (is_formula and depth and isinstance(value, Instr)) or any(
                x.type.is_float for x in value.args
            ):
                return self.primal(value)
            if value not in known:
                args = [again(arg, depth - 1) for arg in value.args]
                known[value] = self.builder.emit(value.op, *args, type=value.type, attr=value.attr)
            return known[value]

        return Term(self.builder, again(value, _MAX_FORMULA_DEPTH))

    def _variable(self, key: Hashable, type: Type) -> LocalCell:
        if key not in self._adjoints:
            self._adjoints[key] = LocalCell(self.builder, type)
        return self._adjoints[key]

    def adjoint(self, value: Value) -> Term:
        return self._variable(value, value.type).get()

    def add(self, value: Value, amount: Term) -> None:
        if value in self._active:
            self._variable(value, value.type).set((self.adjoint(value) + amount.to(value.type)).value)

    # Control

    def _body(self, nodes: Sequence[Node]) -> None:
        """First it finds how far control came, and then goes back from there."""
        builder, labels = self.builder, dict[Node, Label]()
        nodes = nodes[: max((at + 1 for at, node in enumerate(nodes) if node in self._busy), default=0)]
        for node in nodes:
            if isinstance(node, If) and not always_fails(node.body) and node not in self._not_taken:
                labels[node] = builder.label()
                with builder.when(self._formula(node.condition).value):
                    self._body(node.body)
                    builder.jump(labels[node])
            elif isinstance(node, Block) and node in self.trace.passed:
                labels[node] = builder.label()
                with builder.when((~self.trace.passed[node].get()).value):
                    builder.jump(labels[node])
        straight: list[Instr] = []
        for node in reversed(nodes):
            is_straight = isinstance(node, Instr) and not is_cooperative(node)
            if node in labels or (node in self._busy and not is_straight):
                self._straight(straight)
                straight = []
            if node in labels:
                builder.jump(labels[node])
                builder.land(labels[node])
            if node in self._busy:
                straight.append(node) if isinstance(node, Instr) and is_straight else self._node(node)
        self._straight(straight)

    def _straight(self, nodes: Sequence[Instr]) -> None:
        """They come last first. Loads wait until the next write, so that those of one element go together."""
        loads: dict[tuple[Region, Value], list[Instr]] = defaultdict(list)
        for key, group in itertools.groupby(nodes, _write_key):
            if key is not None:
                self._loads(loads)
                self._writes(list(group))
                continue
            for node in group:
                if isinstance(node.attr, Access):
                    loads[node.attr.region, node.args[0]].append(node)
                else:
                    self._arithmetic(node)
        self._loads(loads)

    def _arithmetic(self, node: Instr) -> None:
        self.builder.site = node.site
        terms = (Term(self.builder, self.primal(value)) for value in (node, *node.args))
        for arg, partial in zip(node.args, RULES[node.op](*terms), strict=True):
            if arg in self._active and partial is not None:
                self.add(arg, times(self.adjoint(node), partial, node.op is ops.TIMES))

    def _node(self, node: Node) -> None:
        self.builder.site = getattr(node, "site", self.builder.site)
        match node:
            case Block():
                self._body(node.body)
            case Jump(target=Block() as block):
                for arg, result in zip(node.args, block.results, strict=True):
                    self.add(arg, self.adjoint(result))
            case Jump(target=Loop() as loop):
                self._pass_back(loop, node.args)
            case Loop():
                self._loop(node)
            case Call():
                self._call(node)
            case Instr(op=ops.BARRIER):
                self.builder.emit(ops.BARRIER, attr=node.attr)
            case Instr():
                operands = [Term(self.builder, self.primal(arg)) for arg in node.args]
                self.add(node.args[0], warps.operand_adjoint(node, self.adjoint(node), operands))

    def _hand_back(self, loop: Loop) -> None:
        """From the start of a pass to the end of the one before."""
        for param in filter(self._active.__contains__, loop.params):
            self._variable((loop, param), param.type).set(self.adjoint(param).value)

    def _pass_back(self, loop: Loop, args: Sequence[Value]) -> None:
        for arg, param in zip(args, loop.params, strict=True):
            self.add(arg, self._variable((loop, param), param.type).get())

    def _loop(self, node: Loop) -> None:
        """The last pass, which left the loop, is the first to be reversed."""
        builder, history, done = self.builder, self.trace.histories[node], self.builder.label()
        for region, copy in history.fixed.items():
            memory.copy(builder, region, (Access(copy), ZERO), (Access(region), ZERO))
        last = Term(builder, self.trace.passes.get(node, Const(I64, 0)))
        if counted := history.counted:  # its last pass only leaves, and so is reversed apart from the others
            self._body(counted.test.body)
            self._body(node.body[: node.body.index(counted.test)])
            self._hand_back(node)
            for value in [*node.params, *node.body[: node.body.index(counted.test)]]:
                self._adjoints.pop(value, None)
            self._not_taken.add(counted.test)
            first, limit = (self._formula(bound).to(I64) for bound in (counted.start, counted.limit))
            with builder.when((limit <= first).value):
                builder.jump(done)
            last = limit - first - 1
        # Lanes that make warp operations together count down together. Each joins in at its own last pass.
        has_warps = any(is_cooperative(x) and x.args and x in self._busy for x in instructions_in(node.body))
        start = warps.across(ops.MAX, last) if has_warps else last
        own_last = last if has_warps else None
        if history.keeps_all:
            self._passes_at_hand(node, start, own_last, done)
        else:
            with builder.loop([start.value]) as outer:
                run_out = builder.label()
                self._passes_at_hand(node, Term(builder, outer.params[0]), own_last, run_out)
                number = Term(builder, builder.land(run_out)[0])
                with builder.when(number.equals(0).value):
                    builder.jump(done)
                with self._once_joined(number, own_last):
                    self._catch_up(node, history.restart(number), number - 1)
                builder.repeat(outer, [(number - 1).value])
        builder.land(done)
        self._pass_back(node, node.args)

    def _once_joined(self, number: Term, own_last: Term | None) -> AbstractContextManager[object]:
        return nullcontext() if own_last is None else self.builder.unless((number > own_last).value)

    def _passes_at_hand(self, node: Loop, start: Term, own_last: Term | None, done: Label) -> None:
        """Reverses them, and brings the number of the earliest to `done`."""
        builder, history = self.builder, self.trace.histories[node]
        with builder.loop([start.value]) as loop:
            number = Term(builder, loop.params[0])
            with self._once_joined(number, own_last):
                Again(self.trace, node, is_traced=True).run_pass(number, history.recall(builder, number))
                self._body(node.body)
                self._hand_back(node)
            with builder.when((~history.has_predecessor(number)).value):
                builder.jump(done, [] if history.keeps_all else [number.value])
            builder.repeat(loop, [(number - 1).value])

    def _catch_up(self, node: Loop, first: Term, last: Term) -> None:
        builder, history, done = self.builder, self.trace.histories[node], self.builder.label()
        with builder.loop([first.value, *history.recall(builder, first)]) as loop:
            number = Term(builder, loop.params[0])
            with builder.when((number >= last).value):
                builder.jump(done)
            state = Again(self.trace, node, is_traced=False).run_pass(number, loop.params[1:])
            if builder.reachable:
                history.keep(builder, number + 1, state)
                builder.repeat(loop, [(number + 1).value, *state])
        builder.land(done)

    # Calls and memory

    def _call(self, node: Call) -> None:
        assert node.function.pullback is not None
        cotangents = [self.adjoint(result) for result in node.results if result.type.is_float]
        floats = [arg for arg in node.args if arg.type.is_float]
        pullback = prepared(node.function.pullback)
        args = [*map(self.primal, node.args), *(x.value for x in cotangents)]
        adjoints = self.builder.call(pullback, node.regions, args)
        for arg, adjoint in zip(floats, adjoints, strict=True):
            self.add(arg, Term(self.builder, adjoint))

    def _loads(self, waiting: dict[tuple[Region, Value], list[Instr]]) -> None:
        for (region, offset), nodes in waiting.items():
            self.builder.site, amounts = nodes[0].site, dict[int, Term]()
            for node in nodes:
                at, amount = node.attr.displacement, self.adjoint(node)
                amounts[at] = amounts[at] + amount if at in amounts else amount
            self._shadows[region].add(self.builder, self._formula(offset).value, amounts)
        waiting.clear()

    def _writes(self, nodes: Sequence[Instr]) -> None:
        first, self.builder.site = nodes[0], nodes[0].site
        shadow, types = self._shadows[first.attr.region], {x.attr.displacement: x.args[1].type for x in nodes}
        is_addition = first.attr.atomic and first.attr.atomic.kind == "add"
        offset = self._formula(first.args[0]).value
        if not is_addition and all(isinstance(node.args[1], Const) for node in nodes):
            shadow.clear(self.builder, offset, types)
            return
        held = (shadow.read if is_addition else shadow.take)(self.builder, offset, types)
        for node in nodes:
            if (amount := (held.get if is_addition else held.pop)(node.attr.displacement, None)) is not None:
                self.add(node.args[1], amount)


def _write_key(node: Instr) -> Hashable:
    return (node.attr.region, node.args[0], node.attr.atomic) if is_write(node) else None
