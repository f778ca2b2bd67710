"""Where an index beyond the ends of an array leads. NumPy's `pad` uses this too."""

from typing import Any

from luisa_lang import language as lc
from luisa_lang.language import i32


def within(index: Any, length: Any, mode: str) -> Any:
    """An index into the array. For a mode other than "wrap", "reflect" and "symmetric", the nearest one."""
    last = lc.max(length - 1, 0)
    if mode == "wrap":
        return index % (last + 1)
    if mode not in ("reflect", "symmetric"):
        return lc.clamp(index, 0, last)
    repeats_edge = mode == "symmetric"
    position = int(index) % lc.max(2 * (last + repeats_edge), 1)
    mirrored = lc.min(position, 2 * last + repeats_edge - position)
    return i32(mirrored) if isinstance(index, i32) else mirrored
