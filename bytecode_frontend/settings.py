"""The adjustable limits and choices, public as `lc.settings`."""

import os
from dataclasses import dataclass

from lowering.numba_support import user_cache_dir


@dataclass(slots=True)
class Settings:
    """Each is read when a kernel is instantiated or launched, and leaves earlier ones as they are."""

    max_unrolled_iterations: int = 100_000
    """For one instantiation, all loops together."""
    max_call_depth: int = 200
    """Of calls that are inlined, and of a recursion at run time."""
    max_list_length: int = 128
    """For a list that grows at run time."""
    print_buffer_bytes: int = 1 << 22
    """What kernels may print between two synchronisations: 40 bytes a line, and 8 a number."""
    max_heap_bytes: int = 1 << 32
    """For the heaps of all threads of one dispatch."""
    gpu_scratch_bytes: int = 1 << 29
    """For the large arrays that a GPU's running threads make. It is read as such a kernel is loaded."""
    fuse_multiply_add: bool = True
    """Round `a * b + c` once. Without it, arithmetic matches the host bit for bit."""
    simd_width: int | None = None
    """Threads in a CPU gang, a power of two up to 64. By default it is chosen for each kernel."""
    cache_dir: str | os.PathLike[str] | None = (
        os.environ.get("LUISA_CACHE_DIR", user_cache_dir("luisa-lang")) or None
    )
    """Where machine code is kept for later processes. None keeps nothing."""
    cache_bytes: int = 1 << 28
    detect_races: bool = True
    """Have the "python" device raise `DataRaceError`."""
    show_internals: bool = False
    """Keep the compiler's own frames in tracebacks, for debugging it."""


settings = Settings()
