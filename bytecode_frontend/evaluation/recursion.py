"""Recursion whose depth is known only at run time.

Calls are inlined, so a recursion that ends at compile time costs nothing. One that keeps calling itself under
run-time control starts evaluation again, as a `Recursion`. That evaluates the body until the shapes of its
arguments and results no longer widen, as a loop does. Other functions of the cycle are inlined into it,
unless they also call themselves: those become further members of it.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NoReturn

from bytecode_frontend.dialects.language import LANGUAGE
from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import alias_analysis, joins, natives
from bytecode_frontend.evaluation.escapes import Escapes
from bytecode_frontend.evaluation.evaluator import LimitError, NeedsInlining, Restart, evaluator
from bytecode_frontend.evaluation.functions import ArgumentCell, Closure
from bytecode_frontend.evaluation.joins import JoinedVariable
from bytecode_frontend.evaluation.leaf_shapes import Clash, CopiedMemory
from bytecode_frontend.evaluation.narrowing import narrowed
from bytecode_frontend.evaluation.paths import PathEnded
from bytecode_frontend.evaluation.shapes import Container, Same, is_same
from bytecode_frontend.evaluation.variables import Binding, Choice, State, Variable, binding_in
from bytecode_frontend.settings import settings
from bytecode_frontend.values import pytrees, text
from bytecode_frontend.values.arithmetic import exact
from bytecode_frontend.values.deferred import Deferred, constant_key, is_run_time
from bytecode_frontend.values.join_shape import Shape
from bytecode_frontend.values.kinds import TYPED, i32
from bytecode_frontend.values.numbers import Number, kind_of
from bytecode_frontend.values.places import HOST_CELL, AccessNote, Storage
from bytecode_frontend.values.references import Reference
from lowering.ir import ops
from lowering.ir.builder import Builder
from lowering.ir.nodes import Access, Const, Function, Instr, Jump, Loop, Region, Space, Value, serials
from lowering.ir.rewriter import rewrite
from lowering.ir.traversal import instructions, regions_of, walk
from lowering.ir.types import I32
from lowering.passes import overflow
from lowering.passes.dead_code import EliminateDeadCode
from lowering.passes.inline import Inline
from lowering.passes.recursion import LowerRecursion
from lowering.passes.scalar_replacement import PromoteLocals

Evaluate = Callable[[Sequence[object]], object]

_MAX_INLINED = 6
"""Recursive calls under run-time control that differ only in their numbers. More become a `Recursion`."""
_MAX_INLINED_INSTEAD = 1000  # once a `Recursion` has been refused
_MAX_TREE_DEPTH = 12  # of the host's objects, beyond which they become data
_MAX_PASSES = 24
_SPARE_DEPTH = 20  # for the helpers that the deepest call inlines
_PASSED, _RETURNED = (
    "an argument of a recursive call",
    "a result of a recursive call that is also held elsewhere",
)


@dataclass(eq=False)
class _Activation:
    function: Hashable  # see `_identity`
    key: Hashable  # see `_call_site`
    arguments: Sequence[object]
    tick: int
    repeats: int = 0
    is_open_ended: bool = False  # it has called itself under run-time control


def call(closure: Closure, arguments: Sequence[object], evaluate: Evaluate) -> object:
    """`evaluate` inlines the function's body."""
    state, code = evaluator(), closure.code
    if closure.is_library or (closure.dialect or state.dialect) is not LANGUAGE:
        return evaluate(arguments)
    for recursion in state.recursions:
        if member := recursion.members.get(_identity(closure)):
            return recursion.call_again(member, arguments)
    key, decided = _call_site(code, arguments), state.restart_state.recursive
    activation = _Activation(_identity(closure), key, arguments, state.tick())
    if state.recursions and code in state.restart_state.in_cycles:
        return state.recursions[-1].call_again(state.recursions[-1].add(closure, evaluate), arguments)
    if decided.get(key) is True:
        try:
            return Recursion(closure, arguments, evaluate).run()
        except CompileError as error:  # it may yet end at compile time
            error.site, decided[key] = error.site or state.builder.site, error
            raise Restart from None
    if earlier := [each for each in state.activations if each.function == activation.function]:
        _count(earlier, activation)
    state.activations.append(activation)
    try:
        return evaluate(arguments)
    except (CompileError, Restart) as error:
        if isinstance(error, LimitError) and isinstance(refusal := decided.get(key), CompileError):
            raise LimitError(refusal.cause, refusal.fix, refusal.site, refusal.detail) from None
        # Inlining may be the cause of a refusal, and lists would need restarts at each depth.
        is_costly = isinstance(error, CompileError) or state.restart_state.list_items
        if not (is_costly and activation.is_open_ended) or key in decided:
            raise
        decided[key] = True
        raise Restart from None
    finally:
        state.activations.pop()


def _call_site(code: CodeType, arguments: Sequence[object]) -> tuple[object, ...]:
    """Alike for all inlined copies of one call, so that a single restart decides for them."""
    site = evaluator().builder.site
    return code, site and site.position, *(is_run_time(x) or type(x) for x in arguments)


def _identity(closure: Closure) -> Hashable:
    cells = (cell.argument if isinstance(cell, ArgumentCell) else cell for cell in closure.cells)
    return closure.code, *map(id, cells)


def _count(earlier: list[_Activation], activation: _Activation) -> None:
    """Start again if inlining seems not to end."""
    state, outermost = evaluator(), earlier[0]
    is_controlled = state.paths.is_controlled_since(earlier[-1].tick)
    if len(earlier) > _MAX_TREE_DEPTH and natives.has_run_time(activation.arguments):
        state.tabulate(activation.arguments)
    is_stuck = _counters(earlier[-1].arguments) == _counters(activation.arguments)
    if not (is_controlled or (natives.has_run_time(activation.arguments) and is_stuck)):
        return
    outermost.is_open_ended |= is_controlled
    outermost.repeats += is_controlled and _constants(activation.arguments) == _constants(
        earlier[-1].arguments
    )
    key, is_too_deep = outermost.key, _fills_the_stack(len(earlier))
    refusal = state.restart_state.recursive.get(key)
    if refusal is None and (outermost.repeats > _MAX_INLINED or is_too_deep):
        state.restart_state.recursive[key] = True
        raise Restart
    if isinstance(refusal, CompileError) and outermost.repeats > _MAX_INLINED_INSTEAD:
        raise LimitError("this recursion does not end at compile time")  # `call` reports the refusal


def _fills_the_stack(activations: int) -> bool:
    """Whether calls are nearly as deep as they may be, and no other function has more of them."""
    state, limit = evaluator(), settings.max_call_depth
    if state.depth < max(limit - _SPARE_DEPTH, limit // 2):
        return False
    return activations >= max(Counter(each.function for each in state.activations).values())


def _counters(arguments: Sequence[object]) -> list[object]:
    """The numbers that are known at compile time."""
    return [
        constant_key(x.value if isinstance(x, Deferred) else x)
        for x in arguments
        if kind_of(x) and not is_run_time(x)
    ]


def _constants(arguments: Sequence[object]) -> list[object]:
    """What could end the recursion at compile time, apart from numbers."""
    owned = evaluator().owned

    def is_data(x: object) -> bool:
        return bool(kind_of(x)) or isinstance(x, Reference) or natives.is_symbolic(x) or id(x) in owned

    return [node or (is_data(item) or id(item)) for item, node in pytrees.walk(tuple(arguments))]


class _Result(tuple[object]):
    """Each of several members has a subclass, so that a call's result has only its own member's types."""

    _fields = ("value",)  # so that it is a pytree


@dataclass(eq=False)
class _Member:
    """A function that a recursion calls through its stack."""

    number: int
    code: CodeType
    parameters: list[Variable]
    evaluate: Evaluate
    result: type[_Result] = field(default_factory=lambda: type("result", (_Result,), {}))


class Recursion:
    """Variables from outside that the functions assign are passed and returned with their own values."""

    def __init__(self, closure: Closure, arguments: Sequence[object], evaluate: Evaluate) -> None:
        state = self._state = evaluator()
        self.members: dict[Hashable, _Member] = {}
        self._outputs: dict[Variable, Shape] = {}
        self._first = self.add(closure, evaluate)
        self._callee, self._result = Variable("", 0), Variable("", 0)
        self._start, self._serial = state.tick(), next(serials)
        self._entry = self._header = self._with(self._first, arguments)
        self._inputs: dict[Variable, Shape] = {}
        self._shared_result = ""  # why it is read-only
        self._is_stale = False
        self._escapes = Escapes() if state.handler else None
        self._name = f"<recursion {self._serial}>"
        self.builder = state.builder

    def add(self, closure: Closure, evaluate: Evaluate) -> _Member:
        self._is_stale, self._outputs = True, {}
        member = self.members[_identity(closure)] = _Member(len(self.members), closure.code, [], evaluate)
        return member

    def run(self) -> object:
        state, paths = self._state, self._state.paths
        state.inputs.watch(lambda: settings.max_call_depth, "lc.settings.max_call_depth")
        before, ruled_out = paths.state, paths.ruled_out
        for _ in range(_MAX_PASSES):
            journal, self._is_stale = len(state.journal), False
            function = self._evaluate_body()
            paths.enter(before, ruled_out)
            if not self._is_stale:
                break
            state.undo(journal)
        else:
            cause = f"`{self._first.code.co_name}` passes or returns something new at each depth"
            raise CompileError(cause, "Pass numbers, compounds, or objects that are made of them.")
        args = self._send(self._entry)
        limit = max([settings.max_call_depth, *(schema.depth for schema in state.inputs.tables)])
        lowering = LowerRecursion(self._in_ssa_form(function), state.builder, self._is_ours, limit)
        site, fix = state.builder.site, "Raise lc.settings.max_call_depth"
        if lowering.limit < limit:
            fix = "Its stack is full: keep less across a call, or lower lc.settings.max_list_length"
        error = f"a recursion is more than {lowering.limit} calls deep. {fix}"
        results = lowering.emit(args, (error, RecursionError))
        state.builder.site = site
        if not state.builder.reachable:
            raise PathEnded
        if self._shared_result and (aliases := self._outer_sources(function)):
            state.builder.emit(ops.NOTE, attr=aliases)
        return self._receive(self._first, results)

    def call_again(self, member: _Member, arguments: Sequence[object]) -> object:
        state = self._state
        if inner := state.recursions[state.recursions.index(self) + 1 :]:  # one stack must serve them all
            state.restart_state.in_cycles |= {each.code for other in inner for each in other.members.values()}
            raise Restart
        if state.builder is not self.builder:
            raise NeedsInlining
        if state.handler and not self._escapes:
            self._escapes, self._is_stale = Escapes(), True
        passed = self._with(member, arguments)
        is_wider = self._widen(self._inputs, passed, [self._callee, *member.parameters])
        args = [] if is_wider else self._send(passed)
        results = [Value(type) for shape in self._outputs.values() for type in shape.types]
        stub = Function(self._name, params=[Value(arg.type) for arg in args], results=results)
        results = state.builder.call(stub, [], args)
        if not self._outputs:  # no return has been seen yet
            _never_returns()
        return self._receive(member, results)

    def _is_ours(self, call: Any) -> bool:
        return bool(call.function.name == self._name)

    def _with(self, member: _Member, arguments: Sequence[object]) -> State:
        paths, site = self._state.paths, self._state.builder.site
        site = site and site._replace(position=site.position._replace(column=None))  # not the argument's own
        names = member.code.co_varnames[: len(arguments)]
        member.parameters = member.parameters or [Variable(name, 0) for name in names]
        bindings = (Binding(narrowed(value, paths.ruled_out), site) for value in arguments)
        own = {self._callee: Binding(i32(member.number))} | dict(
            zip(member.parameters, bindings, strict=True)
        )
        return paths.state | own

    @contextmanager
    def _own_builder(self) -> Iterator[None]:
        state, outer, handler = self._state, self._state.builder, self._state.handler
        self.builder = state.builder = Builder()
        state.builder.site, state.handler = outer.site, None
        state.recursions.append(self)
        state.paths.loop_depth += 1
        try:
            with state.paths.inside():
                yield
        except NeedsInlining:
            cause = "a recursive function cannot use shared memory, barriers or warp operations"
            raise CompileError(cause, "Use them before or after the outermost call.") from None
        state.paths.loop_depth -= 1
        state.recursions.pop()
        state.builder, state.handler = outer, handler

    def _evaluate_body(self) -> Function:
        paths = self._state.paths
        params = [Value(type) for shape in self._inputs.values() for type in shape.types]
        with self._own_builder():
            function = Function(self._first.code.co_name, params=params, body=self.builder.body)
            self._header = joins.receive(_renewed(self._inputs, _PASSED), params, self._entry)
            own = {self._callee, *(v for member in self.members.values() for v in member.parameters)}
            paths.enter({v: x for v, x in self._header.items() if v not in own}, paths.ruled_out)
            with suppress(PathEnded):
                result = self._escapes.returned(paths, self._dispatch) if self._escapes else self._dispatch()
                returned = paths.state | {self._result: Binding(narrowed(result, paths.ruled_out))}
                if not self._widen(self._outputs, returned, [self._result]):
                    columns = _renewed(self._outputs, self._shared_result)
                    function.results = _exact(joins.send(columns, returned))
                    if not self._shared_result and not self._is_result_new(function, columns):
                        self._shared_result, self._is_stale = _RETURNED, True
        if not self._is_stale:
            again = Loop([], [], list(function.body))  # each call starts the body anew
            again.body += [Jump(again, [])] * bool(self._outputs)
            self._state.separations += alias_analysis.check(Function("", body=[again]))
        return function

    def _dispatch(self) -> object:
        def run(member: _Member) -> object:
            result = member.evaluate([self._header[variable].value for variable in member.parameters])
            return member.result([result]) if len(self.members) > 1 else result

        if self._callee not in self._inputs:
            return run(self._first)
        return self._state.paths.split(
            Choice(self._header[self._callee].value, [*self.members.values()]), run
        )

    def _widen(self, shapes: dict[Variable, Shape], state: State, own: Sequence[Variable]) -> bool:
        """Make `shapes` carry these variables, and those from outside that have been assigned."""
        self._state.parted, self._state.is_repeat, before = self._start, True, dict(shapes)
        outer = [v for v, _ in joins.differing([self._header, state]) if 0 < v.born < self._start]
        for variable in dict.fromkeys([*(v for v in shapes if v.born), *own, *outer]):
            value, first = binding_in(state, variable).value, shapes.get(variable)
            if shapes is self._inputs and not first:
                first = self._first_shape(variable, value)
            shape = first.widen(value) if first else Same(value).loosened()
            if isinstance(shape, Clash):
                raise shape.conflict.error(
                    f"`{variable.name}`" if variable.name else "this function's result"
                )
            shapes.update({variable: shape} if shape is not first else {})
        self._is_stale |= shapes != before
        return shapes != before

    def _first_shape(self, variable: Variable, value: object) -> Shape | None:
        """Another member's parameter is not passed if it gets a value that the outermost call has too."""
        if variable.born or variable in self._entry:
            return Same(binding_in(self._entry, variable).value)
        if not any(is_same(value, binding.value) for binding in self._entry.values()):
            return None
        self._entry[variable], self._is_stale = Binding(value), True
        return Same(value)

    def _is_result_new(self, function: Function, columns: list[JoinedVariable]) -> bool:
        """Whether the caller may change what it gets, as nothing else refers to that."""
        shapes = [part for _, shape in columns for part in shape.parts()]
        groups = [
            shape.twins.members for shape in shapes if isinstance(shape, Container) and shape.twins.members
        ]
        is_old = any(x.frozen or x.born < self._start for members in groups for x in members)
        if is_old or len({*map(id, groups)}) < len(groups):
            return False
        places = [(shape.place, shape.cells) for shape in shapes if isinstance(shape, CopiedMemory)]
        mark = self.builder.mark()
        for place, cells in places:
            place.store_all(cells, [0] * len(cells))
        for place, cells in places:
            place.load_all(cells)
        for alias in self._outer_sources(function):  # the caller may read these
            self.builder.load(I32, Const(I32, 0), Access(alias.source[0], remark=AccessNote(None)))
        try:
            alias_analysis.check(Function("", body=function.body))
        except CompileError:
            return False
        finally:
            self.builder.rewind(mark)
        return True

    def _send(self, state: State) -> list[Value]:
        """The parameters of the other members get zeros."""
        words: list[Value] = []
        for column in _renewed(self._inputs, _PASSED):
            is_given = column.variable.born or column.variable in state
            words += joins.send([column], state) if is_given else [Const(x, 0) for x in column.shape.types]
        return _exact(words)

    def _receive(self, member: _Member, results: Sequence[Value]) -> object:
        paths = self._state.paths
        state = joins.receive(_renewed(self._outputs, self._shared_result), results, paths.state)
        result = state.pop(self._result).value
        paths.enter(state, paths.ruled_out)
        result = self._escapes.raised(paths, result) if self._escapes else result
        if len(self.members) == 1:
            return result

        def own(option: Any) -> object:
            return option[0] if type(option) is member.result else _never_returns()

        return paths.split(result, own) if isinstance(result, Choice) else own(result)

    def _is_outer(self, region: Region) -> bool:
        is_transit = isinstance(region, Storage) and region.is_transit
        return region.space is not Space.LOCAL or region.serial < self._serial or is_transit

    def _outer_sources(self, function: Function) -> tuple[alias_analysis.Alias, ...]:
        """The result may be a copy of any outer compound that the function has copied."""
        notes = (node.attr for node in walk(function.body) if isinstance(node, Instr) and node.op is ops.NOTE)
        return tuple(
            x._replace(copy=HOST_CELL) for note in notes for x in note if self._is_outer(x.source[0])
        )

    def _in_ssa_form(self, function: Function) -> Function:
        """Overflow is settled first, since the stack keeps no note of it."""
        if any(map(overflow.has_marks, instructions(function))):
            function = overflow.check_overflow(function)
        function = rewrite(
            function, lambda f: Inline(f, lambda old, _: not old.name.startswith("<recursion"))
        )
        used = dict.fromkeys(region for node in walk(function.body) for region in regions_of(node))
        function.regions = [*filter(self._is_outer, used)]
        return EliminateDeadCode(PromoteLocals(function).run()).run()


def _never_returns() -> NoReturn:
    text.emit_fault(RecursionError("this call never returns"))
    raise PathEnded


def _renewed(shapes: dict[Variable, Shape], read_only: str) -> list[JoinedVariable]:
    return [JoinedVariable(variable, shape.renewed(read_only)) for variable, shape in shapes.items()]


def _exact(words: Sequence[Value]) -> list[Value]:
    return [exact(Number(x, TYPED[x.type])).ir if x.type.is_integer else x for x in words]
