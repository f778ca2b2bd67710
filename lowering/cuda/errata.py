"""Works around faults of NVIDIA's assembler, in the PTX that it is given."""

import re

_SHORT_SIGN_CHANGE = re.compile(r"\b(neg|abs)\.s16\s+(%\w+), (%\w+);")
_NEGATION = re.compile(r"\b(?:neg\.s32\s+(%\w+),|sub\.s32\s+(%\w+), 0,) (%\w+);")
_EXTREMUM = re.compile(r"\b(?:min|max)\.s32\b")
_SHORT_NEGATION = re.compile(r"(?:sub i16 0, (%\w+)|mul i16 (%\w+), -1)$", re.MULTILINE)


def _widened(operation: str, result: str, operand: str) -> str:
    steps = f"cvt.s32.s16 wide, {operand}; {operation}.s32 wide, wide; cvt.u16.u32 {result}, wide;"
    return f"{{ .reg .s32 wide; {steps} }}"


def corrected(ptx: str) -> str:
    """This cannot be done earlier, as NVVM would undo it."""
    # The assembler joins two minima or maxima into one instruction, and loses the sign in `min(a, -b, c)`.
    if _EXTREMUM.search(ptx):
        ptx = _NEGATION.sub(r"{ .reg .s32 flipped; not.b32 flipped, \3; add.s32 \1\2, flipped, 1; }", ptx)
    # It widens before a 16-bit `neg` or `abs`, and so makes 32768 of -32768.
    return _SHORT_SIGN_CHANGE.sub(_widened(r"\1", r"\2", r"\3"), ptx)


def corrected_in_advance(llvm: str) -> str:
    """For code whose PTX is made by Numba, out of our reach."""
    return _SHORT_NEGATION.sub(rf'call i16 asm "{_widened("neg", "$0", "$1")}", "=h,h"(i16 \1\2)', llvm)
