"""Conjugate gradients (Hestenes and Stiefel, 1952) and BiCGSTAB (van der Vorst, 1992)."""

import functools
from typing import Any

from luisa_lang import language as lc
from luisa_lang.sparse.sweeps import State, product
from luisa_lang.sparse.systems import Cycle, System, count_iteration, quotient, repeated


def _set_alpha(state: State, sums: Any, *_: Any) -> None:
    state.alpha = quotient(state, state.rho, sums.x)


def _descend(state: State, i: Any, x: Any, r: Any, direction: Any, image: Any) -> Any:
    alpha = x.element(state.alpha)
    x[i] += alpha * direction[i]
    r[i] -= alpha * image[i]
    return lc.double2(product(r[i], r[i]), 0)


def _count(state: State, sums: Any, *_: Any) -> None:
    count_iteration(state, sums.x)


def _set_beta(state: State, sums: Any, *_: Any) -> None:
    state.beta, state.rho = quotient(state, sums.x, state.rho), sums.x


def _count_and_set_beta(state: State, sums: Any, *_: Any) -> None:
    _count(state, sums)
    _set_beta(state, sums)


def _turn(state: State, i: Any, p: Any, z: Any) -> None:
    p[i] = z[i] + p.element(state.beta) * p[i]


def _begin(_: State, i: Any, r: Any, z: Any, *copies: Any) -> Any:
    for copy in copies:
        copy[i] = z[i]
    return lc.double2(product(r[i], z[i]), 0)


def _set_rho(state: State, sums: Any, *_: Any) -> None:
    state.rho = sums.x


def conjugate_gradients(system: System) -> Cycle:
    x, r, p, q = system.x, system.r, system.space.vector(), system.space.vector()
    preconditioning, z = system.preconditioning(r, _set_beta)
    iteration = [
        *system.multiplying(p, q, p, _set_alpha),
        system.summing(_descend, _count if preconditioning else _count_and_set_beta, x, r, p, q),
        *preconditioning,
        system.each(_turn, p, z),
    ]
    start = [*preconditioning, system.summing(_begin, _set_rho, r, z, p)]
    return Cycle(start, functools.partial(repeated, system, iteration))


def _stop_halfway(state: State, sums: Any, *_: Any) -> None:
    if sums.x <= state.target:
        count_iteration(state, sums.x)


def _set_omega(state: State, sums: Any, *_: Any) -> None:
    state.omega = quotient(state, sums.x, sums.y)


def _stabilize(state: State, i: Any, x: Any, r: Any, z: Any, t: Any, shadow: Any) -> Any:
    omega = x.element(state.omega)
    x[i] += omega * z[i]
    r[i] -= omega * t[i]
    return lc.double2(product(r[i], r[i]), product(r[i], shadow[i]))


def _count_stabilized(state: State, sums: Any, *_: Any) -> None:
    count_iteration(state, sums.x)
    state.beta, state.rho = quotient(state, sums.y * state.alpha, state.rho * state.omega), sums.y


def _turn_stabilized(state: State, i: Any, p: Any, r: Any, v: Any) -> None:
    p[i] = r[i] + p.element(state.beta) * (p[i] - p.element(state.omega) * v[i])


def stabilized_biconjugate_gradients(system: System) -> Cycle:
    x, r = system.x, system.r
    p, v, t, shadow = (system.space.vector() for _ in range(4))
    (from_p, y), (from_r, z) = system.preconditioning(p), system.preconditioning(r)
    iteration = [
        *from_p,
        *system.multiplying(y, v, shadow, _set_alpha),
        system.summing(_descend, _stop_halfway, x, r, y, v),
        *from_r,
        *system.multiplying(z, t, r, _set_omega),
        system.summing(_stabilize, _count_stabilized, x, r, z, t, shadow),
        system.each(_turn_stabilized, p, r, v),
    ]
    start = [system.summing(_begin, _set_rho, r, r, p, shadow)]
    return Cycle(start, functools.partial(repeated, system, iteration))
