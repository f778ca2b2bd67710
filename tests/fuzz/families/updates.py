"""Many threads update a few elements. Each array takes operators that commute, on numbers that stay exact."""

from tests.fuzz.cases import Overflow, array, case, for_each, zeros
from tests.fuzz.dice import Dice
from tests.fuzz.kinds import FLOATS, SIGNED, TYPED, Vector

_BINS = 5
_WIDTH = 3
_INDICES = ("keys[i]", "keys[i]", "key", "0", "-1", "i % 5", "i // 64", "i & 3", "(key + 1) % 5")


def generate(seed):
    dice = Dice(f"updates {seed}")
    form, kind = dice.pick(["kernel", "prange"]), dice.pick(["i32", "f32", *TYPED])
    layout = dice.pick(["numbers", "numbers", "rows", "struct"] + ["vectors"] * (form == "kernel"))
    group = dice.pick(["+-", "+-", "+-", "*", "min", "max"] + ["|", "&", "^"] * (kind not in FLOATS))
    body = ["key, value = keys[i], values[i]"]
    for _ in range(dice.between(1, 3)):
        body += _placed(dice, _update(dice, form, layout, group))
    definitions = []
    if layout == "struct":
        definitions.append(
            ["@lc.struct", "class Item:", "    tag: lc.u8", *(f"    {n}: lc.{kind}" for n in "pq")]
        )
    if form == "kernel" and dice.chance(0.2):
        helper = [dice.pick(["@lc.func", "@lc.trace"]), "def deposit(i, bins, keys, values):"]
        definitions.append(helper + [f"    {line}" for line in body])
        body = ["deposit(i, bins, keys, values)"]
    calls = [_call(dice, kind, layout, group, length) for length in (dice.pick([2, 9, 35]), 130)]
    body = for_each(form, [*body, "out[i] += 1"])
    return case(form, "out, bins, keys, values", body, calls, definitions, overflow=Overflow.NEVER)


def _update(dice, form, layout, group):
    """Its lines."""
    element, column = f"bins[{dice.pick(_INDICES)}]", dice.pick(["0", "-1", "i % 3"])
    is_extremum = group in ("min", "max")
    numbers = {
        "numbers": [element],
        "rows": [f"{element}[{column}]", f"{element[:-1]}, {column}]"],
        "vectors": [f"{element}.y", f"{element}[{column}]"],
        "struct": [f"{element}.p", f"{element}.q"] if form == "kernel" else [f"bins['p']{element[4:]}"],
    }
    wholes = [element] * (layout == "vectors") + [element, f"{element[:-1]}, 1:]"] * (
        layout == "rows" and form == "prange"
    )
    target = dice.pick(numbers[layout] + wholes * (not is_extremum))
    value = dice.pick(["value", "values[i]", "values[-1 - i]"])
    if is_extremum:
        return [f"{target} = {group}({', '.join(dice.shuffled([target, value]))})"]
    symbol = dice.pick(group)
    spellings = [[f"{target} {symbol}= {value}"]] * 3 + [[f"{target} = {target} {symbol} {value}"]]
    spellings += [[f"{target} = {value} {symbol} {target}"]] * (symbol != "-")
    spellings += [[f"{target} = {target} + {value} - values[0]"]] * (group == "+-")
    spellings += [[f"old = {target}", f"{target} = old {symbol} {value}"]] * (target not in wholes)
    spellings += [[f"view = {target}", f"view {symbol}= {value}"]] * (target in wholes)
    return dice.pick(spellings)


def _placed(dice, lines):
    header = dice.pick([None, None, "if i % 3 != 1:", "if key > 1:", "for _ in range(i % 3):"])
    return [header, *(f"    {line}" for line in lines)] if header else lines


def _call(dice, kind, layout, group, length):
    if group == "*":  # a product of odd integers never becomes zero, and one of these floats stays in range
        rare = [2, 0.5, -1] if kind in FLOATS else [3, 5]
        values = [dice.pick(rare) if dice.chance(0.1) else 1 for _ in range(length)]
    elif group in "|&":
        values = [(1 << dice.between(0, 6)) * dice.chance(0.1) ^ 127 * (group == "&") for _ in range(length)]
    else:
        values = [dice.between(-99 * (kind in SIGNED + FLOATS), 120) or 1 for _ in range(length)]
    start = {"&": 127, "|": 0}.get(group, 3)
    bins = {
        "numbers": array([start] * _BINS, kind),
        "rows": array([[start] * _WIDTH] * _BINS, kind),
        "vectors": array([[start] * _WIDTH] * _BINS, Vector(kind, _WIDTH).name),
        "struct": f"array({[(9, start, start)] * _BINS}, Item)",
    }
    keys = array([dice.between(0, _BINS - 1) for _ in range(length)], "i32")
    return f"yield {zeros(length, 'i32')}, {bins[layout]}, {keys}, {array(values, kind)}"
