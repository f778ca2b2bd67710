"""Evaluates one call of a Python function, by walking its nested structure."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from bytecode_frontend.decoding.decoder import NULL, Operation
from bytecode_frontend.decoding.graph import BasicBlock
from bytecode_frontend.decoding.handlers import Handler
from bytecode_frontend.decoding.structure import (
    Branch,
    Goto,
    LabelledScope,
    Node,
    SourceLoop,
    Target,
    loops_in,
    structure,
)
from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import exceptions, iteration, operators, recursion
from bytecode_frontend.evaluation.evaluator import LimitError, NeedsInlining, Restart, evaluator
from bytecode_frontend.evaluation.exceptions import ActiveHandler
from bytecode_frontend.evaluation.functions import Closure
from bytecode_frontend.evaluation.local_lists import LocalList
from bytecode_frontend.evaluation.operations import Operations, growing
from bytecode_frontend.evaluation.paths import Exit, PathEnded
from bytecode_frontend.evaluation.variables import Choice, PartlyBound, Variable, binding_in
from bytecode_frontend.markers import comptime, skips_arithmetic_checks
from bytecode_frontend.settings import settings
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import logical_not
from bytecode_frontend.values.context import Allocated, Symbolic
from bytecode_frontend.values.indexing import KernelArray
from bytecode_frontend.values.numbers import Number
from lowering.ir.nodes import Position, Site

OnReturn = Callable[["Frame", Any], Any]
"""Sees each returned value, and gives the one to pass on."""

_MAX_SPLITS = 3
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_RECURSIVE_GENERATOR = (
    "A generator can call itself only to a depth that is known at compile time, and is within "
    "lc.settings.max_call_depth. Write a plain recursive function that appends the items to a list."
)


def inline(
    closure: Closure, args: tuple[object, ...], kwargs: dict[str, object], on_return: OnReturn | None = None
) -> Any:
    values = closure.bind(args, kwargs)
    if closure.code.co_flags & _ASYNC:
        raise CompileError("`async` is not available in kernels")
    dialect = closure.dialect or evaluator().dialect
    new_frame: type[Frame] = dialect.frame_class or Frame
    if not closure.is_generator:
        return recursion.call(closure, values, lambda given: new_frame(closure, on_return).evaluate(given))
    caller, closure = evaluator().builder.site, replace(closure, dialect=dialect)

    def run(consume: Callable[[Any], object], unrolls: bool) -> object:
        frame = new_frame(closure)
        frame.outer_handler = frame.outer_handler and frame.outer_handler._replace(in_generator=True)
        frame.consume, frame.unrolls = consume, unrolls
        frame.caller = caller if closure.is_comprehension else frame.caller
        try:
            return frame.evaluate(values)
        except LimitError as error:
            if caller and caller.position.function == closure.code.co_name and not closure.is_comprehension:
                error.fix = _RECURSIVE_GENERATOR
            raise

    return pytrees.adopt(iteration.Generator(run))


def _is_one_of_two_arrays(value: object) -> bool:
    return type(value) is Choice and [isinstance(x, KernelArray) for x in value.options] == [True, True]


class Frame(Operations):
    def __init__(self, closure: Closure, on_return: OnReturn | None = None) -> None:
        self.structure = structure(closure.code, evaluator().options.checked)
        super().__init__(closure, self.structure)
        self.builder = self.evaluator.builder
        self.caller = self.builder.site
        self.on_return = on_return
        self._skips_checks = skips_arithmetic_checks(closure.globals.get("__name__") or "")
        self.consume: Callable[[Any], object] | None = None  # of a generator
        self.unrolls = False  # all of its items are wanted at compile time
        self.loops_outside = self.paths.loop_depth
        self.outer_handler: ActiveHandler | None = self.evaluator.handler
        self.handler: ActiveHandler | None = None  # its own
        self._catches = False  # the code being evaluated is inside one of its `try` or `with` statements
        self._exits: dict[Target | None, Exit] = {}  # None is the function's end

    def evaluate(self, arguments: Sequence[object]) -> Any:
        state, code, site = self.evaluator, self.closure.code, self.builder.site
        if state.depth >= settings.max_call_depth:
            cause = f"calls are nested more than {settings.max_call_depth} deep"
            raise LimitError(cause, "Raise lc.settings.max_call_depth, or use a loop.")
        callers_handler = state.handler
        callers_rules, state.dialect = (state.dialect, state.skips_checks), self.dialect
        self.receiver = arguments[0] if arguments else None
        bound = [
            *zip(code.co_varnames, arguments, strict=False),
            *zip(code.co_freevars, self.closure.cells, strict=True),
        ]
        for name, value in bound:
            self.paths.bind(self.locals[name], self.on_assignment(value), site)
        state.depth += 1
        self.paths.stacks.append(self.stack)
        end = self._exits[None] = self.paths.open()
        self.run(self.structure.body)
        state.depth, state.handler = state.depth - 1, callers_handler
        self.paths.stacks.pop()
        for arrival in end.arrivals:
            for variable in (*self.locals.values(), self.handling):
                arrival.state.pop(variable, None)
        (result,) = self.paths.land(end)
        for cell in self.cells:  # a closure may outlive the call
            cell.resting = self.paths.state.pop(cell, cell.resting)
        self.builder.site, (state.dialect, state.skips_checks) = site, callers_rules
        return result

    def run(self, nodes: Sequence[Node]) -> None:
        """Evaluate until this path has left."""
        depth = self.paths.depth
        with suppress(PathEnded):
            try:
                for node in nodes:
                    self._evaluate(node)
            except (Restart, NeedsInlining, PathEnded):
                raise
            except Exception as error:
                if self.evaluator.paths is self.paths and self.paths.depth == depth:
                    exceptions.raise_when_run(self.paths, error)
                raise

    def _evaluate(self, node: Node) -> None:
        if isinstance(node, Operation):
            self.value_site = self.builder.site
            self._at(node.position)
            getattr(self, "do_" + node.name)(node.arg)
        elif isinstance(node, Branch):
            self._branch(node)
        elif isinstance(node, Goto):
            self._goto(node.target)
        elif isinstance(node, LabelledScope):
            self._scope(node.target, node.body)
        else:
            self._loop(node)

    def _at(self, position: Position) -> None:
        self.evaluator.dialect, self.evaluator.skips_checks = self.dialect, self._skips_checks
        self.evaluator.handler, self.position = self.handler or self.outer_handler, position
        # Inside a library or a comprehension, the user's own line is what errors should show.
        if self.closure.is_library:
            self.builder.site = self.caller
        elif self.closure.is_comprehension and self.caller is not None:
            self.builder.site = Site(
                position._replace(function=self.caller.position.function), self.caller.caller
            )
        else:
            self.builder.site = Site(position, self.caller)

    def _scope(self, target: Target, body: Sequence[Node]) -> None:
        exit = self._exits[target] = self.paths.open()
        self.run(body)
        block, part = target
        first = block.operations[0]
        name = first.arg if part == "start" and first.name in ("store_local", "store_cell") else ""
        self.stack[:] = self.paths.land(exit, self._dead_at(block), name)

    def _dead_at(self, block: BasicBlock) -> set[Variable]:
        return {variable for name, variable in self.locals.items() if name not in block.live}

    def _branch(self, node: Branch) -> None:
        self._at(node.position)
        condition = operators.truth(self.stack.pop())
        if isinstance(condition, Number):
            self._arm(condition if node.when else logical_not(condition), lambda: self.run(node.arm))
        elif condition == node.when:
            self.run(node.arm)
            raise PathEnded

    def _arm(self, condition: Number, evaluate: Callable[[], object]) -> None:
        stack, handler = list(self.stack), self.handler
        with self.paths.arm(condition):
            evaluate()
        self.stack[:], self.handler = stack, handler

    def do_call(self, count: int) -> None:
        below_arguments = self.stack[-count - 2 :][:2]
        if any(x is comptime for x in below_arguments) and not self.closure.is_library and self.builder.site:
            self.evaluator.comptime_calls.add(self.builder.site.position)
        super().do_call(count)

    def do_protect(self, handler: Handler | None) -> None:
        """A handler that only tidies up is left out, unless an outer one could catch what it raises again."""
        self._catches, self.handler = self._may_catch(handler), None
        if handler and (self._catches or self.outer_handler):

            def operands(error: BaseException) -> list[object]:
                return [*self.stack[: handler.depth], *[None] * handler.takes_offset, error]

            self.handler = ActiveHandler(self._exits[handler.start, "start"], operands, self.builder)

    def _may_catch(self, handler: Handler | None) -> bool:
        if handler is None or handler.kind == "try":
            return handler is not None
        # Below the body of a `with` lies its `__exit__`. Those of the libraries catch nothing.
        exits = (
            [x for x in self.stack[: handler.depth][-2:] if x is not NULL] if handler.kind == "with" else []
        )
        is_users = bool(exits) and not isinstance(getattr(exits[-1], "__self__", None), Symbolic)
        return is_users or self._may_catch(handler.outer)

    # Leaving

    def _goto(self, target: Target) -> None:
        self.paths.leave(self._exits[target], self.stack)

    def do_return(self, _: None) -> None:
        self.evaluator.note_size()
        value = self.stack.pop()
        self.builder.site = self.value_site or self.builder.site
        self.paths.leave(self._exits[None], [self.on_return(self, value) if self.on_return else value])

    def do_return_none(self, _: None) -> None:
        self.push(None)
        self.do_return(None)

    def do_yield(self, _: object) -> None:
        self._consumer()(self.stack.pop())
        self.push(None)

    def do_yield_from(self, _: None) -> None:
        self.push(iteration.run_through(self.stack.pop(), self._consumer(), self.unrolls))

    def _consumer(self) -> Callable[[Any], object]:
        if self._catches:  # a consumer that stops early would have to close the generator
            cause = "a kernel cannot `yield` inside `try` or `with`"
            raise CompileError(cause, "Compute the item there, and yield it afterwards.")
        assert self.consume is not None
        return self.consume

    # Loops

    def _loop(self, node: SourceLoop) -> None:
        self._at(node.position)
        for variable in self._dead_at(node.latch[0]):
            self.paths.state.pop(variable, None)
        if self._splits_by_array(node):
            return
        stack, handler = list(self.stack), self.handler

        def one_pass(*item: object) -> None:
            self.stack[:] = [*stack, *item]
            self._scope(node.latch, node.body)
            self.stack[:], self.handler = stack, handler

        if node.exhausted is None:
            if node.position.column is None and not self.closure.is_library:
                self.evaluator.loop_without_columns = self.builder.site
            self._repeat(node, self._assigned(node), one_pass)
            return
        source, stack[-node.iterable_depth] = iteration.start(stack[-node.iterable_depth]), None
        self.stack[:] = stack
        counted = iteration.counted(source)
        if isinstance(source, iteration.Generator):
            source.run(one_pass, self.unrolls)
        elif counted is None or self._unrolls(counted):
            made = [self.evaluator.owned.get(id(value)) for value in stack if type(value) is list]
            with growing(made[-1].origin if made and made[-1] and counted is not None else None):
                items = iteration.unrolled(source)
                first = [*itertools.islice(items, 1)]
            for item in itertools.chain(first, items):
                one_pass(item)
                self._at(node.position)
        else:
            self._counted_loop(node, counted, one_pass)
            return
        self.stack[:] = stack
        self.run(node.exhausted)

    def _splits_by_array(self, node: SourceLoop) -> bool:
        """If arrays may have been swapped, an innermost loop gets a copy for each, and no test inside."""
        used = {op.arg for op in node.operations if op.name == "load_local"} - {
            op.arg for op in node.assigned
        }
        choices = [name for name in sorted(used) if _is_one_of_two_arrays(self.held(name))]
        if not 0 < len(choices) <= _MAX_SPLITS or any(loops_in(node.body)):
            return False
        variable, choice = self.locals[choices[0]], self.held(choices[0])

        def with_array(index: int) -> None:
            self.paths.bind(variable, choice.options[index])
            self._loop(node)

        self._arm(choice.index == 0, lambda: with_array(0))
        with_array(1)
        return True

    def _unrolls(self, source: iteration.Counted) -> bool:
        # What a comprehension is filling is the topmost container.
        filled = [
            value for value in self.stack if isinstance(value, list | set | dict | LocalList | Allocated)
        ][-1:]
        if filled or self.unrolls:
            return self.unrolls or not isinstance(filled[0], Symbolic)
        return self.closure.is_comprehension and iteration.has_known_length(source)

    def _counted_loop(
        self, node: SourceLoop, source: iteration.Counted, one_pass: Callable[[Any], None]
    ) -> None:
        counter, stack = Variable("counter", 0), list(self.stack)
        self.paths.bind(counter, source.start)
        dead = self._dead_at(node.latch[0].successors[1])
        read_later = [variable for variable in self._assigned(node) if variable not in dead]

        def finish() -> None:
            for variable in filter(self.paths.state.__contains__, read_later):
                value, site = self.paths.state[variable].value, self.paths.state[variable].site
                # The last test guards a changing Python number, so it comes last.
                if (
                    isinstance(value, PartlyBound)
                    and value.is_bound_by_any_pass
                    and source.is_over(source.start) is False
                ):
                    self.paths.bind(variable, value.value, site)
            self.run(node.exhausted or ())

        def counted_pass() -> None:
            position, self.stack[:] = self.paths.state.pop(counter).value, stack
            self._at(node.position)
            self._arm(source.is_over(position), finish)
            one_pass(source.item(position))
            self.paths.bind(counter, position + source.step)

        self._repeat(node, [counter, *self._assigned(node)], counted_pass)

    def _repeat(self, node: SourceLoop, assigned: list[Variable], one_pass: Callable[[], object]) -> None:
        entry = self.paths.state
        shapes = self.paths.repeat(assigned, one_pass)
        if not self.closure.is_library:
            self.dialect.review(node, {v.name: (binding_in(entry, v).value, shapes[v]) for v in shapes})

    def _assigned(self, node: SourceLoop) -> list[Variable]:
        held = (
            self.locals[name] if kind == "store_local" else self.held(name) for kind, name, _ in node.assigned
        )
        return [variable for variable in held if isinstance(variable, Variable)]
