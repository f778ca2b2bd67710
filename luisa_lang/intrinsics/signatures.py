"""How a type checker sees the functions that take numbers and vectors alike."""

# Where no argument is a vector, the first overload is meant to win.
# mypy: disable-error-code=overload-overlap
from typing import Any, Protocol, TypeVar, cast, overload

from bytecode_frontend.markers import runs_natively
from luisa_lang.types.vector import Vector

runs_natively(__name__)

T = TypeVar("T")
N = TypeVar("N")
X = TypeVar("X", bound=float | Vector[Any, Any])


def like(model: T, value: object) -> T:
    """`value`, which a type checker is to take for one of `model`'s type."""
    return cast(T, value)


class Keeping(Protocol):
    def __call__(self, x: X, /) -> X: ...


class Real(Protocol):
    @overload
    def __call__(self, *args: float) -> float: ...
    @overload
    def __call__(self, *args: Vector[Any, N] | float) -> Vector[float, N]: ...


class Promoting(Protocol):
    @overload
    def __call__(self, *args: int) -> int: ...
    @overload
    def __call__(self, *args: float) -> float: ...
    @overload
    def __call__(self, *args: Vector[int, N] | int) -> Vector[int, N]: ...
    @overload
    def __call__(self, *args: Vector[Any, N] | float) -> Vector[float, N]: ...


class Test(Protocol):
    @overload
    def __call__(self, x: float, /) -> bool: ...
    @overload
    def __call__(self, x: Vector[Any, N], /) -> Vector[bool, N]: ...
