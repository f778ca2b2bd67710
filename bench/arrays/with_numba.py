"""The programs as explicit loops, each with as few passes over memory as it can have."""

import math

import numpy as np
from numba import float32 as f32
from numba import get_num_threads, prange

from bench.arrays.programs import BINS, FEED, KILL
from bench.peers import numba_helper, numba_kernel


@numba_helper
def share(count, part, parts):
    return range(count * part // parts, count * (part + 1) // parts)


@numba_helper
def laplacian(a, i, j):
    return a[i, j + 1] + a[i + 2, j + 1] + a[i + 1, j] + a[i + 1, j + 2] - f32(4) * a[i + 1, j + 1]


@numba_kernel
def _react(u, v, new_u, new_v):
    for i in prange(u.shape[0] - 2):
        for j in range(u.shape[1] - 2):
            a, b = u[i + 1, j + 1], v[i + 1, j + 1]
            new_u[i + 1, j + 1] = a + f32(0.2) * laplacian(u, i, j) - a * b * b + f32(FEED) * (f32(1) - a)
            new_v[i + 1, j + 1] = b + f32(0.1) * laplacian(v, i, j) + a * b * b - f32(FEED + KILL) * b


def gray_scott(u, v, steps):
    old, new = (u.copy(), v.copy()), (u.copy(), v.copy())
    for _ in range(steps):
        _react(*old, *new)
        old, new = new, old
    return old


@numba_kernel
def american_puts(spot, strike, volatility, rate, steps):
    out, growth = np.empty(len(spot)), math.exp(rate / steps)
    for i in prange(len(spot)):
        up, paid = math.exp(volatility[i] / math.sqrt(steps)), strike[i]
        chance = (growth - 1 / up) / (up - 1 / up)
        price, value, at = np.empty(steps + 1), np.empty(steps + 1), spot[i] / up**steps
        for j in range(steps + 1):
            price[j], value[j] = at, max(paid - at, 0.0)
            at *= up * up
        for step in range(steps):
            for j in range(steps - step):
                price[j] *= up
                value[j] = max((chance * value[j + 1] + (1 - chance) * value[j]) / growth, paid - price[j])
        out[i] = value[0]
    return out


@numba_kernel
def cross_entropy(logits, labels):
    loss, gradient = np.empty(len(logits), f32), np.empty_like(logits)
    for i in prange(len(logits)):
        most, total = logits[i, 0], f32(0)
        for j in range(logits.shape[1]):
            most = max(most, logits[i, j])
        for j in range(logits.shape[1]):
            gradient[i, j] = math.exp(logits[i, j] - most)
            total += gradient[i, j]
        for j in range(logits.shape[1]):
            gradient[i, j] /= total
        loss[i] = -math.log(gradient[i, labels[i]])
        gradient[i, labels[i]] -= f32(1)
    return loss, gradient


@numba_kernel
def layer_norm(x, residual, gain, bias):
    out, width = np.empty_like(x), x.shape[1]
    for i in prange(len(x)):
        total, squares = f32(0), f32(0)
        for j in range(width):
            out[i, j] = x[i, j] + residual[i, j]
            total += out[i, j]
        mean = total / f32(width)
        for j in range(width):
            squares += (out[i, j] - mean) * (out[i, j] - mean)
        scale = f32(1) / math.sqrt(squares / f32(width) + f32(1e-5))
        for j in range(width):
            y = (out[i, j] - mean) * scale * gain[j] + bias[j]
            out[i, j] = y / (f32(1) + math.exp(-y))
    return out


@numba_kernel
def _moments(table, known, mean, sums):
    for part in prange(len(sums)):
        for i in share(len(table), part, len(sums)):
            for j in range(len(mean)):
                centred = (table[i, j] - mean[j]) * known[i, j]
                sums[part, 0, j] += known[i, j]
                sums[part, 1, j] += centred
                sums[part, 2, j] += centred * centred


@numba_kernel
def _scores(table, known, mean, scale, out):
    for i in prange(len(table)):
        for j in range(len(mean)):
            out[i, j] = min(max((table[i, j] - mean[j]) * scale[j], -3.0), 3.0) * known[i, j]


def standardize(table, known):
    """One pass finds both moments, around the first row so that they do not cancel."""
    sums, out = np.zeros((get_num_threads(), 3, table.shape[1])), np.empty_like(table)
    _moments(table, known, table[0], sums)
    count, total, squares = sums.sum(axis=0)
    _scores(table, known, table[0] + total / count, (squares / count - (total / count) ** 2) ** -0.5, out)
    return out


@numba_kernel
def distances(a, b):
    out = np.empty((len(a), len(b)), f32)
    columns = b.T.copy()
    for i in prange(len(a)):
        x, y, z = a[i, 0], a[i, 1], a[i, 2]
        for j in range(len(b)):
            dx, dy, dz = x - columns[0, j], y - columns[1, j], z - columns[2, j]
            out[i, j] = math.sqrt(dx * dx + dy * dy + dz * dz)
    return out


@numba_kernel
def _assign(points, centres, sums):
    for part in prange(len(sums)):
        for i in share(len(points), part, len(sums)):
            nearest, least = 0, 1e300
            for k in range(len(centres)):
                gap = 0.0
                for axis in range(3):
                    gap += (points[i, axis] - centres[k, axis]) ** 2
                if gap < least:
                    nearest, least = k, gap
            for axis in range(3):
                sums[part, nearest, axis] += points[i, axis]
            sums[part, nearest, 3] += 1


def clustering(points, centres, steps):
    for _ in range(steps):
        sums = np.zeros((get_num_threads(), len(centres), 4))
        _assign(points, centres, sums)
        total = sums.sum(axis=0)
        centres = total[:, :3] / np.maximum(total[:, 3:], 1)
    return centres


@numba_kernel
def _count(x, y, counts):
    for part in prange(len(counts)):
        for i in share(len(x), part, len(counts)):
            if abs(x[i]) < 4 and abs(y[i]) < 4:
                counts[part, int((y[i] + 4) * (BINS / 8)), int((x[i] + 4) * (BINS / 8))] += 1


def joint_histogram(x, y):
    counts = np.zeros((get_num_threads(), BINS, BINS), np.int64)
    _count(x, y, counts)
    return counts.sum(axis=0)


@numba_kernel
def edges(image):
    height, width, _ = image.shape
    grey, out = np.empty((height, width), f32), np.empty((height - 2, width - 2), f32)
    for i in prange(height):
        row = image[i].reshape(-1)
        for j in range(width):
            red, green, blue = f32(row[3 * j]), f32(row[3 * j + 1]), f32(row[3 * j + 2])
            grey[i, j] = f32(0.299 / 255) * red + f32(0.587 / 255) * green + f32(0.114 / 255) * blue
    for i in prange(height - 2):
        for j in range(width - 2):
            falling, rising = grey[i + 2, j + 2] - grey[i, j], grey[i, j + 2] - grey[i + 2, j]
            dx = f32(3) * (falling + rising) + f32(10) * (grey[i + 1, j + 2] - grey[i + 1, j])
            dy = f32(3) * (falling - rising) + f32(10) * (grey[i + 2, j + 1] - grey[i, j + 1])
            out[i, j] = min(math.sqrt(dx * dx + dy * dy) / f32(16), f32(1))
    return out


@numba_kernel
def momentum(returns, window):
    gains, shares, days = np.empty(len(returns)), np.empty(len(returns)), returns.shape[1] - window - 1
    for i in prange(len(returns)):
        rise, gain, held = 0.0, 0.0, 0
        for j in range(window):
            rise += returns[i, j + 1]
        for j in range(days):
            following = returns[i, j + window + 1]
            gain += (rise > 0) * following
            held += rise > 0
            rise += following - returns[i, j + 1]
        gains[i], shares[i] = gain, held / days
    return gains, shares


@numba_kernel
def _slopes(features, outcomes, weights, sums):
    for part in prange(len(sums)):
        for i in share(len(features), part, len(sums)):
            score = 0.0
            for j in range(len(weights)):
                score += features[i, j] * weights[j]
            error = 1 / (1 + math.exp(-score)) - outcomes[i]
            for j in range(len(weights)):
                sums[part, j] += features[i, j] * error


def logistic(features, outcomes, steps):
    weights = np.zeros(features.shape[1])
    for _ in range(steps):
        sums = np.zeros((get_num_threads(), len(weights) + 16))  # padded, so that they share no cache line
        _slopes(features, outcomes, weights, sums)
        weights -= sums.sum(axis=0)[: len(weights)] / len(outcomes)
    return weights


@numba_helper
def along(rotation, shift, k, point):
    return rotation[k, 0] * point[0] + rotation[k, 1] * point[1] + rotation[k, 2] * point[2] + shift[k]


@numba_kernel
def projection(points, rotation, shift):
    pixels = np.empty((len(points), 2))
    for i in prange(len(points)):
        point = points[i, 0], points[i, 1], points[i, 2]
        depth = along(rotation, shift, 2, point)
        for k in range(2):
            pixels[i, k] = -1.0 if depth < 0.5 else 500 * along(rotation, shift, k, point) / depth + 320
    return pixels
