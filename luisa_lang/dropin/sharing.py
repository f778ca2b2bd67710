"""Shares out the iterations of a nest of loops: one for each thread, or many if it has reductions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from bytecode_frontend.decoding.structure import SourceLoop
from bytecode_frontend.evaluation.variables import Variable
from bytecode_frontend.values.arithmetic import ir_of, run_time
from bytecode_frontend.values.numbers import Number
from bytecode_frontend.values.scalar_math import python_extremum
from lowering.ir import nodes, ops
from luisa_lang.dropin.carrying import CarryingFrame, size_along, thread_along
from luisa_lang.dropin.dependences import Level


class SharingFrame(CarryingFrame):
    _axes: list[int]  # of the dispatch, for each level of the nest
    _levels: list[Level]
    _is_looped: bool

    def _level(
        self, node: SourceLoop, start: Any, step: Any, count: Any, run: Callable[[Any, Any], None]
    ) -> None:
        """`run` is given the counter, and how many iterations come before."""
        number = len(self._levels)

        def iterate(index: Any) -> None:
            if self._is_looped:
                marked = self.builder.emit(ops.ITERATION, ir_of(index), ir_of(count), attr=self._axes[number])
                index = Number(marked, int)
            counter, first = start + index * step, next(nodes.serials)
            self._levels[number:] = [Level(ir_of(counter), count, step, range(0))]
            try:
                run(counter, index)
            finally:
                self._levels[number] = self._levels[number]._replace(
                    serials=range(first, next(nodes.serials))
                )

        axis = self._axes[number]
        if not self._is_looped:
            iterate(thread_along(axis))
        elif axis:
            self._share(node, count, axis, iterate)
        else:
            lanes = size_along(0)

            def in_lanes(segment: Any) -> None:
                index, done = segment * lanes + thread_along(0), self.paths.open()
                with self.paths.arm(index < count):
                    iterate(index)
                    self.paths.leave(done, [])
                self.paths.leave(done, [])
                self.paths.land(done)

            self._share(node, (count + lanes - 1) // lanes, 1 if len(self._axes) == 1 else None, in_lanes)

    def _share(self, node: SourceLoop, count: Any, axis: int | None, run: Callable[[Any], None]) -> None:
        """A loop over this thread's part of `count`, which the threads along `axis` divide among them."""
        first, end = 0, run_time(count)
        if axis is not None:
            part = (count + size_along(axis) - 1) // size_along(axis)
            first, end = (
                thread_along(axis) * part,
                python_extremum((thread_along(axis) + 1) * part, end, False),
            )
        counter, done, is_outermost = Variable("pass", 0), self.paths.open(), not self.paths.loop_depth
        self.paths.bind(counter, first)

        def one_pass() -> None:
            position, state = self.paths.state.pop(counter).value, dict(self.paths.state)
            with self.paths.arm(position >= end):
                self.paths.leave(done, [])
            if is_outermost:
                self._roots = self._carried()
            run(position)
            carried = [*map(self.variable, self._lessons.carried)]
            self.paths.state = state | {variable: self.paths.state[variable] for variable in carried}
            self.paths.bind(counter, position + 1)

        self._repeat(node, [counter, *map(self.variable, self._lessons.carried)], one_pass)
        self.paths.land(done)
