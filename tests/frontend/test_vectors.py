"""Vectors, against NumPy's arrays."""

import itertools

import numpy as np
import pytest

import luisa_lang as lc

ROWS = np.random.default_rng(1).integers(-20, 20, (2, 19, 3)).astype("i4")
FAMILIES = {"bool": "?", "byte": "i1", "ubyte": "u1", "short": "i2", "ushort": "u2", "int": "i4"}
FAMILIES |= {"uint": "u4", "long": "i8", "ulong": "u8", "float": "f4", "double": "f8"}


@pytest.fixture
def vectors(device):
    """A buffer with one vector for each row."""

    def make(rows, dtype="f4"):
        array = np.array(rows, dtype)
        return device.from_numpy(array, lc.Vector[array.dtype, array.shape[1]])

    return make


def test_names_and_layout():
    for (family, code), count in itertools.product(FAMILIES.items(), (2, 3, 4)):
        kind = getattr(lc, f"{family}{count}")
        assert kind is lc.Vector[getattr(lc, family), count]
        assert np.dtype(kind) == np.dtype((code, (count,)))
        assert lc.sizeof(kind) == count * np.dtype(code).itemsize
        assert np.asarray(kind(1)).dtype == code and np.asarray(kind(1)).tolist() == [1] * count
    assert (lc.vec2, lc.ivec3, lc.uvec4) == (lc.float2, lc.int3, lc.uint4)


def test_text():
    v = lc.float3(4, 5, 0.1)
    assert (str(v), repr(v), f"{v:.2f}") == ("(4.0, 5.0, 0.1)", "float3(4.0, 5.0, 0.1)", "(4.00, 5.00, 0.10)")
    assert repr(lc.bool2(True, False)) == "bool2(True, False)"


def test_construction(each, vectors):
    def built(v):
        x, y, z = v
        mixes = [lc.float4(v, 9), lc.float4(0, v.xy, z), lc.float4([x, y], (7, 8)), lc.float4(v.zz, v.xy)]
        others = [lc.float4(np.array([5, 6, 7]), x), lc.float4(x * k for k in (1, 2, 3, 4))]
        return [lc.float4(), lc.float4(y), *mixes, *others, lc.int4(v * -1.9, 1e20)]

    wanted = [[0] * 4, [2] * 4, [1, 2, 3, 9], [0, 1, 2, 3], [1, 2, 7, 8], [3, 3, 1, 2], [5, 6, 7, 1]]
    wanted += [[1, 2, 3, 4], [-1, -3, -5, 2**31 - 1]]
    assert each(built, vectors([[1, 2, 3]]), out=lc.Array[lc.double4, 9]) == [wanted]


def test_operators_go_by_component(each, vectors):
    def results(a, b):
        odd, small = b | 1, b & 3
        plain = [
            a + b,
            a - b,
            a * b,
            a // odd,
            a % odd,
            a & b,
            a | b,
            a ^ b,
            a << small,
            a >> small,
            a**small,
        ]
        mixed = [2 - a, 50 // odd, 1 << small, 2**small, a * (1, 2, 3), [1, 2, 3] - a, a / 4, 0.5 * a]
        compared = [a < b, a <= 0, 0 > a, a >= b, a == b, a != b, ~(a < b), (a < 0) & (b < 0), (a < 0) ^ True]
        return [*plain, *mixed, *compared, -a, +a, abs(a), ~a]

    got = each(results, vectors(ROWS[0], "i4"), vectors(ROWS[1], "i4"), out=lc.Array[lc.float3, 32])
    assert got == np.stack(results(*ROWS), axis=1).tolist()


def test_types_of_results(each, vectors):
    def kinds(v):
        n, small = lc.int2(v), lc.ubyte2(v)
        wanted = {
            lc.float2: [v * 0.5, n * 0.5, n / n, n + v, v + lc.i64(1), np.float32(2) * n, lc.f32(2) - n],
            lc.double2: [v + lc.f64(1), np.float64(2) * v, lc.long2(n) / 2, v + np.array([1.0, 2.0])],
            lc.int2: [n + 1, small + n, (n < 0) + (n < 0), np.int32([1, 2]) * n],
            lc.short2: [small + lc.byte2(n)],
            lc.bool2: [v < 1, np.float32(1) < v, (v < 1) | (n > 0)],
        }
        return [type(value) is kind for kind, values in wanted.items() for value in values]

    assert each(kinds, vectors([[1, 2]]), out=lc.Array[lc.bool, 19]) == [[True] * 19]


def test_in_place_operators_change_the_object(each, vectors):
    def changed(source):
        v, n = lc.copy(source), lc.int3(source)
        alias, n_alias = v, n
        v += source
        v *= 3
        v -= (1, 2, 3)
        v /= 2
        v **= 2
        n <<= 3
        n |= 1
        n //= 2
        n *= 1.3  # converts, as a store does
        return [alias, n_alias]

    got = each(changed, vectors([[1, 2, 3]]), out=lc.Array[lc.float3, 2])
    assert got == [[[6.25, 25, 56.25], [5, 10, 15]]]


def test_every_swizzle_reads_its_components():
    v = lc.int4(10, 11, 12, 13)
    for letters, length in itertools.product(("xyzw", "rgba"), (1, 2, 3, 4)):
        for name in map("".join, itertools.product(letters, repeat=length)):
            assert np.atleast_1d(getattr(v, name)).tolist() == [10 + letters.index(c) for c in name]


def test_swizzle_updates(each, vectors):
    def updated(source):
        a, b, c, d, e = (lc.copy(source) for _ in range(5))
        a.xz += (10, 20)
        b.xy = b.yx
        c.bgr = c
        d.yz = 7
        part = e.xy
        part.x = 9  # a swizzle reads as a new value
        return [a, b, c, d, e]

    got = each(updated, vectors([[1, 2, 3]]), out=lc.Array[lc.float3, 5])
    assert got == [[[11, 2, 23], [2, 1, 3], [3, 2, 1], [1, 7, 7], [1, 2, 3]]]


def test_swizzles_write_through_to_a_buffer(device, vectors):
    @lc.kernel
    def rotate(buffer):
        buffer[lc.dispatch_id().x].yzx = buffer[lc.dispatch_id().x]

    buffer = vectors(ROWS[0])
    device.run(rotate(buffer).dispatch(len(buffer)))
    buffer[0].xy = (100, 200)
    wanted = np.roll(ROWS[0], 1, axis=1)
    wanted[0, :2] = 100, 200
    assert buffer.numpy().tolist() == wanted.tolist()


def test_run_time_index(each, vectors):
    constant = lc.float3(7, 8, 9)

    def indexed(source, i):
        v = lc.copy(source)
        v[i] += 10
        return lc.Vector[lc.f32, 7](v, source[i], constant[i], v[1:])

    def wanted(i):
        v = [1, 2, 3]
        v[i] += 10
        return [*v, v[i] - 10, [7, 8, 9][i], *v[1:]]

    got = each(indexed, vectors([[1, 2, 3]] * 6), np.arange(-3, 3), out=lc.Vector[lc.f32, 7])
    assert got == [wanted(i) for i in range(-3, 3)]


def test_vectors_index_arrays(device):
    @lc.kernel
    def transpose(source, target):
        cell = lc.dispatch_id().xy
        target[cell.yx] = source[cell]

    array = np.arange(15, dtype="i4").reshape(3, 5)
    target = device.create_buffer(lc.i32, (5, 3))
    device.run(transpose(device.from_numpy(array), target).dispatch(3, 5))
    assert target.numpy().tolist() == array.T.tolist()


def test_rows_of_arrays_stand_for_vectors(device):
    @lc.kernel
    def combine(rows, out):
        i = lc.dispatch_id().x
        out[i, 0] = rows[i]
        out[i, 1] = rows[i] * lc.float3(rows[i]) + lc.float3(1, rows[i, :2])
        out[i, 2] = lc.float3x3(rows[:3]) @ lc.float3(lc.Array[lc.f32, 3](rows[i]))

    rows, out = ROWS[0], device.create_buffer(lc.float3, (19, 3))
    device.run(combine(device.from_numpy(rows), out).dispatch(19))
    wanted = [rows, rows * rows + np.insert(rows[:, :2], 0, 1, axis=1), rows @ rows[:3].T]
    assert np.array_equal(out.numpy(), np.stack(wanted, axis=1))
    with pytest.raises(TypeError, match="an array of length 4 was given for 3"):
        device.run(combine(device.create_buffer(lc.i32, (19, 4)), out).dispatch(19))


def test_builtins_and_truth(each, vectors):
    def results(v):
        weighted = sum(k * x for k, x in enumerate(v))
        truths = [lc.any(v > 10), lc.all(v > -10), any(v > 10), lc.all(x > -10 for x in v), 4 in v]
        return [len(v), sum(v), min(v), max(v), weighted, *truths]

    def wanted(v):
        truths = [max(v) > 10, min(v) > -10] * 2
        return [3, sum(v), min(v), max(v), v[1] + 2 * v[2], *truths, 4 in v]

    assert each(results, vectors(ROWS[0]), out=lc.Array[lc.f32, 10]) == list(map(wanted, ROWS[0].tolist()))


def test_geometry(each, vectors):
    def results(a, b):
        unit, normal = lc.normalize(a), lc.normalize(b)
        numbers = [
            (lc.dot(a, b), lc.length(a), lc.length_squared(a)),
            (lc.distance(a, b), lc.cross(a.xy, b.xy), 0),
        ]
        bounced = [lc.reflect(unit, normal), lc.refract(unit, normal, 1.5), lc.faceforward(normal, unit)]
        return [*numbers, lc.cross(a, b), unit, *bounced, lc.faceforward(normal, unit, -normal)]

    def wanted(a, b):
        unit, normal = a / np.linalg.norm(a), b / np.linalg.norm(b)
        numbers = [(a @ b, np.linalg.norm(a), a @ a), (np.linalg.norm(a - b), np.cross(a, b)[2], 0)]
        along, facing = (unit @ normal) * normal, -np.sign(unit @ normal) * normal
        across = 1.5 * (unit - along)
        refracted = across - np.sqrt(1 - across @ across) * normal if across @ across <= 1 else np.zeros(3)
        return [*numbers, np.cross(a, b), unit, unit - 2 * along, refracted, facing, -facing]

    a, b = np.random.default_rng(2).normal(size=(2, 20, 3))
    got = each(results, vectors(a, "f8"), vectors(b, "f8"), out=lc.Array[lc.double3, 8])
    np.testing.assert_allclose(got, list(map(wanted, a, b)), atol=1e-12)


def test_lengths_of_integer_vectors_do_not_wrap(each, vectors):
    def lengths(v):
        return lc.length(v), lc.distance(lc.ubyte2(), v), lc.normalize(v).x * 250

    np.testing.assert_allclose(
        each(lengths, vectors([[150, 200]], "u1"), out=lc.float3), [[250, 250, 150]], 1e-6
    )


def assign(name, value):
    return lambda v: setattr(lc.copy(v), name, value)


@pytest.mark.parametrize(
    ("function", "error", "text"),
    [
        (lambda v: 1 if v > 0 else 0, TypeError, "lc.any"),
        (lambda v: v.w, AttributeError, "no component `w`"),
        (lambda v: v.xg, AttributeError, "xg"),
        (lambda v: v + v.xy, TypeError, "does not match"),
        (lambda v: lc.float4(v), TypeError, "4 components, but 3"),
        (lambda v: lc.float3("123"), TypeError, "expected numbers"),
        (lambda v: v[3], IndexError, "out of range"),
        (lambda v: v[lc.i32(v.z)], IndexError, "index 3 is out of range for length 3"),
        (lambda v: v[v.x], TypeError, "must be an integer"),
        (lambda v: lc.dot(v, v.xy), TypeError, "vectors of one size"),
        (lambda v: lc.cross(v.xyzz, v.xyzz), TypeError, "2 or 3 components"),
        (lambda v: lc.length(v.x), TypeError, "takes a vector"),
        (lambda v: lc.max(v), TypeError, "two or more"),
        (lambda v: lc.sin((v.x, v.y)), TypeError, "numbers and vectors"),
        (assign("xx", (1, 2)), TypeError, "repeats a component"),
        (assign("xy", (1, 2, 3)), TypeError, "does not match"),
        (assign("x", (1, 2)), TypeError, "expected a number"),
    ],
)
def test_mistakes(each, vectors, function, error, text):
    with pytest.raises(error, match=text):
        each(function, vectors([[1, 2, 3]]))
