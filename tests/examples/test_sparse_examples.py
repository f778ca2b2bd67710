"""The cloth against a dense solve, multigrid against SciPy, the crawler, and their command lines."""

import sys

import numpy as np
import pytest
from PIL import Image
from scipy.sparse import linalg

import luisa_lang as lc
from examples import cloth, crawler, multigrid


def test_a_step_of_the_cloth_is_that_of_linearised_backward_euler(compiled_device):
    """It is stretched, and far from the ball, so the matrix is the forces' exact Jacobian."""
    sheet = cloth.Cloth(compiled_device, 4)
    springs, shaken = sheet.springs.numpy(), np.random.default_rng(0).normal(0, 0.01, (16, 3))
    sheet.x.copy_from(1.2 * sheet.x.numpy() + shaken + (0, 1, 0))
    x, (i, j) = sheet.x.numpy().astype(float), springs["ends"].T

    def forces(x):
        gap, total = x[j] - x[i], np.zeros((16, 3)) + (0, -9.8, 0)
        pull = gap * (springs["stiffness"] * (1 - springs["rest"] / np.linalg.norm(gap, axis=1)))[:, None]
        np.add.at(total, i, pull)
        np.add.at(total, j, -pull)
        return total.ravel()

    jacobian = np.array([forces(x + d) - forces(x - d) for d in 1e-6 * np.eye(48).reshape(48, 16, 3)]) / 2e-6
    matrix = (1 + cloth.STEP * cloth.DRAG) * np.eye(48) - cloth.STEP**2 * jacobian
    expected = np.linalg.solve(matrix, cloth.STEP * forces(x))
    sheet.advance()
    np.testing.assert_allclose(sheet.v.numpy().ravel(), expected, atol=3e-3 * abs(expected).max())


@pytest.mark.exhaustive
def test_the_cloth_stays_on_the_ball(compiled_device):
    sheet = cloth.Cloth(compiled_device, 13)
    for _ in range(150):
        sheet.advance()
    x = sheet.x.numpy()
    assert cloth.RADIUS < np.linalg.norm(x, axis=1).min() < 1.1 * cloth.RADIUS and x[:, 1].min() < 0


def test_multigrid_takes_few_iterations(compiled_device):
    a, heat = multigrid.plate(compiled_device, 31)
    x, iterations = multigrid.solve(a, heat, multigrid.Multigrid(a, 31))
    np.testing.assert_allclose(x, linalg.spsolve(a.to_scipy(), heat.numpy()), rtol=1e-5)
    assert iterations < 20 and multigrid.solve(a, heat, None)[1] > 150


@pytest.mark.parametrize(
    ("example", "options"),
    [
        (multigrid, "--levels=5"),
        pytest.param(cloth, "--side=13 --frames=2 --size=31", marks=pytest.mark.exhaustive),
    ],
)
def test_each_writes_a_picture(example, options, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "argv", ["", *options.split(), f"--output={tmp_path / 'out.png'}"])
    example.main()
    with Image.open(tmp_path / "out.png") as picture:
        assert picture.size == (31, 31) and np.asarray(picture).std() > 10


@pytest.mark.exhaustive
def test_the_crawlers_gradient_is_that_of_its_walk(compiled_device):
    world = crawler.World(compiled_device)

    def walk(weights):
        world.points.copy_from(crawler.body())
        world.weights.copy_from(weights)
        with lc.Tape(checkpoints=True) as tape:
            world.advance(0, 300)
        return world.center[0].x, tape

    start = world.weights.numpy()
    gradient = walk(start)[1].gradient(world.center, world.weights, seed=[(1, 0)]).numpy()
    step = 0.05 * gradient / np.linalg.norm(gradient)
    gain = walk(start + step)[0] - walk(start - step)[0]
    assert gain > 1e-5 and gain == pytest.approx(2 * (gradient * step).sum(), rel=0.2)
