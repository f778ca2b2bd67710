"""Moves between a vector for each component, and memory's order, in which each lane's lie together.

It works a register at a time, since LLVM takes apart longer shuffles scalar by scalar.
"""

from collections.abc import Mapping, Sequence

from lowering.backends.llvm.text import Operand, Writer


class Interleaving:
    """`width` records of `spacing` scalars each, cut into pieces of `piece` scalars."""

    def __init__(self, out: Writer, width: int, spacing: int, piece: int) -> None:
        self._out, self._width, self._spacing = out, width, spacing
        self.piece = min(piece, width)
        self.starts = range(0, width * spacing, self.piece)

    def component(self, pieces: Sequence[Operand], position: int) -> Operand:
        indices = range(position, self._width * self._spacing, self._spacing)
        picks = [(pieces[index // self.piece], index % self.piece) for index in indices]
        return self._out.joined(
            [self._pick(picks[n : n + self.piece]) for n in range(0, self._width, self.piece)]
        )

    def pieces(self, components: Mapping[int, Operand]) -> list[Operand]:
        """Given by their positions in a record. The other positions hold zeros."""
        firsts = range(0, self._width, self.piece)
        parts = {
            position: [self._out.shuffle(whole, whole, range(n, n + self.piece)) for n in firsts]
            for position, whole in components.items()
        }
        zeros = [next(iter(parts.values()))[0].like(0)] * len(firsts)
        picks = [
            (parts.get(position, zeros)[lane // self.piece], lane % self.piece)
            for lane in range(self._width)
            for position in range(self._spacing)
        ]
        return [self._pick(picks[start : start + self.piece]) for start in self.starts]

    def _pick(self, picks: Sequence[tuple[Operand, int]]) -> Operand:
        """A vector of these lanes of these vectors."""
        result, *others = dict.fromkeys(source for source, _ in picks)
        order = [lane if source == result else -1 for source, lane in picks]  # where `result` has each
        for other in others or [result]:
            order = [
                self.piece + lane if source == other else order[n] for n, (source, lane) in enumerate(picks)
            ]
            result = self._out.shuffle(result, other, order)
            order = [n if index >= 0 else -1 for n, index in enumerate(order)]
        return result
