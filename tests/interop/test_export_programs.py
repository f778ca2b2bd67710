"""A whole `@lc.jit` function, exported as C++, gives what it gives undecorated, and leaks nothing."""

import copy
import ctypes
import random

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.cpp_runner import build, execute, run_dispatch
from tests.support.jit_cases import GRID, INTS, X, assert_same, cases

PROGRAMS = []
WEIGHTS, COUNTS = np.array([0.25, 0.5, 0.25]), np.zeros((2, 2), int)
WEIGHTS.flags.writeable = False


@cases(PROGRAMS, GRID, 300)
def relax(u, steps):
    change = 0.0
    for _ in range(steps):
        new = u.copy()
        for i in lc.prange(1, len(u) - 1):
            new[i] = WEIGHTS[0] * u[i - 1] + WEIGHTS[1] * u[i] + WEIGHTS[2] * u[i + 1]
        change, u = np.abs(new - u).max(), new
    return u, u.T[::2], change


@cases(PROGRAMS, INTS)
def containers(a):
    groups, rows = {}, []
    for value in a:
        groups[value % 7] = groups.get(value % 7, 0) + 1
        rows.append(np.full(abs(value) * 40 + 1, value))
    return np.array([groups[key] for key in sorted(groups)]), sum(row.sum() for row in rows)


def merge_sort(x):
    if len(x) <= 1:
        return x.copy()
    low, high = merge_sort(x[: len(x) // 2]), merge_sort(x[len(x) // 2 :])
    out, i, j = np.empty(len(x), x.dtype), 0, 0
    for k in range(len(out)):
        takes_low = j == len(high) or (i < len(low) and low[i] <= high[j])
        out[k] = low[i] if takes_low else high[j]
        i, j = i + takes_low, j + (not takes_low)
    return out


@cases(PROGRAMS, np.tile(X, 100), GRID)
def recursion_and_numpy(x, m):
    x[::2] = merge_sort(x)[::2]
    return np.sort(x), m @ m.T, m.reshape(-1).cumsum(), np.median(x)


def called(library, export):
    """Through the C interface, as the manual describes it."""
    passed, results = [], []
    for parameter in export.parameters:
        if isinstance(parameter.example, lc.Buffer):
            passed.append(ctypes.c_void_p(parameter.example.words[0]))
        elif parameter.example is not None:
            passed.append(np.ctypeslib.as_ctypes_type(parameter.type.code)(parameter.example))
        else:
            results.append((parameter.type, words := np.zeros(4, np.int64)))
            passed.append(ctypes.c_void_p(words.ctypes.data))
    getattr(library, export.name)(*passed)

    def read(type, words):
        if not hasattr(type, "members"):
            return words.view(np.dtype(type.code).name)[0]
        shape, dtype = words[1 : type.size // 8], np.dtype(type.members[0].type.code)
        data = ctypes.string_at(int(words[0]), int(shape.prod()) * dtype.itemsize)
        ctypes.CDLL(None).free(ctypes.c_void_p(int(words[0])))
        return np.frombuffer(data, dtype).reshape(shape)

    return tuple(read(*result) for result in results)


@pytest.mark.parametrize(("function", "args"), PROGRAMS)
def test_a_program(function, args, tmp_path):
    ours, theirs, compiler = copy.deepcopy(args), copy.deepcopy(args), lc.Compiler("cpp")
    export = compiler.compile(lc.jit(function), ours)
    library = ctypes.CDLL(build(compiler.output(), tmp_path, "-shared", "-fPIC"))
    assert_same((called(library, export), ours), (function(*theirs), theirs))


MAIN = """
#include <cstdio>
#include <cstdlib>
int main() {
    double values[] = {3, 1, 2};
    int64_t counts[4] = {};
    lc_f64_1d found;
    int64_t length;
    grow(values, 3, 3000, counts, 2, 2, &found, &length);
    std::printf("%g %d %d %d\\n", found.data[2], int(found.shape[0]), int(length), int(counts[3]));
    std::free(found.data);
    grow(values, 3, -1, counts, 2, 2, &found, &length);
    std::puts(lc_take_fault()->message);
}
"""


def test_memory_is_freed_also_after_a_fault(tmp_path):
    @lc.jit
    def grow(x, steps):
        kept = [merge_sort(x)]
        for step in range(steps):
            kept.append(np.concatenate((kept[-1][:3] + 1, np.zeros(500))))
            COUNTS[1, 1] += len(kept.pop(0)) > 3
        print("made", len(kept))
        return kept[0], len(np.zeros(steps))

    compiler = lc.Compiler("cpp")
    compiler.compile(grow, (X, 1))
    assert (
        "void grow(const double *x, int32_t x_shape_0, int64_t steps, int64_t *COUNTS," in compiler.header()
    )
    lines = execute([build(compiler.output() + MAIN, tmp_path, "-fsanitize=address")]).decode().splitlines()
    assert lines == ["made 1", "3003 503 3000 2999", "made 1", "negative dimensions are not allowed"]


def test_a_kernel_whose_helper_makes_arrays():
    @lc.njit
    def median_of_first(x, count):
        return np.sort(x[:count])[count // 2]

    @lc.kernel
    def medians(out, x):
        out[lc.dispatch_id().x] = median_of_first(x, lc.dispatch_id().x + 1)

    run_dispatch(medians, (out := np.zeros(100), X), 100)
    assert out.tolist() == [sorted(X[: k + 1])[(k + 1) // 2] for k in range(100)]


def test_refusals():
    with pytest.raises(lc.CompileError, match="needs Python"):
        lc.Compiler("cpp").compile(lc.jit(lambda x: x[0] + random.random()), (X,), "noisy")
    with pytest.raises(lc.CompileError, match="cannot return a list"):
        lc.Compiler("cpp").compile(lc.jit(lambda x: [v for v in x if v > 0]), (X,), "positive")
    doubled = lc.jit(lambda x: x * 2)
    with pytest.raises(lc.CompileError, match=r'Use lc\.Compiler\("cpp"\)'):
        lc.Compiler("llvm").compile(doubled, (X,), "doubled")
    lc.Compiler("cpp").compile(doubled, (X,), "doubled")
