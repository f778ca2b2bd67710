"""The product of a large matrix in memory and a vector, as a layer of a small network has it.

Spelt out, it would take a line of code for each weight. Instead a loop goes along a few rows at a time. Each
component of the vector then serves all of them, and threads that share the matrix load each weight once.
"""

from collections.abc import Sequence
from typing import Any

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast, common_kind, ir_of
from bytecode_frontend.values.context import active, current
from bytecode_frontend.values.kinds import IR_TYPES, AnyNumber, Kind, i32
from bytecode_frontend.values.numbers import Number
from bytecode_frontend.values.places import HostPlace, KernelPlace, Place, constant_place, local_place
from lowering.ir.nodes import Space

runs_natively(__name__)

_LEAST_WEIGHTS = 96
_LEAST_COMPONENTS = 8
_ROWS = 4  # with two registers for each sum, they keep a core's multipliers busy and do not spill


def suits_loops(place: Place, kind: Kind, rows: int, columns: int) -> bool:
    """Not if the matrix is a thread's own, as its numbers may then be in registers."""
    is_shared = isinstance(place, HostPlace) or (
        isinstance(place, KernelPlace) and place.region.space is not Space.LOCAL
    )
    is_large = rows * columns >= _LEAST_WEIGHTS and columns >= _LEAST_COMPONENTS
    return bool(active()) and is_shared and is_large and IR_TYPES[kind].is_float


def product(
    place: Place, kind: Kind, rows: int, strides: tuple[int, int], vector: Sequence[Any]
) -> list[AnyNumber]:
    """The `strides` between rows and between columns count numbers. Each sum is taken in order."""
    size, element = IR_TYPES[kind].size, common_kind(*vector)
    if isinstance(place, HostPlace):
        place = constant_place(place.read(rows * len(vector) * size))
    step = IR_TYPES[element].size
    kept = local_place([(n * step, element) for n in range(len(vector))], len(vector) * step, vector)
    kept.region.stays_in_memory = True

    def sums(some_rows: range) -> list[AnyNumber]:
        builder, result = current().builder, common_kind(cast(0, kind), *vector)
        done = builder.label()
        with builder.loop([ir_of(cast(0, i32)), *(ir_of(cast(-0.0, result)) for _ in some_rows)]) as loop:
            column: Any = Number(loop.params[0], i32)
            with builder.when((column >= len(vector)).ir):
                builder.jump(done, loop.params[1:])
            component = kept.indexed(column * step, kept.region.size).load(element)
            weights = place.indexed(column * (strides[1] * size), rows * len(vector) * size).load_all(
                [(row * strides[0] * size, kind) for row in some_rows]
            )
            totals = (
                Number(total, result) + weight * component
                for total, weight in zip(loop.params[1:], weights, strict=True)
            )
            builder.repeat(loop, [ir_of(x) for x in (column + 1, *totals)])
        return [Number(total, result) for total in builder.land(done)]

    return [total for first in range(0, rows, _ROWS) for total in sums(range(rows)[first : first + _ROWS])]
