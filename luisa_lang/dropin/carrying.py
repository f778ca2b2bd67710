"""The variables that a parallel loop takes from one iteration to the next, which can only be reductions.

Each thread keeps its own numbers and stores them at its end, for the host to combine.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from bytecode_frontend.dialects.language import Dialect
from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.evaluator import Restart
from bytecode_frontend.evaluation.variables import UNBOUND, Unjoinable, Variable, binding_in
from bytecode_frontend.signature.inputs import Inputs
from bytecode_frontend.values.arithmetic import cast, exact, number_kind
from bytecode_frontend.values.kinds import IR_TYPES
from bytecode_frontend.values.numbers import Number
from lowering.ir.module import SIZE, THREAD
from lowering.ir.nodes import Function, Site
from luisa_lang.dropin.arrays import NumpyView
from luisa_lang.dropin.lessons import MAX_PARTIALS, SLOT, Lessons, Partial
from luisa_lang.dropin.loop_kernel import LoopFrame, LoopKernel
from luisa_lang.dropin.reductions import Reductions, carried_error
from luisa_lang.jit import scalars
from luisa_lang.jit.complexes import is_complex, parts


def thread_along(axis: int) -> Any:
    return Number(THREAD[axis], int)


def size_along(axis: int) -> Any:
    return Number(SIZE[axis], int)


class CarryingFrame(LoopFrame):
    def __init__(
        self,
        kernel: LoopKernel,
        dialect: Dialect,
        inputs: Inputs,
        arguments: dict[str, Any],
        lessons: Lessons,
    ) -> None:
        super().__init__(kernel, dialect, inputs, arguments)
        self._lessons, self._partials = lessons, self.given[".partials"]
        self._partials._place_.region.is_owned = True
        self._roots: list[Any] = []  # the carried numbers, as a thread's outermost loop has them
        for name in kernel.assigned:
            if name in self.given and not self._is_reduced(name):
                is_counter = name in self.structure.loop_variables
                self.paths.bind(
                    self.variable(name),
                    UNBOUND if is_counter else Unjoinable(functools.partial(self._is_carried, name)),
                )

    def _is_reduced(self, name: str) -> bool:
        return name in self._lessons.carried or name in self._lessons.summed

    def _is_carried(self, name: str, _: str) -> Exception:
        """It has been read before this iteration assigned it."""
        if isinstance(self.given[name], Unjoinable):
            lost: Exception = self.given[name].error(f"`{name}`")
            return lost
        if isinstance(self.given[name], NumpyView):
            self._lessons.summed.append(name)
        elif scalars.is_scalar(self.given[name]):
            self._lessons.carried.append(name)
        else:
            return carried_error(name, self.builder.site)
        return Restart()

    def _carried(self) -> list[Any]:
        return [binding_in(self.paths.state, self.variable(name)).value for name in self._lessons.carried]

    def _site_of(self, name: str) -> Site:
        return next(Site(op.position) for op in self.kernel.node.assigned if op.arg == name)

    def _dead_at(self, block: Any) -> set[Variable]:
        return super()._dead_at(block) - {*map(self.variable, self._lessons.carried)}

    def _require_same_arrays(self) -> None:
        for name in self._lessons.summed:
            if binding_in(self.paths.state, self.variable(name)).value is not self.given[name]:
                raise carried_error(name, self._site_of(name))

    def _store_partials(self) -> None:
        numbers = [part for value in self._carried() for part in parts(value)[: 1 + is_complex(value)]]
        if len(numbers) > MAX_PARTIALS:
            raise CompileError(f"a parallel loop has at most {MAX_PARTIALS} reductions", "Split it in two.")
        thread = thread_along(0) + size_along(0) * (thread_along(1) + size_along(1) * thread_along(2))
        threads = math.prod(map(size_along, range(3)))
        for column, number in enumerate(numbers):
            kind = number_kind(number)
            offset = cast(
                column * threads * SLOT + thread * IR_TYPES[kind].size, self._partials._form.offsets
            )
            self._partials._place_.indexed(offset, None).store(kind, exact(number))

    def _confirm_reductions(self, kernel: Function) -> None:
        reductions, self._lessons.partials = Reductions(kernel, self._partials._place_.region), []
        for name, root in zip(self._lessons.carried, self._roots, strict=True):
            for part in parts(root)[: 1 + is_complex(root)]:
                if type(part) is not Number:
                    raise carried_error(name, self._site_of(name))
                op, dtype = (
                    reductions.prepare(name, part.ir, self._site_of(name)),
                    np.dtype(scalars.dtype_of(part)),
                )
                self._lessons.partials.append(Partial(name, op, dtype, scalars.host_type(root)))
