"""The programs that JAX needs in another form, since they loop, assign, or have shapes that vary."""

import math
import os

import jax
import jax.numpy as jnp
from jax import lax

from bench.arrays.programs import BINS, FEED, KILL, laplacian

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or it takes most of the GPU's memory
jax.config.update("jax_enable_x64", True)


def gray_scott(u, v, steps):
    """Adding a padded change is one pass, where an update of the interior would be two."""

    def step(_, state):
        u, v = state
        reaction = u[1:-1, 1:-1] * v[1:-1, 1:-1] ** 2
        du = 0.2 * laplacian(u) - reaction + FEED * (1 - u[1:-1, 1:-1])
        dv = 0.1 * laplacian(v) + reaction - (FEED + KILL) * v[1:-1, 1:-1]
        return u + jnp.pad(du, 1), v + jnp.pad(dv, 1)

    return lax.fori_loop(0, steps, step, (u, v), unroll=2)


def american_puts(spot, strike, volatility, rate, steps):
    """A loop's arrays cannot shrink, so the nodes that have left the tree are computed too."""
    growth = math.exp(rate / steps)
    up = jnp.exp(volatility / math.sqrt(steps))
    chance = (growth - 1 / up) / (up - 1 / up)

    def step(_, state):
        price, value = state
        held = (chance * jnp.pad(value[1:], ((0, 1), (0, 0))) + (1 - chance) * value) / growth
        return price * up, jnp.maximum(held, strike - price * up)

    price = spot * up ** jnp.arange(-steps, steps + 1, 2.0)[:, None]
    return lax.fori_loop(0, steps, step, (price, jnp.maximum(strike - price, 0)), unroll=2)[1][0]


def cross_entropy(logits, labels):
    odds, chosen = jax.nn.softmax(logits), jax.nn.one_hot(labels, logits.shape[1], dtype=logits.dtype)
    return -jnp.log(jnp.take_along_axis(odds, labels[:, None], 1)[:, 0]), odds - chosen


def _squared_gaps(a, b):
    """XLA fuses three terms better than it reduces an axis of three."""
    return sum((a[:, None, axis] - b[:, axis]) ** 2 for axis in range(3))


def distances(a, b):
    return jnp.sqrt(_squared_gaps(a, b))


def clustering(points, centres, steps):
    def step(_, centres):
        nearest = _squared_gaps(points, centres).argmin(axis=1)
        members = jnp.maximum(jnp.bincount(nearest, length=len(centres)), 1)
        return jax.ops.segment_sum(points, nearest, len(centres)) / members[:, None]

    return lax.fori_loop(0, steps, step, centres)


def joint_histogram(x, y):
    column, row = (((values + 4) * (BINS / 8)).astype(int) for values in (x, y))
    cell = jnp.where((abs(x) < 4) & (abs(y) < 4), row * BINS + column, BINS * BINS)  # which is dropped
    return jnp.bincount(cell, length=BINS * BINS).reshape(BINS, BINS)


def logistic(features, outcomes, steps):
    def step(_, weights):
        return weights - (jax.nn.sigmoid(features @ weights) - outcomes) @ features / len(outcomes)

    return lax.fori_loop(0, steps, step, jnp.zeros(features.shape[1]))


def projection(points, rotation, shift):
    seen = points @ rotation.T + shift
    return jnp.where(seen[:, 2:] < 0.5, -1, 500 * seen[:, :2] / seen[:, 2:] + 320)
