"""All in which machine code differs between x86 and Arm, and between POSIX systems and Windows."""

import sys

from lowering.backends.cpu import numba_adapter
from lowering.backends.llvm.text import Operand, Writer

IS_WINDOWS = sys.platform == "win32"


def native_lanes() -> int:
    """How many f32 one register holds."""
    features = numba_adapter.features()
    return 16 if "avx512f" in features else 8 if "avx2" in features else 4


def has_mask_registers() -> bool:
    return "avx512f" in numba_adapter.features()


def gathers_quickly() -> bool:
    """AMD's gathers are no faster than scalar loads, nor are Intel's before AVX-512."""
    return native_lanes() == 16 and not numba_adapter.processor().startswith("znver")


def swaps_16_bytes() -> bool:
    """Whether one atomic instruction does."""
    return "cx16" in numba_adapter.features()


def spin_hint() -> tuple[str, str]:
    """LLVM's declaration, and the call that tells a core that it only waits."""
    if "sse2" in numba_adapter.features():
        return "declare void @llvm.x86.sse2.pause()", "call void @llvm.x86.sse2.pause()"
    return "", ""


def yield_function() -> str:
    """The name of the system's function that yields the core. It takes nothing, and gives an i32."""
    return "SwitchToThread" if IS_WINDOWS else "sched_yield"


def sleep(out: Writer, microseconds: Operand) -> None:
    if IS_WINDOWS:
        out.call("Sleep", "void", out.binary("udiv", microseconds, microseconds.like(1000)))
    else:
        out.call("usleep", "i32", microseconds)


def math_function(name: str) -> str:
    """Its name in the C library. Windows has this one only in a header."""
    return "_hypotf" if IS_WINDOWS and name == "hypotf" else name
