"""Compares both modes of a whole program's derivative with central differences in CPython."""

import copy
import functools

import numpy as np

import luisa_lang as lc
from bytecode_frontend.values import pytrees

STEP = 1e-6


def _is_inexact(leaf):
    return leaf is not None and np.asarray(leaf).dtype.kind in "fc"


def _direction(tree, random):
    def of(leaf):
        if not _is_inexact(leaf):
            return None
        real, imag = random.uniform(-1, 1, (2, *np.shape(leaf)))
        return (real + 1j * imag if np.iscomplexobj(leaf) else real)[()]

    return pytrees.rebuild(tree, of)


def _flat(tree):
    parts = pytrees.split(tree)
    return [leaf for child in parts[1] for leaf in _flat(child)] if parts else [tree]


def _dot(direction, tree):
    pairs = zip(_flat(direction), _flat(tree), strict=True)
    return sum(np.vdot(a, b).real for a, b in pairs if a is not None)


def agrees_with_differences(function, args, seed=0, is_lenient=False):
    """If it `is_lenient`, the function may have kinks, f32 numbers and results that are not finite."""
    random, compiled = np.random.default_rng(seed), lc.jit(function)
    tangents, value = _direction(args, random), function(*copy.deepcopy(args))
    cotangent = _direction(value, random)

    def moved(step):
        changes = iter(_flat(tangents))
        given = pytrees.rebuild(
            args, lambda x: copy.copy(x) if (t := next(changes)) is None else x + step * t
        )
        return _dot(cotangent, function(*given))

    high, middle, low = map(moved, (STEP, 0, -STEP))
    (forward, tangent), (backward, adjoints) = (
        lc.jvp(compiled, args, tangents),
        lc.vjp(compiled, args, cotangent),
    )
    if is_lenient and not np.isfinite([high, middle, low, _dot(cotangent, tangent)]).all():
        return
    size = sum(np.abs(x).sum() for x in _flat([value, tangent]) if _is_inexact(x)) if is_lenient else 0
    close = functools.partial(np.testing.assert_allclose, rtol=1e-10, atol=1e-5 * size)
    for found in (forward, backward):
        close(_dot(cotangent, found), middle)
    close(_dot(tangents, adjoints), _dot(cotangent, tangent))
    is_smooth = (
        abs(high + low - 2 * middle) <= 1e-6 * STEP * size and "float32" not in function.__code__.co_names
    )
    if is_smooth or not is_lenient:
        close((high - low) / (2 * STEP), _dot(cotangent, tangent), rtol=1e-6)
