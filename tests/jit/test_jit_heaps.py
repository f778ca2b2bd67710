"""Each iteration of a parallel loop has a heap, for the language's strings, lists and maps."""

import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang import fields as F
from tests.support.jit_cases import INTS, X, agrees, cases

HEAPS = []
LINES = np.frombuffer(
    b"".join(f"x={k * 1.5}, y={k}".ljust(20).encode() for k in range(40)), np.uint8
).reshape(40, 20)


@cases(HEAPS, INTS)
def lists(a):
    out = np.zeros(len(a))
    for i in lc.prange(len(a)):
        divisors = lc.List[lc.i64]()
        for k in range(1, abs(a[i]) + 1):
            if a[i] % k == 0:
                divisors.append(k)
        divisors.reverse()
        out[i] = len(divisors) + (divisors[0] if divisors else 0) + sum(divisors)
    return out


@cases(HEAPS, INTS)
def maps_and_a_reduction(a):
    most = 0
    for i in lc.prange(len(a) - 10):
        counts = lc.Dict[lc.i64, lc.i64]()
        for value in a[i : i + 10]:
            counts[value % 7] = counts.get(value % 7, 0) + 1
        most = max(most, int(max(counts.values())))
    return most


@cases(HEAPS, X)
def numbers_as_text(x):
    lengths = np.zeros(len(x), int)
    for i in lc.prange(len(x)):
        text = f"{float(x[i]):.3f}".rstrip("0").replace("0.", "point ")
        lengths[i] = len(text.upper()) + text.count("1") + int(str(i)[::-1])
    return lengths


@cases(HEAPS, LINES)
def parsing(lines):
    values = np.zeros((len(lines), 2))
    for i in lc.prange(len(lines)):
        for k, part in enumerate(bytes(lines[i]).decode().split(",")):
            values[i, k] = float(part.partition("=")[2])
    return values


@cases(HEAPS, 30)
def a_grid_with_scopes(n):
    out = np.zeros((n, n))
    for i, j in lc.ndrange(n, n):
        kept = lc.malloc(lc.f64, 300)
        for k in range(4):
            with lc.heap_scope():
                scratch = lc.malloc(lc.f64, 100 + k)
                scratch[j] = i
                kept[k] = scratch[j] + len(scratch)
        out[i, j] = kept[3] + kept[4]
    return out


@pytest.mark.parametrize(("function", "args"), HEAPS)
def test_a_heap(place, function, args):
    assert "runs in parallel" in agrees(function, *args, device=place).explain(*args)


def test_each_active_cell_has_a_heap(place):
    root, mass = F.Root(), F.field(lc.i32)
    root.pointer("i", 8).dense("i", 64).place(mass)
    root.allocate(place)
    mass[70] = mass[300] = 5

    @lc.jit(device=place)
    def digits():
        for i in mass.active():
            mass[i] += len(str(i) * 100)

    digits()
    assert (mass[70], mass[127], mass[128], mass[300]) == (205, 300, 0, 305)


def test_the_limits_name_their_settings(place, settings):
    def fill(n, size):
        total = 0
        for _ in lc.prange(n):
            total += len(lc.malloc(lc.u8, size))
        return total

    with pytest.raises(MemoryError, match="Raise heap_size=4096"):
        lc.jit(fill, device=place)(100, 5000)
    larger = lc.jit(fill, device=place, heap_size=8192)
    assert larger(100, 5000) == 500_000
    settings(max_heap_bytes=8192 * 99)
    with pytest.raises(MemoryError, match=r"100 iterations .* raise lc\.settings\.max_heap_bytes"):
        larger(100, 5000)
