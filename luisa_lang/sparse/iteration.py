"""Runs a method until the true residual is small enough."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from luisa_lang import language as lc
from luisa_lang.sparse.operators import Operator, Space, Step
from luisa_lang.sparse.sweeps import State, product
from luisa_lang.sparse.systems import Cycle, System

_PATIENCE = 3  # restarts in a row that bring nothing


class ConvergenceError(RuntimeError):
    """A solver has given up. It has its `solution`, its relative `residual`, and its `iterations`."""

    solution: Any
    residual: float
    iterations: int


class Method(NamedTuple):
    name: str
    cycle: Callable[[System], Cycle]
    advice: str


class Goal(NamedTuple):
    rtol: float
    atol: float
    maxiter: int
    callback: Callable[[int, float], object] | None


class Problem(NamedTuple):
    """All but the right side."""

    space: Space
    method: Method
    a: Operator
    preconditioner: Operator | None
    goal: Goal


def _start(state: State, limit: Any, target: Any) -> None:
    state.is_running, state.limit, state.target = 1, limit, target


def _magnitude(_: State, i: Any, b: Any) -> Any:
    return lc.double2(abs(b[i]), 0)


def _start_check(state: State, scale: Any) -> None:
    state.is_running, state.scale = 1, scale


def _round(state: State, i: Any, x: Any) -> None:
    """The residual must be that of the numbers which the user gets, even if they overflow."""
    x[i] = lc.f64(x.element(x[i] * state.scale)) / state.scale


def _subtract(_: State, i: Any, b: Any, r: Any) -> Any:
    r[i] = b[i] - r[i]
    return lc.double2(product(r[i], r[i]), product(b[i], b[i]))


def _keep(state: State, sums: Any, *_: Any) -> None:
    state.residual, state.rho = sums


def solve(problem: Problem, side: lc.Buffer[Any], guess: lc.Buffer[Any] | None) -> lc.Buffer[Any]:
    """It scales the right side to about 1, so that squares stay in range."""
    space, method, a, preconditioner, goal = problem
    system, b = System(space, a, preconditioner), space.vector()
    x, r = system.x, system.r
    if not len(b):
        return x
    space.copy(side, b)
    system.run([system.sweeps.once(_start_check, lc.f64(1)), system.summing(_magnitude, _keep, b)])
    if not math.isfinite(magnitude := float(system.state()["residual"])):
        raise ValueError(f"{method.name} was given a right side with a NaN or an infinity")
    if magnitude == 0:
        return x
    scale = 2.0 ** min(max(math.frexp(magnitude)[1] - len(b).bit_length(), -1000), 1000)
    space.copy(side, b, 1 / scale)
    if guess is not None:
        space.copy(guess, x, 1 / scale)
    checking = [
        system.sweeps.once(_start_check, lc.f64(scale)),
        system.each(_round, x),
        *system.multiplying(x, r, x),
        system.summing(_subtract, _keep, b, r),
    ]
    error = _iterate(system, method, checking, goal._replace(atol=goal.atol / scale))
    space.copy(x, b, scale)
    if error:
        error.solution = space.shown(b)
        raise error
    return b


def _iterate(system: System, method: Method, checking: list[Step], goal: Goal) -> ConvergenceError | None:
    """The method's estimate drifts from the true residual, and it may break down. Then it starts again."""
    cycle, best, failures, margin, kept = None, math.inf, 0, 1.0, _Best(system)
    while True:
        system.run(checking)
        state = system.state()
        residual, length, iterations = (
            math.sqrt(state["residual"]),
            math.sqrt(state["rho"]),
            int(state["iterations"]),
        )
        target = max(goal.rtol * length, goal.atol)
        if goal.callback:
            goal.callback(iterations, residual / length)
        if residual <= target:
            return None
        # Once rounding is what limits the residual, a small gain is mere chance.
        best, failures = (
            (residual, 0) if residual < best * (1 if margin == 1 else 0.8) else (best, failures + 1)
        )
        if failures >= _PATIENCE and kept.residual < residual**2:
            kept.restore()
            system.run(checking)
            residual = math.sqrt(system.state()["residual"])
        if not math.isfinite(residual) or iterations >= goal.maxiter or failures >= _PATIENCE:
            return _failure(system, method, goal, residual / length, iterations, margin < 1)
        cycle = cycle or method.cycle(system)
        if iterations:
            kept.offer(residual**2)
        aim = (margin * target) ** 2
        system.run([system.sweeps.once(_start, lc.i64(goal.maxiter), lc.f64(aim)), *cycle.start])
        if _descend(system, cycle, kept) <= aim:
            margin /= 2


class _Best:
    """A copy of a solution whose squared residual is within a factor of two of the least so far."""

    def __init__(self, system: System) -> None:
        self._system, self._copy, self.residual = system, system.space.vector(), math.inf

    def offer(self, residual: float) -> None:
        if residual < self.residual / 2:
            self._system.space.copy(self._system.x, self._copy)
            self.residual = residual

    def restore(self) -> None:
        self._system.space.copy(self._copy, self._system.x)


def _descend(system: System, cycle: Cycle, kept: _Best) -> float:
    """Runs until the method stops, and gives its estimate of the squared residual.

    That rises by no more than the condition number. A greater rise comes from rounding, as when a singular
    system drifts along its null space. Then it goes back to the best solution so far.
    """
    greatest_rise = 1 / float(np.finfo(np.dtype(system.space.number)).eps)
    for batch in cycle.batches():
        system.run(batch)
        if not (state := system.state())["is_running"]:
            break
        if state["residual"] > greatest_rise * kept.residual:
            kept.restore()
            return 0.0
        if not cycle.end:  # otherwise `x` is not yet what the estimate is about
            kept.offer(float(state["residual"]))
    system.run(cycle.end)
    return float(state["residual"])


def _failure(
    system: System, method: Method, goal: Goal, residual: float, iterations: int, has_drifted: bool
) -> ConvergenceError:
    number = system.space.number
    if not math.isfinite(residual):
        cause = "The matrix, the preconditioner or x0 has a NaN or an infinity, or the numbers overflow"
    elif has_drifted:
        cause = f"Rounding in {number.__name__} allows no better, unless the system is singular or nonlinear"
        cause += ". Give a larger rtol, or use f64" if number is lc.f32 else ". Give a larger rtol"
    elif iterations >= goal.maxiter:
        cause = f"Give a larger maxiter, or a preconditioner. {method.advice}"
    else:
        cause = f"It makes no more progress. {method.advice}"
    error = ConvergenceError(
        f"{method.name} did not converge: after {iterations:,} iterations the relative residual is "
        f"{residual:.2g}, and rtol is {goal.rtol:.2g}. {cause}."
    )
    error.residual, error.iterations = residual, iterations
    return error
