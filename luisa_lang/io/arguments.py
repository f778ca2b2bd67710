"""Takes a request's arguments apart while compiling, and makes the function that puts them together again."""

from __future__ import annotations

import struct
from typing import Any

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import natives
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import cast, run_time
from bytecode_frontend.values.numbers import IR_TYPES, TYPED, Number, f64, i64, make
from bytecode_frontend.values.text import String, Text, format_field, noun
from lowering.ir.nodes import Space
from luisa_lang.heap import memory
from luisa_lang.heap.headers import ListHeader
from luisa_lang.intrinsics.elementwise import bitcast
from luisa_lang.io import wire
from luisa_lang.io.sites import Reader
from luisa_lang.io.spans import NOT_DENSE, Use, use_of
from luisa_lang.types.layout import size_of
from luisa_lang.types.strided import KernelView

runs_natively(__name__)

_MOST_WORDS = wire.SLOT_WORDS - wire.PAYLOAD


class Arguments:
    def __init__(self, values: tuple[Any, ...], use: Use = Use.READ) -> None:
        self._use = use
        self.words: list[Any] = []
        self.sent_ahead: list[Any] = []  # each an address and a size in the heap, or a list of strings
        self.lends = False
        self.read = self._reader(values)
        if len(self.words) > _MOST_WORDS:
            raise CompileError(f"a request can hold at most {_MOST_WORDS} run-time numbers", "Split it.")

    def _reader(self, value: Any) -> Reader:
        if isinstance(value, Number):
            return self._number(value)
        if isinstance(value, Text):  # the host formats it, so it takes no room in the heap
            pieces = [self._piece(piece) for piece in value.pieces()]
            return lambda message: "".join([piece(message) for piece in pieces])
        if isinstance(value, Choice) and not natives.is_symbolic_in(options := value.options):
            index = self._number(value.index)
            return lambda message: options[index(message)]
        if isinstance(value, KernelView):
            return self._array(value)
        if isinstance(value, String):
            text: Any = value
            self.sent_ahead.append((text._address_, text._length_() * text._width_))
            cls = value.host_type
            return lambda message: _decoded(next(message.strings), cls)
        if isinstance(value, ListHeader) and (item := value._item_) in String.classes:
            self.sent_ahead.append(value)
            count = self._number(value._length_())
            return lambda message: [_decoded(next(message.strings), item) for _ in range(count(message))]
        if parts := pytrees.split(value):
            node, children = parts[0], [*map(self._reader, parts[1])]
            return lambda message: node.build([child(message) for child in children])
        if natives.is_symbolic(value):
            raise CompileError(
                f"the host cannot take {noun(value)}", "Pass a buffer, or put it in an f-string."
            )
        return lambda message: value

    def _number(self, number: Any) -> Reader:
        number = run_time(number)
        kind, type = number.kind, IR_TYPES[number.kind]
        if type.is_float:
            self.words.append(bitcast(i64, cast(number, f64)))
            return lambda message: make(kind, struct.unpack("d", struct.pack("q", next(message.words)))[0])
        self.words.append(cast(number, i64))
        return lambda message: make(kind, type.convert(next(message.words)))

    def _piece(self, piece: Any) -> Reader:
        if not isinstance(piece, tuple):
            return self._reader(piece)
        field, value = piece
        number = self._number(Number(value, TYPED.get(field.type, bool)))
        return lambda message: format_field(field, getattr(raw := number(message), "raw", raw))

    def _array(self, array: KernelView) -> Reader:
        place, size = array._place_, size_of(array.element)
        for length, stride in zip(reversed(array.shape), reversed(array.strides), strict=True):
            memory.fail_if((length > 1) & (stride != size), lambda: ValueError(NOT_DENSE))
            size = size * length
        offset, region = (
            cast(Number(place.offset, TYPED[place.offset.type]), int) + place.displacement,
            place.region,
        )
        if self._use is Use.READ and memory.Heap.holds(place):
            self.sent_ahead.append((offset, size))
            return lambda message: bytes(next(message.strings))
        if region.space is not Space.GLOBAL or memory.Heap.holds(place):
            cause = "the host can reach only the arrays that the kernel was given"
            raise CompileError(cause, "Use a slice of a buffer, or go through bytes.")
        if self._use is Use.FILL:
            place.require_writable()
        use, self.lends = use_of(self._use, not region.read_only), True
        region.is_lent |= use is not Use.READ
        start, count = self._number(offset), self._number(size)
        return lambda message: message.span(region, start(message), count(message), use)


def _decoded(data: bytearray, cls: type) -> str | bytes:
    return data.decode("utf-32-le", "surrogatepass") if cls is str else bytes(data)
