"""Checks that are made once, before a loop, give what checking each pass would."""

import contextlib
import itertools

import numpy as np
import pytest

import luisa_lang as lc
from lowering.ir import ops
from lowering.ir.nodes import Loop
from lowering.ir.traversal import walk
from lowering.program import Program

LENGTH = 12
X = np.arange(1, LENGTH + 1, dtype="i4") ** 2


def plain(x, first, last, shift):
    return sum(x[k] for k in range(first, last))


def shifted(x, first, last, shift):
    return sum(x[shift + k] - x[k - 1] for k in range(first, last))


def fixed(x, first, last, shift):
    return sum(x[shift] * k for k in range(first, last))


def falling(x, first, last, shift):
    return sum(x[shift - k] for k in range(first, last))


def indirect(x, first, last, shift):
    return sum(x[k] * x[x[k] % 7 + shift * 2 - 3] for k in range(first, last))


def indirect_with_other_exits(x, first, last, shift):
    total = 0
    for k in range(first, last):
        index = x[k] % 5 + 9 * shift
        found = x[index]
        assert k % 2 or found != LENGTH**2 or index in (-1, LENGTH - 1)  # only a clamped index fails this
        if found == LENGTH**2:
            return total
        total += found
    return -total


def counted_by_hand(x, first, last, shift):
    total, k = 0, first
    while k < last:
        if k + shift < len(x):
            total += x[k + shift]
        k += 1
    return total


def stopped_early(x, first, last, shift):
    total = 0
    for k in range(first, 2**40):
        if k >= last:
            break
        total += x[lc.i64(k) + shift]
    return total


@pytest.mark.parametrize(
    "function",
    [plain, shifted, fixed, falling, indirect, indirect_with_other_exits, counted_by_hand, stopped_early],
)
@pytest.mark.parametrize("defers_checks", [False, True])
def test_every_range_gives_cpythons_sum_or_its_error(compiled_device, monkeypatch, function, defers_checks):
    if defers_checks:  # so that the CPU runs the GPU's form
        lower = Program.lower

        def deferring(program, facts, machine):
            return lower(program, facts, machine._replace(defers_checks=True))

        monkeypatch.setattr(Program, "lower", deferring)

    @lc.kernel
    def apply(x, cases, out):
        i = lc.dispatch_id().x
        out[i] = function(x, *cases[i])

    edges = [-LENGTH - 1, -LENGTH, -1, 0, 1, LENGTH - 1, LENGTH, LENGTH + 1]
    good, expected, bad = [], [], []
    for case in itertools.product(edges, edges, [-1, 0, 1, LENGTH]):
        try:
            expected.append(function(X.tolist(), *case))
            good.append(case)
        except IndexError:
            bad.append(case)
    x = compiled_device.from_numpy(X)

    def run(cases):
        out = compiled_device.create_buffer(lc.i64, len(cases))
        compiled_device.run(
            apply(x, compiled_device.from_numpy(np.array(cases), lc.int3), out).dispatch(len(out))
        )
        return out.numpy().tolist()

    assert run(good) == expected
    assert [run([case])[0] for case in good] == expected  # alone, no neighbour leads it to the checked copy
    assert bad
    for case in bad:
        with pytest.raises(IndexError):
            run([(0, 0, 0), case])


def test_an_index_that_wraps_around_is_caught(compiled_device):
    @lc.kernel
    def apply(x, bounds, out):
        k = bounds[0]
        while k < bounds[1]:
            out[0] += x[k + bounds[0]]
            k += 1

    x, out = compiled_device.from_numpy(X), compiled_device.create_buffer(lc.i32, 1)
    with pytest.raises(IndexError, match="index 12 "):
        compiled_device.run(
            apply(x, compiled_device.from_numpy(np.int32([-(2**31), 2**31 - 1])), out).dispatch(1)
        )


@pytest.mark.parametrize("passes", [0, 1])
def test_a_load_is_not_moved_above_its_check(compiled_device, passes):
    @lc.kernel
    def apply(long, short, numbers):
        j = numbers[0] & 0xFFFF
        total = long[j]
        for _ in range(numbers[1]):
            total += short[j]
        numbers[0] = total + 5

    long, short = (compiled_device.create_buffer(lc.i32, length) for length in (1000, 1))
    numbers = compiled_device.from_numpy(np.int32([999, passes]))
    command = apply(long, short, numbers).dispatch(1)
    lowered = command.bound.compiled.program.lower(command.plan().facts)
    loads = [node.attr.region.name for node in lowered.body if getattr(node, "op", None) is ops.LOAD]
    assert "long" in loads and "short" not in loads
    with pytest.raises(IndexError) if passes else contextlib.nullcontext():
        compiled_device.run(command)
        assert numbers[0] == 5


def test_an_index_from_outside_the_loop_may_be_negative(compiled_device):
    @lc.kernel
    def apply(x, numbers):
        j, total = numbers[0], 0
        for _ in range(numbers[1]):
            total += x[j]
        numbers[0] = total

    numbers = compiled_device.from_numpy(np.int32([-2, 3]))
    compiled_device.run(apply(compiled_device.from_numpy(X), numbers).dispatch(1))
    assert numbers[0] == 3 * X[-2]


def test_an_element_that_a_loop_updates_stays_in_a_register(device):
    @lc.kernel
    def accumulate(values, out):
        i = lc.dispatch_id().x
        for k in range(len(values)):
            if i % 3 and values[k] > 0:
                out[i, 0] += values[k]
                out[i, 1] = out[i, 1] * 2 - out[i, 0]
            if k == i:
                break

    values, expected = np.int32([3, -1, 4, 1, -5, 9] * 3), np.ones((40, 2), "i4")
    out = device.from_numpy(expected)
    command = accumulate(device.from_numpy(values), out).dispatch(40)
    device.run(command)
    for i, row in enumerate(expected):
        for value in values[: i + 1][values[: i + 1] > 0] if i % 3 else ():
            row[:] = row[0] + value, row[1] * 2 - row[0] - value
    assert (out.numpy() == expected).all()

    def carried(facts):
        body = command.bound.compiled.program.simplify(facts).body
        return [len(node.params) for node in walk(body) if type(node) is Loop]

    assert carried(command.plan().facts) > carried(command.plan().facts._replace(is_disjoint=False)) == [1]


def test_a_proof_for_later_launches_does_not_cover_a_bad_one(compiled_device):
    @lc.kernel
    def mark(rows, step):
        rows[step, lc.dispatch_id().x] += 1

    rows = compiled_device.create_buffer(lc.i32, (100, 4))
    for steps in range(100), range(99, -101, -1):
        for step in steps:
            compiled_device.run(mark(rows, lc.i32(step)).dispatch(4))
        with pytest.raises(IndexError):
            compiled_device.run(mark(rows, lc.i32(step + steps.step)).dispatch(4))
    assert (rows.numpy() == 3).all()
