"""What the WGSL back end makes up for. These tests run with `LUISA_TEST_DEVICE=vulkan`."""

import math
import struct
import sys
from fractions import Fraction

import numpy as np
import pytest

import luisa_lang as lc
from lowering.backends.interface import DeviceUnavailable
from luisa_lang.runtime.devices.webgpu import adapters, trial
from tests.conftest import CHOSEN
from tests.support.gpus import METALS_FEATURES, restricted_device

pytestmark = pytest.mark.usefixtures("vulkan")

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 2.0**52 + 1, 2.0**63, -(2.0**63), 2.0**64]
SPECIAL += [math.inf, -math.inf]
SPECIAL += [math.nan, 5e-324, 2.2250738585072014e-308, 1.7976931348623157e308, 1 + 2.0**-52, 2.0**-149 * 1.5]


@pytest.fixture(params=["vulkan"])
def vulkan(request):
    if request.param != CHOSEN:
        pytest.skip("needs LUISA_TEST_DEVICE=vulkan")
    return lc.Device(request.param)


def each(device, function, *columns, out=None):
    @lc.kernel
    def apply(results, sources):
        i = lc.dispatch_id().x
        results[i] = function(*[source[i] for source in sources])

    results = device.from_numpy(np.zeros(len(columns[0]), out or columns[0].dtype))
    device.run(apply(results, [*map(device.from_numpy, columns)]).dispatch(len(results)))
    return results.numpy()


def assert_same_bits(found, expected):
    assert np.array_equal(found, expected, equal_nan=found.dtype.kind == "f")
    assert (np.signbit(found) == np.signbit(expected))[expected == 0].all()


def doubles(count):
    """All pairs of special numbers, any bits, and pairs that nearly cancel."""
    rng, (a, b) = np.random.default_rng(0), np.meshgrid(SPECIAL, SPECIAL)
    near = rng.normal(size=count) * 2.0 ** rng.choice([0, 30, -1060, -530], count)
    other = -near * (1 + rng.normal(size=count) * 2.0 ** -rng.integers(0, 55, count))
    wild = rng.integers(0, 1 << 64, (2, count), np.uint64).view(float)
    return np.hstack([[a.ravel(), b.ravel()], wild, [near, other]])


IN_SOFTWARE = {
    "add": (lambda a, b: a + b, np.add),
    "subtract": (lambda a, b: a - b, np.subtract),
    "multiply": (lambda a, b: a * b, np.multiply),
    "divide": (lambda a, b: a / b, np.divide),
    "sqrt": (lambda a, b: lc.sqrt(a), lambda a, b: np.sqrt(a)),
    "floor": (lambda a, b: lc.floor(a), lambda a, b: np.floor(a)),
    "ceil": (lambda a, b: lc.ceil(a), lambda a, b: np.ceil(a)),
    "trunc": (lambda a, b: lc.trunc(a), lambda a, b: np.trunc(a)),
    "round": (lambda a, b: lc.round(a), lambda a, b: np.rint(a)),
    "fmod": (lambda a, b: np.fmod(a, b), np.fmod),
    "compare": (lambda a, b: (a < b) * 1.0 + (a <= b) * 2.0 + (a != b) * 4.0,) * 2,
    "through f32": (lambda a, b: lc.f32(a), lambda a, b: a.astype("f4").astype("f8")),
    "from i64": (lambda a, b: lc.bitcast(lc.i64, a), lambda a, b: a.view("i8").astype("f8")),
}


@pytest.mark.parametrize(("function", "exact"), IN_SOFTWARE.values(), ids=IN_SOFTWARE)
def test_an_emulated_f64_has_the_very_bits(function, exact):
    a, b = doubles(3000)
    with np.errstate(all="ignore"):
        assert_same_bits(each(restricted_device(METALS_FEATURES), function, a, b), exact(a, b))


@pytest.mark.parametrize("type", [lc.i64, lc.u64, lc.i32, lc.u8])
def test_an_emulated_f64_saturates(type):
    a = doubles(300)[0]
    assert each(restricted_device(METALS_FEATURES), type, a, out=type.dtype).tolist() == [*map(type, a)]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_an_emulated_fma_rounds_once(dtype):
    with np.errstate(all="ignore"):
        a, b = doubles(1000).astype(dtype)
        c = np.where(np.arange(len(a)) % 3, -a * b, np.roll(a, 7))
    expected = [lc.fma(*map(lc.f32 if dtype == "f4" else lc.f64, row)) for row in zip(a, b, c)]
    found = each(restricted_device(METALS_FEATURES, fuses=False), lc.fma, a, b, c)
    assert_same_bits(found, np.array(expected, dtype))


@pytest.mark.parametrize("fuses", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_division_and_roots_are_corrected(dtype, fuses):
    device, rng = restricted_device(rounds_exactly=False, fuses=fuses), np.random.default_rng(1)
    most = np.finfo(dtype).maxexp - 3
    exponents = rng.integers(-most, most, (2, 20_000))
    exponents = exponents[:, exponents[0] - exponents[1] > -most]  # a subnormal quotient is rounded twice
    a, b = (rng.uniform(1, 2, exponents.shape) * 2.0**exponents).astype(dtype)
    a[:6], b[:6] = [0, 1, math.inf, 6, math.nan, 3e38], [3, 0, 2, 3, 1, 3e38]
    with np.errstate(all="ignore"):
        assert_same_bits(each(device, lambda a, b: a / b, a, b), a / b)
    assert_same_bits(each(device, lc.sqrt, a), np.sqrt(a))


ON_SUBNORMALS = {name: IN_SOFTWARE[name] for name in IN_SOFTWARE if name not in ("fmod", "from i64")}


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("function", "exact"), ON_SUBNORMALS.values(), ids=ON_SUBNORMALS)
def test_subnormal_numbers_keep_their_values(vulkan, function, exact, dtype):
    rng, info = np.random.default_rng(5), np.finfo(dtype)
    special = [0, -0.0, info.smallest_subnormal, -info.tiny / 3, info.tiny, -3, info.max, math.inf, math.nan]
    exponents = rng.choice([info.minexp, info.minexp // 2, 0, info.maxexp - 30], (2, 2000))
    others = rng.normal(size=(2, 2000)) * 2.0 ** (exponents + rng.integers(-24, 24, (2, 2000)))
    a, b = np.hstack([np.reshape(np.meshgrid(special, special), (2, -1)), others]).astype(dtype)
    with np.errstate(all="ignore"):
        found, expected = each(vulkan, function, a, b), exact(a, b).astype(dtype)
    if exact in (np.multiply, np.divide):  # they are rounded twice there
        is_small = (abs(expected) <= info.tiny) & (expected != 0)
        assert (abs(found[is_small] - expected[is_small]) <= info.smallest_subnormal).all()
        found, expected = found[~is_small], expected[~is_small]
    assert_same_bits(found, expected)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_subnormal_number_in_the_middle_of_a_formula(vulkan, dtype):
    def formula(a, b, c):
        return abs(a / c - b / c) * c / b

    rng, half = np.random.default_rng(6), np.finfo(dtype).maxexp // 2
    a, b, c = (2.0 ** (rng.choice([-half, 0, half], (3, 4000)) + rng.integers(-8, 8, (3, 4000)))).astype(
        dtype
    )
    with np.errstate(all="ignore"):
        assert ((a / c > 0) & (a / c < np.finfo(dtype).tiny)).any()
        assert_same_bits(each(vulkan, formula, a, b, c), formula(a, b, c))


@pytest.mark.parametrize("name", ["trunc", "floor", "ceil", "round"])
def test_whole_numbers_of_every_size(vulkan, name):
    sizes = np.add.outer(2.0 ** np.arange(-2, 55), [-1.5, -0.5, -0.25, 0, 0.25, 0.5, 1.5]).ravel()
    x = np.hstack([sizes, -sizes])
    assert_same_bits(each(vulkan, getattr(lc, name), x), getattr(np, name)(x))


def test_a_subnormal_factor_counts_in_a_fused_sum(vulkan):
    tiny, large = np.array([1e-40], "f4"), np.array([2.0**100], "f4")
    assert_same_bits(each(vulkan, lambda a, b: a * b + 1e-10, tiny, large), tiny * large + np.float32(1e-10))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x - x,
        lambda x: x + -x,
        lambda x: -x + x,
        lambda x: (x + 1) - (x + 1),
        lambda x: x * x - x * x,
        lambda x: (x * 3) / (x * 3),
    ],
)
def test_infinities_do_not_cancel(function, dtype):
    # The tests for subnormal numbers would hide the terms from the driver.
    device = restricted_device(keeps_subnormal_f32=True, keeps_subnormal_f64=True)
    assert np.isnan(each(device, function, np.array([math.inf], dtype))).all()


def test_sums_are_not_regrouped(vulkan):
    x = np.array([1.5, math.inf], "f4")
    assert_same_bits(each(vulkan, lambda x: (x + 1e10) - 1e10 + x * 0, x), np.array([0, math.nan], "f4"))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_driver_does_not_see_a_constant_divisor_of_zero(vulkan, dtype):
    assert each(vulkan, lambda x: x / 0, np.array([2, -2], dtype)).tolist() == [math.inf, -math.inf]


def test_cpython_sees_the_arrays_when_it_takes_over(vulkan, planned):
    @lc.jit
    def product(a):
        total = 1
        for i in lc.prange(len(a)):
            total *= int(a[i])
        return total

    for values in ([5, 8, 0], [2**32, 11, -(2**62)], [2, 10, 7, 2**62, 3]):
        assert product(vulkan.from_numpy(np.array(values))) == math.prod(values)


def test_a_loop_that_makes_arrays_is_left_to_the_host(vulkan, planned):
    @lc.jit
    def differences(a, b):
        for i in lc.prange(len(a)):
            a[i, 1:] -= b[i, :-1] + 1  # they overlap, so this takes a copy

    buffer = vulkan.from_numpy(expected := np.arange(54).reshape(9, 6) ** 2)
    with pytest.warns(lc.KernelWarning, match="runs serially.*cannot make an array"):
        differences(buffer, buffer)
    differences.py_func(expected, expected)
    assert np.array_equal(buffer.numpy(), expected)


def test_host_code_hands_over_whether_an_index_is_negative(vulkan, planned):
    @lc.jit
    def negate(a):
        for i in range(len(a)):
            first = a[i, 0]
            for k in range(a.shape[1]):
                a[i, k] -= 2 * a[i, k]
            a[i, 1:] = a[i, :0:-1] + first

    buffer = vulkan.from_numpy(expected := np.arange(54).reshape(9, 6))
    negate(buffer)
    negate.py_func(expected)
    assert np.array_equal(buffer.numpy(), expected)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "function", ["sin", "cos", "tan", "sinh", "cosh", "asinh", "acosh", "gamma", "lgamma"]
)
def test_math_without_a_c_library(vulkan, function, dtype):
    rng, info = np.random.default_rng(2), np.finfo(dtype)
    edge = math.log(info.max) + 0.5
    x = np.hstack([2.0 ** rng.uniform(-9, info.maxexp - 1, 300), rng.uniform(-33, 33, 300), edge, 5, 170.5])
    x = (x * rng.choice([-1, 1], len(x))).astype(dtype)

    def exact(x):
        try:
            return getattr(math, function)(x)
        except (OverflowError, ValueError):
            return math.nan

    with np.errstate(over="ignore"):
        expected = np.array([*map(exact, x.tolist())]).astype(dtype)
    if not hasattr(lc, function):  # that of `math` raises, as in CPython
        x, expected = x[np.isfinite(expected)], expected[np.isfinite(expected)]
    found, is_usual = each(vulkan, getattr(lc, function, getattr(math, function)), x), np.isfinite(expected)
    is_usual &= abs(expected) > info.tiny
    floor = 8 * info.eps * (function == "lgamma")  # near its zeros
    np.testing.assert_allclose(found[is_usual], expected[is_usual], 16 * info.eps, floor)
    assert not np.isfinite(found[~np.isfinite(expected)]).any()


def test_hypot_and_fmod_of_extreme_numbers(vulkan):
    a, b = np.array([[1e300, 3e-300, 1e308, math.inf, 7e22], [2e300, 4e-300, 3.0, math.nan, 0.1]])
    np.testing.assert_allclose(each(vulkan, np.hypot, a, b), np.hypot(a, b), 1e-15)
    assert each(vulkan, np.fmod, a[[2, 4]], b[[2, 4]]).tolist() == [float(Fraction(1e308) % 3), 7e22 % 0.1]


@pytest.mark.parametrize("features", [None, METALS_FEATURES], ids=["all features", "Metal's"])
def test_atomics_of_each_width_in_one_array(features):
    @lc.struct
    class Totals:
        wide: lc.i64
        double: lc.f64
        single: lc.f32
        short: lc.i16
        flag: lc.u8

    @lc.kernel
    def add(totals):
        i = lc.dispatch_id().x
        totals[i % 2].wide += lc.i64(i) << 32
        totals[i % 2].double += 0.5
        totals[i % 2].short += 1
        lc.atomic_min(totals[i % 2], "single", -lc.f32(i))

    device = restricted_device(features)
    totals = device.create_buffer(Totals, 2)
    device.run(add(totals).dispatch(2000))
    assert totals.numpy().tolist() == [
        (999_000 << 32, 500, -1998, 1000, 0),
        (1_000_000 << 32, 500, -1999, 1000, 0),
    ]


def test_arrays_larger_than_a_binding_and_more_than_a_shader_has():
    @lc.kernel
    def mark(terms):
        for k, term in enumerate(terms):
            term[-1] = k

    limits = {"max-storage-buffer-binding-size": 1 << 17, "max-storage-buffers-per-shader-stage": 16}
    device, rng = (
        restricted_device(limits=limits | {"max-compute-workgroups-per-dimension": 64}),
        np.random.default_rng(3),
    )
    values = [rng.integers(0, 99, size) for size in [72001, *range(3, 23)]]
    terms, small = [*map(device.from_numpy, values)], device.create_buffer(lc.u8, 72004)

    @lc.kernel
    def gather(total, small, terms):
        i = lc.dispatch_id().x
        total[i], small[i] = sum(term[i % len(term)] for term in terms), i % 251

    total = device.create_buffer(lc.i32, 72001)
    device.run(gather(total[::-1], small[3:], terms).dispatch(72001), mark(terms).dispatch(1))
    assert np.array_equal(total.numpy()[::-1], sum(x[np.arange(72001) % len(x)] for x in values))
    assert np.array_equal(small[3:].numpy(), np.arange(72001) % 251)
    assert [term.numpy().tolist() for term in terms] == [[*x[:-1], k] for k, x in enumerate(values)]
    huge = device.create_buffer(lc.i64, 1 << 18)
    with pytest.raises(MemoryError, match="give it slices"):
        device.run(mark([huge]).dispatch(1))
    device.run(mark([terms[1], huge[-9:]]).dispatch(1))
    assert huge[-1] == 1


def test_a_driver_that_cuts_loops_short_is_refused(monkeypatch):
    shader = trial._shader
    monkeypatch.setattr(trial, "_shader", lambda *args: shader(*args).replace("left > 0u", "left > 4465u"))
    with pytest.raises(DeviceUnavailable, match=r"ends long loops early.*newer"):
        restricted_device()


def test_what_is_missing_is_named(monkeypatch):
    with pytest.raises(DeviceUnavailable, match="no 64-bit integers"):
        restricted_device(set())
    with pytest.raises(DeviceUnavailable, match='no "vulkan:99"'):
        lc.Device("vulkan:99")
    monkeypatch.setitem(sys.modules, "wgpu", None)
    with pytest.raises(DeviceUnavailable, match=r"pip install 'luisa-lang\[wgpu\]'"):
        adapters.find.__wrapped__("vulkan")


def test_the_best_gpu_is_not_the_default(vulkan):
    assert lc.Device().name in ("cpu", "cuda")
    assert lc.Device("gpu").name in (lc.Device().name.replace("cpu", "vulkan"), "metal")


def test_a_kernel_that_waits_is_refused_at_its_line(vulkan):
    @lc.kernel
    def meet(out):
        lc.sync_grid()

    with pytest.raises(lc.CompileError, match=r"(?s)cannot wait.*lc\.sync_grid\(\).*second one"):
        vulkan.run(meet(vulkan.create_buffer(lc.i32, 1)).dispatch(1))


def test_dropped_buffers_are_freed_though_a_kernel_has_used_them(vulkan):
    @lc.kernel
    def touch(a):
        a[0] = 1

    before = len(vulkan.space._allocations)
    for _ in range(50):
        vulkan.run(touch(vulkan.create_buffer(lc.i32, 1000)).dispatch(1))
    assert len(vulkan.space._allocations) < before + 5


def test_a_buffer_leaves_only_as_a_copy(vulkan):
    buffer = vulkan.from_numpy(np.arange(3))
    assert np.from_dlpack(buffer, device="cpu").tolist() == np.asarray(buffer).tolist() == [0, 1, 2]
    assert not hasattr(buffer, "__cuda_array_interface__")
    with pytest.raises(BufferError, match=r"cannot be shared.*numpy"):
        buffer.__dlpack__()


@pytest.mark.parametrize("stores_components", [False, True])
def test_aligned_accesses_take_sixteen_bytes(stores_components):
    @lc.kernel
    def mix(source, target, order):
        i = lc.dispatch_id().x
        target[i] = source[i].wzyx + source[order[i]][i % 4]
        if i % 2:
            target[i][i % 3] = 0

    device, rows = restricted_device(stores_components=stores_components), np.arange(400.0).reshape(100, 4)
    order, target = np.arange(100)[::-1].copy(), device.create_buffer(lc.float4, 100)
    command = mix(device.from_numpy(rows, lc.float4), target, device.from_numpy(order)).dispatch(100)
    device.run(command)
    expected, odd = rows[:, ::-1] + rows[order, np.arange(100) % 4, None], np.arange(1, 100, 2)
    expected[odd, odd % 3] = 0
    assert np.array_equal(target.numpy(), expected)
    text = command.code(device.space.gpu.backend).assembly()
    assert text.count(": array<vec4<u32>>") == 1 + stores_components == 1 + text.count("] = vec4(")


# Export


def run_exported(gpu, text, name, *contents):
    device = gpu.device
    pipeline = device.create_compute_pipeline(
        layout="auto", compute={"module": device.create_shader_module(code=text), "entry_point": name}
    )
    buffers = [
        device.create_buffer_with_data(data=data, usage="UNIFORM|STORAGE|COPY_SRC") for data in contents
    ]
    gpu.queue.launch(pipeline, gpu.bind(pipeline.get_bind_group_layout(0), buffers), (1, 1, 1))
    return [gpu.read(buffer, 0, buffer.size) for buffer in buffers]


def test_exported_kernels_run_and_report_faults(vulkan):
    @lc.kernel
    def scale(out, x, factor):
        i = lc.dispatch_id().x
        out[i] = lc.exp(x[i]) * factor

    x, compiler = np.arange(4, dtype="f4"), lc.Compiler("wgsl")
    compiler.compile(scale, (x, x, 2.0))
    compiler.compile(scale, (x.astype("f8"), x, lc.i32(2)), name="other")
    text = compiler.output()
    assert "8 bytes for each of ['out.shape[0]: i32', 'x.shape[0]: i32', 'factor: f64', 'size_x: i32'" in text

    def run(size):
        words = struct.pack("qqdqqq", 4, 4, 0.5, size, 1, 1)
        return run_exported(vulkan.space.gpu, text, "scale", bytes(4), words, bytes(1 << 15), bytes(16), x)

    _, _, fault, out, _ = run(4)
    assert not any(fault) and np.allclose(np.frombuffer(out, "f4"), np.exp(x) / 2)
    assert np.frombuffer(run(5)[2], "i8")[[0, 3]].tolist() == [1, 4]


def test_an_exported_function_is_called_from_other_code(vulkan):
    def moved(v, k):
        v.y += k
        return lc.length(v)

    compiler = lc.Compiler("wgsl")
    compiler.compile(moved, (lc.float2(), lc.f32()))
    caller = """
        @group(0) @binding(1) var<storage, read_write> out: vec2<f32>;
        @compute @workgroup_size(1) fn main() {
            var v = array(bitcast<u32>(3.0f), bitcast<u32>(1.5f));
            out = vec2(moved(&v, 2.5), bitcast<f32>(v[1]));
        }
    """
    _, out = run_exported(vulkan.space.gpu, compiler.output() + caller, "main", bytes(4), bytes(8))
    assert struct.unpack("ff", out) == (5, 4)


def test_what_wgsl_cannot_say_is_refused():
    compiler = lc.Compiler("wgsl")
    with pytest.raises(lc.CompileError, match="Export a kernel that calls it"):
        compiler.compile(lambda a: a[0], (np.zeros(1),), name="first")
    for name in ("loop", "zero", "u32"):
        with pytest.raises(lc.CompileError, match="another meaning in WGSL"):
            compiler.compile(lambda x: x * x + 1, (lc.f32(),), name=name)
