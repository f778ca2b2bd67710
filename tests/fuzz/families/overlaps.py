"""Two arrays that are views of one, perhaps after a call in which they were not.

Where threads meet in the shared memory, a kernel must be refused, and a `prange` must run in order.
"""

from tests.fuzz.cases import Overflow, array, case, for_each, zeros
from tests.fuzz.dice import Dice

_LENGTH = 6  # of each view's rows
_ROWS = 9


def generate(seed):
    dice = Dice(f"overlaps {seed}")
    form, kind = dice.pick(["kernel", "serial", "prange"]), dice.pick(["i64", "u32", "f32", "f64"])
    has_rows = dice.chance(0.7 if form == "kernel" else 0.4)
    statements = [_statement(dice, form, has_rows) for _ in range(dice.between(1, 3))]
    body = ["kept = " + _element(dice, has_rows), *(line for lines in statements for line in lines)]
    body.append(f"out[i] = kept - {_element(dice, has_rows)}")
    calls, has_two_steps = [], False
    for is_shared in dice.pick([[True], [True], [False, True], [True, True]]):
        shape = (_ROWS, 3 * _LENGTH) if has_rows else (3 * _LENGTH,)
        values = f"np.arange({shape[0] * shape[-1] if has_rows else shape[0]}).reshape({shape}) * 7 % 23"
        first, second = (f"[{':, ' * has_rows}{_slice(dice)}]" for _ in range(2))
        second = first if dice.chance(0.2) else second
        has_two_steps |= first.endswith(":2]") != second.endswith(":2]")
        other = "memory" if is_shared else array(values, kind)
        out = zeros(_ROWS if has_rows else _LENGTH - 1, kind)
        calls += [f"memory = {array(values, kind)}", f"yield {out}, memory{first}, {other}{second}"]
    if has_two_steps:  # NumPy then assigns a row to one that it overlaps without reading all of it first
        body = [f"{line} + 0" if " = " in line and ":" in line and line[-1] == "]" else line for line in body]
    rules = {"overflow": Overflow.NEVER, "may_conflict": form == "kernel" and not has_rows}
    return case(form, "out, a, b", for_each(form, body), calls, **rules)


def _slice(dice):
    step, start = dice.pick([1, 1, 1, 1, 2, -1]), dice.pick([1, 1, 2, 3, _LENGTH + 1])
    if step < 0:
        return f"{start + _LENGTH - 1}:{start - 1}:-1"
    return f"{start}:{start + _LENGTH * step}:{step}"


def _element(dice, has_rows, column=None):
    """Without rows, an iteration uses element `i` alone, so it can meet another only through the overlap."""
    index = f"i, {column or dice.between(-1, 2)}" if has_rows else "i"
    return f"{dice.pick('ab')}[{index}]"


def _statement(dice, form, has_rows):
    weights = {"store": 4, "swap": 1, "branch": 1, "loop": 4 * has_rows}
    sort = dice.weighted(weights | {"slices": 3 * (form == "serial" or (has_rows and form == "prange"))})
    x, y, z = (_element(dice, has_rows) for _ in range(3))
    symbol = dice.pick(["=", "=", "+=", "-="])
    if sort == "store":
        return [f"{x} {symbol} {y} + {dice.pick([z, 'kept', '1'])}"]
    if sort == "swap":
        return [f"{x}, {y} = {y}, {x}"]
    if sort == "branch":
        return [f"if {x} > {y}:", f"    {z} {symbol} 3"]
    if sort == "slices":  # NumPy reads all of the right side first
        x, y = (_element(dice, True, dice.pick(["1:", ":-1", ":0:-1"])) for _ in range(2))
        line = f"{x} {symbol} {y}{dice.pick(['', ' + 1'])}"
        return [line if has_rows else line.replace("i, ", "")]
    moving = [_element(dice, True, dice.pick(["k", "k", "k - 1"])) for _ in range(2)]
    target, source = dice.shuffled([moving[0], dice.pick([x, moving[1], moving[1]])])
    return [f"for k in range({dice.pick([_LENGTH, 'a.shape[1]'])}):", f"    {target} {symbol} {source} + 1"]
