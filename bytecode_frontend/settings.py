"""The adjustable limits and choices, public as `lc.settings`."""

from dataclasses import dataclass


@dataclass(slots=True)
class Settings:
    """Each is read when a kernel is instantiated or launched, and leaves earlier ones as they are."""

    max_unrolled_iterations: int = 100_000
    """For one instantiation, all loops together."""
    max_call_depth: int = 200
    print_buffer_bytes: int = 1 << 22
    """What kernels may print between two synchronisations: 40 bytes a line, and 8 a number."""
    fuse_multiply_add: bool = True
    """Round `a * b + c` once. Without it, arithmetic matches the host bit for bit."""
    simd_width: int | None = None
    """Threads in a CPU gang, a power of two up to 64. By default it is chosen for each kernel."""
    detect_races: bool = True
    """Have the "python" device raise `DataRaceError`."""
    show_internals: bool = False
    """Keep the compiler's own frames in tracebacks, for debugging it."""


settings = Settings()
