"""Lets a device with memory of its own run over arrays that are in the host's memory."""

from __future__ import annotations

from bytecode_frontend.errors import warn
from bytecode_frontend.signature.tables import Rows
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.launch_facts import Placed
from luisa_lang.runtime.memory import AddressSpace, Memory
from luisa_lang.runtime.spans import overlaps

ALIGNMENT = 256  # of the GPU's allocations


class Staging:
    """Copies of a command's host arrays on the GPU. Arrays that overlap share one."""

    def __init__(self, space: AddressSpace, command: Command) -> None:
        self._space, self.words = space, list(command.bound.words)
        program = command.bound.compiled.program
        self._kept: list[object] = []
        self._written: list[tuple[range, int]] = []  # each with the distance to its copy
        on_host = [
            (at, array)
            for at, array in command.bound.arrays
            if array.memory.space is not space and array.span
        ]
        for at, array in on_host:
            if not array.memory.space.is_host:
                raise TypeError(f"`{program.inputs[at].name}` is on another GPU than this stream")
        if names := [f"`{program.inputs[at].name}`" for at, x in on_host if type(x.memory.owner) is not Rows]:
            warn(f"{', '.join(names)} must be copied to the GPU for each launch; use device.from_numpy(...)")
        self.is_lasting = not names
        """Whether the copies live as long as the arrays do, so that the launch need not be waited for."""
        for span, members in overlapping(on_host):
            owner = members[0][1].memory.owner
            copies = owner.copies if type(owner) is Rows else {}
            copy, shift = copies[space] = copies.get(space) or self._copied(span)
            self._kept.append(copy)
            for at, array in members:
                self.words[at] += shift
                if program.inputs[at] in program.written:
                    self._written.append((array.span, shift))

    def _copied(self, span: range) -> tuple[Memory, int]:
        """Also the distance to the copy."""
        copy = self._space.allocate(len(span) + ALIGNMENT)
        shift = copy.address + span.start % ALIGNMENT - span.start
        self._space.transfer(span.start + shift, span.start, len(span))
        return copy, shift

    def copy_back(self) -> None:
        for span, shift in self._written:
            self._space.transfer(span.start, span.start + shift, len(span))


def overlapping(arrays: list[Placed]) -> list[tuple[range, list[Placed]]]:
    return overlaps(arrays, lambda placed: placed[1].span)
