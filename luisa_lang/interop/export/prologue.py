"""Does in the exported code what a launch does on the host: derives strides, and checks for overlap."""

from collections.abc import Sequence
from typing import Any

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.alias_analysis import Separation
from bytecode_frontend.values.arithmetic import ir_of
from lowering.ir import ops
from lowering.ir.nodes import Const, Function, Message
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import Term
from lowering.ir.types import I64
from luisa_lang.interop.export.parameters import Extent, Parameters


class Prologue(Rewriter):
    def __init__(
        self, function: Function, kernel: Function, parameters: Parameters, separations: Sequence[Separation]
    ) -> None:
        super().__init__(function)
        self._parameters, self._separations = parameters, separations if function is kernel else ()

    def run(self) -> Function:
        for input, (factors, scale) in self._parameters.products.items():
            product = Term(self.builder, Const(I64, scale))
            for factor in factors:
                product *= Term(self.builder, factor).to(I64)
            self.values[input] = product.value
        for separation in self._separations:
            self._require_apart(separation)
        return super().run()

    def _require_apart(self, separation: Separation) -> None:
        (a, a_end), (b, b_end) = (self._span(self._parameters.extents[side]) for side in separation.regions)
        error = separation.error()
        with self.builder.when((a.apply(ops.MAX, b) < a_end.apply(ops.MIN, b_end)).value):
            self.builder.fail(Message((f"{error.cause}. {error.detail}",), error.site, CompileError), [])

    def _span(self, extent: Extent) -> tuple[Term, Term]:
        start = Term(self.builder, extent.address)
        low, high, axes = start, start + extent.element_size, [map(self._term, axis) for axis in extent.axes]
        count = self._term(1)
        for length, stride in axes:
            reach, count = (length - 1) * stride, count * length
            low, high = low + reach.unless(reach > 0, 0), high + reach.unless(reach < 0, 0)
        return low, high.unless(count.equals(0), low)

    def _term(self, number: Any) -> Term:
        return Term(self.builder, *self.all([ir_of(number)]))
