"""Evaluates a function of a whole program, in which arrays and containers are allocated."""

from __future__ import annotations

from typing import Any

from bytecode_frontend.decoding.structure import SourceLoop
from bytecode_frontend.evaluation import natives, prelude
from bytecode_frontend.evaluation.frame import Frame
from bytecode_frontend.evaluation.variables import UNBOUND
from luisa_lang.jit import parallel
from luisa_lang.jit.arrays.values import Expression
from luisa_lang.jit.numba_types import as_declared

_READERS = (abs, all, any, bool, float, int, len, max, min, range, sum)
_ITERATORS = (enumerate, filter, iter, map, reversed, zip)


class ProgramFrame(Frame):
    """An array expression waits on the stack, and is stored when it gets a name or its sources may change."""

    dialect: Any

    def on_assignment(self, value: object) -> Any:
        if self.closure.is_library:
            return (
                self.dialect.in_memory(value)
                if self.closure.code is prelude.listed.__code__ and type(value) is list
                else value
            )
        stored = self.dialect.in_memory(value)
        if stored is not value:
            self.stack[:] = [stored if other is value else other for other in self.stack]
        return stored

    def do_store_local(self, name: str) -> None:
        declared = not self.closure.is_library and self.dialect.subject.local_types.get(name)
        if declared and self.stack[-1] is not UNBOUND:
            self.push(as_declared(self.stack.pop(), declared))
        super().do_store_local(name)

    def _store_expressions(self, kept: int = 0) -> None:
        for at, value in enumerate(self.stack[: len(self.stack) - kept]):
            if isinstance(self.stack[at], Expression | tuple) and not self.closure.is_library:
                self.stack[at] = self.on_assignment(value)

    def do_load_attribute(self, name: str) -> None:
        if isinstance(self.stack[-1], list | dict | set):
            self.push(self.on_assignment(self.stack.pop()))
        super().do_load_attribute(name)

    def do_load_item(self, _: None) -> None:
        container, key = self.stack[-2:]
        if type(container) is list and isinstance(key, slice) and natives.has_run_time(key):
            self.stack[-2] = self.on_assignment(container)
        super().do_load_item(None)

    def do_build_set(self, count: int) -> None:
        self.push(self.evaluator.call(set, tuple(self.take(count))))

    def do_build_dict(self, count: int) -> None:
        items = self.stack[len(self.stack) - 2 * count :]
        if not natives.has_run_time(items[::2]):  # it may be for keyword arguments
            super().do_build_dict(count)
            return
        self.take(2 * count)
        self.push(self.evaluator.call(dict, tuple(zip(items[::2], items[1::2], strict=True))))

    def do_store_item(self, _: None) -> None:
        self._store_expressions(kept=3)
        super().do_store_item(None)

    def invoke(self, function: Any, args: list[object], keywords: dict[str, object]) -> Any:
        is_pure = natives.module_of(function) in ("math", "numpy") or any(function is x for x in _READERS)
        if not is_pure or "out" in keywords or len(args) > getattr(function, "nin", len(args)):
            self._store_expressions()
        if any(function is x for x in _ITERATORS):  # they read while the loop's body runs
            args = [*map(self.on_assignment, args)]
        return super().invoke(function, args, keywords)

    def do_return(self, _: None) -> None:
        if not self.closure.is_library:
            self.push(self.on_assignment(self.stack.pop()))
        super().do_return(None)

    def _loop(self, node: SourceLoop) -> None:
        if node.exhausted is not None:
            self._at(node.position)
            self._prepare(node)
        if node.exhausted is not None and isinstance(self.stack[-node.iterable_depth], parallel.Span):
            with parallel.marked(self.stack[-node.iterable_depth], self._assigned(node)) as span:
                self.stack[-node.iterable_depth] = span
                super()._loop(node)
        else:
            super()._loop(node)

    def _prepare(self, node: SourceLoop) -> None:
        if not self.closure.is_library:
            self.stack[-node.iterable_depth] = self.dialect.in_memory(self.stack[-node.iterable_depth])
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
