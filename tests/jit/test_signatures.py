"""Signatures and options that were written for Numba, against Numba itself."""

import gc
import itertools
import weakref

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import luisa_lang as lc
from luisa_lang.jit import signatures

NUMBERS = [True, 3, 2.5, 1j, *(np.dtype(code).type(1) for code in "?bBhHiIqQfdF")]
LISTS = [("i4", "i8"), ("f4", "f8"), ("f8", "f4"), ("u1", "i2", "f4", "c16"), ("b1", "u4", "i8", "f8")]


def or_none(function, *args):
    try:
        return function(*args)
    except TypeError:
        return None


@pytest.mark.parametrize("names", LISTS, ids="-".join)
def test_the_choice_of_a_ufuncs_loop(names):
    declared = [f"{name}({name}, {name})" for name in names]
    theirs, parsed = numba.vectorize(declared)(lambda x, y: x), signatures.parse(declared)
    for pair in itertools.product(NUMBERS, repeat=2):
        wanted = or_none(theirs, *(np.array([x]) if isinstance(x, np.generic) else x for x in pair))
        found = or_none(signatures.choose_loop, parsed, pair, "f")
        assert (found and signatures.dtype_for(found.result).name) == (
            None if wanted is None else wanted.dtype.name
        ), pair


@pytest.mark.parametrize("names", LISTS, ids="-".join)
def test_the_choice_of_an_overload(names):
    declared = [f"{name}({name}, {name})" for name in names]
    theirs, ours = (jit(declared)(lambda x, y: np.array(x)[()]) for jit in (numba.njit, lc.jit))
    compared = 0
    for pair in itertools.product(NUMBERS, repeat=2):
        if or_none(theirs, *pair) is not None:
            types = [*map(numba.typeof, pair)]
            wanted = theirs.typingctx.resolve_overload("f", theirs.nopython_signatures, types, {})
            assert signatures.choose(ours.signatures, pair, "f").parameters == wanted.args, pair
            compared += 1
    assert compared > 50


def test_python_numbers_alone_have_64_bits():
    multiply = lc.vectorize(["i4(i4, i4)", "i8(i8, i8)"])(lambda x, y: x * y)
    assert multiply(100_000, 100_000) == 10**10
    scale = lc.vectorize(["f4(f4, f4)", "f8(f8, f8)"])(lambda x, y: x * y)
    assert_array_equal(scale(np.int16([1]), 0.1), np.array([0.1]), strict=True)
    assert_array_equal(scale(np.float32([1]), 0.5), np.float32([0.5]), strict=True)


BODIES = [
    ("i8(u1, u1)", lambda x, y: x + y),
    ("i8(u1, u1)", lambda x, y: x - y),
    ("f8(u1, u1)", lambda x, y: (x + y) / 2),
    ("u1(u1, u1)", lambda x, y: (x + y) // 2),
    ("i8(i4, i4)", lambda x, y: x * y * x * y * x),
    ("u8(u4, u4)", lambda x, y: x * y << 24),
    ("i8(b1, b1)", lambda x, y: x + y),
    ("f8(f4, i4)", lambda x, y: x * 0.1 + y),
    ("b1(i1, u1)", lambda x, y: x * 2 < y),
]


@pytest.mark.parametrize(("declared", "function"), BODIES)
def test_the_types_inside_are_numbas(device, declared, function):
    (signature,) = signatures.parse(declared)
    x, y = (
        np.array(values).astype(signatures.dtype_for(kind))
        for values, kind in zip(([200, 100, 0], [100, 200, 77]), signature.parameters, strict=True)
    )
    wanted = numba.vectorize([declared])(function)(x, y)
    assert_array_equal(lc.vectorize([declared])(function)(x, y), wanted, strict=True)
    jitted = lc.jit(declared, device=device)(function)
    assert_array_equal(np.array([*map(jitted, x, y)]), wanted, strict=True)

    @lc.kernel
    def apply(out, x, y):
        i = lc.dispatch_id().x
        out[i] = jitted(x[i], y[i])

    out = device.create_buffer(wanted.dtype, 3)
    device.run(apply(out, device.from_numpy(x), device.from_numpy(y)).dispatch(3))
    assert_array_equal(out.numpy(), wanted)


@pytest.mark.parametrize("loop", [range, numba.prange])
def test_the_types_in_loops_are_numbas(device, loop):
    def distance(p, q):
        total = p[0] + q[0]
        for k in loop(len(p)):
            total += p[k] * q[k]
        return total

    declared, p, q = "i8(u1[:], u1[:])", np.uint8([200, 100]), np.uint8([100, 250])
    assert lc.jit(declared, device=device)(distance)(p, q) == numba.njit(declared)(distance)(p, q) == 45_300


def test_a_python_int_must_fit_its_parameter():
    with pytest.raises(OverflowError):
        lc.jit("i4(i4)")(lambda x: x)(2**40)
    with pytest.raises(OverflowError):
        lc.vectorize(["u1(u1, u1)"])(lambda x, y: x + y)(np.uint8([1]), 300)


def test_a_tie_between_lossy_conversions_is_refused():
    same = lc.jit(["i4(i4)", "i8(i8)"])(lambda x: x)
    with pytest.raises(TypeError, match="convert them"):
        same(2.5)
    assert same(int(2.5)) == 2


@pytest.mark.parametrize("flags", [{"nsz"}, {"reassoc": False}, {"nnan", "ninf", "contract"}, set()])
def test_fastmath_allows_no_more_than_its_flags(flags):
    def total(values):
        s = 0.0
        for x in values:
            s += x
        return s

    values = np.array([1e16] + [1.0] * 1000 + [-1e16])
    assert lc.jit(fastmath=flags)(total)(values) == total(values) == 0


def test_fastmath_flags():
    def options(flags):
        found = lc.jit(fastmath=flags)(lambda: 0)._subject_.options
        return found.fast_math, found.fuse_multiply_add

    assert options({"fast"}) == options({"fast": True}) == options(True) == (True, True)
    assert options({"contract"}) == (False, True) and options({"fast": False}) == (False, False)
    with pytest.raises(ValueError, match="no flag 'quick'"):
        options({"quick"})
    with pytest.raises(TypeError, match="set or dict"):
        options("nsz")


def test_an_unknown_target():
    with pytest.raises(ValueError, match='"parallel" or "cuda", not \'gpu\''):
        lc.vectorize(["f8(f8)"], target="gpu")


@pytest.mark.parametrize("signature", [(), ("float64[:](int64)",)])
def test_a_result_is_freed_without_the_cycle_collector(signature):
    @lc.jit(*signature)
    def ramp(n):
        result = np.empty(n)
        for k in range(n):
            result[k] = k
        return result

    ramp(1000)
    gc.disable()
    try:
        result = weakref.ref(ramp(1000))
        assert result() is None
    finally:
        gc.enable()
