"""`@lc.kernel`."""

import functools
import operator
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, NoReturn, overload

from bytecode_frontend.bodies import as_launched, kernel_body
from bytecode_frontend.errors import CompileError
from bytecode_frontend.instantiate import Body
from bytecode_frontend.markers import plain_function, runs_natively
from bytecode_frontend.values.context import active
from bytecode_frontend.values.references import deep_copy
from lowering.ir.module import SIMD_WIDTHS, Options
from luisa_lang.runtime.command import BoundKernel
from luisa_lang.runtime.instances import Args, CompiledInstances
from luisa_lang.runtime.shortcuts import Shortcut, shortcut

runs_natively(__name__)

_MAX_BLOCK = (1024, 1024, 64)
_MAX_HEAP = 1 << 30
_CALLS_BEFORE_A_SHORTCUT = 16
_MAX_SHORTCUTS = 4


class Kernel(CompiledInstances):
    """Calling it instantiates the function for these arguments, and binds them."""

    __name__: str

    def __init__(self, function: FunctionType, options: Options) -> None:
        functools.update_wrapper(self, function)
        super().__init__(function, options)
        self._shortcuts: tuple[Shortcut, ...] = ()
        self._general_calls = 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> BoundKernel:
        if active():
            cause = "a kernel cannot call another kernel"
            raise CompileError(cause, "Move what they share into an @lc.func.")
        if not kwargs:
            for bind in self._shortcuts:
                if bound := bind(args):
                    return bound
        compiled, flat = self._find(args, kwargs)
        count = self._general_calls = self._general_calls + 1
        is_due = count >= _CALLS_BEFORE_A_SHORTCUT and count.bit_count() == 1  # ever more rarely
        if is_due and not kwargs and (made := shortcut(compiled, args, flat)):
            self._shortcuts = (made, *self._shortcuts[: _MAX_SHORTCUTS - 1])
        # A library's arguments are its own, and do not change.
        given = deep_copy((args, kwargs)) if flat.has_mutable and compiled.is_users else (args, kwargs)
        return BoundKernel(compiled, flat.words, flat.arrays, given, flat.records)

    def _body(self, args: Args, kwargs: dict[str, Any]) -> Body:
        return kernel_body(self.function, as_launched(self.function, args, kwargs))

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


@overload
def kernel(function: Callable[..., None], /) -> Kernel: ...
@overload
def kernel(
    *,
    block_size: int | tuple[int, ...] | None = None,
    fast_math: bool = False,
    checked: bool = True,
    heap_size: int = Options.heap_size,
    simd_width: int | None = None,
) -> Callable[[Callable[..., None]], Kernel]: ...
def kernel(
    function: Any = None,
    /,
    *,
    block_size: Any = None,
    fast_math: bool = False,
    checked: bool = True,
    heap_size: int = Options.heap_size,
    simd_width: int | None = None,
) -> Any:
    """Make a function the entry point of a dispatch, run once for each thread."""
    block = None if block_size is None else _block(block_size)
    if simd_width is not None and operator.index(simd_width) not in SIMD_WIDTHS:
        raise ValueError(f"simd_width must be None or one of {SIMD_WIDTHS}, not {simd_width}")
    options = Options(
        bool(checked),
        bool(fast_math),
        block_size=block,
        simd_width=simd_width and int(simd_width),
        heap_size=checked_heap_size(heap_size),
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


def checked_heap_size(size: int) -> int:
    if not 0 <= operator.index(size) <= _MAX_HEAP:
        raise ValueError(f"heap_size must be from 0 to 2^30 bytes, not {size}")
    return operator.index(size)
