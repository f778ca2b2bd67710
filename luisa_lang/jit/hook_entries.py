"""Evaluates a part of a function that CPython runs. It gets variables, and answers with their new values."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

from bytecode_frontend.decoding.decoder import Operation
from bytecode_frontend.decoding.segments import Point
from bytecode_frontend.evaluation.functions import Closure
from bytecode_frontend.evaluation.variables import UNBOUND, Binding, PartlyBound, Unjoinable, binding_in
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.kinds import i32
from luisa_lang.jit import objects, results
from luisa_lang.jit.entries import Entry
from luisa_lang.jit.frames import ProgramFrame
from luisa_lang.jit.native import machine
from luisa_lang.jit.native.layouts import call_api
from luisa_lang.jit.routines import Callee
from luisa_lang.jit.unit import has_learned, host_object, unsupported

runs_natively(__name__)


class HookFrame(ProgramFrame):
    """`answer` is the dict that `LoopHook` describes."""

    def __init__(
        self,
        entry: Entry,
        answer: Any,
        variables: dict[str, Any],
        start: Point,
        operations: Sequence[Operation],
        assigns: Sequence[str],
    ) -> None:
        function = entry.subject.function
        code = function.__code__
        super().__init__(Closure(code, function.__globals__, dialect=entry.rules))
        self._whole, self._answer, self._start, self._assigns = entry, answer, start, assigns
        self._cell_names = {*code.co_cellvars, *code.co_freevars}
        entry.unit.assigned_cells = self._cell_names.intersection(assigns)
        self._at(start.operation.position)
        for name, value in variables.items():
            self.paths.bind(self.locals[name], value)
        made_outside = sorted(self._cell_names - {op.arg for op in operations if op.name == "make_cell"})
        for name in made_outside:
            self.do_make_cell(name)
        self._cells = {name: self.held(name) for name in made_outside}
        self.paths.stacks.append(self.stack)

    def run_protected(self, run: Callable[[], object], may_stop_midway: bool = True) -> None:
        """If CPython has a handler around the part, that gets the variables which it reads."""
        entry, handler = self._whole, self._start.block.handler
        entry.unit.active.append(Callee(entry.subject.function, None))
        needed = handler.start.live.intersection(self._assigns) if handler else frozenset[str]()
        is_needed = has_learned(objects.CHANGES_LISTS) or (bool(needed) and may_stop_midway)
        dead = [x for name, x in self.locals.items() if name not in needed and name not in self._cell_names]

        def under_handler() -> None:
            self.outer_handler = self.evaluator.handler
            run()

        entry.protected(under_handler, is_needed, lambda: self.save(needed, {}), dead)

    def do_delete_local(self, name: str) -> None:
        raise unsupported("a way to delete a variable of CPython's frame")

    do_delete_cell = do_delete_local

    def do_yield(self, _: object) -> None:
        raise unsupported("`yield`")

    do_yield_from = do_yield

    def leave(self, key: object, live: Collection[str], value: object = None) -> NoReturn:
        def make() -> Any:
            self.save(live, {key: value})
            return results.boxed(None)

        self._whole.leave(make)

    def save(self, live: Collection[str], others: dict[Any, Any]) -> None:
        """The `others` go into the answer with the variables."""
        state, names = self.paths.state, self._assigns
        variables = {x: self._cells.get(x) or self.locals[x] for x in names if x in live or x in self._cells}
        bindings: dict[str, Binding] = {
            name: binding_in(state, variable) for name, variable in variables.items()
        }
        values = {name: binding.value for name, binding in bindings.items() if binding.value is not UNBOUND}
        results.require_boxable(
            [
                *others.values(),
                *(getattr(x, "value", x) if type(x) is PartlyBound else x for x in values.values()),
            ]
        )
        for name, value in values.items():
            if isinstance(inner := value.value if type(value) is PartlyBound else value, Unjoinable):
                raise inner.error(f"`{name}`")
            if type(value) is PartlyBound:
                machine.either(value.is_bound, lambda name=name, inner=inner: self.put(name, inner))  # type: ignore[misc]
        bound = {name: value for name, value in values.items() if type(value) is not PartlyBound} | others
        for key, made in zip(bound, results.each_boxed(bound.values()), strict=True):
            self._give(key, made)

    def put(self, key: object, value: object) -> None:
        self._give(key, results.boxed(value))

    def _give(self, key: object, made: Any) -> None:
        call_api("PyDict_SetItem", i32, self._answer.address, host_object(key), made)
        call_api("Py_DecRef", None, made)
