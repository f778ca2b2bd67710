"""Works around faults of NVIDIA's assembler, in the PTX that it is given."""

import re

_SHORT_SIGN_CHANGE = re.compile(r"\b(neg|abs)\.s16\s+(%\w+), (%\w+);")


def corrected(ptx: str) -> str:
    """The assembler widens before a 16-bit `neg` or `abs`, and so makes 32768 of -32768.

    It is right when the wrapping is spelled out. This cannot be done earlier, as NVVM would undo it.
    """
    return _SHORT_SIGN_CHANGE.sub(
        r"{ .reg .s32 wide; cvt.s32.s16 wide, \3; \1.s32 wide, wide; cvt.u16.u32 \2, wide; }", ptx
    )
