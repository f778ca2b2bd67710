"""Array programs composed from patterns. They compile to plain loops, with no arrays in between.

Each function takes patterns, buffers, arrays or lists. See `evaluate`.
"""

from collections.abc import Callable
from typing import Any

from luisa_lang.extend import host_thread, is_compiling
from luisa_lang.patterns import views
from luisa_lang.patterns.evaluation import bind, evaluate
from luisa_lang.patterns.reduction import Reduction
from luisa_lang.patterns.views import Pattern, pattern

__all__ = [
    "Pattern", "Reduction", "bind", "evaluate", "fst", "generate", "join", "literal", "map", "pad", "reduce",
    "scan", "slide", "snd", "split", "transpose", "zip",
]  # fmt: skip

_PAD_MODES = {"clamp": "clamp", "edge": "clamp", "zero": "zero", "constant": "zero", "wrap": "wrap"}
_PAD_MODES |= {"reflect": "reflect", "mirror": "reflect", "symmetric": "symmetric"}


def literal(values: object) -> Pattern:
    """A pattern of the given values. Nested lists are rows."""
    return pattern(values)


def generate(n: Any, f: Callable[[int], Any]) -> Pattern:
    """`f(0)`, `f(1)`, and so on, up to `f(n - 1)`."""
    return views.Generate(n, f)


def map(f: Callable[[Any], Any], xs: object) -> Pattern:
    """`f` of each element."""
    return views.Map(f, pattern(xs))


def zip(xs: object, *others: Any) -> Pattern:
    """Tuples of the elements at each index. The lengths must be equal."""
    return views.Zip(tuple([pattern(source) for source in (xs, *others)]))


def fst(pair: Any) -> Any:
    """The first of a tuple."""
    return pair[0]


def snd(pair: Any) -> Any:
    """The second of a tuple."""
    return pair[1]


def reduce(f: Callable[[Any, Any], Any], init: object, xs: object) -> Any:
    """`f(... f(f(init, xs[0]), xs[1]) ...)`. Outermost it is parallel if `f` is associative."""
    source = pattern(xs)
    if not (is_compiling() or host_thread()):
        return Reduction(f, init, source)
    for item in source:
        init = f(init, item)
    return init


def scan(f: Callable[[Any, Any], Any], init: object, xs: object) -> Pattern:
    """What `reduce` has after each element. Outermost it is parallel if `f` is associative."""
    return views.Scan(f, init, pattern(xs))


def split(n: Any, xs: object) -> Pattern:
    """Rows of `n` elements. The length must be a multiple of `n`."""
    return views.Slide(n, n, pattern(xs))


def join(xs: object) -> Pattern:
    """The rows, one after another."""
    return views.Join(pattern(xs))


def transpose(xs: object) -> Pattern:
    """The columns, as rows."""
    return views.Transpose(pattern(xs))


def slide(size: Any, step: Any, xs: object) -> Pattern:
    """Windows of `size` elements, `step` apart. The last must end where `xs` does."""
    return views.Slide(size, step, pattern(xs))


def pad(left: Any, right: Any, xs: object, mode: str = "clamp") -> Pattern:
    """More elements at both ends, by "clamp", "zero", "wrap", "reflect" or "symmetric"."""
    if mode not in _PAD_MODES:
        raise ValueError(f"the mode must be one of {', '.join(_PAD_MODES)}, not {mode!r}")
    return views.Pad(left, right, pattern(xs), _PAD_MODES[mode])
