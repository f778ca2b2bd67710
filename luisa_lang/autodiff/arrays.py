"""What a tape needs from a library's array, to take it as a source or a loss."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.command import Command
from luisa_lang.types.layout import Element


class DifferentiableArray:
    """The base of such an array. It also has a buffer's `numpy` and `copy_from`."""

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def element(self) -> Element: ...
        @property
        def dtype(self) -> np.dtype[Any]: ...
        @property
        def shape(self) -> tuple[int, ...]: ...
        @property
        def size(self) -> int: ...

    def _storage_(self, role: str) -> Buffer[Any]:
        """The buffer in which its numbers lie as they are. Otherwise a TypeError that begins with `role`."""
        raise NotImplementedError

    def _over_(self, storage: Buffer[Any]) -> Any:
        """An array of the same layout in another buffer, for a kernel to take."""
        raise NotImplementedError

    def _as_buffer_(self) -> Buffer[Any] | None:
        """A new buffer with its elements, if kernels can make one, so that gradients pass through a copy."""
        return None

    def _gather_(self, storage: Buffer[Any], out: Buffer[Any]) -> Command | Sequence[Command]:
        """Commands that put the gradient by the elements in `out`, given that by `_storage_`."""
        raise NotImplementedError
