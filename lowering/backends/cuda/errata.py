"""Works around two faults of NVIDIA's assembler, both of which lose a sign.

It joins two minima or maxima into one instruction, and drops the negation in `min(a, -b, c)`.
And it widens before a 16-bit `neg` or `abs`, and so makes 32768 of -32768.
"""

import re

_SHORT_SIGN_CHANGE = re.compile(r"\b(neg|abs)\.s16\s+(%\w+), (%\w+);")
_NEGATION = re.compile(r"\b(?:neg\.s32\s+(%\w+),|sub\.s32\s+(%\w+), 0,) (%\w+);")
_EXTREMUM = re.compile(r"\b(?:min|max)\.s32\b")

_LLVM_NEGATION = re.compile(r"= (?:sub (?:nsw )?i32 0, (%\w+)|mul (?:nsw )?i32 (%\w+), -1)$", re.MULTILINE)
_LLVM_ORDERING = re.compile(r"%(\w+) = icmp (s[lg][te]) (i32|i64) (%\w+), (%\w+)$", re.MULTILINE)
_LLVM_SHORT_ARITHMETIC = re.compile(r"= (add|sub|mul) (?:nsw )?i16 (\S+), (\S+)$", re.MULTILINE)
_LLVM_NARROWING = re.compile(r"= trunc (i32|i64) (\S+) to i16$", re.MULTILINE)
_REGISTERS = {"i16": "h", "i32": "r", "i64": "l"}


def corrected(ptx: str) -> str:
    """Rewrite the PTX that the assembler gets wrong. If this were done earlier, NVVM would undo it."""
    if _EXTREMUM.search(ptx):
        ptx = _NEGATION.sub(_negated(r"\1\2", r"\3"), ptx)
    return _SHORT_SIGN_CHANGE.sub(_widened(r"\1.s32", r"\2", r"\3"), ptx)


def corrected_in_advance(llvm: str) -> str:
    """For code whose PTX is made by Numba, out of our reach.

    Inline assembly hides from NVVM whatever it could turn into one of those instructions. A negation may
    come from the caller, so a comparison is hidden too, and then stays a comparison and a select.
    """
    llvm = _LLVM_NEGATION.sub("= " + _assembly(_negated("$0", "$1"), "i32", r"i32 \1\2"), llvm)
    llvm = _LLVM_ORDERING.sub(_hidden_ordering, llvm)
    llvm = _LLVM_SHORT_ARITHMETIC.sub(_hidden_short_arithmetic, llvm)
    return _LLVM_NARROWING.sub(_hidden_narrowing, llvm)


def _negated(result: str, operand: str) -> str:
    return f"{{ .reg .s32 flipped; not.b32 flipped, {operand}; add.s32 {result}, flipped, 1; }}"


def _widened(instruction: str, result: str, *operands: str) -> str:
    """A 16-bit operation, done in 32 bits."""
    names = [f"wide{index}" for index in range(len(operands))]
    loads = " ".join(f"cvt.s32.s16 {name}, {operand};" for name, operand in zip(names, operands, strict=True))
    listed = ", ".join(names)
    return f"{{ .reg .s32 {listed}; {loads} {instruction} wide0, {listed}; cvt.u16.u32 {result}, wide0; }}"


def _assembly(ptx: str, result: str, *operands: str) -> str:
    """An LLVM call of this PTX. Each operand is a type, a space and a name."""
    registers = ",".join(_REGISTERS[text.split()[0]] for text in (result, *operands))
    return f'call {result} asm "{ptx}", "={registers}"({", ".join(operands)}) nounwind readnone'


def _hidden_ordering(match: re.Match[str]) -> str:
    name, predicate, type, left, right = match.groups()
    copy = _assembly(f"mov.b{type[1:]} $0, $1;", type, f"{type} {left}")
    return f"%hidden.{name} = {copy}\n  %{name} = icmp {predicate} {type} %hidden.{name}, {right}"


def _hidden_short_arithmetic(match: re.Match[str]) -> str:
    opcode, left, right = match.groups()
    instruction = "mul.lo.s32" if opcode == "mul" else f"{opcode}.s32"
    return "= " + _assembly(_widened(instruction, "$0", "$1", "$2"), "i16", f"i16 {left}", f"i16 {right}")


def _hidden_narrowing(match: re.Match[str]) -> str:
    type, operand = match.groups()
    return "= " + _assembly(f"cvt.u16.u{type[1:]} $0, $1;", "i16", f"{type} {operand}")
