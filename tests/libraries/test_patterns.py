"""Patterns, compared with NumPy."""

import itertools
import operator
import re

import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang import patterns as P

RANDOM = np.random.default_rng(4)
EDGES = [0, 1, 2, 31, 32, 33, 255, 256, 257, 287, 288, 289, 1023, 1024, 1025]
LONG = [2047, 2049, 8191, 8192, 8193, 131_071, 131_072, 131_073, 8192 * 1024 + 1]


def numbers(*shape):
    return RANDOM.integers(-9, 10, shape).astype("f4")


def dot(xs, ys):
    return P.reduce(lambda a, b: a + b, 0.0, P.map(lambda pair: P.fst(pair) * P.snd(pair), P.zip(xs, ys)))


def product(a, b):
    return P.map(lambda row: P.map(lambda column: dot(row, column), P.transpose(b)), a)


def blur(image):
    padded = P.pad(1, 1, P.map(lambda row: P.pad(1, 1, row, "clamp"), image), "clamp")
    windows = P.map(P.transpose, P.slide(3, 1, P.map(lambda row: P.slide(3, 1, row), padded)))
    return P.map(
        lambda row: P.map(lambda window: P.reduce(operator.add, 0, P.join(window)) / 9, row), windows
    )


@pytest.fixture
def allocations(monkeypatch):
    """The length of each buffer that is made."""
    made, create = [], lc.Device._create

    def counted(device, element, shape, is_cleared):
        made.append(int(np.prod(shape)))
        return create(device, element, shape, is_cleared)

    monkeypatch.setattr(lc.Device, "_create", counted)
    return made


@pytest.mark.parametrize("source", ["literal", "buffer"])
def test_a_projection_of_a_zip_is_one_load_and_one_store(device, source):
    make = P.literal if source == "literal" else device.from_numpy
    program = P.map(P.fst, P.zip(make([5.0, 6.0, 7.0, 8.0]), make([1.0, 2.0, 3.0, 4.0])))
    out = P.evaluate(program, device)
    assert out.numpy().tolist() == [5, 6, 7, 8]
    text = P.bind(program, out).ir()
    assert (len(re.findall(r"= load ", text)), len(re.findall(r"^\s*store ", text, re.M))) == (1, 1)
    assert "@local" not in text and "loop" not in text


@pytest.mark.slow
def test_dot_product_matrix_product_and_blur_make_only_their_result(device, allocations):
    x, y, a, b, image = numbers(300), numbers(300), numbers(5, 7), numbers(7, 4), numbers(6, 9)
    on_device = [device.from_numpy(array) for array in (x, y, a, b, image)]
    assert P.evaluate(dot(*on_device[:2]), device) == x @ y
    allocations.clear()  # the first reduction makes the scratch space that all share
    assert P.evaluate(dot(*on_device[:2]), device) == x @ y
    assert np.array_equal(P.evaluate(product(*on_device[2:4]), device).numpy(), a @ b)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1, "edge"), (3, 3))
    assert np.allclose(P.evaluate(blur(on_device[4]), device).numpy(), windows.mean(axis=(2, 3)), atol=1e-6)
    assert allocations == [5 * 4, 6 * 9]


VIEWS = {
    "generate": (lambda v, m: P.generate(5, lambda i: i * i), lambda v, m: np.arange(5) ** 2),
    "nested literal": (
        lambda v, m: P.transpose([[1, 2, 3], [4, 5, 6]]),
        lambda v, m: [[1, 4], [2, 5], [3, 6]],
    ),
    "split": (lambda v, m: P.split(4, v), lambda v, m: v.reshape(3, 4)),
    "join": (lambda v, m: P.join(P.transpose(m)), lambda v, m: m.T.ravel()),
    "join of split": (lambda v, m: P.join(P.split(3, v)), lambda v, m: v),
    "slide": (lambda v, m: P.slide(4, 2, v), lambda v, m: [v[k : k + 4] for k in range(0, 9, 2)]),
    "four dimensions": (
        lambda v, m: P.split(1, P.split(2, P.split(3, v))),
        lambda v, m: v.reshape(2, 1, 2, 3),
    ),
    "rows of zeros": (lambda v, m: P.pad(1, 2, m, "zero"), lambda v, m: np.pad(m, ((1, 2), (0, 0)))),
    "row sums": (lambda v, m: P.map(lambda row: P.reduce(operator.add, 0, row), m), lambda v, m: m.sum(1)),
    "not associative": (
        lambda v, m: P.map(lambda row: P.reduce(lambda a, b: 2 * a - b, 1, row), m),
        lambda v, m: 16 - m @ [8, 4, 2, 1],
    ),
    "row scans": (
        lambda v, m: P.map(lambda row: P.scan(operator.add, 1, row), m),
        lambda v, m: m.cumsum(1) + 1,
    ),
    "indexed scans": (
        lambda v, m: P.transpose(P.map(lambda row: P.scan(operator.add, 0, row), m)),
        lambda v, m: m.cumsum(1).T,
    ),
    "map of scan": (lambda v, m: P.map(abs, P.scan(operator.add, 0, v)), lambda v, m: abs(v.cumsum())),
    "vectors": (lambda v, m: P.map(lambda x: lc.float2(x, 1), v), lambda v, m: np.stack([v, v * 0 + 1], 1)),
    "empty": (lambda v, m: P.map(abs, P.generate(0, lambda i: i)), lambda v, m: []),
    **{
        mode: (
            lambda v, m, mode=mode: P.pad(14, 3, v, mode),
            lambda v, m, mode=mode: np.pad(v, (14, 3), mode),
        )
        for mode in ("edge", "constant", "wrap", "reflect", "symmetric")
    },
}


@pytest.mark.parametrize(("program", "reference"), VIEWS.values(), ids=VIEWS)
def test_views(device, program, reference):
    v, m = numbers(12), numbers(3, 4)
    result = P.evaluate(program(device.from_numpy(v), device.from_numpy(m)), device)
    assert np.array_equal(result.numpy(), reference(v, m))


def test_tuples_give_a_buffer_each(device):
    v, m = numbers(3), numbers(3, 2)
    first, (rows, doubled) = P.evaluate(
        P.map(lambda t: (t[0], (t[1], t[0] * 2)), P.zip(device.from_numpy(v), device.from_numpy(m))), device
    )
    assert all(map(np.array_equal, (first, rows, doubled), (v, m, v * 2)))


def compose(f, g):
    """Of maps x -> a * x + b. It is associative, but does not commute."""
    return f[0] * g[0], f[1] * g[0] + g[1]


def check_folds(device, length):
    values = RANDOM.integers(0, 1 << 32, length, np.uint32)
    buffer = device.from_numpy(values)
    assert P.evaluate(P.reduce(lambda a, b: a + b, 7, buffer), device) == (int(values.sum()) + 7) % (1 << 32)
    assert np.array_equal(P.evaluate(P.scan(operator.add, 7, buffer), device), values.cumsum(dtype="u4") + 7)
    maps = P.map(lambda b: (lc.u32(3), b), buffer)
    powers = np.cumprod(np.full(length + 1, 3, "u4"), dtype="u4") * np.uint32(pow(3, -1, 1 << 32))
    offset = (values * powers[:length][::-1]).sum(dtype="u4")
    assert P.evaluate(P.reduce(compose, (1, 0), maps), device) == (powers[length], offset)
    scales, offsets = P.evaluate(P.scan(compose, (1, 0), maps), device)
    assert np.array_equal(scales, powers[1:])
    assert np.array_equal(offsets.numpy()[1:], offsets.numpy()[:-1] * np.uint32(3) + values[1:])
    assert not length or offsets[-1] == offset


@pytest.mark.slow
def test_folds_of_every_awkward_length(compiled_device):
    for length in EDGES + LONG:
        check_folds(compiled_device, length)


@pytest.mark.parametrize("length", [0, 1, 33])
def test_folds_have_no_races(length):
    check_folds(lc.Device("python"), length)


def test_warps_hand_over_their_totals_without_a_race():
    device = lc.Device("python")
    assert P.evaluate(P.reduce(operator.add, 0, P.generate(1025, abs)), device) == 512 * 1025


def test_a_fold_of_compounds(device):
    points = numbers(70, 3)
    buffer = device.from_numpy(points, lc.float3)
    assert list(P.evaluate(P.reduce(lc.max, lc.float3(-99), buffer), device)) == list(points.max(0))
    assert np.array_equal(
        P.evaluate(P.scan(lambda a, b: a + b, lc.float3(), buffer), device), points.cumsum(0)
    )


def test_patterns_are_loops_inside_a_kernel(device):
    @lc.func
    def energy(row):
        return dot(row, row)

    @lc.kernel
    def rows(m, out):
        i = lc.dispatch_id().x
        sums = P.scan(operator.add, 0, P.pad(0, 1, m[i, 1:], "wrap"))
        out[i] = energy(m[i]) + sums[-1] + len(sums)
        for total in sums:
            out[i] += total

    m, out = numbers(5, 40), device.create_buffer(lc.f32, 5)
    device.run(rows(device.from_numpy(m), out).dispatch(5))
    sums = np.pad(m[:, 1:], ((0, 0), (0, 1)), "wrap").cumsum(1)
    assert np.array_equal(out, (m * m).sum(1) + sums[:, -1] + 40 + sums.sum(1))


MISMATCHES = {
    "zip": (lambda new: P.zip(new(4), new(5)), "4 and 5"),
    "split": (lambda new: P.split(4, new(10)), "10 .* 4"),
    "slide": (lambda new: P.slide(3, 2, new(8)), "8 .* 3 .* 2"),
    "inner": (lambda new: product(new((2, 30)), new((40, 2))), "30 and 40"),
    "reduction": (lambda new: dot(new(100), new(99)), "100 and 99"),
    "ragged": (lambda new: P.generate(3, lambda i: P.generate(i, abs)), "no shape"),
}


@pytest.mark.parametrize(("program", "sizes"), MISMATCHES.values(), ids=MISMATCHES)
def test_sizes_that_differ_are_refused_before_anything_runs(device, monkeypatch, program, sizes):
    monkeypatch.setattr(lc.Stream, "submit", None)
    with pytest.raises(ValueError, match=sizes):
        P.evaluate(program(lambda shape: device.create_buffer(lc.f32, shape)), device)


def test_sizes_are_checked_at_every_call_without_recompiling(device, capsys):
    def traced(x):
        lc.comptime(print("compiled"))
        return x

    def run(rows, inner, other):
        a, b = numbers(rows, inner), numbers(other, 2)
        program = product(P.map(traced, device.from_numpy(a)), device.from_numpy(b))
        assert np.array_equal(P.evaluate(program, device), a @ b)

    run(5, 40, 40)
    capsys.readouterr()
    run(6, 50, 50)
    assert device.name == "python" or not capsys.readouterr().out
    with pytest.raises(ValueError, match="50 and 51"):
        run(6, 50, 51)


def test_out(device):
    v = numbers(40)
    buffer, wider = device.from_numpy(v), device.create_buffer(lc.f64, 40)
    assert P.evaluate(P.map(abs, buffer), device, out=buffer) is buffer
    P.evaluate(P.map(lambda w: w[0] + w[1], P.slide(2, 1, P.pad(1, 0, buffer, "wrap"))), device, out=buffer)
    expected = abs(v) + np.roll(abs(v), 1)
    P.evaluate(P.scan(operator.add, 0, buffer), device, out=wider)
    P.evaluate(P.scan(operator.add, 0, buffer), device, out=buffer)
    assert np.array_equal(buffer, expected.cumsum()) and np.array_equal(wider, buffer)
    with pytest.raises(ValueError, match=r"\(39,\).*\(40,\)"):
        P.evaluate(P.map(abs, buffer), device, out=wider[1:])


def test_a_fault_in_a_reduction_leaves_the_next_one_right(compiled_device):
    values = np.ones(5000, "i4")
    values[4000] = 0

    def total():
        inverses = P.map(lambda x: 2 // x, compiled_device.from_numpy(values))
        return P.evaluate(P.reduce(operator.add, 0, inverses), compiled_device)

    with pytest.raises(ZeroDivisionError):
        total()
    values[4000] = 1
    assert total() == 10_000


NOT_ASSOCIATIVE = {
    "squares": (lambda total, x: total + x * x, 0, "i8"),
    "magnitudes": (lambda a, b: max(a, -b), 0, "i8"),
    "a hash": (lambda h, x: (h * 31 + x) % 1009, 7, "i8"),
    "a moving average": (lambda mean, x: 0.9 * mean + 0.1 * x, 0.0, "f8"),
    "only for large totals": (lambda total, x: total + (x if x < 20 else 0), 0, "i8"),
    "a guess divides by zero": (lambda a, x: 1 + (a + x) % 5 + 100 // a, 1, "i8"),
    "a fraction to start with": (lambda a, x: int(a * 2) % 1000 + x, 0.5, "i8"),
}


@pytest.mark.parametrize("name", NOT_ASSOCIATIVE)
@pytest.mark.slow
def test_a_function_that_is_not_associative_folds_in_order(compiled_device, name):
    function, initial, dtype = NOT_ASSOCIATIVE[name]
    for length in (5, 3000):
        values = np.random.default_rng(0).integers(-9, 9, length).astype(dtype)
        wanted = list(itertools.accumulate(values.tolist(), function, initial=initial))[1:]
        buffer = compiled_device.from_numpy(values)
        found = P.evaluate(P.reduce(function, initial, buffer), compiled_device)
        assert float(found) == pytest.approx(wanted[-1], rel=1e-12)
        P.evaluate(P.scan(function, initial, buffer), compiled_device, out=buffer)
        np.testing.assert_allclose(buffer.numpy(), wanted, rtol=1e-12, atol=1e-12)


def test_a_fold_whose_result_is_of_another_type_than_its_elements(device):
    moments = P.reduce(
        lambda m, x: m + lc.double2(x, x * x), lc.double2(), device.from_numpy(np.arange(1100.0))
    )
    assert list(P.evaluate(moments, device)) == [sum(range(1100)), sum(x * x for x in range(1100))]


def test_an_associative_function_stays_parallel(launches):
    cpu, values = lc.Device("cpu"), np.random.default_rng(0).normal(size=50_000).astype("f4")
    maps = P.map(lambda x: (lc.f32(0.99), x), values)
    _, found = P.evaluate(P.reduce(compose, (1, 0), maps), cpu)
    assert float(found) == pytest.approx(np.polyval(values.astype("f8"), float(np.float32(0.99))), abs=1e-3)
    assert [size for size, _, _ in launches] == [48, 1, 49]  # and no pass in order after those
    launches.clear()
    P.evaluate(P.reduce(lambda a, b: (a[0] + b[0], lc.max(a[1], b[1])), (0, 0), P.zip(values, values)), cpu)
    assert len(launches) == 1


def test_mistakes_with_reductions():
    device, x = lc.Device("cpu"), numbers(6)
    with pytest.raises(TypeError, match="no value until"):
        bool(P.reduce(max, 0, x))
    with pytest.raises(TypeError, match="map the elements to that type first"):
        P.evaluate(P.reduce(lambda total, pair: total + pair[0], 0.0, P.zip(x, x)), device)
    with pytest.raises(RuntimeError, match="a kernel cannot call it"):
        lc.kernel(lambda x: P.evaluate(x, device))(x)


def test_an_error_shows_no_line_of_the_library():
    with pytest.raises(ValueError, match="does not divide") as caught:
        P.evaluate(P.split(4, numbers(6)), lc.Device("cpu"))
    assert "File" not in str(caught.value)
