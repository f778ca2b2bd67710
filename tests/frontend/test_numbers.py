"""Promotion, operators and conversions of single numbers, against Python's own integers."""

import itertools
import math
import operator
import pickle

import numpy as np
import pytest

import luisa_lang as lc

INTEGERS = [lc.i8, lc.i16, lc.i32, lc.i64, lc.u8, lc.u16, lc.u32, lc.u64]
FLOATS = [lc.f32, lc.f64]
TYPED = INTEGERS + FLOATS
NAN, INF = math.nan, math.inf

SUMS = """
       i8  i16 i32 i64 u8  u16 u32 u64 f32 f64 bool int float
i8     i8  i16 i32 i64 i16 i32 i64 -   f32 f64 i8   i8  f32
i16    i16 i16 i32 i64 i16 i32 i64 -   f32 f64 i16  i16 f32
i32    i32 i32 i32 i64 i32 i32 i64 -   f32 f64 i32  i32 f32
i64    i64 i64 i64 i64 i64 i64 i64 -   f32 f64 i64  i64 f64
u8     i16 i16 i32 i64 u8  u16 u32 u64 f32 f64 u8   u8  f32
u16    i32 i32 i32 i64 u16 u16 u32 u64 f32 f64 u16  u16 f32
u32    i64 i64 i64 i64 u32 u32 u32 u64 f32 f64 u32  u32 f32
u64    -   -   -   -   u64 u64 u64 u64 f32 f64 u64  u64 f64
f32    f32 f32 f32 f32 f32 f32 f32 f32 f32 f64 f32  f32 f32
f64    f64 f64 f64 f64 f64 f64 f64 f64 f64 f64 f64  f64 f64
bool   i8  i16 i32 i64 u8  u16 u32 u64 f32 f64 int  int float
int    i8  i16 i32 i64 u8  u16 u32 u64 f32 f64 int  int float
float  f32 f32 f32 f64 f32 f32 f32 f64 f32 f64 float float float
"""
KINDS = {kind.__name__: kind for kind in [*TYPED, bool, int, float]}
HEAD, *ROWS = (line.split() for line in SUMS.strip().splitlines())
TABLE = [(KINDS[a], KINDS[b], KINDS.get(c)) for a, *row in ROWS for b, c in zip(HEAD, row, strict=True)]


def name(kind):
    return kind.__name__


def limits(kind):
    return int(np.iinfo(np.dtype(kind)).min), int(np.iinfo(np.dtype(kind)).max)


def wrap(kind, value):
    low, high = limits(kind)
    return (value - low) % (high - low + 1) + low


def edges(kind):
    low, high = limits(kind)
    values = {low, low + 1, -9, -4, -1, 0, 1, 3, 4, 9, high // 2 + 1, high - 1, high}
    return sorted(value for value in values if low <= value <= high)


def columns(rows, *kinds):
    return [np.array(column, np.dtype(kind)) for column, kind in zip(zip(*rows), kinds, strict=True)]


def same(got, wanted):
    """Equal, with the same NaN and the same signs of zero."""
    return repr(np.array(got, "f8").tolist()) == repr(np.array(wanted, "f8").tolist())


def test_names_of_types():
    aliases = (
        "i8 int8 byte, u8 uint8 ubyte, i16 int16 short, u16 uint16 ushort, i32 int32 int, u32 uint32 uint,"
    )
    aliases += "i64 int64 long, u64 uint64 ulong, f32 float32 float, f64 float64 double"
    for short, long, c in map(str.split, aliases.split(",")):
        assert getattr(lc, short) is getattr(lc, long) is getattr(lc, c)
        assert np.dtype(getattr(lc, short)) == np.dtype(long)
        assert lc.sizeof(getattr(lc, short)) == np.dtype(long).itemsize
    assert (np.dtype(lc.bool), lc.sizeof(lc.bool)) == (np.dtype(bool), 1)


def test_pickles_keep_the_type():
    for value in [kind(3) for kind in TYPED] + [lc.bool(True)]:
        loaded = pickle.loads(pickle.dumps(value))
        assert type(loaded) is type(value) and loaded == value


def test_promotion_table(each):
    allowed = [row for row in TABLE if row[2]]

    def sums(x):
        values = {kind: kind(x) for kind in KINDS.values()}
        return [values[a] + values[b] if type(values[a] + values[b]) is c else -1 for a, b, c in allowed]

    (got,) = each(sums, np.int32([3]), out=lc.Array[lc.f32, len(allowed)])
    wanted = [sum(1 if kind is bool else 3 for kind in row[:2]) for row in allowed]
    assert [row for row, x, y in zip(allowed, got, wanted, strict=True) if x != y] == []


def test_a_run_time_choice_keeps_each_type_unless_one_is_pythons(compiled_device):
    def expected(a, b, total):
        takes_the_other = a is not b and (a in (bool, int, float)) != (b in (bool, int, float))
        return total if takes_the_other and total in (a, b) else a

    allowed = [(a, b, expected(a, b, c)) for a, b, c in TABLE if c]

    @lc.kernel
    def choose(source, out):
        x = source[0]
        for k, (a, b, c) in lc.comptime(enumerate(allowed)):
            out[k] = type(a(x) if x > 0 else b(x + 1)) is c

    out = compiled_device.create_buffer(lc.bool, len(allowed))
    compiled_device.run(choose(compiled_device.from_numpy(np.int32([1])), out).dispatch(1))
    assert [row for row, is_right in zip(allowed, out.numpy(), strict=True) if not is_right] == []


@pytest.mark.parametrize("signed", INTEGERS[:4], ids=name)
def test_u64_with_a_signed_type_asks_for_a_cast(each, signed):
    with pytest.raises(TypeError, match=r"cast one, with lc\.i64"):
        each(operator.add, np.uint64([1]), np.ones(1, np.dtype(signed)))


def test_types_of_quotients_and_of_bools(each):
    def kinds(n, flag):
        found = [type(kind(n) / kind(n)) is (lc.f64 if lc.sizeof(kind) == 8 else lc.f32) for kind in INTEGERS]
        found += [type(value) is bool for value in (flag & flag, flag | False, True ^ flag, n < 1)]
        return [*found, type(flag + flag) is int, type(-flag) is int, type(int(n) / 2) is float]

    assert each(kinds, np.int32([3]), [True], out=lc.Array[lc.bool, 15]) == [[True] * 15]


@pytest.mark.parametrize("kind", INTEGERS, ids=name)
def test_integer_operators_wrap(each, kind):
    def results(a, b, divisor, count):
        basic = [a + b, a - b, a * b, -a, abs(a), ~a, a & b, a | b, a ^ b, min(a, b), max(a, b)]
        divided = [a // divisor, a % divisor, *divmod(a, divisor), a // 4, a % 4, a // 7, a % 7]
        return [*basic, *divided, a << count, a >> count, a << 3, a >> 100, a**count, a**3, 3**count]

    counts = itertools.cycle([0, 1, 2, 7, 8, 15, 16, 31, 32, 33, 63, 64, 65, 127])
    rows = [(a, b, b or 3, next(counts)) for a, b in itertools.product(edges(kind), repeat=2)]
    got = each(results, *columns(rows, *[kind] * 4), out=lc.Array[kind, 26])
    assert got == [[wrap(kind, value) for value in results(*row)] for row in rows]


def test_comparisons_of_integers_are_exact(each):
    def results(a, b):
        return [a < b, a <= b, a == b, a != b, a > b, a >= b]

    pairs = [(lc.i8, lc.u8), (lc.u32, lc.i32), (lc.i64, lc.u64), (lc.u64, lc.i8), (lc.u32, lc.i64)]

    def with_each_type(a, b):
        return [truth for x, y in pairs for truth in results(x(a), y(b))]

    rows = list(itertools.product([-(2**63), -(2**31), -1, 0, 255, 2**32 - 1, 2**63 - 1], repeat=2))
    wanted = [[truth for x, y in pairs for truth in results(wrap(x, a), wrap(y, b))] for a, b in rows]
    assert each(with_each_type, *columns(rows, lc.i64, lc.i64), out=lc.Array[lc.bool, 30]) == wanted


def test_comparisons_with_python_numbers_out_of_range(each):
    def results(a, big):
        return [a > -1, a < 256, a == 300, a != -1, big > -1, big < 2**64, big > 2.0**63, big == 2.0**63]

    rows = [(0, 0), (255, 2**63), (44, 2**63 + 1), (1, 2**64 - 1)]
    assert each(results, *columns(rows, lc.u8, lc.u64), out=lc.Array[lc.bool, 8]) == [
        results(*r) for r in rows
    ]


@pytest.mark.parametrize("kind", FLOATS, ids=name)
def test_float_operators(each, kind):
    def results(a, b):
        return [a + b, a - b, a * b, a / b, a // b, a % b, -a, abs(a), a < b, a <= b, a == b, a != b]

    values = [0.0, -0.0, 1.0, -1.0, 0.1, 7.5, -7.5, 2.0, 1e-40, 3e30, INF, -INF, NAN]
    a, b = columns(list(itertools.product(values, repeat=2)), kind, kind)
    got = np.array(each(results, a, b, out=lc.Array[kind, 12]))
    with np.errstate(all="ignore"):
        wanted = np.array(results(a, b)).T
    assert [(x, y) for x, y, g, w in zip(a, b, got, wanted, strict=True) if not same(g, w)] == []


def test_floor_division(each):
    rows = [(-9, 4), (9, -4), (-9, -4), (-(2**31), 3)]
    assert each(operator.floordiv, *columns(rows, lc.i32, lc.i32), out=lc.i32) == [-3, -3, 2, -715827883]


def test_literals_neither_widen_nor_narrow(each):
    assert each(lambda x: x + 1.0 - x, np.float32([16777216])) == [0.0]
    assert each(lambda x: (0.7, x * 0.7), [1.0], out=lc.double2) == [[0.7, 0.7]]


def test_u64_does_not_go_through_a_float(each):
    assert each(lambda a, b: a >= b + 3, np.uint64([2**60 + 1]), np.uint64([2**60]), out=lc.bool) == [False]


def test_a_shifted_literal_takes_the_type_of_the_count(each):
    assert each(lambda n: 1 << n, np.int64([31, 40]), out=lc.i64) == [2147483648, 1099511627776]


def test_unsigned_casts(each):
    def casts(a, b, c):
        return lc.f64(a), lc.f64(b), lc.u32(c)

    assert each(casts, np.uint8([250]), np.uint32([4e9]), [3.5e9], out=lc.double3) == [[250, 4e9, 3.5e9]]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_nan_in_min_and_max(each, dtype):
    def results(a, b):
        return lc.min(a, b), lc.max(a, b), min(a, b), max(a, b)

    got = each(results, np.array([2, NAN, NAN], dtype), np.array([NAN, 2, NAN], dtype), out=lc.double4)
    assert same(got, [[2, 2, 2, 2], [2, 2, NAN, NAN], [NAN] * 4])


@pytest.mark.parametrize("kind", INTEGERS, ids=name)
def test_conversions_to_an_integer(each, kind):
    low, high = limits(kind)
    reals = [NAN, INF, -INF, 1e30, -1e30, -0.99, 0.99, -2.5, 127.5, 255.9, 256, -129, 65535.5, 3.5e9]
    reals += [sign * 2.0**bits for bits in (31, 32, 63, 64) for sign in (1, -1)]
    whole = list(itertools.islice(itertools.cycle([*edges(lc.i64), 200, 2**31, 2**40 + 40000]), len(reals)))

    def results(single, double, n):
        return [kind(single), kind(double), single, double, n, *[kind(source(n)) for source in INTEGERS]]

    def wanted(single, double, n):
        saturated = [0 if math.isnan(x) else int(min(max(x, low), high)) for x in (single, double)]
        return [*saturated, *saturated, wrap(kind, n), *[wrap(kind, wrap(source, n)) for source in INTEGERS]]

    inputs = np.float32(reals), np.float64(reals), np.int64(whole)
    assert each(results, *inputs, out=lc.Array[kind, 13]) == list(map(wanted, *(x.tolist() for x in inputs)))


@pytest.mark.parametrize("kind", FLOATS, ids=name)
def test_conversions_to_a_float_round_once(each, kind):
    whole = np.int64([*edges(lc.i64), 2**24 + 1, 2**24 + 3, 2**53 + 1, 2**60 + 2**36 + 1, -(2**31)])
    got = each(lambda n: [kind(source(n)) for source in INTEGERS], whole, out=lc.Array[kind, 8])
    assert got == np.array([whole.astype(np.dtype(s)).astype(np.dtype(kind)) for s in INTEGERS]).T.tolist()


def test_conversions_to_bool(each):
    got = each(lambda x: (lc.bool(x), bool(x), x), [0.0, -0.0, 0.25, NAN, 256.0], out=lc.bool3)
    assert got == [[truth] * 3 for truth in (False, False, True, True, True)]


def test_python_numbers_stay_weak_at_run_time(each):
    def results(n, x):
        total = 0
        for k in range(n):
            total += k * 2**40
        return total, total / 7, x * (total % 5 + 0.1), lc.u8(lc.u8(250) + total % 5 + 10)

    wanted = [45 * 2**40, 45 * 2**40 / 7, float(np.float32(3) * np.float32(0.1)), 4]
    assert each(results, np.int32([10]), np.float32([3]), out=lc.double4) == [wanted]


@pytest.mark.parametrize(
    ("function", "value", "error"),
    [
        (lambda x: x + 256, np.uint8(1), OverflowError),
        (lambda x: x * -1, np.uint32(1), OverflowError),
        (lambda x: x * 1e39, np.float32(1), OverflowError),
        (lambda x: lc.u8(1) + int(x), np.int32(256), OverflowError),
        (lambda x: 7 // x, np.int32(0), ZeroDivisionError),
        (lambda x: 7 % x, np.uint8(0), ZeroDivisionError),
        (lambda x: 2**x, np.int32(-1), ValueError),
        (lambda x: 2 << x, np.int32(-1), ValueError),
        (lambda x: 2 >> x, np.int64(-1), ValueError),
        (lambda x: x & 1, np.float32(1), TypeError),
        (lambda x: x << 1, np.float64(1), TypeError),
    ],
)
def test_errors_and_faults(each, function, value, error):
    with pytest.raises(error):
        each(function, [value])


def test_an_unasked_f32_is_computed_in_f64_when_it_flows_into_one(compiled_device):
    @lc.kernel
    def grid(x, convert):
        i = lc.dispatch_id().x
        x[i] = convert(i) * 0.1

    x = compiled_device.create_buffer(lc.f64, 4)
    for convert in (lambda i: i, lc.f64):
        compiled_device.run(grid(x, convert).dispatch(4))
        assert x.numpy().tolist() == [i * 0.1 for i in range(4)]
    compiled_device.run(grid(x, lc.f32).dispatch(4))
    assert x.numpy().tolist() == (np.arange(4, dtype="f4") * np.float32(0.1)).tolist()


def test_round_goes_to_even(each):
    def results(x):
        return round(x), round(x, 1), round(x, 2), round(x, -1), round(int(x), -1)

    values = [
        0.5,
        1.5,
        2.5,
        -0.5,
        -2.5,
        0.25,
        0.35,
        2.675,
        15.0,
        25.0,
        -35.0,
        1e15 + 0.5,
        0.49999999999999994,
    ]
    assert each(results, values, out=lc.Array[lc.f64, 5]) == [list(results(x)) for x in values]


def test_numpy_scalars_are_typed_numbers(each):
    @lc.func
    def twice(x):
        return x + x

    assert type(twice(np.int8(100))) is lc.i8 and twice(np.int8(100)) == -56
    step = np.float64(0.1)

    def results(x):
        return x * step, step * x, np.float32(x) * 0.1, np.uint8(np.uint8(x) + np.uint8(255))

    wanted = [3 * 0.1, 3 * 0.1, float(np.float32(3) * np.float32(0.1)), 2]
    assert each(results, np.float32([3]), out=lc.double4) == [wanted]


@pytest.mark.parametrize("dtype", ["i1", "i2"])
@pytest.mark.parametrize("change_sign", [lambda x: -x, abs, lambda x: x * -1, lambda x: 0 - x])
def test_the_least_integer_stays_negative_when_it_is_widened_later(each, dtype, change_sign):
    def wrapped(x):
        return type(x)(change_sign(x))

    least = np.iinfo(dtype).min
    got = each(
        lambda x: (wrapped(x), wrapped(x) % 7, wrapped(x) >> 3, wrapped(x) < 0),
        np.array([least], dtype),
        out=lc.long4,
    )
    assert got == [[least, least % 7, least >> 3, 1]]
