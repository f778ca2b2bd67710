"""Quantized numbers against exact arithmetic and NumPy's floats, and threads that share a word."""

import math
from fractions import Fraction

import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang import fields as F

pytestmark = pytest.mark.slow

Q = F.quant
RNG = np.random.default_rng(0)


@lc.kernel
def store_and_read(field, values, out):
    i = lc.dispatch_id().x
    field[i] = values[i]
    out[i] = field[i]


def stored(device, type, values, components=None, **options):
    """What is read back, in the same kernel and in a later one. Another field lies below it in the word."""
    root, field, word = F.Root(), F.field(type, components=components), F.BitpackedFields(64)
    if type.bits * (components or 1) < 60:
        word.place(F.field(Q.int(3)))
    root.dense("i", len(values)).place(word.place(field, **options))
    root.allocate(device)
    out = device.create_buffer(field.element, len(values))
    device.run(store_and_read(field, device.from_numpy(values, field.element), out).dispatch(len(values)))
    assert out.numpy().tolist() == field.numpy().tolist()
    return out.numpy()


def test_a_signed_five_bit_field(device):
    assert stored(device, Q.int(5), [15, 16, 37, -17]).tolist() == [15, -16, 5, 15]


@pytest.mark.parametrize("signed", [True, False])
@pytest.mark.parametrize("bits", [1, 31, 32, 33, 64])
def test_integers_wrap(device, bits, signed):
    values = [0, 1, -1, 2**63 - 1, -(2**63), *RNG.integers(-(2**63), 2**63, 20).tolist()]
    least = -(2 ** (bits - 1)) * signed
    assert stored(device, Q.int(bits, signed), values).tolist() == [
        (x - least) % 2**bits + least for x in values
    ]


@pytest.mark.parametrize(
    ("bits", "signed"), [(2, True), (1, False), (10, True), (24, True), (32, False), (45, True)]
)
def test_fixed_point_rounds_to_nearest_and_saturates(device, bits, signed):
    type, steps = Q.fixed(bits, 3.0, signed), 2 ** (bits - signed) - 1
    values = np.array([0, 3, -3, 1e30, -1e30, math.inf, *RNG.uniform(-3.3, 3.3, 40)], F.field(type).dtype)
    counts = [round(Fraction(float(np.clip(x, -3 * signed, 3))) * steps / 3) for x in values]
    found = stored(device, type, np.append(values, math.nan))
    assert [round(Fraction(float(x)) * steps / 3) for x in found] == [*counts, 0]
    assert found[1] == 3 and (stored(device, type, found) == found).all()


@pytest.mark.parametrize("signed", [True, False])
def test_fixed_point_of_64_bits(device, signed):
    found = stored(device, Q.fixed(64, 2.0, signed), [5, -5, 0.3])
    np.testing.assert_allclose(found, [2, -2 * signed, 0.3], rtol=1e-15)


@pytest.mark.parametrize(("exp", "frac", "dtype"), [(5, 11, "f2"), (8, 24, "f4"), (11, 53, "f8")])
def test_floats_are_numpys_but_saturate(device, exp, frac, dtype):
    limits, type = np.finfo(dtype), Q.float(exp, frac)
    powers = RNG.uniform(limits.minexp - limits.nmant - 2, limits.maxexp - 1, 150)
    tiny, eps = float(limits.smallest_subnormal), float(limits.eps)
    values = [
        *(2**powers * RNG.choice([-1, 1], 150)),
        0,
        1 + eps / 2,
        1 + 3 * eps / 2,
        2 - eps / 4,
        tiny * 1.5,
    ]
    values = np.array(values, F.field(type).dtype)
    found = stored(device, type, np.append(values, [math.inf, -math.inf, math.nan]))
    assert found.tolist() == [*values.astype(dtype).tolist(), float(limits.max), -float(limits.max), 0]


def test_a_small_unsigned_float(device):
    assert stored(device, Q.float(3, 2, signed=False), [-1, 0.04, 0.1, 1.3, 1.9, 100]).tolist() == [
        0,
        0.0625,
        0.125,
        1.25,
        2,
        14,
    ]


@pytest.mark.parametrize(("exp", "frac"), [(5, 9), (8, 12), (9, 10)])
def test_a_shared_exponent_keeps_each_within_half_a_step_of_the_largest(device, exp, frac):
    type = Q.float(exp, frac)
    values = RNG.uniform(-1, 1, (60, 3)) * 2.0 ** RNG.integers(-12, 14, (60, 1))
    values = np.array([*values, (0.99999, 0.3, 0), (1e-3, -4, 2)], F.field(type).dtype)
    found = stored(device, type, values, 3, shared_exponent=True)
    steps = 2.0 ** (np.frexp(abs(found).max(axis=1, keepdims=True))[1] - (frac - 1))
    assert (abs(found - values) <= steps / 2).all() and (found % steps == 0).all()
    assert found[-2, 0] == 1 and found[-1].tolist() == [0, -4, 2]


def test_a_shared_exponent_saturates_and_follows_one_component(device):
    root, vector = F.Root(), F.field(Q.float(5, 9), components=3)
    root.dense("i", 2).place(F.BitpackedFields().place(vector, shared_exponent=True))
    root.allocate(device)

    @lc.kernel
    def change(k):
        vector[0] = 1e30, -math.inf, math.nan
        vector[1] = 9000
        vector[1] = 0.25, 1, 3  # the old exponent must not cost these their digits
        vector[1][k[0]] = 100

    device.run(change(device.from_numpy([1])).dispatch(1))
    assert vector.numpy().tolist() == [[65280, -65280, 0], [0, 100, 3]]


@pytest.mark.parametrize("word", [8, 16, 32, 64])
def test_threads_that_write_neighbours_in_a_word_lose_nothing(device, word):
    count = 64 if device.name == "python" else 1 << 14
    root, cells, pair, byte = (
        F.Root(),
        F.field(Q.int(2, signed=False)),
        F.field(Q.int(word // 2), components=2),
        F.field(lc.u8),
    )
    root.pointer("i", 2).dense("i", count // word).quant_array("i", word // 2, word).place(cells)
    root.dense("i", count // 2).place(byte, F.BitpackedFields(word).place(pair))
    root.allocate(device)

    @lc.kernel
    def write(step):
        n = lc.dispatch_id().x * 37 % count
        cells[n] = n + step
        pair[n // 2][n % 2] = (n + step) % 7
        if n % 2:
            byte[n // 2] = step

    for step in range(2 if device.name == "python" else 12):
        device.run(write(step).dispatch(count))
        assert (cells.numpy() == (np.arange(count) + step) % 4).all()
        assert (pair.numpy().ravel() == (np.arange(count) + step) % 7).all() and (byte.numpy() == step).all()


def test_atomics(device):
    root, counts, level, real = (
        F.Root(),
        F.field(Q.int(4)),
        F.field(Q.fixed(11, 1023, signed=True)),
        F.field(Q.float(5, 11)),
    )
    root.dense("i", 2).quant_array("i", 2, 8).place(counts)
    root.bitmasked("i", 3).place(F.BitpackedFields().place(level, real))
    root.allocate(device)
    olds = device.create_buffer(lc.f32, 300)

    @lc.kernel
    def add():
        n = lc.dispatch_id().x
        lc.atomic_add(counts, n % 4, n % 4)
        olds[n] = lc.atomic_sub(level, 1, 1)
        lc.atomic_max(real, 1, n)

    device.run(add().dispatch(300))
    assert counts.numpy().tolist() == [0, -5, 6, 1] and (level[1], real[1]) == (-300, 299)
    assert sorted(-olds.numpy()) == [*range(300)] and not F.is_active(level, 0)


def test_sizes():
    def nbytes(place):
        root = F.Root()
        place(root.dense("i", 256))
        return root.allocate(lc.Device("cpu")).nbytes // 256

    types = Q.float(5, 10), Q.fixed(5, 1), Q.fixed(6, 1), Q.int(5, signed=False)
    assert nbytes(lambda node: node.place(F.BitpackedFields().place(*map(F.field, types)))) == 4
    assert nbytes(lambda node: node.quant_array("jk", (4, 8)).place(F.field(Q.int(1)))) == 4
    assert nbytes(lambda node: node.place(F.field(Q.int(5), components=3))) == 2
    assert nbytes(lambda node: node.place(F.field(Q.int(12), components=(3, 3)))) == 18


@pytest.mark.parametrize(
    ("action", "error", "cause"),
    [
        (
            lambda: F.BitpackedFields(32).place(F.field(Q.int(11), components=3)),
            ValueError,
            "need 33 bits.* 32",
        ),
        (
            lambda: F.BitpackedFields(8).place(F.field(Q.int(5))).place(F.field(Q.int(5))),
            ValueError,
            "need 10 bits",
        ),
        (
            lambda: F.BitpackedFields().place(F.field(Q.float(6, 9), components=3), shared_exponent=True),
            ValueError,
            "need 33",
        ),
        (lambda: F.Root().quant_array("ij", 4).place(F.field(Q.int(3))), ValueError, "need 48 bits"),
        (lambda: F.Root().quant_array("i", 4).dense("i", 2), TypeError, "no nodes"),
        (lambda: F.BitpackedFields(24), ValueError, "8, 16, 32 or 64"),
        (lambda: F.BitpackedFields().place(F.field(lc.u8)), TypeError, "F.quant"),
        (
            lambda: F.BitpackedFields().place(F.field(Q.int(3)), shared_exponent=True),
            TypeError,
            "share an exponent",
        ),
        (lambda: Q.int(65), ValueError, "1 to 64, not 65"),
        (lambda: Q.float(12, 4), ValueError, "2 to 11"),
        (lambda: Q.fixed(8, 0), ValueError, "positive"),
    ],
)
def test_misuse_is_named(action, error, cause):
    with pytest.raises(error, match=cause):
        action()


def test_an_atomic_on_a_vector_changes_its_shared_exponent_once(device):
    root, vector = F.Root(), F.field(Q.float(5, 9), components=3)
    root.dense("i", 1).place(F.BitpackedFields().place(vector, shared_exponent=True))
    root.allocate(device)
    vector[0] = 1024, 2048, 3072

    @lc.kernel
    def replace():
        assert lc.atomic_exchange(vector, 0, (0.125, 0.25, 0.375)).z == 3072

    device.run(replace().dispatch(1))
    assert tuple(vector[0]) == (0.125, 0.25, 0.375)


def test_one_of_several_racing_stores_wins(compiled_device):
    root, owner = F.Root(), F.field(Q.int(12))
    root.dense("i", 1).place(F.BitpackedFields().place(owner, F.field(Q.int(3))))
    root.allocate(compiled_device)

    @lc.kernel
    def claim():
        owner[0] = lc.dispatch_id().x % 8 * 100

    compiled_device.run(claim().dispatch(64))
    assert owner[0] % 100 == 0


@pytest.mark.parametrize(("signed", "low", "high"), [(True, -4, 3), (False, 0, 7)])
def test_a_python_int_must_fit(device, signed, low, high):
    @lc.kernel
    def store(field, values):
        field[0] = int(values[0])

    root, field = F.Root(), F.field(F.quant.int(3, signed))
    root.dense("i", 1).place(field)
    root.allocate(device)

    def in_kernel(value):
        device.run(store(field, device.from_numpy([value])).dispatch(1))

    for assign in in_kernel, lambda value: field.__setitem__(0, value), field.fill:
        for value in low, high:
            assign(value)
            assert field[0] == value
        for value in low - 1, high + 1:
            with pytest.raises(OverflowError, match="out of range"):
                assign(value)


def test_a_copy_between_trees_of_one_structure_is_not_an_update(device):
    @lc.kernel
    def next_of(target, source):
        i = lc.dispatch_id().x
        target[i] = source[i] + 1

    target, source = fields = [F.field(Q.int(8)) for _ in range(2)]
    for field in fields:
        root = F.Root()
        root.dense("i", 4).place(field)
        root.allocate(device)
    source.fill(10)
    device.run(next_of(target, source).dispatch(4))
    assert target.numpy().tolist() == [11] * 4
