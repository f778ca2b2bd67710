"""`lc.HashGrid` against SciPy's `cKDTree`."""

import copy
import itertools
import pickle

import numpy as np
import pytest
from scipy.spatial import cKDTree

import luisa_lang as lc
from luisa_lang.neighbors import cells
from luisa_lang.neighbors.table import Layout
from tests.support.deferred import deferred_device

USUAL = [(3, "f4", False, "own"), (2, "f8", True, "own"), (3, "f4", True, "GPU")]
FORMS = [
    pytest.param(form, id="-".join(map(str, form)), marks=() if form in USUAL else pytest.mark.exhaustive)
    for form in itertools.product((2, 3), ("f4", "f8"), (False, True), ("own", "GPU"))
]


@lc.kernel
def tally(grid, centres, radii, hits):
    i = lc.dispatch_id().x
    for j in grid.neighbors(centres[i], radii[i]):
        hits[i, j] += 1


def expected(points, centres, radii, period=None):
    """How often each centre should find each point."""
    points, centres = (np.float64(x) if period is None else np.float64(x) % period for x in (points, centres))
    hits = np.zeros((len(centres), len(points)), np.int32)
    for row, found in zip(hits, cKDTree(points, boxsize=period).query_ball_point(centres, radii)):
        row[found] = 1
    return hits


def found(grid, centres, radii):
    device = grid.device
    hits = device.create_buffer(lc.i32, (len(centres), len(grid) + 5))  # so that its rows are never short
    given = device.from_numpy(centres), device.from_numpy(np.zeros(len(centres)) + radii)
    device.run(tally(grid, *given, hits).dispatch(len(centres)))
    return hits.numpy()[:, :-5]


class Checker:
    """Its points lie in the unit box unless a test scales them."""

    def __init__(self, device, dimensions, dtype, is_periodic):
        self.device, self.dimensions, self.dtype, self.is_periodic = device, dimensions, dtype, is_periodic
        self.random = np.random.default_rng(0)

    def points(self, count):
        return self.random.random((count, self.dimensions), self.dtype)

    def __call__(self, points, radius, radii=None, centres=None, side=1.0):
        points, period = points.astype(self.dtype), side if self.is_periodic else None
        centres = (points[:100] if centres is None else centres).astype(self.dtype)
        radii = radius if radii is None else radii
        hits = found(lc.HashGrid(self.device, points, radius, period), centres, radii)
        np.testing.assert_array_equal(hits, expected(points, centres, radii, period))
        return hits


@pytest.fixture(params=FORMS)
def check(request, compiled_device, monkeypatch):
    *form, layout = request.param
    if layout == "GPU":
        monkeypatch.setattr(Layout, "for_device", lambda _, kind: Layout(kind, False))
    return Checker(compiled_device, *form)


def test_searches_of_any_radius_find_each_point_once(check):
    radii = np.resize([0, 0.01, 0.05, 0.1, 0.25, 0.49, 0.6, 3, 1e30, np.inf], 200)
    centres = np.concatenate([(points := check.points(3000))[:100], check.points(100)])
    assert check(points, 0.1, radii, centres).sum() > 100_000


@pytest.mark.parametrize("radius", [0.26, 0.34, 0.5, 0.9, 5])
def test_a_box_of_few_cells(check, radius):
    check(check.points(200), radius, np.resize([radius, 0.05, 0.3], 100))


def test_strips_that_share_buckets(check):
    """A small table has few places for a strip, and a ball of many cells meets many strips."""
    for count in range(2, 40, 3):
        check(check.points(count) * 0.1, 0.02, 0.055)


def test_far_outliers(check):
    points = check.points(400)
    points[::3] *= 1e8
    check(points, 0.1, side=2e8)


def test_the_distance_is_inclusive(check):
    lattice = np.indices((8,) * check.dimensions).reshape(check.dimensions, -1).T
    assert check(lattice, 1, np.resize([1, 2, 5], 64), lattice[:64], side=8)[0].sum() > check.dimensions


def test_f64_decides_what_f32_cannot(check):
    directions = check.random.normal(size=(500, check.dimensions))
    shell = (0.5 + 0.1 * directions / np.linalg.norm(directions, axis=1, keepdims=True)).astype("f4")
    assert 100 < check(shell, 0.1, centres=np.full((2, check.dimensions), 0.5))[0].sum() < 400


@pytest.mark.parametrize("shift", [-1e3, 1e6, -1e9, 1e15, 1e30])
def test_points_far_from_the_origin(check, shift):
    points = check.points(600) * np.float64(20) + shift
    points[::7] -= shift
    check(np.abs(points) if check.is_periodic else points, 2, side=4 * abs(shift))


def test_a_box_of_more_cells_than_tags(check):
    side = 2.0**23
    check((check.points(1000) * 16 - 8).astype("f8") // 0.25 * 0.25 % side, 1, 2.1, side=side)
    assert side > max(cells.tagged_cells(check.dimensions))


def test_a_tiny_radius_finds_duplicates(check):
    assert (check(np.tile(check.points(50), (3, 1)), 1e-30).sum(1) == 3).all()


def test_a_crowd_in_one_place(check):
    grid = lc.HashGrid(
        check.device, np.zeros((5000, check.dimensions), check.dtype), 1, 1 if check.is_periodic else None
    )
    np.testing.assert_array_equal(grid.order.numpy(), np.arange(5000))
    assert found(grid, np.zeros((2, check.dimensions), check.dtype), 0).all()


def test_the_count_may_change(check):
    period, centres = 1 if check.is_periodic else None, check.points(20)
    grid = lc.HashGrid(check.device, check.points(0), 0.2, period)
    for count in 0, 300, 300, 2, 0, 70_000:
        grid.rebuild(points := check.points(count))
        np.testing.assert_array_equal(found(grid, centres, 0.2), expected(points, centres, 0.2, period))


def test_pickles_and_copies_keep_the_points_of_the_last_rebuild(check):
    given, period = check.points(300), 1 if check.is_periodic else None
    grid = lc.HashGrid(check.device, points := check.device.from_numpy(given), 0.2, period)
    points.fill(0.5)
    others = pickle.loads(pickle.dumps(grid)), copy.copy(grid), copy.deepcopy(grid)
    np.testing.assert_array_equal(found(grid, given, 0.2), wanted := expected(given, given, 0.2, period))
    grid.rebuild(points)
    assert (found(grid, given, 0.2) != wanted).any()
    for other in others:
        np.testing.assert_array_equal(found(other, given, 0.2), wanted)


def test_a_rebuild_uses_the_same_memory_and_gives_the_same_order(compiled_device):
    given = np.random.default_rng(1).random((100_000, 3), "f4")
    grid = lc.HashGrid(compiled_device, points := compiled_device.from_numpy(given), 0.2)
    order, first = grid.order, grid.order.numpy()
    for _ in range(3):
        grid.rebuild(points)
        assert grid.order is order and (order.numpy() == first).all()
    np.testing.assert_array_equal(np.sort(first), np.arange(len(given)))
    assert np.linalg.norm(np.diff(given[first], axis=0), axis=1).mean() < 0.25


def test_every_device_and_the_host(device):
    points = np.random.default_rng(2).random((60, 3), "f4")
    grid, wanted = lc.HashGrid(device, points, 0.3), expected(points, points[:4], 0.3)
    np.testing.assert_array_equal(found(grid, points[:4], 0.3), wanted)
    assert sorted(grid.neighbors(points[0].tolist())) == [*np.flatnonzero(wanted[0])]


def test_some_axes_may_be_periodic_and_points_may_lie_outside_the_box():
    points = np.random.default_rng(3).uniform(-3, 3, (200, 2))
    grid = lc.HashGrid(lc.Device("cpu"), points, 0.7, period=(2, None))
    tree = cKDTree(np.stack([points[:, 0] % 2, points[:, 1]], 1), boxsize=[2, 0])
    for point in points[:5]:
        assert sorted(grid.neighbors(point)) == sorted(tree.query_ball_point([point[0] % 2, point[1]], 0.7))
        distances = [lc.length(grid.offset(point, other)) for other in points]
        np.testing.assert_allclose(
            np.sort(distances), tree.query([point[0] % 2, point[1]], 200)[0], atol=1e-12
        )
    np.testing.assert_allclose(np.asarray(grid.offset((0.1, 0), (1.9, 5))), [-0.2, 5])


def test_an_f64_centre_is_not_rounded_to_the_points():
    grid = lc.HashGrid(lc.Device("cpu"), np.float32([[1000, 0, 0]]), 1)
    assert [len([*grid.neighbors((1001 + gap, 0, 0))]) for gap in (-1e-9, 1e-9)] == [1, 0]


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        lambda x: x.astype("i4"),
        lambda x: x.astype(">f8"),
        pytest.param(np.asfortranarray, marks=pytest.mark.exhaustive),
        lambda x: lc.view(x, lc.double2),
    ],
)
def test_arrays_as_they_come(compiled_device, convert):
    points = np.random.default_rng(4).integers(0, 9, (50, 2)).astype("f8")
    grid = lc.HashGrid(compiled_device, convert(points), 2, period=9)
    np.testing.assert_array_equal(found(grid, points, 2), expected(points, points, 2, 9))


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ((np.zeros((5, 4)), 1), ValueError, r"shape \(n, 2\) or \(n, 3\), not \(5, 4\)"),
        (([], 1), ValueError, "shape"),
        ((np.zeros((5, 2), complex), 1), TypeError, "real numbers"),
        ((np.zeros((5, 2)), 0), ValueError, "radius must be positive"),
        ((np.zeros((5, 2)), np.nan), ValueError, "radius must be positive"),
        ((np.zeros((5, 2)), "1"), TypeError, "radius must be a number"),
        ((np.zeros((5, 2)), 1, -1), ValueError, "period must be positive"),
        ((np.zeros((5, 2)), 1, True), TypeError, "period must be a number"),
        ((np.zeros((5, 2)), 1, (1, 1, 1)), ValueError, "one for each of 2 axes"),
        (([[0, 0], [np.nan, 0]], 1, 1), ValueError, "point 1 is NaN or infinite"),
        (([[0, 0], [0, np.inf]], 1, 1), ValueError, "point 1 is NaN or infinite"),
    ],
)
def test_bad_grids(compiled_device, arguments, error, text):
    with pytest.raises(error, match=text):
        lc.HashGrid(compiled_device, *arguments)


def test_bad_searches_and_rebuilds(device):
    points = np.eye(3, dtype="f4")
    grid = lc.HashGrid(device, points, 1)
    with pytest.raises(ValueError, match="NaN or infinite"):
        found(grid, points * np.nan, 1)
    with pytest.raises(ValueError, match="at least 0, not -1"):
        found(grid, points, -1)
    with pytest.raises(ValueError, match="3 coordinates, not 2"):
        next(grid.neighbors((0, 0)))
    with pytest.raises(ValueError, match="3 coordinates, not 2"):
        grid.rebuild(points[:, :2])
    with pytest.raises(ValueError, match="is NaN or infinite"):
        grid.rebuild(points * np.nan)
        device.synchronize()
    grid.rebuild(points)
    np.testing.assert_array_equal(found(grid, points, 1), np.eye(3))


def repel(grid, points, steps):
    for _ in range(steps):
        grid.rebuild(points)
        moves = np.zeros_like(points)
        for i in lc.prange(len(points)):
            for j in grid.neighbors(points[i], 0.1):
                away = grid.offset(points[j], points[i])
                moves[i, 0] += 0.1 * away.x
                moves[i, 1] += 0.1 * away.y
        points += moves


@pytest.mark.parametrize("place", ["cpu", "cuda", pytest.param("deferred", marks=pytest.mark.exhaustive)])
def test_a_time_loop_in_jit(request, planned, place):
    device = request.getfixturevalue("gpu") if place == "cuda" else lc.Device("cpu")
    device = deferred_device() if place == "deferred" else device
    points = np.random.default_rng(5).random((300, 2))
    grid, wanted, compiled = lc.HashGrid(device, points, 0.1, 1), points.copy(), lc.jit(repel, device=device)
    compiled(grid, points, 4)
    for _ in range(4):
        offsets = (wanted[:, None] - wanted + 0.5) % 1 - 0.5
        wanted += 0.1 * (offsets * expected(wanted, wanted, 0.1, 1)[..., None]).sum(1)
    np.testing.assert_allclose(points, wanted, atol=1e-12)
    with pytest.raises(ValueError, match="has 300 points, and compiled code cannot change that to 200"):
        compiled(grid, points[:200], 1)


@lc.kernel
def push(grid, points, strength, moves):
    i = lc.dispatch_id().x
    move = lc.double2()
    for j in grid.neighbors(points[i], 0.2):
        away = grid.offset(points[j], points[i])
        move += strength[0] * away * (1 - lc.length_squared(away) / 0.2**2) ** 3
    moves[i] = move


@lc.kernel
def advance(points, moves, loss):
    i = lc.dispatch_id().x
    points[i] += moves[i]
    loss[0] += lc.sin(5 * points[i].x) * points[i].y


@pytest.mark.no_ptx
@pytest.mark.parametrize("checkpoints", [False, True])
def test_gradients_pass_through_steps_that_rebuild(compiled_device, checkpoints):
    device, random = compiled_device, np.random.default_rng(6)
    start, direction = random.random((80, 2)), random.normal(size=(80, 2))

    def simulate(points, strength):
        grid, loss = lc.HashGrid(device, points, 0.2, period=1), device.create_buffer(lc.f64, 1)
        moves = device.create_buffer(lc.double2, 80)
        for _ in range(12):
            grid.rebuild(points)
            device.run(
                push(grid, points, strength, moves).dispatch(80), advance(points, moves, loss).dispatch(80)
            )
        return loss

    def inputs(step):
        return device.from_numpy(start + step * direction, lc.double2), device.from_numpy([0.3 + step])

    sources = inputs(0)
    with lc.Tape(checkpoints=checkpoints) as tape:
        loss = simulate(*sources)
    by_points, by_strength = (x.numpy() for x in tape.gradient(loss, [*sources]))
    difference = (simulate(*inputs(1e-7))[0] - simulate(*inputs(-1e-7))[0]) / 2e-7
    assert (by_points * direction).sum() + by_strength[0] == pytest.approx(difference, rel=1e-5)


def test_a_jit_function_queries_a_grid_on_a_tape():
    cpu, points = lc.Device("cpu"), np.random.default_rng(0).random((40, 2))
    grid, x, loss = lc.HashGrid(cpu, points, 0.3), cpu.from_numpy(points, lc.double2), np.zeros(1)

    @lc.jit
    def spread(x, loss):
        for i in range(len(x)):
            for j in grid.neighbors(x[i]):
                loss[0] += lc.length_squared(x[i] - x[j])

    with lc.Tape() as tape:
        spread(x, loss)
    offsets = (points[:, None] - points) * expected(points, points, 0.3)[..., None]
    np.testing.assert_allclose(tape.gradient(loss, x).numpy(), 4 * offsets.sum(axis=1), atol=1e-12)
