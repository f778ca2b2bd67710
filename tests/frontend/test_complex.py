"""Python's `complex`, and `cmath`, with run-time parts."""

import cmath
import itertools
import operator

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.messages import USES_HOST_ARRAYS
from tests.support.oracle import agrees

pytestmark = USES_HOST_ARRAYS

PARTS = (0.0, -0.0, 1.0, -1.0, 0.75, -2.5, 3.0, 709.9, -800.0, 1e-310, 1.5e308)
POINTS = [complex(*parts) for parts in itertools.product(PARTS, repeat=2)]
MODERATE = [z for z in POINTS if all(part == 0 or 0.5 < abs(part) < 10 for part in (z.real, z.imag))]


def outcome(function, *args):
    try:
        z = complex(function(*args))
    except ZeroDivisionError:
        return 0.0, 0.0, 1
    except OverflowError:
        return 0.0, 0.0, 2
    except ValueError:
        return 0.0, 0.0, 3
    return z.real, z.imag, 0


def compare(device, function, rows):
    @lc.kernel
    def apply(out, parts):
        i = lc.dispatch_id().x
        args = [complex(parts[i, 2 * k], parts[i, 2 * k + 1]) for k in lc.comptime(range(len(rows[0])))]
        out[i, 0], out[i, 1], out[i, 2] = outcome(function, *args)

    out = np.zeros((len(rows), 3))
    device.run(apply(out, np.array(rows).view(np.float64)).dispatch(len(rows)))
    for row, found in zip(rows, out.tolist(), strict=True):
        *parts, error = outcome(function, *row)
        slack = 1e-13 * max(map(abs, parts)) + 1e-322
        assert found == pytest.approx([*parts, error], rel=0, abs=slack), f"for {row}"


TRIGONOMETRIC = [
    f"{inverse}{name}{h}" for inverse in ("", "a") for name in ("sin", "cos", "tan") for h in ("", "h")
]


@pytest.mark.parametrize(
    "name", ["sqrt", "exp", "log", "log10", "isfinite", "isinf", "isnan", *TRIGONOMETRIC]
)
def test_functions(compiled_device, name):
    compare(compiled_device, getattr(cmath, name), [[z] for z in POINTS])


@pytest.mark.parametrize("name", "add sub mul truediv pow eq ne".split())
def test_operators(compiled_device, name):
    apply, rows = getattr(operator, name), [*itertools.product(MODERATE, repeat=2)]
    compare(compiled_device, apply, rows)
    compare(compiled_device, lambda a, b: apply(a.real, b) + 3 * apply(a, int(b.real)), rows)


@pytest.mark.parametrize(
    "function",
    [
        abs,
        lambda z: cmath.rect(*cmath.polar(z.conjugate())),
        lambda z: cmath.log(2 + 1j, z),
        lambda z: cmath.sqrt(1 - z),  # the sign of a zero chooses the side of the cut
        lambda z: 1j * z.real - z.imag / 2j + (-z) ** 3,
        lambda z: complex(z) if z else 5,
    ],
)
def test_formulas(compiled_device, function):
    compare(compiled_device, function, [[z] for z in MODERATE])


@agrees
def test_an_escape_time(n):
    z, c = 0, complex(n / 16, 0.25)
    for step in range(20):
        z = z**2 + c
        if abs(z) > 2:
            return step
    return isinstance(z, complex) * 100


@agrees
def test_complex_numbers_in_a_list_and_a_function(n):
    turn = lc.func(lambda z: z * 1j)
    items = [1j]
    for k in range(n % 6):
        items.append(turn(items[-1]) + k)
    total = sum(items)
    return total.real, total.imag


def test_the_derivative_passes_through_complex_numbers(each):
    assert each(lc.grad(lambda x: (complex(x, 2) ** 3).real), [1.0, 3.0]) == [3 - 12, 27 - 12]


def test_a_typed_operand_is_refused_as_on_the_host(each):
    with pytest.raises(TypeError):
        each(lambda n: (lc.f32(n) * 1j).imag, [1])
    with pytest.raises(TypeError, match=r"float\(x\)"):
        lc.kernel(lambda x: print(1j * x[0]))(np.ones(1))
    assert each(lambda n: (float(lc.f32(n)) * 1j).imag, [2]) == [2]


def test_no_handler_catches_an_infinite_argument(compiled_device):
    with pytest.raises(ValueError, match=r"cmath\.isfinite"):
        compare(compiled_device, cmath.exp, [[complex("inf")]])
