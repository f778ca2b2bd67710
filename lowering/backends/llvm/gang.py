"""The state of a gang at one point of the code: its values, its memory, and which lanes are active."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property

from lowering.analysis.likely_strides import LikelyStrides
from lowering.analysis.uniformity import Uniformity
from lowering.backends.llvm.records import ROW_BYTES
from lowering.backends.llvm.target import Target
from lowering.backends.llvm.text import Operand, Writer, constant, type_name, vector
from lowering.ir.nodes import Const, Region, Value
from lowering.ir.traversal import bound_regions, count_nodes, used_values
from lowering.ir.types import BOOL, I64, Type

Access = Callable[[], list[Operand]]

_MAX_NODES_FOR_GUESSES = 600
_BATCH = 8


def pointer_type(target: Target, region: Region, pointee: str = "i8") -> str:
    return f"{pointee}{target.spaces.get(region.space, '')}*"


class Gang:
    def __init__(self, out: Writer, target: Target, lanes: Uniformity) -> None:
        self.out, self.target, self.lanes = out, target, lanes
        self.width = target.lanes
        self.full = constant(BOOL, True, self.width)
        self.mask = self.entered = self.full  # the lanes that are active now, and as the function began
        self.values: dict[Value, Operand] = {}  # a value with a stride is held as its lane 0
        self.regions: dict[Region, str] = {}
        self.bound = {
            region: out.allocate(pointer_type(target, region)) for region in bound_regions(lanes.function)
        }
        """The variables that hold their addresses."""

    @cached_property
    def used(self) -> set[Value]:
        return used_values(self.lanes.function)

    @cached_property
    def sink(self) -> str:
        """A row's worth of memory that nothing reads, for the stores of inactive lanes."""
        return self.out.allocate(f"i8, i32 {ROW_BYTES}", ROW_BYTES)

    @cached_property
    def guesses(self) -> LikelyStrides | None:
        """None if the function is too long to be bound by memory, and to have two forms of its accesses."""
        is_short = self.width > 1 and count_nodes(self.lanes.function) <= _MAX_NODES_FOR_GUESSES
        return LikelyStrides(self.lanes) if is_short else None

    def width_of(self, value: Value) -> int:
        return self.width if self.lanes.stride(value) is None else 1

    def held(self, value: Value) -> Operand:
        return constant(value.type, value.value) if isinstance(value, Const) else self.values[value]

    def vector(self, value: Value) -> Operand:
        spread = self.out.splat(self.held(value), self.width)
        if stride := self.lanes.stride(value):
            return self.out.binary("add", spread, vector(value.type, (stride * i for i in range(self.width))))
        return spread

    def operand(self, value: Value, lanes: int) -> Operand:
        return self.held(value) if lanes == 1 else self.vector(value)

    def restrict(self, condition: Operand) -> Operand:
        """The active lanes in which `condition` holds."""
        return condition if self.mask is self.full else self.out.binary("and", self.mask, condition)

    def unmasked_if(self, condition: Operand, full: Access, otherwise: Access) -> list[Operand]:
        """Make one access without a mask if `condition` holds, and the other if not."""
        out, mask = self.out, self.mask
        masked, done = out.fresh("masked"), out.fresh("done")
        out.proceed_if(condition, masked)
        variables: list[Operand] = []
        for access, version, label in (full, self.full, masked), (otherwise, mask, done):
            self.mask = version
            values = access()
            variables = variables or [out.variable(value.type, value.lanes) for value in values]
            for variable, value in zip(variables, values, strict=True):
                out.set(variable, value)
            out.goto(done)
            out.start(label)
        return [*map(out.get, variables)]

    def lane_by_lane(self, type: Type, compute: Callable[..., Operand | None], *args: Operand) -> Operand:
        """Run scalar code in each active lane in turn."""
        out = self.out
        if all(arg.lanes == 1 for arg in args):
            return compute(*args) or constant(type, 0)
        spilled, results = [*map(self.spill, args)], self.spill(constant(type, 0, self.width))
        with self.each_lane() as lane:
            if (result := compute(*(self.fetch(variable, lane) for variable in spilled))) is not None:
                out.set(self._element(results, lane), result)
        return out.get(results)

    def each_lane(self) -> AbstractContextManager[Operand]:
        """A loop over the active lanes."""
        if self.mask is self.full:
            return self.out.count(constant(I64, 0), constant(I64, self.width))
        return self.out.each_lane(self.mask)

    @contextmanager
    def each_batch(self) -> Iterator[list[Operand]]:
        """As `each_lane`, but several at a time if all are active."""
        if self.mask is not self.full:
            with self.each_lane() as lane:
                yield [lane]
            return
        size = min(self.width, _BATCH)
        with self.out.count(constant(I64, 0), constant(I64, self.width // size)) as batch:
            first = self.out.binary("mul", batch, batch.like(size))
            yield [self.out.binary("add", first, first.like(n)) for n in range(size)]

    def spill(self, value: Operand) -> Operand:
        """Put a vector in memory, where a lane is quicker to reach than in a register."""
        self.out.set(variable := self.out.variable(value.type, value.lanes), value)
        return variable

    def fetch(self, spilled: Operand, lane: Operand) -> Operand:
        element = self._element(spilled, lane)
        # Volatile, or LLVM would go back to the register.
        return self.out.value(f"load volatile {element.type_name}, ptr {element.name}", element.type)

    def _element(self, variable: Operand, lane: Operand) -> Operand:
        address = self.out.name(f"getelementptr {type_name(variable.type)}, ptr {variable.name}, {lane}")
        return Operand(address, variable.type)
