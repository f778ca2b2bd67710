"""A parallel loop that `@lc.jit` cannot compile is an error, at its line."""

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
    "neighbour": ("for i in lc.prange(1, n):\n a[i] = a[i - 1] + 1  #", "that another writes"),
    "diagonal": (
        "g = a.reshape(4, 25)\nfor i in lc.prange(1, 4):\n for j in range(9):\n  g[i, j] = g[i-1, j+1]  #",
        "another writes",
    ),
    "blocks": ("for i in lc.prange(n):\n a[i // 4] = i  #", "one element of `a`"),
    "thread ids": ("for i in lc.prange(n):\n a[i] = lc.dispatch_id().x  #", "no thread ids"),
    "modulo": ("for i in lc.prange(n):\n tmp[i % 3] = a[i]  #", "one element of `tmp`"),
    "shared scratch": ("for i in lc.prange(n):\n tmp[0] = i  #\n a[i] = tmp.sum()", "one element of `tmp`"),
    "break": ("for i in lc.prange(n):\n if a[i] > 0:\n  return i  #", "cannot end a parallel loop"),
    "numpy": ("for i in lc.prange(n):\n a[i] = np.percentile(tmp, 50)  #", "`percentile`"),
    "method": ("for i in lc.prange(n):\n a[i] = tmp.tolist()[1]  #", "`tolist`"),
    "native": ("for i in lc.prange(n):\n for j in range(n):\n  a[i] = id(j)  #", "`id`"),
    "in a try": ("try:\n for i in lc.prange(n):\n  a[i] = id(i)  #\nexcept IndexError:\n pass", "`id`"),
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
