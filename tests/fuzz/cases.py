"""The small programs of `families`. Each holds its own inputs, so its text is all that reproduces it.

The source defines `function`, and a generator `calls(array)` of its arguments. There `array(values, type)`
makes an array on the target. The first argument has an element for each thread or iteration.
"""

import enum
from dataclasses import dataclass, field

from tests.fuzz.kinds import FLOATS, bits, limits
from tests.fuzz.statements import indented

_IMPORTS = [
    "import math",
    "from math import inf, nan",
    "",
    "import numpy as np",
    "",
    "import luisa_lang as lc",
]
_DECORATORS = {"kernel": "@lc.kernel", "serial": "@lc.jit", "prange": "@lc.jit", "vectorize": "@lc.vectorize"}


class Overflow(enum.Enum):
    """When a target may raise an OverflowError that CPython does not."""

    NEVER = "only the low bits of what overflows are used"
    JUSTIFIED = "if a Python int left 64 bits, or a narrow integer wrapped"
    REQUIRED = "as JUSTIFIED, and it must if such a value was observed: no observation is dead code"
    ALLOWED = "a join may meet an integer that no float holds"


@dataclass(frozen=True)
class Case:
    source: str
    form: str  # "kernel", "serial", "prange" or "vectorize"
    overflow: Overflow = Overflow.JUSTIFIED
    may_conflict: bool = False  # whether the oracle has to find out if the threads are independent
    tolerance: float = 0.0  # relative, for functions that are not exactly rounded
    expressions: dict = field(default_factory=dict)  # none for the reducer, which only drops statements

    def __str__(self):
        return f"# {self.form}; OverflowError: {self.overflow.value}\n{self.source}"


def case(form, parameters, body, calls, definitions=(), **rules):
    """`body`, `calls` and each of `definitions` are lists of lines."""
    function = [_DECORATORS[form], f"def function({parameters}):", *indented(body)]
    sections = [_IMPORTS, *definitions, function, ["def calls(array):", *indented(calls)]]
    return Case("\n\n\n".join(map("\n".join, sections)) + "\n", form, **rules)


def for_each(form, body):
    """Lines that run `body` with `i` at each index of `out`."""
    if form == "kernel":
        return ["i = lc.dispatch_id().x", *body]
    return [f"for i in {'lc.prange' if form == 'prange' else 'range'}(len(out)):", *indented(body)]


def elementwise(form, body, result, out_kind, calls, **rules):
    """`body` computes `result` from the numbers a, b and c. Each call is three arrays and their length."""
    helper = ["@lc.func"] * (form == "kernel") + ["def same(number):", "    return number"]
    helpers = [helper] * any("same(" in line for line in body)
    if form == "vectorize":
        lines = [f"yield {', '.join(arrays)}" for arrays, _ in calls]
        return case(form, "a, b, c", [*body, f"return {result}"], lines, helpers, **rules)
    body = for_each(form, ["a, b, c = xs[i], ys[i], zs[i]", *body, f"out[i] = {result}"])
    lines = [f"yield {zeros(length, out_kind)}, {', '.join(arrays)}" for arrays, length in calls]
    return case(form, "out, xs, ys, zs", body, lines, helpers, **rules)


def carried(dice, name, may_use_list):
    """Lines that pass a variable through a call or a container, and leave its value as it is.

    Nothing promises that a store to a list accepts an overflowed value.
    """
    ways = [[f"{name} = same({name})"], [f"pair = ({name}, 0)", f"{name}, _ = pair"]]
    ways += [[f"items = [{name}] * 2", f"{name} = items[int(b) & 1]"]] * may_use_list
    return dice.pick([*ways, [f"{name} = ({name}, {name})[int(b) & 1]"]])


def array(values, kind):
    return f"array({values}, lc.{kind})"


def zeros(shape, kind):
    return array(f"np.zeros({shape})", kind)


def cast(form, kind):
    """The name of a type: ours in a kernel, and NumPy's elsewhere."""
    if form == "kernel":
        return f"lc.{kind}"
    return f"np.{ {'i': 'int', 'u': 'uint', 'f': 'float'}[kind[0]] }{bits(kind)}"


def small_numbers(dice, kind, count):
    """Their sums and products are exact."""
    if kind in FLOATS:
        return [dice.between(-8, 16) / 2 for _ in range(count)]
    return [dice.between(max(limits(kind)[0], -4), 9) for _ in range(count)]
