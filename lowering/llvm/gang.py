"""The state of a gang at one point of the code: its values, its memory, and which lanes are active."""

from collections.abc import Callable

from lowering.ir.nodes import Const, Region, Value
from lowering.ir.types import BOOL, Type
from lowering.llvm.target import Target
from lowering.llvm.text import Operand, Writer, constant, vector
from lowering.passes.lanes import Lanes


def pointer_type(target: Target, region: Region, pointee: str = "i8") -> str:
    return f"{pointee}{target.spaces.get(region.space, '')}*"


class Gang:
    def __init__(self, out: Writer, target: Target, lanes: Lanes) -> None:
        self.out, self.target, self.lanes = out, target, lanes
        self.width = target.lanes
        self.full = constant(BOOL, True, self.width)
        self.mask = self.full
        self.values: dict[Value, Operand] = {}  # a value with a stride is held as its lane 0
        self.regions: dict[Region, str] = {}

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

    def lane_by_lane(self, type: Type, compute: Callable[..., Operand | None], *args: Operand) -> Operand:
        """Run scalar code in each active lane in turn."""
        out = self.out
        if all(arg.lanes == 1 for arg in args):
            return compute(*args) or constant(type, 0)
        # Through memory, since a vector indexed at run time would be spilled again on every pass.
        spilled = [out.variable(arg.type, arg.lanes) for arg in args]
        results = out.variable(type, self.width)
        for variable, value in [*zip(spilled, args, strict=True), (results, results.like(0))]:
            out.set(variable, value)
        with out.each_lane(self.mask) as lane:
            index = out.name(f"zext {lane} to i128")  # wider than the widest mask
            result = compute(*(out.get(self._element(variable, index)) for variable in spilled))
            if result is not None:
                out.set(self._element(results, index), result)
        return out.get(results)

    def _element(self, variable: Operand, index: str) -> Operand:
        scalar = variable._replace(lanes=1)
        return scalar._replace(
            name=self.out.name(f"getelementptr {scalar.type_name}, ptr {variable.name}, i128 {index}")
        )
