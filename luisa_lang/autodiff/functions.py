"""The derivatives of functions. They are written in the language, so they compose."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from luisa_lang.autodiff import tracing
from luisa_lang.autodiff.hosting import anywhere

T = TypeVar("T")


def value_and_grad_at(
    f: Callable[..., Any], argnums: int | Sequence[int], args: object, kwargs: object
) -> Any:
    """The closures below use no other global, so this is the only name that their cloudpickles hold."""
    return anywhere(tracing.value_and_grad, f, argnums, args, kwargs)


def value_and_grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., tuple[Any, Any]]:
    """A function that gives `f`'s number, and its gradient for one argument or for a tuple of them."""

    def value_and_gradient(*args: object, **kwargs: object) -> Any:
        return value_and_grad_at(f, argnums, args, kwargs)

    return value_and_gradient


def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """As `value_and_grad`, without the value."""

    def gradient(*args: object, **kwargs: object) -> Any:
        return value_and_grad_at(f, argnums, args, kwargs)[1]

    return gradient


def jvp(f: Callable[..., T], primals: Sequence[object], tangents: Sequence[object]) -> tuple[T, T]:
    """`f(*primals)`, and its derivative along the tangents, which are shaped like the primals."""
    result: tuple[T, T] = anywhere(tracing.jvp, f, primals, tangents)
    return result


def vjp(f: Callable[..., T], primals: Sequence[object], cotangent: object) -> tuple[T, tuple[Any, ...]]:
    """`f(*primals)`, and for each primal the gradient of the result's dot product with the cotangent."""
    result: tuple[T, tuple[Any, ...]] = anywhere(tracing.vjp, f, primals, cotangent)
    return result
