"""Tells the arms that leave a `while` loop from the code after it.

In the graph they look alike, and either reading gives a thread the same values. But an arm runs in the
pass that takes it, and that decides which lanes are together: a lock released there is released before
the others try again. Columns tell them apart. Without them, an arm counts as code after the loop.
"""

from collections.abc import Iterator, Sequence

from bytecode_frontend.decoding.graph import BasicBlock

_KEYWORD = len("if ")


class Arms:
    def __init__(self, blocks: Sequence[BasicBlock]) -> None:
        self._order = {block: number for number, block in enumerate(blocks)}
        self._starts: dict[int, int] = {}  # the first column that each line has an operation at
        self._tests: set[int] = set()
        for name, _, position in (operation for block in blocks for operation in block.operations):
            if name != "return_none" and position.column is not None:
                self._starts[position.line] = min(
                    position.column, self._starts.get(position.line, position.column)
                )
            if name in ("branch", "iterate"):
                self._tests.add(position.line)

    def of(self, header: BasicBlock, members: set[BasicBlock]) -> Iterator[BasicBlock]:
        """The blocks of the arms, given those of the natural loop."""
        for block in members:
            test = self._starts.get(block.operations[-1].position.line)
            for first in block.successors if block.ending == "branch" and test is not None else ():
                if first not in members:
                    yield from self._arm(header, first, test or 0)

    def _arm(self, header: BasicBlock, first: BasicBlock, test: int) -> set[BasicBlock]:
        # An arm is indented at least as far as its `if`. A `while` starts further left of its test.
        line = first.operations[0].position.line
        is_compound = line in self._tests
        if is_compound and self._starts.get(line, 0) <= test:
            return set()
        found, pending = set(), [first]
        while pending:
            if (block := pending.pop()) in found:
                continue
            if block.operations[0].name == "return_none":
                if is_compound:
                    return set()
                continue
            lines = {op.position.line for op in block.operations if op.name != "return_none"}
            is_outside = any(self._starts.get(line, -_KEYWORD) < test - _KEYWORD for line in lines)
            if is_outside or self._order[block] <= self._order[header]:
                return set()
            found.add(block)
            pending += block.successors if block.ending != "break" else ()
        return found
