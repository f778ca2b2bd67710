"""A serial loop, run by one thread on the CPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from bytecode_frontend.decoding.structure import Target
from bytecode_frontend.evaluation.variables import UNBOUND, binding_in
from bytecode_frontend.instantiate import Body
from bytecode_frontend.interpreter import Interpreter
from bytecode_frontend.signature.inputs import Inputs
from bytecode_frontend.values.kinds import i32
from lowering.ir.nodes import Value
from luisa_lang.dropin.draws import Generator
from luisa_lang.dropin.handing_back import MAX_WORDS, Launch, Outputs, Reader, parts_of
from luisa_lang.dropin.loop_kernel import Below, LoopFrame, LoopKernel, PerThread
from luisa_lang.dropin.placement import CPU, Placement, describe, shares_memory
from luisa_lang.dropin.sources import Source, rebuilt
from luisa_lang.runtime.command import BoundKernel, Command
from luisa_lang.runtime.instances import Args


class _Exit(NamedTuple):
    target: Target | None  # None returns what is on top of the stack
    stack: Reader
    variables: dict[str, Reader]


class _Answer(NamedTuple):
    exits: list[_Exit]
    generators: set[Generator]


class _SerialFrame(LoopFrame):
    def __init__(self, kernel: LoopKernel, inputs: Inputs, arguments: dict[str, Any]) -> None:
        super().__init__(kernel, kernel.rules(arguments[".overlap"], self._borrow), inputs, arguments)
        self.evaluator.answer = self._answer = _Answer([], set())
        self._end = self.paths.open()

    def _borrow(self, generator: Generator) -> Any:
        self._answer.generators.add(generator)
        return generator.source()

    def evaluate_loop(self) -> None:
        node = self.kernel.node
        if node.exhausted is not None:
            self.stack[-node.iterable_depth] = rebuilt(self.given[".source"])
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
        kernel, exits, place = self.kernel, self._answer.exits, self.given[".outputs"]._place_
        outputs = Outputs(place, parts_of(self.given))
        needed = {*target[0].live, *self.closure.code.co_cellvars} if target else set()
        variables = {
            name: outputs.variable(name, binding_in(self.paths.state, self.variable(name)).value)
            for name in kernel.assigned
            if name in needed
        }
        place.store(i32, len(exits))
        exits.append(_Exit(target, outputs.value(tuple(self.stack)), variables))
        self.evaluator.journal.append(exits.pop)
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
            exit, launch = answer.exits[int(words[:4].cast("i")[0])], Launch(words, arguments, {})
            for name, read in exit.variables.items():
                if (value := read(launch)) is not UNBOUND:
                    host.assign(name, value)
            host.stack[:] = [host.stack[x.position] if type(x) is Below else x for x in exit.stack(launch)]
            if exit.target is None:
                host.do_return(None)
            return exit.target

        return run

    def _command(self, arguments: dict[str, Any], placement: Placement) -> Command:
        command = BoundKernel(*self._find((), arguments, placement.arrays_for(CPU)), (), {}).dispatch(1)
        command.is_submitted = True
        return command
