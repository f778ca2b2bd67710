"""Narrow integers that wrap. To observe the wrapped value is a fault, and to keep its low bits is not."""

from tests.fuzz.cases import Overflow, array, carried, case, cast, elementwise, for_each
from tests.fuzz.dice import Dice
from tests.fuzz.kinds import bits, limits
from tests.fuzz.numbers import COMPARISONS


def generate(seed):
    dice = Dice(f"narrow integers {seed}")
    form = dice.weighted({"kernel": 4, "serial": 2, "prange": 2, "vectorize": 1})
    # The wide types always wrap, as does a kernel's i32.
    kind = dice.pick(["u8", "u8", "i8", "u16", "i16", "i32", dice.pick(["i32", "u32", "i64"])])
    calls = [_arrays(dice, kind, danger) for danger in (0, 0.1, 0.6)]
    if form in ("serial", "prange") and dice.chance(0.25):
        return _accumulation(dice, form, calls)
    body = [f"w = {_number(dice, 'abc', dice.between(1, 2))}"]
    uses_low_bits = dice.chance(0.4)
    for _ in range(dice.between(0, 2)):
        body += _statement(dice, may_use_list=form == "kernel" and not uses_low_bits)
    if uses_low_bits:
        return elementwise(form, body, *_ending(dice, form, kind), calls, overflow=Overflow.NEVER)
    if form == "kernel" and dice.chance(0.1):
        return elementwise(form, [*body, "print(w)"], "0", kind, calls, overflow=Overflow.REQUIRED)
    return elementwise(form, body, *_observation(dice, form), calls, overflow=Overflow.REQUIRED)


def _number(dice, names, depth):
    if depth == 0:
        name = dice.pick(names)  # the last three tell range analysis something
        return dice.pick(
            [name] * 7 + [f"({name} & {dice.pick([15, 127])})", f"({name} >> 1)", f"({name} % 17)"]
        )
    a, b = _number(dice, names, depth - 1), _number(dice, names, dice.between(0, depth - 1))
    if dice.chance(0.25):
        return dice.pick([f"(-{a})", f"(~{a})", f"({a} ** 2)", f"({a} << 1)", f"({a} if b > c else {b})"])
    operands = dice.shuffled([a, str(dice.pick([1, 2, 3, 100])) if a == b or dice.chance(0.25) else b])
    return "(" + f" {dice.pick('+++--***|^')} ".join(operands) + ")"


def _statement(dice, may_use_list):
    """It keeps the earlier `w` alive."""
    if dice.chance(0.25):
        return carried(dice, "w", may_use_list)
    line = f"w {dice.pick('++-*^')}= {_number(dice, 'abc', dice.between(0, 1))}"
    header = dice.pick(
        [
            None,
            "if a > c:",
            f"if {dice.pick('abc')} < {dice.pick([12, 64, 127])}:",
            "for _ in range(int(b) % 3):",
        ]
    )
    return [header, f"    {line}"] if header else [line]


def _ending(dice, form, kind):
    """An expression that needs only the low bits of `w`, and the kind of the array that takes it."""
    same, smallest = cast(form, kind), cast(form, "u8")
    endings = [
        ("w & 0x7F", "i64"),
        ("(w & 15) // 3", "i64"),
        (f"{same}(w)", "i64"),
        (f"{smallest}(w)", "i64"),
    ]
    endings += [(f"{same}(w) >> 1", "i64"), (f"int({same}(w) > c)", "i64")]
    stores = [("w", kind)] * 3 * (form != "vectorize") + [("w", "u8")] * (form == "kernel")
    return dice.pick(endings + stores)


def _observation(dice, form):
    integers = [
        "w",
        "int(w)",
        f"{cast(form, 'i64')}(w)",
        f"w + {cast(form, 'i64')}(c)",
        "w // 3",
        "w % 7",
        "w >> 1",
    ]
    integers += [f"int(w {dice.pick(COMPARISONS)} c)", "1 if w > 5 else 2", "min(w, c)", "max(c, w)"]
    integers += ["int(abs(w))", "(5, 6, 7)[w % 3]"]
    floats = ["float(w)", "w / 2", "w * 0.5", f"{cast(form, 'f32')}(w)"]
    if dice.chance(0.75):
        return dice.pick(integers), "i64"
    return f"{cast(form, 'f32')}({dice.pick(floats)})", "f32"


def _accumulation(dice, form, calls):
    start = dice.pick(["0", "0", "0.0", "np.int64(0)", "out[0]"])
    term = dice.pick(["out[i]", "out[i] * ys[i]", "(out[i] - ys[i]) ** 2"])
    if start == "0.0":
        term = f"({term}) % 7"  # the sum of floats stays exact in any order
    body = [f"total = {start}", *for_each(form, [f"total += {term}"]), "return total"]
    lines = [f"yield {', '.join(arrays)}" for arrays, _ in calls]
    return case(form, "out, ys, zs", body, lines, overflow=Overflow.REQUIRED)


def _arrays(dice, kind, danger):
    length, (low, high) = dice.pick([1, 3, 9, 19]), limits(kind)

    def number():
        if not dice.chance(danger):
            return dice.between(0, 4)
        return dice.pick([low, high, high // 2 + 1, 2 ** (bits(kind) // 2), low + dice.bits(bits(kind))])

    return [array([number() for _ in range(length)], kind) for _ in range(3)], length
