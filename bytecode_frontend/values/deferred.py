"""Python numbers that change from one call of a kernel to the next.

Arithmetic on them alone is noted on a tape, which CPython replays at each call. A result becomes an
input where it meets a run-time value, and is guarded where it is needed at compile time.
"""

from __future__ import annotations

import marshal
from collections.abc import Callable
from typing import Any, NamedTuple, TypeGuard

from bytecode_frontend.values.context import current
from bytecode_frontend.values.kinds import IR_TYPES, AnyNumber
from bytecode_frontend.values.numbers import Number, from_numpy, kind_of, raw_of
from lowering.ir.nodes import Input, Value
from lowering.ir.types import I32, I64

_SMALL = (-(1 << 30), 1 << 30)
"""Integers within this travel in 32 bits, with room for some arithmetic."""


class Deferred(Number):
    __slots__ = ("slot", "tape", "value")

    def __init__(self, tape: Formulas, slot: int, value: AnyNumber) -> None:
        self.tape, self.slot, self.value = tape, slot, value
        self.kind, self.is_weak = kind_of(value) or int, False

    @property
    def ir(self) -> Value:
        return current().builder.convert(self.tape.input_for(self), IR_TYPES[self.kind])

    def specialize(self) -> AnyNumber:
        """The value, on which this instantiation now depends."""
        self.tape.expected[self.slot] = self.value
        return self.value

    def __bool__(self) -> bool:  # type: ignore[override]
        return bool(derive(bool, self))

    def __index__(self) -> int:  # type: ignore[override]
        return int(self.specialize().__index__())

    def __int__(self) -> int:  # type: ignore[override]
        return int(self.specialize())

    def __float__(self) -> float:  # type: ignore[override]
        return float(self.specialize())

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.specialize())


def constant_key(value: object) -> object:
    """Tells 1 from 1.0 and 0.0 from -0.0, and finds NaN equal to itself."""
    raw = raw_of(value)
    return type(value), raw.hex() if isinstance(raw, float) else raw if kind_of(value) else repr(value)


def is_run_time(value: object) -> TypeGuard[Number]:
    """Whether this is a number that not even the kernel's call knows."""
    return type(value) is Number


def specialize(value: object) -> Any:
    return value.specialize() if isinstance(value, Deferred) else value


def derive(function: Callable[..., Any], *args: object) -> Any:
    """A pure function of compile-time and deferred values, at least one of them deferred."""
    tape = next(arg.tape for arg in args if isinstance(arg, Deferred))
    value = from_numpy(function(*(arg.value if isinstance(arg, Deferred) else arg for arg in args)))
    kind = kind_of(value)
    if kind is not bool and type(value) not in IR_TYPES:
        if type(value) is tuple and all(map(kind_of, value)):  # as from `divmod`
            return tuple(derive(lambda *xs, i=i: function(*xs)[i], *args) for i in range(len(value)))
        return function(*map(specialize, args))
    slots = tuple((index, arg.slot) for index, arg in enumerate(args) if isinstance(arg, Deferred))
    step = _Derivation(function, [None if isinstance(a, Deferred) else a for a in args], slots, type(value))
    key = (function, slots, *(constant_key(arg) if kind_of(arg) else id(arg) for arg in step.args))
    result = tape.result_of(key, step, value, tape.labels[slots[0][1]])
    return result.specialize() if kind is bool else result  # a branch on it must keep one arm


class _Derivation(NamedTuple):
    function: Callable[..., Any] | None  # None takes the launch's word whose position is the argument
    args: list[Any]
    slots: tuple[tuple[int, int], ...]  # which arguments come from which slots
    result: type


class Formulas:
    """Slots from 0 up are the kernel's Python numbers, and those from -1 down are the results of steps."""

    def __init__(self) -> None:
        self.count = 0
        self.steps: list[_Derivation] = []
        self._results: dict[object, Deferred] = {}
        self._words: list[int] = []
        self._last: tuple[bytes, list[Any]] = (b"", [])
        self.labels: dict[int, str] = {}
        self.expected: dict[int, Any] = {}
        self.inputs: dict[int, Input] = {}
        self.numbers: dict[Value, Deferred] = {}  # by their inputs

    def add(self, value: object, label: str, is_varying: bool) -> AnyNumber:
        """One that has not varied yet is a constant, and guarded."""
        number = Deferred(self, self.count, value)
        self.labels[self.count] = label
        self.count += 1
        return number if is_varying else number.specialize()

    def add_word(self, position: int, value: object, label: str) -> Deferred:
        """A number that is passed anyway, such as an array's length."""
        if position not in self._words:
            self._words.append(position)
        return self.result_of(position, _Derivation(None, [position], (), type(value)), value, label)

    def result_of(self, key: object, step: _Derivation, value: object, label: str) -> Deferred:
        if key not in self._results:
            self.steps.append(step)
            self._results[key], self.labels[-len(self.steps)] = Deferred(self, -len(self.steps), value), label
        return self._results[key]

    def input_for(self, number: Deferred) -> Input:
        if number.slot not in self.inputs:
            type, bounds = IR_TYPES[number.kind], None
            if number.kind is int and _SMALL[0] <= number.value <= _SMALL[1]:
                type, bounds = I32, _SMALL
            elif number.kind is int and not I64.holds(number.value, number.value):
                raise OverflowError(f"{number.value} does not fit the 64 bits of a run-time int")
            self.inputs[number.slot] = Input(type, self.labels[number.slot], bounds)
            self.numbers[self.inputs[number.slot]] = number
        return self.inputs[number.slot]

    def replay(self, slots: list[object], words: list[object]) -> str | None:
        """Append the words for `inputs`, or name a number that needs another instantiation."""
        if not self.steps:
            return self._pass_on(slots, words)
        given, (last, appended) = marshal.dumps([slots, [words[at] for at in self._words]], 2), self._last
        if given == last:  # unlike `==`, bytes tell 0.0 from -0.0
            words += appended
            return None
        count, changed = len(words), self._replay(slots, words)
        if changed is None:
            self._last = given, words[count:]
        return changed

    def _replay(self, slots: list[object], words: list[object]) -> str | None:
        slots += [None] * len(self.steps)
        for position, (function, args, sources, result) in enumerate(self.steps, start=1):
            args = list(args)
            for index, slot in sources:
                args[index] = slots[slot]
            try:
                slots[-position] = from_numpy(function(*args)) if function else words[args[0]]
            except (ArithmeticError, ValueError, TypeError, LookupError):
                return self.labels[-position]  # instantiating again reports it at its line, if it is reached
            if type(slots[-position]) is not result:
                return self.labels[-position]
        return self._pass_on(slots, words)

    def _pass_on(self, slots: list[object], words: list[Any]) -> str | None:
        for slot, expected in self.expected.items():
            value = slots[slot]
            is_same = value is expected or (slot >= 0 and value == expected != 0)  # the key has its type
            if not is_same and constant_key(value) != constant_key(expected):
                return self.labels[slot]
        for slot, input in self.inputs.items():
            words.append(slots[slot] if slot >= 0 else raw_of(slots[slot]))
            if input.type.is_integer and not input.bounds[0] <= words[-1] <= input.bounds[1]:
                return self.labels[slot]
        return None
