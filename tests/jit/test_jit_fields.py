"""Fields in `@lc.jit` end up as they do when the undecorated function runs."""

import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang import fields as F
from tests.support.jit_cases import assert_same

LAYOUTS = {
    "dense": lambda root: root.dense("ij", (16, 24)),
    "blocked": lambda root: root.dense("ji", (6, 4)).dense("ij", 4),
    "pointer": lambda root: root.pointer("ij", (4, 6)).dense("ij", 4),
    "bitmasked": lambda root: root.pointer("ij", 2).bitmasked("ij", (8, 12)),
    "pointers": lambda root: root.pointer("ij", 4).pointer("ij", (4, 6)),
}


@pytest.fixture
def place(place):
    """The device for the fields, and the options of `jit`. It finds a real GPU by itself."""
    return place, {"device": place} if place.name == "cpu" else {}


class Grid:
    def __init__(self, device, layout):
        self.mass, self.velocity, root = F.field(lc.f64), F.field(lc.double2), F.Root()
        self.cells = LAYOUTS[layout](root).place(self.mass, self.velocity)
        root.allocate(device, pool_bytes=1 << 16)
        for k in range(12):
            self.mass[k, 2 * k] = k + 1

    def contents(self):
        return *self.mass.active_items(), self.velocity.numpy()


def agrees(place, function, layout, *args, is_whole=True):
    (device, options), compiled = place, lc.jit(function, **place[1])
    ours, theirs = Grid(device, layout), Grid(lc.Device("cpu"), layout)
    for _ in range(2):
        assert_same((compiled(ours, *args), ours.contents()), (function(theirs, *args), theirs.contents()))
    explanation = compiled.explain(ours, *args)
    assert ("is compiled whole" in explanation) == is_whole, explanation
    return explanation


POINTS = np.random.default_rng(0).random((40, 2)) * (15, 23)


def several_loops(grid, points):
    for cell in grid.mass.active():
        grid.velocity[cell] = lc.double2(0, 0)
    for p in lc.prange(len(points)):
        base = lc.int2(int(points[p, 0]), int(points[p, 1]))
        for i, j in lc.ndrange(2, 2):
            grid.mass[base + lc.int2(i, j)] += 0.25
            grid.velocity[base + lc.int2(i, j)] += lc.double2(points[p, 0], 1)
    total, heaviest = 0.0, 0.0
    for i, j in grid.cells.active():
        if grid.mass[i, j] > 0:
            grid.velocity[i, j] = grid.velocity[i, j] / grid.mass[i, j]
        total += float(grid.mass[i, j]) * int(i)
        heaviest = max(heaviest, float(grid.mass[i, j]))
    grid.mass[0, 0] = grid.mass[1, 2] + 1
    return total, heaviest


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_function_with_several_loops(place, layout):
    explanation = agrees(place, several_loops, layout, POINTS)
    assert explanation.count("runs in parallel") == 3
    assert explanation.count("atomic") == 1


def test_a_loop_sees_only_the_cells_that_were_active_at_its_start(place):
    def spread(grid):
        seen = np.zeros((16, 24), int)
        for _ in range(2):
            for cell in grid.mass.active():
                seen[cell.x, cell.y] += 1
                F.activate(grid.cells, ((cell.x + 1) % 16, cell.y))
        return seen

    agrees(place, spread, "bitmasked")


def test_deactivated_blocks_are_used_again(place):
    def churn(grid, steps):
        for step in range(steps):
            for k in lc.prange(16):
                grid.mass[k, (k + step) % 24] += 1
            for cell in grid.cells.active():
                if cell.x != 3:
                    F.deactivate(grid.cells, cell)
            grid.mass[5, 5] = 1
            F.deactivate(grid.cells, (5, 5))

    device, options = place
    mass, root = F.field(lc.f64), F.Root()
    grid = Grid.__new__(Grid)
    grid.mass, grid.cells = mass, root.pointer("ij", (16, 24)).place(mass)
    root.allocate(device, pool_bytes=2048)
    lc.jit(churn, **options)(grid, 48)
    assert mass.numpy().sum() == 48 and (mass.numpy()[3] == 2).all()


def test_filling_and_clearing(place):
    def restart(grid):
        grid.mass.fill(2)
        total = 0.0
        for cell in grid.mass.active():
            total += float(grid.mass[cell])
        grid.cells.deactivate_all()
        grid.mass[3, 3] += total
        return total

    agrees(place, restart, "bitmasked")


def test_loops_between_statements_of_cpythons(place):
    def with_a_copy(grid):
        before = grid.mass.numpy()
        for cell in grid.mass.active():
            grid.mass[cell] = before[cell.x, cell.y] * 3
        return before

    device, _ = place
    explanation = agrees((device, {"device": device}), with_a_copy, "pointer", is_whole=False)
    assert "runs in parallel" in explanation


def test_globals_lists_quantized_numbers_and_a_shared_map(place):
    device, options = place
    root, members, level = F.Root(), F.field(lc.i32), F.field(F.quant.int(4, signed=False))
    root.dense("i", 3).dynamic("j", 100).place(members)
    root.quant_array("i", 8).place(level)
    root.allocate(device)
    found, table = F.ChunkedList(device, lc.i32, pool_bytes=1 << 16), lc.SharedDict(device, lc.i32, lc.i32, 8)

    @lc.jit(**options)
    def sort_into_bins(n):
        for k in lc.prange(n):
            F.append(members, k % 3, k)
        for i, j in members.active():
            level[members[i, j] % 8] += 1
            lc.atomic_add(table, i, 1)
        for i in level.active():
            found.append(level[i] * i)
        return F.length(members, 0)

    assert sort_into_bins(80) == 27
    assert level.numpy().tolist() == [10] * 8 and sorted(found.numpy()) == [*range(0, 80, 10)]
    assert [table[k] for k in range(3)] == [27, 27, 26]


def test_arguments_may_share_a_tree_or_not(place):
    device, options = place

    @lc.jit(**options)
    def add(target, source):
        for cell in source.active():
            target[cell].x += source[cell]

    one, other = Grid(device, "pointer"), Grid(device, "pointer")
    for grid in (one, other, one):
        add(grid.velocity, one.mass)
    assert one.velocity[4, 8].x == 10 and other.velocity[4, 8].x == 5


def test_iterations_that_may_meet_run_in_order(place):
    def shift(grid, marks):
        for cell in grid.mass.active():
            marks[cell.x] = marks[cell.x - 1] * 0 + cell.y * 0 + 1

    with pytest.warns(lc.KernelWarning, match="runs serially"):
        lc.jit(shift, **place[1])(Grid(place[0], "pointer"), marks := np.zeros(16))
    assert marks.sum() == 12


def test_listing_inside_a_parallel_loop_is_refused_with_advice_that_works():
    def count(grid, span):
        total = 0
        for _ in span(2):
            for _ in grid.mass.active():
                total += 1
        return total

    grid = Grid(lc.Device("cpu"), "bitmasked")
    with pytest.raises(lc.CompileError, match="use `range` for the loop"):
        lc.jit(count)(grid, lc.prange)
    assert lc.jit(count)(grid, range) == 24
