"""Tells whether a fold may be regrouped, which a parallel one is."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from luisa_lang.extend import Query, is_commutative, tree_leaves
from luisa_lang.language import CompileError
from luisa_lang.patterns import elements, folds
from luisa_lang.patterns.elements import stored_as

_MAX_ROUNDING = 1e-3


def is_associative(function: folds.Combine, like: Any) -> bool:
    """Whether the function is provably associative, for the elements of the arrays in `like`."""
    try:
        return elements.is_known_commutative(function) or bool(_is_one_operation(function, like))
    except (TypeError, CompileError):  # its two arguments cannot be of one type
        return False


@Query
def _is_one_operation(function: folds.Combine, like: Any) -> Any:
    a, b = stored_as(folds.read(like, 0), like), stored_as(folds.read(like, 1), like)
    return is_commutative(stored_as(function(a, b), like), a, b)


def agree(guessed: Any, found: Any, steps: int) -> bool:
    """Whether two series of results are equal, but for the rounding of so many steps between each two."""
    pairs = zip(tree_leaves(guessed), tree_leaves(found), strict=True)
    return all(_agree(a.numpy(), b.numpy()[: len(a)], steps) for a, b in pairs)


def _agree(guessed: NDArray[Any], found: NDArray[Any], steps: int) -> bool:
    if found.dtype.names:
        return all(_agree(guessed[name], found[name], steps) for name in found.dtype.names)
    if found.dtype.kind != "f":
        return np.array_equal(guessed, found)
    # A result that happens to be small still has the rounding of the terms before it.
    size = np.abs(np.nan_to_num(found.astype(np.float64), posinf=0, neginf=0))
    scale = np.maximum(np.maximum(size, np.median(size, axis=0)), np.concatenate([size[:1], size[:-1]]))
    limits = np.finfo(found.dtype)
    error = min(steps * float(limits.eps), _MAX_ROUNDING) * scale + float(limits.tiny)
    return bool(np.isclose(guessed, found, rtol=0, atol=error, equal_nan=True).all())
