"""Evaluates a whole function for `lc.Compiler`. It keeps the collector, but has no Python and one thread."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bytecode_frontend.bodies import Declare
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.finishing import finish
from bytecode_frontend.evaluation.paths import Paths
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.signature.inputs import Inputs
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import cast
from lowering.host.routines import Routine, routines
from lowering.ir.nodes import Function, Value
from luisa_lang.interop.export.instantiation import Exporter
from luisa_lang.interop.export.parameters import NewArray, Parameters
from luisa_lang.jit.arrays import fusion
from luisa_lang.jit.arrays.buffers import as_array
from luisa_lang.jit.arrays.values import Array, ArrayValue, dense_strides, fill
from luisa_lang.jit.native import machine
from luisa_lang.jit.rules import Rules, call_subject
from luisa_lang.jit.subjects import Subject
from luisa_lang.jit.unit import Unit, raise_if
from luisa_lang.types.layout import Compound
from luisa_lang.types.strided import KernelView
from luisa_lang.types.structs import element_for

runs_natively(__name__)


class ProgramExporter(Exporter):
    def __init__(self, subject: Subject) -> None:
        super().__init__(subject.function, subject.options)
        self._subject = subject

    def seen(self, view: KernelView, is_dense: bool, name: str) -> Any:
        if issubclass(view.element, Compound) and view.dtype.kind != "c":
            return view
        array = as_array(view)
        strides = dense_strides(array.shape, array.itemsize) if is_dense else array.strides
        return replace(array, strides=strides, is_dense=is_dense, origins=frozenset([name]))

    def evaluate(self, inputs: Inputs, declare: Declare) -> Sequence[Value]:
        state, unit = evaluator(), Unit(is_exported=True)
        rules = state.dialect = Rules.of(unit, self._subject)
        state.paths = Paths(lambda: True)
        with fusion.speculating():
            result = call_subject(unit, self._subject, *declare(inputs), is_entry=True)
            state.dialect = rules
            return self._returned(self.parameters, result, unit)

    @staticmethod
    def _returned(parameters: Parameters, result: Any, unit: Unit) -> Sequence[Value]:
        for parameter in parameters.declared:
            parameter.is_written = parameter.name in unit.written
        return parameters.result(pytrees.map_leaves(_for_the_caller, result))

    def finish(self, entry: Function, unrounded: Any, checked: bool) -> Function:
        for each in routines(first := Routine(entry, self.options)):
            each.function = finish(each.function, unrounded, each.options.checked)
        return first.function


def _for_the_caller(value: Any) -> Any:
    """An array is copied into memory that the caller frees."""
    if not isinstance(value, ArrayValue):
        return value
    shape, size = tuple(cast(length, int) for length in value.shape), value.nbytes
    address = machine.call_c("malloc", int, size + 1)
    raise_if(address == 0, MemoryError, f"cannot allocate {size} bytes")
    strides = dense_strides(shape, value.itemsize)
    fill(Array(value.dtype, shape, strides, machine.bind(address), machine.NO_OWNER, True), value)
    return NewArray(element_for(value.dtype), address, shape)
