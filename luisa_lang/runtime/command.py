"""A kernel with its arguments, and then with the size of its dispatch."""

from __future__ import annotations

import math
import operator
import sys
import warnings
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any, TypeVar

from bytecode_frontend.errors import CompileError, KernelWarning, site_of
from bytecode_frontend.inputs import Flat
from bytecode_frontend.instantiate import Instance, compiling
from bytecode_frontend.settings import settings
from bytecode_frontend.values.markers import is_library
from bytecode_frontend.values.places import deep_copy
from lowering.cpu.kernel import WIDTHS, CpuKernel
from lowering.cuda import numba_adapter
from lowering.cuda.kernel import MAX_ARGUMENT_WORDS, nvvm_text
from lowering.ir.nodes import WARP_SIZE, Site
from lowering.ir.printer import show
from lowering.ir.types import I32
from lowering.llvm.target import launch_codec
from lowering.program import MAX_STACK_BYTES, Program, Proven
from luisa_lang.runtime.buffer import Buffer

MAX_SHARED_BYTES = 48 * 1024  # what every CUDA GPU gives a block

T = TypeVar("T")
Size = tuple[int, int, int]


class Compiled:
    """An instantiation's program, and the machine code made from it so far."""

    def __init__(self, function: FunctionType, instance: Instance) -> None:
        self.function, self.instance = function, instance
        self.program = Program(instance.module)
        _require_within_limits(self.program, site_of(function))
        self.is_users = not is_library(function.__module__)
        self.codec = launch_codec(self.program.inputs)
        self._built: dict[Hashable, Any] = {}

    def build(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._built:
            with compiling():
                if key not in self._built:
                    self._built[key] = make()
        built: T = self._built[key]
        return built

    def for_cpu(self, proven: Proven) -> CpuKernel:
        width = settings.simd_width
        if width is not None and width not in WIDTHS:
            raise ValueError(f"lc.settings.simd_width must be None or one of {WIDTHS}, not {width!r}")
        return self.build(("cpu", proven, width), lambda: CpuKernel(self.program, proven, width))

    def for_cuda(self, proven: Proven, is_bounded: bool = True) -> str:
        if (count := len(self.program.inputs)) > MAX_ARGUMENT_WORDS:
            raise ValueError(
                f"a CUDA kernel takes at most {MAX_ARGUMENT_WORDS} numbers, not {count}; use a buffer"
            )
        return self.build(("cuda", proven, is_bounded), lambda: nvvm_text(self.program, proven, is_bounded))


def _require_within_limits(program: Program, site: Site) -> None:
    cooperation, threads = program.cooperation, math.prod(program.options.block)
    most = MAX_STACK_BYTES // (WARP_SIZE if cooperation else 1)  # a warp cannot be narrowed to make it fit
    if program.local_bytes > most:
        cause = f"a thread's local arrays can take at most {most:,} bytes in all, not {program.local_bytes:,}"
        raise CompileError(cause, "Keep some in a buffer.", site)
    if cooperation and (size := sum(region.size for region in cooperation.shared)) > MAX_SHARED_BYTES:
        cause = f"a block's shared arrays can take at most {MAX_SHARED_BYTES:,} bytes in all, not {size:,}"
        raise CompileError(cause, "Use smaller tiles, or make one array and pass it to the helpers.", site)
    if cooperation and cooperation.has_warps and threads % WARP_SIZE:
        cause = f"with warp operations a block must be whole warps of {WARP_SIZE} threads, not {threads}"
        raise CompileError(cause, "Change block_size=.", site)


class BoundKernel:
    """What calling a kernel gives. Numbers and compounds are as they were at the call."""

    __slots__ = ("arguments", "arrays", "compiled", "words")

    def __init__(self, compiled: Compiled, flat: Flat, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.compiled, self.words = compiled, flat.words
        self.arrays: list[tuple[int, Buffer[Any]]] = flat.arrays
        # For the "python" device. A library's arguments are its own, and do not change.
        self.arguments = (
            deep_copy((args, kwargs)) if flat.has_mutable and compiled.is_users else (args, kwargs)
        )
        for separation in compiled.instance.separations:
            spans = {compiled.program.inputs[position]: array.span for position, array in self.arrays}
            a, b = (spans[region] for region in separation.regions)
            if max(a.start, b.start) < min(a.stop, b.stop):
                raise separation.error()

    def dispatch(self, width: Any, height: int = 1, depth: int = 1) -> Command:
        """A command that runs one thread for each position in this size, which may also be a tuple."""
        sides: tuple[Any, ...] = (width, height, depth)
        if isinstance(width, Buffer):
            raise TypeError("a dispatch takes a size, not an array; pass len(array) or array.shape")
        if hasattr(width, "__len__") and getattr(width, "shape", None) != ():
            if not 1 <= len(width) <= 3 or (height, depth) != (1, 1):
                raise ValueError(f"a dispatch has one to three dimensions, not {len(width)}")
            sides = (*width, 1, 1)[:3]
        try:
            x, y, z = map(operator.index, sides)
        except TypeError:
            raise TypeError(f"a dispatch's size must be integers, not {sides}; divide with //") from None
        if not (0 <= x <= I32.max and 0 <= y <= I32.max and 0 <= z <= I32.max and x * y * z < 1 << 62):
            raise ValueError(f"each dimension of a dispatch must be from 0 to 2^31 - 1, not {(x, y, z)}")
        program = self.compiled.program
        if program.cooperation and program.cooperation.has_barriers and x * y * z:
            _require_whole_blocks((x, y, z), program.options.block)
        return Command(self, (x, y, z))

    def ir(self) -> str:
        """The kernel after instantiation, before any target's passes."""
        with compiling():
            return show(self.compiled.program.module)

    def assembly(self, target: str = "cpu") -> str:
        """This machine's assembly for "cpu", or PTX for "cuda", with every check in place."""
        if target == "cpu":
            return self.compiled.for_cpu(frozenset()).code.assembly()
        if target == "cuda":
            return numba_adapter.ptx(
                self.compiled.for_cuda(frozenset()), self.compiled.program.options.fast_math
            )
        raise ValueError(f'the target must be "cpu" or "cuda", not {target!r}')


def _require_whole_blocks(size: Size, block: Size) -> None:
    rounded = tuple(-(-extent // side) * side for extent, side in zip(size, block, strict=True))
    if rounded != size:
        raise ValueError(
            f"this kernel has barriers, so its dispatch must be a multiple of its block size {block}, "
            f"not {size}. Dispatch {rounded} and guard the loads and stores with `if`, or change block_size="
        )


class Command:
    """A dispatch, ready to be submitted any number of times."""

    __slots__ = ("_proven", "bound", "is_submitted", "size")

    def __init__(self, bound: BoundKernel, size: Size) -> None:
        self.bound, self.size = bound, size
        self.is_submitted = False
        self._proven: Proven | None = None

    @property
    def proven(self) -> Proven:
        """The checks that this launch does not need."""
        if self._proven is None:
            self._proven = self.bound.compiled.program.prove(self.size, self.bound.words)
        return self._proven

    def __del__(self) -> None:
        if not self.is_submitted and sys.exc_info()[0] is None and not sys.is_finalizing():
            name = self.bound.compiled.function.__name__
            text = (
                f"a dispatch of {name} was never submitted; pass it to device.run(...) or stream.submit(...)"
            )
            warnings.warn(text, KernelWarning, stacklevel=2)
