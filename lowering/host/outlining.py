"""Puts the launch of a kernel before each parallel loop.

The loop itself stays. After a launch it starts at its end, with the combined results. So where a
launch is not worth while or not safe, the iterations still run, in order.
"""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from lowering.analysis.effects import effects
from lowering.analysis.loops import defined_in
from lowering.host import estimates, nests, speculation
from lowering.host.kernels import PARTIALS, LoopBody, partial_offset
from lowering.host.reductions import Reductions, Step
from lowering.host.routines import PASSED_ON, Extern
from lowering.ir import ops
from lowering.ir.nodes import Access, Const, Function, If, Instr, Jump, Loop, Node, Region, Site, Space, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import Term
from lowering.ir.traversal import instructions_in, regions_of, walk
from lowering.ir.types import BOOL, I64, REF, Type

MAX_PARTIALS = 1024
"""The most threads that a loop with a reduction has on the CPU."""
_MAX_PAIRS = 62
_ZERO = Const(I64, 0)

Span = tuple[Region, Term, Term]
"""An array's region, and the addresses between which it lies."""


@dataclass(eq=False)
class ParallelLoop:
    """The front end makes it, and `OutlineLoops` fills it in.

    The operands of its mark are the counter, the count, the address of the loop's record, and then the start
    and the end of each of the `arrays`. Then comes a stride for each item of `strided`, and last a word of
    each variable in `names`.
    """

    site: Site | None
    launcher: str
    """A C function of the loop's record, the launch's words and an estimate of its operations. It gives the
    number of threads that it has run, or 0, or -1 after a fault. It may move the threads' results elsewhere,
    and change that word. The record begins with the least estimate to call it for."""
    header: Sequence[Region]  # the regions whose addresses begin a launch's words
    header_words: int
    arrays: Sequence[Region] = ()
    extents: Mapping[Region, Sequence[int]] = field(default_factory=dict)  # of others, from their addresses
    resident: Collection[Region] = ()  # the arrays that lie in a device's own memory
    strided: Sequence[Region | None] = ()  # those whose indices the dependence analysis may compare by axis
    names: Sequence[str] = ()
    is_trusted: bool = False  # it is the library's own, and all its levels are independent
    most_levels: int = nests.MAX_LEVELS  # it and the loops inside it that may become threads
    is_coarse: bool = False  # each iteration has long loops of its own, and so takes a core and not a lane
    has_estimate: bool = False  # of its operations, which is then the mark's last operand
    is_strict: bool = False  # it must give the serial result, apart from rounding
    is_speculative: bool = False  # it is a plain loop, and must give the serial result to the bit
    step: int = 1  # of such a loop's counter, whose first value is then the mark's last operand
    fresh: Collection[Region] | None = None  # the regions of new arrays, if such a loop may make some
    obstacle: str = ""  # why it is serial
    culprit: tuple[str, Site | None] | None = None
    """The variable that it carries, or "" if an iteration may end it, and the place that shows this."""
    body: LoopBody | None = None
    pairs: list[tuple[Region, Region]] = field(default_factory=list)

    def overlaps(self, word: int) -> list[tuple[Region, Region]] | None:
        """The arrays that start at one address, of which it writes one. None if any overlap otherwise."""
        return None if word < 0 else [pair for bit, pair in enumerate(self.pairs) if word >> bit & 1]


def mark_of(loop: Loop) -> Instr | None:
    marks = (x for x in instructions_in(loop.body) if x.op is ops.PARALLEL and x.args[0] in loop.params)
    return next(marks, None)


class OutlineLoops(Rewriter):
    _inside: Collection[object] = ()  # of the loop that is being launched

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if node.op is ops.MAY_ALIAS:
            return Const(BOOL, True)
        return args[0] if node.op is ops.PARALLEL else super().instr(node, args)

    def loop(self, node: Loop) -> None:
        mark = mark_of(node)
        outlined = mark and self._outlined(node, mark)
        if not (mark and outlined):
            self.serial_loop(node, self.all(node.args))
            return
        (body, fixed, leaves_last), counter = outlined, mark.args[0]
        starts = dict(zip(node.params, self.all(node.args), strict=True))
        count = Term(self.builder, self.all([mark.args[1]])[0])
        if mark.attr.is_speculative:
            self._launch_instead(node, body, count, starts, fixed)
            return
        launched = self._launch(body, count - int(leaves_last), starts)
        done = Term(self.builder, launched[0])
        starts |= zip([counter, *body.combined], launched, strict=True)
        starts |= {
            x: self.builder.emit(ops.SELECT, (done > 0).value, last, starts[x]) for x, last in fixed.items()
        }
        self.serial_loop(node, [*starts.values()], (done < count).value)

    def _launch_instead(
        self,
        node: Loop,
        body: LoopBody,
        count: Term,
        starts: dict[Value, Value],
        fixed: Mapping[Value, Value],
    ) -> None:
        """The loop stays just as it was, so that it is no slower for this."""
        done, *totals = self._launch(body, count, starts)
        with self.builder.when((Term(self.builder, done) > 0).value):
            self.values |= [*zip(body.combined, totals, strict=True), *fixed.items()]
            self.arm(_exit_of(node))
        self.serial_loop(node, [*starts.values()])

    def serial_loop(self, node: Loop, args: Sequence[Value], has_passes: Value | None = None) -> None:
        """`has_passes` is given for what a launch has left."""
        with self.builder.loop(args) as self._loops[node]:
            self.receive(node, self._loops[node].params)
            self.body(node.body)

    def launcher_for(self, body: LoopBody, record: Value) -> tuple[Extern, Term]:
        """Also the least work to call it for."""
        return Extern(body.mark.attr.launcher), self.word_at(record)

    def before_reading_results(self) -> None:
        """Of a launch, which may still be running."""

    def _outlined(self, node: Loop, mark: Instr) -> tuple[LoopBody, dict[Value, Value], bool] | None:
        """Also the parameters that a pass sets to a constant, and whether the loop keeps the last pass."""
        loop: ParallelLoop = mark.attr
        exit, latch = _exit_of(node), node.body[-1]
        nodes = [x for x in node.body if x is not exit]
        reductions, others = Reductions(node, nodes), [x for x in node.params if x is not mark.args[0]]
        unread = [x for x in others if reductions.is_unread(x)]
        steps = {x: reductions.operation(x) for x in others if x not in unread}
        last = dict(zip(node.params, getattr(latch, "args", ()), strict=False))
        fixed = {x: last[x] for x in unread if isinstance(last.get(x), Const)}
        leaves_last = len(fixed) < len(unread)
        if loop.is_speculative and (leaves_last or not self._is_candidate(node, mark, nodes, steps, fixed)):
            return None
        if not loop.obstacle:
            self._find_obstacle(node, nodes, mark, reductions, [x for x, step in steps.items() if not step])
        if loop.obstacle or not (isinstance(latch, Jump) and latch.target is node):
            return None
        combined = {x: step for x, step in steps.items() if step}
        reduced = {value for x in combined for value in reductions.chain(x)[0]}
        levels = nests.inner_levels(node, nodes, reduced, loop.most_levels)
        restarts = {step for x in combined if loop.is_strict for step in reductions.restarts(x)}
        loop.body = LoopBody(self.function.name, node, nodes, mark, combined, levels, restarts)
        if loop.is_speculative and not all(x in loop.arrays or x in loop.extents for x in loop.body.regions):
            loop.body = None  # nothing says which arrays it may overlap
            return None
        for region, stride in zip(loop.strided, mark.args[3 + 2 * len(loop.arrays) :], strict=False):
            if region and stride in loop.body.passed:
                loop.body.strides.append((region, loop.body.passed[stride]))
        return loop.body, fixed, leaves_last

    @staticmethod
    def _is_candidate(
        node: Loop,
        mark: Instr,
        body: Sequence[Node],
        steps: Mapping[Value, Step | None],
        fixed: Collection[Value],
    ) -> bool:
        return (
            all(step and _is_in_any_order(param.type, step) for param, step in steps.items())
            and speculation.may_be_independent(node, mark.args[0], bool(steps))
            and speculation.has_plain_effects(body, mark.attr.fresh)
            and speculation.can_skip_to(_exit_of(node), node, [*steps, *fixed])
        )

    def _find_obstacle(
        self, node: Loop, body: Sequence[Node], mark: Instr, reductions: Reductions, carried: list[Value]
    ) -> None:
        loop, inside = mark.attr, {node, *walk(body)}
        names = dict(zip(mark.args[len(mark.args) - len(loop.names) :], loop.names, strict=True))
        local = {x for other in inside for x in regions_of(other) if x.space is Space.LOCAL}
        outside = (other for other in walk(self.function.body if local else ()) if other not in inside)
        if any(_leaves(x, inside) for x in inside):
            tests = (x.site for x in walk(body) if isinstance(x, If) and _leaves(x.body[-1], inside))
            loop.obstacle, loop.culprit = "an iteration may end it", ("", next(tests, None))
        elif carried:
            first = min(carried, key=lambda param: param not in names)
            loop.obstacle = "a variable passes from one iteration to the next"
            loop.culprit = names.get(first, "a variable"), reductions.misuse(first)
        elif any(x.op is ops.INVOKE for x in instructions_in(body)):
            loop.obstacle = "it calls a recursive function"
        elif any(x in local for other in outside for x in regions_of(other)):
            loop.obstacle = "it uses a vector or a struct from outside it"

    def _launch(self, body: LoopBody, count: Term, starts: dict[Value, Value]) -> Sequence[Value]:
        """Gives the counter and the reduced numbers with which the loop starts."""
        self._inside = defined_in(body.loop)
        builder, loop, before = self.builder, body.mark.attr, [_ZERO, *map(starts.__getitem__, body.combined)]
        bounds = ([self._hoisted(x).to(I64) for x in (level.start, level.limit)] for level in body.levels)
        counts = [count, *(limit - start for start, limit in bounds)]
        record, done = self.all([body.mark.args[2]])[0], builder.label()
        work = self._work(body, counts)
        launcher, least_work = self.launcher_for(body, record)
        with builder.when((work < least_work).value):
            builder.jump(done, before)
        for start, step in zip(before[1:], body.combined.values(), strict=True):
            if start.type.is_float and step.op in (ops.MIN, ops.MAX):  # only the loop knows if a NaN stays
                with builder.when(builder.emit(ops.NE, start, start)):
                    builder.jump(done, before)
        words = Region(Space.LOCAL, size=8 * (loop.header_words + len(body.inputs)))
        partials = Region(Space.LOCAL, size=8 * MAX_PARTIALS * len(body.combined) + 8)
        passed = [*(x.value for x in counts), *[Const(I64, 1)] * (nests.MAX_LEVELS - len(counts)), _ZERO]
        spans = self._spans(body)
        passed += (self._overlaps(body, spans), self._address(partials), *self.all([*body.passed]))
        for region in body.spans:
            low, high = _hull([span for span in spans if span[0] is region])
            passed += (low - Term(builder, self._address(region))).value, (high - low).value
        passed += map(self._address, body.regions)
        for position, word in [
            *enumerate(map(self._address, loop.header)),
            *enumerate(passed, loop.header_words),
        ]:
            builder.store(_ZERO, word, Access(words, 8 * position))
        threads = Term(
            builder, builder.emit(ops.EXTERN, record, self._address(words), work.value, attr=launcher)
        )
        with builder.when((threads < 0).value):
            builder.fail(PASSED_ON, [])
        with builder.when((threads < 1).value):
            builder.jump(done, before)
        results = builder.load(I64, _ZERO, Access(words, 8 * (loop.header_words + PARTIALS)))
        builder.jump(done, [count.value, *self._combined(body, results, threads, before[1:])])
        return builder.land(done)

    def _work(self, body: LoopBody, counts: Sequence[Term]) -> Term:
        if body.mark.attr.has_estimate:
            return self._hoisted(body.mark.args[-1])
        if body.mark.attr.is_speculative:
            return estimates.of_nest(body, counts[0], self._hoisted)
        return estimates.of_levels(body, counts)

    def _hoisted(self, value: Value) -> Term:
        """A bound of an inner loop, which the loop around it may be the first to compute."""
        if isinstance(value, Instr) and value in self._inside:
            args = (self._hoisted(arg).value for arg in value.args)
            return Term(self.builder, self.builder.emit(value.op, *args, type=value.type))
        return Term(self.builder, self.all([value])[0])

    def _bound(self, address: Value) -> tuple[Value, Access]:
        region = Region(Space.GLOBAL)
        return self.builder.emit(ops.BIND, address, Const(REF, 0), type=I64, attr=region), Access(region)

    def word_at(self, address: Value) -> Term:
        return Term(self.builder, self.builder.load(I64, *self._bound(address)))

    def _spans(self, body: LoopBody) -> list[Span]:
        loop, builder = body.mark.attr, self.builder
        bounds = [Term(builder, x) for x in self.all(body.mark.args[3 : 3 + 2 * len(loop.arrays)])]
        spans = [x for x in zip(loop.arrays, bounds[::2], bounds[1::2], strict=True) if x[0] in body.regions]
        for region in filter(loop.extents.__contains__, body.regions):
            start, end = (Term(builder, self._address(region)) + x for x in loop.extents[region])
            spans.append((region, start, end))
        return spans

    def _overlaps(self, body: LoopBody, spans: Sequence[Span]) -> Value:
        loop, builder = body.mark.attr, self.builder
        if loop.is_trusted:
            return Const(I64, -1)
        function = Function("", body=[*body.nodes])
        written = effects(function)[function].writes.intersection(body.regions)
        word, loop.pairs = Term(builder, Const(I64, -(not written.issubset(span[0] for span in spans)))), []
        for (a, start, end), (b, other_start, other_end) in itertools.combinations(spans, 2):
            if a is not b and not written.isdisjoint((a, b)):
                loop.pairs += [(a, b)] * ((a, b) not in loop.pairs)
                bit = loop.pairs.index((a, b))
                is_one = Term(builder, builder.emit(ops.EQ, self._address(a), self._address(b)))
                shared = word.like(-1).unless(is_one, word.like(1 << bit if bit < _MAX_PAIRS else -1))
                word |= shared.unless((end <= other_start) | (other_end <= start), word.like(0))
        return word.value

    def _combined(
        self, body: LoopBody, results: Value, threads: Term, totals: Sequence[Value]
    ) -> Sequence[Value]:
        builder = self.builder
        if not totals:
            return ()
        self.before_reading_results()
        (origin, access), done = self._bound(results), builder.label()
        with builder.loop([_ZERO, *totals]) as node:
            thread, following = Term(builder, node.params[0]), []
            with builder.when((thread >= threads).value):
                builder.jump(done, node.params[1:])
            for number, (total, step) in enumerate(zip(node.params[1:], body.combined.values(), strict=True)):
                offset = builder.emit(ops.ADD, origin, partial_offset(thread, number, len(totals)))
                following.append(
                    builder.emit(step.op, total, builder.load(total.type, offset, access), attr=step.check)
                )
            builder.repeat(node, [(thread + 1).value, *following])
        return builder.land(done)

    def _address(self, region: Region) -> Value:
        return self.builder.emit(ops.ADDRESS, _ZERO, attr=Access(region))


def _is_in_any_order(type: Type, step: Step) -> bool:
    """The order decides a float's rounding and the sign of its zero, and whether a narrow sum overflows."""
    return not type.is_float and (type.bits == 64 or step.op not in (ops.ADD, ops.MUL))


def _hull(spans: Sequence[Span]) -> tuple[Term, Term]:
    _, low, high = spans[0]
    for _, start, end in spans[1:]:
        low, high = low.apply(ops.MIN, start), high.apply(ops.MAX, end)
    return low, high


def _leaves(node: Node, inside: set[Node]) -> bool:
    return isinstance(node, Jump) and node.target not in inside


def _exit_of(loop: Loop) -> If:
    return next(x for x in loop.body if isinstance(x, If))
