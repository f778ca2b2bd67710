"""Evaluates one call of a Python function, by walking its nested structure."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from bytecode_frontend.decoding.decoder import Operation
from bytecode_frontend.decoding.graph import BasicBlock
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
from bytecode_frontend.evaluation import iteration, operators
from bytecode_frontend.evaluation.evaluator import LimitError, evaluator
from bytecode_frontend.evaluation.functions import Closure
from bytecode_frontend.evaluation.operations import Operations
from bytecode_frontend.evaluation.paths import Exit, PathEnded
from bytecode_frontend.evaluation.variables import Choice, PartlyBound, Variable, binding_in
from bytecode_frontend.markers import comptime, skips_arithmetic_checks
from bytecode_frontend.settings import settings
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import logical_not
from bytecode_frontend.values.indexing import KernelArray
from bytecode_frontend.values.numbers import Number
from lowering.ir.nodes import Position, Site

OnReturn = Callable[["Frame", Any], Any]
"""Sees each returned value, and gives the one to pass on."""

_MAX_SPLITS = 3
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def inline(
    closure: Closure, args: tuple[object, ...], kwargs: dict[str, object], on_return: OnReturn | None = None
) -> Any:
    values = closure.bind(args, kwargs)
    if closure.code.co_flags & _ASYNC:
        raise CompileError("`async` is not available in kernels")
    if not closure.is_generator:
        return Frame(closure, on_return).evaluate(values)
    caller = evaluator().builder.site
    closure = replace(closure, dialect=closure.dialect or evaluator().dialect)

    def run(consume: Callable[[Any], object], unrolls: bool) -> None:
        frame = Frame(closure)
        frame.consume, frame.unrolls = consume, unrolls
        frame.caller = caller if closure.is_comprehension else frame.caller
        frame.evaluate(values)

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
        self._exits: dict[Target | None, Exit] = {}  # None is the function's end

    def evaluate(self, arguments: Sequence[object]) -> Any:
        state, code, site = self.evaluator, self.closure.code, self.builder.site
        if state.depth >= settings.max_call_depth:
            cause = f"calls are nested more than {settings.max_call_depth} deep"
            raise LimitError(
                cause, "Recursion must end at compile time. Use a loop, or raise lc.settings.max_call_depth."
            )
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
        state.depth -= 1
        self.paths.stacks.pop()
        for arrival in end.arrivals:
            for variable in self.locals.values():
                arrival.state.pop(variable, None)
        (result,) = self.paths.land(end)
        for cell in self.cells:  # a closure may outlive the call
            cell.resting = self.paths.state.pop(cell, cell.resting)
        self.builder.site, (state.dialect, state.skips_checks) = site, callers_rules
        return result

    def run(self, nodes: Sequence[Node]) -> None:
        """Evaluate until this path has left."""
        with suppress(PathEnded):
            for node in nodes:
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
        stack = list(self.stack)
        with self.paths.arm(condition):
            evaluate()
        self.stack[:] = stack

    def do_call(self, count: int) -> None:
        below_arguments = self.stack[-count - 2 :][:2]
        if any(x is comptime for x in below_arguments) and not self.closure.is_library and self.builder.site:
            self.evaluator.comptime_calls.add(self.builder.site.position)
        super().do_call(count)

    # Leaving

    def _goto(self, target: Target) -> None:
        self.paths.leave(self._exits[target], self.stack)

    def do_return(self, _: None) -> None:
        value = self.stack.pop()
        self.builder.site = self.value_site or self.builder.site
        self.paths.leave(self._exits[None], [self.on_return(self, value) if self.on_return else value])

    def do_return_none(self, _: None) -> None:
        self.push(None)
        self.do_return(None)

    def do_yield(self, _: object) -> None:
        assert self.consume is not None
        self.consume(self.stack.pop())
        self.push(None)

    # Loops

    def _loop(self, node: SourceLoop) -> None:
        self._at(node.position)
        for variable in self._dead_at(node.latch[0]):
            self.paths.state.pop(variable, None)
        if self._splits_by_array(node):
            return
        stack = list(self.stack)

        def one_pass(*item: object) -> None:
            self.stack[:] = [*stack, *item]
            self._scope(node.latch, node.body)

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
            for item in iteration.unrolled(source):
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
        is_comprehension = any(isinstance(value, list | set | dict) for value in self.stack)
        if self.unrolls or is_comprehension:
            return True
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
