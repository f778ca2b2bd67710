"""Statements, each a list of lines. Every loop ends after a few passes."""

from tests.fuzz.inputs import ROW_LENGTH, SHARED_MINIMUM
from tests.fuzz.kinds import FLOATS, INTEGERS, Sequence, bits, is_narrow, is_number, spell
from tests.fuzz.numbers import wrapping
from tests.fuzz.places import Places
from tests.fuzz.scope import Helper, Scope

_MAX_NESTING = 4
_MAX_LOOPS = 2


def indented(lines):
    return [f"    {line}" for line in lines]


class Statements(Places):
    budget = 0  # statements left to write
    slots = 0  # columns of the result arrays used so far

    def statements(self, count):
        lines = self.statement()
        for _ in range(count - 1):
            lines += self.statement() if self.budget > 0 else []
        return lines

    def statement(self):
        self.budget -= 1
        scope, compounds = self.scope, 4 if self.dwells_on_references else bool(self.compounds)
        nests = self.budget > 0 and scope.nesting < _MAX_NESTING
        loops = nests and scope.loops < _MAX_LOOPS
        weights = {
            self._assign: 7,
            self._define: 2,
            self._unpack: 1,
            self._store: 4,
            self._observe: 2,
            self._atomic: 0.8,
            self._print: 0.15,
            self._call_helper: 3 * bool(scope.helpers),
            self._define_sequence: 0.8,
            self._change_sequence: 4 * bool(self._sequences()),
            self._define_compound: 2 * compounds,
            self._change_compound: 4 * compounds,
            self._rebind_compound: 2 * compounds,
            self._fault: 3 * self.has_faults,
            self._exit: 4 * scope.in_loop + 0.7 * scope.can_return,
            self._if: 7 * nests,
            self._join: nests,
            self._match: nests,
            self._closure: 0.8 * (nests and scope.result is None),
            self._for_range: 3 * loops,
            self._for_items: 2 * loops,
            self._while: 3 * loops,
            self._accumulate: 0.5 * loops,
        }
        for position, write in enumerate(weights):
            weights[write] *= self.tastes[position]
        return self.dice.weighted(weights)()

    def block(self, may_leave=False, **changes):
        with self.inside(nesting=self.scope.nesting + 1, **changes):
            lines = self.statements(self.dice.between(1, 3))
            return indented(lines + (self._leave() if may_leave and self.dice.chance(0.25) else []))

    # Numbers

    def _number_variable(self):
        variables = [v for v in self.scope.variables if is_number(v.type) and v.is_assignable]
        return self.dice.pick(variables) if variables else None

    def _define(self):
        kind = self.any_kind()
        value = self.storable(kind)
        return [f"{self.declare(kind)} = {value}"]

    def _assign(self):
        if not (variable := self._number_variable()):
            return self._define()
        name, kind, _ = variable
        if kind in INTEGERS + FLOATS and self.dice.chance(0.55):
            return self._augmented(name, kind, self.dice.between(0, 2))
        if kind == "int" and self.dice.chance(0.4):
            return [f"{name} {self.dice.pick('+-')}= {self.dice.between(1, 3)}"]
        return [f"{name} = {self.storable(kind, self.dice.between(1, 3))}"]

    def _augmented(self, variable, kind, depth):
        symbol, operand = self.operation(kind, depth)
        if is_narrow(kind):
            return [f"{variable} = {wrapping(kind, f'{variable} {symbol} {operand}')}"]
        return [f"{variable} {symbol}= {operand}"]

    def _unpack(self):
        if not (variable := self._number_variable()):
            return self._define()
        dice, (name, kind, _) = self.dice, variable
        other = dice.pick(self.assignable(kind))
        if self.holders(kind, is_written=True) and dice.chance(0.5):
            other = self.place(kind, 0, is_written=True)
        if other == name:
            value = self.storable(kind)
            return [f"{name}, *_, {self.declare(kind)} = {value}, 0, {name}"]
        return [f"{name}, {other} = {other}, {name if dice.chance(0.6) else self.storable(kind, 1)}"]

    def _store(self):
        kind = self.dice.pick(self.stored_kinds())
        target = self.place(kind, 1, is_written=True)
        converts = not target.startswith("list")
        if self.dice.chance(0.5):
            if not converts:
                return self._augmented(target, kind, 1)
            return ["{} {}= {}".format(target, *self.operation(kind, 1))]
        return [f"{target} = {self.converted(kind, 2) if converts else self.number(kind)}"]

    def result(self, kind):
        """A new element of the results."""
        self.slots += 1
        array = self.array("results", "f64" if kind in (*FLOATS, "float") else "i64")
        return f"{array}[{self.slots - 1}, {self.need('i')}]"

    def _observe(self):
        kind = self.any_kind()
        value = self.number(kind)
        return [f"{self.result(kind)} += {f'lc.i64({value})' if kind == 'u64' else value}"]

    def _atomic(self):
        """Each array takes one commutative operation, whose result is dropped."""
        dice = self.dice
        kind = dice.pick([each for each in self.typed if bits(each) >= 32] + ["i32"])
        name = dice.pick(["add", "add", "min", "max"] + ["and", "or", "xor"] * (kind in INTEGERS))
        value = self.number(kind, 1)
        if kind in FLOATS:  # whole numbers add exactly in any order
            value = f"lc.{kind}({self.number('int', 1)} % 64)" if name == "add" else f"{value} + 0.0"
        function = dice.pick(["add", "sub"]) if name == "add" else name
        return [f"lc.atomic_{function}({self.array(name, kind)}, {self.index(ROW_LENGTH, 1)}, {value})"]

    def _print(self):
        return [f"lc.print({self.need('i')}, {self.number(self.any_kind(), 1)})"]

    def _fault(self):
        rare = f"{self.need('i')} % {self.dice.between(3, 30)} == 2"
        if self.dice.chance(0.7):
            return [f"assert not ({rare} and {self.condition(1)})"]
        return [f"if {rare} and {self.condition(1)}:", "    raise ValueError('on purpose')"]

    # Compounds

    def _define_sequence(self):
        dice = self.dice
        form = dice.pick(["list", "list", "tuple", "array", "array"])
        type = Sequence(form, dice.pick(self.typed + self.compounds * (form == "array")), dice.between(2, 4))
        if self.vector in self.compounds and self.vector.kind in FLOATS and dice.chance(0.25):
            type = Sequence("matrix", self.vector, self.vector.count)
        value = self.fresh(type, 1)
        return [f"{self.declare(type, type.form)} = {value}", *self._change_sequence()]

    def _sequences(self):
        return [v for v in self.scope.variables if isinstance(v.type, Sequence) and v.is_assignable]

    def _change_sequence(self):
        dice = self.dice
        name, type, _ = dice.pick(self._sequences())
        if type.form == "tuple":
            shifted = f"(*{name}[1:], {self.number(type.item, 1)})"
            return [f"{name} = {dice.pick([f'{name}[::-1]', shifted, self.fresh(type, 1)])}"]
        if type.form == "matrix" and dice.chance(0.5):
            return [f"{self.own(type.item, 0)} = {name} @ {self.readable(type.item, 1)}"]
        a, b = (f"{name}[{self.index(type.count, 1)}]" for _ in range(2))
        return [f"{a}, {b} = {b}, {a}" if dice.chance(0.25) else f"{a} = {self.fresh(type.item, 1)}"]

    def _define_compound(self):
        type = self.dice.pick(self.compounds)
        value = self.reference(type, 1) if self.dice.chance(0.6) else self.fresh(type, 2)
        return [f"{self.declare(type, 'v')} = {value}"]

    def _change_compound(self):
        dice, type = self.dice, self.dice.pick(self.compounds)
        target = self.place(type, 1)
        if type == self.vector and dice.chance(0.3):
            source = f"{self.readable(type, 1)}.{self.swizzle(type, 2)}"
            return [f"{target}.{self.swizzle(type, 2)} {dice.pick(['=', '=', '+='])} {source}"]
        if type == self.vector and (target.isidentifier() or dice.chance(0.5)):
            return ["{} {}= {}".format(target, *self.vector_operation(type, 1))]
        return [f"{self.own(type, 1) if target.isidentifier() else target} = {self.readable(type, 2)}"]

    def _rebind_compound(self):
        """Under run-time control some of these must be refused, and the others must be right."""
        dice, type = self.dice, self.dice.pick(self.compounds)
        if not (names := self.assignable(type)):
            return self._define_compound()
        a, b = dice.pick(names), dice.pick(names)
        if dice.chance(0.1):
            return [f"{a} = {self.reference(type, 0)} if {self.condition(1)} else {self.fresh(type, 1)}"]
        if a != b and dice.chance(0.2):
            return [f"{a}, {b} = {b}, {a}"]
        return [f"{a} = {self.reference(type, 1) if dice.chance(0.3) else self.fresh(type, 2)}"]

    # Branches

    def _leave(self):
        scope = self.scope
        ways = ["break", "break", "continue", "continue"] * scope.in_loop + ["return"] * scope.can_return
        if not ways:
            return []
        way = self.dice.pick(ways)
        if way != "return":
            return [way]
        if scope.result:
            return [f"return {self.fresh(scope.result, 1)}"]
        if scope.nesting and self.dice.chance(0.3):
            return ["return"]
        # A thread that returns reports nothing, so most are kept going.
        return [f"if {self.need('i')} % {self.dice.between(2, 5)} == 1:", "    return"]

    def _exit(self):
        return [f"if {self.condition()}:", *indented(self._leave())]

    def _if(self):
        lines = [f"if {self.condition()}:", *self.block(may_leave=True)]
        while self.dice.chance(0.2):
            lines += [f"elif {self.condition()}:", *self.block(may_leave=True)]
        return lines + (["else:", *self.block(may_leave=True)] if self.dice.chance(0.45) else [])

    def _join(self):
        """A name that each arm binds."""
        type = self.dice.pick([self.any_kind(), *self.compounds])
        condition = self.condition()
        arms = [(self.block() if self.dice.chance(0.4) else [], self.fresh(type, 1)) for _ in range(2)]
        name = self.declare(type, "x" if is_number(type) else "v")
        first, second = ([*block, f"    {name} = {value}"] for block, value in arms)
        return [f"if {condition}:", *first, "else:", *second]

    def _match(self):
        dice, kind = self.dice, self.any_integer()
        subject, patterns = f"{self.number(kind, 1)} % 4", ["0", "1 | 3", "2", "{}"]
        if dice.chance(0.3):
            subject, patterns = f"{subject}, {self.number('bool', 1)}", ["0, _", "1 | 2, True", "{}, False"]
        cases = []
        for pattern in dice.shuffled(patterns)[: dice.between(1, 3)]:
            with self.inside():
                bound = pattern.format(self.declare(kind, "m", False)) if "{}" in pattern else pattern
                guard = f" if {self.condition(1)}" if pattern == "{}" or dice.chance(0.2) else ""
                cases += [f"case {bound}{guard}:", *self.block(may_leave=True)]
        cases += ["case _:", *self.block(may_leave=True)] if dice.chance(0.5) else []
        return [f"match {subject}:", *indented(cases)]

    # Loops

    def _loop_body(self):
        return self.block(may_leave=self.dice.chance(0.2), in_loop=True, loops=self.scope.loops + 1)

    def _loop_else(self):
        return ["else:", *self.block(may_leave=True)] if self.dice.chance(0.25) else []

    def _count(self):
        if self.dice.chance(0.35):
            return str(self.dice.between(0, 4))
        return f"{self.number(self.any_integer(), 1)} % {self.dice.between(3, 5)}"

    def _for_range(self):
        count, start = self._count(), f"{self.number('int', 0)} % 3"
        step = f"({self.number('int', 0)} % 4 - 2) | 1"
        bounds = [count, count, count, f"{start}, {count}", f"{count}, -1, -1", f"-1, {count}, 2"]
        items = f"range({self.dice.pick([*bounds, f'{start}, {count}, {step}'])})"
        items = f"reversed({items})" if self.dice.chance(0.1) else items
        with self.inside():
            lines = [f"for {self.declare('int', 'k', False)} in {items}:", *self._loop_body()]
        return lines + self._loop_else()

    def _for_items(self):
        dice, type = self.dice, self.dice.pick(self.typed + self.compounds)
        form = dice.pick(["comptime", "tuple", "row", "local"])
        local = [v.name for v in self.scope.variables if isinstance(v.type, Sequence) and v.type.item == type]
        if form == "comptime":
            type, items = "int", f"lc.comptime(range({dice.between(0, 3)}))"
        elif form == "row":
            items = f"{self.array('row', type)}[{self.need('i')}]"
        elif form == "local" and local:
            items = dice.pick(local)
        else:
            make = self.number if is_number(type) else self.reference
            items = f"({make(type, 1)}, {make(type, 0)})"
        with self.inside():
            target = self.declare(type, "e")
            if dice.chance(0.3):
                target, items = f"{self.declare('int', 'k', False)}, {target}", f"enumerate({items})"
            elif form != "comptime" and dice.chance(0.2):
                items = f"reversed({items})"
            lines = [f"for {target} in {items}:", *self._loop_body()]
        return lines + self._loop_else()

    def _while(self):
        dice, limit = self.dice, self.dice.between(1, 4)
        counter = self.declare("int", "passes", False)
        start, step = f"{counter} = 0", f"    {counter} += 1"
        if dice.chance(0.25):
            test = [f"    if {counter} > {limit} or {self.condition(1)}:", "        break"]
            return [start, "while True:", step, *test, *self._loop_body()]
        bound = f"{counter} < {self._count()}"
        test = dice.pick(
            [bound, f"{counter} < {limit} and {self.condition(1)}", f"{self.condition(1)} and {bound}"]
        )
        return [start, f"while {test}:", step, *self._loop_body(), *self._loop_else()]

    def _accumulate(self):
        """A Python zero that a loop turns into a typed number."""
        kind, count, total = self.any_typed(), self._count(), self.name("total")
        with self.inside():
            k = self.declare("int", "k", False)
            term = self.dice.pick(
                [self.number(kind, 1), f"{self.array('shared', kind)}[{k} % {SHARED_MINIMUM}]"]
            )
        loop = [f"{total} = 0", f"for {k} in range({count}):", f"    {total} += {term}"]
        return [*loop, f"{self.declare(kind)} = {spell(kind)}({total})"]

    # Functions

    def _call_helper(self, helper=None):
        helper = helper or self.dice.pick(self.scope.helpers)
        type, value = helper.result, self._call(helper, 1)
        if is_number(type) and self.assignable(type) and self.dice.chance(0.6):
            return [f"{self.dice.pick(self.assignable(type))} = {value}"]
        return [f"{self.declare(type, 'x' if is_number(type) else 'v')} = {value}"]

    def _signature(self):
        types = [self.dice.pick([self.any_kind(), *self.compounds]) for _ in range(self.dice.between(1, 3))]
        return types, self.dice.pick([*types, self.dice.pick(self.typed)])

    def _function_body(self, types, returns_reference=False):
        """The names of the parameters, and the lines."""
        names = [self.declare(type, "a") for type in types]
        lines, result = self.statements(self.dice.between(1, 3)), self.scope.result
        return names, [
            *lines,
            f"return {self.place(result, 1) if returns_reference else self.fresh(result, 2)}",
        ]

    def _closure(self):
        (types, result), name = self._signature(), self.name("closure")
        variables = [
            v._replace(is_assignable=v.is_assignable and (not is_number(v.type) or self.dice.chance(0.6)))
            for v in self.scope.variables
        ]
        shared = [variable.name for variable in variables if variable.is_assignable]
        changes = {"result": result, "in_loop": False, "loops": _MAX_LOOPS - 1, "nesting": _MAX_NESTING - 2}
        with self.inside(variables=variables, **changes):
            names, body = self._function_body(types)
        self.scope.helpers.append(helper := Helper(name, types, result, [], False))
        header = [f"nonlocal {', '.join(shared)}"] if shared else []
        lines = [f"def {name}({', '.join(names)}):", *indented(header + body), *self.statement()]
        if self.dice.chance(0.5):
            return lines + self._call_helper(helper)
        test = self.dice.pick([f"if {self.condition(1)}:", f"for _ in range({self._count()}):"])
        with self.inside():
            return [*lines, test, *indented(self._call_helper(helper))]

    def helper(self):
        """A function of the module. It takes whatever of the kernel's it needs as further arguments."""
        (types, result), name = self._signature(), self.name("helper")
        decorator = self.dice.pick(["", "@lc.func", "@lc.func", "@lc.trace"])
        returns_reference = decorator != "@lc.func" and not is_number(result) and self.dice.chance(0.6)
        can_return = decorator != "@lc.trace" and not returns_reference
        outer = self.scope
        self.scope = Scope(
            helpers=list(outer.helpers), result=result, can_return=can_return, loops=1, nesting=1
        )
        names, body = self._function_body(types, returns_reference)
        needs, self.scope = self.scope.needs, outer
        outer.helpers.append(Helper(name, types, result, needs, returns_reference))
        return [*filter(None, [decorator]), f"def {name}({', '.join(names + needs)}):", *indented(body)]
