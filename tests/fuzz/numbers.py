"""Expressions that give a number of a wanted kind.

They keep clear of the language's silent differences from CPython: both arms of a choice have one
kind, Python's own numbers stay small, only exactly rounded functions appear, and nothing looks at
the sign of a NaN, or of a zero that `lc.min` or `lc.max` chose. Casts ask for the wrapping of narrow
integers, which is otherwise a fault, and for the rounding of an f32 that integers gave.
"""

from tests.fuzz.kinds import FLOATS, INTEGERS, SIGNED, TYPED, UNSIGNED, absorbed_by, bits, is_narrow, limits
from tests.fuzz.scope import Writer

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_FRACTIONS = ("0.0", "0.1", "0.5", "1.0", "1.5", "2.0", "3.25", "(-0.0)", "(-0.75)", "(-2.0)")
_ROUNDINGS = ("lc.floor", "lc.ceil", "lc.trunc", "lc.round", "lc.fract", "lc.sign", "lc.sqrt")


def wrapping(kind, text):
    return f"lc.{kind}({text})" if is_narrow(kind) else text


class Numbers(Writer):
    def number(self, kind, depth=2):
        if depth <= 0 or self.dice.chance(0.15):
            text = self.leaf(kind)
        elif self.dice.chance(0.3):
            text = self._generic(kind, depth - 1)
        else:
            own = {"bool": self._truth, "int": self._python_int, "float": self._python_float}
            text = own[kind](depth - 1) if kind in own else self._typed(kind, depth - 1)
        self.expressions[text] = kind
        return text

    def storable(self, kind, depth=2):
        """A value for a variable. Python's numbers are folded back, so that loops cannot grow them."""
        text = self.number(kind, depth)
        if text.isidentifier() or kind not in ("int", "float"):
            return text
        return f"({text} % 16.0)" if kind == "float" else f"({text} % 41{self.dice.pick(['', ' - 9'])})"

    def literal(self, kind):
        dice = self.dice
        if kind == "bool":
            return dice.pick(["True", "False"])
        if kind == "int":
            return str(dice.between(0, 9)) if dice.chance(0.8) else f"({dice.between(-9, -1)})"
        if kind == "float":
            return dice.pick(_FRACTIONS)
        if kind in FLOATS:
            return f"lc.{kind}({dice.pick([*_FRACTIONS, '1e30', '1e-40', 'math.inf', 'math.nan'])})"
        return f"lc.{kind}({dice.pick(limits(kind)) if dice.chance(0.25) else dice.between(0, 9)})"

    def leaf(self, kind):
        names = self.names(kind)
        if names and self.dice.chance(0.75):
            return self.dice.pick(names)
        if self.has_python_arguments and kind in ("int", "float") and self.dice.chance(0.6):
            return self.need(f"python_{kind}")
        return self.literal(kind) if self.dice.chance(0.3) else self.run_time(kind)

    def run_time(self, kind):
        """A number that the compiler cannot know."""
        dice = self.dice
        if kind == "int":
            return f"int({dice.pick([self.need('i'), self.need('i'), 'lc.dispatch_size().x'])})"
        if kind == "float":
            return f"({self.run_time('int')} * 0.25)"
        if kind == "bool" and dice.chance(0.6):
            return f"({self.need('i')} % {dice.between(2, 5)} {dice.pick(COMPARISONS[2:])} 1)"
        if kind == "i32" and dice.chance(0.3):
            return self.need("i")
        return self.need(f"uniform_{kind}") if dice.chance(0.2) else self.gather(kind, 0)

    def condition(self, depth=2):
        """Anything that has a truth."""
        dice = self.dice
        if depth > 0 and dice.chance(0.25):
            first, second = self.condition(depth - 1), self.condition(depth - 1)
            return f"({dice.pick(['', '', 'not '])}{first} {dice.pick(['and', 'or'])} {second})"
        return self.number(self.any_kind(), depth - 1) if dice.chance(0.12) else self._truth(depth - 1)

    def operand(self, kind, depth):
        """A number that leaves a typed `kind` as it is when they meet."""
        dice = self.dice
        form = dice.weighted({"same": 5, "literal": 3, "weak": 2, "narrower": 1, "bool": 0.4})
        if form == "literal":
            return self.literal("float") if kind in FLOATS and dice.chance(0.7) else str(dice.between(0, 9))
        if form == "weak":
            if kind in FLOATS or kind in ("i32", "i64"):
                return self.number("float" if kind in FLOATS and dice.chance(0.5) else "int", depth)
            if self.risks_fault():
                return f"({self.run_time('int')} * 11 - 1)"
            return f"({self.number('int', depth)} {dice.pick(['& 63', '% 100'])})"
        if form == "narrower" and absorbed_by(kind):
            return self.number(dice.pick(absorbed_by(kind)), depth)
        return self.number("bool" if form == "bool" else kind, depth)

    def operation(self, kind, depth):
        """An operator and its right operand, for a left one of a typed `kind`."""
        dice = self.dice
        if kind in FLOATS:
            symbol = dice.weighted({"+": 5, "-": 4, "*": 4, "/": 2, "//": 0.3, "%": 0.3, "**": 0.4})
            return symbol, dice.pick("0123") if symbol == "**" else self.operand(kind, depth)
        symbol = dice.pick(["+", "+", "+", "-", "-", "*", "*", "&", "|", "^", "<<", ">>", "//", "%", "**"])
        if symbol not in ("<<", ">>", "//", "%", "**"):
            return symbol, self.operand(kind, depth)
        if self.risks_fault():
            return symbol, f"({self.run_time('int')} % {dice.between(5, 40)} - {dice.between(0, 1)})"
        if dice.chance(0.4):
            return symbol, str(dice.pick([1, 2, 3, 4, 7, 8] + [31, 32, 64, 100] * (symbol in ("<<", ">>"))))
        value = self.number(kind, depth)
        if symbol in ("//", "%"):
            return symbol, f"({value} {dice.pick(['| 1', f'or lc.{kind}(3)'])})"
        return symbol, f"({value} & {dice.pick([3, 7, 127])})"

    def _generic(self, kind, depth):
        """The forms that every kind has."""
        dice = self.dice
        form = dice.weighted(
            {
                "choice": 3,
                "circuit": 1,
                "extremum": 1.5,
                "where": 0.7,
                "walrus": 1.2 * bool(self.scope.can_assign and self.assignable(kind)),
                "call": 8 * any(helper.result == kind for helper in self.scope.helpers),
                "place": 6 * bool(self.holders(kind)),
                "gather": 2 * (kind in TYPED),
                "own": kind in TYPED,
                "lambda": 0.3,
                "table": 0.5,
            }
        )
        if form == "walrus":
            return f"({dice.pick(self.assignable(kind))} := {self.storable(kind, depth)})"
        if form in ("call", "place", "gather", "own"):
            return getattr(self, form)(kind, depth)
        a = self.number(kind, depth)
        if form == "lambda":
            variables = [variable._replace(is_assignable=False) for variable in self.scope.variables]
            with self.inside(variables=variables, can_assign=False):
                return f"(lambda {self.declare(kind, 'a', False)}: {self.number(kind, depth)})({a})"
        b = self.number(kind, depth)
        if form == "choice":
            return f"({a} if {self.condition(depth)} else {b})"
        if form == "circuit":
            return f"({a} {dice.pick(['and', 'or'])} {b})"
        if form == "where":
            return f"lc.where({self.number('bool', depth)}, {a}, {b})"
        if form == "table":
            return f"({a}, {b}, {self.leaf(kind)})[{self.index(3, 0)}]"
        if dice.chance(0.6):
            return f"{dice.pick(['min', 'max'])}({a}, {b})"
        chosen = f"lc.{dice.pick(['min', 'max'])}({a}, {b})"
        return f"({chosen} + 0.0)" if kind in (*FLOATS, "float") else chosen

    def _typed(self, kind, depth):
        dice = self.dice
        form = dice.weighted({"binary": 10, "reflected": 2, "cast": 3, "unary": 2, "sum": 0.4, "special": 2})
        if form == "cast":
            return f"lc.{kind}({self.number(self.any_kind(), depth)})"
        if form == "special":
            return (self._float_special if kind in FLOATS else self._integer_special)(kind, depth)
        if form == "sum":
            with self.inside(can_assign=False):
                items = f"({self.number(kind, 0)}, {self.number(kind, 0)})"
                name = self.declare(kind, "e", False)
                generator = f"{self.number(kind, depth)} for {name} in {items}"
            return wrapping(kind, f"sum({generator})") if dice.chance(0.5) else f"max([{generator}])"
        a = self.number(kind, depth)
        if form == "unary":
            return wrapping(kind, f"({dice.pick(['-', '-', '+', 'abs', *'~~' * (kind in INTEGERS)])}({a}))")
        if form == "reflected":
            left, symbol = self.operand(kind, depth), dice.pick("+-*/" if kind in FLOATS else "+-*&|^")
            return wrapping(kind, f"({left} {symbol} {a})")
        return wrapping(kind, "({} {} {})".format(a, *self.operation(kind, depth)))

    def _integer_special(self, kind, depth):
        dice, size = self.dice, bits(kind)
        form = dice.pick(["count", "count", "bitcast", "mixed", "divmod", "widened", "atomic", "clamp"])
        if form == "bitcast" and size >= 32:
            return f"lc.bitcast(lc.{kind}, lc.max({self.number(f'f{size}', depth)}, -9.0) + 0.0)"
        if form == "mixed" and kind in SIGNED[1:]:
            signed, unsigned = self.number(f"i{size // 2}", depth), self.number(f"u{size // 2}", depth)
            return f"({signed} {dice.pick('+-*&|^')} {unsigned})"
        if form == "atomic" and size >= 32:
            name = dice.pick(["add", "sub", "exchange", "min", "max", "xor"])
            return (
                f"lc.atomic_{name}({self.array('own', kind)}, {self.need('i')}, {self.number(kind, depth)})"
            )
        a = self.number(kind, depth)
        if form == "divmod":
            return f"divmod({a}, {self.number(kind, depth)} | 1)[{dice.between(0, 1)}]"
        if form == "widened" and absorbed_by(kind):  # a choice between kinds, whose promotion loses nothing
            other = self.number(dice.pick(absorbed_by(kind)), depth)
            return f"lc.{kind}({a} if {self.condition(depth)} else {other})"
        if form == "clamp":
            return f"lc.clamp({a}, {dice.between(0, 3)}, {dice.between(3, 100)})"
        return f"lc.{dice.pick(['clz', 'ctz', 'popcount', 'sign', 'abs'])}({a})"

    def _float_special(self, kind, depth):
        dice = self.dice
        form = dice.weighted({"function": 4, "quotient": 2, "fma": 1, "copysign": 1, "dot": 2})
        if form == "quotient":
            source = dice.pick([each for each in INTEGERS if (bits(each) == 64) == (kind == "f64")])
            right = f"/ {self.operand(source, depth)}" if dice.chance(0.6) else f"* {self.literal('float')}"
            return f"lc.{kind}({self.number(source, depth)} {right})"
        if form == "dot" and self.vector in self.compounds and self.vector.kind == kind:
            return f"lc.dot({self.readable(self.vector, depth)}, {self.readable(self.vector, depth)})"
        a = self.number(kind, depth)
        if form == "fma":
            return f"lc.fma({a}, {self.number(kind, depth)}, {self.number(kind, depth)})"
        if form == "copysign":
            return f"lc.copysign({a}, lc.{kind}({self.number('int', depth)}))"
        return f"{dice.pick(_ROUNDINGS)}({a})"

    def _python_int(self, depth):
        dice = self.dice
        form = dice.weighted(
            {"plain": 5, "growing": 2, "divided": 3, "converted": 3, "unary": 1, "bools": 0.5}
        )
        if form == "converted":
            kind = self.any_typed()
            value = self.number(kind, depth)
            if kind in FLOATS:
                function = dice.pick(["int", "round", "math.floor", "math.ceil", "math.trunc"])
                return f"{function}(lc.clamp({value}, -50, 50))"
            return f"int({value} % 23)" if kind in UNSIGNED or dice.chance(0.5) else f"(int({value}) % 23)"
        if form == "bools":
            return f"({self.number('bool', depth)} {dice.pick('+-*')} {self.number('bool', depth)})"
        a = self.number("int", depth)
        if form == "unary":
            return f"({dice.pick(['-', '~', 'abs'])}({a}))"
        b = self.number("int", depth)
        if form == "growing":
            right = dice.pick([f"* {b}", f"* {b}", "* 2654435761", "** 3", f"<< ({b} & 31)"])
            return f"(({a} {right}) % {dice.pick([7, 64, 101])})"
        if form == "divided":
            if self.risks_fault():
                return f"({a} {dice.pick(['//', '%'])} ({self.run_time('int')} - {dice.between(0, 20)}))"
            divisor = dice.pick(["2", "3", "4", "-3", f"({b} | 1)"])
            return f"({a} {dice.pick([f'// {divisor}', f'% {divisor}', f'>> ({b} & 3)'])})"
        return f"({a} {dice.pick('++--&|^')} {b})"

    def _python_float(self, depth):
        dice = self.dice
        if dice.chance(0.3):
            return f"({self.number('int', depth)} / ({self.number('int', depth)} | 1))"
        a = self.number("float", depth)
        if dice.chance(0.25):
            return f"({a} {dice.pick(['/', '//', '%'])} {dice.pick(['0.3', '2', '-1.5'])})"
        return f"({a} {dice.pick('+-*')} {self.number(dice.pick(['float', 'int']), depth)})"

    def _truth(self, depth):
        dice = self.dice
        form = dice.weighted(
            {"compare": 10, "chain": 2, "lane": 3, "logic": 1, "in": 1, "any": 0.6, "cast": 0.6, "vector": 1}
        )
        if form == "lane":
            return f"({self.need('i')} {dice.pick(COMPARISONS)} {self.number('int', depth)})"
        if form == "logic":
            return f"({self.number('bool', depth)} {dice.pick('&|^')} {self.number('bool', depth)})"
        if form == "vector" and self.vector in self.compounds:
            a, b = self.readable(self.vector, depth), self.readable(self.vector, depth)
            return f"lc.{dice.pick(['any', 'all'])}({a} {dice.pick(COMPARISONS)} {b})"
        kind = self.any_kind()
        a = self.number(kind, depth)
        if form == "cast":
            return dice.pick(
                [f"bool({a})", f"(not {a})", f"lc.isnan({a})" if kind in FLOATS else f"(not {a})"]
            )
        if form == "in":  # of literals, as a NaN is in a tuple that holds that very object
            return f"({a} {dice.pick(['in', 'not in'])} ({dice.between(0, 2)}, {dice.between(3, 6)}, -1))"
        if form == "any":
            with self.inside(can_assign=False):
                items = f"({self.number(kind, 0)}, {self.number(kind, 0)})"
                name = self.declare(kind, "e", False)
                return f"{dice.pick(['any', 'all'])}({self.condition(depth)} for {name} in {items})"
        for _ in range(2 if form == "chain" else 1):
            other = dice.pick([kind, kind, self.any_kind()])
            b = self.literal("int") if dice.chance(0.35) else self.number(other, depth)
            a = f"{a} {dice.pick(COMPARISONS)} {b}"
        return f"({a})"

    def converted(self, type, depth):
        """A number that a store will have to convert to `type`, now and then."""
        return self.number(self.any_kind() if self.dice.chance(0.25) else type, depth)
