"""Compiles a program to a CUDA kernel, and plans its grids."""

from collections.abc import Iterator
from functools import lru_cache

from lowering.cuda.target import CudaTarget
from lowering.ir.nodes import SIZE, THREAD, Input, Region
from lowering.ir.types import BOOL, I32, I64, UNSIGNED
from lowering.llvm.emitter import Ambient, Emitter
from lowering.llvm.target import HEADER
from lowering.llvm.text import Operand, Writer
from lowering.program import Program, Proven

Triple = tuple[int, int, int]

ENTRY = "luisa_kernel"
MAX_ARGUMENT_WORDS = 4000
"""CUDA passes at most 32,764 bytes to a kernel."""

_MAX_THREADS = 256
_MAX_GRID_HEIGHT = 65_535  # in y and in z; a taller dispatch takes several launches


def nvvm_text(program: Program, proven: Proven) -> str:
    """The kernel takes the launch's words, and the y and z of its grid's first thread."""
    emitter = Emitter(program.lower(proven), program.numbers, CudaTarget(program.options))
    words: list[Ambient] = [*HEADER, *program.inputs]
    out, block = Writer(emitter.module), f"[{len(words)} x i64]"
    ambient: dict[Ambient, str] = {}
    for index, item in enumerate(words):
        if item in emitter.ambient or item in SIZE:
            ambient[item] = _unpack(
                out, emitter, item, out.value(f"extractvalue {block} %words, {index}", I64)
            )
    for axis, origin, thread, extent in zip("xyz", ("0", "%y", "%z"), THREAD, SIZE, strict=True):
        group, count, member = (_special(out, f"{name}.{axis}") for name in ("ctaid", "ntid", "tid"))
        index_in_grid = out.binary("add", out.binary("mul", group, count), member)
        position = out.binary("add", index_in_grid, Operand(origin, I32))
        out.proceed_if(out.compare("ult", position, Operand(ambient[extent], I32)), "%done")
        ambient[thread] = position.name
    emitter.call_entry(out, None, ambient)
    out.goto("%done")
    out.start("%done")
    out.do("ret void")
    out.finish(f"void @{ENTRY}({block} %words, i32 %y, i32 %z)")
    x, y, z = program.options.block_size or (_MAX_THREADS, 1, 1)
    kernel = f"void ({block}, i32, i32)* @{ENTRY}"
    emitter.module.add("!nvvm.annotations = !{!100}")
    emitter.module.add(f'!100 = !{{{kernel}, !"kernel", i32 1, !"maxntidx", i32 {x * y * z}}}')
    return str(emitter.module)


def _special(out: Writer, register: str) -> Operand:
    return Operand(out.call(f"llvm.nvvm.read.ptx.sreg.{register}", "i32"), I32)


def _unpack(out: Writer, emitter: Emitter, item: Input | Region, word: Operand) -> str:
    if isinstance(item, Region):
        return out.name(f"inttoptr {word} to {emitter.type_of(item)}")
    if item.type.bits < 64:
        word = out.cast("trunc", word, BOOL if item.type is BOOL else UNSIGNED[item.type.bits])
    return out.cast("bitcast", word, item.type).name


@lru_cache(maxsize=256)
def plan(size: Triple, block: Triple | None) -> tuple[Triple, list[tuple[Triple, int, int]]]:
    """The block's shape, and each launch's grid with the y and z where it starts."""
    block = block or _block_for(size)
    counts = [-(-extent // side) for extent, side in zip(size, block, strict=True)]
    rows, layers = _pieces(counts[1], block[1]), list(_pieces(counts[2], block[2]))
    return block, [((counts[0], height, depth), y, z) for height, y in rows for depth, z in layers]


def _pieces(blocks: int, side: int) -> Iterator[tuple[int, int]]:
    for first in range(0, blocks, _MAX_GRID_HEIGHT):
        yield min(_MAX_GRID_HEIGHT, blocks - first), first * side


def _block_for(size: Triple) -> Triple:
    """A warp's worth along x, for coalescing, and then tiles, for locality."""
    width, height, depth = (1 << (extent - 1).bit_length() for extent in size)
    y = min(height, _MAX_THREADS // min(width, 32))
    x = min(width, _MAX_THREADS // y)
    return x, y, min(depth, 64, _MAX_THREADS // (x * y))
