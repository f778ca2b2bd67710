"""Poisson's equation on sparse fields, by conjugate gradients with a multigrid preconditioner.

The unknowns fill a cube of `side` cells in the middle of a grid of twice that, and are zero outside it.
`solve` is the method. It takes the steps from `Poisson`, or from the same class in Taichi.
"""

import functools

import numpy as np
from scipy import ndimage

import luisa_lang as lc
from bench.run import Run, Tolerance, uniform
from bench.timing import take_turn
from luisa_lang import fields as F

SIDES = (64, 128)
BLOCK, LEVELS = 4, 4
SWEEPS, BOTTOM_SWEEPS = 2, 50  # the first is doubled at each coarser level
RTOL, MAX_ITERATIONS = 1e-6, 100


def precondition(grid, level=0):
    """A symmetric V-cycle of red-black Gauss-Seidel, which solves for `z` from `r`."""
    is_bottom = level == LEVELS - 1
    sweeps = BOTTOM_SWEEPS // 2 if is_bottom else SWEEPS << level
    grid.clear(level)
    for color in (0, 1) * sweeps:
        grid.smooth(level, color)
    if not is_bottom:
        grid.restrict(level)
        precondition(grid, level + 1)
        grid.prolong(level)
    for color in (1, 0) * sweeps:
        grid.smooth(level, color)


def solve(grid):
    """Gives the number of iterations."""
    goal, last = RTOL**2 * grid.start(), np.inf
    for iteration in range(1, MAX_ITERATIONS):
        precondition(grid)
        product = grid.residual_product()
        grid.turn(product / last)
        if grid.advance(product / grid.curvature()) <= goal:
            return iteration
        last = product
    raise ArithmeticError("the solver has not converged")


def neighbours(u, i, j, k):
    return u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k] + u[i, j, k - 1] + u[i, j, k + 1]


@lc.kernel
def start(b, r, x, p, total):
    cell = lc.dispatch_id().zyx
    at = cell + len(b) // 2
    r[at], x[at], p[at] = b[cell], 0, 0
    total[0] += b[cell] ** 2


@lc.kernel
def clear(z):
    z[lc.dispatch_id()] = 0


@lc.kernel
def smooth(r, z, color):
    i, j, k = lc.dispatch_id()
    if (i + j + k) & 1 == color:
        z[i, j, k] = (r[i, j, k] + neighbours(z, i, j, k)) / 6


@lc.kernel
def restrict(r, z, coarse):
    total = lc.f32(0)
    for corner in range(8):
        i, j, k = 2 * lc.dispatch_id() + lc.int3(corner >> 2, corner >> 1 & 1, corner & 1)
        total += r[i, j, k] - 6 * z[i, j, k] + neighbours(z, i, j, k)
    coarse[lc.dispatch_id()] = total / 2


@lc.kernel
def prolong(z, coarse):
    z[lc.dispatch_id()] += coarse[lc.dispatch_id() // 2]


@lc.kernel
def dot(u, v, total):
    total[0] += u[lc.dispatch_id()] * v[lc.dispatch_id()]


@lc.kernel
def turn(p, z, beta):
    cell = lc.dispatch_id()
    p[cell] = z[cell] + beta * p[cell]


@lc.kernel
def curvature(p, ap, total):
    i, j, k = cell = lc.dispatch_id()
    ap[cell] = image = 6 * p[cell] - neighbours(p, i, j, k)
    total[0] += p[cell] * image


@lc.kernel
def advance(x, r, p, ap, alpha, total):
    cell = lc.dispatch_id()
    x[cell] += alpha * p[cell]
    r[cell] = left = r[cell] - alpha * ap[cell]
    total[0] += left**2


@lc.kernel
def activate(r, first):
    F.activate(r, lc.dispatch_id().zyx + first)


class Poisson:
    def __init__(self, device, b):
        self.device, self.b, side, root = device, device.from_numpy(b), len(b), F.Root()
        self.x, self.p, self.ap = (F.field(lc.f32) for _ in range(3))
        self.r, self.z = ([F.field(lc.f32) for _ in range(LEVELS)] for _ in range(2))
        root.pointer("ijk", 2 * side // BLOCK).dense("ijk", BLOCK).place(self.x, self.p, self.ap)
        for level, pair in enumerate(zip(self.r, self.z, strict=True)):
            root.pointer("ijk", (2 * side >> level) // BLOCK).dense("ijk", BLOCK).place(*pair)
        root.allocate(device)
        for level, r in enumerate(self.r):
            device.run(activate(r, lc.i32(side >> level + 1)).dispatch((side >> level,) * 3))

    def _over(self, field, bound):
        self.device.stream.submit(bound.dispatch(field.active()))

    def _sum(self, size, kernel, *arguments):
        total = self.device.create_buffer(lc.f64, 1)
        self.device.run(kernel(*arguments, total).dispatch(size))
        return float(total[0])

    def start(self):
        return self._sum(self.b.shape, start, self.b, self.r[0], self.x, self.p)

    def clear(self, level):
        self._over(self.z[level], clear(self.z[level]))

    def smooth(self, level, color):
        self._over(self.z[level], smooth(self.r[level], self.z[level], color))

    def restrict(self, level):
        self._over(self.r[level + 1], restrict(self.r[level], self.z[level], self.r[level + 1]))

    def prolong(self, level):
        self._over(self.z[level], prolong(self.z[level], self.z[level + 1]))

    def residual_product(self):
        return self._sum(self.r[0].active(), dot, self.r[0], self.z[0])

    def turn(self, beta):
        self._over(self.p, turn(self.p, self.z[0], lc.f32(beta)))

    def curvature(self):
        return self._sum(self.p.active(), curvature, self.p, self.ap)

    def advance(self, alpha):
        return self._sum(self.p.active(), advance, self.x, self.r[0], self.p, self.ap, lc.f32(alpha))

    def solution(self):
        return self.x.numpy()


def right_side(side):
    return uniform(0, -1, 1, (side,) * 3)


def require_solved(x, b):
    """SciPy applies the operator, so this does not rest on either solver."""
    inner = (slice(len(b) // 2, len(b) // 2 * 3),) * 3
    image = -ndimage.laplace(x.astype(float))[inner]
    assert np.linalg.norm(image - b) < 10 * RTOL * np.linalg.norm(b)


def solve_beside_taichi(target, side, turns=5):
    """Median seconds for a solve, once both have the same solution. Taichi needs a process to itself."""
    from bench.rivals import taichi_multigrid

    b = right_side(side)
    ours, theirs = Poisson(lc.Device(target), b), taichi_multigrid.poisson(target, b)
    assert solve(ours) == solve(theirs)
    require_solved(ours.solution(), b)
    Tolerance(1e-4).check(ours.solution(), theirs.solution(), "the solution against Taichi's")
    runs = [Run(functools.partial(solve, grid)) for grid in (ours, theirs)]
    return np.median([[take_turn(run, target) for run in runs] for _ in range(turns)], axis=0).tolist()
