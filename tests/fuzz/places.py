"""Expressions that name memory or give compounds, and calls.

No program races: a thread writes only its own elements, and shared arrays are only ever read.
"""

from tests.fuzz.inputs import ROW_LENGTH, SHARED_MINIMUM
from tests.fuzz.kinds import (
    FLOATS,
    SIGNED,
    TYPED,
    Sequence,
    Struct,
    Vector,
    contains,
    is_number,
    spell,
)
from tests.fuzz.numbers import Numbers


class Places(Numbers):
    def index(self, length, depth):
        dice = self.dice
        if self.risks_fault():
            return (
                f"{self.run_time('int')} % {dice.between(length, length + 9)} - {dice.pick([0, length + 1])}"
            )
        if dice.chance(0.3):
            return str(dice.between(-length, length - 1))
        kind = self.any_integer()
        value = f"{self.number(kind, depth)} % {length}"
        return (
            f"{value} - {dice.pick([1, length])}" if kind in (*SIGNED, "int") and dice.chance(0.3) else value
        )

    def gather(self, type, depth):
        """An element of an array that all threads read."""
        dice, array = self.dice, self.array("shared", type)
        if dice.chance(0.5 if depth else 0.2):
            return f"{array}[{self.index(SHARED_MINIMUM, depth) if depth else dice.between(-3, 3)}]"
        if self.risks_fault():
            return f"{array}[{self.need('i')} * {dice.pick([2, 3, -3])} + {dice.between(0, 12)}]"
        pattern = dice.pick([*["{}"] * 6, "{} + 1", "{} - 2", "2 * {}", "-1 - {}", "{} // 2"])
        return f"{array}[{pattern.format(self.need('i'))}]"

    def own(self, type, depth):
        """An element that no other thread touches."""
        role = self.dice.weighted({"own": 5, "row": 2, "mirrored": 1, "scattered": 1})
        array, i = self.array(role, type), self.need("i")
        if role == "row":
            return f"{array}[{i}, {self.index(ROW_LENGTH, depth)}]"
        if role == "scattered":
            return f"{array}[{self.array('order', 'i32')}[{i}]]"
        return f"{array}[{i}]" if role == "own" else f"{array}[-1 - {i}]"

    def holders(self, type, is_written=False):
        """The variables that are or hold a place of this type."""
        return [
            variable
            for variable in self.scope.variables
            if not is_number(variable.type)
            and contains(variable.type, type)
            and not (is_written and getattr(variable.type, "form", "") == "tuple")
        ]

    def place(self, type, depth, is_written=False):
        """Something that can be read and assigned: in a variable, or else in an array."""
        dice, holders = self.dice, self.holders(type, is_written)
        if holders and dice.chance(0.8):
            name, outer, _ = dice.pick(holders)
            return self._descend(name, outer, type, depth)
        outer = dice.pick([type, *(each for each in self.compounds if contains(each, type))])
        return self._descend(self.own(outer, depth), outer, type, depth)

    def _descend(self, text, type, wanted, depth):
        dice = self.dice
        while type != wanted:
            if isinstance(type, Struct):
                name, type = dice.pick([field for field in type.fields if contains(field[1], wanted)])
                text = f"{text}.{name}"
            elif isinstance(type, Vector) and dice.chance(0.7):
                text, type = f"{text}.{dice.pick('xyzw'[: type.count])}", type.kind
            else:
                text = f"{text}[{self.index(type.count, depth - 1)}]"
                type = type.kind if isinstance(type, Vector) else type.item
        return text

    def reference(self, type, depth):
        """A compound that may be written through."""
        helpers = [h for h in self.scope.helpers if h.result == type and h.returns_reference]
        if helpers and depth > 0 and self.dice.chance(0.4):
            return self._call(self.dice.pick(helpers), depth - 1)
        return self.place(type, depth)

    def readable(self, type, depth):
        """A compound that is only going to be read."""
        form = self.dice.weighted(
            {"reference": 6, "gather": 1, "fresh": 3 * (depth > 0), "choice": depth > 0}
        )
        if form == "choice":
            a, b = self.readable(type, depth - 1), self.readable(type, depth - 1)
            return f"({a} if {self.condition(depth - 1)} else {b})"
        return getattr(self, form)(type, depth)

    def fresh(self, type, depth):
        """A value that nothing else holds."""
        dice, inner = self.dice, depth - 1
        if is_number(type):
            return self.storable(type, depth)
        if isinstance(type, Sequence):
            return self._sequence(type, inner)
        helpers = [h for h in self.scope.helpers if h.result == type and not h.returns_reference]
        weights = {
            "built": 2,
            "copy": 2,
            "choice": 0.7 * (depth > 0),
            "call": 4 * bool(helpers and depth > 0),
        }
        form = dice.weighted(weights | {"computed": 7 * isinstance(type, Vector)})
        if form == "call":
            return self._call(dice.pick(helpers), inner)
        if form == "copy":
            return f"lc.copy({self.readable(type, inner)})"
        if form == "choice":
            return f"({self.fresh(type, inner)} if {self.condition(inner)} else {self.fresh(type, inner)})"
        if form == "computed":
            return self._computed_vector(type, inner)
        if isinstance(type, Struct):
            given = [f"{name}={self.fresh(field, inner)}" for name, field in type.fields if dice.chance(0.7)]
            return f"{type.name}({', '.join(given)})"
        count = dice.pick([1, type.count, type.count])
        return f"{spell(type)}({', '.join(self.converted(type.kind, inner) for _ in range(count))})"

    def _sequence(self, type, depth):
        if type.form == "array" and self.dice.chance(0.4):
            return f"{spell(type)}()"
        if type.form == "list" and self.dice.chance(0.4):
            return f"[{self.fresh(type.item, depth)}] * {type.count}"
        items = ", ".join(self.fresh(type.item, min(depth, 0)) for _ in range(type.count))
        return {"list": f"[{items}]", "tuple": f"({items})"}.get(type.form) or f"{spell(type)}({items})"

    def swizzle(self, type, count):
        return "".join(self.dice.shuffled("xyzw"[: type.count])[:count])

    def vector_operation(self, type, depth):
        """An operator and its right operand, for a vector on the left."""
        if self.dice.chance(0.4):
            return self.operation(type.kind, depth)
        return self.dice.pick("++-*/" if type.kind in FLOATS else "++-*&|^"), self.readable(type, depth)

    def _computed_vector(self, type, depth):
        dice, a = self.dice, self.readable(type, depth)
        matrices = self.names(Sequence("matrix", type, type.count))
        weights = {
            "binary": 6,
            "swizzle": 2,
            "negated": 1,
            "where": 0.7,
            "min": 0.5,
            "cross": type.count == 3,
        }
        form = dice.weighted(weights | {"product": 4 * bool(matrices)})
        if form == "binary":
            return "({} {} {})".format(a, *self.vector_operation(type, depth))
        if form == "swizzle":
            return f"{a}.{''.join(dice.pick('xyzw'[: type.count]) for _ in range(type.count))}"
        if form == "negated":
            return f"({dice.pick(['-', 'abs'])}({a}))"
        if form == "product":
            return f"({dice.pick(matrices)} @ {a})"
        b = self.readable(type, depth)
        if form == "where":
            return f"lc.where({a} < {b}, {self.readable(type, 0)}, {self.readable(type, 0)})"
        return f"(lc.{dice.pick(['min', 'max'])}({a}, {b}) + 0)" if form == "min" else f"lc.cross({a}, {b})"

    def call(self, type, depth):
        return self._call(self.dice.pick([h for h in self.scope.helpers if h.result == type]), depth)

    def _call(self, helper, depth):
        arguments = [
            self.reference(type, depth)
            if not is_number(type) and self.dice.chance(0.85)
            else self.fresh(type, depth)
            for type in helper.parameters
        ]
        return f"{helper.name}({', '.join([*arguments, *map(self.need, helper.needs)])})"

    def leaves(self, text, type):
        """Each number in a value, with its kind."""
        if is_number(type):
            return [(text, type)]
        if isinstance(type, Struct):
            return [leaf for name, field in type.fields for leaf in self.leaves(f"{text}.{name}", field)]
        item = type.kind if isinstance(type, Vector) else type.item
        return [leaf for position in range(type.count) for leaf in self.leaves(f"{text}[{position}]", item)]

    def stored_kinds(self):
        """The typed kinds that the variables in scope have room for, or else any."""
        return [kind for kind in TYPED if self.holders(kind, is_written=True)] or self.typed
