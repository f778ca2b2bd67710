"""Values whose type depends on a run-time condition. Each function is run by CPython and compiled."""

import colorsys
import math
import sys
from dataclasses import dataclass

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.oracle import agrees


@dataclass
class Hit:
    t: float
    normal: lc.float3


class Circle:
    def __init__(self, radius):
        self.radius = radius

    def area(self):
        return 3 * self.radius**2


class Box:
    __slots__ = ("height", "width")
    __match_args__ = ("width", "height")

    def __init__(self, width, height):
        self.width, self.height = width, height

    def area(self):
        return self.width * self.height


def hit_of(n):
    if n % 3 == 0:
        return None
    return Hit(n * 0.5, lc.float3(n, 1, 2))


def shape_of(n):
    return None if n < 0 else Circle(n) if n % 2 else Box(n, 2)


@agrees
def test_a_result_may_be_none(n):
    hit = hit_of(n)
    if hit is None:
        return -1
    return hit.t, hit.normal


@agrees
def test_the_best_so_far_starts_as_none(n):
    best = None
    for k in range(n):
        hit = hit_of(k * 7 % 5)
        if hit and (best is None or hit.t < best.t):
            best = hit
    return (best.t, best.normal) if best is not None else 99


@agrees
def test_a_flag_may_stand_for_the_test(n):
    best, found = None, False
    for k in range(n):
        if found:
            best += k
        elif k > 2:
            best, found = k, True
    return best if found else -1


@agrees
def test_truth_of_none_or_a_number(n):
    x = None if n < 0 else n
    return x or 7, not x, x is None, x == 3, x != None, isinstance(x, lc.i32)  # noqa: E711


@agrees
def test_objects_of_several_classes(n):
    shape = shape_of(n)
    return shape.area() if shape else 0, isinstance(shape, Circle), type(shape) is Box


@agrees
def test_match_narrows(n):
    match shape := shape_of(n):
        case Circle(radius=r) if r > 4:
            return r
        case Circle():
            return -shape.radius
        case Box(w, h):
            return w + h + shape.width
        case None:
            return 100


@agrees
def test_a_sum_of_vectors_starts_at_zero(n):
    total = 0
    for k in range(n):
        total += lc.float3(k, 1, n)
    return total * lc.float3(1, 2, 3)


@agrees
def test_a_tuple_or_a_vector(n):
    color = (1, 2, 3) if n > 3 else lc.float3(n, n, 0)
    r, g, b = color
    return r + g * b, color[1], sum(c for c in color)


@agrees
def test_tuples_of_different_lengths(n):
    roots = () if n < 0 else (n,) if n < 4 else (n, -n)
    total = 0
    for root in roots:
        total += root * root
    return total, len(roots), min(roots, default=50)


@agrees
def test_an_integer_stays_one_beside_a_float(n):
    x = n + 16_777_217 if n > 2 else lc.f32(0.5)
    y = int(n) if n % 2 else 2.5
    return x + 2 - 16_777_217, y // 2, isinstance(y, int), (1, 0.5, 2**60 + 1)[n % 3] % 4


@agrees
def test_the_least_integer_from_infinity(n):
    least, most = math.inf, -sys.maxsize
    for k in range(n):
        least, most = min(least, n * 20_000_001 + k), max(most, lc.f32(k))
    return least, most


@agrees
def test_a_negative_power_of_an_int_is_a_float(n):
    return 2 ** -int(n), isinstance(2 ** int(n), int)


@agrees
def test_colorsys(n):
    return colorsys.hsv_to_rgb(float(n % 8) / 8, 0.5, 1.0), colorsys.rgb_to_hls(float(n % 4) / 4, 0.5, 1.0)


@agrees
def test_a_tuple_or_none_can_be_starred(n):
    return math.hypot(*colorsys.hsv_to_rgb(float(n % 8) / 8, 0.5, 1.0)) > 1.3


@agrees
def test_unions_inside_arguments(n):
    x = int(n) if n > 2 else 0.5
    return lc.float2((x, 1)), max(x, 3), math.floor(x), lc.clamp(x, 0, 4), abs(x), round(x)


@agrees
def test_an_optional_attribute(n):
    node = Circle(None if n % 2 else Box(n, n))
    return node.radius.area() if node.radius is not None else -1


def test_a_union_prints_as_what_it_is(compiled_device, capsys):
    @lc.kernel
    def show():
        i = lc.dispatch_id().x
        x = None if i == 0 else 3 if i == 1 else 2.5 if i == 2 else (i, True)
        print(x, f"{x!r}", [x])

    compiled_device.run(show().dispatch(4))
    assert (
        capsys.readouterr().out
        == "None None [None]\n3 3 [3]\n2.5 2.5 [2.5]\n(3, True) (3, True) [(3, True)]\n"
    )


@pytest.mark.parametrize(
    ("use", "error"),
    [
        (lambda hit: hit.t, AttributeError),
        (lambda hit: (hit and hit.t) + 1, TypeError),
        (lambda hit: (hit and hit.normal)[0], TypeError),
        (lambda hit: hit and hit.t, TypeError),  # the store
    ],
)
def test_misusing_none_is_pythons_own_exception(each, use, error):
    assert each(lambda n: use(hit_of(n)), np.int32([1, 2]))
    with pytest.raises(error, match="None") as caught:
        each(lambda n: use(hit_of(n)), np.int32([1, 3]))
    assert not isinstance(caught.value, lc.CompileError)


def test_a_func_that_returns_on_some_paths_only(each):
    @lc.func
    def positive(v):
        if v > 0:
            return v

    assert each(lambda v: positive(v) or -1, [2.0, -2.0]) == [2, -1]
    with pytest.raises(TypeError, match="None"):
        each(positive, [-2.0])


def test_an_attribute_that_no_option_has_is_refused():
    @lc.kernel
    def misspell(x):
        x[0] = hit_of(x[1]).tt

    with pytest.raises(AttributeError, match="tt"):
        misspell(np.zeros(2, "i4"))


def test_a_test_for_none_leaves_no_fault_behind():
    @lc.kernel(checked=False)
    def narrow(x):
        a, b = hit_of(x[0]), shape_of(x[1])
        if a is None or not isinstance(b, Circle | Box):
            return
        x[2] = a.t + b.area()

    assert "fail" not in narrow(np.zeros(3, "i4")).ir()


def test_an_accumulator_has_no_tag():
    def compiled(start):
        @lc.kernel
        def add(x):
            total = start
            for value in x:
                total += value
            x[0] = total

        return add(np.zeros(3, "f4")).ir()

    assert compiled(0) == compiled(0.0) == compiled(lc.f32(0))


def test_the_derivative_follows_the_option(each):
    def f(x):
        y = None if x < 0 else x * x if x < 2 else lc.double2(x, 3 * x)
        return 0.0 if y is None else y.y if isinstance(y, lc.double2) else y

    assert each(lc.grad(f), [-1.0, 1.5, 4.0]) == [0, 3, 3]


def test_a_value_that_keeps_growing_is_refused():
    @lc.kernel
    def nest(x):
        tree = None
        for value in x:
            tree = (tree, tree, value)
        x[0] = tree[2]

    with pytest.raises(lc.CompileError, match="keeps growing"):
        nest(np.zeros(3))


@agrees
def test_an_int_that_shares_a_typed_integers_place_is_still_an_int(n):
    chosen = n if n % 2 else int(n)
    match chosen + 1:
        case int():
            return 1, isinstance(chosen, int)
    return 2, isinstance(chosen, lc.i32)
