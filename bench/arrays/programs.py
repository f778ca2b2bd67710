"""The programs, as people write them for NumPy. None changes its arguments."""

import math

import numpy as np

FEED, KILL = 0.037, 0.06
BINS = 64


def laplacian(a):
    return a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] - 4 * a[1:-1, 1:-1]


def gray_scott(u, v, steps):
    """Two chemicals react and diffuse, and the border is held."""
    u, v = u.copy(), v.copy()
    for _ in range(steps):
        reaction = u[1:-1, 1:-1] * v[1:-1, 1:-1] ** 2
        u[1:-1, 1:-1] += 0.2 * laplacian(u) - reaction + FEED * (1 - u[1:-1, 1:-1])
        v[1:-1, 1:-1] += 0.1 * laplacian(v) + reaction - (FEED + KILL) * v[1:-1, 1:-1]
    return u, v


def american_puts(spot, strike, volatility, rate, steps):
    """The prices of options that last a year, each on a binomial tree."""
    growth = math.exp(rate / steps)
    up = np.exp(volatility / math.sqrt(steps))[:, None]
    chance = (growth - 1 / up) / (up - 1 / up)
    price = spot[:, None] * up ** np.arange(-steps, steps + 1, 2)
    value = np.maximum(strike[:, None] - price, 0)
    for _ in range(steps):
        price = price[:, :-1] * up
        held = (chance * value[:, 1:] + (1 - chance) * value[:, :-1]) / growth
        value = np.maximum(held, strike[:, None] - price)
    return value[:, 0]


def cross_entropy(logits, labels):
    """Each row's loss under a softmax, and its gradient."""
    rows = np.arange(len(labels))
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    gradient = odds / odds.sum(axis=1, keepdims=True)
    loss = -np.log(gradient[rows, labels])
    gradient[rows, labels] -= 1
    return loss, gradient


def layer_norm(x, residual, gain, bias):
    """A transformer's sum and normalisation, and then the SiLU activation."""
    x = x + residual
    y = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5) * gain + bias
    return y / (1 + np.exp(-y))


def standardize(table, known):
    """Each column's scores, from its known cells alone. The other cells become 0."""
    count = known.sum(axis=0)
    centred = np.where(known, table - np.where(known, table, 0).sum(axis=0) / count, 0)
    return np.clip(centred / np.sqrt((centred**2).sum(axis=0) / count), -3, 3)


def distances(a, b):
    """From each point of one cloud to each point of another."""
    return np.sqrt(((a[:, None, :] - b[None, :, :]) ** 2).sum(axis=2))


def clustering(points, centres, steps):
    """Lloyd's algorithm for k-means."""
    centres = centres.copy()
    for _ in range(steps):
        nearest = ((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
        members = np.maximum(np.bincount(nearest, minlength=len(centres)), 1)
        for axis in range(points.shape[1]):
            centres[:, axis] = np.bincount(nearest, points[:, axis], len(centres)) / members
    return centres


def joint_histogram(x, y):
    """How many points of the square from -4 to 4 lie in each of its cells."""
    inside = (np.abs(x) < 4) & (np.abs(y) < 4)
    column = ((x[inside] + 4) * (BINS / 8)).astype(np.int64)
    row = ((y[inside] + 4) * (BINS / 8)).astype(np.int64)
    return np.bincount(row * BINS + column, minlength=BINS * BINS).reshape(BINS, BINS)


def edges(image):
    """The strength of the edges in a colour picture of bytes, by Scharr's filter."""
    colour = image.astype(np.float32) / 255
    grey = 0.299 * colour[..., 0] + 0.587 * colour[..., 1] + 0.114 * colour[..., 2]
    across, down = grey[:, 2:] - grey[:, :-2], grey[2:] - grey[:-2]
    dx = 3 * across[:-2] + 10 * across[1:-1] + 3 * across[2:]
    dy = 3 * down[:, :-2] + 10 * down[:, 1:-1] + 3 * down[:, 2:]
    return np.minimum(np.sqrt(dx**2 + dy**2) / 16, 1)


def momentum(returns, window):
    """Each asset's gain and its share of days held, if it is held after each window in which it rose."""
    level = np.cumsum(returns, axis=1)
    held = level[:, window:-1] > level[:, : -window - 1]
    return (held * returns[:, window + 1 :]).sum(axis=1), held.sum(axis=1) / held.shape[1]


def logistic(features, outcomes, steps):
    """The weights of a logistic regression, by gradient descent."""
    weights = np.zeros(features.shape[1])
    for _ in range(steps):
        errors = 1 / (1 + np.exp(-(features @ weights))) - outcomes
        weights -= features.T @ errors / len(outcomes)
    return weights


def projection(points, rotation, shift):
    """Where a camera sees each point. Those that are too near, or behind it, get -1."""
    seen = points @ rotation.T + shift
    pixels = 500 * seen[:, :2] / seen[:, 2:] + 320
    pixels[seen[:, 2] < 0.5] = -1
    return pixels
