"""What `@lc.jit` cannot compile is an error or a warning, at its line."""

import math

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.jit_cases import X

pytestmark = pytest.mark.every_python

PRELUDE = "import numpy as np, luisa_lang as lc\ndef f(a, n):\n    s, tmp, items = 1.0, np.zeros(3), []\n"
REFUSED = {
    "carried": ("for i in lc.prange(n):\n s = s * 0.5 + a[i]  #\nreturn s", "`s` carries a value"),
    "scan": ("for i in lc.prange(n):\n s += a[i]\n a[i] = s  #", "`s` carries a value"),
    "previous": ("for i in lc.prange(n):\n a[i] = s  #\n s = i", "`s` carries a value"),
    "hand-made maximum": (
        "for i in lc.prange(n):\n if a[i] > s:  #\n  s = a[i]\nreturn s",
        r"s = max\(s, x\)",
    ),
    "carried array": ("for i in lc.prange(n):\n tmp = tmp + a[i]  #", "`tmp` carries a value"),
    "partial sum": ("for i in lc.prange(n):\n tmp += 1  #\n a[i] = tmp[0]", "element of `tmp` that another"),
    "old counter": (
        "for k in range(2):\n s += k\nfor i in lc.prange(n):\n a[i] = k  #\n for k in range(i):\n  pass",
        "`k`",
    ),
    "last value": ("for i in lc.prange(n):\n s = a[i]  #\nreturn s", "`s` is read after this parallel loop"),
    "neighbour": ("for i in lc.prange(1, n):\n a[i] = a[i - 1] + 1  #", "that another writes"),
    "diagonal": (
        "g = a.reshape(4, 25)\nfor i in lc.prange(1, 4):\n for j in range(9):\n  g[i, j] = g[i-1, j+1]  #",
        "another writes",
    ),
    "blocks": ("for i in lc.prange(n):\n a[i // 4] = i  #", "one element of `a`"),
    "thread ids": ("for i in lc.prange(n):\n a[i] = lc.dispatch_id().x  #", "no thread ids"),
    "stale expression": (
        "g = a.reshape(4, 25)\nh = g[:]\nfor i in range(n):\n h[0], h[1] = g[1] * 2, g[0] * 3  #",
        "changed after",
    ),
    "modulo": ("for i in lc.prange(n):\n tmp[i % 3] = a[i]  #", "one element of `tmp`"),
    "shared scratch": ("for i in lc.prange(n):\n tmp[0] = i  #\n a[i] = tmp.sum()", "one element of `tmp`"),
    "row sums": ("for i, j in lc.ndrange(3, n):\n tmp[i] = a[j]  #", "one element of `tmp`"),
    "break": ("for i in lc.prange(n):\n if a[i] > 0:\n  return i  #", "cannot end a parallel loop"),
    "append": ("for i in range(n):\n items.append(a[i])  #", "list"),
    "numpy": ("for i in range(n):\n a[i] = np.percentile(tmp, 50)  #", "`percentile`"),
    "method": ("for i in range(n):\n a[i] = tmp.cumsum()[1]  #", "cumsum"),
    "native": ("for i in range(n):\n for j in range(n):\n  a[i] = id(j)  #", "`id`"),
    "unknown size": ("for i in lc.prange(n):\n a[i] = np.ones(i).sum()  #", "known before the loop"),
    "list": ("for value in list(a):  #\n s += value", "loop over this list"),
    "try": ("try:\n s = a[0]  #\nexcept IndexError:\n pass", "`try`"),
}


@pytest.mark.parametrize(("body", "cause"), REFUSED.values(), ids=REFUSED)
def test_refused_at_its_line(body, cause):
    source, names = PRELUDE + "".join(f"    {line}\n" for line in body.splitlines()), {}
    exec(source, names)
    with pytest.raises(lc.CompileError, match=cause) as caught:
        lc.jit(names["f"])(X.copy(), 100)
    assert source.splitlines()[caught.value.lineno - 1].endswith("#")


def test_errors_keep_their_type_and_name_the_line(compiled_device):
    @lc.jit(device=compiled_device)
    def shift(a, by):
        first = a[by]
        for i in lc.prange(len(a)):
            assert a[i + by] >= 0
        return first

    for by, line in (500, 2), (1, 4):
        with pytest.raises(IndexError) as caught:
            shift(X, by)
        text = "".join([str(caught.value), *getattr(caught.value, "__notes__", ())])
        assert f"line {shift.py_func.__code__.co_firstlineno + line}" in text


def test_an_interpreted_loop_around_compiled_ones_warns():
    @lc.jit
    def primes(n):
        found = []
        for candidate in range(2, n):
            for divisor in range(2, math.isqrt(candidate) + 1):
                if candidate % divisor == 0:
                    break
            else:
                found.append(candidate)
        return found

    with pytest.warns(lc.KernelWarning, match="interpreted.*append") as caught:
        assert primes(30) == primes.py_func(30)
    assert caught[0].lineno == primes.py_func.__code__.co_firstlineno + 3
    assert lc.jit(primes, host_loops=True)(30) == primes.py_func(30)


def test_a_long_comprehension_warns():
    squares = lc.jit(lambda n: [i * i for i in range(n)])
    assert squares(5) == [0, 1, 4, 9, 16]
    with pytest.warns(lc.KernelWarning, match="comprehension is interpreted"):
        assert squares(2000)[-1] == 1999**2


def test_numpy_on_large_arrays_in_a_loop_needs_host_loops():
    def smooth(a):
        for _ in range(3):
            a = np.convolve(a, [0.5, 0.5], "same")
        return a

    data = np.arange(5000.0)
    with pytest.raises(lc.CompileError, match="host_loops=True"):
        lc.jit(smooth)(data)
    assert (lc.jit(smooth, host_loops=True)(data) == smooth(data)).all()
