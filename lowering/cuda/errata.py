"""Works around faults of NVIDIA's assembler, in the PTX that it is given."""

import re

_SHORT_SIGN_CHANGE = re.compile(r"\b(neg|abs)\.s16\s+(%\w+), (%\w+);")
_SHORT_NEGATION = re.compile(r"(?:sub i16 0, (%\w+)|mul i16 (%\w+), -1)$", re.MULTILINE)


def _widened(operation: str, result: str, operand: str) -> str:
    steps = f"cvt.s32.s16 wide, {operand}; {operation}.s32 wide, wide; cvt.u16.u32 {result}, wide;"
    return f"{{ .reg .s32 wide; {steps} }}"


def corrected(ptx: str) -> str:
    """The assembler widens before a 16-bit `neg` or `abs`, and so makes 32768 of -32768.

    It is right when the wrapping is spelled out. This cannot be done earlier, as NVVM would undo it.
    """
    return _SHORT_SIGN_CHANGE.sub(_widened(r"\1", r"\2", r"\3"), ptx)


def corrected_in_advance(llvm: str) -> str:
    """For code whose PTX is made by Numba, out of our reach."""
    return _SHORT_NEGATION.sub(rf'call i16 asm "{_widened("neg", "$0", "$1")}", "=h,h"(i16 \1\2)', llvm)
