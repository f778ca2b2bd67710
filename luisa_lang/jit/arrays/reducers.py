"""How a loop combines numbers into one. Its state is a tuple of numbers, which keep their types."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import ir_of
from bytecode_frontend.values.context import current
from bytecode_frontend.values.numbers import Number
from lowering.ir import ops
from luisa_lang.jit import numbers
from luisa_lang.jit.arrays.statements import Index, each_index, least, minus, pieces, plus, times
from luisa_lang.jit.arrays.values import ArrayValue
from luisa_lang.jit.complexes import Complex, parts
from luisa_lang.jit.native import machine
from luisa_lang.jit.numbers import BOOL, FLOAT, Dtype, choose, converted
from luisa_lang.jit.unit import rules, unit

runs_natively(__name__)

State = tuple[Any, ...]

ASSOCIATIVE = {np.add, np.multiply, np.minimum, np.maximum, np.fmin, np.fmax}
ASSOCIATIVE |= {np.logical_and, np.logical_or, np.logical_xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor}
EXTREMA: dict[np.ufunc, ops.Op] = {
    np.minimum: ops.MIN,
    np.maximum: ops.MAX,
    np.fmin: ops.MIN,
    np.fmax: ops.MAX,
}

_BLOCKS = {"f": 256, "c": 64}
"""A lane then adds about sixteen terms, as an accumulator of NumPy's does. Complex sums get fewer lanes."""


def carrying(
    shape: Sequence[Any], step: Callable[[Index, State], State], state: State, **order: Any
) -> State:
    """As `each_index`, with a state."""
    dtypes = [*map(numbers.dtype_of, state)]

    def packed(values: State) -> list[Any]:
        return [word for pair in zip(values, dtypes, strict=True) for word in numbers.words_of(*pair)]

    def unpacked(words: Sequence[Any]) -> State:
        left = iter(words)
        return tuple(numbers.from_words([next(left) for _ in numbers.types_for(x)], x) for x in dtypes)

    def visit(index: Index, *words: Any) -> list[Any]:
        return packed(step(index, unpacked(words)))

    return unpacked(each_index(shape, visit, *packed(state), **order))


def fold(array: ArrayValue, step: Callable[..., Any], *initial: Any) -> Any:
    """`step` takes the numbers so far and an element, in C order."""

    def visit(index: Index, state: State) -> State:
        following = step(*state, array.at(index))
        return following if isinstance(following, tuple) else (following,)

    result = carrying(array.shape, visit, initial)
    return result if len(result) > 1 else result[0]


def identity(ufunc: np.ufunc, dtype: Dtype) -> Any:
    if ufunc not in EXTREMA:
        return converted(np.asarray(ufunc.identity).astype(dtype).item(), dtype)
    if dtype.kind == "f" and ufunc in (np.fmin, np.fmax):
        return converted(math.nan, dtype)
    return _bound(EXTREMA[ufunc], dtype)


def _bound(op: ops.Op, dtype: Dtype) -> Any:
    if dtype.kind in "iu":
        return converted(np.iinfo(dtype).max if op is ops.MIN else np.iinfo(dtype).min, dtype)
    return converted(op is ops.MIN if dtype.kind == "b" else math.inf if op is ops.MIN else -math.inf, dtype)


def _unordered(op: ops.Op, a: Any, b: Any, dtype: Dtype) -> Any:
    pairs = zip(numbers.words_of(a, dtype), numbers.words_of(b, dtype), strict=True)
    return numbers.from_words(
        [current().builder.emit(op, *pair, attr=ops.UNORDERED) for pair in pairs], dtype
    )


class Reducer:
    """It applies a ufunc to each element in turn."""

    def __init__(self, ufunc: np.ufunc, dtype: Dtype) -> None:
        self.ufunc, self.dtype = ufunc, dtype

    def combine(self, a: Any, b: Any) -> Any:
        dtype = self.dtype
        return converted(
            rules().apply(self.ufunc, (converted(a, dtype), converted(b, dtype)), [dtype] * 3), dtype
        )

    def start(self) -> State:
        return (identity(self.ufunc, self.dtype),)

    def step(self, state: State, x: Any) -> State:
        return (self.combine(state[0], x),)

    def result(self, state: State) -> Any:
        return state[0]

    def steps(self, states: State, items: Sequence[Any]) -> State:
        """Of several reductions, whose states follow one another."""
        return tuple(
            n for state, x in zip(self.split(states), items, strict=True) for n in self.step(state, x)
        )

    def split(self, states: State) -> list[State]:
        size = len(self.start())
        return [states[at : at + size] for at in range(0, len(states), size)]

    def lines(self, count: Any, elements: Callable[[Any], Sequence[Any]], states: State) -> State:
        """The innermost loop of several reductions, on a core of its own."""
        return carrying([count], lambda index, inner: self.steps(inner, elements(*index)), states)


class _Sum(Reducer):
    def step(self, state: State, x: Any) -> State:
        return (_unordered(ops.ADD, state[0], x, self.dtype),)


class _CompensatedSum(Reducer):
    """It also adds up what each addition has rounded away."""

    def start(self) -> State:
        return (converted(0, self.dtype),) * 2

    def step(self, state: State, x: Any) -> State:
        total = self.combine(state[0], x)
        columns = zip(*(numbers.words_of(n, self.dtype) for n in (state[0], x, total)), strict=True)
        errors = [_rounded_away(*(Number(word, float) for word in column)) for column in columns]
        return total, self.combine(state[1], numbers.from_words([*map(ir_of, errors)], self.dtype))

    def result(self, state: State) -> Any:
        pairs = zip(*map(parts, state), strict=True)
        real, imag = (choose(lost == lost, total + lost, total, FLOAT) for total, lost in pairs)
        return Complex(real, imag) if self.dtype.kind == "c" else real

    def lines(self, count: Any, elements: Callable[[Any], Sequence[Any]], states: State) -> State:
        plain, size = _Sum(self.ufunc, self.dtype), _BLOCKS[self.dtype.kind]

        def block(index: Index, outer: State) -> State:
            first, zeros = times(*index, size), plain.start() * len(self.split(outer))
            length = least(minus(count, first), size)
            return self.steps(outer, plain.lines(length, lambda i: elements(plus(first, i)), zeros))

        return carrying([pieces(count, size)], block, states)


def _rounded_away(a: Any, b: Any, total: Any) -> Any:
    """Knuth's two-sum."""
    taken = total - a
    return (a - (total - taken)) + (b - taken)


class _Extremum(Reducer):
    """Of floats. NaNs are noted apart, which leaves a reduction that SIMD units have.

    The flag is as wide as the floats. With a narrower one, LLVM would take more elements at once than most
    rows have.
    """

    def start(self) -> State:
        return _bound(EXTREMA[self.ufunc], self.dtype), converted(0, np.dtype(f"u{self.dtype.itemsize}"))

    def step(self, state: State, x: Any) -> State:
        op, x = EXTREMA[self.ufunc], converted(x, self.dtype)
        taken = choose(x == x, x, _bound(op, self.dtype), self.dtype) if self._skips_nans else x
        best = _unordered(op, state[0], taken, self.dtype)
        return best, state[1] | converted(x == x if self._skips_nans else x != x, numbers.dtype_of(state[1]))

    def result(self, state: State) -> Any:
        best, seen = state
        return choose((seen != 0) == self._skips_nans, best, math.nan, self.dtype)

    @property
    def _skips_nans(self) -> bool:
        return self.ufunc in (np.fmin, np.fmax)


def reducer_for(ufunc: np.ufunc, dtype: Dtype, is_careful: bool) -> Reducer:
    """Numba adds in order. NumPy adds in pairs, which a careful sum matches. BLAS does neither."""
    if dtype.kind == "f" and ufunc in EXTREMA:
        return _Extremum(ufunc, dtype)
    if ufunc is not np.add or dtype.kind not in "fc" or not rules().follows_python:
        return Reducer(ufunc, dtype)
    wide = np.promote_types(dtype, FLOAT if is_careful else np.float32)
    is_compensated = is_careful and wide == dtype and not unit().is_kernel
    return (_CompensatedSum if is_compensated else _Sum)(ufunc, wide)


def has_element(array: ArrayValue, truth: bool) -> Any:
    """Whether some element is true, or false. It stops at the first."""
    builder = current().builder
    done = builder.label()

    def visit(index: Index) -> None:
        with builder.when(ir_of(converted(array.at(index), BOOL) == truth)):
            builder.jump(done, [ir_of(True)])

    each_index(array.shape, visit)
    builder.jump(done, [ir_of(False)])
    return Number(builder.land(done)[0], bool)


def on_stack(count: int, dtype: Dtype) -> Any:
    return machine.on_stack(words=-(-count * dtype.itemsize // machine.WORD))
