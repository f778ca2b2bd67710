"""Restarted GMRES (Saad and Schultz, 1986), preconditioned from the right so that it minimises the residual.

The state says which column and row of the Hessenberg matrix are next, so one command serves for all of them.
`small[j]` is that matrix's column `j`. Its last three rows hold the rotations and the rotated right side.
"""

from collections.abc import Iterator
from typing import Any

from luisa_lang import language as lc
from luisa_lang.sparse.operators import Step
from luisa_lang.sparse.sweeps import State, product
from luisa_lang.sparse.systems import Cycle, System, batch_size, count_iteration, quotient


def _parts(small: Any) -> tuple[Any, Any, Any]:
    """The cosines, the sines and the right side."""
    return small[len(small) - 3], small[len(small) - 2], small[len(small) - 1]


def _begin(state: State, small: Any) -> None:
    _parts(small)[2][0] = lc.sqrt(state.residual)
    state.column, state.row, state.alpha = 0, 0, 1 / lc.sqrt(state.residual)


def _extend(state: State, i: Any, basis: Any, v: Any, w: Any) -> None:
    basis[state.column, i] = v[i] = v.element(state.alpha) * w[i]


def _orthogonalize(state: State, i: Any, basis: Any, w: Any, _: Any) -> Any:
    """Modified Gram-Schmidt: take off the last projection, and find the next, or at the end the length."""
    if state.row > 0:
        w[i] -= w.element(state.beta) * basis[state.row - 1, i]
    return lc.double2(product(w[i], basis[state.row, i] if state.row <= state.column else w[i]), 0)


def _store_projection(state: State, sums: Any, basis: Any, w: Any, small: Any) -> None:
    if state.row <= state.column:
        small[state.column, state.row] = state.beta = sums.x
        state.row += 1
    else:
        _rotate(state, lc.sqrt(sums.x), small)


def _rotate(state: State, length: Any, small: Any) -> None:
    """Givens rotations keep the matrix triangular, and give the residual."""
    j, column, (cosines, sines, side) = state.column, small[state.column], _parts(small)
    for k in range(j):
        upper, lower = column[k], column[k + 1]
        column[k], column[k + 1] = (
            cosines[k] * upper + sines[k] * lower,
            cosines[k] * lower - sines[k] * upper,
        )
    diagonal = lc.sqrt(column[j] ** 2 + length**2)
    cosines[j], sines[j] = quotient(state, column[j], diagonal), length / diagonal
    if state.is_running:
        column[j], side[j], side[j + 1] = diagonal, cosines[j] * side[j], -sines[j] * side[j]
        state.column, state.row, state.alpha = j + 1, 0, quotient(state, 1, length)
        count_iteration(state, side[j + 1] ** 2)


def _substitute(state: State, small: Any) -> None:
    side = _parts(small)[2]
    for j in range(state.column - 1, -1, -1):
        side[j] /= small[j, j]
        for k in range(j):
            side[k] -= side[j] * small[j, k]
    state.is_running = 1


def _combine(state: State, i: Any, basis: Any, v: Any, small: Any) -> None:
    total = v.element(0)
    for j in range(state.column):
        total += v.element(_parts(small)[2][j]) * basis[j, i]
    v[i] = total


def _add(_: State, i: Any, x: Any, z: Any) -> None:
    x[i] += z[i]


def minimal_residuals(restart: int, system: System) -> Cycle:
    space, v, w = system.space, system.space.vector(), system.r
    restart = min(restart, len(v))
    basis = space.device.create_unfilled(space.number, (restart, len(v)))
    small = space.device.create_buffer(lc.f64, (restart + 3, restart + 1))
    preconditioning, z = system.preconditioning(v)
    multiplying = [system.each(_extend, basis, v, w), *preconditioning, *system.multiplying(z, w, z)]
    projecting = system.summing(_orthogonalize, _store_projection, basis, w, small)

    def batches() -> Iterator[list[Step]]:
        size = batch_size(system, multiplying)
        for first in range(0, restart, size):
            columns = range(first, min(first + size, restart))
            yield [step for column in columns for step in (*multiplying, *[projecting] * (column + 2))]

    end = [
        system.sweeps.once(_substitute, small),
        system.each(_combine, basis, v, small),
        *preconditioning,
        system.each(_add, system.x, z),
    ]
    return Cycle([system.sweeps.once(_begin, small)], batches, end)
