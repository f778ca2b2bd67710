"""A kernel with its arguments, and then with the size of its dispatch."""

from __future__ import annotations

import itertools
import operator
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from bytecode_frontend.errors import KernelWarning
from bytecode_frontend.instantiate import compiling
from lowering.analysis.facts import NO_FACTS, Facts
from lowering.backends.interface import Backend, Code, KernelCode, launching_backend
from lowering.ir.module import Triple
from lowering.ir.nodes import Input, Region
from lowering.ir.printer import show
from lowering.ir.types import I32
from luisa_lang.intrinsics import threads
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.compiled import Compiled, LaunchPlan
from luisa_lang.runtime.conflicts import refusal
from luisa_lang.runtime.explanation import explain
from luisa_lang.runtime.launch_facts import facts_for, launch_facts
from luisa_lang.runtime.ordering import Footprint
from luisa_lang.runtime.spans import intersect
from luisa_lang.types.strided import KernelView

C = TypeVar("C", bound="Command")

_PLAIN_SIDE = 1 << 20  # three of these are within every limit
_ANY_SIZE = (I32.max, I32.max, I32.max)


@dataclass(frozen=True, eq=False)
class Domain:
    """What a dispatch can take instead of a size: positions that are chosen on the device."""

    extent: Triple  # they lie within this
    before: Sequence[Command]
    walk: Command  # see `Visiting`
    positions: Callable[[], Iterable[Triple]]  # the same, as CPython finds them
    lock: threading.RLock | None = None  # if `before` fills memory that other domains use too

    visit = staticmethod(threads.visit)


class BoundKernel:
    """What calling a kernel gives. Numbers and compounds are as they were at the call."""

    __slots__ = ("arguments", "arrays", "compiled", "domain", "records", "words")

    def __init__(
        self,
        compiled: Compiled,
        words: list[Any],
        arrays: list[tuple[int, Buffer[Any]]],
        arguments: tuple[tuple[Any, ...], dict[str, Any]] = ((), {}),
        records: Sequence[object] = (),
    ) -> None:
        """See `FlatArguments`. The "python" device runs on `arguments`."""
        self.compiled = compiled
        self.words = words
        self.arrays = arrays
        self.arguments = arguments
        self.records = records
        self.domain: Domain | None = None
        for separation in compiled.instance.separations:
            spans = {compiled.program.inputs[position]: array.span for position, array in self.arrays}
            if intersect(*(spans[region] for region in separation.regions)):
                raise separation.error()

    def dispatch(self, width: Any, height: int = 1, depth: int = 1) -> Command:
        """A command that runs one thread for each position in this size, tuple or `field.active()`."""
        is_plain = (
            type(width) is type(height) is type(depth) is int and 0 <= width | height | depth < _PLAIN_SIDE
        )
        if not is_plain and isinstance(width, Domain) and height == depth == 1:
            return CommandSequence(self._settled(width.extent)[0].over(width), width.walk.size, width.before)
        size = (width, height, depth) if is_plain else _size(width, height, depth)
        program = self.compiled.program
        if program.cooperation and program.cooperation.has_barriers and 0 not in size:
            _require_whole_blocks(size, program.options.block)
        bound, plan = self._settled(size)
        return (
            CommandSequence(bound, size, (), plan) if self.compiled.maintained else Command(bound, size, plan)
        )

    def _settled(self, size: Triple) -> tuple[BoundKernel, LaunchPlan | None]:
        """The variant whose updates are atomic where the threads of this size may share an element."""
        if not self.compiled.may_race or 0 in size:
            return self, None
        plan = self.compiled.plan(size, self.words, self.arrays)
        if plan.variant is None:
            return self, plan
        bound = object.__new__(BoundKernel)
        for name in BoundKernel.__slots__:
            setattr(bound, name, getattr(self, name))
        bound.compiled = plan.variant
        return bound, plan

    def over(self, domain: Domain) -> BoundKernel:
        bound, walk = object.__new__(BoundKernel), domain.walk.bound
        bound.compiled, bound.domain = self.compiled.visiting(walk.compiled, domain.extent), domain
        bound.words, bound.arguments, bound.records = self.words + walk.words, self.arguments, self.records
        bound.arrays = self.arrays + [(len(self.words) + at, array) for at, array in walk.arrays]
        return bound

    def written_arrays(self) -> list[Buffer[Any]]:
        program = self.compiled.program
        return [array for at, array in self.arrays if program.inputs[at] in program.written]

    def ir(self) -> str:
        """The kernel after instantiation, before any target's passes."""
        with compiling():
            return show(self.compiled.program.module)

    def explain(self, target: str = "cpu") -> str:
        """List the source lines that gather, diverge, keep a check inside a loop or compute in f64."""
        compiled = self.compiled.for_any_launch()
        backend, program = launching_backend(target), compiled.program
        facts = launch_facts(program, _ANY_SIZE, self.words, self.arrays)
        return explain(compiled, backend, facts_for(backend, program, facts, _ANY_SIZE, self.arrays))

    def assembly(self, target: str = "cpu") -> str:
        """This machine's assembly for "cpu", PTX for "cuda", or "wgsl", with every check in place."""
        return self.compiled.for_any_launch().code(launching_backend(target), NO_FACTS).assembly()


def _size(width: Any, height: Any, depth: Any) -> Triple:
    sides: tuple[Any, ...] = (width, height, depth)
    if isinstance(width, Buffer):
        raise TypeError("a dispatch takes a size, not an array; pass len(array) or array.shape")
    if hasattr(getattr(width, "__self__", width), "active"):
        raise TypeError("a dispatch takes a size, or the active cells: pass field.active() or field.shape")
    if hasattr(width, "__len__") and getattr(width, "shape", None) != ():
        if not 1 <= len(width) <= 3 or (height, depth) != (1, 1):
            raise ValueError(f"a dispatch has one to three dimensions, not {len(width)}")
        sides = (*width, 1, 1)[:3]
    try:
        x, y, z = map(operator.index, sides)
    except TypeError:
        raise TypeError(f"a dispatch's size must be integers, not {sides}; divide with //") from None
    if not (0 <= x <= I32.max and 0 <= y <= I32.max and 0 <= z <= I32.max and x * y * z < 1 << 62):
        raise ValueError(f"each dimension of a dispatch must be from 0 to 2^31 - 1, not {(x, y, z)}")
    return x, y, z


def _require_whole_blocks(size: Triple, block: Triple) -> None:
    rounded = tuple(-(-extent // side) * side for extent, side in zip(size, block, strict=True))
    if rounded != size:
        raise ValueError(
            f"this kernel has barriers, so its dispatch must be a multiple of its block size {block}, "
            f"not {size}. Dispatch {rounded} and guard the loads and stores with `if`, or change block_size="
        )


class Command:
    """A dispatch, ready to be submitted any number of times."""

    __slots__ = ("__weakref__", "_plan", "bound", "conflict", "is_submitted", "size")

    def __init__(self, bound: BoundKernel, size: Triple, plan: LaunchPlan | None = None) -> None:
        self.bound, self.size = bound, size
        self.is_submitted = False
        self.conflict = plan.conflict if plan else None  # between its threads
        self._plan = None if plan is None or plan.variant else plan

    def refuse_conflict(self) -> None:
        if self.conflict and self.conflict.is_certain:
            self.is_submitted = True
            raise refusal(self.conflict, self.bound.compiled.program.options.is_parallel_loop)

    def accept(self) -> None:
        """A stream calls this at each submission, before anything touches the arrays."""
        self.is_submitted = True
        for at, array in self.bound.arrays:
            if array.memory.has_moved:
                array.memory.require_in_place()
                program = self.bound.compiled.program
                if array.memory.on_write and program.inputs[at] in program.written:
                    array.memory.on_write()

    def launch_on(self, stream: Any, launch: Callable[[Command], None]) -> None:
        """Called if the stream is observed. An observer's replacement for a command may do otherwise."""
        launch(self)

    def plan(self) -> LaunchPlan:
        if self.conflict:
            self.refuse_conflict()
        if self._plan is None:
            bound = self.bound
            self._plan = bound.compiled.plan(self.size, bound.words, bound.arrays)
        return self._plan

    def code(self, backend: Backend[Code]) -> Code:
        """What a back end makes of this launch."""
        return self.bound.compiled.code(backend, self.facts(backend))

    def footprint(self, code: object = None) -> Footprint:
        """The addresses that it reads and writes."""
        program = self.bound.compiled.program
        reads: list[range] = []
        writes: list[range] = []
        for at, array in self.bound.arrays:
            if array.span:
                (writes if program.inputs[at] in program.written else reads).append(array.span)
        return Footprint(reads, writes, code)

    def facts(self, backend: Backend[KernelCode]) -> Facts:
        """What this launch tells a back end."""
        bound = self.bound
        return facts_for(backend, bound.compiled.program, self.plan().facts, self.size, bound.arrays)

    def explain(self, target: str = "cpu") -> str:
        """Like the bound kernel's `explain`, without the checks that this size rules out."""
        self.is_submitted = True  # it may have been made only for this
        backend = launching_backend(target)
        return explain(self.bound.compiled, backend, self.facts(backend))

    def __del__(self) -> None:
        if not self.is_submitted and sys.exc_info()[0] is None and not sys.is_finalizing():
            name = self.bound.compiled.function.__name__
            text = (
                f"a dispatch of {name} was never submitted; pass it to device.run(...) or stream.submit(...)"
            )
            warnings.warn(text, KernelWarning, stacklevel=2)


class CommandSequence(Command):
    """A dispatch that needs others before or after it."""

    __slots__ = ("steps", "upkeeps")

    def __init__(
        self, bound: BoundKernel, size: Triple, before: Sequence[Command], plan: LaunchPlan | None = None
    ) -> None:
        super().__init__(bound, size, plan)
        self.upkeeps: list[Sequence[Command]] = []
        for at, array in bound.arrays if bound.compiled.maintained else ():
            if at in bound.compiled.maintained and isinstance(array, MaintainedBuffer):
                self.upkeeps.append(array.upkeep())
        self.steps = [*before, unwatched(Command(bound, size, plan)), *itertools.chain(*self.upkeeps)]


class MaintainedBuffer(Buffer[Any]):
    """A buffer whose `upkeep` commands run after each kernel that may write it, even after a fault."""

    __slots__ = ("upkeep",)

    def __init__(self, plain: Buffer[Any], upkeep: Callable[[], Sequence[Command]]) -> None:
        super().__init__(plain.element, plain.memory, plain.shape, plain.strides, plain._place_.offset)
        self.upkeep = upkeep

    def declare(self, name: str) -> tuple[KernelView, list[Input | Region]]:
        view, inputs = super().declare(name)
        view._place_.region.is_maintained = True
        return view, inputs


def unwatched(command: C) -> C:
    """Turn off the command's warning that it was never submitted."""
    command.is_submitted = True
    return command
