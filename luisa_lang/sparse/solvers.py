"""`cg`, `bicgstab` and `gmres`: their arguments, and their gradients."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from luisa_lang import extend
from luisa_lang import language as lc
from luisa_lang.sparse import adjoints, arnoldi, arrays, entries, short_recurrences
from luisa_lang.sparse.iteration import Goal, Method, Problem, solve
from luisa_lang.sparse.matrix import Matrix
from luisa_lang.sparse.operators import Operator, Space

Callback = Callable[[int, float], object] | None

_RTOL = {lc.f32: 1e-4, lc.f64: 1e-8}
_MAX_ITERATIONS = 1 << 62


def cg(
    a: Operator,
    b: Any,
    x0: Any = None,
    rtol: float | None = None,
    maxiter: int | None = None,
    preconditioner: Operator | None = None,
    *,
    atol: float = 0.0,
    callback: Callback = None,
) -> Any:
    """Solve `a @ x = b` by conjugate gradients. `a` and the preconditioner must be symmetric and definite."""
    advice = "cg needs a symmetric, definite matrix and preconditioner; for others use bicgstab or gmres"
    method = Method("cg", short_recurrences.conjugate_gradients, advice)
    return _solve(method, a, b, x0, preconditioner, rtol, atol, maxiter, callback)


def bicgstab(
    a: Operator,
    b: Any,
    x0: Any = None,
    rtol: float | None = None,
    maxiter: int | None = None,
    preconditioner: Operator | None = None,
    *,
    atol: float = 0.0,
    callback: Callback = None,
) -> Any:
    """Solve `a @ x = b` by the stabilised biconjugate gradient method. `a` need not be symmetric."""
    advice = "If the matrix is not singular, gmres may succeed"
    method = Method("bicgstab", short_recurrences.stabilized_biconjugate_gradients, advice)
    return _solve(method, a, b, x0, preconditioner, rtol, atol, maxiter, callback)


def gmres(
    a: Operator,
    b: Any,
    x0: Any = None,
    rtol: float | None = None,
    maxiter: int | None = None,
    preconditioner: Operator | None = None,
    *,
    atol: float = 0.0,
    callback: Callback = None,
    restart: int = 30,
) -> Any:
    """Solve `a @ x = b` by generalised minimal residuals. It starts again after `restart` iterations."""
    extend.require_host()
    if operator.index(restart) < 1:
        raise ValueError(f"restart must be at least 1, not {restart}")
    advice = "If the matrix is not singular, a larger restart may succeed"
    method = Method("gmres", functools.partial(arnoldi.minimal_residuals, int(restart)), advice)
    return _solve(method, a, b, x0, preconditioner, rtol, atol, maxiter, callback)


def _solve(
    method: Method,
    a: Any,
    b: Any,
    x0: Any,
    preconditioner: Any,
    rtol: Any,
    atol: Any,
    maxiter: Any,
    callback: Any,
) -> Any:
    extend.require_host()
    space = _space(a, b, preconditioner)
    rtol = _RTOL[space.number] if rtol is None else float(rtol)
    maxiter = max(10 * space.length, 100) if maxiter is None else operator.index(maxiter)
    if not (rtol >= 0 and atol >= 0 and maxiter >= 0):
        raise ValueError(f"rtol, atol and maxiter must be at least 0, not {rtol}, {atol} and {maxiter}")
    goal = Goal(rtol, float(atol), min(maxiter, _MAX_ITERATIONS), callback)
    side, guess = space.taken(b, "b"), None if x0 is None else space.taken(x0, "x0")
    run = adjoints.solve_on_tape if extend.is_recording() else solve
    return space.shown(run(Problem(space, method, a, preconditioner, goal), side, guess))


def _space(a: Any, b: Any, preconditioner: Any) -> Space:
    """The solver works in f64 if the matrix or the right side has it."""
    side = arrays.as_buffer(b, "b")
    operators = {"a": a} if preconditioner is None else {"a": a, "the preconditioner": preconditioner}
    matrices = [each for each in operators.values() if isinstance(each, Matrix)]
    device = matrices[0].device if matrices else extend.device_of(side)
    for name, each in operators.items():
        if isinstance(each, Matrix):
            _require_square(name, each, device)
            each.components(side)
        elif not callable(each):
            raise TypeError(
                f"{name} must be an lc.sparse.Matrix or a function, not {extend.noun(each)}; "
                "lc.sparse.from_scipy(device, m) converts a sparse matrix of SciPy's"
            )
    is_single = entries.kind(side.element) in (lc.f16, lc.f32)
    number = (
        entries.common_kind(side.element, a.type)
        if isinstance(a, Matrix)
        else lc.f32
        if is_single
        else lc.f64
    )
    element = entries.vector(number, side.dtype.shape[0] if side.dtype.shape else 0)
    return Space(device, element, side.shape, arrays.is_host_value(b))


def _require_square(name: str, a: Matrix, device: lc.Device) -> None:
    if a.device.space is not device.space:
        raise TypeError(f"{name} is on {a.device.name}, but the matrix is on {device.name}")
    if a.shape[0] != a.shape[1] or len(set(entries.sides(a.type))) > 1:
        raise ValueError(f"{name} must be square, and so must its blocks, but it is {a!r}")
