"""What the generator knows at one point of the program that it is writing."""

import itertools
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tests.fuzz.dice import Dice
from tests.fuzz.kinds import FLOATS, INTEGERS, TYPED, Struct, Vector, name_of


class Variable(NamedTuple):
    name: str
    type: object
    is_assignable: bool = True


class Helper(NamedTuple):
    name: str
    parameters: list  # of types
    result: object
    needs: list  # names of the kernel's that it takes after its parameters
    returns_reference: bool


@dataclass(frozen=True)
class Scope:
    variables: list = field(default_factory=list)
    helpers: list = field(default_factory=list)
    needs: list = field(default_factory=list)  # the kernel's arrays and numbers that this function uses
    result: object = None  # the type that `return` gives; None in the kernel
    can_return: bool = True
    can_assign: bool = True  # whether an expression may hold a walrus
    in_loop: bool = False
    loops: int = 0
    nesting: int = 0


class Writer:
    """Each program draws on a few types only, so that its values meet one another."""

    def __init__(self, seed):
        self.dice = dice = Dice(seed)
        self.scope = Scope()
        self.integers = [dice.pick(["i32", *INTEGERS]), dice.pick(INTEGERS)]
        self.typed = [*self.integers, dice.pick(["f32", *FLOATS])]
        self.vector = Vector(dice.pick(["f32", "f32", *self.typed]), dice.between(2, 4))
        self.struct = Struct("Item", ())
        self.compounds = []
        self.dwells_on_references = dice.chance(0.2)
        self.has_faults = dice.chance(0.15)
        self.has_python_arguments = dice.chance(0.25)
        # Some sorts of statement are common in each program, so that rare ones meet their like.
        self.tastes = defaultdict(lambda: 6 if dice.chance(0.15) else 1)
        self.expressions = {}  # the kind of each number written, for the reducer
        self._serials = itertools.count()

    def name(self, prefix):
        return f"{prefix}{next(self._serials)}"

    def declare(self, type, prefix="x", is_assignable=True):
        self.scope.variables.append(Variable(self.name(prefix), type, is_assignable))
        return self.scope.variables[-1].name

    @contextmanager
    def inside(self, **changes):
        """Names declared here are forgotten afterwards, as some path may not have bound them."""
        outer = self.scope
        copies = {"variables": list(outer.variables), "helpers": list(outer.helpers)}
        self.scope = replace(outer, **copies | changes)
        yield self.scope
        self.scope = outer

    def need(self, name):
        if name not in self.scope.needs:
            self.scope.needs.append(name)
        return name

    def array(self, role, type):
        """The name says how the array is used and what it holds: see `inputs`."""
        return self.need(f"{role}_{name_of(type)}")

    def names(self, type):
        return [variable.name for variable in self.scope.variables if variable.type == type]

    def assignable(self, type):
        return [v.name for v in self.scope.variables if v.type == type and v.is_assignable]

    def any_typed(self):
        return self.dice.pick(TYPED if self.dice.chance(0.15) else self.typed)

    def any_integer(self):
        return self.dice.pick([*self.integers, "int"])

    def any_kind(self):
        return self.dice.weighted({self.any_typed(): 12, "int": 4, "bool": 2, "float": 1})

    def risks_fault(self):
        return self.has_faults and self.dice.chance(0.2)
