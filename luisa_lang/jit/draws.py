"""Random numbers. Serial code draws from CPython's generator, and leaves it as CPython would.

In a parallel loop each iteration has a sequence of its own, which is seeded from that generator.
"""

from __future__ import annotations

import ctypes
import functools
import inspect
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast
from bytecode_frontend.values.kinds import i32, i64, u32, u64
from bytecode_frontend.values.numbers import Number, kind_of
from luisa_lang.jit import results, sampling
from luisa_lang.jit.native import machine
from luisa_lang.jit.native.layouts import call_api, word_at
from luisa_lang.jit.native.machine import Words
from luisa_lang.jit.objects import Opaque
from luisa_lang.jit.unit import called, host_address, host_object, learn, unit, unsupported
from luisa_lang.math.random import Random

runs_natively(__name__)

HOLDS_GIL = "draws random numbers"

_OF_NUMPY: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("random", "rand", "random_sample", "ranf", "sample"), sampling.fraction),
    **dict.fromkeys(("randn", "standard_normal"), sampling.standard_normal),
    "uniform": sampling.uniform,
    "exponential": sampling.exponential,
    "normal": sampling.normal,
    "randint": sampling.numpy_integer,
}
_OF_PYTHON: dict[str, Callable[..., Any]] = {
    "random": sampling.fraction,
    "uniform": sampling.uniform,
    "randrange": sampling.python_range,
    "randint": sampling.python_integer,
}
_CALLED = {
    float: "random 0 standard_normal 0 uniform 2 normal 2 gauss 2 exponential 1 expovariate 1 gamma 2 beta 2 "
    "lognormal 2 laplace 2 chisquare 1 standard_t 1 weibull 1 rayleigh 1 normalvariate 2",
    int: "poisson 1 binomial 2 geometric 1 randint 2",
    i64: "integers 2",
}
"""Methods that Python is called for, each with the most arguments with which it gives one number."""


class _NumpySource:
    """The C struct of a `RandomState`: the address of its `bitgen_t`, and a spare normal number."""

    def __init__(self, generator: np.random.RandomState) -> None:
        self._words = Words(host_address(_state_of(generator), generator))
        self.has_spare, self.spare = (
            Words(self._words.place.at(8), i32),
            Words(self._words.place.at(16), float),
        )

    def _next(self, position: int, kind: Any) -> Any:
        functions = Words(self._words[0])
        return machine.call_c(functions[position], kind, functions[0])

    def fraction(self) -> Any:
        return self._next(3, float)

    def bits(self, count: Any) -> Any:
        (word,) = machine.either(
            count > 32, lambda: [self._next(1, u64).ir], lambda: [cast(self._next(2, u32), u64).ir]
        )
        return cast(Number(word, u64) & ((u64(1) << cast(count, u64)) - u64(1)), int)


@functools.lru_cache(maxsize=16)
def _state_of(generator: np.random.RandomState) -> int:
    """It lies just after the `bitgen_t` of five words that it points to."""
    start = id(generator)
    words = range(start, start + type(generator).__basicsize__, ctypes.sizeof(ctypes.c_void_p))
    if not (found := [at for at in words if word_at(at) == at - 40]):
        raise unsupported("a way to use this version of NumPy's generator")
    return found[0]


class _PythonSource:
    def __init__(self, generator: random.Random) -> None:
        self._random, self._bits = generator.random, generator.getrandbits

    def fraction(self) -> Any:
        return results.number_from(call_api("PyObject_CallNoArgs", int, host_object(self._random)), float)

    def bits(self, count: Any) -> Any:
        return results.number_from(called(self._bits, results.boxed(count)), int)


class _Stream:
    """An iteration's own."""

    def __init__(self, seed: Any, iteration: Any) -> None:
        self._random = evaluator().call(Random, cast(seed, u64), iteration)
        state = machine.on_stack(0, 0)
        self.has_spare, self.spare = Words(state, i32), Words(state.at(8), float)

    def _word(self) -> Any:
        return cast(evaluator().call(self._random.uint), u64)

    def fraction(self) -> Any:
        return cast(self.bits(53), float) * 2.0**-53

    def bits(self, count: Any) -> Any:
        return cast((self._word() << 32 | self._word()) >> 1 >> cast(63 - count, u64), int)


def _source(generator: Any) -> Any:
    unit().has_effects = True
    learn(HOLDS_GIL)
    return (_PythonSource if isinstance(generator, random.Random) else _NumpySource)(generator)


def streams(generator: Any) -> Callable[[Any], _Stream]:
    """Draws a seed, from which the result makes the source of each iteration."""
    return functools.partial(_Stream, cast(_source(generator).fraction() * 2.0**53, int))


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """NotImplemented unless `function` is a method of a generator."""
    generator, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    cls = generator.host_type if isinstance(generator, Opaque) else type(generator)
    if cls not in (np.random.RandomState, np.random.Generator, random.Random):
        return NotImplemented
    if not all(map(kind_of, (*args, *kwargs.values()))):
        raise unsupported("a way to draw several random numbers at once")
    is_parallel = unit().parallel_loop is not None
    formulas = _OF_PYTHON | {"gauss": sampling.normal} if is_parallel else _OF_PYTHON
    formula = {np.random.RandomState: _OF_NUMPY, random.Random: formulas}.get(type(generator), {}).get(name)
    if formula and _accepts(formula, args, kwargs):
        return evaluator().call(
            formula, _own_stream(generator) if is_parallel else _source(generator), *args, **kwargs
        )
    for kind, table in _CALLED.items():
        counts = dict(zip(table.split()[::2], map(int, table.split()[1::2]), strict=True))
        if len(args) <= counts.get(name, -1) and not kwargs and not is_parallel:
            learn(HOLDS_GIL)
            return results.call_python(
                lambda given: getattr(given[0], name)(*given[1:]), (generator, *args), kind
            )
    raise unsupported(f"the random numbers of `{name}`" + " in a parallel loop" * is_parallel)


def _accepts(formula: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        inspect.signature(formula).bind(None, *args, **kwargs)
    except TypeError:
        return False
    return True


def _own_stream(generator: Any) -> Any:
    state, program = evaluator(), unit()
    assert program.parallel_loop is not None
    if program.stream is None:
        state.restart_state.learned["seeds", program.parallel_loop.site] = functools.partial(
            streams, generator
        )
        learn(("has a stream", program.parallel_loop.site))
    module = "random" if isinstance(generator, random.Random) else "numpy.random"
    state.warn(
        "a parallel loop draws other random numbers than CPython would: each iteration has a sequence "
        f"seeded from `{module}`. With lc.Random(seed, i), CPython draws the same ones"
    )
    return program.stream
