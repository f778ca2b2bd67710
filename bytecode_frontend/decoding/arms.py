"""Tells the arms that leave a `while` loop from the code after it.

In the graph they look alike, and either reading gives a thread the same values. But an arm runs in the
pass that takes it, and that decides which lanes are together: a lock released there is released before
the others try again. Columns tell them apart. Without them, an arm counts as code after the loop.
"""

from collections.abc import Iterable, Iterator, Sequence

from bytecode_frontend.decoding.decoder import Operation
from bytecode_frontend.decoding.graph import BasicBlock, reverse_postorder

_KEYWORD = len("if ")


def _first_columns(operations: Iterable[Operation]) -> dict[int, int]:
    columns = [(at.line, at.column) for _, _, at in operations if at.column is not None]
    return dict(sorted(columns, reverse=True))


def _on_one_line(first: BasicBlock) -> set[BasicBlock]:
    """As in `if done: release(); break`, where the `break` leaves no trace."""
    line = first.operations[0].position.line
    return set(
        reverse_postorder(first, lambda b: [s for s in b.successors if s.operations[0].position.line == line])
    )


class Arms:
    def __init__(self, blocks: Sequence[BasicBlock]) -> None:
        operations = [op for block in blocks for op in block.operations if op.name != "return_none"]
        self._order = {block: number for number, block in enumerate(blocks)}
        self._starts = _first_columns(operations)
        # A jump may have the position of its whole statement, so a test is found by its first name.
        self._names = _first_columns(op for op in operations if op.name.startswith("load_"))
        self._compound = {op.position.line for op in operations if op.name in ("branch", "iterate")}

    def of(self, header: BasicBlock, members: set[BasicBlock]) -> Iterator[BasicBlock]:
        """The blocks of the arms, given those of the natural loop."""
        for block in members:
            line = block.operations[-1].position.line
            if block.ending == "branch" and line in self._names:
                for first in set(block.successors) - members:
                    yield from self._arm(header, first, line)

    def _arm(self, header: BasicBlock, first: BasicBlock, test_line: int) -> set[BasicBlock]:
        """An arm is indented at least as far as its `if`. A `while` starts further left of its test."""
        test, (name, _, at) = self._names[test_line], first.operations[0]
        if at.line == test_line and name.startswith(("load_", "const")) and (at.column or 0) > test:
            return _on_one_line(first)
        is_indented, is_compound = self._starts.get(at.line, 0) > test, at.line in self._compound
        found: set[BasicBlock] = set()
        pending = [first] if is_indented or not is_compound else []
        while pending:
            if (block := pending.pop()) in found:
                continue
            if not block.successors and not is_indented:  # as the `else` of the loop would
                return set()
            if block.operations[0].name == "return_none":
                if is_compound:
                    return set()
                continue
            lines = {op.position.line for op in block.operations if op.name != "return_none"}
            is_outside = any(self._starts.get(line, -_KEYWORD) < test - _KEYWORD for line in lines)
            if is_outside or self._order[block] <= self._order[header]:
                return set()
            found.add(block)
            pending += block.edges if block.ending != "break" else ()
        return found
