"""The water and the Game of Life against NumPy, and their command lines."""

import itertools
import sys

import numpy as np
import pytest
from PIL import Image

from examples import life, mpm

SIDE, COUNT, STEPS = 16, 500, 150


def water_in_numpy(x, v):
    step, gradient, swelling = mpm.COURANT / SIDE, np.zeros((len(x), 3, 3)), np.zeros(len(x))
    nodes = np.moveaxis(np.indices((SIDE,) * 3), 0, -1)
    for _ in range(STEPS):
        near = np.rint(x * SIDE).astype(int)[:, None] + [*itertools.product((-1, 0, 1), repeat=3)]
        offsets, at = near / SIDE - x[:, None], tuple(np.moveaxis(near, -1, 0))
        gap = abs(offsets) * SIDE
        weights = np.where(gap < 0.5, 0.75 - gap**2, (1.5 - gap) ** 2 / 2).prod(axis=-1, keepdims=True)
        affine = gradient - 4 * SIDE**2 * step * mpm.STIFFNESS * swelling[:, None, None] * np.eye(3)
        momentum, mass = np.zeros(nodes.shape), np.zeros((SIDE, SIDE, SIDE, 1))
        np.add.at(momentum, at, weights * (v[:, None] + np.einsum("pab,pnb->pna", affine, offsets)))
        np.add.at(mass, at, weights)
        grid = momentum / np.maximum(mass, 1e-30) - (0, mpm.GRAVITY * step, 0)
        grid[(nodes < mpm.WALL) & (grid < 0) | (nodes >= SIDE - mpm.WALL) & (grid > 0)] = 0
        v = (weights * grid[at]).sum(axis=1)
        gradient = 4 * SIDE**2 * np.einsum("pna,pnb->pab", weights * grid[at], offsets)
        x, swelling = x + step * v, swelling + step * np.einsum("paa->p", gradient) * (1 + swelling)
    return x, swelling


@pytest.mark.slow
@pytest.mark.parametrize("layout", mpm.LAYOUTS)
def test_the_water_hits_the_floor_as_in_numpy(compiled_device, layout):
    water, thrown = mpm.Water(compiled_device, layout, COUNT, SIDE), np.tile([0.5, -2.0, 0], (COUNT, 1))
    water.particles.velocity.copy_from(thrown)
    for _ in range(3):
        water.advance(STEPS // 3)
    x, swelling = water_in_numpy(mpm.two_blocks(COUNT), thrown)
    assert swelling.min() < -0.01
    np.testing.assert_allclose(
        water.particles.position.numpy(), x, atol=1e-3 if layout == "quantized" else 2e-5
    )


def test_life_follows_its_rules(compiled_device):
    board = np.random.default_rng(1).random((37, 96)) < 0.3
    game = life.Life(compiled_device, board)
    for _ in range(10):
        game.advance()
        around = (
            sum(np.roll(board, shift, (0, 1)) for shift in itertools.product((-1, 0, 1), repeat=2)) - board
        )
        board = (around == 3) | board & (around == 2)
    assert board.any() and (game.boards[0].numpy() == board).all()
    assert game.root.nbytes <= 2 * (board.size // 8 + 255)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("example", "options"),
    [(mpm, "--layout=sparse --side=16 --frames=3"), (life, "--words=2 --generations=3")],
)
def test_each_writes_a_moving_picture(example, options, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "argv", ["", *options.split(), f"--output={tmp_path / 'out.gif'}"])
    example.main()
    with Image.open(tmp_path / "out.gif") as picture:
        assert picture.size == (64, 64) and picture.n_frames > 1
