"""Compiles a function together with its derivative."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.evaluator import by_cases, evaluator
from bytecode_frontend.instantiate import Instance
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.signature.inputs import NumberHistory
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import cast, ir_of
from lowering.autodiff.activity import NotDifferentiable
from lowering.backends.cpu.host import TABLE
from lowering.host.derivatives.activity import ELSEWHERE, Memory
from lowering.host.derivatives.forward import add_tangents
from lowering.host.derivatives.program import Shadowed
from lowering.host.derivatives.reverse import add_pullbacks
from lowering.host.derivatives.shadows import Recorder
from lowering.host.routines import PASSED_ON, Routine, routines
from lowering.ir import ops
from lowering.ir.nodes import Access, Function
from lowering.ir.types import BOOL
from luisa_lang.autodiff.tracing import refusals
from luisa_lang.jit import numbers, results
from luisa_lang.jit.arguments import Form, Reader
from luisa_lang.jit.arrays.elementwise import as_array
from luisa_lang.jit.arrays.values import MADE, Array, ArrayValue
from luisa_lang.jit.complexes import to_complex
from luisa_lang.jit.dispatch import Dispatch
from luisa_lang.jit.entries import Call, Entry
from luisa_lang.jit.forms import Forms
from luisa_lang.jit.native import entry, recorder
from luisa_lang.jit.native.machine import WORD, Words
from luisa_lang.jit.programs import Builtin, Program
from luisa_lang.jit.subjects import Subject
from luisa_lang.jit.unit import table

runs_natively(__name__)


class Held(np.ndarray[Any, Any]):
    """A source that is a number. As an array without dimensions it has an address, and so a shadow."""

    kind: type


class Returned(NamedTuple):
    """Likewise for a result."""

    array: Any


@dataclass(frozen=True)
class _HeldForm(Form):
    array: Form
    kind: type

    def read(self, reader: Reader, address: Any, name: str) -> Any:
        number = self.array.read(reader, address, name).at(())
        if self.kind in (float, complex):
            return (cast if self.kind is float else to_complex)(number, float)
        return number


class _Forms(Forms):
    def of(self, value: Any, name: str, in_list: bool = False) -> Form:
        form = super().of(value, name, in_list)
        return _HeldForm(form, value.kind) if type(value) is Held else form


@by_cases
def _in_memory(value: Any) -> Any:
    """A read-only array may have several elements at one address, which could not be given a weight each."""
    if numbers.is_number(value) and numbers.dtype_of(value).kind in "fc":
        return Returned(as_array(value).copied())
    if isinstance(value, ArrayValue):
        return value.stored() if not isinstance(value, Array) or value.is_writable else value.copied()
    if not (parts := pytrees.split(value)):
        return value
    children = [*map(_in_memory, parts[1])]
    is_same = all(new is old for new, old in zip(children, parts[1], strict=True))
    return value if is_same else pytrees.adopt(parts[0].build(children))


class _Entry(Entry):
    """Called again with the recorder turned backward, it runs the pullback."""

    def __init__(self, subject: Subject, call: Call, passed: Sequence[object]) -> None:
        super().__init__(subject, call, passed)
        self.unit.steps, self.unit.has_effects = [], True
        self.pullback = Routine(Function("pullback"), subject.options)

    def begin(self) -> None:
        builder = evaluator().builder
        with builder.when(ir_of(Words(table()[entry.RECORDER])[recorder.IS_BACKWARD] != 0)):
            self._release_gil()
            with builder.when(builder.emit(ops.NOT, builder.emit(ops.INVOKE, type=BOOL, attr=self.pullback))):
                builder.fail(PASSED_ON, [])
            self._take_gil()
            builder.jump(self._done, [ir_of(results.boxed(None))])

    def delivered(self, result: Any) -> Any:
        return _in_memory(result)

    def review(self, instance: Instance) -> None:
        """Any program is worth compiling, as CPython has no derivative."""


class _Program(Program):
    entry: _Entry

    def __init__(
        self, derivative: Derivative, call: Call, passed: Sequence[object], history: NumberHistory
    ) -> None:
        self._derivative, self._has_buffers = derivative, bool(passed)
        super().__init__(lambda: _Entry(derivative.subject, call, passed), history)

    def _finished(self, first: Routine, unrounded: Any) -> Function:
        super()._finished(first, unrounded)
        written = [x for x in routines(first) if x is not self.entry.pullback]
        with refusals():
            program = Shadowed(written, self._memory(), _recorder())
            self._settle_steps(program)
        if self._derivative.is_forward:
            add_tangents(program)
        else:
            add_pullbacks(program, self.entry.pullback)
        return first.function

    def _memory(self) -> Memory:
        """The sources are copies, so they overlap nothing. A result needs a shadow too, for its cotangent."""
        unit, labels = self.entry.unit, self.entry.labels()
        callers = {x for origins in unit.shared.values() for x in origins if not x.startswith(MADE)}
        sources = {x for x in callers if any(is_part(x, labels[at]) for at in self._derivative.positions)}
        buffers = {ELSEWHERE} if self._has_buffers or self._derivative.by_globals else set()
        others = callers - sources
        changing = (others & unit.written) | buffers
        flows = [*itertools.product(changing, others | buffers)]  # since any two of them may overlap
        for step in unit.steps or ():
            flows += itertools.product(itertools.chain(*step.inputs), step.outputs)
        passed = {x for array in unit.given for x in array.origins}
        unchanging = (sources - unit.written) | (set() if changing else others & passed)
        sources |= others if self._derivative.by_globals else set()
        return Memory(unit.shared, sources | buffers | unit.returned, flows, unchanging)

    def _settle_steps(self, program: Shadowed) -> None:
        for step in self.entry.unit.steps or ():
            step.varied = [at for at, x in enumerate(step.inputs) if not program.varied.isdisjoint(x)]
            step.has_shadow = not program.varied.isdisjoint(step.outputs)
            if step.varied and step.outputs and not step.rule:
                fix = "Compute it with other array operations, or outside this function."
                raise NotDifferentiable(
                    f"`{step.name}` with such arguments, which a library runs,", fix, step.site
                )


def _recorder() -> Recorder:
    return Recorder(
        at=Access(TABLE, WORD * entry.RECORDER),
        track=recorder.track.symbol,
        track_block=recorder.track_block.symbol,
        find=recorder.find_shadow.symbol,
        grow=recorder.grow_stack.symbol,
        step=recorder.mark_step.symbol,
    )


def is_part(origin: str, label: str) -> bool:
    return origin == label or origin.startswith((f"{label}[", f"{label}."))


class Derivative(Dispatch):
    """Of a function by the arguments at some positions, in one mode."""

    def __init__(
        self, subject: Subject, positions: tuple[int, ...], is_forward: bool, by_globals: bool
    ) -> None:
        super().__init__()
        self.by_globals = by_globals  # and by all other arrays that it reads where they lie
        self.subject, self.positions, self.is_forward = subject, positions, is_forward
        self._strings: dict[str, set[str]] = {}

    def program_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Program, Builtin]:
        if not isinstance(found := self._find(args, kwargs), Exception):
            return found
        error = found if isinstance(found, CompileError) else CompileError(str(found))
        if "differentiated" in error.cause:
            raise error
        cause = f"to be differentiated, a function must compile whole, but {error.cause}"
        raise CompileError(cause, error.fix, error.site) from (None if error is found else found)

    def _describe(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Call, Sequence[object]]:
        forms = _Forms(self._strings, False)
        return Call.of(self.subject.function, forms, args, kwargs), forms.passed

    def _compile(self, call: Call, passed: Sequence[object], history: NumberHistory) -> Program:
        return _Program(self, call, passed, history)

    def _needs_linking(self) -> bool:
        return False

    def _instead(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "to be differentiated, a function needs the arrays in a list to have one dtype, layout and "
            "number of axes, and no buffer to be both an argument and a global; pass a tuple, or a copy"
        )
