"""Which loops end soon enough to look for Ctrl-C only once."""

import numpy as np
import pytest

import luisa_lang as lc
from lowering.analysis.loops import walks_an_array
from lowering.backends.llvm import control


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        (lambda a, k: a[k], True),
        (lambda a, k: a[k & 3], False),
        (lambda a, k: a[0] * k, False),
        (lambda a, k: a[k] if k < 4 else 0, False),
    ],
)
def test_only_an_array_that_each_pass_walks_bounds_a_loop(term, expected, monkeypatch):
    @lc.kernel(checked=False, simd_width=1)
    def total(a, out):
        result = lc.i32(0)
        for k in range(out[0]):
            result += term(a, lc.i32(k))
        out[1] = result

    loops = []
    monkeypatch.setattr(control, "walks_an_array", lambda loop: loops.append(loop) or walks_an_array(loop))
    total(np.zeros(4, "i4"), np.zeros(2, "i4")).assembly("cpu")
    assert {walks_an_array(loop) for loop in loops} == {expected}
