"""Matrices and an assembling kernel for the tests of `lc.sparse`."""

import numpy as np
import scipy.sparse as sp

import luisa_lang as lc


@lc.kernel
def add_triplets(builder, rows, columns, values):
    k = lc.dispatch_id().x
    builder[rows[k], columns[k]] += values[k]


def poisson(side):
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sp.csr_array(sp.kronsum(line, line))


def convection(side):
    """It is not symmetric."""
    return sp.csr_array(poisson(side) + sp.diags_array([-0.9, 0.9], offsets=[-1, 0], shape=(side**2,) * 2))


def elastic(side):
    """Blocks of 3 by 3, which are far from diagonal."""
    coupling = np.array([[40.0, 9, 2], [9, 3, 1], [2, 1, 1]])
    return sp.bsr_array(sp.kron(poisson(side), coupling), blocksize=(3, 3))


def scattered(shape, seed, density=0.15):
    random = np.random.default_rng(seed)
    return sp.csr_array(random.normal(size=shape) * (random.random(shape) < density))


def assert_same(ours, expected, tolerance=1e-12):
    found = ours.to_scipy()
    assert found.has_canonical_format and found.shape == expected.shape
    np.testing.assert_allclose(found.toarray(), expected.toarray(), rtol=tolerance, atol=tolerance)
