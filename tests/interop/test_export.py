"""Exported code is built, run, and compared with CPython."""

import copy
import functools
import itertools
import math
import shutil

import numpy as np
import pytest

import luisa_lang as lc
from lowering.backends.cpp.body import STATEMENTS
from lowering.backends.cpp.expressions import RULES
from lowering.ir import ops
from lowering.passes.expand import FORMULAS
from tests.support.cpp_runner import call, run_dispatch
from tests.support.edge_values import FLOATS, INTEGERS, edges

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")


def agrees(kernel, args, size, **tolerance):
    """The export leaves the arrays as the "python" device does."""
    expected = copy.deepcopy(args)
    lc.Device("python").run(kernel(*expected).dispatch(size))
    run_dispatch(kernel, args, size)
    for found, wanted in zip(args, expected, strict=True):
        if tolerance:
            np.testing.assert_allclose(found, wanted, **tolerance)
        elif isinstance(found, np.ndarray):
            np.testing.assert_array_equal(found, wanted)
            if found.dtype.kind == "f":
                assert np.array_equal(np.signbit(found[found == 0]), np.signbit(wanted[wanted == 0]))


def table(function, values, count, dtype, **tolerance):
    """Compare the `count` results of `function` for every pair of the values."""

    @lc.kernel
    def pairs(out, values):
        x, y, _ = lc.dispatch_id()
        for column, result in enumerate(function(values[x], values[y])):
            out[y, x, column] = result

    size = len(values)
    agrees(pairs, (np.zeros((size, size, count), dtype), values), (size, size), **tolerance)


def test_every_operation_has_a_rule():
    # The first pass drops notes, and kernels whose threads cooperate or wait are refused.
    exported = {op for op in ops.ALL.values() if op.effect is not ops.Effect.CONVERGENT} - {
        ops.NOTE,
        ops.PAUSE,
    }
    exported -= {ops.TIMES, ops.STAND_IN, ops.CAST, ops.EXACT, ops.INEXACT_IF}  # gone before any back end
    exported -= {*FORMULAS, *ops.HINTS}  # expanded; only in loops and fields
    exported -= {ops.PARALLEL, ops.MAY_ALIAS}  # only in loops that are launched
    assert RULES.keys() | STATEMENTS.keys() == exported


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.slow
def test_integers(dtype):
    info = np.iinfo(dtype)

    def results(a, b):
        count = lc.max(b, 0)
        return (
            *(a + b, a - b, a * b, -a, abs(a), ~a, a & b, a | b, a ^ b, a << count, a >> count, a**count),
            *(a // b if b != 0 else 0, a % b if b != 0 else 0, lc.min(a, b), lc.max(a, b)),
            *(lc.clz(a), lc.ctz(a), lc.popcount(a), a == b, a != b, a < b, a <= b, a == a, a < a),
            *(a + info.max, a ^ info.min, a == info.min, (a < b) & (a != 0), (a < b) ^ (a != 0), not a),
        )

    table(results, edges(dtype), 31, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_float_operations(dtype):
    def results(a, b):
        return (
            *(a + b, a - b, a * b, a / b, a // b, a % b, -a, abs(a), min(a, b), max(a, b), lc.sqrt(a)),
            *(lc.min(a, b), lc.max(a, b), lc.floor(a), lc.ceil(a), lc.trunc(a), lc.round(a)),
            *(
                lc.copysign(a, b),
                a == b,
                a != b,
                a < b,
                a <= b,
                a - math.inf,
                a * -0.0,
                a + 0.1,
                a * math.nan,
            ),
        )

    table(results, edges(dtype), 26, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_math_functions(dtype):
    names = "exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh atanh"
    unary = [getattr(math, name) for name in f"{names} cbrt erf erfc gamma lgamma".split()]

    def results(a, b):
        binary = (math.pow(a, b), math.atan2(a, b), math.hypot(a, b), math.fmod(a, b), lc.fma(a, b, a))
        return (*[function(a) for function in unary], *binary, math.acosh(a + 1), lc.rsqrt(a))

    values = np.array([0.1, 0.35, 0.8], dtype)
    table(results, values, len(unary) + 7, dtype, rtol=16 * np.finfo(dtype).eps)


def test_conversions_between_all_types():
    @lc.kernel
    def convert(sources, targets, bits):
        i = lc.dispatch_id().x
        for row, source in enumerate(sources):
            for target in targets:
                target[row, i] = source[i]
        bits[i] = lc.bitcast(lc.u64, sources[-2][i])

    kinds = [*INTEGERS, *FLOATS, "?"]
    size = len(edges("f4"))
    sources = [np.resize(np.array([False, True]) if kind == "?" else edges(kind), size) for kind in kinds]
    found, wanted = ([[np.zeros((len(kinds), size), k) for k in kinds], np.zeros(size, "u8")] for _ in "ab")
    run_dispatch(convert, (sources, *found), size)
    lc.Device("python").run(convert(sources, *wanted).dispatch(size))
    np.testing.assert_equal(found, wanted)


@lc.func
def search(n, limit):
    a, b = 0, 1
    for i in range(n):
        a, b = b, a
        if i % 3 == 0:
            continue
        j = 0
        while j < i:
            j += 1
            if i * j > limit:
                return -i, a
            if j == 4 or (j > 1 and i % j == 0):
                break
        else:
            b += i
    return a, b


def test_control_flow():
    def results(n, limit):
        stack = [0] * 40
        for i in range(n):
            stack[i] = i * limit
        first = -1
        for k in (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37):
            if n % k == 0:
                first = k
                break
        return *search(n, limit), *search(limit, n), stack[n // 2], first

    table(results, np.array([0, 1, 2, 7, 12, 29, 37], "i4"), 6, "i8")


@lc.struct
class Body:
    alive: lc.bool
    position: lc.double3
    frame: lc.float2x2
    history: lc.Array[lc.short2, 3]
    tag: lc.u8

    @lc.func
    def push(self, offset):
        self.position += offset
        self.history[self.tag % 3] = lc.short2(self.tag, -1)
        self.tag += 1
        return self.frame * self.frame


def test_structs_in_arrays_and_as_arguments():
    @lc.kernel
    def update(bodies, model):
        i = lc.dispatch_id().x
        local = lc.copy(model)
        local.tag = i
        local.frame = local.push(lc.double3(i))
        bodies[i] = local
        bodies[i].frame = bodies[i].push(model.position)

    model = Body(True, lc.double3(1, 2, 3), lc.float2x2(1, 2, 3, 4))
    found, wanted = (lc.Device("cpu").create_buffer(Body, 5) for _ in range(2))
    run_dispatch(update, (found, model), 5)
    lc.Device("python").run(update(wanted, model).dispatch(5))
    assert np.array_equal(found.numpy(), wanted.numpy()) and found.numpy()["tag"].tolist() == [2, 3, 4, 5, 6]


def test_writes_to_a_compound_reach_the_caller():
    found = Body(frame=lc.float2x2(1, 2, 3, 4), tag=4)
    wanted = lc.copy(found)
    (result,) = call(Body.push, found, lc.f64(2))
    assert result.view("f4").tolist() == np.asarray(wanted.push(lc.f64(2))).T.ravel().tolist()
    assert found == wanted and found.tag == 5


@pytest.mark.parametrize("decorate", [lc.func, lc.trace, lambda function: function])
def test_two_pointers_may_be_equal(decorate):
    @decorate
    def bump(a, b):
        before = b.x
        a.x += 1
        return b.x - before

    v = lc.int2(5, 6)
    assert call(bump, v, v) == 1
    assert v.x == 6


def test_tuple_results_and_pytree_arguments():
    def mix(options, scale, mode):
        total = options["a"] * scale if mode == "scale" else options["a"]
        return total, (options["v"][1].yx, total > 1), 7

    results = call(mix, {"a": lc.i16(3), "v": [None, lc.float2(1, 2)]}, 5, "scale")
    types = ["i2", "f4", "?", "i8"]
    assert [r.view(t).tolist() for r, t in zip(results, types, strict=True)] == [[15], [2, 1], [True], [7]]


def test_python_numbers_are_weak_parameters():
    compiler = lc.Compiler()
    compiler.compile(lambda x, n, h: x * n * h, (lc.f32(), 1, 1.0), name="scaled")
    assert 'extern "C" float scaled(float x, int64_t n, double h)' in compiler.output()
    with pytest.raises(OverflowError, match="300 is out of range for u8"):
        call(lambda x, n: x + n, lc.u8(1), 300)


def test_partial_and_bound_methods_fix_arguments():
    def horner(x, degree):
        return sum(x**k for k in lc.comptime(range(degree)))

    assert call(functools.partial(horner, degree=4), lc.i32(3)) == horner(3, 4)
    with pytest.raises(lc.CompileError, match=r"functools\.partial"):
        lc.Compiler().compile(horner, (lc.i32(3), 4))

    class Scaler:
        factor = 6

        def apply(self, x):
            return self.factor * x

    assert call(Scaler().apply, lc.i8(7)) == 42


def test_strided_and_overlapping_arrays():
    @lc.kernel
    def gather(out, source, row):
        x, y, z = lc.dispatch_id()
        out[z, y, x] = source[x, -1 - y] + row[z] + len(source) + lc.dispatch_size().y

    def arguments():
        whole = np.arange(48, dtype="i4").reshape(2, 4, 6)
        return whole[:, 1:, :2], np.arange(40, dtype="i2").reshape(5, 8)[::-2, ::2], whole[0, :, 5]

    found, wanted = arguments(), arguments()
    run_dispatch(gather, found, (2, 3, 2))
    lc.Device("python").run(gather(*wanted).dispatch(2, 3, 2))
    assert np.array_equal(found[0].base, wanted[0].base)


def test_captured_arrays_are_parameters_unless_read_only():
    counts, squares = np.zeros((3, 2), "i4"), (np.arange(12, dtype="i2") ** 2).reshape(3, 4).T
    squares.flags.writeable = False

    @lc.func
    def note(i, source):
        if i > 0:
            counts[i, 1] += source[3, i]

    @lc.kernel
    def tally():
        i = lc.dispatch_id().x
        note(i, squares)
        counts[i, 0] = squares[i, 1]

    names = [parameter.name for parameter in lc.Compiler().compile(tally).parameters]
    assert names == ["counts", "counts.shape[0]", "counts.shape[1]"]
    run_dispatch(tally, (), 3)
    assert counts.tolist() == [[16, 0], [25, 49], [36, 121]]


def test_a_kernel_copies_its_compound_arguments():
    @lc.kernel
    def accumulate(vectors, step):
        vectors[lc.dispatch_id().x] += step

    data = np.ones((3, 2), "i4")
    vectors = lc.view(data, lc.int2)
    run_dispatch(accumulate, (vectors, vectors[0]), 3)
    assert (data == 2).all()


def test_code_that_needs_separate_arrays_checks_them():
    @lc.kernel
    def pick(source, out):
        v = source[0]
        if out[0].x > 0:
            v = -v
        out[0].x = 5
        out[0].y = v.x

    data = np.array([[1, 2], [0, 0]], "i4")
    run_dispatch(pick, (lc.view(data[:1], lc.int2), lc.view(data[1:], lc.int2)), 1)
    assert data.tolist() == [[1, 2], [5, 1]]
    with pytest.raises(lc.CompileError, match="overlap"):
        run_dispatch(pick, (lc.view(data[::-1], lc.int2), lc.view(data[:1], lc.int2)), 1)


@pytest.mark.parametrize("dtype", ["i4", "u8", "f4"])
def test_atomics(dtype):
    updates = [lc.atomic_add, lc.atomic_sub, lc.atomic_min, lc.atomic_max, lc.atomic_exchange]
    updates += [lc.atomic_and, lc.atomic_or, lc.atomic_xor] * (dtype != "f4")
    orders = list(zip(updates, itertools.cycle(["relaxed", "acquire", "release", "acq_rel", "seq_cst"])))

    @lc.kernel
    def contend(cells, olds):
        i = lc.dispatch_id().x
        for k, (update, order) in enumerate(orders):
            olds[i, k] = update(cells, k, 3 * i + 1, order=order)
        olds[i, 8] = lc.atomic_compare_exchange(cells, 8, i + 4, i + 5, order="acq_rel")
        lc.fence()
        lc.atomic_store(cells, 9, lc.atomic_load(cells, 0, order="acquire"), order="release")
        lc.atomic_add(cells, 10, 1)

    agrees(contend, (np.full(11, 6, dtype), np.zeros((5, 9), dtype)), 5)


def test_a_structured_dtype_keeps_its_padding():
    @lc.kernel
    def total(rows):
        row = rows[lc.dispatch_id().x]
        row.late += row.early

    dtype = np.dtype(
        {"names": ["late", "early"], "formats": ["i4", "i2"], "offsets": [12, 4], "itemsize": 24}
    )
    agrees(total, (np.array([(1, 2), (3, 4)], dtype),), 2)
