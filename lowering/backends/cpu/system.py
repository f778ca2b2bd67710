"""The calls with which machine code gives up its core, on POSIX systems and on Windows."""

import sys

from lowering.backends.llvm.text import Operand, Writer

IS_WINDOWS = sys.platform == "win32"


def yield_function() -> str:
    """The name of the system's function that yields the core. It takes nothing, and gives an i32."""
    return "SwitchToThread" if IS_WINDOWS else "sched_yield"


def sleep(out: Writer, microseconds: Operand) -> None:
    if IS_WINDOWS:
        out.call("Sleep", "void", out.binary("udiv", microseconds, microseconds.like(1000)))
    else:
        out.call("usleep", "i32", microseconds)
