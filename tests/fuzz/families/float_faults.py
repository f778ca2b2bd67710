"""Floats at the edges: where CPython raises, IEEE's rules hold, or a join would lose an integer."""

import math

from tests.fuzz.cases import Overflow, array, elementwise
from tests.fuzz.dice import Dice

_EDGES = (0.0, -0.0, 1.0, -1.0, -2.5, 0.5, 2.0, 100.0, 800.0, -800.0, 1e30, math.inf, -math.inf, math.nan)
_FUNCTIONS = ("sqrt", "log", "log2", "log10", "log1p", "exp", "expm1", "sinh", "cosh", "tanh")
_FUNCTIONS += ("asin", "acos", "atan", "acosh", "atanh")
_ROUNDINGS = ("int", "round", "math.floor", "math.ceil", "math.trunc")
_JOINS = ("a if c > 0 else 0.5", "min(math.inf, a)", "max(a, -1.5)", "(a, 2.0)[int(c) % 2]", "a or 1.0")


def generate(seed):
    dice = Dice(f"float faults {seed}")
    form = dice.weighted({"kernel": 4, "serial": 2, "prange": 2, "vectorize": 1})
    if dice.chance(0.15):
        return _join(dice, form)
    kind = "f64" if form == "vectorize" else dice.pick(["f64", "f32"])  # its result has the arguments' type
    body = ["x, y = float(a), float(b)"]
    calls = [_arrays(dice, kind, danger) for danger in (0, 0.1, 0.1, 0.3, 1)]
    if dice.chance(0.2):
        rounding, number = dice.pick(_ROUNDINGS), dice.pick("ax")
        if (rounding, kind) == ("math.trunc", "f32"):  # NumPy's f32 has no `__trunc__`
            number = "x"
        return elementwise(form, body, f"{rounding}({number})", "i64", calls)
    body.append(f"r = {_operation(dice, form)}")
    if dice.chance(0.25):  # what is not reached must not fault
        body[-1:] = ["r = 0.0", f"if {dice.pick(['x > 0', 'y != 0', 'c > 0.5'])}:", f"    {body[-1]}"]
    return elementwise(form, body, "r", "f64", calls, tolerance=1e-11)


def _operation(dice, form):
    sort = dice.weighted({"function": 5, "python": 5, "typed": 2})
    if sort == "function":
        return f"math.{dice.pick(_FUNCTIONS)}({dice.pick('ax')})"
    if sort == "python":
        forms = [
            "x / y",
            "x // y",
            "x % y",
            "1 / x",
            "divmod(x, y)[1]",
            "x ** y",
            "x ** 0.5",
            "x ** -1",
            "10.0 ** x",
        ]
        forms += [
            "math.pow(x, y)",
            "math.fmod(x, y)",
            "math.log(x, y)",
            "math.cos(x * 0 + y % 7)",
            "x * 1e300",
        ]
        return dice.pick([*forms, "int(a > 1) / int(b > 0.5)", "math.sin(min(x, 9.0))"])
    module = "lc" if form == "kernel" else "np"
    return f"float({dice.pick(['a / b', 'a / 0', 'x / b', 'a % b', 'a // b', f'{module}.sqrt(a)'])})"


def _join(dice, form):
    is_lossy = dice.chance(0.5)
    values = [0, 7, -3, 2**53, 2**60, -(2**62)] + [2**53 + 1, 1767225600123456001, 2**63 - 1] * is_lossy
    calls = [([array([dice.pick(values) for _ in range(n)], "i64") for _ in range(3)], n) for n in (1, 2, 9)]
    body = ["a = int(a)"] * dice.chance(0.5) + [f"chosen = {dice.pick(_JOINS)}"]
    overflow = Overflow.ALLOWED if is_lossy else Overflow.JUSTIFIED
    return elementwise(form, body, "int(chosen)", "i64", calls, overflow=overflow)


def _arrays(dice, kind, danger):
    length = dice.pick([3, 9]) if danger < 0.2 else 1

    def number():
        return dice.pick(_EDGES) if dice.chance(danger) else dice.between(1, 7) / 8

    return [array([number() for _ in range(length)], kind) for _ in range(3)], length
