"""Objects of the host that a kernel chooses among are data, and so are values that change between calls."""

import enum
import functools
import gc
import math
import sys
import weakref
from dataclasses import dataclass

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.messages import USES_HOST_ARRAYS

pytestmark = USES_HOST_ARRAYS


class Finish(enum.Enum):
    DULL, SHINY = 1, 2


@dataclass
class Diffuse:
    color: lc.float3
    name: str = ""

    def sample(self, x):
        return self.color.x * x


class Metal:
    def __init__(self, fuzz, finish=Finish.DULL, coat=None):
        self.fuzz, self.finish, self.coat = fuzz, finish, coat

    @property
    def gloss(self):
        return 2 if self.finish is Finish.SHINY else 1

    def sample(self, x):
        return self.fuzz * self.gloss + x + (self.coat.color.y if self.coat else 0)


@dataclass(slots=True)
class Layered:
    weights: list
    bounds: tuple

    def sample(self, x):
        low, high = self.bounds
        return sum(weight * x for weight in self.weights) + high - low


def materials_of(count):
    kinds = [
        lambda k: Diffuse(lc.float3(k, 1, 2), f"number {k}"),
        lambda k: Metal(
            k / 4, Finish.SHINY if k % 2 else Finish.DULL, Diffuse(lc.float3(k)) if k % 2 else None
        ),
        lambda k: Layered([0.5] * (k % 4), (k, 2.5)),
    ]
    return [kinds[k % 3](k) for k in range(count)]


def as_argument(materials):
    @lc.kernel
    def shade(out, materials):
        i = lc.dispatch_id().x
        out[i] = materials[i].sample(out[i])

    return lambda out: shade(out, materials)


def as_captured(materials):
    @lc.kernel
    def shade(out):
        i = lc.dispatch_id().x
        out[i] = materials[i].sample(out[i])

    return shade


def as_attribute(materials):
    @lc.kernel
    def shade(out, scene):
        i = lc.dispatch_id().x
        out[i] = scene.coat[i].sample(out[i])

    return functools.partial(shade, scene=Metal(0, coat=materials))


@pytest.mark.parametrize("make", [as_argument, as_captured, as_attribute])
def test_editing_and_appending_compile_nothing(device, make):
    materials = materials_of(6)
    shade, compiled = make(materials), set()

    def check():
        out = np.full(len(materials), 2.0)
        compiled.add((bound := shade(out)).compiled)
        device.run(bound.dispatch(len(out)))
        assert out.tolist() == [material.sample(2.0) for material in materials]

    check()
    materials[0].color.x, materials[1].fuzz, materials[2].bounds = 7, 0.125, (-3, 0.5)
    materials[3].name = "renamed"
    check()
    materials += materials_of(1000)
    check()
    del materials[:4]
    check()
    assert len(compiled) == 1
    materials.append(Metal(3))  # an int is a new sort of value
    check()


def test_the_code_does_not_grow_with_the_objects():
    few, many = (as_captured(materials_of(count))(np.zeros(4)).ir() for count in (6, 600))
    assert len(few.splitlines()) == len(many.splitlines())


def test_match_identity_and_a_loop(device):
    materials = materials_of(100)

    def best_for(x):
        best = None
        for material in materials:
            if best is None or abs(material.sample(1.0) - x) < abs(best.sample(1.0) - x):
                best = material
        match best:
            case Diffuse(color):
                return color.x + (best is materials[int(x)])
            case Metal(fuzz=fuzz):
                return -fuzz
        return len(best.weights) + 1000

    @lc.kernel
    def choose(out):
        i = lc.dispatch_id().x
        out[i] = best_for(out[i])

    out = np.arange(0.0, 60, 1.5)
    expected = [*map(best_for, out)]
    device.run(choose(out).dispatch(len(out)))
    assert out.tolist() == expected


@dataclass
class Ball:
    center: float

    def distance(self, x):
        return abs(x - self.center)


@dataclass
class Union:
    a: object
    b: object

    def distance(self, x):
        return min(self.a.distance(x), self.b.distance(x))


class Moved:
    def __init__(self, shape, by):
        self.shape, self.by = shape, by

    def distance(self, x):
        return self.shape.distance(x - self.by)


@pytest.mark.parametrize(
    "combine",
    [
        Union,
        lambda tree, ball: (
            Moved(Moved(Union(ball, tree), 0.5), -0.25) if ball.center % 2 else Union(tree, ball)
        ),
    ],
)
def test_a_tree_may_be_deep(compiled_device, combine):
    tree = functools.reduce(combine, [Ball(3.0 * k) for k in range(1000)])

    @lc.kernel
    def measure(out, tree):
        i = lc.dispatch_id().x
        out[i] = tree.distance(out[i])

    out, limit = np.linspace(-5, 3100, 40), sys.getrecursionlimit()
    sys.setrecursionlimit(10_000)
    try:
        expected = [tree.distance(x) for x in out.tolist()]
    finally:
        sys.setrecursionlimit(limit)
    compiled_device.run(measure(out, tree).dispatch(len(out)))
    assert out.tolist() == expected


@lc.struct
class Lamp:
    power: lc.f32

    def sample(self, x):
        return self.power + x


@lc.struct
class Mirror:
    tint: lc.float2

    def sample(self, x):
        return self.tint.y * x


class Textured:
    def __init__(self, texels, curve):
        self.texels, self.curve = texels, curve

    def sample(self, x):
        return self.curve(self.texels[1] * x)


def test_structs_functions_and_arrays(device):
    structs = [Lamp(1), Mirror((2, 3)), Lamp(4)]
    textured = [Textured(np.array([0.0, k]), abs if k % 2 else np.negative) for k in range(5)]
    for materials in (structs, textured):
        out = np.full(len(materials), 2.0)
        device.run(as_captured(materials)(out).dispatch(len(out)))
        assert out.tolist() == [material.sample(2.0) for material in materials]


def test_objects_that_are_needed_at_compile_time_stay_constants(each):
    materials = [Metal(2), Metal(3)]

    def f(k):
        return materials[k].sample(0) + len(lc.Array[lc.f32, materials[1].fuzz]()) + (materials[k] is last)

    last = materials[-1]
    assert each(f, [0, 1]) == [5, 7]


def test_an_object_of_the_host_cannot_be_changed():
    materials = materials_of(6)

    @lc.kernel
    def repaint(x):
        materials[x[0]].fuzz = 1

    with pytest.raises(lc.CompileError, match="cannot change"):
        repaint(np.zeros(1, int))


def test_the_derivative_passes_through_a_method(each):
    materials = materials_of(6)
    slopes = each(lambda x, k: lc.grad(lambda y: materials[k].sample(y))(x), [1.0] * 3, [3, 4, 2])
    assert slopes == [3, 1, 1]


@pytest.mark.parametrize(
    "values",
    [
        [np.float64(k / 3) for k in range(5)],
        [lc.u8(k) for k in range(5)],
        [lc.float3(k, 0, 1) for k in range(3)] + [lc.float3(7, 8, 9)],
        [(Lamp(k), np.float32(k)) for k in range(4)],
    ],
)
def test_a_captured_value_that_changes_is_passed(device, values):
    def total(value):
        return (
            value[0].power + value[1]
            if isinstance(value, tuple)
            else value.x + value.z
            if isinstance(value, lc.Vector)
            else value
        )

    @lc.kernel
    def read(out):
        if out[0] > 0:
            out[0] = total(holder.fuzz)
        out[1] = total(holder.fuzz)

    holder, compiled = Metal(None), set()
    for holder.fuzz in values:
        out = np.zeros(2)
        compiled.add((bound := read(out)).compiled)
        device.run(bound.dispatch(1))
        assert out.tolist() == [0, total(holder.fuzz)]
    assert len(compiled) == 2


def test_a_changing_value_that_is_needed_at_compile_time_is_compiled_in(device):
    @lc.kernel
    def count(out):
        out[0] = len(lc.Array[lc.f32, size.x]()) + len(tuple(range(length)))

    for k in range(1, 5):
        size, length, out = lc.int2(k), np.int64(10 * k), np.zeros(1)
        device.run(count(out).dispatch(1))
        assert out[0] == 11 * k


class Slotted:
    __slots__ = ("weight",)

    def __init__(self, weight):
        self.weight = weight


@dataclass
class Part:
    inner: object
    extras: dict
    tint: lc.float2
    table: np.ndarray


@lc.kernel
def weigh(out, parts):
    part = parts[lc.dispatch_id().x]
    total = math.copysign(1, part.inner.weight) + part.extras["a"][-1] + part.tint.x + part.table[0]
    out[lc.dispatch_id().x] = total + 10 * (part.inner is parts[0].inner)


@USES_HOST_ARRAYS
def test_any_change_to_the_objects_is_seen_by_the_next_call(compiled_device):
    tables = [np.ones(1), np.zeros(1)]
    parts = [Part(Slotted(0.0), {"a": [1.0]}, lc.float2(k), tables[k % 2]) for k in range(6)]
    edits = [
        lambda: None,
        lambda: setattr(parts[1].inner, "weight", -0.0),
        lambda: parts[2].extras["a"].append(4.0),
        lambda: parts[2].extras.update(a=[3.0]),
        lambda: setattr(parts[3].tint, "x", 9),
        lambda: setattr(parts[4], "inner", parts[0].inner),
        lambda: setattr(parts[5], "table", tables[0]),
        lambda: setattr(parts[1], "table", np.full(1, 7.0)),
        parts.reverse,
    ]
    for edit in edits:
        edit()
        found, expected = np.zeros(6), np.zeros(6)
        compiled_device.run(weigh(found, parts).dispatch(6))
        lc.Device("python").run(weigh(expected, parts).dispatch(6))
        np.testing.assert_array_equal(found, expected)


def test_a_kernel_does_not_keep_the_objects_alive():
    parts = [Part(Slotted(0.0), {"a": [1.0]}, lc.float2(k), np.ones(1)) for k in range(6)]
    lc.Device("cpu").run(weigh(np.zeros(6), parts).dispatch(6))
    gone = weakref.ref(parts[0]), weakref.ref(parts[0].table)
    del parts
    gc.collect()
    assert [each() for each in gone] == [None, None]


class Branch:
    def __init__(self, weight, *children):
        self.weight, (self.left, self.right) = weight, children or (None, None)


def test_a_tree_is_walked_with_a_stack(each):
    root = Branch(1, Branch(2, Branch(4), Branch(5)), Branch(3))

    def weigh(least):
        stack, total = [root], 0
        while stack:
            if (branch := stack.pop()) is not None:
                total += branch.weight if branch.weight >= least else 0
                stack += [branch.left, branch.right]
        return total

    assert each(weigh, [0, 3, 5]) == [15, 12, 5]
