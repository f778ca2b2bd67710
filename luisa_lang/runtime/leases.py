"""Parts of a buffer that have lifetimes of their own, for a library that allocates from a pool."""

import weakref
from collections.abc import Callable
from typing import Any

from luisa_lang.runtime import observers
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.memory import Memory
from luisa_lang.runtime.recorded import note_reading


class _Lease(Memory):
    """Kernels can reach its addresses through the whole too, so the two share what is known of their use."""

    __slots__ = ("_whole",)

    def __init__(self, whole: Memory, address: int) -> None:
        self._whole = whole
        super().__init__(whole, address, whole.is_writable, whole.space)
        self.device, self.is_resident, self.users = whole.device, whole.is_resident, whole.users

    @property
    def is_lent(self) -> bool:
        return self._whole.is_lent

    @is_lent.setter
    def is_lent(self, value: bool) -> None:
        self._whole.is_lent |= value


def leased(part: Buffer[Any], release: Callable[[], object]) -> Buffer[Any]:
    """The same elements. `release` is called, in any thread, once no view or command refers to the result."""
    memory = _Lease(part.memory, part.words[0])
    weakref.finalize(memory, release).atexit = False
    return Buffer(part.element, memory, part.shape, part.strides)


def initialize(buffer: Buffer[Any], array: Any) -> None:
    """Fill a new lease. A tape that is recording can take it as a source, as it can any new buffer."""
    note_reading(array)
    if observers.is_recording():  # so that rewinding the write below leaves these values
        with observers.muted():
            buffer.copy_from(array)
    with observers.overwriting(buffer, observers.INITIAL_VALUES), observers.muted():
        buffer.copy_from(array)
