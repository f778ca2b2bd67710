"""Loads and stores at indices computed from thread ids. Independent threads must run, and none may race."""

from tests.fuzz.cases import Overflow, array, case, zeros
from tests.fuzz.dice import Dice
from tests.fuzz.statements import indented

_SIZES = (2, 4, 7, 8, 16, 19)


def generate(seed):
    dice = Dice(f"conflicts {seed}")
    form = dice.pick(["kernel", "prange"])
    pattern = dice.pick(
        [_line, _line, _line, _line, _line, _pairs, _flattened, _grid, _grid, _triangle, _rows]
    )
    is_grid, has_rows = pattern in (_flattened, _grid), pattern in (_grid, _triangle, _rows)
    body = pattern(dice, form)
    if form == "kernel":
        ids = (
            ["i, j = lc.dispatch_id().y, lc.dispatch_id().x"]
            if is_grid
            else [f"i = {dice.pick(['', '', 'int', 'lc.i64'])}(lc.dispatch_id().x)"]
        )
        body = ids + body
    elif is_grid and dice.chance(0.5):
        body = ["for i, j in lc.ndrange(n, out.shape[1]):", *indented(body)]
    else:
        inner = ["for j in range(out.shape[1]):", *indented(body)] if is_grid else body
        body = ["for i in lc.prange(n):", *indented(inner)]
    calls = []
    for n in dice.shuffled(_SIZES)[:2]:
        shape = (n + 2, n + 2) if has_rows else ((n + 2) * (n + 8),)
        data = array(f"np.arange({shape[0] ** len(shape)}).reshape({shape}) * 37 % 1009", "i64")
        calls.append(f"yield {zeros((n, n) if is_grid else n, 'i64')}, {data}")
    return case(form, "out, a", ["n = len(out)", *body], calls, overflow=Overflow.NEVER, may_conflict=True)


def _statement(dice, target, source):
    return dice.pick(
        [f"a[{target}] = a[{source}] * 3 + i", f"a[{target}] += a[{source}]"] * 2
        + [f"a[{target}] = i", f"a[{target}] += i + 1"]
    )


def _guarded(condition, lines):
    return [f"if {condition}:", *indented(lines)] if condition else lines


def _line(dice, form):
    stride = dice.pick([1, 1, 2, 2, 3])
    near = [f"{stride} * i + {offset}" for offset in range(stride + 2)]
    far = [
        "i",
        "i + n",
        "n - 1 - i",
        "(i + 1) % n",
        "(i - 1) % n",
        "i ^ 1",
        "i // 2",
        "i % 4",
        "3 * i % n",
        "0",
    ]
    far += ["i * (i + 1) // 2", "-1 - i", "i + 8"]
    indices = dice.pick([near, far, [_formula(dice, 2) for _ in range(2)]])
    lines = [_statement(dice, dice.pick(indices), dice.pick(indices)) for _ in range(dice.pick([1, 1, 2]))]
    return _guarded(
        dice.pick([None, None, None, "i % 2 == 0", "i & 1", "i < n // 2", "i == 1", "i % 3 == 2"]), lines
    )


def _formula(dice, depth):
    """It may be negative, or out of range."""
    if depth == 0:
        return "i"
    a, constant = _formula(dice, depth - 1), dice.pick([1, 2, 2, 3, 4, 5, 8, "n"])
    if dice.chance(0.6):
        return f"({a} {dice.pick([*'++-**%&|^', '//'])} {constant})"
    b = _formula(dice, dice.between(0, depth - 1))
    forms = [f"({a} {symbol} {b})" for symbol in "+-^"] + [
        f"({constant} - {a})",
        f"({a} >> 1)",
        f"({a} << 1)",
    ]
    return dice.pick([*forms, f"abs({a} - {constant})", f"min({a}, {constant})", f"({a} if i & 1 else {b})"])


def _pairs(dice, form):
    """A step of a butterfly or of a bitonic sort."""
    span = dice.pick([1, 2, 4])
    if dice.chance(0.5):
        start = [f"p, q = i, i ^ {span}"]
        condition = dice.pick(["q > p", "q > p", f"i & {span} == 0", "i & 1 == 0", None])
    else:
        start = [f"p = i // {span} * {dice.pick([2, 2, 1]) * span} + i % {span}", f"q = p + {span}"]
        condition = None
    step = dice.pick(
        ["a[p], a[q] = a[p] + a[q], a[p] - a[q]", "a[p], a[q] = min(a[p], a[q]), max(a[p], a[q])"]
    )
    return start + _guarded(condition, [step])


def _flattened(dice, form):
    width = dice.pick(["n", "n", "n", "(n + 1)", "(n - 1)", "8"])
    own = f"i * {width} + j"
    return [_statement(dice, own, dice.pick([own, own, f"j * {width} + i", f"{own} + 1", f"i * {width}"]))]


def _grid(dice, form):
    source = dice.pick(["i, j", "i + 1, j", "i, j + 1", "i - 1, j", "i + 1, j + 1", "j, i", "i, 0", "n, j"])
    conditions = [
        None,
        "(i + j) % 2 == 0",
        "(i + j) & 1",
        "(i ^ j) & 1 == 0",
        "i % 2 == 1",
        "j > i",
        "j <= i",
    ]
    return _guarded(dice.pick(conditions), [_statement(dice, "i, j", source)])


def _triangle(dice, form):
    bounds = dice.pick(["i", "i + 1", "i + 1, n", "i, n", "n"])
    lines = [
        _statement(dice, *(dice.pick(["i, j", "j, i"]) for _ in range(2))) for _ in range(dice.between(1, 2))
    ]
    return [
        f"for j in range({bounds}):",
        *indented(dice.pick([lines, lines, ["a[i, j], a[j, i] = a[j, i], a[i, j]"]])),
    ]


def _rows(dice, form):
    target, source = (dice.pick(["i", "i", "i + 1", "i - 1", "n", "i ^ 1"]) for _ in range(2))
    if form == "kernel":
        lines = ["for j in range(3):", "    " + _statement(dice, f"{target}, j", f"{source}, j")]
    else:
        lines = [_statement(dice, target, source)]
    return _guarded(dice.pick([None, None, "i % 2 == 0"]), lines)
