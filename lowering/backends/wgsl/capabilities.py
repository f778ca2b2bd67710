"""What differs between the GPUs that run WGSL. All must have 64-bit integers."""

from typing import NamedTuple


class Capabilities(NamedTuple):
    """Whatever is false is made up for in the code."""

    has_f64: bool = False
    has_wide_atomics: bool = False  # on 64 bits
    has_float_atomics: bool = False  # adding an f32
    has_warps: bool = False  # its subgroups are 32 consecutive threads
    fuses: bool = False  # `fma` rounds once
    rounds_exactly: bool = False  # in division and square roots
    keeps_nan: bool = False  # its compiler does not assume that there are none
    keeps_subnormal_f32: bool = False
    keeps_subnormal_f64: bool = False
    stores_components: bool = False  # storing one leaves the rest of its vector alone
    private_bytes: int = 256  # a thread's larger arrays lie in a buffer
