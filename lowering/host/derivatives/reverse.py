"""Reverse mode. Each routine gets a twin that takes its path backward, and empties the stack as it goes.

The twin takes the adjoints of the routine's varied results, and gives those of its varied parameters. It
reads no array that may have changed. A load adds to the shadow of its element, and a store takes from it.
"""

from collections.abc import Mapping, Sequence

from lowering.autodiff.activity import prepared
from lowering.autodiff.reverse import finished
from lowering.autodiff.rules import RULES, times
from lowering.host.derivatives.program import Shadowed
from lowering.host.derivatives.recording import ENTERED, SLOT, Outline, Record, defined_by
from lowering.host.derivatives.shadows import PULL, TOP, ZERO, memory_at
from lowering.host.routines import PASSED_ON, Extern, Routine
from lowering.ir import ops
from lowering.ir.builder import Builder, Label
from lowering.ir.nodes import Block, Call, Const, Function, If, Input, Instr, Jump, Loop, Node, Value
from lowering.ir.terms import LocalCell, Term
from lowering.ir.traversal import instructions_in, is_access, phis
from lowering.ir.types import BOOL, I32, I64, Type
from lowering.passes.dead_code import EliminateDeadCode

_MAX_FORMULA_DEPTH = 10
_CHEAP = (ops.Effect.PURE, ops.Effect.PINNED)


def add_pullbacks(program: Shadowed, pullback: Routine) -> None:
    """The entry's twin becomes the function of `pullback`."""
    twins = {x: Routine(Function(""), x.options) for x in program.active} | {program.routines[0]: pullback}
    changed = []
    for routine, twin in twins.items():
        outline = Outline(program, routine.function)
        kept = _Twin(program, routine, outline, twins, ()).needed_values()
        changed.append((twin, _Twin(program, routine, outline, twins, kept).function))
        changed.append((routine, Record(program, outline, kept).run()))
    for routine, function in changed:
        routine.function = finished(function)


class _Twin:
    def __init__(
        self,
        program: Shadowed,
        routine: Routine,
        outline: Outline,
        twins: Mapping[Routine, Routine],
        kept: Sequence[Value],
    ) -> None:
        self._program, self._outline, self._twins, self._kept = program, outline, twins, {*kept}
        self._builder = builder = Builder()
        self._cells, self._adjoints = dict[Value, LocalCell](), dict[Value, LocalCell]()
        self._reads: dict[Value, Value] = {}  # the load of each kept value
        self._top = LocalCell(builder, I64)
        self._jump = LocalCell.holding(builder, ZERO)  # the number of the one that is being reversed
        original = routine.function
        self._results = [x for x in instructions_in(original.body) if x.op is ops.RESULT]
        self._take_stack()
        for value in reversed(kept):
            self._cell(value).set(self._pop(value.type))
        results = [original.results[at] for at in program.results[routine]]
        params = [Value(result.type) for result in results]
        for result, param in zip(results, params, strict=True):
            self._add(result, Term(builder, param))
        self._body(original.body)
        self._give_stack()
        adjoints = [self._take(original.params[at]).value for at in program.params[routine]]
        self.function = Function(f"{original.name}_pullback", [], params, builder.body, adjoints)

    def needed_values(self) -> list[Value]:
        """A rule is given all operands, so what it really uses shows only when dead code has gone."""
        rewriter = EliminateDeadCode(self.function)
        rewriter.run()
        return [*dict.fromkeys(value for load, value in self._reads.items() if load in rewriter.values)]

    # The stack

    def _take_stack(self) -> None:
        self._top.set(self._builder.load(I64, *self._program.recorder.word(self._builder, TOP)))

    def _give_stack(self) -> None:
        offset, access = self._program.recorder.word(self._builder, TOP)
        self._builder.store(offset, self._top.get().value, access)

    def _pop(self, type: Type) -> Value:
        self._top.set(top := (self._top.get() - SLOT).value)
        return self._builder.load(type, *memory_at(self._builder, top, ZERO))

    # Values

    def _cell(self, value: Value) -> LocalCell:
        return self._cells.setdefault(value, LocalCell(self._builder, value.type))

    def _restore(self, values: Sequence[Value]) -> None:
        for value in reversed(values):
            if value in self._kept and value in self._outline.repeated:
                self._cell(value).set(self._pop(value.type))

    def _primal(self, value: Value) -> Term:
        """It is computed again if that is cheap, and otherwise kept."""
        builder, known = self._builder, dict[Value, Value]()

        def of(value: Value, depth: int) -> Value:
            if value not in known and self._is_kept(value, depth):
                known[value] = self._cell(value).get().value
                self._reads[known[value]] = value
            elif value not in known:
                known[value] = computed(value, depth) if isinstance(value, Instr) else value
            return known[value]

        def computed(value: Instr, depth: int) -> Value:
            if value.op in (ops.BIND, ops.VALID, *ops.HINTS):
                return ZERO if value.op is ops.BIND else of(value.args[0], depth)
            args = [of(arg, depth - 1) for arg in value.args]
            if value.op is ops.LOAD:
                base = of(self._program.bases[value], depth - 1)
                return builder.load(value.type, *memory_at(builder, base, args[0], value.attr.displacement))
            return builder.emit(value.op, *args, type=value.type, attr=value.attr)

        return Term(builder, of(value, _MAX_FORMULA_DEPTH))

    def _is_kept(self, value: Value, depth: int) -> bool:
        if not isinstance(value, Instr):
            return not isinstance(value, Const | Input)
        if value.op is ops.BIND or not (depth and value in self._outline.repeated):
            return value.op is not ops.BIND
        if is_access(value):
            return not self._program.can_reload(value)
        is_of_floats = not value.type.is_float and any(arg.type.is_float for arg in value.args)
        return value.op.effect not in _CHEAP or value.op in (ops.RESULT, *ops.LIBM) or is_of_floats

    def _adjoint(self, value: Value) -> LocalCell:
        return self._adjoints.setdefault(value, LocalCell(self._builder, value.type))

    def _add(self, value: Value, amount: Term) -> None:
        if value in self._program.varied:
            self._adjoint(value).set((self._adjoint(value).get() + amount.to(value.type)).value)

    def _take(self, value: Value) -> Term:
        """Its adjoint, which then starts again for an earlier pass."""
        amount = self._adjoint(value).get()
        self._adjoint(value).set(Const(value.type, -0.0))
        return amount

    # Control

    def _body(self, nodes: Sequence[Node], is_left: bool = False) -> None:
        """If it `is_left` by a jump, it first finds the node that has that jump, and goes back from there."""
        builder, outline, labels = self._builder, self._outline, dict[Node, Label]()
        leaving = [node for node in nodes if outline.exits[node]] if is_left else []
        nodes = nodes[: nodes.index(leaving[-1]) + 1] if leaving else nodes
        for node in leaving[:-1]:
            labels[node] = builder.label()
            with builder.when((self._jump.get() <= outline.numbers[outline.exits[node][-1]]).value):
                if isinstance(node, If):
                    self._body(node.body, is_left=True)
                builder.jump(labels[node])
        for node in reversed(nodes):
            builder.site = getattr(node, "site", builder.site)
            is_last = bool(leaving) and node is leaving[-1]
            if isinstance(node, Block) and not is_last:
                self._after_block(node)
            if node in labels:
                builder.jump(labels[node])
                builder.land(labels[node])
            if isinstance(node, Instr | Call):
                self._operation(node)
            elif node in outline.busy and (is_last or not isinstance(node, If)):
                self._structure(node)

    def _after_block(self, node: Block) -> None:
        self._restore(node.results)
        if self._outline.pushes_number(node):
            self._jump.set(self._pop(I64))
        elif jumps := self._outline.incoming.get(node):
            self._jump.set(Const(I64, self._outline.numbers[jumps[0]]))

    def _structure(self, node: Block | If | Jump | Loop) -> None:
        if isinstance(node, Jump):
            self._hand_back(node.target, node.args)
        elif isinstance(node, Loop):
            self._loop(node)
        elif any(self._outline.exits[x] for x in node.body):
            self._body(node.body, is_left=True)

    def _hand_back(self, target: Block | Loop, args: Sequence[Value]) -> None:
        pairs = [
            (phi, arg) for phi, arg in zip(phis(target), args, strict=True) if phi in self._program.varied
        ]
        for arg, amount in [(arg, self._take(phi)) for phi, arg in pairs]:
            self._add(arg, amount)

    def _loop(self, node: Loop) -> None:
        builder, outline, test = self._builder, self._outline, self._outline.only_test(node)
        if not outline.exits[node]:  # it ends in a fault
            return
        if test:
            self._body(test.body, is_left=True)
        done, at = builder.label(), node.body.index(test) if test else len(node.body)
        for value in (value for x in node.body[:at] if test for value in defined_by(x)):
            if value in self._program.varied:  # its adjoint lasts from one pass to the next
                self._adjoint(value).set(self._adjoint(value).get().value)
        with builder.loop([]) as loop:
            self._body(node.body[:at], is_left=not test)
            self._before_pass(node, done)
            if builder.reachable:
                self._jump.set(Const(I64, outline.numbers[outline.incoming[node][0]]))
                self._body(node.body[at + 1 :], is_left=True)
                builder.repeat(loop, [])
        builder.land(done)
        if counter := outline.counter(node):
            self._cell(counter.param).set(self._pop(I64))
        self._hand_back(node, node.args)

    def _before_pass(self, node: Loop, done: Label) -> None:
        """It goes to `done` if the pass was the first."""
        builder, counter = self._builder, self._outline.counter(node)
        self._restore([x for x in node.params if not (counter and x is counter.param)])
        if counter:
            count = self._primal(counter.param)
            with builder.when(count.equals(self._primal(counter.start)).value):
                builder.jump(done)
            self._cell(counter.param).set((count - counter.step).value)
        elif self._outline.pushes_number(node):
            with builder.when(Term(builder, self._pop(I64)).equals(ENTERED).value):
                builder.jump(done)
        else:
            builder.jump(done)

    # Operations

    def _operation(self, node: Instr | Call) -> None:
        """It mirrors `Record.body`, where a callee pushes before the values that its call defines."""
        if isinstance(node, Instr) and node.op is ops.INVOKE:
            self._restore([node])
            if node in self._outline.busy:
                self._invoke(node)
            return
        if node in self._outline.busy:
            self._custom(node) if isinstance(node, Call) else self._instr(node)
        self._restore(defined_by(node))

    def _instr(self, node: Instr) -> None:
        builder, program = self._builder, self._program
        if node in program.shadows:
            self._access(node)
        elif node in program.fresh:  # what has been read before it was written must not pass to older arrays
            address, size = (self._primal(x).value for x in (node, program.fresh[node]))
            builder.emit(ops.EXTERN, address, Const(I32, 0), size, type=I64, attr=Extern("memset"))
        elif program.is_step(node):
            pull = builder.load(I64, *program.recorder.word(builder, PULL))
            builder.emit(ops.EXTERN, pull, type=BOOL, attr=Extern(None, has_result=False))
        elif node.op is not ops.RESULT:
            self._arithmetic(node)

    def _arithmetic(self, node: Instr) -> None:
        weight, partials = self._take(node), RULES[node.op](*map(self._primal, (node, *node.args)))
        for arg, partial in zip(node.args, partials, strict=True):
            if arg in self._program.varied and partial is not None:
                self._add(arg, times(weight, partial, node.op is ops.TIMES))

    def _access(self, node: Instr) -> None:
        builder, type = self._builder, node.args[1].type if node.op is ops.STORE else node.type
        shadow, offset = (self._primal(x).value for x in (self._program.shadows[node], node.args[0]))
        offset, access = memory_at(builder, shadow, offset, node.attr.displacement)
        held = Term(builder, builder.load(type, offset, access))
        left = held.like(0) if node.op is ops.STORE else held + self._take(node)
        builder.store(offset, left.value, access)
        for stored in node.args[1:]:
            self._add(stored, held)

    def _invoke(self, node: Instr) -> None:
        builder, callee, weights = self._builder, node.attr, []
        for at in self._program.results[callee]:
            uses = (x for x in self._results if x.args[0] is node and x.attr == at)
            nothing = Term(builder, Const(callee.function.results[at].type, -0.0))
            weights.append(sum(map(self._take, uses), nothing).value)
        self._give_stack()
        invocation = builder.emit(ops.INVOKE, *weights, type=BOOL, attr=self._twins[callee])
        with builder.when(builder.emit(ops.NOT, invocation)):
            builder.fail(PASSED_ON, [])
        self._take_stack()
        for position, arg in enumerate(node.args[at] for at in self._program.params[callee]):
            self._add(arg, Term(builder, builder.emit(ops.RESULT, invocation, type=arg.type, attr=position)))

    def _custom(self, node: Call) -> None:
        assert node.function.pullback is not None
        weights = [self._take(result).value for result in node.results if result.type.is_float]
        args = [*(self._primal(arg).value for arg in node.args), *weights]
        adjoints = self._builder.call(prepared(node.function.pullback), node.regions, args)
        for arg, adjoint in zip((x for x in node.args if x.type.is_float), adjoints, strict=True):
            self._add(arg, Term(self._builder, adjoint))
