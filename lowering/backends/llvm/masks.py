"""Masks for a processor without mask registers, as with AVX2 or NEON.

Its comparisons and selections work on 32 bits a lane. LLVM would pack a vector of bools into bytes wherever
one passes between blocks, and unpack it for each use. So masks are combined and carried as vectors of i32,
behind a fence that keeps LLVM from narrowing them again.
"""

from lowering.backends.llvm.text import ModuleText, Operand, Writer
from lowering.ir.types import BOOL, F32, I32, Type


def _is_mask(value: Operand) -> bool:
    return value.type is BOOL and value.lanes > 1


class WideMaskWriter(Writer):
    def __init__(self, module: ModuleText, register_bytes: int) -> None:
        super().__init__(module)
        self._register_lanes = register_bytes // I32.size
        self._wide: dict[Operand, Operand] = {}

    def binary(self, opcode: str, a: Operand, b: Operand) -> Operand:
        if not (_is_mask(a) and opcode in ("and", "or", "xor")):
            return super().binary(opcode, a, b)
        return self._narrowed(super().binary(opcode, self._widened(a), self._widened(b)))

    def select(self, condition: Operand, a: Operand, b: Operand) -> Operand:
        if condition in self._wide:  # one from the top of a loop would be carried around it, packed
            condition = self._narrowed(self._wide[condition])
        if not _is_mask(a):
            return super().select(condition, a, b)
        return self._narrowed(super().select(condition, self._widened(a), self._widened(b)))

    def any(self, mask: Operand) -> Operand:
        return super().any(self._folded("or", mask))

    def all(self, mask: Operand) -> Operand:
        return super().all(self._folded("and", mask))

    def _folded(self, opcode: str, mask: Operand) -> Operand:
        """Its halves combined, until it fits a register."""
        wide = self._widened(mask)
        while wide.lanes > self._register_lanes:
            halves = range(wide.lanes // 2), range(wide.lanes // 2, wide.lanes)
            wide = self.binary(opcode, *(self.shuffle(wide, wide, half) for half in halves))
        return mask if wide.lanes == mask.lanes else self._narrowed(self._fenced(wide))

    def variable(self, type: Type, lanes: int = 1) -> Operand:
        stored = I32 if type is BOOL and lanes > 1 else type
        return super().variable(stored, lanes)._replace(type=type)

    def get(self, variable: Operand) -> Operand:
        if not _is_mask(variable):
            return super().get(variable)
        return self._narrowed(self._fenced(super().get(variable._replace(type=I32))))

    def set(self, variable: Operand, value: Operand) -> None:
        if _is_mask(variable):
            variable, value = variable._replace(type=I32), self._widened(value)
        super().set(variable, value)

    def _widened(self, mask: Operand) -> Operand:
        if mask in self._wide:
            return self._wide[mask]
        wide = self.cast("sext", mask, I32)
        return wide if mask.is_constant else self._fenced(wide)

    def _fenced(self, wide: Operand) -> Operand:
        return self.cast("bitcast", self.intrinsic("arithmetic.fence", self.cast("bitcast", wide, F32)), I32)

    def _narrowed(self, wide: Operand) -> Operand:
        mask = self.compare("slt", wide, wide.like(0))
        self._wide[mask] = wide
        return mask
