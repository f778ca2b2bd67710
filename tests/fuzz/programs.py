"""The program of a seed."""

import math
from dataclasses import dataclass

from tests.fuzz.kinds import TYPED, Sequence, Struct, spell
from tests.fuzz.statements import Statements, indented

_MAX_NUMBERS_REPORTED = 4  # of one variable, as each store costs compile time


@dataclass(frozen=True)
class Program:
    seed: int
    source: str  # defines `kernel`, whose parameters' names say what they take: see `inputs`
    size: tuple[int, int]
    slots: int
    calls: tuple  # for each call, the values of `python_int` and `python_float`
    expressions: dict  # the kind of each expression that gives a number

    @property
    def threads(self):
        return math.prod(self.size)

    def __str__(self):
        return f"# seed {self.seed}, dispatch {self.size}, Python arguments {self.calls}\n{self.source}"


def generate(seed):
    writer = Statements(seed)
    dice = writer.dice
    size = (
        (dice.pick([1, 3, 7, 8, 9, 11, 13, 17, 19, 35]), 1) if dice.chance(0.9) else (dice.between(2, 9), 2)
    )
    sections = [["import math", "", "import luisa_lang as lc"], *_types(writer)]
    for _ in range(dice.pick([0, 0, 1, 1, 2])):
        writer.budget = dice.between(1, 4)
        sections.append(writer.helper())
    writer.budget = dice.between(3, 9) if dice.chance(0.93) else dice.between(15, 25)
    sections.append(_kernel(writer, size))
    changes = any(name.startswith("python") for name in writer.scope.needs)
    calls = tuple((dice.between(-4, 9), dice.between(-9, 9) / 4) for _ in range(3 if changes else 1))
    source = "\n\n\n".join(map("\n".join, sections)) + "\n"
    return Program(seed, source, size, writer.slots, calls, writer.expressions)


def _types(writer):
    """Chooses the compounds that the program uses, and gives the definitions that they need."""
    dice = writer.dice
    if dice.chance(0.6) and not writer.dwells_on_references:
        return []
    writer.compounds.append(writer.vector)
    if dice.chance(0.55):
        return []
    types = [dice.pick(writer.typed), writer.vector]
    types += [dice.pick([dice.pick(writer.typed), Sequence("array", dice.pick(writer.typed), 2)])]
    struct = Struct("Item", tuple(zip("abc", dice.shuffled(types), strict=True)))
    writer.compounds.append(struct)
    return [["@lc.struct", "class Item:", *(f"    {name}: {spell(type)}" for name, type in struct.fields)]]


def _kernel(writer, size):
    dice = writer.dice
    lines = ["i = lc.dispatch_id().x" + (f" + lc.dispatch_id().y * {size[0]}" if size[1] > 1 else "")]
    for kind in dice.shuffled([*writer.typed, dice.pick(writer.typed), "int"])[: dice.between(2, 4)]:
        value = writer.run_time(kind) if dice.chance(0.8) else writer.literal(kind)
        lines.append(f"{writer.declare(kind)} = {value}")
    for type in writer.compounds * (1 + writer.dwells_on_references):
        value = dice.pick([writer.own, writer.fresh, writer.fresh])(type, 0)
        lines.append(f"{writer.declare(type, 'v')} = {value}")
    while writer.budget > 0:
        lines += writer.statement()
    for name, type, _ in writer.scope.variables:
        if type in (*writer.compounds, *TYPED, "bool"):
            lines.append(f"{writer.array(f'final{name}', type)}[i] = {name}")
        else:
            leaves = dice.shuffled(writer.leaves(name, type))[:_MAX_NUMBERS_REPORTED]
            lines += [f"{writer.result(kind)} = {text}" for text, kind in leaves]
    parameters = [name for name in writer.scope.needs if name != "i"]
    decorator = "@lc.kernel" if dice.chance(0.9) else "@lc.kernel(block_size=32)"
    return [decorator, f"def kernel({', '.join(parameters)}):", *indented(lines)]
