"""`lc.Random`, against a plain xoshiro128++ and the statistics of true randomness."""

import itertools
import math

import numpy as np
import pytest

import luisa_lang as lc


def xoshiro128pp(state):
    def rotated(x, count):
        return (x << count | x >> 32 - count) % 2**32

    s = list(state)
    while True:
        yield (rotated((s[0] + s[3]) % 2**32, 7) + s[0]) % 2**32
        shifted = (s[1] << 9) % 2**32
        s[2] ^= s[0]
        s[3] ^= s[1]
        s[1] ^= s[2]
        s[0] ^= s[3]
        s[2] ^= shifted
        s[3] = rotated(s[3], 11)


def splitmix64(x):
    x = (x + 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def sequence(seed, stream, count):
    high = splitmix64(splitmix64(seed) + stream)
    low = splitmix64(splitmix64(seed) + high)
    return list(itertools.islice(xoshiro128pp([low % 2**32, low >> 32, high % 2**32, high >> 32]), count))


def test_the_first_numbers_from_a_simple_state():
    rng = lc.Random()
    rng.state = (1, 2, 3, 4)
    assert [rng.uint() for _ in range(4)] == [641, 1573767, 3222811527, 3517856514]


def test_the_same_sequence_on_every_device(each):
    def drawn(seed, stream):
        rng, numbers = lc.Random(seed, stream), lc.Array[lc.u32, 20]()
        for k in range(20):
            numbers[k] = rng.uint()
        return numbers

    pairs = list(itertools.product([0, 1, -1, 2**40, 2**63 - 1], [0, 1, -7, 2**31 - 1]))
    seeds, streams = zip(*pairs, strict=True)
    got = each(drawn, np.int64(seeds), np.int32(streams), out=lc.Array[lc.u32, 20])
    assert got == [sequence(*pair, 20) for pair in pairs]


def test_floats_come_from_the_same_sequence(each):
    def drawn(stream):
        rng = lc.Random(5, stream)
        uniform, normal = rng.uniform(), rng.normal()
        return uniform, normal, rng.uint(), type(uniform) is type(normal) is lc.f32

    for stream, (uniform, normal, after, is_f32) in enumerate(each(drawn, np.arange(20), out=lc.double4)):
        *bits, last = sequence(5, stream, 4)
        a, b, c = ((x >> 8) / 2**24 for x in bits)
        assert (uniform, after, is_f32) == (a, last, True)
        assert normal == pytest.approx(math.sqrt(-2 * math.log(1 - b)) * math.cos(2 * math.pi * c), abs=1e-5)


@pytest.mark.parametrize(("state", "uniform"), [((0, 1, 0, 0), 0), ((0, 0, 0, 2**32 - 1), 1 - 2**-24)])
def test_the_ends_of_the_range(state, uniform):
    rng = lc.Random()
    rng.state = state
    assert math.isfinite(lc.copy(rng).normal())
    assert rng.uniform() == uniform


def test_a_generator_in_a_buffer_goes_on_where_it_stopped(device):
    @lc.kernel
    def draw(generators, out):
        i = lc.dispatch_id().x
        out[i] = generators[i].uint()

    generators, out = device.create_buffer(lc.Random, 3), device.create_buffer(lc.u32, 3)
    for stream in range(3):
        generators[stream] = lc.Random(9, stream)
    for wanted in zip(*(sequence(9, stream, 3) for stream in range(3)), strict=True):
        device.run(draw(generators, out).dispatch(3))
        assert tuple(out.numpy()) == wanted


@pytest.mark.parametrize("varying", ["seed", "stream"])
def test_statistics_across_threads(compiled_device, varying):
    @lc.kernel
    def draw(out):
        i = lc.dispatch_id().x
        rng = lc.Random(**{varying: i})
        out[i] = (rng.uniform(), rng.uniform(), rng.normal(), rng.normal())

    n = 2**18
    out = compiled_device.create_buffer(lc.float4, n)
    compiled_device.run(draw(out).dispatch(n))
    draws = out.numpy().astype("f8")
    normal_to_uniform = np.vectorize(lambda x: (1 + math.erf(x / math.sqrt(2))) / 2)
    for column in [*draws.T[:2], *normal_to_uniform(draws.T[2:])]:
        assert abs(np.sort(column) - np.arange(n) / n).max() < 2 / math.sqrt(n)  # Kolmogorov and Smirnov
    with_neighbours = np.hstack([draws, np.roll(draws, 1, axis=0)])
    assert abs(np.corrcoef(with_neighbours.T) - np.eye(8)).max() < 4.5 / math.sqrt(n)


def test_a_float_seed_is_refused(each):
    with pytest.raises(TypeError, match="must be integers"):
        each(lambda x: lc.Random(x).uniform(), [0.5])
