"""What the methods are written with: the vectors of a system, and the steps that work on them."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from luisa_lang import language as lc
from luisa_lang.sparse import arrays
from luisa_lang.sparse.operators import Operator, Space, Step, applying
from luisa_lang.sparse.sweeps import Finish, State, Sweeps, ignore


class System:
    """What all methods work on. `r` is the residual of `x`."""

    def __init__(self, space: Space, a: Operator, preconditioner: Operator | None) -> None:
        self.space, self.a, self.preconditioner = space, a, preconditioner
        self.sweeps, self.x, self.r = Sweeps(space.device), space.vector(), space.vector()

    def each(self, body: Any, *vectors: Any) -> lc.Command:
        return self.sweeps.each(body, len(self.x), *vectors)

    def summing(self, body: Any, finish: Finish, *vectors: Any) -> lc.Command:
        return self.sweeps.summing(body, finish, len(self.x), *vectors)

    def multiplying(self, x: Any, y: Any, u: Any, finish: Finish = ignore) -> list[Step]:
        return applying(self.space, self.sweeps, self.a, x, y, u, finish)

    def preconditioning(self, x: Any, finish: Finish = ignore) -> tuple[list[Step], Any]:
        """The steps, and the vector that they fill. Without a preconditioner, that is `x` itself."""
        if self.preconditioner is None:
            return [], x
        y = self.space.vector()
        return applying(self.space, self.sweeps, self.preconditioner, x, y, x, finish), y

    def run(self, steps: Sequence[Step]) -> None:
        stream = arrays.stream_of(self.space.device)
        if all(isinstance(step, lc.Command) for step in steps):
            stream.submit(steps)  # type: ignore[arg-type]
            return
        for step in steps:
            stream.submit(step) if isinstance(step, lc.Command) else step()

    def state(self) -> Any:
        """It waits for the device."""
        return self.sweeps.state.numpy()[0]


class Cycle(NamedTuple):
    """A method, from one true residual to the next."""

    start: Sequence[Step]
    batches: Callable[[], Iterator[Sequence[Step]]]
    """The host looks at the state after each."""
    end: Sequence[Step] = ()


def count_iteration(state: State, residual: Any) -> None:
    state.iterations += 1
    state.residual = residual
    if not (residual > state.target and state.iterations < state.limit):
        state.is_running = 0


def quotient(state: State, dividend: Any, divisor: Any) -> Any:
    """If it is not finite the method has broken down, and stops before any vector is spoilt."""
    result = dividend / divisor
    if not abs(result) < math.inf:
        state.is_running = 0
    return result


def batch_size(system: System, iteration: Sequence[Step]) -> int:
    """The iterations between two looks. One too many costs some empty launches, or the user's functions."""
    if all(isinstance(step, lc.Command) for step in iteration):
        return 16
    return 1 if system.space.device.space.is_host else 4


def repeated(system: System, iteration: list[Step]) -> Iterator[list[Step]]:
    loop = system.sweeps.looping(iteration)
    return itertools.repeat([loop] if loop else iteration * batch_size(system, iteration))
