"""Statistics, geometry, sparse matrices and time series."""

import math

import numpy as np
from numba import prange

EARTH_RADIUS_KM = 6371.0


def pairwise_distances(jit):
    @jit(parallel=True, fastmath=True)
    def distances(a, b):
        out = np.empty((a.shape[0], b.shape[0]), dtype=a.dtype)
        for i in prange(a.shape[0]):
            for j in range(b.shape[0]):
                out[i, j] = np.sqrt(np.sum((a[i] - b[j]) ** 2))
        return out

    return distances


def pairwise_distances_inputs(rng, size):
    return rng.random((size, 24), np.float32), rng.random((size + 5, 24), np.float32)


def kmeans(jit):
    @jit
    def squared_distance(p, q):
        total = 0.0
        for d in range(len(p)):
            total += (p[d] - q[d]) ** 2
        return total

    @jit(parallel=True)
    def assign(points, centres, labels):
        errors = np.empty(len(points))
        for i in prange(len(points)):
            best = 0
            best_distance = np.inf
            for c in range(len(centres)):
                distance = squared_distance(points[i], centres[c])
                if distance < best_distance:
                    best = c
                    best_distance = distance
            labels[i] = best
            errors[i] = best_distance
        return errors.sum()

    @jit
    def fit(points, k, n_iter):
        n, dims = points.shape
        centres = points[:k].copy()
        labels = np.zeros(n, dtype=np.int64)
        inertia = 0.0
        for _ in range(n_iter):
            inertia = assign(points, centres, labels)
            sums = np.zeros((k, dims))
            counts = np.zeros(k, dtype=np.int64)
            for i in range(n):
                counts[labels[i]] += 1
                for d in range(dims):
                    sums[labels[i], d] += points[i, d]
            for c in range(k):
                if counts[c] > 0:
                    centres[c] = sums[c] / counts[c]
        return centres, labels, inertia

    return fit


def kmeans_inputs(rng, size):
    return rng.normal(size=(size, 4)) + 3.0 * rng.integers(0, 2, (size, 4)), 20, 4


def kernel_density(jit):
    @jit(fastmath=True)
    def gaussian(u):
        return np.exp(-0.5 * u**2) / np.sqrt(2 * np.pi)

    @jit(parallel=True, fastmath=True)
    def estimate(grid, samples, bandwidth):
        density = np.zeros_like(grid)
        for i in prange(grid.size):
            for sample in samples:
                density[i] += gaussian((grid[i] - sample) / bandwidth)
        return density / (samples.size * bandwidth)

    return estimate


def kernel_density_inputs(rng, size):
    return np.linspace(-4, 4, size), rng.normal(size=2 * size), 0.3


def haversine(jit):
    @jit
    def great_circle(lat1, lon1, lat2, lon2):
        phi1, phi2 = math.radians(lat1), math.radians(lat2)
        d_lambda = math.radians(lon2 - lon1)
        a = math.sin((phi2 - phi1) / 2) ** 2 + math.cos(phi1) * math.cos(phi2) * math.sin(d_lambda / 2) ** 2
        return 2 * EARTH_RADIUS_KM * math.asin(math.sqrt(a))

    @jit(parallel=True)
    def distances_from(origin, lat, lon):
        lat0, lon0 = origin
        km = np.empty(lat.shape[0])
        total = 0.0
        for i in prange(lat.shape[0]):
            km[i] = great_circle(lat0, lon0, lat[i], lon[i])
            total += km[i]
        return km, total / len(km)

    return distances_from


def haversine_inputs(rng, size):
    return (48.86, 2.35), rng.uniform(-40, 80, size), rng.uniform(-180, 180, size)


def point_in_polygon(jit):
    @jit
    def cast_ray(x, y, polygon):
        inside = False
        x1, y1 = polygon[-1]
        for k in range(len(polygon)):
            x2, y2 = polygon[k]
            if (y1 > y) != (y2 > y) and x < x1 + (y - y1) * (x2 - x1) / (y2 - y1):
                inside = not inside
            x1, y1 = x2, y2
        return inside

    @jit(parallel=True)
    def contains(points, polygon):
        mask = np.empty(len(points), dtype=np.bool_)
        for i in prange(len(points)):
            mask[i] = cast_ray(points[i, 0], points[i, 1], polygon)
        return mask

    return contains


def point_in_polygon_inputs(rng, size):
    angle, radius = np.linspace(0, 2 * np.pi, 50, endpoint=False), rng.uniform(0.5, 1, 50)
    return rng.uniform(-1, 1, (size, 2)), np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])


def sparse_product(jit):
    @jit(parallel=True, nogil=True)
    def csr_matvec(data, indices, indptr, x):
        n_rows = len(indptr) - 1
        y = np.zeros(n_rows)
        for row in prange(n_rows):
            total = 0.0
            for k in range(indptr[row], indptr[row + 1]):
                total += data[k] * x[indices[k]]
            y[row] = total
        return y

    return csr_matvec


def sparse_product_inputs(rng, size):
    indptr = np.append(0, rng.integers(0, 50, size).cumsum()).astype(np.int32)
    return rng.normal(size=indptr[-1]), rng.integers(0, size, indptr[-1], np.int32), indptr, rng.random(size)


def moving_averages(jit):
    @jit("UniTuple(float64[:], 2)(float64[:], int64)", nogil=True)
    def smooth(prices, window):
        simple = np.full(len(prices), np.nan)
        exponential = np.empty_like(prices)
        alpha = 2 / (window + 1)
        total = 0.0
        for t, price in enumerate(prices):
            total += price
            if t >= window:
                total -= prices[t - window]
            if t >= window - 1:
                simple[t] = total / window
            exponential[t] = price if t == 0 else alpha * price + (1 - alpha) * exponential[t - 1]
        return simple[window - 1 :], exponential

    return smooth


def moving_averages_inputs(rng, size):
    return 100 + rng.normal(size=size).cumsum(), 20


def time_warping(jit):
    @jit
    def dtw(s, t):
        n, m = len(s), len(t)
        cost = np.full((n + 1, m + 1), np.inf)
        cost[0, 0] = 0.0
        for i in range(1, n + 1):
            for j in range(1, m + 1):
                step = min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
                cost[i, j] = (s[i - 1] - t[j - 1]) ** 2 + step
        return np.sqrt(cost[-1, -1])

    return dtw


def time_warping_inputs(rng, size):
    return rng.normal(size=size).cumsum(), rng.normal(size=size + 5).cumsum()
