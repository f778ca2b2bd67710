"""Solves on a tape.

If `a(x) = b`, then a change of `a` or `b` changes `x` by the solution for the residual `b - a(x)` at the old
`x`. So the iterations are hidden from the tape, which records only that residual. The rule from the residual
to the solution is to solve the transposed system.
"""

from collections.abc import Callable
from typing import Any

from luisa_lang import language as lc
from luisa_lang.sparse import arrays
from luisa_lang.sparse.iteration import Problem, solve
from luisa_lang.sparse.matrix import Matrix
from luisa_lang.sparse.operators import Operator, Space, evaluate


@lc.kernel(checked=False)
def subtract(b: Any, image: Any, residual: Any) -> None:
    at = lc.dispatch_id().x
    residual[at] = arrays.number_at(b, at) - image[at]


def solve_on_tape(problem: Problem, b: lc.Buffer[Any], guess: Any) -> lc.Buffer[Any]:
    space, a = problem.space, problem.a
    x, image, residual, result = (space.vector() for _ in range(4))
    with lc.custom_backward(None, [], [x]):
        space.copy(solve(problem, b, guess), x)
    transposed = _record(space, a, x, image)
    arrays.stream_of(space.device).submit(subtract(arrays.flat(b), image, residual).dispatch(len(x)))
    values = [each.values for each in (a, problem.preconditioner) if isinstance(each, Matrix)]

    def rule(gradient: lc.Buffer[Any]) -> list[Any]:
        given = problem.preconditioner
        adjoint = problem._replace(
            method=problem.method._replace(name=f"the gradient of {problem.method.name}"),
            a=transposed(),
            preconditioner=given.T if isinstance(given, Matrix) else given,
            goal=problem.goal._replace(callback=None),
        )
        return [solve(adjoint, gradient, None), *[None] * len(values)]

    with lc.custom_backward(rule, [residual, *values], [result], again=lambda: space.copy(x, result)):
        space.copy(x, result)
    return result


def _record(space: Space, a: Operator, x: Any, image: Any) -> Callable[[], Operator]:
    """Records `image = a(x)`, and gives what makes the transpose.

    A function is never called again, since its variables may have changed by the time of the gradient. A
    second tape keeps its launches and their arrays, and that tape's gradient is the transposed function.
    """
    if isinstance(a, Matrix):
        evaluate(space, a, x, image)
        return lambda: a.T
    with lc.Tape() as tape:
        evaluate(space, a, x, image)

    def transpose() -> Operator:
        if not tape.has_used(x.span):
            raise RuntimeError(
                "the solver's function has computed on the host, through which no gradient passes; "
                "use kernels or an @lc.jit function, or give the solver an lc.sparse.Matrix"
            )
        return lambda y: tape.gradient(image, x, seed=arrays.flat(space.taken(y, "the gradient")))

    return transpose
