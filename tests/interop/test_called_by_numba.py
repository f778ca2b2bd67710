"""`@njit` and `@cuda.jit` code calls an `@lc.func`."""

import functools
import math
from unittest.mock import Mock

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError

import luisa_lang as lc
from lowering.backends.cuda import numba_adapter
from tests.support.scripts import run_script

TYPES = [np.bool_, np.int8, np.uint8, np.int16, np.uint32, np.int64, np.uint64, np.float32, np.float64]
SQUARES = np.arange(4, dtype="i4") ** 2
SQUARES.flags.writeable = False


@lc.func
def square_plus(x, y):
    return x * x + y


@lc.func
def quotient(a, b):
    return a // b


@lc.func
def everything(x, n):
    """Loops, vectors, a local array, a table, math and a possible fault."""
    steps = lc.Array[lc.f32, 4]()
    for k in range(n):
        steps[k % 4] += lc.length(lc.float2(x, k))
    return steps[n % 4] + math.exp(x), (SQUARES[n % 4] // n, x > 1)


@lc.func
def negated(x):
    return lc.i32(lc.i16(-x)) + lc.i32(lc.i16(abs(x)))


def caller(function):
    return numba.njit(lambda *args: function(*args))


def test_each_type_gives_what_the_host_gives():
    call = caller(square_plus)
    for kind in TYPES:
        x, y = kind(10), kind(3)
        expected = square_plus(x, y)
        assert call(x, y) == expected
        assert call.nopython_signatures[-1].return_type == numba.from_dtype(np.asarray(expected).dtype)
    with pytest.raises(OverflowError, match="i8"):  # Numba's own arithmetic would widen
        call(np.int8(100), np.int8(3))


@pytest.mark.parametrize("decorator", [lc.func, lc.trace])
def test_results(decorator):
    assert caller(decorator(lambda: None))() is None
    assert caller(decorator(lambda: (1, 2.5, True)))() == (1, 2.5, True)
    assert caller(decorator(lambda x: (x, lc.u8(x + x))))(np.uint8(200)) == (200, 144)


def test_the_whole_language_is_there():
    total, rest = caller(everything)(np.float32(1.5), np.int32(7))
    expected = everything(np.float32(1.5), np.int32(7))
    assert total == pytest.approx(float(expected[0]), rel=1e-6)
    assert rest == expected[1] == (1, True)


def test_keywords_and_defaults():
    @lc.func
    def affine(x, scale=2, *, shift=0.5):
        return x * scale - shift

    @numba.njit
    def call(x):
        return affine(x), affine(x, shift=x, scale=3), affine(x, scale=x, shift=3), affine(x=x)

    assert call(np.float32(5)) == (9.5, 10, 22, 9.5)
    assert call.nopython_signatures[0].return_type[0] == numba.float32  # a default stays weak


def test_as_a_global_a_closure_variable_and_an_argument():
    @numba.njit
    def apply(function, x):
        return function(x, 2)

    @numba.njit
    def pass_on(x):
        return apply(quotient, x) + square_plus(x, 0)

    assert [apply(square_plus, 7), apply(quotient, 7), apply(square_plus, 8)] == [51, 3, 66]
    assert len(apply.signatures) == 2
    assert pass_on(7) == 52


def test_a_type_may_widen_while_numba_infers_it():
    @numba.njit
    def iterate():
        x = 0
        for _ in range(3):
            x = square_plus(x, 0.5)
        return x

    assert iterate() == 1.0625


def test_each_caller_sees_the_globals_of_its_own_compilation():
    scale = 2
    scaled = lc.func(lambda x: x * scale)
    first = caller(scaled)
    assert first(5) == 10
    scale = 3
    assert (first(5), caller(scaled)(5)) == (10, 15)


def test_a_wrapper_is_not_taken_for_the_function():
    numba.typeof(square_plus)
    with pytest.raises(ValueError, match="Cannot determine Numba type"):
        numba.typeof(functools.wraps(square_plus)(lambda x, y: 0))


def test_prange():
    @numba.njit(parallel=True)
    def total(values, function):
        result = 0
        for i in numba.prange(len(values)):
            result += function(values[i], y=1) + quotient(values[i], 3)
        return result

    values = np.arange(-500, 500)
    assert total(values, square_plus) == (values**2 + 1 + values // 3).sum()


def test_it_is_inlined_and_vectorised():
    @numba.njit
    def apply(out, values):
        for i in range(len(out)):
            out[i] = square_plus(values[i], values[i])

    apply(np.zeros(4, "f4"), np.zeros(4, "f4"))
    text = apply.inspect_llvm(apply.signatures[0])
    assert not [line for line in text.splitlines() if "call" in line and "luisa_lang" in line]
    assert "x float>" in text


class Refusal(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


@lc.func
def picky(x, n):
    assert x >= 0, f"{x} is negative"
    if n == 9:
        raise Refusal(x, n)
    return SQUARES[n] // n


def test_faults_keep_their_type_text_and_line():
    call = caller(picky)
    for args, error, text in [
        ((-1.5, 1), AssertionError, "-1.5 is negative"),
        ((1.0, 0), ZeroDivisionError, "by zero"),
        ((1.0, -7), IndexError, "index -7 is out of range for length 4"),
        ((2.0, 9), Refusal, "2.0 and 9"),
    ]:
        with pytest.raises(error, match=text) as caught:
            call(*args)
        assert type(caught.value) is error
        assert f'{__file__}", line' in str(caught.value)
    assert call(1.0, 3) == 3


def test_njit_code_can_catch_a_fault():
    @numba.njit
    def attempt(x, n):
        try:
            return picky(x, n)
        except Exception:
            return -1

    assert [attempt(1.0, 3), attempt(1.0, 0), attempt(-1.0, 3)] == [3, -1, -1]


def test_a_fault_on_any_thread_of_prange_is_raised():
    helper = caller(picky)

    @numba.njit(parallel=True)
    def total(values, n):
        result = 0
        for i in numba.prange(len(values)):
            result += picky(values[i], 1)
        for i in numba.prange(len(values)):
            result += helper(1.0, n if i == len(values) - 1 else 1)
        return result

    @numba.njit
    def attempt(values):
        try:
            return total(values, 1)
        except Exception:
            return -1

    for bad in (0, 99, slice(None)):
        values = np.ones(100)
        values[bad] = -2
        with pytest.raises(AssertionError, match=r"-2\.0 is negative"):
            total(values, 1)
        assert attempt(values) == -1
    with pytest.raises(ZeroDivisionError):
        total(np.ones(100), 0)
    assert attempt(np.ones(100)) == 200


WRITABLE = np.zeros(3)


@pytest.mark.parametrize(
    ("function", "argument", "text"),
    [
        (
            lambda x: x[0],
            np.zeros(3),
            r"takes only bools, integers, float32 and float64 .* not array\(float64",
        ),
        (lambda x: x, 1j, "not complex128"),
        (lambda x: x[0], (1, 2), "not UniTuple"),
        (lambda x: lc.float3(x), 1.0, "cannot return a float3"),
        (lambda x: [x], 1.0, "cannot return a list"),
        (lambda x: print(x), 1.0, "cannot print"),
        (lambda x: WRITABLE[x], 1, "cannot use the writable array `WRITABLE`"),
        (lambda x: lc.dispatch_id().x, 1, "in no dispatch"),
        (lambda x: lc.thread_id().x, 1, "in no dispatch"),
        (lambda x: lc.sync_block(), 1, "in no dispatch"),
        (lambda x, y: x, 1, "missing a required argument: 'y'"),
        (lambda x: x + missing, 1, r"missing[\s\S]*test_called_by_numba.py"),
    ],
)
def test_refusals(function, argument, text):
    with pytest.raises(TypingError, match=text):
        caller(lc.func(function))(argument)


@pytest.mark.slow
def test_a_caller_can_be_cached_and_nothing_else_need_be_imported(tmp_path):
    script = """
        import sys
        import luisa_lang as lc
        assert not {"numba.cuda", "luisa_lang.interop.numba_calls"} & sys.modules.keys()
        import numba

        @lc.func
        def invert(x):
            assert x, f"got {x}"
            return 6 // x

        @numba.njit(cache=True)
        def call(x):
            return invert(x)

        try:
            print(call(2), len(call.stats.cache_hits))
            call(0)
        except AssertionError as error:
            print(str(error).splitlines()[0])
        assert "numba.cuda" not in sys.modules
        """
    for hits in (0, 1):
        run = run_script(tmp_path, script)
        assert (run.stdout, run.returncode) == (f"3 {hits}\ngot 0\n", 0), run.stderr


LIBRARY = "import luisa_lang as lc\nFACTOR = {}\n@lc.func\ndef scale(x):\n    return x * FACTOR\n"


@pytest.mark.slow
def test_a_cached_caller_notices_a_change_in_another_file(tmp_path):
    script = """
        import os, numba
        from library import scale

        @numba.njit(cache=True)
        def direct(x):
            return scale(x)

        @numba.njit(cache=True)
        def indirect(x):
            return direct(x)

        @numba.njit(cache=True, parallel=True)
        def parallel(x):
            total = 0
            for _ in numba.prange(1):
                total += scale(x)
            return total

        for function in [direct, parallel] + [indirect] * os.path.exists("ran"):
            print(function(1), len(function.stats.cache_hits), end=", ")
        open("ran", "w").close()
        """
    for factor, expected in (2, "2 0, 2 0, "), (2, "2 1, 2 1, 2 0, "), (3, "3 0, 3 0, 3 0, "):
        (tmp_path / "library.py").write_text(LIBRARY.format(factor))
        run = run_script(tmp_path, script)
        assert run.stdout == expected, run.stderr


@pytest.mark.parametrize("launch", ["device.run(bound.dispatch(1))", "ask_numba(np.zeros(1))"])
@pytest.mark.slow
def test_numba_and_a_kernel_can_compile_on_two_threads(tmp_path, launch):
    script = f"""
        import faulthandler, threading, numba, numpy as np, luisa_lang as lc
        from numba.core.compiler_lock import global_compiler_lock

        @lc.kernel
        def store(out):
            out[0] = 1

        @lc.kernel
        def ask_numba(out):
            out[0] = lc.comptime(one())

        one, add = numba.njit(lambda: 1), lc.func(lambda x: x + 1)
        device, bound = lc.Device("cpu"), store(np.zeros(1))
        faulthandler.dump_traceback_later(30, exit=True)
        with global_compiler_lock:  # as if Numba were already at work
            (thread := threading.Thread(target=lambda: {launch})).start()
            thread.join(0.5)
            print(numba.njit(lambda x: add(x))(1))
        thread.join()
        """
    run = run_script(tmp_path, script)
    assert (run.stdout, run.stderr) == ("2\n", "")


@pytest.fixture
def cuda(monkeypatch):
    if not numba_adapter.can_compile():
        pytest.skip("needs numba-cuda")
    from numba import cuda

    if lc.Device().name != "cuda":  # a device function asks the GPU what to compile for
        monkeypatch.setattr(cuda.dispatcher, "get_current_device", lambda: Mock(compute_capability=(9, 0)))
    return cuda


def cuda_kernel(cuda):
    @cuda.jit(device=True)
    def apply(function, x):
        return function(x, y=x)

    def kernel(floats, integers, shorts):
        i = cuda.grid(1)
        total, (part, is_large) = everything(floats[i], integers[i])
        floats[i] = total + apply(square_plus, floats[i]) + square_plus(floats[i], y=floats[i])
        integers[i] = part + is_large + negated(shorts[i])

    return kernel


CUDA_SIGNATURE = (numba.float32[::1], numba.int32[::1], numba.int16[::1])


@pytest.mark.parametrize("options", [{}, {"debug": True, "opt": False}, {"fastmath": True, "lineinfo": True}])
def test_cuda_code_compiles(cuda, options):
    options = options | {"cc": (9, 0), "device": False, "abi": "numba", "output": "ptx"}
    ptx = "".join(cuda.compile_all(cuda_kernel(cuda), CUDA_SIGNATURE, **options)[0])
    assert "__assertfail" in ptx
    if "debug" not in options:
        assert "luisa_lang_func" not in ptx  # it is inlined
        assert "neg.s16" not in ptx and "abs.s16" not in ptx  # see `lowering.backends.cuda.errata`


def test_cuda_code_gets_the_same_refusals(cuda):
    def kernel(values):
        square_plus(values, 1)

    with pytest.raises(TypingError, match="takes only bools"):
        cuda.compile_ptx(kernel, CUDA_SIGNATURE[:1], cc=(9, 0))


@pytest.mark.filterwarnings("ignore:.*Grid size", "ignore:.*Host array")
@pytest.mark.parametrize("options", [{}, {"debug": True, "opt": False}, {"lto": True}])
def test_on_the_gpu(gpu, cuda, options):
    floats, integers = np.linspace(0, 2, 32, dtype="f4"), np.arange(1, 33, dtype="i4")
    shorts = np.arange(-32768, 32768, 2048).astype("i2")
    results = [everything(x, n) for x, n in zip(floats, integers)]
    totals = [float(total + 2 * square_plus(x, x)) for (total, _), x in zip(results, floats)]
    counts = [int(sum(rest) + negated(short)) for (_, rest), short in zip(results, shorts)]
    cuda.jit(**options)(cuda_kernel(cuda))[1, 32](floats, integers, shorts)
    np.testing.assert_allclose(floats, totals, rtol=1e-5)
    assert integers.tolist() == counts


def test_a_cached_cuda_kernel_notices_a_change_in_another_file(gpu, tmp_path):
    script = """
        import numpy as np, luisa_lang as lc
        lc.Device("cuda")
        from numba import cuda
        from library import scale

        @cuda.jit(cache=True)
        def kernel(values):
            values[0] = scale(values[0])

        kernel[1, 1](values := np.ones(1, int))
        print(values[0], len(kernel.stats.cache_hits))
        """
    for factor, expected in (2, "2 0\n"), (2, "2 1\n"), (3, "3 0\n"):
        (tmp_path / "library.py").write_text(LIBRARY.format(factor))
        run = run_script(tmp_path, script)
        assert run.stdout == expected, run.stderr


def test_a_fault_on_the_gpu_fails_the_launch(gpu, tmp_path):
    run = run_script(
        tmp_path,
        """
        import numpy as np, luisa_lang as lc
        lc.Device("cuda")
        from numba import cuda

        @lc.func
        def invert(x):
            return 6 // x

        @cuda.jit
        def kernel(values):
            values[cuda.grid(1)] = invert(values[cuda.grid(1)])

        kernel[1, 4](np.arange(4))
        cuda.synchronize()
        print("went on")
        """,
    )
    assert run.returncode and "went on" not in run.stdout
    assert "ZeroDivisionError" in run.stdout + run.stderr
    assert "CUDA_ERROR_ASSERT" in run.stderr
