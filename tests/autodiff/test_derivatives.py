"""Derivatives of functions, on the host and in kernels."""

import dataclasses
import math

import numpy as np
import pytest

import luisa_lang as lc
from lowering.autodiff.rules import RULES, STEPS
from lowering.ir import ops
from luisa_lang.autodiff import check
from tests.support import derivative_programs


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 6, 7, 8, 9, 11])
def test_random_programs(compiled_device, seed):
    assert derivative_programs.check(seed, compiled_device)[0]


def test_every_operation_on_floats_has_a_rule():
    on_floats = {op for op in ops.ALL.values() if op.domain and op.domain & ops.OperandTypes.FLOAT}
    convergent = {op for op in on_floats if op.effect is ops.Effect.CONVERGENT}
    assert on_floats - ops.COMPARISONS - convergent - STEPS <= RULES.keys()


NAMES = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p erf erfc gamma lgamma "
NAMES += "sin cos tan asin acos atan sinh cosh tanh asinh atanh"
FORMULAS = {name: getattr(math, name) for name in NAMES.split()}
FORMULAS |= {
    "acosh": lambda x: math.acosh(x + 1),
    "rsqrt": lc.rsqrt,
    "negative gamma": lambda x: math.gamma(x - 3),
    "pow": lambda x: (x + 1) ** (x * 3),
    "atan2": lambda x: math.atan2(x, 1 - 3 * x),
    "hypot": lambda x: math.hypot(x, x * x - 2),
    "remainders": lambda x: (-7 * x * x) % (x + 1) + math.fmod(-7 * x, x * x + 0.3),
    "signs": lambda x: math.copysign(x * x, -x) * abs(x - 1) / -x,
    "fma": lambda x: lc.fma(x, x * x, 3 * x) + lc.floor(x * 5) + x * 7 // 1,
    "extrema": lambda x: lc.min(x * x, x) * lc.max(x, 0.1) + min(2, x**3),
}


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.slow
def test_first_and_second_derivatives_of_each_operation(name):
    def f(x, y):
        return FORMULAS[name](x * y)

    check(f, 0.7, 0.6)
    check(lc.grad(f, (0, 1)), 0.7, 0.6, tolerance=1e-5)


def test_length_at_zero(each):
    gradient, points = lc.grad(lambda v: lc.length(v) ** 2), np.float32([[0, 0], [3, 4]])
    assert each(lambda p: gradient(lc.float2(p)), points, out=lc.float2) == [[0, 0], [6, 8]]


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (abs, 0),
        (lc.sqrt, 0),
        (lambda x: lc.distance(lc.double2(x), lc.double2()), 0),
        (lambda x: math.hypot(x, x) + math.atan2(x, x) + math.cbrt(x), 0),
        (lambda x: lc.floor(x) + round(x) + int(x) + (x > 0) + lc.sign(x), 0),
        (lambda x: lc.min(x, 2 * x) + max(10 * x, 20 * x), 11),
        (lambda x: lc.clamp(x, 0, 1), 1),
        (lambda x: x**0 + x ** (x * 0 + 2), 0),
    ],
)
def test_conventions_at_zero(f, slope):
    assert lc.jvp(f, (0.0,), (1,))[1] == lc.grad(lambda x, y: f(x) + y, (0, 1))(0.0, 0.0)[0] == slope


def unused_branch(x, y):
    root = lc.sqrt(x) * lc.log(x) * y
    if x > 0:
        return root
    return x * x * y


def overwritten(x, y):
    values = lc.Array[lc.f64, 20]()
    values[int(y)] = lc.log(x) * y
    values[3] = x * x * y
    return values[int(y)]


@pytest.mark.parametrize(
    "f", [unused_branch, overwritten, lambda x, y: lc.where(x > 0, lc.sqrt(x) * y / lc.f64(x + 2), x * x * y)]
)
def test_what_goes_unused_contributes_no_nan(f):
    gradient = lc.grad(f, (0, 1))
    assert gradient(-2.0, 3.0) == (-12, 4) and lc.jvp(f, (-2.0, 3.0), (1, 0))[1] == -12
    assert lc.jvp(gradient, (-2.0, 3.0), (1, 0))[1] == lc.vjp(gradient, (-2.0, 3.0), (1, 0))[1] == (6, -4)


def test_an_unused_nan_among_many_products_in_a_loop(each):
    def attraction(x):
        total = 0.0
        for k in range(4):
            d = x - k
            inverse = 1 / lc.sqrt(d * d)  # infinite where x is k
            total += lc.where(d != 0, d * inverse * inverse * inverse * x, 0.0)
        return total

    def slope(x):
        return sum(1 / ((x - k) * abs(x - k)) - 2 * x / abs(x - k) ** 3 for k in range(4) if k != x)

    points = [0.5, 1.0, 2.5, 3.0] * 16
    assert each(lc.grad(attraction), points) == pytest.approx([slope(x) for x in points])


def test_a_second_derivative_where_the_first_is_zero():
    assert lc.grad(lc.grad(lambda x: (x - 1) ** 2))(1.0) == 2
    assert lc.vjp(lc.grad(lambda x, y: (x * y) ** 2, (0, 1)), (0.0, 3.0), (1, 0))[1] == (18, 0)
    assert lc.grad(lc.grad(lc.grad(lc.sin)))(0.0) == -1


def test_an_inner_derivative_does_not_see_the_outer_one():
    assert lc.grad(lambda x: x * lc.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert lc.grad(lambda x: lc.grad(lambda y: x * y * y)(x))(3.0) == 12


def pendulum(angle, gravity, steps):
    speed, n = 0.0, 0
    while n < steps:
        speed -= gravity * lc.sin(angle) / steps
        angle, n = angle + speed / steps, n + 1
    return angle


def counted_pendulum(angle, gravity, steps):
    speed = 0.0
    for _ in range(steps):
        speed -= gravity * lc.sin(angle) / steps
        angle += speed / steps
    return angle


@pytest.mark.parametrize("f", [pendulum, counted_pendulum])
def test_loops_of_any_length(compiled_device, f):
    """Each thread has its own, at and around the lengths at which passes are first run again."""
    lengths = np.unique([0, 100_003, *((1 << bits) + more for bits in range(17) for more in (-1, 0, 1))])
    steps, out = compiled_device.from_numpy(lengths), compiled_device.create_buffer(lc.double4, len(lengths))

    @lc.kernel
    def derive():
        i = lc.dispatch_id().x
        forward = (lc.jvp(f, (1.0, 9.8, steps[i]), tangents)[1] for tangents in ((1, 0, 0), (0, 1, 0)))
        out[i] = lc.double4(*lc.grad(f, (0, 1))(1.0, 9.8, steps[i]), *forward)

    compiled_device.run(derive().dispatch(len(lengths)))
    np.testing.assert_allclose(out.numpy()[:, :2], out.numpy()[:, 2:], rtol=1e-9)
    check(f, 1.0, 9.8, 1000)


def test_a_state_too_large_for_many_slots():
    def diffuse(x, rate, steps):
        cells = lc.Array[lc.f64, 1500]()
        for n in range(steps):
            cells[n * 7 % 1500] += lc.sin(cells[(n - 1) * 7 % 1500] * rate + x)
        return cells[(steps - 1) * 7 % 1500]

    for steps in (1, 2, 5, 40):
        check(diffuse, 0.3, 0.9, steps)


def test_a_hessian_vector_product_through_a_loop_with_many_inputs():
    def f(xs):
        total = 0.0
        for n in range(50):
            total = lc.sin(total + xs[n % 40]) * xs[n * 3 % 40]
        return total

    point, direction = (lc.Array[lc.f64, 40](np.random.default_rng(n).uniform(0.5, 1.5, 40)) for n in (0, 1))
    forward, backward = (
        lc.jvp(lc.grad(f), (point,), (direction,))[1],
        lc.vjp(lc.grad(f), (point,), direction)[1][0],
    )
    np.testing.assert_allclose(forward, backward, rtol=1e-10, atol=1e-14)
    assert np.abs(forward).max() > 0.1


@lc.struct
class Body:
    position: lc.double2
    kind: lc.i32
    frame: lc.double2x2


@dataclasses.dataclass
class Model:
    body: Body
    weights: dict
    name: str


def test_gradients_are_shaped_like_the_arguments():
    def f(model, scale):
        model.body.position *= scale
        turned = model.body.frame @ model.body.position
        return turned.x * model.weights["a"] * model.body.kind + sum(model.weights["b"])

    model = Model(Body((1, 2), 3, lc.double2x2((1, 2), (3, 4))), {"a": 0.5, "b": [lc.f32(1), 7]}, "text")
    value, (gradient, by_scale) = lc.value_and_grad(f, (0, -1))(model, 2.0)
    assert (value, by_scale, tuple(model.body.position)) == (29, 10.5, (1, 2))
    assert gradient == Model(Body((3, 9), 0, lc.double2x2((3, 0), (6, 0))), {"a": 42, "b": [1, 0]}, None)
    assert (type(gradient.weights["a"]), type(gradient.weights["b"][0])) == (float, lc.f32)


def test_jvp_and_vjp_of_compound_results(device):
    def f(v, s):
        return {"v": v * s, "n": 3, "pair": (lc.i32(s), v.x)}

    def derive(out):
        value, tangent = lc.jvp(f, (lc.float2(1, 2), out[0]), ((1, 0), 10))
        _, (by_v, by_s) = lc.vjp(f, (lc.float2(1, 2), out[0]), {"v": (1, 1), "n": None, "pair": (0, 100)})
        out[1], out[2], out[3], out[4] = (
            value["v"].y + value["n"] + value["pair"][0],
            tangent["v"].x,
            by_v.x,
            by_s,
        )

    on_host, out = [lc.f32(5), 0, 0, 0, 0], device.from_numpy([5, 0, 0, 0, 0], lc.f32)
    derive(on_host)
    device.run(lc.kernel(derive)(out).dispatch(1))
    assert on_host == out.numpy().tolist() == [5, 18, 15, 105, 3]


def test_a_function_may_read_arrays_and_its_thread_and_change_other_arguments(device, capsys):
    table, out = device.from_numpy([1, 2, 3], lc.f32), device.create_buffer(lc.float3, 3)

    def f(x, y, random):
        lc.print("once")
        for weight in table:
            x = x * weight + y * random.uniform() * 0
        return x * y * lc.dispatch_id().x

    @lc.kernel
    def derive():
        i = lc.dispatch_id().x
        random, twin = lc.Random(1, i), lc.Random(1, i)
        by_x, by_y = lc.grad(f, (0, 1))(table[i], lc.f32(2), random)
        out[i] = by_x, by_y, random.uint() == [twin.uint() for _ in range(4)][3]

    device.run(derive().dispatch(3))
    assert (
        out.numpy().tolist() == [[0, 0, 1], [12, 12, 1], [24, 36, 1]]
        and capsys.readouterr().out == "once\n" * 3
    )


def test_in_a_function_and_in_exported_code(compiled_device):
    @lc.func
    def slope(v, row):
        return lc.grad(lambda w: lc.dot(v, w) ** 2 * row[1])(v).y

    @lc.kernel
    def derive(vectors, rows):
        i = lc.dispatch_id().x
        rows[i, 0] = slope(vectors[i], rows[i]) + slope(lc.float2(0, 1), rows[i])

    vectors, rows = (
        compiled_device.from_numpy([[1, 2]], lc.float2),
        compiled_device.from_numpy([[0, 3]], lc.f32),
    )
    compiled_device.run(derive(vectors, rows).dispatch(1))
    assert rows[0, 0] == 66
    compiler = lc.Compiler()
    compiler.compile(lc.grad(pendulum, (0, 1)), (1.0, 9.8, 10), name="slopes")
    assert "std::cos" in compiler.output()


def test_a_fault_is_reported_at_its_line():
    def f(x, y):
        assert x > 0, "negative"
        return x * y

    with pytest.raises(AssertionError, match=f"(?s)negative.*line {f.__code__.co_firstlineno + 1}"):
        lc.grad(f, (0, 1))(-1.0, 2.0)


def test_detach():
    assert lc.grad(lambda x: x * lc.detach(x))(3.0) == 3 and lc.detach(lc.float2(1, 2)).y == 2
    assert tuple(lc.grad(lambda v: lc.dot(v, lc.detach([v])[0]))(lc.float2(1, 2))) == (1, 2)
    assert lc.grad(lambda x: x + lc.detach(lc.round(x) - x))(0.3) == 1


@lc.custom_vjp
def square_root(x, passes=30):
    guess = x
    for _ in range(passes):
        guess = lc.detach((guess + x / guess) / 2)
    return guess


@square_root.defvjp
def _(x, passes, weight):
    return weight / (2 * square_root(x, passes)), None


@lc.custom_vjp
def clipped(v, most):
    return v


clipped.defvjp(lambda v, most: (v, most), lambda most, weight: (lc.clamp(weight, -most, most), 0))


def test_custom_rules(each):
    assert square_root(4.0) == 2 and lc.grad(square_root)(4.0) == lc.jvp(square_root, (4.0,), (1,))[1] == 0.25
    assert lc.grad(lc.grad(square_root))(4.0) == -1 / 32
    assert each(lc.grad(lambda x: 5 * clipped(lc.double2(x, 0.1 * x), 2.0).x), [1.0]) == [2]


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.slow
def test_decompositions_also_at_the_identity(size):
    matrix = lc.Matrix[lc.f64, size, size]
    general = matrix(np.eye(size) + np.random.default_rng(0).uniform(-0.4, 0.4, (size, size)))
    check(lc.svd, general)
    for m in general, matrix.identity():
        check(lc.polar_decompose, m, tolerance=1e-5)
    check(lc.grad(lambda m: lc.polar_decompose(m)[0][0, 1] ** 2), matrix.identity(), tolerance=1e-5)


def test_check_finds_a_wrong_rule():
    @lc.custom_vjp
    def wrong(x):
        return x * x

    wrong.defvjp(lambda x, weight: weight * 2.01 * x)
    with pytest.raises(AssertionError, match=r"result 0 by input 0 is 2\.01, but finite differences give 2"):
        check(wrong, 1.0)
    check(lambda v: lc.normalize(v) * lc.sin(v.x), lc.float3(0.3, -1, 2))


DATA = np.ones(4)
REFUSED = {
    "bits": ("return lc.bitcast(lc.f64, lc.bitcast(lc.i64, x) >> 1)  #", "taken as bits"),
    "store": ("DATA[0] = x  #\nreturn x", "writes to a buffer"),
    "atomic": ("lc.atomic_add(DATA, 0, 1)  #\nreturn x", "uses an atomic"),
    "warp": ("return lc.warp_active_sum(x)  #", "warp operations"),
    "list": ("seen.append(x)  #\nreturn x", "made outside the function"),
}


@pytest.mark.parametrize(("body", "cause"), REFUSED.values(), ids=REFUSED)
def test_refused_at_its_line(body, cause):
    source = "@lc.kernel\ndef kernel(out):\n seen = []\n def f(x):\n"
    source += "".join(f"  {line}\n" for line in body.splitlines()) + " out[0] = lc.grad(f)(out[0])\n"
    exec(source, names := {"lc": lc, "DATA": DATA})
    with pytest.raises(lc.CompileError, match=cause) as caught:
        names["kernel"](np.ones(1))
    assert source.splitlines()[caught.value.lineno - 1].endswith("#")


def leaks(x):
    kept = 0.0

    def f(y):
        nonlocal kept
        kept = y * y
        return y

    return lc.grad(f)(x) + kept


@pytest.mark.parametrize(
    ("action", "error", "cause"),
    [
        (lambda: lc.grad(lc.sin)(3), TypeError, "with respect to floats"),
        (lambda: lc.grad(lambda x: lc.float2(x))(1.0), TypeError, "returns a number.*lc.vjp"),
        (lambda: lc.grad(lc.sin, 1)(1.0), TypeError, "argnums"),
        (lambda: lc.grad(lambda x: lc.grad(lambda a: a[0])(DATA))(1.0), lc.CompileError, "on the host"),
        (lambda: lc.jvp(lc.sin, 1.0, 1.0), TypeError, "tuple"),
        (lambda: lc.jvp(lc.sin, (1.0,), (1.0, 2.0)), TypeError, "tangents must be a tuple of 1"),
        (lambda: lc.grad(leaks)(1.0), lc.CompileError, "cannot assign `kept`"),
        (lambda: lc.grad(lc.custom_vjp(lambda x: x))(1.0), lc.CompileError, "defvjp"),
    ],
)
def test_misuse_is_named(action, error, cause):
    with pytest.raises(error, match=cause):
        action()


def test_a_saturated_sigmoid_is_flat_in_both_modes():
    def sigmoid(x, scale):
        return 1 / (1 + lc.exp(-x * scale))

    x, one = lc.f32(-100), lc.f32(1)
    assert lc.grad(sigmoid)(x, one) == 0 and lc.grad(sigmoid, (0, 1))(x, one) == (0, 0)


def test_an_integer_takes_no_tangent():
    assert lc.jvp(lambda n, x: n * x, (3, 2.0), (0, 1.0)) == (6, 3)
    with pytest.raises((TypeError, lc.CompileError), match="an integer has no derivative"):
        lc.jvp(lambda x: x * x, (3,), (1.0,))


def double_then_dot(a, b):
    a[0] = a[0] * 2
    return a[0] * b[0]


def double_the_second(a, b):
    return double_then_dot(b, a)


def same_list(v):
    items = [v.x]
    return lc.grad(double_then_dot)(items, items)[0]


def captured(v):
    return lc.grad(lambda a: double_then_dot(a, v))(v).x


def column_of_a_matrix(v):
    m = lc.double2x2(v, v)
    return lc.grad(lambda a, b: double_then_dot(a, b[0]))(m[0], m).x


ALIASED = {
    "one is differentiated": lambda v: lc.grad(double_then_dot)(v, v).x,
    "the other is changed": lambda v: lc.grad(double_the_second)(v, v).x,
    "both": lambda v: lc.grad(double_then_dot, (0, 1))(v, v)[0].x,
    "by keyword": lambda v: lc.grad(double_then_dot)(v, b=v).x,
    "jvp": lambda v: lc.jvp(double_then_dot, (v, v), (v, None))[1],
    "list": same_list,
    "captured": captured,
    "column": column_of_a_matrix,
}


@pytest.mark.parametrize("f", ALIASED.values(), ids=ALIASED)
def test_an_argument_that_is_changed_may_not_have_a_second_name(f):
    @lc.kernel
    def derive(out):
        out[0] = f(lc.double2(out[0], 1))

    for action in lambda: f(lc.double2(3, 1)), lambda: derive(np.ones(1)):
        with pytest.raises(lc.CompileError, match="under another name"):
            action()


def test_one_object_as_two_arguments_if_it_is_unchanged_or_copied(each):
    def f(x):
        v, m = lc.double2(x, 1), lc.double2x2((x, 1), (5, 1))
        by_both = lc.grad(lc.dot, (0, 1))(v, v)
        copied, columns = lc.grad(double_then_dot)(lc.copy(v), v), lc.grad(double_then_dot)(m[0], m[1])
        return lc.double4(by_both[0].x, by_both[1].x, copied.x, columns.x)

    assert [list(f(3.0))] == each(f, [3.0], out=lc.double4) == [[3, 3, 6, 10]]


def test_elements_of_arrays_that_overlap_are_not_changed_as_copies():
    @lc.kernel
    def derive(a, b, out):
        out[0] = lc.grad(double_then_dot)(a[0], b[0]).x

    device = lc.Device("cpu")
    a, b, out = device.from_numpy([[3, 1]], lc.double2), device.from_numpy([[5, 1]], lc.double2), np.zeros(1)
    device.run(derive(a, b, out).dispatch(1))
    assert out[0] == 10
    with pytest.raises(lc.CompileError, match="under another name"):
        derive(a, a, out)


def test_forward_mode_refuses_a_rule_that_is_not_linear():
    with pytest.raises(lc.CompileError, match="not linear in its cotangent"):
        lc.jvp(lambda x: clipped(x, 2.0), (1.0,), (5.0,))
    assert lc.vjp(lambda x: clipped(x, 2.0), (1.0,), 5.0)[1] == (2,)


def log_strain(m):
    u, sigma, _ = lc.svd(m)
    return sum(u[k][0] * lc.log(sigma[k]) * u[k][1] for k in range(2))


def test_singular_vectors_have_no_derivative_at_equal_singular_values():
    """This one's is 0.5 by each shear, though every cotangent that reaches the decomposition is 0."""
    identity, shear = lc.double2x2.identity(), lc.double2x2((0, 1), (0, 0))
    for derive in lambda: lc.grad(log_strain)(identity), lambda: lc.jvp(log_strain, (identity,), (shear,)):
        with pytest.raises(ValueError, match="singular values are equal"):
            derive()
    check(log_strain, identity + shear)
    check(lambda m: lc.length_squared(lc.svd(m)[1]), identity)
