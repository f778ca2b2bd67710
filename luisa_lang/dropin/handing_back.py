"""How the values that a serial loop has made get back to the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.functions import Closure
from bytecode_frontend.evaluation.sequences import NumberList
from bytecode_frontend.evaluation.variables import UNBOUND, Choice, PartlyBound, Unjoinable
from bytecode_frontend.signature.arguments import FunctionArgument
from bytecode_frontend.values import pytrees, text
from bytecode_frontend.values.arithmetic import exact, number_kind, run_time
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.kinds import IR_TYPES, Scalar
from bytecode_frontend.values.numbers import Number, raw_of
from bytecode_frontend.values.places import KernelPlace
from bytecode_frontend.values.references import Reference
from lowering.ir.nodes import Region
from luisa_lang.dropin import expressions, lengths
from luisa_lang.dropin.arrays import NumpyView
from luisa_lang.dropin.expressions import Expression
from luisa_lang.dropin.refusals import NeedsHost, needs_host
from luisa_lang.jit import scalars
from luisa_lang.jit.complexes import Complex

WORD = 8
MAX_WORDS = 1024
_MAX_ELEMENTS = 256


class Launch(NamedTuple):
    words: memoryview  # that the kernel has stored
    arguments: Any  # the host's
    arrays: dict[int, Any]  # those made so far, so that two variables with one array still share it


Reader = Callable[[Launch], Any]


def parts_of(arguments: Any) -> list[Any]:
    """In the same order for the host's arguments, and for what a kernel makes of them."""
    return [part for part, _ in pytrees.walk(arguments)]


class Outputs:
    """Stores values at one exit. Word 0 is left for saying which exit it is."""

    def __init__(self, place: KernelPlace, given: Sequence[Any]) -> None:
        self._place, self._count = place, 1
        self._given = {id(part): n for n, part in enumerate(given) if not isinstance(part, Number | Scalar)}
        self._wholes: dict[Region, int] = {
            x._place_.region: n for n, x in enumerate(given) if isinstance(x, NumpyView)
        }

    def variable(self, name: str, value: Any) -> Reader:
        """A clash is an error only once the host reads it."""
        if isinstance(value, PartlyBound):
            is_bound, read = self.value(value.is_bound), self.variable(name, value.value)
            return lambda launch: read(launch) if is_bound(launch) else UNBOUND
        try:
            if isinstance(value, Unjoinable):
                raise value.error(f"`{name}`")
            return self.value(value)
        except NeedsHost:
            raise
        except CompileError as error:
            error.site, kept = error.site or evaluator().builder.site, error
            return _constant(Unjoinable(lambda _: kept))

    def value(self, value: Any) -> Reader:
        if (position := self._given.get(id(value))) is not None and isinstance(value, Symbolic | list | dict):
            return lambda launch: parts_of(launch.arguments)[position]
        if isinstance(value, Number | Scalar):
            return self._number(value)
        if isinstance(value, Complex):
            return _made(_complex(scalars.host_type(value)), [self.value(value.real), self.value(value.imag)])
        if isinstance(value, Choice):
            index, options = self.value(value.index), [*map(self.value, value.options)]
            return lambda launch: options[index(launch)](launch)
        if isinstance(value, NumpyView | Expression):
            key, read = id(value), self._array(expressions.operand(value))
            return lambda launch: launch.arrays.setdefault(key, read(launch))
        if parts := pytrees.split(list(value) if isinstance(value, NumberList) else value):
            return _made(parts[0].build, [*map(self.value, parts[1])])
        if (
            isinstance(value, Symbolic | Reference | Closure | FunctionArgument)
            or id(value) in evaluator().owned
        ):
            raise needs_host(f"a compiled loop cannot hand back {text.noun(value)}")
        return _constant(value)

    def _number(self, number: Any) -> Reader:
        kind, cls = number_kind(number), scalars.host_type(number)
        if not isinstance(number, Number):
            return _constant(cls(raw_of(number)))
        if self._count >= MAX_WORDS:
            raise needs_host(f"a compiled loop can hand back at most {MAX_WORDS:,} numbers")
        at, unpack, self._count = self._count * WORD, IR_TYPES[kind].codec.unpack_from, self._count + 1
        self._place.at(at).store(kind, exact(number))
        return lambda launch: cls(unpack(launch.words, at)[0])

    def _array(self, array: NumpyView | Expression) -> Reader:
        dtype = array.dtype
        if isinstance(array, NumpyView) and (position := self._wholes.get(array._place_.region)) is not None:
            place = array._place_
            offset = Number(place.offset, array._form.offsets) + place.displacement
            layout = self.value((offset, array.shape, tuple(map(run_time, array.strides))))
            return lambda launch: _view(parts_of(launch.arguments)[position], dtype, *layout(launch))
        shape: list[Any] = [lengths.exact(length, _MAX_ELEMENTS) for length in array.shape]
        if None in shape or np.prod(shape) > _MAX_ELEMENTS:
            cause = (
                f"a compiled loop can hand back an array that it has made only up to {_MAX_ELEMENTS} elements"
            )
            raise needs_host(cause)
        items = (array if isinstance(array, NumpyView) else expressions.stored(array)).elements(shape)
        made = _made(lambda numbers: np.array(numbers, dtype).reshape(shape), [*map(self.value, items)])
        if (original := getattr(array, "original", None)) is None:
            return made
        is_original, given = map(self.value, original)
        return lambda launch: given(launch) if is_original(launch) else made(launch)


def _constant(value: Any) -> Reader:
    return lambda launch: value


def _made(make: Callable[[list[Any]], Any], readers: list[Reader]) -> Reader:
    return lambda launch: make([read(launch) for read in readers])


def _complex(cls: type) -> Callable[[list[Any]], Any]:
    return lambda parts: cls(complex(*parts))


def _view(whole: Any, dtype: np.dtype[Any], offset: Any, shape: Any, strides: Any) -> Any:
    address, is_read_only = whole.__array_interface__["data"]
    interface = np.empty(0, dtype).__array_interface__ | {"data": (address + int(offset), is_read_only)}
    interface |= {"shape": tuple(shape), "strides": tuple(map(int, strides))}
    return np.asarray(SimpleNamespace(__array_interface__=interface, base=whole))
