"""Python whose types, objects, lists, calls and exceptions are decided at run time.

Each variable keeps to one kind. Every function folds what it sees into `h`, so the order of effects shows.
"""

import re

from tests.fuzz.dice import Dice
from tests.fuzz.families.definitions import DEFINITIONS
from tests.fuzz.functions import KERNEL, Function
from tests.fuzz.statements import indented

THEMES = ("unions", "objects", "lists", "exceptions", "recursion")

_IMPORTS = (
    "import contextlib\nimport copy\nfrom dataclasses import dataclass, field\n\nimport luisa_lang as lc"
)
_NAMES = {"int": "ab", "union": "uw", "point": "pq", "box": "st", "vector": "vz", "ints": ("xs", "ys")}
_NAMES |= {"unions": ("us",), "points": ("ps",), "table": ("table",), "guard": ("guard",)}
_FIRST = {
    "int": ["n", "n * 3 % 7", "0", "2"],
    "union": ["None", "0", "None if n % 2 else n", "Point(n, 1) if n % 3 else 0.5", "(n,) if n > 4 else ()"],
    "point": ["Point(n, 1)", "Point(0, 2)"],
    "box": ["Box(n)", "Box(1, n, [n, 2])"],
    "vector": ["lc.int2(n, 1)", "lc.int2(2)"],
    "ints": ["[]", "[n, 1, 2]", "[0] * 3", "[j * 3 % 5 for j in range(n % 5)]"],
    "unions": ["[]", "[None, n]", "[Point(n, 2), (n, 1), 0.5]"],
    "points": ["[Point(n, 3), Point(4, n)]", "[Point(j, n) for j in range(n % 4 + 1)]"],
    "table": ["{'odd': n, 'even': None}"],
    "guard": ["Guard(ArithmeticError)", "Guard((LookupError, Failure))"],
}
_SEEN = {"int": "{}", "ints": "total({})", "unions": "total({})", "points": "total({})", "guard": "{}.x"}
_SEEN |= {"box": "total({0}.items) + digest({0}.item) + {0}.x", "table": "total({}.values())"}
_CAUGHT = (
    "ZeroDivisionError",
    "IndexError",
    "LookupError",
    "ValueError",
    "Failure",
    "Exception",
    "Exception",
)
_CAUGHT += ("(KeyError, ArithmeticError)", "(TypeError, AttributeError)", "AssertionError")

# In a template, <kind> is an expression, <@kind> a variable, and <$> a small number known only at run time.
# A template's theme is the key under which it stands. "" is in every program.
_EXPRESSIONS = {
    "bool": {
        "": ["<$> == 1", "<$> > 1", "<int> % 3 == 0", "<int> < <int>", "(<bool> and <bool>)", "(not <bool>)"],
        "unions": [
            "<@union> is None",
            "<@union> is not None",
            "isinstance(<@union>, int)",
            "isinstance(<@union>, (Point, tuple))",
            "<optional> == <int>",
        ],
        "lists": ["bool(<@ints>)", "<int> in <ints>", "<ints> == <ints>", "<ints> < <ints>"],
    },
    "int": {
        "": ["<@int>", "<$>", "(<int> + <int>)", "(<int> * 3 - <int>)", "(<int> if <bool> else <int>)"],
        "unions": ["digest(<union>)", "digest(<union>)", "(<optional> or 7)", "int(<number> * 2 // 1)"],
        "objects": ["<point>.x", "<@point>.y", "<box>.x", "<@point>.move(<int>)", "int(<vector>.x)"],
        "lists": [
            "len(<ints>)",
            "sum(<ints>)",
            "max(<ints>, default=<int>)",
            "<ints>.count(<$>)",
            "total(<@unions>)",
        ],
        "exceptions": ["checked(<int> + n)", "(12 // <$>)", "(4, 5, 6)[<$>]", "<@box>.move(<$>)"],
        "exceptions lists": ["<@ints>[<$>]", "<@ints>.pop()", "<ints>.index(<$>)", "min(<ints>)"],
        "exceptions unions": ["(<optional> + 1)", "either(<$>, <point>, <union>).x"],
    },
    "optional": {"": ["(<int> if <$> else None)", "either(<$>, <int>, None)"]},
    "number": {"": ["<int>", "(<int> if <bool> else 2.5)", "max(<int>, 1.5)", "(<number> + <number>)"]},
    "union": {
        "": ["<@union>", "None", "<int> % 97", "<optional>", "(<union> if <bool> else <union>)"],
        "unions": [
            "<$> / 2",
            "(<int>, <$>)",
            "(<$>,)",
            "Point(<$>, 2)",
            "Box(<$>)",
            "lc.int2(<$>, 1)",
            "either(<bool>, <union>, <union>)",
            "(<union>, <union>)[<$> % 2]",
            "(<optional> or <union>)",
            "(<optional> and <union>)",
        ],
        "objects": ["<@box>.item", "<point>", "<@table>['odd' if <bool> else 'even']"],
        "lists": ["(us[<$> % len(us)] if us else None)", "(us.pop() if us else 3)"],
    },
    "point": {
        "": ["Point(<int> % 97, <$>)", "<@point>", "(<point> + <point>)", "copy.copy(<point>)"],
        "objects": ["(<point> if <bool> else <point>)", "ps[<$> % len(ps)]"],
    },
    "box": {"": ["<@box>", "<@box>", "Box(<$>, <union>)", "Box(<$>, None, <ints>)"]},
    "vector": {
        "": [
            "<@vector>",
            "lc.int2(<$>, 3)",
            "(<vector> + <vector>) % 97",
            "lc.copy(<vector>)",
            "<@vector>.yx",
        ],
        "objects": ["(<vector> if <bool> else <vector>)"],
    },
    "ints": {
        "": ["<@ints>", "<@ints>", "[<$>, <int> % 97]"],
        "lists": [
            "[(j + <$>) % 7 for j in range(<$>)]",
            "[j + <$> for j in <ints> if j % 3]",
            "(<ints> + <ints>)[:6]",
            "<ints>[<$>:]",
            "<ints>[::-1]",
            "list(<ints>)",
            "([<$>] * <$>)",
            "(<ints> if <bool> else <ints>)",
        ],
        "objects": ["<@box>.items"],
    },
}
_STATEMENTS = {
    "": ["h = (h * 31 + <int>) % 10007", "<@int> = <int> % 97"],
    "unions": ["<@union> = <union>", "<@union> = <union>", "u, w = <union>, u"],
    "objects": [
        "<@point> = <point>",
        "<@point>.x = <int> % 97",
        "<@point>.y += <$>",
        "<point>.move(<int>)",
        "p, q = q, p",
        "<@box> = <box>",
        "<@box>.item = <union>",
        "<@box>.x += <$>",
        "<@vector> = <vector>",
        "<@vector> += <$>",
        "<@vector>.y = <$>",
        "table['odd' if <bool> else 'even'] = <union>",
    ],
    "lists": [
        "<@ints> = <ints>",
        "if len(#) < 9: #.append(<int> % 97)",
        "if len(#) < 9: #.insert(<$> - 2, <int> % 97)",
        "if len(#) < 9: #.extend(<ints>[:3])",
        "if len(#) < 9: # += [<$>, 4]",
        "if #: h += #.pop(<$> % len(#))",
        "if #: #[<$> % len(#)] = <$>",
        "if #: #[-1] += <$>",
        "if 2 in #: #.remove(2)",
        "#.sort()",
        "#.sort(key=lambda j: j % 3, reverse=<bool>)",
        "#.reverse()",
        "#.clear()",
        "del #[<$>:]",
        "if len(us) < 6: us.append(<union>)",
        "if us: us[<$> % len(us)] = <union>",
    ],
    "lists objects": [
        "if len(ps) < 6: ps.append(<point>)",
        "ps[<$> % len(ps)] = <point>",
        "<@box>.items = <ints>",
    ],
    "exceptions": [
        "if <$> == 2: raise Failure(<int>)",
        "if <$> == 0: raise IndexError",
        "assert <$> or <bool>",
        "h += checked(<int> + n) % 5",
    ],
    "exceptions lists": ["#.remove(<$>)", "del #[<$>]", "#[<$>] = <$>"],
}
_CASES = {"None": "1", "int(j)": "j", "float()": "2", "Point(x=1 | 2)": "3", "Point(y=j)": "j", "Box(j)": "j"}
_CASES |= {"tuple((j,))": "j", "tuple((j, _)) if j > 1": "j", "int(0 | 1)": "4", "_": "5"}


def generate(theme, seed):
    """A program about the theme, with some of the others mixed in."""
    dice = Dice(f"{theme} {seed}")
    writer = _Writer(dice, {theme, *(other for other in THEMES if dice.chance(0.25))})
    text = writer.program()
    for name, definition in reversed(DEFINITIONS.items()):
        if _mentions(text, name):
            text = f"{definition}\n\n\n{text}"
    return Function(f"{_IMPORTS}\n\n\n{text}\n\n\n{KERNEL}", writer.expressions)


def _mentions(text, name):
    return re.search(rf"(?<![.\w]){name}\b", text)


class _Writer:
    def __init__(self, dice, themes):
        self.dice, self.themes, self.expressions = dice, themes, {}
        self.callees = {}  # the kinds of each function's argument and result; "items" for a generator
        self.depth = "n % 4"  # what a call passes as `depth`
        self.result = "int"  # the kind that the current function returns
        self.calls = self.loops = 0  # calls left to write in this function, and loops written

    def program(self):
        dice, outer, inner = self.dice, [], []
        is_recursive, is_nested = "recursion" in self.themes, dice.chance(0.5)
        kinds = ["int", "int", *["union"] * 2 * ("unions" in self.themes)]
        kinds += ["point", "vector"] * ("objects" in self.themes) + ["ints"] * ("lists" in self.themes)
        helpers = {}
        for number in range(dice.pick([1, 1, 2] if is_recursive else [0, 0, 1, 2])):
            is_generator = dice.chance(0.3) and (number or not is_recursive)
            helpers[f"helper{number}"] = dice.pick(kinds), "items" if is_generator else dice.pick(kinds)
        if is_recursive:
            self.callees = {name: kinds for name, kinds in helpers.items() if kinds[1] != "items"}
        for name, kinds in helpers.items():
            lines = self.helper(name, *kinds, is_nested)
            inner += lines * is_nested
            outer += [*lines, "", ""] * (not is_nested)
            self.callees[name] = kinds
        self.depth, self.result, self.calls = "n % 4", "int", 1
        body = self.block(2, dice.between(1, 2 if helpers else 3))
        if helpers:
            body.insert(dice.pick([0, len(body)]), f"h += {self.call(dice.pick([*helpers]))}")
        if "exceptions" in self.themes and dice.chance(0.6):
            body = ["try:", *indented(body), "except Exception:", "    h += 1000"]
        body = inner + body
        seen = [_seen(kind, name) for kind, name in _variables(body) if dice.chance(0.75)]
        body += [*(f"h = (h * 31 + {each}) % 10007" for each in seen), "return h"]
        return "\n".join([*outer, "def function(n):", *indented(self.first_values(body) + body)])

    def helper(self, name, argument, result, is_nested):
        parameter = _NAMES[argument][0]
        self.depth, self.result, self.calls = "depth - 1", result, 0
        ending = "yield h" if result == "items" else f"return {self.returned()}"
        body = ["if depth <= 0:", *indented([ending, "return"][: 1 + (result == "items")])]
        self.calls = 2
        middle = self.block(1, self.dice.between(1, 2))
        if self.callees and self.calls == 2:
            call = f"h += {self.call(self.dice.pick([*self.callees]))}"
            middle.insert(self.dice.pick([0, len(middle)]), call)
        body += [*middle, "yield h" if result == "items" else f"return {self.returned()}"]
        shared = ["h", *(each for _, each in _variables(body) if each != parameter)]
        start = [f"nonlocal {', '.join(shared)}"] if is_nested else self.first_values(body, parameter)
        return [f"def {name}(depth, n, {parameter}):", *indented(start + body)]

    def first_values(self, body, parameter=None):
        names = [(kind, name) for kind, name in _variables(body) if name != parameter]
        return ["h = 0", *(f"{name} = {self.dice.pick(_FIRST[kind])}" for kind, name in names)]

    # Expressions

    def pick(self, templates):
        themes = [theme for theme in templates if self.themes.issuperset(theme.split())]
        return self.dice.pick(templates[self.dice.pick(themes)])

    def fill(self, template, depth=2):
        return re.sub(r"<([@$]?\w*)>", lambda found: self.expression(found[1], depth), template)

    def expression(self, kind, depth):
        dice = self.dice
        if kind == "$":
            return f"((n + {dice.pick(['h', 'h', 'a', '1', '2'])}) % {dice.between(3, 5)})"
        if kind.startswith("@") or (depth <= 0 and kind in _NAMES):
            return dice.pick(_NAMES[kind.lstrip("@")])
        if depth < 0:
            return self.fill("<$> > 1" if kind == "bool" else "<$>")
        callees = [name for name, kinds in self.callees.items() if kinds[1] == kind]
        if callees and self.calls > 0 and dice.chance(0.25):
            return self.plain_call(dice.pick(callees))
        text = self.fill(self.pick(_EXPRESSIONS[kind]), depth - dice.between(1, 2))
        text = f"({text})" if re.search(r"(% 97|/ 2)$", text) else text
        self.expressions[text] = kind
        return text

    def plain_call(self, name):
        self.calls -= 1
        return self.fill(f"{name}({self.depth}, n + <$>, <{self.callees[name][0]}>)", 1)

    def call(self, name):
        """An int that depends on the result."""
        result = self.callees[name][1]
        return _seen("ints" if result == "items" else result, self.plain_call(name))

    def returned(self):
        return self.fill("(h + <int>) % 10007" if self.result == "int" else f"<{self.result}>", 1)

    # Statements. `exits` are the statements that may leave a block early.

    def block(self, depth, count=None, exits=()):
        lines = []
        for _ in range(count or self.dice.between(1, 2)):
            lines += self.statement(depth, exits)
        if count is None and self.dice.chance(0.25):
            leave = self.dice.pick([*exits, *exits, "return"])
            if leave == "return" and self.result != "items":
                leave = f"return {self.returned()}"
            lines += [leave] if self.dice.chance(0.4) else [self.fill("if <bool>:", 1), f"    {leave}"]
        return lines

    def suite(self, head, depth, exits, first=()):
        return [self.fill(head), *indented([*first, *self.block(depth - 1, exits=exits)])]

    def statement(self, depth, exits):
        may_catch = "exceptions" in self.themes
        weights = {self.simple: 5}
        if depth > 0:
            weights |= {self.branch: 2, self.loop: 3, self.attempt: 4 * may_catch, self.manager: may_catch}
            weights[self.match] = "unions" in self.themes
        return self.dice.weighted(weights)(depth, exits)

    def simple(self, depth, exits):
        if self.result == "items" and "guarded" not in self.themes and self.dice.chance(0.4):
            sources = [name for name, kinds in self.callees.items() if kinds[1] == "items"]
            forms = ["yield <int>", "yield <int>", "yield from range(<$>)", "yield from <ints>[:3]"]
            forms += [f"yield from {name}(depth - 1, n, <{self.callees[name][0]}>)" for name in sources]
            return [self.fill(self.dice.pick(forms))]
        subject = self.dice.pick(["xs", "xs", "ys", "s.items" if "objects" in self.themes else "ys"])
        head, _, rest = self.pick(_STATEMENTS).replace("#", subject).partition(": ")
        if head.startswith("if "):
            return [self.fill(f"{head}:"), self.fill(f"    {rest}")]
        return [self.fill(f"{head}: {rest}" if rest else head)]

    def branch(self, depth, exits):
        lines = self.suite("if <bool>:", depth, exits)
        return lines + (self.suite("else:", depth, exits) if self.dice.chance(0.5) else [])

    def loop(self, depth, _):
        dice, exits = self.dice, ("break", "continue")
        self.loops += 1
        k, passes = f"k{self.loops}", f"passes{self.loops}"
        if dice.chance(0.25):
            test = "xs" if "lists" in self.themes else "<bool>"
            first = [f"{passes} += 1", f"if {passes} > 4:", "    break", *["h += xs.pop()"] * (test == "xs")]
            lines = [f"{passes} = 0", *self.suite(f"while {test}:", depth, exits, first)]
        else:
            sources = ["range(<$>)", "range(<$>)", "(1, n)", "range(2)"]
            sources += ["<ints>", "<@ints>", "us"] * ("lists" in self.themes)
            if self.calls > 0:
                generators = [name for name, kinds in self.callees.items() if kinds[1] == "items"]
                sources += [self.plain_call(name) for name in generators] * 3
            source = dice.pick(sources)
            first = [f"h = (h * 3 + {f'digest({k})' if source == 'us' else k}) % 10007"]
            lines = self.suite(f"for {k} in {source}:", depth, exits, first)
        return lines + (self.suite("else:", 1, ()) if dice.chance(0.15) else [])

    def match(self, depth, exits):
        lines = []
        for pattern, value in _CASES.items():
            if self.dice.chance(0.3) or (pattern == "_" and not lines):
                first = [f"h += {value}"]
                is_long = self.dice.chance(0.4)
                head = f"case {pattern}:"
                lines += self.suite(head, depth, exits, first) if is_long else [head, *indented(first)]
        return [self.fill("match <union>:"), *indented(lines)]

    def attempt(self, depth, exits):
        dice, before = self.dice, self.themes
        self.themes = before | {"guarded"}  # a generator cannot yield here
        risk = self.fill(dice.pick(["h += 12 // <$>", "h += checked(n + h) % 5", "h += (4, 5, 6)[<$>]"]))
        body = self.block(depth - 1, exits=exits)
        lines = ["try:", *indented([risk, *body] if dice.chance(0.5) else [*body, risk])]
        handlers = dice.pick([0, 1, 1, 1, 2])
        for _ in range(handlers):
            caught = dice.pick(_CAUGHT)
            seen = "error.value % 97" if caught == "Failure" else "isinstance(error, (KeyError, ValueError))"
            if dice.chance(0.4):
                lines += self.suite(f"except {caught} as error:", depth, (*exits, "raise"), [f"h += {seen}"])
            else:
                lines += self.suite(f"except {caught}:", depth, (*exits, "raise", "raise KeyError(h)"))
        if handlers and dice.chance(0.25):
            lines += self.suite("else:", depth, exits)
        if not handlers or dice.chance(0.3):
            lines += self.suite("finally:", 1, exits, ["h = h * 2 % 10007"])
        self.themes = before
        return lines

    def manager(self, depth, exits):
        before, caught = self.themes, self.dice.pick(_CAUGHT)
        self.themes = before | {"guarded"}
        heads = [
            "guard",
            "guard as b",
            f"Guard({caught}), guard",
            f"contextlib.suppress({caught.strip('()')})",
        ]
        lines = self.suite(f"with {self.dice.pick(heads)}:", depth, exits)
        self.themes = before
        return lines


def _variables(lines):
    text = "\n".join(lines)
    return [(kind, name) for kind, names in _NAMES.items() for name in names if _mentions(text, name)]


def _seen(kind, text):
    return _SEEN.get(kind, "digest({})").format(text)
