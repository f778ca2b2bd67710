"""Programs that NVIDIA's assembler gets wrong, unless `lowering/backends/cuda/errata.py` steps in."""

import importlib
import re

import numba
import numpy as np
import pytest

import luisa_lang as lc
from lowering.backends.cuda import numba_adapter

EXTREMA = [
    lambda a, b, c: min(a, -b, c),
    lambda a, b, c: max(-a, b, c),
    lambda a, b, c: ~min(a, 0 - (b * c + b), c),
    lambda a, b, c: min(a, -b, c) * -b,
    lambda a, b, c: max(a, b * -1, c),
]


@pytest.mark.parametrize("formula", EXTREMA)
@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8"])
def test_an_extremum_of_three_keeps_a_negation(compiled_device, formula, dtype):
    @lc.kernel
    def apply(rows, out):
        i = lc.dispatch_id().x
        out[i] = formula(rows[i, 0], rows[i, 1], rows[i, 2])

    rows = np.random.default_rng(0).integers(-9, 10, (64, 3)).astype(dtype)
    out = compiled_device.create_buffer(rows.dtype, len(rows))
    compiled_device.run(apply(compiled_device.from_numpy(rows), out).dispatch(len(rows)))
    assert out.numpy().tolist() == [formula(*row) for row in rows.tolist()]


def least_by_branches(a, b, c):
    b = -b
    if b < a:
        a = b
    if c < a:
        a = c
    return a


CALLED = [
    *EXTREMA,
    least_by_branches,
    lambda a, b, c: min(a, ~b + 1, c),
    lambda a, b, c: min(lc.i64(a), lc.i64(~b + 1), lc.i64(c)),
    lambda a, b, c: lc.i16(-lc.i16(b << 15)),
    lambda a, b, c: lc.i16(abs(lc.i16(b << 15))),
    lambda a, b, c: lc.i16(~lc.i16(b << 15) + 1),
    lambda a, b, c: lc.i16(-lc.i32(lc.i16(b << 15))),
]
SIGNATURE = (numba.int32[:, ::1], numba.int32[::1])


@pytest.fixture
def cuda():
    if not numba_adapter.can_compile():
        pytest.skip("needs numba-cuda")
    return importlib.import_module("numba.cuda")


def calling(cuda, formula):
    function, least = lc.func(formula), lc.func(lambda a, b, c: min(a, b, c))

    def apply(rows, out):
        i = cuda.grid(1)
        a, b, c = rows[i, 0], rows[i, 1], rows[i, 2]
        out[i] = function(a, b, c) + least(a, numba.int32(-c), b)

    return apply


@pytest.mark.parametrize("formula", CALLED)
def test_numba_s_ptx_has_none_of_the_instructions(cuda, formula):
    ptx, _ = cuda.compile_ptx(calling(cuda, formula), SIGNATURE, cc=(9, 0))
    assert not re.search(r"(min|max)\.s32|(neg|abs)\.s16", ptx)


@pytest.mark.filterwarnings("ignore:.*Grid size", "ignore:.*Host array")
@pytest.mark.parametrize("lto", [False, True])
@pytest.mark.parametrize("formula", CALLED)
def test_a_function_that_cuda_jit_calls_keeps_its_signs(gpu, cuda, formula, lto):
    rows, out = np.random.default_rng(0).integers(-9, 10, (64, 3), np.int32), np.zeros(64, np.int32)
    cuda.jit(lto=lto)(calling(cuda, formula))[1, 64](rows, out)
    assert out.tolist() == [
        int(formula(*map(lc.i32, (a, b, c)))) + min(a, -c, b) for a, b, c in rows.tolist()
    ]


def test_exported_ptx_is_corrected(cuda):
    @lc.func
    def signs(a, b, c, short):
        return min(a, -b, c) + lc.i32(lc.i16(-short))

    compiler = lc.Compiler("ptx")
    compiler.compile(signs, example_inputs=(lc.i32(), lc.i32(), lc.i32(), lc.i16()))
    assert "min.s32" in compiler.output() and not re.search(r"neg\.s16|neg\.s32\s+%", compiler.output())
