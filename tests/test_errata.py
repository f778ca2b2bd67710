"""Programs that NVIDIA's assembler gets wrong, unless `lowering/cuda/errata.py` steps in."""

import numpy as np
import pytest

import luisa_lang as lc


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b, c: min(a, -b, c),
        lambda a, b, c: max(-a, b, c),
        lambda a, b, c: ~min(a, 0 - (b * c + b), c),
        lambda a, b, c: min(a, -b, c) * -b,
        lambda a, b, c: max(a, b * -1, c),
    ],
)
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
