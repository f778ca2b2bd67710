"""Makes a kernel of each parallel loop.

The loop itself stays. Before it comes a launch, and if that has run, the loop starts at its end, with the
combined results. So where a launch is not worth while or not safe, the iterations still run, in order.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from lowering.analysis.effects import effects
from lowering.analysis.loops import defined_in
from lowering.host.reductions import Reductions, identity
from lowering.host.roots import ARENA
from lowering.host.routines import PASSED_ON, Extern
from lowering.ir import ops
from lowering.ir.builder import Label
from lowering.ir.folding import made_by
from lowering.ir.module import SIZE, THREAD
from lowering.ir.nodes import (
    Access,
    Const,
    Function,
    If,
    Input,
    Instr,
    Jump,
    Loop,
    Node,
    Region,
    Site,
    Space,
    Value,
)
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import Term
from lowering.ir.traversal import bound_regions, instructions_in, operands, regions_of, walk
from lowering.ir.types import BOOL, I64

MAX_PARTIALS = 1024
"""The most threads that a loop with a reduction has."""
_MIN_WORK = 20_000  # operations, below which waking other cores takes longer than the loop
_ZERO = Const(I64, 0)


@dataclass(eq=False)
class ParallelLoop:
    """The front end makes it, and `OutlineLoops` fills it in.

    The operands of its mark are the counter, the count, the address of the loop's record, and then the start
    and the end of each of the `arrays`.
    """

    site: Site | None
    launcher: str
    """A C function of the loop's record, the launch's words and the count. It gives the number of
    threads that it has run, or 0, or -1 after a fault."""
    header: Sequence[Region]  # the regions whose addresses begin a launch's words
    header_words: int
    arrays: Sequence[Region]
    obstacle: str = ""  # why it is serial
    kernel: Function | None = None
    inputs: list[Input | Region] = field(default_factory=list)
    """They begin with the count, the iterations for each row of threads if it `reduces`, and whether no array
    that it writes overlaps another."""
    reduces: bool = False


class OutlineLoops(Rewriter):
    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        return args[0] if node.op is ops.PARALLEL else super().instr(node, args)

    def loop(self, node: Loop) -> None:
        marks = (x for x in instructions_in(node.body) if x.op is ops.PARALLEL and x.args[0] in node.params)
        if (mark := next(marks, None)) is None or mark.attr.obstacle:
            super().loop(node)
            return
        exit = next(x for x in node.body if isinstance(x, If))
        body, counter = [x for x in node.body if x is not exit], mark.args[0]
        reductions, others = Reductions(node, body), [x for x in node.params if x is not counter]
        combined = {x: reductions.operation(x) for x in others if not reductions.is_unread(x)}
        mark.attr.obstacle = self._obstacle(node, body) or _CARRIED * (None in combined.values())
        starts = dict(zip(node.params, self.all(node.args), strict=True))
        if not mark.attr.obstacle:
            # The last iteration is left to the loop, if it gives values that are used afterwards.
            count = Term(self.builder, self.all([mark.args[1]])[0]) - int(len(combined) < len(others))
            kernel = _Kernel(self.function, node, body, mark, {x: op for x, op in combined.items() if op})
            starts |= zip([counter, *combined], self._launch(kernel, mark, count, starts), strict=True)
        with self.builder.loop([*starts.values()]) as self._loops[node]:
            self.receive(node, self._loops[node].params)
            self.body(node.body)

    def _obstacle(self, loop: Loop, body: Sequence[Node]) -> str:
        inside = {loop, *walk(body)}
        if any(isinstance(x, Jump) and x.target not in inside for x in inside):
            return "an iteration may end it"
        if any(node.op is ops.INVOKE for node in instructions_in(body)):
            return "it calls a recursive function"
        outer = {
            region for node in walk(self.function.body) if node not in inside for region in regions_of(node)
        }
        shares = any(x.space is Space.LOCAL and x in outer for node in inside for x in regions_of(node))
        return "it uses a vector or a struct from outside it" * shares

    def _launch(
        self, kernel: "_Kernel", mark: Instr, count: Term, starts: dict[Value, Value]
    ) -> Sequence[Value]:
        """Gives the counter and the reduced numbers with which the loop starts."""
        builder, loop, before = self.builder, mark.attr, [_ZERO, *map(starts.__getitem__, kernel.combined)]
        done = builder.label()
        with builder.when((count < kernel.least_count).value):
            builder.jump(done, before)
        words = Region(Space.LOCAL, size=8 * (loop.header_words + len(loop.inputs)))
        partials = Region(Space.LOCAL, size=8 * MAX_PARTIALS * len(kernel.combined) + 8)
        passed = [
            count.value,
            _ZERO,
            self._is_disjoint(kernel, mark),
            self._address(partials),
            *self.all(kernel.passed),
            *map(self._address, kernel.regions),
        ]
        for position, word in [
            *enumerate(map(self._address, loop.header)),
            *enumerate(passed, loop.header_words),
        ]:
            builder.store(_ZERO, word, Access(words, 8 * position))
        record = self.all([mark.args[2]])[0]
        threads = Term(
            builder,
            builder.emit(
                ops.EXTERN, record, self._address(words), count.value, type=I64, attr=Extern(loop.launcher)
            ),
        )
        with builder.when((threads < 0).value):
            builder.fail(PASSED_ON, [])
        with builder.when((threads < 1).value):
            builder.jump(done, before)
        self._combine(kernel, partials, threads, count, before[1:], done)
        return builder.land(done)

    def _is_disjoint(self, kernel: "_Kernel", mark: Instr) -> Value:
        bounds = [Term(self.builder, x) for x in self.all(mark.args[3:])]
        spans = [
            x for x in zip(mark.attr.arrays, bounds[::2], bounds[1::2], strict=True) if x[0] in kernel.regions
        ]
        written = effects(mark.attr.kernel)[mark.attr.kernel].writes.intersection(kernel.regions)
        is_known = written.issubset(mark.attr.arrays) and not bound_regions(mark.attr.kernel)
        result = Term(self.builder, Const(BOOL, is_known))
        for (a, start, end), (b, other_start, other_end) in itertools.combinations(spans, 2):
            if a is not b and not written.isdisjoint((a, b)):
                result &= (end <= other_start) | (other_end <= start)
        return result.to(I64).value

    def _combine(
        self,
        kernel: "_Kernel",
        partials: Region,
        threads: Term,
        count: Term,
        totals: Sequence[Value],
        done: Label,
    ) -> None:
        builder = self.builder
        if not totals:
            builder.jump(done, [count.value])
            return
        with builder.loop([_ZERO, *totals]) as node:
            thread = Term(builder, node.params[0])
            with builder.when((thread >= threads).value):
                builder.jump(done, [count.value, *node.params[1:]])
            following = [
                builder.emit(op, total, builder.load(total.type, (thread * 8).value, _partial(partials, n)))
                for n, (total, op) in enumerate(zip(node.params[1:], kernel.combined.values(), strict=True))
            ]
            builder.repeat(node, [(thread + 1).value, *following])

    def _address(self, region: Region) -> Value:
        return self.builder.emit(ops.ADDRESS, _ZERO, attr=Access(region))


_CARRIED = "a variable passes from one iteration to the next"


def _partial(partials: Region, number: int) -> Access:
    return Access(partials, 8 * MAX_PARTIALS * number)


class _Kernel(Rewriter):
    """Each thread is one iteration. With a reduction, a row of threads takes a run of them in turn."""

    def __init__(
        self, function: Function, loop: Loop, body: Sequence[Node], mark: Instr, combined: dict[Value, ops.Op]
    ) -> None:
        super().__init__(function)
        self.combined, self._loop, self._body = combined, loop, body
        nodes, own, private = [*walk(body)], defined_in(loop), bound_regions(Function("", body=[*body]))
        free = dict.fromkeys(
            x for node in nodes for x in operands(node) if x not in own and not isinstance(x, Const)
        )
        inputs = {x: _ZERO if made_by(x, ops.BIND) else Input(x.type, "") for x in free}
        self.values |= inputs
        used = dict.fromkeys(
            region for node in nodes for region in regions_of(node) if region.space is Space.GLOBAL
        )
        self.regions = [region for region in used if region not in (*private, ARENA)]
        for region in (*private, ARENA):
            region.is_owned = True
        count, run, partials = (
            Input(I64, "count"),
            Input(I64, "run"),
            Region(Space.GLOBAL, "partials", is_owned=True),
        )
        passed = {old: new for old, new in inputs.items() if isinstance(new, Input)}
        self._count = count
        if combined:
            self._in_turn(mark.args[0], Term(self.builder, count), Term(self.builder, run), partials)
        else:
            self.values[mark.args[0]] = self.builder.convert(THREAD[0], I64)
            self.body(body[:-1])
        has_loops = any(isinstance(node, Loop) for node in nodes)
        work = sum(20 if node.op in ops.LIBM else 1 for node in instructions_in(body))
        self.least_count = 2 if has_loops else max(_MIN_WORK // work, 2)
        mark.attr.kernel, mark.attr.reduces = Function(function.name, body=self.builder.body), bool(combined)
        mark.attr.inputs, self.passed = (
            [count, run, Input(I64, "is_disjoint"), partials, *passed.values(), *self.regions],
            [*passed],
        )

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if node.op is not ops.PARALLEL:
            return super().instr(node, args)
        return self.builder.emit(ops.ITERATION, args[0], self._count, attr=0) if self.combined else args[0]

    def _in_turn(self, counter: Value, count: Term, run: Term, partials: Region) -> None:
        builder, latch = self.builder, self._body[-1]
        x, y, width = (Term(builder, builder.convert(value, I64)) for value in (*THREAD[:2], SIZE[0]))
        end, done = count.apply(ops.MIN, (y + 1) * run), builder.label()
        starts = (identity(op, param.type) for param, op in self.combined.items())
        with builder.loop([(y * run + x).value, *starts]) as node:
            iteration = Term(builder, node.params[0])
            with builder.when((iteration >= end).value):
                builder.jump(done, node.params[1:])
            self.values |= zip([counter, *self.combined], node.params, strict=True)
            self.body(self._body[:-1])
            assert isinstance(latch, Jump)
            following = dict(zip(self._loop.params, self.all(latch.args), strict=True))
            builder.repeat(node, [(iteration + width).value, *map(following.__getitem__, self.combined)])
        for number, total in enumerate(builder.land(done)):
            builder.store(((y * width + x) * 8).value, total, _partial(partials, number))
