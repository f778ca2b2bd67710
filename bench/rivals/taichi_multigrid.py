"""The steps of `bench/multigrid.py` in Taichi, with the same layout and the same kernels."""

import os

from bench.multigrid import BLOCK, LEVELS

os.environ["TI_SKIP_VERSION_CHECK"] = "ON"  # or it reports to its makers' server

import taichi as ti


def poisson(target, b):
    ti.init(getattr(ti, target), fast_math=True, offline_cache=False, enable_fallback=False)
    return Poisson(b)


@ti.func
def neighbours(u: ti.template(), i, j, k):
    return u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k] + u[i, j, k - 1] + u[i, j, k + 1]


@ti.data_oriented
class Poisson:
    def __init__(self, b):
        self.side, self.b = len(b), ti.field(ti.f32, b.shape)
        self.x, self.p, self.ap = (ti.field(ti.f32) for _ in range(3))
        self.r, self.z = ([ti.field(ti.f32) for _ in range(LEVELS)] for _ in range(2))
        ti.root.pointer(ti.ijk, 2 * self.side // BLOCK).dense(ti.ijk, BLOCK).place(self.x, self.p, self.ap)
        for level, pair in enumerate(zip(self.r, self.z, strict=True)):
            ti.root.pointer(ti.ijk, (2 * self.side >> level) // BLOCK).dense(ti.ijk, BLOCK).place(*pair)
        self.b.from_numpy(b)
        for level in range(LEVELS):
            self.activate(level)

    @ti.kernel
    def activate(self, level: ti.template()):
        for cell in ti.grouped(ti.ndrange(*(self.side >> level,) * 3)):
            self.r[level][cell + (self.side >> level + 1)] = 0

    @ti.kernel
    def start(self) -> ti.f64:
        total = ti.f64(0.0)
        for cell in ti.grouped(self.b):
            at = cell + self.side // 2
            self.r[0][at], self.x[at], self.p[at] = self.b[cell], 0, 0
            total += self.b[cell] ** 2
        return total

    @ti.kernel
    def clear(self, level: ti.template()):
        for cell in ti.grouped(self.z[level]):
            self.z[level][cell] = 0

    @ti.kernel
    def smooth(self, level: ti.template(), color: ti.template()):
        r, z = ti.static(self.r[level], self.z[level])
        for i, j, k in z:
            if (i + j + k) & 1 == color:
                z[i, j, k] = (r[i, j, k] + neighbours(z, i, j, k)) / 6

    @ti.kernel
    def restrict(self, level: ti.template()):
        r, z, coarse = ti.static(self.r[level], self.z[level], self.r[level + 1])
        for cell in ti.grouped(coarse):
            total = 0.0
            for corner in ti.static(ti.grouped(ti.ndrange(2, 2, 2))):
                i, j, k = 2 * cell + corner
                total += r[i, j, k] - 6 * z[i, j, k] + neighbours(z, i, j, k)
            coarse[cell] = total / 2

    @ti.kernel
    def prolong(self, level: ti.template()):
        z, coarse = ti.static(self.z[level], self.z[level + 1])
        for cell in ti.grouped(z):
            z[cell] = z[cell] + coarse[cell // 2]  # += would be atomic

    @ti.kernel
    def residual_product(self) -> ti.f64:
        total = ti.f64(0.0)
        for cell in ti.grouped(self.r[0]):
            total += self.r[0][cell] * self.z[0][cell]
        return total

    @ti.kernel
    def turn(self, beta: ti.f32):
        for cell in ti.grouped(self.p):
            self.p[cell] = self.z[0][cell] + beta * self.p[cell]

    @ti.kernel
    def curvature(self) -> ti.f64:
        total = ti.f64(0.0)
        for i, j, k in self.p:
            image = 6 * self.p[i, j, k] - neighbours(self.p, i, j, k)
            self.ap[i, j, k] = image
            total += self.p[i, j, k] * image
        return total

    @ti.kernel
    def advance(self, alpha: ti.f32) -> ti.f64:
        total = ti.f64(0.0)
        for cell in ti.grouped(self.p):
            self.x[cell] = self.x[cell] + alpha * self.p[cell]
            left = self.r[0][cell] - alpha * self.ap[cell]
            self.r[0][cell] = left
            total += left**2
        return total

    def solution(self):
        return self.x.to_numpy()
