"""Physics, finance and random sampling."""

import math

import numpy as np
from numba import prange


def monte_carlo_pi(jit):
    @jit
    def uniform(counter):
        x = counter & 0xFFFFFFFF
        x = ((x ^ (x >> 16)) * 0x21F0AAAD) & 0xFFFFFFFF
        x = ((x ^ (x >> 15)) * 0x735A2D97) & 0xFFFFFFFF
        return (x ^ (x >> 15)) / 4294967296.0

    @jit(parallel=True)
    def estimate_pi(n_samples, offset):
        inside = 0
        for i in prange(n_samples):
            x = uniform(offset + 2 * i)
            y = uniform(offset + 2 * i + 1)
            if x**2 + y**2 < 1.0:
                inside += 1
        return 4.0 * inside / n_samples

    return estimate_pi


def monte_carlo_pi_inputs(rng, size):
    return size, 12345


def black_scholes(jit):
    @jit(fastmath=True)
    def norm_cdf(x):
        return 0.5 * (1.0 + math.erf(x / math.sqrt(2.0)))

    @jit(parallel=True, fastmath=True)
    def price(spot, strike, expiry, rate, sigma):
        call = np.empty_like(spot)
        put = np.empty_like(spot)
        for i in prange(len(spot)):
            spread = sigma * math.sqrt(expiry[i])
            d1 = (math.log(spot[i] / strike[i]) + (rate + 0.5 * sigma**2) * expiry[i]) / spread
            d2 = d1 - spread
            discounted = strike[i] * math.exp(-rate * expiry[i])
            call[i] = spot[i] * norm_cdf(d1) - discounted * norm_cdf(d2)
            put[i] = call[i] - spot[i] + discounted
        return call, put

    return price


def black_scholes_inputs(rng, size):
    return rng.uniform(10, 50, size), rng.uniform(10, 50, size), rng.uniform(0.25, 2, size), 0.03, 0.25


def jacobi(jit):
    @jit(parallel=True)
    def solve(source, h, tol, max_iter):
        ny, nx = source.shape
        u = np.zeros((ny, nx))
        u[0, :] = 1.0
        u_new = u.copy()
        error = np.inf
        iterations = 0
        while error > tol and iterations < max_iter:
            error = 0.0
            for i in prange(1, ny - 1):
                for j in range(1, nx - 1):
                    u_new[i, j] = 0.25 * (
                        u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] + h * h * source[i, j]
                    )
                    error = max(error, abs(u_new[i, j] - u[i, j]))
            u, u_new = u_new, u
            iterations += 1
        return u, error, iterations

    return solve


def jacobi_inputs(rng, size):
    return rng.normal(size=(size, size + 3)), 1 / size, 0.01, 100


def nbody(jit):
    @jit(parallel=True, fastmath=True)
    def accelerations(pos, mass, softening):
        n = pos.shape[0]
        acc = np.zeros((n, 3))
        for i in prange(n):
            for j in range(n):
                if i != j:
                    dx = pos[j, 0] - pos[i, 0]
                    dy = pos[j, 1] - pos[i, 1]
                    dz = pos[j, 2] - pos[i, 2]
                    r = np.sqrt(dx**2 + dy**2 + dz**2 + softening**2)
                    f = mass[j] / r**3
                    acc[i, 0] += f * dx
                    acc[i, 1] += f * dy
                    acc[i, 2] += f * dz
        return acc

    @jit
    def simulate(pos, vel, mass, dt, steps):
        for _ in range(steps):
            vel += dt * accelerations(pos, mass, 0.1)
            pos += dt * vel

    return simulate


def nbody_inputs(rng, size):
    return rng.normal(size=(size, 3)), rng.normal(size=(size, 3)), rng.uniform(1, 2, size) / size, 0.01, 3


def van_der_pol(jit):
    @jit
    def derivative(y, mu):
        return np.array([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]])

    @jit
    def runge_kutta(y0, mu, dt, steps):
        ys = np.zeros((steps + 1, len(y0)))
        ys[0] = y0
        for n in range(steps):
            y = ys[n]
            k1 = derivative(y, mu)
            k2 = derivative(y + 0.5 * dt * k1, mu)
            k3 = derivative(y + 0.5 * dt * k2, mu)
            k4 = derivative(y + dt * k3, mu)
            ys[n + 1] = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return ys

    return runge_kutta


def van_der_pol_inputs(rng, size):
    return np.array([2.0, 0.0]), 1.5, 0.01, size


def ising(jit):
    @jit
    def metropolis(spins, beta, sweeps):
        np.random.seed(42)
        n = spins.shape[0]
        magnetisation = np.empty(sweeps)
        for sweep in range(sweeps):
            for _ in range(n * n):
                i = np.random.randint(0, n)
                j = np.random.randint(0, n)
                around = spins[i - 1, j] + spins[(i + 1) % n, j] + spins[i, j - 1] + spins[i, (j + 1) % n]
                cost = 2 * spins[i, j] * around
                if cost <= 0 or np.random.random() < np.exp(-beta * cost):
                    spins[i, j] *= -1
            magnetisation[sweep] = spins.mean()
        return magnetisation

    return metropolis


def ising_inputs(rng, size):
    return rng.choice([-1, 1], (size, size)), 0.4, 8
