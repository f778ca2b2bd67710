"""Evaluates what a program does first and last: it reads its arguments, and hands back its result."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from types import FunctionType
from typing import Any, NamedTuple, NoReturn

from bytecode_frontend.bodies import argument_names
from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.exceptions import ActiveHandler
from bytecode_frontend.evaluation.operations import raise_error
from bytecode_frontend.evaluation.paths import PathEnded, Paths
from bytecode_frontend.evaluation.variables import Variable
from bytecode_frontend.instantiate import Instance
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import ir_of, logical_not, run_time
from bytecode_frontend.values.kinds import AnyNumber
from bytecode_frontend.values.numbers import Number
from lowering.ir.nodes import Value
from lowering.ir.traversal import has_loops
from luisa_lang.jit import arguments, guards, objects, results
from luisa_lang.jit.arguments import Form, Reader
from luisa_lang.jit.arrays import fusion
from luisa_lang.jit.draws import HOLDS_GIL
from luisa_lang.jit.forms import Forms
from luisa_lang.jit.native import entry
from luisa_lang.jit.native.layouts import call_api
from luisa_lang.jit.rules import Rules, call_subject
from luisa_lang.jit.subjects import Subject
from luisa_lang.jit.unit import Unit, arena, has_learned, table

runs_natively(__name__)


class Call(NamedTuple):
    """What a program is compiled for."""

    forms: tuple[Form, ...]
    names: tuple[str, ...]  # of the last arguments

    @classmethod
    def of(cls, function: FunctionType, forms: Forms, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
        named = (*zip(argument_names(function, len(args)), args, strict=False), *kwargs.items())
        return cls(tuple(forms.of(value, name) for name, value in named), tuple(kwargs))


class Entry:
    """Of one attempt at a whole function. A subclass has that of a loop."""

    def __init__(self, subject: Subject, call: Call, passed: Sequence[object]) -> None:
        self.subject, self.call, self.unit = subject, call, Unit(offload=subject.offload)
        self.reader = Reader(self._require, passed)
        self.is_evaluated = False

    def evaluate(self, params: Sequence[Value]) -> Sequence[Value]:
        """`params` are those of a builtin function. It gives an object, or 0 if the arguments do not fit."""
        state, (forms, names) = evaluator(), self.call
        self.rules = Rules.of(self.unit, self.subject)
        state.dialect, state.paths = self.rules, Paths(lambda: True)
        self._done = state.builder.label()
        self._releases_gil = self.subject.releases_gil and not (has_learned(HOLDS_GIL) or self.unit.offload)
        with fusion.speculating(), suppress(PathEnded):
            self.begin()
            given = [Number(x, int) for x in params[1:]]
            values = arguments.read_call(self.reader, forms, self.labels(), names, given)
            self._require(entry.guards_hold(table()[entry.GUARDS]) != 0)
            self._release_gil()
            self.run(values)
        if self.subject.follows_python:
            objects.note_changed_lists(self.reader)
        self.is_evaluated = True
        return state.builder.land(self._done) or [ir_of(0)]

    def begin(self) -> None:
        """Before the arguments are read."""

    def delivered(self, result: Any) -> Any:
        """What to hand to Python for the function's result."""
        return result

    def review(self, instance: Instance) -> None:
        """Raise if the program should not be used."""
        if not self.subject.follows_python:
            guards.require_constant(instance.guards)
        elif not (self.unit.routines or self.unit.uses_gpu_library or has_loops(instance.module.entry)):
            raise CompileError("it has nothing that is worth compiling")
        self.review_loops()

    def review_loops(self) -> None:
        for planner in self.unit.planners:
            planner.review()

    def _require(self, condition: Any) -> None:
        builder = evaluator().builder
        with builder.when(logical_not(run_time(condition)).ir):
            builder.jump(self._done, [ir_of(0)])

    def labels(self) -> list[str]:
        count = len(self.call.forms) - len(self.call.names)
        return [*argument_names(self.subject.function, count)[:count], *self.call.names]

    def run(self, values: list[Any]) -> None:
        names = self.call.names
        args, kwargs = values[: len(values) - len(names)], dict(zip(names[::-1], values[::-1], strict=False))

        def whole() -> None:
            result = call_subject(self.unit, self.subject, tuple(args), dict(reversed(kwargs.items())), True)
            evaluator().dialect = self.rules
            result = self.delivered(result)
            results.require_boxable(result)
            self.leave(lambda: results.boxed(result))

        self.protected(whole, has_learned(objects.CHANGES_LISTS))

    def leave(self, make: Callable[[], AnyNumber]) -> NoReturn:
        """`make` gives the address of the result."""
        state = evaluator()
        state.handler = None
        self._take_gil()
        made = make()
        results.write_back([*self.reader.lists.values()])
        state.builder.jump(self._done, [ir_of(made)])
        raise PathEnded

    def _release_gil(self) -> None:
        if self._releases_gil:
            arena().thread_state = call_api("PyEval_SaveThread", int)

    def _take_gil(self) -> None:
        if self._releases_gil:
            call_api("PyEval_RestoreThread", None, arena().thread_state)
            arena().thread_state = 0

    def protected(
        self,
        run: Callable[[], object],
        is_needed: bool,
        save: Callable[[], object] = tuple,
        dead: Collection[Variable] = (),
    ) -> None:
        """If needed, what `run` has changed is saved and written back before an exception leaves."""
        state = evaluator()
        if not is_needed:
            run()
            return
        caught = state.paths.open()
        state.handler = ActiveHandler(caught, lambda error: [error], state.builder)
        with suppress(PathEnded):
            run()
        state.handler, state.dialect = None, self.rules
        (error,) = state.paths.land(caught, dead)
        self._take_gil()
        save()
        results.write_back([*self.reader.lists.values()])
        raise_error(error, True)
