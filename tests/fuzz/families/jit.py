"""`@lc.jit` functions, with serial and parallel loops, under NumPy's rules for numbers."""

import numpy as np

from tests.fuzz.cases import array, case, cast, small_numbers, zeros
from tests.fuzz.dice import Dice
from tests.fuzz.kinds import FLOATS, INTEGERS
from tests.fuzz.numbers import COMPARISONS
from tests.fuzz.statements import indented

_WIDTH = 3
_SERIAL_LOOPS = (
    "for i in range(len(out)):",
    "for i in range(len(out) - 1, -1, -1):",
    "for i in range(1, len(out), 2):",
    "for i, item in enumerate(xs):",
    "for i, item in zip(range(len(out)), reversed(xs)):",
    "for (i,) in np.ndindex(out.shape):",
)
_PARALLEL_LOOPS = ("for i in lc.prange(len(out)):", "for i in lc.prange(1, len(out), 2):")
_WITH_CONSTANTS = ("+ 1", "- 2", "* 3", "* 0.5", "/ 4", "// 3", "% 5", ">> 1", "<< 2", "** 2")
_HELPER = ["def helper(p, q):", "    if p > q:", "        return p - q", "    return q + p"]


class _Writer:
    """It learns an expression's type by evaluating it on samples. A variable keeps one type."""

    def __init__(self, dice, is_parallel, kinds):
        self.dice, self.is_parallel = dice, is_parallel
        self.samples = {"np": np, "helper": lambda p, q: p + q, "i": 1, "item": 1}
        for name, kind in kinds.items():
            shape = (4, _WIDTH) if name in ("table", "rows") else 4
            self.samples[name] = np.ones(shape, eval(cast("serial", kind)))
        self.readable, self.assignable = ["i"], []

    def type_of(self, text):
        """None if NumPy rejects the expression."""
        try:
            with np.errstate(all="ignore"):
                return type(eval(text, self.samples))
        except (TypeError, ValueError, ArithmeticError):
            return None

    def declare(self, name, text, is_assignable=True):
        self.samples[name] = self.type_of(text)(1)
        self.readable.append(name)
        self.assignable += [name] * is_assignable
        return f"{name} = {text}"

    def leaf(self):
        dice = self.dice
        if dice.chance(0.4):
            return dice.pick(self.readable)
        column, whole = dice.between(-1, _WIDTH - 1), dice.pick(["sum", "min", "max", "argmax"])
        choices = ["xs[i]", "xs[i]", "ys[i]", "ys[i - 1]", "xs[-1 - i]", "out[i]", f"rows[i, {column}]"]
        choices += [f"table[i][{column}]", f"table.T[{column}, i]", f"table[i].{whole}()"]
        return dice.pick(choices + ["out[i - 1]"] * (not self.is_parallel))

    def number(self, depth):
        while not self.type_of(text := self._number(depth)):
            pass
        return text

    def _number(self, depth):
        dice = self.dice
        if depth == 0:
            return self.leaf()
        a, form = self.number(depth - 1), dice.weighted({"binary": 6, "constant": 3, "choice": 2, "call": 2})
        if form == "binary":
            return f"({a} {dice.pick([*'++--**&|^/%', '//'])} {self.number(depth - 1)})"
        if form == "constant":
            return f"({a} {dice.pick(_WITH_CONSTANTS)})"
        if form == "call":
            return dice.pick([f"abs({a})", f"(-{a})", f"float({a})", f"np.sqrt(np.float64({a}))"])
        b = self.of_type(self.type_of(a), depth - 1)
        return dice.pick(
            [f"({a} if {self.condition()} else {b})", f"min({a}, {b})", f"max({a}, {b})", f"helper({a}, {b})"]
        )

    def of_type(self, type, depth):
        """No float becomes an integer, as NumPy leaves some of those conversions undefined."""
        for _ in range(20):
            text = self.number(depth)
            found = self.type_of(text)
            if found is type:
                return text
            if np.dtype(type).kind == "f" or np.dtype(found).kind != "f":
                break
        else:
            text = "i"
        return f"{'np.' * issubclass(type, np.generic)}{type.__name__}({text})"

    def condition(self):
        dice = self.dice
        text = f"{self.number(dice.between(0, 1))} {dice.pick(COMPARISONS)} {dice.pick([self.leaf(), '2'])}"
        return f"{text} {dice.pick(['and', 'or'])} i % 3 == 1" if dice.chance(0.2) else text

    def statement(self, depth, may_break):
        dice = self.dice
        weights = {"assign": 4, "store": 4, "row": 2, "scratch": 0.7, "exit": 1}
        form = dice.weighted(weights | {"if": 3 * depth, "for": 2 * depth, "while": 0.7 * depth})
        name = dice.pick(self.assignable)
        type = self.type_of(name)
        if form == "assign":
            bound = " % 1000003" * (type is int)  # or repeated squaring would stall CPython
            return [f"{name} {dice.pick(['=', '+=', '-='])} {self.of_type(type, 2)}{bound}"]
        if form == "store":
            target = dice.pick(["out[i]", f"rows[i, {dice.between(-1, _WIDTH - 1)}]"])
            return [f"{target} {dice.pick(['=', '=', '+=', '*='])} {self.of_type(self.type_of(target), 2)}"]
        if form == "row":
            number = self.of_type(self.type_of("rows[0, 0]"), 0)
            changes = [f"rows[i] += table[i] * {number}", f"rows[i, 1:] = rows[i, :-1] - {number}"]
            return [dice.pick([*changes, f"rows[i] = np.where(table[i] > 2, rows[i, ::-1], {number})"])]
        if form == "scratch":
            scratch = dice.pick(["table[i].copy()", "np.sort(table[i])", "table[i] - rows[i]"])
            return [f"scratch = {scratch}", f"scratch[i % {_WIDTH}] = 7", "rows[i] = scratch"]
        if form == "exit":
            return [f"if {self.condition()}:", f"    {dice.pick(['continue'] + ['break'] * may_break)}"]
        if form == "if":
            lines = [f"if {self.condition()}:", *self.block(depth - 1, may_break)]
            return lines + (["else:", *self.block(depth - 1, may_break)] if dice.chance(0.4) else [])
        counter = f"k{depth}"
        start = self.declare(counter, "0", is_assignable=False)
        body = self.block(depth - 1, may_break=True)
        self.readable.remove(counter)
        if form == "for":
            return [f"for {counter} in range({dice.pick(['2', 'i % 4', 'table.shape[1]'])}):", *body]
        return [start, f"while {counter} < 3 and ({self.condition()}):", f"    {counter} += 1", *body]

    def block(self, depth, may_break):
        statements = [self.statement(depth, may_break) for _ in range(self.dice.between(1, 2))]
        return indented([line for lines in statements for line in lines])

    def reduction(self, name):
        """The lines before and in the loop. The order of the terms does not show in the result."""
        dice, term = self.dice, self.of_type(np.int64, 1)
        start = dice.pick(["np.int64(0)", "np.int64(5)"])
        forms = [(start, f"{name} {symbol}= {term}") for symbol in "+-*|^&"]
        forms += [(start, f"{name} = {function}({name}, {term})") for function in ("min", "max")]
        forms += [("0.0", f"{name} += {term} % 64 / 4"), ("0", f"{name} += int({term} % 64)")]
        start, line = dice.pick(forms)
        return f"{name} = {start}", [line] if dice.chance(0.6) else [f"if {self.condition()}:", f"    {line}"]


def generate(seed):
    dice = Dice(f"jit {seed}")
    form = dice.pick(["serial", "prange"])
    palette = [dice.pick(["i64", "i64", "i32", *INTEGERS]), dice.pick(["i64", *INTEGERS, *FLOATS * 3])]
    kinds = {name: dice.pick(palette) for name in ("out", "xs", "ys", "rows")}
    kinds["table"] = kinds["rows"]
    writer = _Writer(dice, form == "prange", kinds)
    header = dice.pick(_PARALLEL_LOOPS if form == "prange" else _SERIAL_LOOPS)
    before, body = [], [writer.declare("x", writer.number(1))]
    if form == "serial":
        before.append(writer.declare("total", dice.pick(["0", "0.5", "xs[0]", "np.int64(1)"])))
    if "item" in header:
        writer.declare("item", "xs[0]", is_assignable=False)
    for _ in range(dice.between(1, 3)):
        body += writer.statement(1, may_break=form == "serial")
    if form == "prange":
        start, lines = writer.reduction("total")
        before, body = [start], body + lines
    elif dice.chance(0.2):
        body += [f"if {writer.condition()}:", "    return x, i"]
    loop = [header, *indented([*body, f"out[i] += {writer.of_type(writer.type_of('out[0]'), 1)}"])]
    if dice.chance(0.2):
        loop = ["for _ in range(2):", *indented(loop)]
    calls = [_call(dice, kinds, dice.pick([4, 7, 9, 19, 35])) for _ in range(2)]
    return case(form, ", ".join(kinds), [*before, *loop, "return total"], calls, [_HELPER])


def _call(dice, kinds, length):
    out = zeros(length, kinds["out"])
    columns = [array(small_numbers(dice, kinds[name], length), kinds[name]) for name in ("xs", "ys")]
    table = [small_numbers(dice, kinds["table"], _WIDTH) for _ in range(length)]
    grids = [zeros((length, _WIDTH), kinds["rows"]), array(table, kinds["table"])]
    return f"yield {', '.join([out, *columns, *grids])}"
