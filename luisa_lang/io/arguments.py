"""Takes a request's arguments apart while compiling, and makes the function that puts them together again."""

from typing import Any

from luisa_lang.extend import KernelArray, Marshaller, Strided, cast, runs_natively
from luisa_lang.heap import memory
from luisa_lang.heap.headers import ListHeader
from luisa_lang.io import wire
from luisa_lang.io.loans import ArrayUse, Loan, require_dense
from luisa_lang.io.sites import Reader, ReceivedMessage
from luisa_lang.language import CompileError
from luisa_lang.strings.base import Characters

runs_natively(__name__)

_MOST_WORDS = wire.SLOT_WORDS - wire.PAYLOAD


class Arguments(Marshaller[ReceivedMessage]):
    def __init__(self, values: tuple[Any, ...], use: ArrayUse = ArrayUse.READ) -> None:
        super().__init__()
        self._use, self.lends = use, False
        self.sent_ahead: list[Any] = []  # each an address and a size in the heap, or a list of strings
        self.read = self.add(values)
        if len(self.words) > _MOST_WORDS:
            raise CompileError(f"a request can hold at most {_MOST_WORDS} run-time numbers", "Split it.")

    def add(self, value: Any) -> Reader:
        if isinstance(value, Strided) and isinstance(value, KernelArray):
            return self._add_array(value)
        if isinstance(value, Characters):
            self.sent_ahead.append((value._address_, value._length_() * value._width_))
            cls = value.host_type
            return lambda message: _decoded(next(message.strings), cls)
        if isinstance(value, ListHeader) and (item := value._item_) in (str, bytes):
            self.sent_ahead.append(value)
            count = self.add_number(value._length_())
            return lambda message: [_decoded(next(message.strings), item) for _ in range(count(message))]
        return super().add(value)

    def _add_array(self, array: Strided) -> Reader:
        place, size, use = array._place_, require_dense(array), self._use
        moving, constant = place.split_offset()
        offset = cast(moving, int) + constant
        if use is ArrayUse.READ and memory.Heap.holds(place):
            self.sent_ahead.append((offset, size))
            return lambda message: bytes(next(message.strings))
        if not self.lend(place, may_write=use is not ArrayUse.READ, must_write=use is ArrayUse.FILL):
            use = ArrayUse.READ
        start, count, self.lends = self.add_number(offset), self.add_number(size), True
        return lambda message: Loan(message.launch.span(place, start(message), count(message)), use)


def _decoded(data: bytearray, cls: type) -> str | bytes:
    return data.decode("utf-32-le", "surrogatepass") if cls is str else bytes(data)
