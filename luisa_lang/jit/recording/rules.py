"""The derivatives of the functions that NumPy runs for a program.

The adjoint of a complex number has that of its real part and that of its imaginary part. So the adjoint of
a linear map is its conjugate transpose.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import _umath_linalg as lapack


class Applied(NamedTuple):
    """One call. `inputs` are its arrays and run-time numbers, and `bound` puts others in their places."""

    function: Any
    bound: Callable[[Sequence[Any]], tuple[Sequence[Any], dict[str, Any]]]
    inputs: Sequence[Any]
    result: Any

    def on(self, inputs: Sequence[Any]) -> Any:
        args, kwargs = self.bound(inputs)
        return self.function(*args, **kwargs)

    def operand(self, position: int) -> Any:
        """It may be a constant, and so no input."""
        return np.asarray(self.bound(self.inputs)[0][position])


class Rule(NamedTuple):
    """Each takes a call, the position of one input, and a derivative."""

    tangent: Callable[[Applied, int, Any], Any]  # of the result
    adjoint: Callable[[Applied, int, Any], Any]  # of that input
    is_linear: bool = False  # so it needs only the shapes of the inputs and of the result
    operands: int = 1


def _h(matrix: Any) -> Any:
    return matrix.conj().T


def _with_tangent(call: Applied, at: int, tangent: Any) -> Any:
    """For a function that is linear in each input."""
    return call.on([tangent if n == at else x for n, x in enumerate(call.inputs)])


def _product_adjoint(call: Applied, at: int, weight: Any) -> Any:
    """A weight of 0 gives 0, even with a factor that is not finite."""
    other = _h(call.inputs[1 - at])
    if np.isfinite(other).all():
        return other @ weight if at else weight @ other
    is_bad, counts = ~np.isfinite(other), weight != 0
    adjoint = np.where(is_bad, 0, other) @ weight if at else weight @ np.where(is_bad, 0, other)
    return np.where(is_bad @ counts if at else counts @ is_bad, np.nan, adjoint)


def _solve_tangent(call: Applied, at: int, tangent: Any) -> Any:
    return np.linalg.solve(call.inputs[0], tangent if at else -tangent @ call.result)


def _solve_adjoint(call: Applied, at: int, weight: Any) -> Any:
    adjoint, count = np.linalg.solve(_h(call.inputs[0]), weight), len(weight)
    return adjoint if at or not count else -adjoint.reshape(count, -1) @ _h(call.result.reshape(count, -1))


def _cofactors(matrix: Any) -> Any:
    """Unlike the determinant times the inverse, it also works for a singular matrix."""
    u, sigma, vh = np.linalg.svd(matrix)
    others = np.prod(np.where(np.eye(len(sigma), dtype=bool), 1, sigma), axis=1)
    return np.linalg.det(u) * np.linalg.det(vh) * ((u * others) @ vh).conj()


def _lower_half(matrix: Any) -> Any:
    return np.tril(matrix, -1) + np.diag(np.diag(matrix).real / 2)


def _cholesky_tangent(call: Applied, _: int, tangent: Any) -> Any:
    """LAPACK reads only the lower triangle."""
    half, inverse = _lower_half(tangent), np.linalg.inv(call.result)
    return call.result @ _lower_half(inverse @ (half + _h(half)) @ _h(inverse))


def _cholesky_adjoint(call: Applied, _: int, weight: Any) -> Any:
    inverse = np.linalg.inv(call.result)
    whole = _h(inverse) @ _lower_half(_h(call.result) @ weight) @ inverse
    return _lower_half(whole + _h(whole))


def _fitted(array: Any, shape: Sequence[int]) -> Any:
    """Cut, or padded with zeros."""
    result = np.zeros(shape, array.dtype)
    common = tuple(slice(min(pair)) for pair in zip(shape, array.shape, strict=True))
    result[common] = array[common]
    return result


def _fourier_adjoint(call: Applied, _: int, weight: Any) -> Any:
    name, shape, (args, kwargs) = call.function.__name__, call.inputs[0].shape, call.bound(call.inputs)
    (bound := inspect.signature(call.function).bind(*args, **kwargs)).apply_defaults()
    given = bound.arguments
    sizes = given.get("s") if given.get("n") is None else [given["n"]]
    axes = [given["axis"]] if "axis" in given else given["axes"]
    axes = [*range(-len(shape if sizes is None else sizes), 0)] if axes is None else [*axes]
    norm: Any = {"ortho": "ortho", "forward": "backward"}.get(given["norm"], "forward")
    if name.startswith("irfft"):
        length = weight.shape[axes[-1]]
        spectrum = np.fft.rfftn(weight, axes=axes, norm=norm)
        np.moveaxis(spectrum, axes[-1], 0)[1 : (length + 1) // 2] *= 2  # these stand for two terms each
        return _fitted(spectrum, shape)
    whole = [*weight.shape]
    if name.startswith("rfft"):
        whole[axes[-1]] = shape[axes[-1]] if sizes is None or sizes[-1] == -1 else sizes[-1]
    transform = np.fft.fftn if name.startswith("ifft") else np.fft.ifftn
    return _fitted(transform(_fitted(weight, whole), axes=axes, norm=norm), shape)


def _moved(call: Applied, at: int, array: Any) -> Any:
    """For a function that only moves elements. The other inputs' floats are taken as zeros."""
    others = [np.zeros(x.shape, array.dtype) if np.asarray(x).dtype.kind in "fc" else x for x in call.inputs]
    return _with_tangent(call._replace(inputs=others), at, array)


def _undoing(move: Callable[[Applied, int, Any], Any]) -> Rule:
    """Where each element goes shows when their numbers are moved instead."""

    def adjoint(call: Applied, at: int, weight: Any) -> Any:
        shape = call.inputs[at].shape
        sums = np.zeros(np.prod(shape, dtype=int) + 1, weight.dtype)
        np.add.at(sums, move(call, at, np.arange(1.0, len(sums)).reshape(shape)).astype(int), weight)
        return sums[1:].reshape(shape)

    return Rule(move, adjoint)


def _sliding_adjoint(call: Applied, at: int, weight: Any) -> Any:
    """Of `np.convolve`. Its shorter modes give the middle of the full result."""
    first, second = (call.operand(n).size for n in range(2))
    before = (first + second - 1 - len(weight)) // 2
    full = np.pad(weight, (before, first + second - 1 - len(weight) - before))
    return np.correlate(full, call.operand(1 - at).ravel(), "valid").reshape(call.operand(at).shape)


def _sorted(call: Applied, _: int, tangent: Any) -> Any:
    args, kwargs = call.bound(call.inputs)
    axis = args[1] if len(args) > 1 else kwargs.get("axis", -1)
    return np.take_along_axis(
        tangent.ravel() if axis is None else tangent, np.argsort(args[0], axis, "stable"), axis
    )


def _kronecker_adjoint(call: Applied, at: int, weight: Any) -> Any:
    ndim, other = weight.ndim, np.conj(call.operand(1 - at))
    shapes = [(1,) * (ndim - x.ndim) + x.shape for x in map(call.operand, range(2))]
    blocks = weight.reshape([n for pair in zip(*shapes, strict=True) for n in pair])
    summed = [*range(1 - at, 2 * ndim, 2)], [*range(ndim)]
    return np.tensordot(blocks, other.reshape(shapes[1 - at]), summed).reshape(call.inputs[at].shape)


def _contraction_adjoint(call: Applied, at: int, weight: Any) -> Any:
    """Of `np.tensordot`."""
    a, b, ((_, _, *rest), kwargs) = call.operand(0), call.operand(1), call.bound(call.inputs)
    axes = rest[0] if rest else kwargs.get("axes", 2)
    pairs = (
        zip(range(-axes, 0), range(axes), strict=True)
        if not hasattr(axes, "__len__")
        else np.broadcast(*axes)
    )
    letters = [[*range(a.ndim)], [*range(a.ndim, a.ndim + b.ndim)]]
    for first, second in pairs:
        letters[1][second] = letters[0][first]
    kept = [x for x in (*letters[0], *letters[1]) if (x in letters[0]) != (x in letters[1])]
    return np.einsum(weight, kept, np.conj((b, a)[at]), letters[1 - at], letters[at], optimize=True)


_FOURIER = (getattr(np.fft, f"{kind}fft{axes}") for kind in ("", "i", "r", "ir") for axes in ("", "2", "n"))
_MOVES = (np.fft.fftshift, np.fft.ifftshift, np.delete, np.repeat, np.resize, np.take, np.tril, np.triu)

OF_LOOPS: dict[Any, Rule] = {
    np.matmul: Rule(_with_tangent, _product_adjoint),
    lapack.solve: Rule(_solve_tangent, _solve_adjoint),
    lapack.solve1: Rule(_solve_tangent, _solve_adjoint),
    lapack.inv: Rule(
        lambda call, _, tangent: -call.result @ tangent @ call.result,
        lambda call, _, weight: -_h(call.result) @ weight @ _h(call.result),
    ),
    lapack.det: Rule(
        lambda call, _, tangent: np.sum(_cofactors(call.inputs[0]) * tangent),
        lambda call, _, weight: weight * _cofactors(call.inputs[0]).conj(),
    ),
    lapack.cholesky_lo: Rule(_cholesky_tangent, _cholesky_adjoint),
}
"""For NumPy's C loops, which take single matrices and vectors."""

OF_FUNCTIONS: dict[Any, Rule] = {
    np.convolve: Rule(_with_tangent, _sliding_adjoint, operands=2),
    **dict.fromkeys(_FOURIER, Rule(_with_tangent, _fourier_adjoint, is_linear=True)),
    **dict.fromkeys(_MOVES, _undoing(_moved)),
    np.sort: _undoing(_sorted),
    np.kron: Rule(_with_tangent, _kronecker_adjoint, operands=2),
    np.tensordot: Rule(_with_tangent, _contraction_adjoint, operands=2),
}
