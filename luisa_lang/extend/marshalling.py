"""Sends a kernel's values to the host, while the kernel runs."""

import struct
from collections.abc import Callable, Iterator
from typing import Any, Generic, Protocol, TypeVar

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import natives
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import cast, run_time
from bytecode_frontend.values.context import current
from bytecode_frontend.values.kinds import IR_TYPES, AnyNumber, Numeric, f64, i64
from bytecode_frontend.values.numbers import Number, make
from bytecode_frontend.values.places import KernelPlace, Place
from bytecode_frontend.values.scalar_math import bitcast
from bytecode_frontend.values.text import Text, noun
from lowering.ir.nodes import Space
from luisa_lang.extend.strings import pieces_of

runs_natively(__name__)


class ReceivedWords(Protocol):
    @property
    def words(self) -> Iterator[int]: ...


M = TypeVar("M", bound=ReceivedWords)


class Marshaller(Generic[M]):
    """Takes values apart into `words`, which are run-time i64s. What is known at compile time is not sent."""

    def __init__(self) -> None:
        self.words: list[Any] = []

    def add(self, value: object) -> Callable[[M], Any]:
        """Gives the function that rebuilds `value` on the host. A subclass adds further types."""
        if isinstance(value, Number):
            return self.add_number(value)
        if isinstance(value, Text):  # the host formats it, so it takes no room in the heap
            pieces = [self._add_piece(piece) for piece in pieces_of(value)]
            return lambda message: "".join([piece(message) for piece in pieces])
        if isinstance(value, Choice) and not natives.is_symbolic_in(options := value.options):
            index = self.add_number(value.index)
            return lambda message: options[index(message)]
        if parts := pytrees.split(value):
            node, children = parts[0], [*map(self.add, parts[1])]
            return lambda message: node.build([child(message) for child in children])
        if natives.is_symbolic(value):
            fix = "Pass a buffer, or put it in an f-string."
            raise CompileError(f"the host cannot take {noun(value)}", fix)
        return lambda message: value

    def add_number(self, number: Numeric) -> Callable[[M], AnyNumber]:
        number = run_time(number)
        kind, type = number.kind, IR_TYPES[number.kind]
        if type.is_float:
            self.words.append(bitcast(cast(number, f64), i64))
            return lambda message: make(kind, struct.unpack("d", struct.pack("q", next(message.words)))[0])
        self.words.append(cast(number, i64))
        return lambda message: make(kind, type.convert(next(message.words)))

    def _add_piece(self, piece: Any) -> Callable[[M], str]:
        if not isinstance(piece, tuple):
            return self.add(piece)
        number, spec = self.add_number(piece[0]), piece[1]
        return lambda message: format(number(message), spec)

    def lend(self, place: Place, may_write: bool, must_write: bool) -> bool:
        """Let the host use the argument in which `place` lies. Gives whether it may write there."""
        assert isinstance(place, KernelPlace)
        if place.region.space is not Space.GLOBAL or any(
            place.region in resource.regions for resource in (current().resources or {}).values()
        ):
            cause = "the host can reach only the arrays that the kernel was given"
            raise CompileError(cause, "Use a slice of a buffer, or go through bytes.")
        if must_write:
            place.require_writable()
        may_write = may_write and not place.region.read_only
        place.region.is_lent |= may_write
        return may_write
