"""Evaluates a function of a whole program, in which arrays and containers are allocated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from types import FunctionType
from typing import Any

import numpy as np

from bytecode_frontend.decoding import graph
from bytecode_frontend.decoding.graph import BasicBlock
from bytecode_frontend.decoding.structure import Node, SourceLoop, Target
from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import liveness, natives, prelude
from bytecode_frontend.evaluation.frame import Frame
from bytecode_frontend.evaluation.iteration import Counted
from bytecode_frontend.evaluation.variables import UNBOUND, Variable
from bytecode_frontend.values.kinds import WEAK
from bytecode_frontend.values.numbers import kind_of
from bytecode_frontend.values.text import Text
from lowering.ir.nodes import Site
from luisa_lang.jit import fields, grids, heaps, interrupts, parallel
from luisa_lang.jit.arrays.buffers import as_array
from luisa_lang.jit.arrays.values import Array, ArrayValue, Expression, Lazy
from luisa_lang.jit.containers.lists import HeapList
from luisa_lang.jit.containers.tables import Table
from luisa_lang.jit.library import creation
from luisa_lang.jit.numba_types import as_declared
from luisa_lang.jit.unit import unit, unsupported
from luisa_lang.types.strided import KernelView

_MAX_INLINED_DEPTH = 10
_READERS = (abs, all, any, bool, float, int, len, max, min, range, sum)
_WRITERS = (np.copyto, np.fill_diagonal, np.dot, np.matmul, np.clip, np.putmask, np.nan_to_num)
_ITERATORS = (enumerate, filter, iter, map, reversed, zip)


class ProgramFrame(Frame):
    """An array expression waits on the stack. Before its sources may change, it is treated as a variable."""

    dialect: Any
    _parallel_latch: Target | None = None  # of its own loop that is the parallel one

    def evaluate(self, arguments: Sequence[object]) -> Any:
        """A recursion that cannot become a routine is given up soon, since inlining it may take very long."""
        inlined, code = unit().inlined, self.closure.code
        if inlined.count(code) >= _MAX_INLINED_DEPTH and unit().has_host and not self.closure.is_library:
            raise unsupported("this kind of recursion")
        if not self.closure.is_library and (types := self.dialect.subject.local_types):
            named = zip(code.co_varnames, arguments, strict=False)
            arguments = [as_declared(x, types[name]) if name in types else x for name, x in named]
        inlined.append(code)
        try:
            return super().evaluate(arguments)
        finally:
            inlined.pop()

    def _evaluate(self, node: Node) -> None:
        if unit().unswept and not unit().parallel_loop:
            fields.sweep()
        super()._evaluate(node)

    def _scope(self, target: Target, body: Sequence[Node]) -> None:
        if target == self._parallel_latch:
            heaps.begin_iteration()
        super()._scope(target, body)

    def on_assignment(self, value: object) -> Any:
        if self.closure.is_library:
            return (
                self.dialect.in_memory(value)
                if self.closure.code is prelude.listed.__code__
                and type(value) is list
                and not self.dialect.list_in_memory
                else value
            )
        stored = self.dialect.on_assignment(value)
        if stored is not value:
            self.stack[:] = [stored if other is value else other for other in self.stack]
        return stored

    def do_store_local(self, name: str) -> None:
        declared = not self.closure.is_library and self.dialect.subject.local_types.get(name)
        if declared and self.stack[-1] is not UNBOUND:
            self.push(as_declared(self.stack.pop(), declared))
        if isinstance(array := self.stack[-1], Array) and not (
            self.closure.is_library or array.place.region.name
        ):
            array.place.region.name = name  # for messages
        super().do_store_local(name)

    def _store_expressions(self, kept: int = 0) -> None:
        for at, value in enumerate(self.stack[: len(self.stack) - kept]):
            if isinstance(self.stack[at], Lazy | tuple) and not self.closure.is_library:
                self.stack[at] = self.on_assignment(value)

    def do_load_attribute(self, name: str) -> None:
        if isinstance(self.stack[-1], list | dict | set):
            self.push(self.on_assignment(self.stack.pop()))
        super().do_load_attribute(name)

    def _see_records(self) -> None:
        """A buffer of structs has columns by name, as an array of records has."""
        if isinstance(self.stack[-2], KernelView) and isinstance(self.stack[-1], str):
            self.stack[-2] = as_array(self.stack[-2])

    def do_load_item(self, _: None) -> None:
        self._see_records()
        container, key = self.stack[-2:]
        if container is np.mgrid or container is np.ogrid:
            self.stack[-2:] = [self.evaluator.call(creation.grid, container is np.ogrid, key)]
            return
        if type(container) is list and isinstance(key, slice) and natives.has_run_time(key):
            self.evaluator.move_to_memory([container])
            self.stack[-2] = self.on_assignment(container)
        super().do_load_item(None)

    def do_build_list(self, count: int) -> None:
        self._hold(count)
        super().do_build_list(count)

    def do_grow(self, arg: tuple[str, int, int]) -> None:
        self._hold(arg[1])
        super().do_grow(arg)

    def do_store_attribute(self, name: str) -> None:
        self._hold(2)
        super().do_store_attribute(name)

    def _hold(self, count: int) -> None:
        """So many values on top of the stack are about to go into a container."""
        for at in range(len(self.stack) - count, len(self.stack)):
            if isinstance(self.stack[at], Lazy | tuple) and not self.closure.is_library:
                self.stack[at] = self.on_assignment(self.stack[at])

    def do_build_set(self, count: int) -> None:
        self.push(self.evaluator.call(set, tuple(self.take(count))))

    def do_build_dict(self, count: int) -> None:
        self._hold(2 * count)
        items = self.stack[len(self.stack) - 2 * count :]
        if not natives.has_run_time(items[::2]):  # it may be for keyword arguments
            super().do_build_dict(count)
            return
        self.take(2 * count)
        self.push(self.evaluator.call(dict, tuple(zip(items[::2], items[1::2], strict=True))))

    def do_store_item(self, _: None) -> None:
        self._see_records()
        container, key = self.stack[-2:]
        if type(container) is list and (natives.has_run_time(key) or isinstance(key, slice)):
            self.evaluator.move_to_memory([container])
        if isinstance(container, HeapList | Table) and not (
            self.closure.is_library or self.dialect.follows_python
        ):
            self.stack[-3] = container._as_stored_(self.stack[-3])
        self._store_expressions(kept=3 * isinstance(container, ArrayValue))
        super().do_store_item(None)

    def invoke(self, function: Any, args: list[object], keywords: dict[str, object]) -> Any:
        is_pure = natives.module_of(function) in ("math", "numpy") or any(function is x for x in _READERS)
        is_pure &= not any(function is x for x in _WRITERS)
        if not is_pure or "out" in keywords or len(args) > getattr(function, "nin", len(args)):
            self._store_expressions()
        # An iterator reads while its loop's body runs, and a container keeps its items.
        if any(function is x for x in _ITERATORS) or type(getattr(function, "__self__", None)) in (
            list,
            dict,
        ):
            args = [*map(self.on_assignment, args)]
        return super().invoke(function, args, keywords)

    def do_return(self, _: None) -> None:
        if (
            len(unit().inlined) == 1
            and not self.closure.is_library
            and isinstance(self.stack[-1], Expression)
        ):  # nothing is left to fuse with
            self.push(self.stack.pop().stored())
        elif not self.closure.is_library:
            self.push(self.on_assignment(self.stack.pop()))
        super().do_return(None)

    def do_convert(self, convert: Callable[[Any], str]) -> None:
        self._require_same_text(self.stack[-1], convert is str)
        super().do_convert(convert)

    def do_format(self, _: None) -> None:
        self._require_same_text(self.stack[-2], True)
        super().do_format(None)

    def _require_same_text(self, value: Any, is_str: bool) -> None:
        """The `repr` of one of NumPy's numbers names its class."""
        is_plain = isinstance(value, Text) or (kind_of(value) and (is_str or kind_of(value) in WEAK))
        if self.dialect.follows_python and not is_plain and natives.is_symbolic_in(value):
            raise unsupported("the text of this value")

    def do_raise(self, count: int) -> None:
        """A fault carries only a class and a message."""
        error = self.stack[-count] if count else None
        if isinstance(error, CompileError) and self.closure.is_library:  # so that CPython or Numba takes over
            raise error
        is_plain = isinstance(error, type | None) or (
            isinstance(error, BaseException)
            and len(error.args) <= 1
            and all(isinstance(x, str | Text) for x in error.args)
        )
        cls = error if isinstance(error, type) else type(error)
        is_plain &= count < 2 and not isinstance(cls.__init__, FunctionType)  # type: ignore[misc]
        if self.dialect.follows_python and not (is_plain or self.closure.is_library or not unit().can_launch):
            raise unsupported("a way to raise this exception")
        super().do_raise(count)

    def _repeat(self, node: SourceLoop, assigned: list[Variable], one_pass: Callable[[], object]) -> None:
        if self.closure.is_library or not (unit().can_launch and self.dialect.follows_python):
            super()._repeat(node, assigned, one_pass)
            return
        poll = interrupts.poller(node, is_outermost=not self.paths.loop_depth)

        def polled_pass() -> None:
            poll()
            one_pass()

        super()._repeat(node, assigned, polled_pass)

    def _loop(self, node: SourceLoop) -> None:
        self._at(node.position)
        if node.exhausted is not None:
            self._prepare(node)
        span = self.stack[-node.iterable_depth] if node.exhausted is not None else None
        program = unit()
        if isinstance(span, parallel.Span | parallel.Grid | parallel.Walk) and not (
            program.parallel_loop or program.consumer
        ):
            self._parallel_latch = node.latch
        if isinstance(span, parallel.Grid):
            span = parallel.Walk(grids.nested, (span.extents,))
        if isinstance(span, parallel.Walk):  # its own loops are a generator's, which goes through a `Span`
            program.consumer = self._uses(node)
            self.stack[-node.iterable_depth] = self.evaluator.call(
                span.generator, *span.args, parallel.prange
            )
        if isinstance(span, parallel.Span):
            uses, program.consumer = program.consumer or self._uses(node), None
            with parallel.marked(span, uses) as self.stack[-node.iterable_depth]:
                super()._loop(node)
            return
        is_users = not (self.closure.is_library or isinstance(span, parallel.Walk))
        program.open_loops += [self.builder.site] * is_users
        try:
            super()._loop(node)
        finally:
            program.open_loops[len(program.open_loops) - is_users :] = []

    def _counted_loop(self, node: SourceLoop, source: Counted, one_pass: Callable[[Any], None]) -> None:
        is_users = not (self.closure.is_library or self.closure.is_comprehension or self.closure.is_generator)
        with parallel.speculative(source) if is_users else nullcontext(source) as marked:
            super()._counted_loop(node, marked, one_pass)

    def _uses(self, node: SourceLoop) -> parallel.Uses:
        places = {op.arg: Site(op.position, self.caller) for op in node.assigned}
        assigned = {x: places.get(x.name, Site(node.position, self.caller)) for x in self._assigned(node)}
        loaded = [self.held(op.arg) for op in node.operations if op.name == "load_local"]
        after = node.latch[0].successors[1]
        return parallel.Uses(
            assigned, loaded, assigned.keys() - self._dead_at(after) - self._dead_cells(after)
        )

    def _dead_cells(self, block: BasicBlock) -> set[Variable]:
        """No closure holds them yet. One that a parallel loop makes cannot outlast its iteration."""
        cells = {cell for cell in self.cells if not graph.reads_contents(block, cell.name)}
        state, holders = self.paths.state, {self.locals[cell.name] for cell in cells}
        others = [variable for variable in state if variable not in holders and variable not in cells]
        return cells and cells - {
            x for x in liveness.reached([*others, *self.stack], state) if type(x) is Variable
        }

    def _if_empty_table(self, value: Any) -> Any:
        """It may be what a comprehension is about to fill."""
        return self.dialect.in_memory(value) if type(value) is dict and not value else value

    def _prepare(self, node: SourceLoop) -> None:
        if not self.closure.is_library:
            self.stack[-node.iterable_depth] = self.dialect.on_assignment(self.stack[-node.iterable_depth])
        if self.dialect.list_in_memory:  # a list then moves by itself, when it has to
            self.stack[: -node.iterable_depth] = map(self._if_empty_table, self.stack[: -node.iterable_depth])
            return
        is_ours = not self.closure.is_library or self.closure.globals["__name__"].startswith(__package__)
        filled = [
            at
            for at, value in enumerate(self.stack[: -node.iterable_depth])
            if isinstance(value, list | dict | set)
        ]
        if (
            filled and is_ours and any(op.name == "grow" and op.arg[2] > 1 for op in node.operations)
        ):  # a comprehension
            if not self.stack[filled[-1]] and all(
                value is None or not natives.is_symbolic(value)
                for value in self.stack[filled[-1] + 1 : -node.iterable_depth]
            ):
                self.stack[filled[-1]] = self.dialect.in_memory(self.stack[filled[-1]])
