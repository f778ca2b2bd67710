"""Structs, fixed arrays and pytrees."""

import copy
import ctypes
import dataclasses
import math
import pickle
from typing import ClassVar

import numpy as np
import pytest

import luisa_lang as lc


@lc.struct
class Padded:
    a: lc.u8
    b: lc.f64
    c: lc.i16


@lc.struct
class Material:
    color: lc.float3 = lc.float3(1, 0.5, 0.25)
    shine: float = 2.5
    layers: int


@lc.struct
class Shape:
    SIDES: ClassVar[int] = 0
    size: float
    material: Material

    def __init__(self, size):
        self.size = size

    def area(self):
        return self.size**2

    @property
    def width(self):
        return 2 * self.size

    @width.setter
    def width(self, value):
        self.size = value / 2

    @classmethod
    def unit(cls):
        return cls(1)

    @staticmethod
    def sides():
        return Shape.SIDES


@lc.struct
class Box(Shape):
    depth: lc.i8 = 3

    def __init__(self, size, depth):
        super().__init__(size * 10)
        self.depth += depth

    @lc.func
    def area(self):
        return super().area() * self.depth


@lc.struct
class Mixed:
    flag: bool
    inner: Padded
    v: lc.float3
    m: lc.double2x2
    items: lc.Array[lc.short3, 3]


def test_layout_is_that_of_c():
    def structure(**fields):
        return type("C", (ctypes.Structure,), {"_fields_": list(fields.items())})

    padded = structure(a=ctypes.c_uint8, b=ctypes.c_double, c=ctypes.c_int16)
    mixed = structure(
        flag=ctypes.c_bool,
        inner=padded,
        v=ctypes.c_float * 3,
        m=ctypes.c_double * 4,
        items=ctypes.c_int16 * 9,
    )
    for ours, theirs in ((Padded, padded), (Mixed, mixed)):
        offsets = {name: field[1] for name, field in np.dtype(ours).fields.items()}
        assert offsets == {name: getattr(theirs, name).offset for name, _ in theirs._fields_}
        assert lc.sizeof(ours) == np.dtype(ours).itemsize == ctypes.sizeof(theirs)
    assert np.dtype(Material)["shine"] == "f4" and np.dtype(Material)["layers"] == "i4"


def test_kernels_write_at_the_offsets_of_c(device):
    @lc.kernel
    def fill(out):
        i = lc.dispatch_id().x
        out[i] = Padded(i + 250, i + 0.5 * lc.f64(1), -i)

    out = device.create_buffer(Padded, 9)
    device.run(fill(out).dispatch(9))
    as_in_c = np.dtype(
        {"names": list("abc"), "formats": ["u1", "f8", "i2"], "offsets": [0, 8, 16], "itemsize": 24}
    )
    assert np.frombuffer(out.numpy(), as_in_c).tolist() == [((i + 250) % 256, i + 0.5, -i) for i in range(9)]


def test_constructor_and_defaults(each):
    def built(x):
        made = [
            Material(),
            Material((x, x, x), 1),
            Material(layers=x),
            Material(x, layers=2),
            Shape(x).material,
        ]
        made[0].color.x = 9  # leaves the default alone
        return [(*m.color, m.shine, m.layers) for m in [*made, Material(), lc.Array[Material, 2]()[1]]]

    default = [1, 0.5, 0.25, 2.5, 0]
    wanted = [[9, *default[1:]], [7, 7, 7, 1, 0], [*default[:4], 7], [7, 7, 7, 2.5, 2], default, default]
    assert each(built, [7], out=lc.Array[lc.Vector[lc.f32, 5], 7]) == [[*wanted, [0] * 5]]


def test_defaults_of_nested_arrays_and_negative_zero():
    @lc.struct
    class Palette:
        materials: lc.Array[Material, 2]

    @lc.struct
    class Signed:
        zero: float = -0.0

    assert Palette().materials[1] == Material()
    assert math.copysign(1, Signed().zero) == -1


def test_methods_properties_and_inheritance(each):
    def results(x):
        shape, box = Shape(x), Box(x, 2)
        shape.width += 2
        kinds = [isinstance(box, Shape), isinstance(shape, Box)]
        return [
            shape.area(),
            box.area(),
            box.width,
            box.material.shine,
            Shape.unit().size,
            box.sides(),
            *kinds,
        ]

    assert each(results, [3.0], out=lc.Array[lc.f32, 8]) == [[16, 4500, 60, 2.5, 1, 0, 1, 0]]
    assert np.dtype(Box).names == ("size", "material", "depth")


def test_a_subclass_with_new_fields_gets_a_constructor_for_all(each):
    @lc.struct
    class Tagged(Shape):
        size: float = 4.0
        tag: int

    @lc.struct
    class Plain(Shape):
        pass

    def results(x):
        return Tagged(tag=x).size, Tagged(1, Material(), x).tag, Plain(x).area()

    assert each(results, [3], out=lc.float3) == [[4, 3, 9]]


def test_operators_and_match(each):
    @lc.struct
    class Dual:
        value: float
        slope: float

        def __mul__(self, other):
            return Dual(self.value * other.value, self.value * other.slope + self.slope * other.value)

        def __radd__(self, number):
            return Dual(number + self.value, self.slope)

        def __neg__(self):
            return Dual(-self.value, -self.slope)

        def __eq__(self, other):
            return self.value == other.value or self.value == -other.value

        def __getitem__(self, order):
            return self.slope if order else self.value

    def results(x):
        d = Dual(x, 1)
        y = 1 + -(d * d)
        match y:
            case Dual(0, slope):
                found = slope
            case _:
                found = 100
        return [y[0], y[x > 0], d == -d, d != -d, d != y, found]

    assert each(results, [1.0, 3.0], out=lc.Array[lc.f32, 6]) == [
        [0, -2, 1, 0, 1, -2],
        [-8, -6, 1, 0, 1, 100],
    ]


def test_structs_and_arrays_compare_by_value(each):
    def results(x):
        pair = lc.Array[lc.f32, 2]
        return Padded(1, x) == Padded(1, 2), Padded(1, x) != Padded(1, 2), pair(1, x) == pair(1, 2)

    assert each(results, [2.0, 3.0], out=lc.bool3) == [[True, False, True], [False, True, False]]


def test_a_field_takes_a_copy_and_gives_a_reference(each):
    def results(x):
        v, s = lc.float3(x), Mixed()
        s.v = v
        v.x += 1
        inner, alias, other = s.inner, s, lc.copy(s)
        inner.c = 5
        alias.items[x - 1].y = 6
        other.v.x = 7
        return [s.v.x, v.x, s.inner.c, s.items[1, 1], other.inner.c, lc.where(x > 0, other, s).v.x]

    assert each(results, [2], out=lc.Array[lc.f32, 6]) == [[2, 3, 5, 6, 0, 7]]


def test_fields_of_a_buffer_on_the_host(device):
    buffer = device.create_buffer(Mixed, 2)
    buffer[1].inner.b = 0.7
    buffer[1].m[0, 1] = 3
    buffer[1].items[2] += 4
    buffer[0] = buffer[1]
    array = buffer.numpy()
    assert array["inner"]["b"].tolist() == [0.7, 0.7]
    assert array["m"][0].tolist() == [[0, 3], [0, 0]] and array["items"][0, 2].tolist() == [4, 4, 4]


def test_text():
    assert repr(Material()) == "Material(color=(1.0, 0.5, 0.25), shine=2.5, layers=0)"
    assert str(lc.Array[lc.int2, 2]((1, 2), (3, 4))) == "[(1, 2), (3, 4)]"


def test_annotations_that_are_strings():
    source = """
from __future__ import annotations
def define():
    Pair = lc.Array[lc.u8, 2]
    @lc.struct
    class Node:
        ROOT: ClassVar[Node]
        pair: Pair
        position: "lc.float2"
        count: int
    @lc.pytree
    class Tree:
        LIMIT: ClassVar[int] = 3
        node: Node
        weight: float
        parent: Tree | None = None
    return Node, Tree
"""
    scope = {"lc": lc, "ClassVar": ClassVar, "__name__": __name__}
    exec(source, scope)
    node, tree = scope["define"]()
    assert np.dtype(node) == np.dtype([("pair", "u1", 2), ("position", "f4", 2), ("count", "i4")], align=True)
    assert vars(tree()) == {"node": node(), "weight": 0.0, "parent": None} and type(tree().weight) is float


@pytest.mark.parametrize(
    ("bases", "members", "text"),
    [
        ((), {}, "has no fields"),
        ((), {"__annotations__": {"items": list}}, "`items` of Bad.*@lc.pytree"),
        ((), {"__annotations__": {"_place_": int}}, "name is taken"),
        ((), {"__annotations__": {"x": float}, "x": None}, "default of Bad.x"),
        ((), {"__annotations__": {"v": lc.float3}, "v": (1, 2)}, "default of Bad.v"),
        ((Padded,), {"__annotations__": {"a": float}}, "name is taken"),
        ((Padded, Material), {}, "one struct only"),
    ],
)
def test_mistakes_in_a_definition(bases, members, text):
    with pytest.raises(TypeError, match=text):
        lc.struct(type("Bad", bases, members))


@pytest.mark.parametrize(
    ("function", "error", "text"),
    [
        (lambda x: Padded(x, 2, 3, 4), TypeError, "3 fields, but 4"),
        (lambda x: Padded(x, a=1), TypeError, "two values for `a`"),
        (lambda x: Padded(d=x), TypeError, "no field `d`"),
        (lambda x: Padded(x).d, AttributeError, "d"),
        (lambda x: setattr(Padded(), "d", x), AttributeError, "no field `d`"),
        (lambda x: Mixed(inner=Material(x)), TypeError, "cannot store a Material in a Padded"),
        (lambda x: Mixed(v=lc.float2(x)), TypeError, "does not match"),
        (lambda x: lc.Array[lc.i32, 3](x, x), TypeError, "3 items, but 2"),
        (lambda x: lc.Array[lc.i32, 3]()[x], IndexError, "index 3 is out of range for length 3"),
        (lambda x: lc.Array[lc.i32, 3]()[0, x], TypeError, "takes one index"),
    ],
)
def test_mistakes_in_use(each, function, error, text):
    with pytest.raises(error, match=text):
        each(function, [3])


@pytest.mark.parametrize("length", [5, 70])
def test_local_arrays_start_as_zeros_each_time(each, length):
    def counted(n):
        total = 0
        for turn in range(3):
            counts = lc.Array[lc.i32, length]()
            for k in range(n):
                counts[(k * k + turn) % length] += k
            for position, count in enumerate(counts):
                total += position * count
        return total

    wanted = [sum((k * k + turn) % length * k for turn in range(3) for k in range(n)) for n in range(9)]
    assert each(counted, np.arange(9, dtype="i4"), out=lc.i32) == wanted


def test_arrays_of_arrays_and_of_structs(each):
    def results(i):
        grid, records = lc.Array[lc.Array[lc.i32, 3], 2]((1, 2, 3), [4, 5, 6]), lc.Array[Padded, 3]()
        grid[1, i] += 10
        records[i].c = grid[1][i]
        records[i - 1] = records[i]
        return [grid[lc.int2(1, i)], len(grid), *[records[k].c for k in (0, 1, 2)]]

    assert each(results, [0, 2], out=lc.Array[lc.i32, 5]) == [[14, 2, 14, 0, 14], [16, 2, 0, 16, 16]]


def test_a_huge_type_is_refused():
    with pytest.raises(ValueError, match="in a buffer"):
        lc.Array[lc.f32, 50_000_000]


def test_fields_of_a_structured_array(device):
    @lc.kernel
    def scale(records):
        record = records[lc.dispatch_id().x]
        record["v"] *= record.n
        record["n"] += record["v"].x

    dtype = np.dtype([("n", "i2"), ("v", "f8", 2)], align=True)
    records = device.from_numpy(np.array([(2, [2, 3]), (3, [4, 5])], dtype))
    device.run(scale(records).dispatch(2))
    assert records.numpy()["n"].tolist() == [6, 15] and records.numpy()["v"].tolist() == [[4, 6], [12, 15]]


def a_record():
    array = np.array([(1, [2.0, 3.0])], np.dtype([("n", "i2"), ("v", "f8", 2)], align=True))
    return lc.view(array)[0]


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lc.copy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies_and_pickles_share_nothing(duplicate):
    mixed = Mixed(True, Padded(1, 2, 3), (4, 5, 6), lc.mat2(1, 2, 3, 4), [1, 2, 3])
    sized = [lc.Vector[lc.u8, 5](7), lc.Matrix[lc.i32, 2, 3](2), lc.Array[Padded, 2](Padded(1), Padded(2))]
    structs = [mixed, mixed.inner, Box(1, 2), lc.Random(1, 2), a_record()]
    for value in [mixed.v, mixed.m, mixed.m[1], mixed.items, lc.bool2(True, False), *sized, *structs]:
        other = duplicate(value)
        assert type(other) is type(value) and repr(other) == repr(value)
    other = duplicate(mixed.v)
    other.x = 9
    assert mixed.v.x == 4


def test_types_can_be_pickled():
    for kind in [
        lc.float3,
        lc.float2x2,
        lc.Vector[lc.bool, 7],
        lc.Array[Padded, 2],
        Padded,
        type(a_record()),
    ]:
        assert pickle.loads(pickle.dumps(kind)) is kind


@lc.pytree
class Tree:
    v: lc.float3
    weights: list
    offset: lc.float3 = lc.float3(1)
    material: Material

    def total(self):
        total = lc.copy(self.offset)
        for i in lc.comptime(range(len(self.weights))):
            total += self.v * lc.f32(self.weights[i])
        return total


def test_pytrees_as_arguments_of_any_shape(device):
    @lc.kernel
    def evaluate(tree, out):
        out[0] = tree.total()

    out = device.create_buffer(lc.float3, 1)
    for weights in ([1, 2, 3], [4, 5], [6, 7], []):
        device.run(evaluate(Tree(lc.float3(1, 2, 3), list(map(lc.i32, weights))), out).dispatch(1))
        assert list(out[0]) == [1 + k * sum(weights) for k in (1, 2, 3)]


def test_pytrees_made_in_a_kernel(each):
    @lc.pytree
    class Named(Tree):
        name: str = "leaf"

    @dataclasses.dataclass
    class Pair:
        left: object
        right: object

    @lc.func
    def grown(tree, x):
        tree.offset.y += x
        return Pair(tree.total(), {"shine": tree.material.shine})

    def results(x):
        pair, other = grown(Tree(lc.float3(x), [x, 1]), x), Named(weights=[x], name="root")
        return [*pair.left, pair.right["shine"], *other.total(), len(other.name)]

    assert each(results, np.float32([2]), out=lc.Array[lc.f32, 8]) == [[7, 9, 7, 2.5, 1, 1, 1, 4]]


def test_pytrees_on_the_host():
    tree = Tree(weights=[1])
    tree.offset.x = 5
    assert list(Tree(weights=[]).offset) == [1, 1, 1]
    assert repr(pickle.loads(pickle.dumps(tree))) == repr(lc.copy(tree)) == repr(tree)
    with pytest.raises(TypeError, match="needs a value for `weights`"):
        Tree()
