"""Accesses to records that lie anywhere, as `points[indices[i]]` does.

A gather for each component would touch every record several times. Here each lane moves 16 bytes of its own
record at once, and a transposition leads between those rows and the vectors of the components.
"""

from collections.abc import Sequence

from lowering.backends.llvm.text import Operand, Writer, type_name
from lowering.ir.types import Type

ROW_BYTES = 16


def load(out: Writer, pointers: Sequence[str], type: Type, count: int) -> list[Operand]:
    """So many neighbouring scalars from each lane's pointer, as a vector for each of them."""
    side, kind = ROW_BYTES // type.size, type_name(type, count)
    records = [out.value(f"load {kind}, {pointer}, align {type.size}", type, count) for pointer in pointers]
    padded = [out.shuffle(x, x, [n if n < count else -1 for n in range(side)]) for x in records]
    return _transposed(out, [out.joined(padded[first::side]) for first in range(side)])[:count]


def store(out: Writer, pointers: Sequence[str], components: Sequence[Operand]) -> None:
    type, count = components[0].type, len(components)
    side = ROW_BYTES // type.size
    rows = _transposed(out, [*components, *[components[-1]] * (side - count)])
    for lane, pointer in enumerate(pointers):
        row, first = rows[lane % side], lane - lane % side
        out.do(f"store {out.shuffle(row, row, range(first, first + count))}, {pointer}, align {type.size}")


def _transposed(out: Writer, rows: list[Operand]) -> list[Operand]:
    """Each square of 16-byte rows is transposed by itself, as the cheapest shuffles stay within 16 bytes."""
    side, width = len(rows), rows[0].lanes

    def zipped(a: Operand, b: Operand, first: int) -> Operand:
        return out.shuffle(a, b, [n - n % side + first + n % side // 2 + n % 2 * width for n in range(width)])

    for _ in range(side.bit_length() - 1):
        pairs = zip(rows[: side // 2], rows[side // 2 :], strict=True)
        rows = [zipped(a, b, first) for a, b in pairs for first in (0, side // 2)]
    return rows
