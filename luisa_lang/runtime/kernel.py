"""Kernels, and their cache of instantiations."""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import replace
from types import FunctionType, MethodType
from typing import Any, NoReturn, overload

from bytecode_frontend.errors import CompileError, warn
from bytecode_frontend.inputs import Flat, History
from bytecode_frontend.instantiate import (
    Instance,
    argument_names,
    compiling,
    hide_internals,
    instantiate,
    kernel_body,
)
from bytecode_frontend.settings import settings
from bytecode_frontend.values.context import active
from bytecode_frontend.values.markers import runs_natively
from lowering.ir.nodes import Options
from luisa_lang.functions import plain_function
from luisa_lang.runtime.command import BoundKernel, Compiled
from luisa_lang.runtime.interop import as_array

runs_natively(__name__)

_MAX_SIGNATURES = 512
_MAX_INSTANCES = 64  # of one signature
_RECOMPILES_BEFORE_WARNING = 16
_MAX_BLOCK = (1024, 1024, 64)


class Kernel:
    """Calling it instantiates the function for these arguments, and binds them."""

    __name__: str

    def __init__(self, function: FunctionType, options: Options) -> None:
        functools.update_wrapper(self, function)
        self.function, self.options = function, options
        self._cache: dict[Hashable, tuple[tuple[Instance, Compiled], ...]] = {}
        self._history = History()
        self._last_arguments: dict[str, list[object]] = {}
        self._causes: Counter[str] = Counter()

    def __call__(self, /, *args: Any, **kwargs: Any) -> BoundKernel:
        if active():
            raise CompileError(
                "a kernel cannot call another kernel", "Move what they share into an @lc.func."
            )
        flat = flatten(args, kwargs)
        key, cause = (*flat.key, *kwargs), None
        for instance, compiled in self._cache.get(key, ()):
            if (changed := instance.complete(flat)) is None:
                return BoundKernel(compiled, flat, args, kwargs)
            flat, cause = flatten(args, kwargs), cause or changed
        try:
            return self._bind_anew(key, args, kwargs, cause)
        except Exception as error:
            hide_internals(error)
            raise

    def _bind_anew(
        self, key: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any], cause: str | None
    ) -> BoundKernel:
        for _ in range(2):  # the first reading may itself change something, as in a `defaultdict`
            (instance, compiled), flat = self._instantiate(key, args, kwargs, cause), flatten(args, kwargs)
            if (cause := instance.complete(flat)) is None:
                return BoundKernel(compiled, flat, args, kwargs)
        raise CompileError(f"`{cause}` changes each time that it is read", "Read it inside lc.comptime(...).")

    def _instantiate(
        self, key: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any], cause: str | None
    ) -> tuple[Instance, Compiled]:
        options = replace(self.options, fuse_multiply_add=settings.fuse_multiply_add)
        with compiling():
            body = kernel_body(self.function, args, kwargs)
            instance = instantiate(self.function, body, options, as_array, self._history)
            entry = instance, Compiled(self.function, instance)
            if len(self._cache) >= _MAX_SIGNATURES:
                del self._cache[next(iter(self._cache))]
            self._cache[key] = (entry, *self._cache.get(key, ())[: _MAX_INSTANCES - 1])
        for name in [cause] if cause else self._changed_arguments(args, kwargs):
            self._causes[name] += 1
            if self._causes[name] == _RECOMPILES_BEFORE_WARNING:
                text = (
                    f"{self.__name__} keeps being recompiled: `{name}` changes, and is read at compile time"
                )
                warn(text)
        return entry

    def _changed_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
        """Those that are Python objects, and differ from the last instantiation's."""
        named = dict(zip(argument_names(self.function, len(args)), args, strict=False)) | kwargs
        flats = {name: flatten((value,), {}) for name, value in named.items()}
        keys = {name: flat.key for name, flat in flats.items() if len(flat.key) > 1 or not flat.words}
        last, self._last_arguments = self._last_arguments, keys
        return [name for name, key in keys.items() if last.get(name, key) != key]

    @property
    def dispatch(self) -> NoReturn:
        raise AttributeError(self._usage())

    def __getitem__(self, size: object) -> NoReturn:
        raise TypeError(self._usage())

    def _usage(self) -> str:
        return f"call the kernel first, and then give its size: {self.__name__}(arguments).dispatch(size)"

    __iter__ = None

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<lc.kernel {self.__name__}>"


def flatten(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Flat:
    flat = Flat(as_array)
    for value in (*args, *kwargs.values()) if kwargs else args:
        flat.add(value, True)
    return flat


@overload
def kernel(function: Callable[..., None], /) -> Kernel: ...
@overload
def kernel(
    *, block_size: int | tuple[int, ...] | None = None, fast_math: bool = False, checked: bool = True
) -> Callable[[Callable[..., None]], Kernel]: ...
def kernel(
    function: Any = None, /, *, block_size: Any = None, fast_math: bool = False, checked: bool = True
) -> Any:
    """Make a function the entry point of a dispatch, run once for each thread."""
    options = Options(
        bool(checked), bool(fast_math), block_size=None if block_size is None else _block(block_size)
    )

    def decorate(function: Any) -> Kernel:
        return Kernel(plain_function(function, "kernel"), options)

    return decorate if function is None else decorate(function)


def _block(size: Any) -> tuple[int, int, int]:
    sides = [operator.index(side) for side in (size if hasattr(size, "__iter__") else [size])]
    x, y, z = block = (*sides, 1, 1, 1)[:3]
    if (
        len(sides) > 3
        or x * y * z > _MAX_BLOCK[0]
        or not all(map(lambda n, most: 0 < n <= most, block, _MAX_BLOCK))
    ):
        raise ValueError(
            f"a block has 1 to 1024 threads in up to three dimensions, at most 64 along z, not {size}"
        )
    return x, y, z
