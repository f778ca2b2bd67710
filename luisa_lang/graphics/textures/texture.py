"""`lc.Texture2D` and `lc.Texture3D`: textures as the host makes, passes, differentiates and pickles them."""

import functools
import math
import operator
from abc import ABC
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from luisa_lang import extend
from luisa_lang import language as lc
from luisa_lang.graphics.textures import inputs, mipmaps, pool
from luisa_lang.graphics.textures.addressing import MODES
from luisa_lang.graphics.textures.filters import FILTERS
from luisa_lang.graphics.textures.formats import format_of
from luisa_lang.graphics.textures.records import new_record, record_class
from luisa_lang.graphics.textures.sampling import Sampled

_PICKLE_VERSION = 1
_MAX_TEXELS = 2**31 - 1


class Texture(Sampled, extend.Composite, extend.DifferentiableArray, ABC):
    def __init_subclass__(cls) -> None:
        if cls.__module__ != __name__:
            raise TypeError(
                "kernels would ignore a subclass of a texture; keep the texture in an attribute of your class"
            )

    def __init__(
        self,
        device: lc.Device,
        array: Any,
        filter: str = "linear",
        address: str | Sequence[str] = "repeat",
        mipmaps: bool = False,
        srgb: bool = False,
    ) -> None:
        if extend.is_compiling():
            raise TypeError("a texture is made on the host; make it there, and pass it as an argument")
        if not isinstance(device, lc.Device):
            raise TypeError(f"a texture's first argument is an lc.Device, not {extend.noun(device)}")
        is_followed = extend.is_followed(array, device)
        texels = inputs.texel_array(np.zeros(array.shape, array.dtype) if is_followed else array)
        self._allocate(device, texels.shape, texels.dtype.name, filter, address, mipmaps, srgb)
        extend.initialize(self.texels, texels)
        if is_followed:
            extend.add_to(self.texels, array)
        self.update_mipmaps()

    def _allocate(
        self,
        device: lc.Device,
        shape: tuple[int, ...],
        dtype: str,
        filter: str,
        address: str | Sequence[str],
        has_mipmaps: bool,
        srgb: bool,
    ) -> None:
        size, channels = inputs.split_shape(shape, self._dimensions)
        self._device, self._array_shape, self._format = (
            device,
            shape,
            format_of(inputs.KINDS[dtype], channels),
        )
        self._filter = inputs.choice(filter, FILTERS, "filter")
        modes = inputs.for_each_axis(address, self._dimensions)
        self._address = tuple(inputs.choice(mode, MODES, "address") for mode in modes)
        self._size, self._mipmaps, self._srgb = tuple(map(lc.i32, size)), bool(has_mipmaps), bool(srgb)
        if self._srgb and channels > 4:
            raise ValueError(f"an sRGB texture has at most 4 channels, not {channels}")
        self._levels = mipmaps.levels_of(size, self._mipmaps)
        if (count := self._levels[-1].texels.stop) > _MAX_TEXELS:
            raise ValueError(f"a texture has fewer than 2^31 texels in all, not {count:,}; cut it into tiles")
        self._allocation = pool.allocate(device, self._format.stored, count)
        self._storage, self._start = self._allocation.texels, lc.i32(0)

    @property
    def device(self) -> lc.Device:
        return self._device

    @property
    def filter(self) -> str:
        return FILTERS[self._filter]

    @property
    def address(self) -> str | tuple[str, ...]:
        """One mode if all axes have the same."""
        modes = tuple(MODES[mode] for mode in self._address)
        return modes[0] if len(set(modes)) == 1 else modes

    @property
    def srgb(self) -> bool:
        return bool(self._srgb)

    @property
    def texels(self) -> lc.Buffer[Any]:
        """Level 0 as it is stored, as a buffer that shares its memory."""
        return self._over_(self._storage)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of `texels`, where several channels are one element."""
        return self._array_shape if self.channels == 1 else self._array_shape[:-1]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def element(self) -> Any:
        return self._storage.element

    @property
    def dtype(self) -> Any:
        return self._storage.dtype

    def __repr__(self) -> str:
        size = " x ".join(map(str, self._size))
        return f"<lc.Texture{self._dimensions}D of {size} {self.element.__name__} on {self._device.name}>"

    def numpy(self, level: int = 0) -> NDArray[Any]:
        """A copy of one level as it is stored, with the axes of the array that the texture was made from."""
        if operator.index(level) not in range(len(self._levels)):
            raise IndexError(f"this texture's levels are 0 to {len(self._levels) - 1}, not {level!r}")
        texels, size = self._levels[level]
        array: NDArray[Any] = self._storage[texels].numpy()
        return array.reshape(size[: self._dimensions][::-1] + self._array_shape[self._dimensions :])

    def copy_from(self, array: Any) -> None:
        """Replace level 0 with an array like that of `numpy()`, and update the mipmaps."""
        texels = array if extend.is_followed(array, self._device) else inputs.texel_array(array)
        own, given = self.dtype.base, texels.dtype.base
        if given != own and not given.kind == own.kind == "f":
            raise TypeError(
                f"this texture holds {own}, and {given} has another scale; scale the array, and "
                f"convert it with .astype(np.{own})"
            )
        self.texels.copy_from(texels)
        self.update_mipmaps()

    def update_mipmaps(self) -> None:
        """Compute the other levels from level 0, on the device's default stream. A tape records this."""
        extend.require_host()
        if len(self._levels) > 1:
            commands = mipmaps.building(self._storage, self._levels, self._format, self._srgb)
            _compiled(self._device).stream.submit(commands)

    def _flatten_(self) -> tuple[Hashable, Sequence[Any]]:
        modes = self._filter, self._address, self._mipmaps, self._srgb
        return (self._format, *modes), [self._storage, *self._size]

    def _rebuild_(self, parts: list[Any]) -> Sampled:
        storage, *size = parts
        return self._new_record(storage, self._start, size, self._filter, self._address)

    @functools.cached_property
    def _record_(self) -> Sampled:
        """Among chosen objects the modes are data too, so that they can differ without more code."""
        _, chunk, start = self._allocation
        address = tuple(map(lc.i32, self._address))
        return self._new_record(chunk, lc.i32(start), self._size, lc.i32(self._filter), address)

    def _new_record(self, storage: Any, start: Any, size: Any, filter: Any, address: Any) -> Sampled:
        return new_record(
            record_class(type(self), self._dimensions, self._format),
            _storage=storage,
            _start=start,
            _size=tuple(size),
            _filter=filter,
            _address=address,
            _mipmaps=self._mipmaps,
            _srgb=self._srgb,
        )

    def _storage_(self, role: str) -> lc.Buffer[Any]:
        if self._format.kind is not lc.f32:
            scale = f" / {np.iinfo(self.dtype.base).max}" if self.dtype.base.kind == "u" else ""
            raise TypeError(
                f"{role} must be a texture of f32, not of {self._format.kind.__name__}; make it from "
                f"np.float32(array){scale}"
            )
        return self._allocation.texels

    def _over_(self, storage: lc.Buffer[Any]) -> lc.Buffer[Any]:
        shape = self.shape
        strides = tuple(lc.sizeof(self.element) * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return lc.Buffer(self.element, storage.memory, shape, strides, storage._place_.offset)

    def _gather_(self, storage: lc.Buffer[Any], out: lc.Buffer[Any]) -> list[lc.Command]:
        return mipmaps.folding(
            out.flattened(), storage, self._storage, self._levels, self._format, self._srgb
        )

    def __getstate__(self) -> dict[str, Any]:
        return {
            "version": _PICKLE_VERSION,
            "device": self._device,
            "shape": self._array_shape,
            "modes": (self.filter, self.address, self._mipmaps, self._srgb),
            "texels": self._storage.numpy(),  # of all levels, since `write` may have changed any
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != _PICKLE_VERSION:
            raise ValueError(
                f"this texture was pickled in format {state['version']}, but this release reads format "
                f"{_PICKLE_VERSION}; upgrade luisa-lang"
            )
        self._allocate(state["device"], state["shape"], state["texels"].dtype.name, *state["modes"])
        extend.initialize(self._storage, state["texels"])


class Texture2D(Texture):
    """A copy of an array of (height, width) or (height, width, channels), to be sampled at (u, v)."""

    _dimensions = 2


class Texture3D(Texture):
    """A copy of an array of (depth, height, width), with or without channels, to be sampled at (u, v, w)."""

    _dimensions = 3


def _compiled(device: lc.Device) -> lc.Device:
    """Where the library's own kernels run, which nobody needs to step through."""
    return _cpu() if device.name == "python" else device


_cpu = functools.cache(lambda: lc.Device("cpu"))
