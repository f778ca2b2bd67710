"""Python ints that leave 64 bits. The result is exact or a fault, and exact where only low bits are used."""

from tests.fuzz.cases import Overflow, array, carried, case, elementwise, for_each
from tests.fuzz.dice import Dice
from tests.fuzz.numbers import COMPARISONS

_CONSTANTS = (3, 31, 1000003, 2654435761, 2**32, 6364136223846793005, 2**62, 2**63 - 1, -7, -(2**63))
_EDGES = (
    2**31,
    2**32 - 1,
    3037000499,
    3037000500,
    2**62,
    2**63 - 1,
    -(2**62),
    -(2**63),
    2**21,
    -1,
    2**31 - 1,
)
_NAMES = ("x", "y", "z")


def generate(seed):
    dice = Dice(f"big integers {seed}")
    form = dice.weighted({"kernel": 4, "serial": 2, "prange": 2, "vectorize": 1})
    kinds = [dice.pick(["i64", "i64", "i64", "u64", "i32", "i32", "u32", "u32"]) for _ in _NAMES]
    calls = [_arrays(dice, kinds, danger) for danger in (0, 0.1, 0.5)]
    if form in ("serial", "prange") and dice.chance(0.25):
        return _reduction(dice, form, calls)
    uses_low_bits = dice.chance(0.4)
    number = _modular if uses_low_bits else _any
    body = ["x, y, z = int(a), int(b), int(c)"]
    for _ in range(dice.between(0, 2)):
        body += _statement(dice, form, number)
    value = number(dice, 2)
    if not uses_low_bits:
        result = dice.pick([value, value, f"{value} % 1000003", f"{value} & 0xFFFF"])
        return elementwise(form, body, result, "i64", calls, overflow=Overflow.REQUIRED)
    endings = [(f"{value} & {mask}", "i64") for mask in ("0xFF", "0xFFFFFFFF", "0x7FFFFFFFFFFFFFFF")]
    endings += [(f"{value} % 2**{dice.pick([1, 16, 32, 62])}", "i64"), (f"({value} & 0xFFFFF0) // 7", "i64")]
    if form == "kernel":
        endings += [(f"lc.{kind}({value})", "i64") for kind in ("u8", "u32", "i64")]
        endings += [(value, kind) for kind in ("i16", "i32", "u32")]
    return elementwise(form, body, *dice.pick(endings), calls, overflow=Overflow.NEVER)


def _modular(dice, depth):
    """Its low bits depend only on the low bits of its operands."""
    return dice.pick(_NAMES) if depth == 0 else _ring_operation(dice, _modular, depth)


def _ring_operation(dice, number, depth):
    a, b = number(dice, depth - 1), number(dice, dice.between(0, depth - 1))
    if dice.chance(0.3):
        tails = [f"<< {dice.pick([1, 13, 32, 63, 64, 70])}", f"** {dice.between(2, 3)}"]
        return dice.pick([f"(-{a})", f"(~{a})", *(f"({a} {tail})" for tail in tails * 2)])
    if dice.chance(0.1):
        return f"({a} if a > b else {b})"
    operands = dice.shuffled([a, f"({dice.pick(_CONSTANTS)})" if dice.chance(0.35) else b])
    return "(" + f" {dice.pick('++--***&|^')} ".join(operands) + ")"


def _any(dice, depth):
    if depth == 0:
        return dice.pick(_NAMES)
    if dice.chance(0.6):
        return _ring_operation(dice, _any, depth)
    a, b = _any(dice, depth - 1), _any(dice, depth - 1)
    forms = [
        f"({a} // ({b} | 1))",
        f"({a} % ({b} | 1))",
        f"({a} % 1000000007)",
        f"({a} >> {dice.pick([1, 33, 64])})",
    ]
    forms += [f"({a} << ({b} & 63))", f"(3 ** ({b} & 63))", f"abs({a})", f"min({a}, {b})", f"max({a}, {b})"]
    forms += [f"int({a} {dice.pick(COMPARISONS)} {b})", f"pow({a}, 5, 10000000019)", f"divmod({a}, -1)[0]"]
    forms += [
        f"({a} // {dice.pick([2, -1, -3])})",
        f"({a} % {dice.pick([2**32, 2**62, -8])})",
        f"len(range({a} & 7))",
    ]
    return dice.pick([*forms, f"int(float({a}))", f"({a} & 0xFFFFFFFF)", f"sum(({a}, {b}))"])


def _statement(dice, form, number):
    name = dice.pick(_NAMES)
    sort = dice.pick(["assign", "branch", "branch", "loop", "carry"])
    if sort == "carry":
        return carried(dice, name, may_use_list=form == "kernel" and number is _any)
    if sort == "loop":  # the value's length grows by a bounded factor in each pass
        return [f"for k in range(int(c) % {dice.between(2, 5)}):", f"    {name} = {number(dice, 1)} + k"]
    line = f"{name} {dice.pick(['=', '+=', '*=', '^='])} {number(dice, dice.between(1, 2))}"
    if sort == "assign":
        return [line]
    # A bound tells range analysis something. Where only low bits may be used, it is on an input.
    subject = name if number is _any else f"int({dice.pick('abc')} >> 1)"
    bound = abs(dice.pick(_EDGES[:6]))
    tests = ["b % 3 == 1", f"{subject} {dice.pick(COMPARISONS)} {bound}", f"-{bound} <= {subject} <= {bound}"]
    return [f"if {dice.pick(tests)}:", f"    {line}"]


def _reduction(dice, form, calls):
    symbol, term = dice.pick("++-*"), dice.pick(["int(out[i])", "int(out[i]) * int(ys[i])", "(i + 1)"])
    body = ["total = 1", *for_each(form, [f"total {symbol}= {term}"]), "return total"]
    return case(form, "out, ys, zs", body, [f"yield {', '.join(arrays)}" for arrays, _ in calls])


def _arrays(dice, kinds, danger):
    length = dice.pick([1, 3, 9, 25])

    def number(kind):
        value = (
            dice.pick([*_EDGES, dice.bits(64), dice.bits(40)]) if dice.chance(danger) else dice.between(0, 12)
        )
        size = 2 ** int(kind[1:])
        return value % size if kind[0] == "u" else (value + size // 2) % size - size // 2

    return [array([number(kind) for _ in range(length)], kind) for kind in kinds], length
