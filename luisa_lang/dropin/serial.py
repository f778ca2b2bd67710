"""A serial loop, run by one thread on the CPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bytecode_frontend.decoding.structure import Target, loops_in
from bytecode_frontend.evaluation import iteration
from bytecode_frontend.evaluation.variables import UNBOUND, binding_in
from bytecode_frontend.inputs import Inputs
from bytecode_frontend.instantiate import Body
from bytecode_frontend.interpreter import Interpreter
from bytecode_frontend.values.numbers import i32
from lowering.ir.nodes import Value
from luisa_lang.dropin import ranges
from luisa_lang.dropin.draws import Generator
from luisa_lang.dropin.handing_back import MAX_WORDS, Outputs, Reader, parts_of
from luisa_lang.dropin.loop_kernel import Below, LoopFrame, LoopKernel, PerThread
from luisa_lang.dropin.numpy_rules import NumpyRules
from luisa_lang.dropin.placement import CPU, Placement, describe, shares_memory
from luisa_lang.runtime.command import BoundKernel, Command
from luisa_lang.runtime.instances import Args

_MAKERS: dict[str, Callable[..., Any]] = {
    "range": iteration.make_range,
    "grid": ranges.grid,
    "array": lambda array: array,
    "reversed": iteration.make_reversed,
    "enumerate": lambda start, source: iteration.make_enumerate(_rebuilt(source), start),
    "zip": lambda strict, *sources: iteration.make_zip(*map(_rebuilt, sources), strict=strict),
}

Source = tuple[Any, ...]
"""What a `for` goes through: a name from `_MAKERS`, and its arguments."""


def source_for(iterable: Any) -> Source | None:
    """None unless it is made of ranges and arrays. An iterator must be at its start."""
    if type(iterable) is range:
        return "range", iterable.start, iterable.stop, iterable.step
    if isinstance(iterable, np.ndarray):
        return "array", iterable
    if isinstance(iterable, ranges.ndrange):
        return "grid", *((span.start, span.stop, span.step) for span in iterable.ranges)
    if type(iterable).__name__ not in ("enumerate", "zip", "reversed", "iterator", "range_iterator"):
        return None
    make, args, *state = iterable.__reduce__()  # the only way to look into them
    if make is reversed:
        return ("reversed", *args) if isinstance(args[0], np.ndarray) else None
    sources = [*map(source_for, args[: len(args) if make is zip else 1])]
    if None in sources or not sources:
        return None
    return (
        ("zip", any(state), *sources)
        if make is zip
        else ("enumerate", args[1], *sources)
        if make is enumerate
        else sources[0]
    )


def _rebuilt(source: Source) -> Any:
    return _MAKERS[source[0]](*source[1:])


class _Exit(NamedTuple):
    target: Target | None  # None returns what is on top of the stack
    stack: Reader
    variables: dict[str, Reader]


class _Answer(NamedTuple):
    exits: list[_Exit]
    generators: set[Generator]


class _SerialFrame(LoopFrame):
    def __init__(self, kernel: LoopKernel, inputs: Inputs, arguments: dict[str, Any]) -> None:
        super().__init__(kernel, NumpyRules(arguments[".overlap"], self._borrow), inputs, arguments)
        self.machine.answer = self._answer = _Answer([], set())
        self._end = self.paths.open()

    def _borrow(self, generator: Generator) -> Any:
        self._answer.generators.add(generator)
        return generator.source()

    def evaluate_loop(self) -> None:
        node = self.kernel.node
        if node.exhausted is not None:
            self.stack[-node.iterable_depth] = _rebuilt(self.given[".source"])
        self.run([node])
        self.paths.land(self._end)

    def _goto(self, target: Target) -> None:
        if target in self._exits:
            super()._goto(target)
        else:
            self._leave(target)

    def do_return(self, _: None) -> None:
        self._leave(None)

    def _leave(self, target: Target | None) -> None:
        kernel, exits, place = self.kernel, self._answer.exits, self.given[".outputs"]._place
        outputs, can_wait = Outputs(place, parts_of(self.given)), not any(loops_in(kernel.node.body))
        needed = {*target[0].live, *self.closure.code.co_cellvars} if target else set()
        variables = {
            name: outputs.variable(name, binding_in(self.paths.state, self.variable(name)).value, can_wait)
            for name in kernel.assigned
            if name in needed
        }
        place.store(i32, len(exits))
        exits.append(_Exit(target, outputs.value(tuple(self.stack)), variables))
        self.machine.journal.append(exits.pop)
        self.paths.state = {}
        self.paths.leave(self._end, [])


def _words() -> tuple[memoryview, Any]:
    words = np.zeros(MAX_WORDS, np.int64)
    return words.data.cast("B"), describe(words)


_outputs = PerThread(_words)


class SerialLoop(LoopKernel):
    def _body(self, args: Args, kwargs: dict[str, Any]) -> Body:
        def body(inputs: Inputs) -> Sequence[Value]:
            _SerialFrame(self, inputs, kwargs).evaluate_loop()
            return ()

        return body

    def prepare(
        self, host: Interpreter, source: Source | None, placement: Placement
    ) -> Callable[[], Target | None]:
        """Compiles it. What this gives runs the loop, and leaves `host` as the loop would."""
        words, outputs = _outputs.value
        arguments = self.variables(host) | {".source": source, ".outputs": outputs, ".overlap": False}
        command = self._command(arguments, placement)
        if shares_memory(command):
            command = self._command(arguments | {".overlap": True}, placement)
        answer: _Answer = command.bound.compiled.instance.answer

        def run() -> Target | None:
            with ExitStack() as lent:
                for generator in answer.generators:
                    lent.enter_context(generator.lent())
                placement.run(CPU, command)
            exit, given = answer.exits[int(words[:4].cast("i")[0])], partial(parts_of, arguments)
            for name, read in exit.variables.items():
                if (value := read(words, given)) is not UNBOUND:
                    host.assign(name, value)
            host.stack[:] = [
                host.stack[x.position] if type(x) is Below else x for x in exit.stack(words, given)
            ]
            if exit.target is None:
                host.do_return(None)
            return exit.target

        return run

    def _command(self, arguments: dict[str, Any], placement: Placement) -> Command:
        command = BoundKernel(*self._find((), arguments, placement.arrays_for(CPU)), (), {}).dispatch(1)
        command.is_submitted = True
        return command
