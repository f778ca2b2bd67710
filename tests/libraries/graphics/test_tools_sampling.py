"""Sobol points, discrete distributions and noise, against SciPy, NumPy and their defining properties."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import luisa_lang as lc


@lc.kernel
def fill_sobol(out, first, seed):
    i, d = lc.dispatch_id().xy
    out[i, d] = lc.sobol(first + i, d, seed)


def points(device, count, dimensions, seed=None, first=0):
    out = device.create_buffer(lc.f32, (count, dimensions))
    seed = None if seed is None else lc.i64(seed)
    device.run(fill_sobol(out, lc.u32(first), seed).dispatch(count, dimensions))
    return out.numpy().astype("f8")


def test_the_first_sobol_points(device):
    assert points(device, 4, 3).tolist() == [
        [0, 0, 0],
        [0.5, 0.5, 0.5],
        [0.75, 0.25, 0.25],
        [0.25, 0.75, 0.75],
    ]


@pytest.mark.parametrize("first", [0, 2**17 + 12345])
def test_sobol_points_are_scipys(compiled_device, first):
    engine = pytest.importorskip("scipy.stats.qmc").Sobol(128, scramble=False)
    wanted = (engine.fast_forward(first) if first else engine).random(1024)
    assert_array_equal(points(compiled_device, 1024, 128, first=first), wanted)


@pytest.mark.parametrize(("seed", "first"), [(None, 0), (0, 0), (-(2**40), 2**32 - 256)])
def test_sobol_points_are_stratified(compiled_device, seed, first):
    p = points(compiled_device, 256, 300, seed, first)
    assert (np.sort((p * 256).astype(int), axis=0).T == np.arange(256)).all()
    for d in (0, 128, 256):
        for columns in 2 ** np.arange(9):
            boxes = (p[:, d : d + 2] * [columns, 256 // columns]).astype(int)
            assert len(np.unique(boxes, axis=0)) == 256


@pytest.mark.parametrize("seed", [None, 5])
def test_groups_of_dimensions_are_uncorrelated(compiled_device, seed):
    p = points(compiled_device, 4096, 520, seed)[:, [0, 1, 128, 129, 256, 257, 512]]
    assert abs(np.corrcoef(p.T) - np.eye(7)).max() < 4.5 / 64


def test_scrambling_is_unbiased_and_converges_as_owens_does(compiled_device):
    @lc.kernel
    def draw(out):
        seed, i = lc.dispatch_id().xy
        out[seed, i] = lc.sobol(i, 0, seed), lc.sobol(i, 1, seed), lc.sobol(i, 1000, seed)

    out = compiled_device.create_buffer(lc.float3, (2048, 256))
    compiled_device.run(draw(out).dispatch(2048, 256))
    p = out.numpy().astype("f8")
    assert abs(np.sort(p[:, 0].T) - np.arange(2048) / 2048).max() < 2 / math.sqrt(2048)
    assert abs(np.corrcoef(p[:, 0].T) - np.eye(3)).max() < 4.5 / math.sqrt(2048)
    # Independent jitter in each stratum gives this error. A random shift would give 16 times as much.
    assert_allclose(p.mean(axis=1).std(axis=0), 256**-1.5 / math.sqrt(12), rtol=0.25)


def test_sobol_is_the_same_for_all_integer_types_and_on_the_host(each):
    indices, dimensions, seeds = [0, 77, 2**32 - 1], [2**31 - 1, 5, 127], [-1, 0, 9]
    wanted = [lc.sobol(*row) for row in zip(indices, dimensions, seeds, strict=True)]
    assert each(lc.sobol, np.uint32(indices), np.int64(dimensions), np.int8(seeds)) == wanted
    assert type(wanted[0]) is lc.f32
    with pytest.raises(ValueError, match=r"lc\.u32\(index\) wraps"):
        each(lambda i: lc.sobol(i, 0), [-1])


def test_calls_of_sobol_share_one_table():
    compiler = lc.Compiler("llvm")
    compiler.compile(lambda i: lc.sobol(i, 0) + lc.sobol(i, 1, i) + lc.sobol(3, i), (lc.i32(),), name="three")
    assert sum(len(line) > 16000 for line in compiler.output().splitlines()) == 1


def test_a_weight_of_zero_is_never_sampled(each, device):
    lights = lc.Distribution(device, [0, 0, 1, 0, 0, 3, 0])
    u = [-1, 0, 0.2499, 0.25, 1 - 2**-53, 1, 7, math.inf, math.nan]
    assert each(lights.sample, u) == [lights.sample(x) for x in u] == [2, 2, 2, 5, 5, 5, 5, 5, 2]
    assert each(lights.probability, np.arange(-2, 3)) == [0.75, 0, 0, 0, 0.25]
    assert (lights.total, lights.shape, lights.size) == (4, (7,), 7)
    with pytest.raises(IndexError):
        each(lights.probability, [7])


@lc.kernel
def sample_all(distribution, u, indices, probabilities):
    i = lc.dispatch_id().x
    indices[i] = distribution.sample(u[i])
    probabilities[i] = distribution.probability(indices[i])


def test_millions_of_weights_of_very_different_size(compiled_device):
    rng = np.random.default_rng(0)
    weights = 10.0 ** rng.uniform(296, 306, 2_000_000) * (rng.random(2_000_000) < 0.7)  # the sum overflows
    shares = weights / 1e300 / math.fsum(weights / 1e300)
    wanted = np.flatnonzero(shares > 1e-14)[::97]
    middles = np.cumsum(shares)[wanted] - shares[wanted] / 2
    distribution = lc.Distribution(compiled_device, weights)
    u = compiled_device.from_numpy(middles)
    indices, probabilities = (compiled_device.create_buffer(kind, len(u)) for kind in (lc.i32, lc.f32))
    compiled_device.run(sample_all(distribution, u, indices, probabilities).dispatch(len(u)))
    is_clear = shares[wanted] > 1e-12  # of the rounding in the two cumulative sums
    assert_array_equal(indices.numpy()[is_clear], wanted[is_clear])
    assert_allclose(probabilities.numpy(), shares[indices.numpy()], rtol=1e-6)
    assert probabilities.numpy().min() > 0


def test_extreme_weights():
    device = lc.Device("cpu")
    tiny = lc.Distribution(device, [[0, 5e-324, 0], [0, 0, 1]])
    assert list(tiny.sample((0, 1))) == [0, 1] and tiny.probability((0, 1)) > 0
    exact = lc.Distribution(device, device.from_numpy([1e-60, 1]), lc.f64).probability(0)
    assert (exact, type(exact)) == (1e-60, lc.f64)


def test_sampling_an_image(compiled_device):
    @lc.kernel
    def draw(sky, cells, out):
        i = lc.dispatch_id().x
        u = lc.float2(lc.sobol(i, 0), lc.sobol(i, 1))  # unscrambled, so some lie on the edges of cells
        cells[i], point = sky.sample(u), sky.sample_point(u)
        out[i] = lc.float4(point, sky.density(point), sky.probability(cells[i]))

    rng, n = np.random.default_rng(0), 2**16
    weights = rng.integers(0, 3, (7, 41)).astype("f4")
    weights[[0, 3, 6]], weights[2, 5] = 0, 0
    weights[2, 5] = 1024 - weights.sum()
    cells, out = compiled_device.create_buffer(lc.int2, n), compiled_device.create_buffer(lc.float4, n)
    sky = lc.Distribution(compiled_device, weights)
    compiled_device.run(draw(sky, cells, out).dispatch(n))
    chosen, out = tuple(cells.numpy().T), out.numpy()
    counts = np.zeros(weights.shape)
    np.add.at(counts, chosen, 1)
    assert abs(counts - weights * n / 1024).max() <= 5  # random numbers would be off by about 100
    assert weights[chosen].min() > 0
    scaled = out[:, :2] * np.float32(weights.shape)
    assert_array_equal(scaled.astype(int), cells.numpy())
    assert_allclose(np.histogram(scaled % 1, 4, (0, 1))[0], n / 2, rtol=0.01)
    assert_allclose(out[:, 2:], np.outer(weights[chosen] / 1024, [weights.size, 1]), rtol=1e-6)
    assert [sky.density(p) for p in ((0.3, -0.01), (1.5, 0.13), (math.nan, 0.13))] == [0, 0, 0]
    assert sky.probability(sky.sample(0.5)) == sky.probability((2, 5)) == weights[2, 5] / 1024


def test_a_distribution_survives_pickling_and_passes_derivatives():
    data = pickle.dumps(lc.Distribution(lc.Device("cpu"), [1, 0, 3]))
    assert b"graphics" not in data
    distribution = pickle.loads(data)
    assert lc.grad(lambda x: x * distribution.probability(distribution.sample(x)))(0.5) == 0.75
    assert lc.grad(distribution.sample_point)(0.5) == pytest.approx(1 / (3 * 0.75))


@pytest.mark.parametrize(("kind", "size"), [(lc.f32, 1), (lc.f64, 2), (lc.f32, 3), (lc.f32, 4)])
def test_noise_is_bounded_centred_and_seeded(compiled_device, kind, size):
    @lc.kernel
    def evaluate(p, out):
        i = lc.dispatch_id().x
        out[i] = lc.noise(p[i], i & 1)

    p = np.random.default_rng(0).uniform(-3000, 3000, (10000, size)).repeat(2, axis=0)
    p[-100:] = np.floor(p[-100:])
    vectors, out = (
        compiled_device.from_numpy(p, lc.Vector[kind, size]),
        compiled_device.create_buffer(kind, len(p)),
    )
    compiled_device.run(evaluate(vectors, out).dispatch(len(p)))
    values = out.numpy()
    assert not values[-100:].any()
    assert 0.4 < abs(values).max() <= 1 and abs(values.mean()) < 0.02
    assert abs(np.corrcoef(values[::2], values[1::2])[0, 1]) < 0.06
    assert values[0] == pytest.approx(lc.noise(vectors[0]), abs=1e-6 if kind is lc.f32 else 1e-14)


def test_noise_of_an_array_of_run_time_length(device):
    @lc.kernel
    def evaluate(p, out):
        i = lc.dispatch_id().x
        out[i] = lc.noise(p[: i + 1])

    p, out = [0.3, -1.2, 5.5, 0.9], device.create_buffer(lc.f64, 4)
    device.run(evaluate(device.from_numpy(p), out).dispatch(4))
    assert_allclose(out.numpy(), [lc.noise(np.array(p[:n])) for n in range(1, 5)], atol=1e-14)


@pytest.mark.no_ptx
def test_noise_is_smooth_across_the_faces_of_cells():
    for p in ((0, 0, 0), (-1, 0.3, 2.6), (0.2, 0.5, -7.1)):
        lc.autodiff.check(lc.noise, lc.double3(p))
    curvature = lc.grad(lc.grad(lambda x: lc.noise((x, 0.4))))
    assert curvature(lc.f64(-1e-9)) == pytest.approx(curvature(lc.f64(1e-9)), abs=1e-6)
    assert math.isnan(lc.noise(math.inf)) and lc.noise(lc.f64(2**40 + 0.5)) != lc.noise(lc.f64(2**40 + 1.5))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda d: lc.sobol(0.5, 0), TypeError, "index of lc.sobol.. must be an integer"),
        (lambda d: lc.sobol(0, -1), ValueError, "dimension of lc.sobol.. must be from 0"),
        (lambda d: lc.sobol(2**32, 0), ValueError, "index of lc.sobol.. must be from 0"),
        (lambda d: lc.sobol(0, 0, 0.5), TypeError, "seed of lc.sobol.. must be an integer"),
        (lambda d: lc.noise([0.0] * 5), TypeError, "1 to 4 components, not 5"),
        (lambda d: lc.Distribution([1], d), TypeError, "lc.Device and then the weights"),
        (lambda d: lc.Distribution(d, []), ValueError, r"not the shape \(0,\)"),
        (lambda d: lc.Distribution(d, [1j]), TypeError, "real numbers"),
        (lambda d: lc.Distribution(d, [0, 0]), ValueError, "all weights are zero"),
        (lambda d: lc.Distribution(d, [[1, -1]]), ValueError, r"weights\[0, 1\] is -1"),
        (lambda d: lc.Distribution(d, [1, math.nan]), ValueError, r"weights\[1\] is nan"),
        (lambda d: lc.Distribution(d, [1], lc.i32), TypeError, "lc.f32 or lc.f64"),
        (lambda d: lc.Distribution(d, [1]).sample(lc.u32(5)), TypeError, r"Random\.uniform"),
        (lambda d: lc.Distribution(d, [[1]]).sample(lc.float3()), TypeError, "2 components, not 3"),
        (lambda d: lc.Distribution(d, [1]).probability(0.0), TypeError, "must be an integer"),
        (lambda d: lc.Distribution(d, np.ones(2**22 + 1)).sample_point(0.5), ValueError, "`u` in f64"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(lc.Device("cpu"))
