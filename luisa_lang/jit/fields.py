"""What a program can do with a field that a kernel cannot: go through its active cells, and clear it.

Listing and sweeping are the tree's own kernels, so the program asks Python to run them.
"""

from __future__ import annotations

from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np

from bytecode_frontend.dialects.language import foreign_calls
from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast, ir_of, run_time
from bytecode_frontend.values.kinds import i32
from bytecode_frontend.values.numbers import Number
from lowering.ir import ops
from luisa_lang.extend import array_at
from luisa_lang.fields import operations, teams
from luisa_lang.fields.cells import Coordinates, KernelCells, divided, index_of
from luisa_lang.fields.indexing import KernelField
from luisa_lang.fields.layouts import Grid
from luisa_lang.fields.storage import TreeMemory
from luisa_lang.jit import grids, parallel
from luisa_lang.jit.draws import HOLDS_GIL
from luisa_lang.jit.native import machine
from luisa_lang.jit.native.layouts import PyArray, call_api
from luisa_lang.jit.native.machine import Words
from luisa_lang.jit.unit import Unit, adopted, called, learn, unit
from luisa_lang.types.layout import sizeof

runs_natively(__name__)


def load_attribute(value: object, name: str) -> Any:
    method = _METHODS.get((type(value), name))
    return MethodType(method, value) if method and not unit().is_kernel else NotImplemented


def _on_host(cells: KernelCells, action: Callable[[TreeMemory], object]) -> Any:
    """Gives the address of what `action` returns."""
    if unit().parallel_loop:
        cause = "an iteration of a parallel loop cannot list or clear the cells of a sparse node"
        raise CompileError(cause, "Do that outside the loop, or use `range` for the loop.")
    learn(HOLDS_GIL)
    offload = unit().offload

    def call(address: int) -> object:
        if offload:
            offload.queue.finish()
        return action(TreeMemory.at(address))

    return called(call, call_api("PyLong_FromLongLong", int, machine.address_of(cells.arrays.static._place_)))


def _active(node: Any) -> parallel.Walk:
    cells = node._node_()
    grid = cells.grid
    if grid.sparse is None:
        axes = teams.axes_in_memory(grid)

        def cell_at(index: Any) -> Any:
            return index_of([index[axes.index(axis)] for axis in grid.axes])

        return parallel.Walk(grids.mapped, (tuple((grid.extent[axis],) for axis in axes), cell_at))
    lanes, count = teams.team(grid, 1)
    groups = _listed(cells)

    def locate(row: Any, column: Any) -> tuple[Any, Any]:
        number, lane = divided(cast(column, i32), lanes)
        return cast(row, i32) * count + number, lane

    def is_active(number: Any, lane: Any) -> Any:
        return teams.is_in(grid, 1, groups[number], lane)

    def cell(number: Any, lane: Any) -> Any:
        return index_of(_unique(grid, teams.cell_in(grid, 1, groups[number], lane)[0]))

    length = groups._length_()
    return parallel.Walk(grids.listed, (-(-length // count), lanes * count, length, locate, is_active, cell))


def _listed(cells: KernelCells) -> Any:
    """The program's own copy of the groups of active cells, so that other loops can list them meanwhile."""
    grid, offload = cells.grid, unit().offload

    def copy(tree: TreeMemory) -> object:
        with tree.active_groups(grid) as groups:
            made = offload.new(groups.nbytes) if offload else np.empty(groups.nbytes, np.uint8)
            groups.memory.transfer(made.ctypes.data, groups.words[0], groups.nbytes)
        return made

    array = PyArray(_on_host(cells, copy))
    size = Words(array.dimensions)[0]
    place = machine.bind(array.data, adopted(machine.address_of(array.place) + 1, size))
    return array_at(teams.Group, place, (cast(size // sizeof(teams.Group), i32),))


def _unique(grid: Grid, cell: Coordinates) -> list[Any]:
    """Tells the dependence analysis that no other iteration has these coordinates."""
    builder = evaluator().builder
    operands = ((cast(run_time(cell[axis]), i32), i32(grid.extent[axis])) for axis in grid.axes)
    return [
        Number(builder.emit(ops.COORDINATE, *map(ir_of, pair), attr=axis), i32)
        for axis, pair in enumerate(operands)
    ]


def _deactivate_all(cells: KernelCells) -> None:
    grid = cells.grid
    call_api("Py_DecRef", None, _on_host(cells, lambda tree: tree.run(tree.clearing(tree.node_of(grid)))))


def _fill(field: KernelField, value: object) -> None:
    evaluator().call(grids.fill, field, _active(field), value)


def _note_deactivation(function: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    program = evaluator().functions.get(Unit)
    if function is operations.deactivate and program and not program.is_kernel:
        node = args[0] if args else kwargs.get("node")
        program.unswept += [node] if isinstance(node, KernelCells) and node.arrays.retired is not None else []
    return NotImplemented


def sweep() -> None:
    """Makes the blocks free that have been deactivated, as happens after a kernel."""
    while unit().unswept:
        call_api("Py_DecRef", None, _on_host(unit().unswept.pop(), TreeMemory.sweep))


_METHODS: dict[tuple[type, str], Callable[..., Any]] = {
    (KernelField, "active"): _active,
    (KernelField, "fill"): _fill,
    (KernelCells, "active"): _active,
    (KernelCells, "deactivate_all"): _deactivate_all,
}
foreign_calls.append(_note_deactivation)
