"""Lets a solver apply a matrix and a function alike."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from luisa_lang import extend
from luisa_lang import language as lc
from luisa_lang.sparse import arrays, entries
from luisa_lang.sparse.matrix import Matrix
from luisa_lang.sparse.rows import row_times
from luisa_lang.sparse.sweeps import Finish, State, Sweeps, product

Operator = Matrix | Callable[[Any], Any]
Step = lc.Command | Callable[[], object]


class Space(NamedTuple):
    """The vectors of a system. A solver holds them as rows of numbers, and shows them as `b` was given."""

    device: lc.Device
    element: Any
    shape: tuple[int, ...]
    is_numpy: bool

    @property
    def number(self) -> Any:
        return entries.kind(self.element)

    @property
    def length(self) -> int:
        return math.prod(self.shape) * len(extend.cells_of(self.element))

    def vector(self) -> lc.Buffer[Any]:
        return self.device.create_buffer(self.number, self.length)

    def formed(self, vector: lc.Buffer[Any]) -> lc.Buffer[Any]:
        return arrays.regrouped(vector, self.element, self.shape)

    def shown(self, vector: lc.Buffer[Any]) -> Any:
        return arrays.as_given(self.formed(vector), self.is_numpy)

    def taken(self, value: Any, name: str) -> lc.Buffer[Any]:
        """A buffer on the device, if it has the shape of `b`."""
        buffer = arrays.as_buffer(value, name)
        shape, wanted = arrays.numbers(buffer).shape, self.shape + np.dtype(self.element).shape
        if shape not in (wanted, (self.length,)):
            raise ValueError(f"{name} has numbers in the shape {shape}, but b has them in {wanted}")
        return arrays.on_device(buffer, self.device, name)

    def copy(self, source: lc.Buffer[Any], target: lc.Buffer[Any], factor: float = 1.0) -> None:
        arrays.stream_of(self.device).submit(arrays.copying(source, target, factor))


def evaluate(space: Space, function: Operator, x: lc.Buffer[Any], y: lc.Buffer[Any]) -> None:
    """`y = function(x)`, by ordinary launches that a tape can follow."""
    result = function @ space.formed(x) if isinstance(function, Matrix) else function(space.shown(x))
    space.copy(space.taken(result, "the result of the solver's function"), y)


def _multiply(_: State, i: Any, offsets: Any, columns: Any, values: Any, x: Any, y: Any, u: Any) -> Any:
    result = row_times(offsets, columns, values, i, x, y.element)
    y[i] = result
    return lc.double2(product(result, u[i]), product(result, result))


def _measure(_: State, i: Any, y: Any, u: Any) -> Any:
    return lc.double2(product(y[i], u[i]), product(y[i], y[i]))


def applying(space: Space, sweeps: Sweeps, a: Operator, x: Any, y: Any, u: Any, finish: Finish) -> list[Step]:
    """Steps that set `y = a(x)`, and give the dot products of `y` with `u` and with itself to `finish`."""
    if not isinstance(a, Matrix):
        return [functools.partial(evaluate, space, a, x, y), sweeps.summing(_measure, finish, len(y), y, u)]
    element = entries.vector(space.number, a.components(space.formed(x))[0])
    vectors = [arrays.regrouped(vector, element, a.shape[:1]) for vector in (x, y, u)]
    return [
        sweeps.summing(_multiply, finish, a.shape[0], a.offsets, a.columns, a.values, *vectors, gathers=True)
    ]
